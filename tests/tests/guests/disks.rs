//! Pool disks that go away, come back, die and are retired.

use anyhow::{Result, ensure};
use keelstone_api::{LocalDisk, LocalStorageNode, LocalVolume};
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, claim, disk_claim};
use serde_json::{Value, json};

use crate::support::*;

on_backends!(disk_10_a_disk_is_drained_while_its_volumes_are_in_use: thick = Thick, thin = Thin);
async fn disk_10_a_disk_is_drained_while_its_volumes_are_in_use(backend: Backend) -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let old = g.add_to_pool("a", "SSD", "128M").await?;
    let class = g.class(backend, &[]).await?;
    let (one, sum) = filled(g, block("one", "16Mi", &class)).await?;
    let (two, _) = filled(g, block("two", "16Mi", &class)).await?;
    drain(c, &old).await?;
    shows::<LocalDisk>(c, &old, "NoSpace").await?;

    let new = g.plug("b", "SSD", "256M").await?;
    let mut claim = disk_claim(&c.unique("new"), &g.node, &[&new]);
    claim["spec"]["owner"] = json!("local-storage");
    c.create(claim).await?;
    let mut last = two.fill().await?;
    let is_released = async || anyhow::Ok(c.json::<LocalDisk>(&old).await?["status"]["claimState"] == "Released");
    let deadline = tokio::time::Instant::now() + keelstone_tests::guest::PATIENCE;
    while !is_released().await? && tokio::time::Instant::now() < deadline {
        two.assert_holds(&last).await?;
        last = two.fill().await?;
        // The guest has one processor, and the drain needs some of it.
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    }
    released(c, &old).await?;
    g.unplug("a").await?;
    one.assert_holds(&sum).await?;
    two.assert_holds(&last).await?;
    remove(&[&one, &two]).await?;
    g.assert_nothing_is_left(backend).await
}

#[tokio::test]
async fn disk_9_a_dead_disk_is_dropped_and_the_volumes_on_the_other_keep_working() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let dead = g.add_to_pool("a", "SSD", "128M").await?;
    let class = g.class(Backend::Thick, &[]).await?;
    let (doomed, _) = filled(g, block("doomed", "16Mi", &class)).await?;
    g.add_to_pool("b", "SSD", "256M").await?;
    let (spared, sum) = filled(g, block("spared", "16Mi", &class)).await?;
    let total = g.pool_bytes("SSD", "totalCapacityBytes").await?;

    g.unplug("a").await?;
    doomed.shows("DiskMissing").await?;
    spared.unmount().await?;
    spared.mount().await?;
    spared.assert_holds(&sum).await?;
    drain(c, &dead).await?;
    shows::<LocalDisk>(c, &dead, &doomed.name).await?;
    remove(&[&doomed]).await?;
    let left = total - (116 << 20); // what the dead disk had beside its label and LVM's metadata
    g.wait_for_pool("SSD", "without the dead disk", |pool| pool["totalCapacityBytes"] == left).await?;
    filled(g, block("new", "16Mi", &class)).await?;
    spared.assert_holds(&sum).await
}

#[tokio::test]
async fn disk_1_disk_2_mount_4_up_3_after_a_reboot_volumes_return_as_their_disks_do() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let (thick, thin) = (g.offer(Backend::Thick, &[]).await?, g.class(Backend::Thin, &[]).await?);
    let (pooled, whole) = (g.discovered("a").await?, g.plug("b", "SSD", "64M").await?);
    c.create(disk_claim(&c.unique("whole"), &g.node, &[&whole])).await?;
    let of_disks = c.create(keelstone_tests::class(&c.unique("disks"), &[("diskType", "SSD")])).await?;
    let is_free = |it: &Value| it["status"]["pools"]["LocalDisk_PoolSSD"]["freeVolumeCount"] == 1;
    c.wait_json::<LocalStorageNode>(&g.node, "to have a free disk", is_free).await?;
    let on_disk = filled(g, block("disk", "16Mi", &of_disks)).await?;
    let in_pool =
        [filled(g, claim("thick", "16Mi").class(&thick)).await?, filled(g, block("thin", "16Mi", &thin)).await?];
    let path = g.device(&pooled).await?;

    g.cut_power().await?;
    g.unplug("a").await?;
    g.power_on().await?;
    for (volume, _) in &in_pool {
        volume.shows("Missing").await?;
        volume.refuses_to_mount("missing").await?;
    }
    c.wait_json::<LocalDisk>(&pooled, "to be missing", |it| it["spec"]["state"] == "Inactive").await?;
    g.wait_for_pool("SSD", "without room", |pool| pool["freeCapacityBytes"].as_u64().unwrap_or(0) == 0).await?;

    // On another bus its vendor, model, links and class all differ from those that it was claimed with.
    g.plug_back("a", "NVMe").await?;
    assert_eq!(g.discovered("a").await?, pooled);
    ensure!(g.device(&whole).await? == path, "the disks have not traded names");
    for (volume, sum) in in_pool.iter().chain([&on_disk]) {
        volume.mount().await?;
        volume.assert_holds(sum).await?;
    }
    Ok(())
}

#[tokio::test]
async fn disk_11_volumes_follow_their_disk_to_a_reinstalled_and_a_renamed_node_and_are_lost_without_it() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let mut g = Guest::start(c).await?;
    let class = g.offer(Backend::Thick, &[]).await?;
    let (sum, name) = filled(&g, block("data", "16Mi", &class)).await.map(|(volume, sum)| (sum, volume.name))?;
    let in_files = filled(&g, block("file", "16Mi", &g.class(Backend::File, &[]).await?)).await?.0.name;

    g.run(&["reinstall"]).await?;
    g.install(&[]).await?;
    shows::<LocalVolume>(c, &in_files, "Lost").await?;
    ensure!(g.volume("file").await?.try_mount().await.is_err(), "a pod got an empty volume");
    let volume = g.volume("data").await?;
    volume.mount().await?;
    volume.assert_holds(&sum).await?;

    g.run(&["reinstall"]).await?;
    let old_name = std::mem::replace(&mut g.node, c.unique("renamed"));
    c.remove::<k8s_openapi::api::core::v1::Node>(&old_name).await?;
    g.install(&[]).await?;
    c.wait_json::<LocalVolume>(&name, "to follow its disk", |it| it["spec"]["config"].to_string().contains(&g.node))
        .await?;
    let volume = g.volume("data").await?;
    volume.mount().await?;
    volume.assert_holds(&sum).await
}
