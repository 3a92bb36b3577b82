//! How disks come to be in pools.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{LocalDisk, LocalDiskClaim};
use keelstone_tests::Cluster;
use keelstone_tests::guest::{Backend, Guest};
use serde_json::{Value, json};

use crate::support::*;

fn has_disks(count: usize) -> impl Fn(&Value) -> bool {
    move |pool| pool["disks"].as_array().is_some_and(|it| it.len() == count) && pool["totalCapacityBytes"] != 0
}

#[tokio::test]
async fn a_standing_claim_sorts_disks_into_classes_and_a_failing_disk_takes_no_new_data() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": g.node}});
    for (name, spec) in [
        ("small", json!({"description": {"maxCapacity": 300 << 20}})),
        (
            "misreporting",
            json!({"description": {"capacity": 400 << 20, "devicePaths": ["/dev/sd*"]}, "diskClass": "ssd"}),
        ),
    ] {
        let mut claim = resource("LocalDiskClaim", &c.unique(name), spec);
        json_patch::merge(
            &mut claim["spec"],
            &json!({"nodeSelector": selector, "owner": "local-storage", "standing": true}),
        );
        c.create(claim).await?;
    }
    g.plug("a", "HDD", "256M").await?;
    g.plug("b", "HDD", "512M").await?;
    let nvme = g.plug("c", "NVMe", "256M").await?;
    for class in ["HDD", "SSD", "NVMe"] {
        g.wait_for_pool(class, "with a disk", has_disks(1)).await?;
    }
    let class = c.create(keelstone_tests::class(&c.unique("nvme"), &[("poolClass", "NVMe")])).await?;
    let (volume, sum) = filled(g, block("data", "16Mi", &class)).await?;
    assert_eq!(c.json::<LocalDisk>(&nvme).await?["spec"]["smartInfo"]["overallHealth"], "Passed");

    // Health is read when the agent starts, and then only every few minutes.
    g.vm(&["monitor", &format!("qom-set /machine/peripheral/{} smart_critical_warning 4", g.serial("c"))]).await?;
    g.install(&[]).await?;
    c.event::<LocalDisk>(&nvme, &["Warning", "reliability"]).await?;
    g.wait_for_pool("NVMe", "without room", |pool| pool["freeCapacityBytes"] == 0).await?;
    c.create(block("late", "16Mi", &class).on(&g.node)).await?;
    c.event::<PersistentVolumeClaim>("late", &["Warning"]).await?;
    volume.assert_holds(&sum).await
}

#[tokio::test]
async fn an_existing_volume_group_is_shared_and_its_own_volumes_are_left_alone() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let device = g.device(&g.plug("a", "SSD", "256M").await?).await?;
    const MAKE: &str = r#"lvm vgcreate their-group "$1" >/dev/null; lvm lvcreate --name theirs --size 8m their-group >/dev/null
        dd if=/dev/urandom of=/dev/their-group/theirs bs=1M count=8 conv=fsync status=none; md5sum /dev/their-group/theirs"#;
    let theirs = g.sh(MAKE, &[&device]).await?;
    let spec = json!({"nodeName": g.node, "owner": "local-storage", "existingVolumeGroup": "their-group"});
    let claim = c.create(resource("LocalDiskClaim", &c.unique("shared"), spec)).await?;
    c.wait_json::<LocalDiskClaim>(&claim, "to be Bound", |it| it["status"]["status"] == "Bound").await?;
    g.wait_for_pool("SSD", "with room", |pool| pool["freeCapacityBytes"].as_u64() > Some(0)).await?;

    let (volume, sum) = filled(g, block("data", "16Mi", &g.class(Backend::Thick, &[]).await?)).await?;
    volume.assert_holds(&sum).await?;
    remove(&[&volume]).await?;
    assert_eq!(g.run(&["md5sum", "/dev/their-group/theirs"]).await?, theirs);
    let left = g.run(&["lvm", "lvs", "--noheadings", "--options=lv_name"]).await?;
    ensure!(left.trim() == "theirs", "the group has {left}");
    Ok(())
}
