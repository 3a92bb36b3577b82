//! Deleting volumes: all of it when ordered, and nothing otherwise.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use keelstone_api::{LocalDisk, LocalStorageNode, LocalVolume};
use keelstone_tests::{Cluster, NODES, PATIENCE, claim, class, eventually, pod};
use serde_json::{Value, json};

use crate::support::*;

/// Starts a pod on a new block volume, checks that all of it reads as zeros, and fills it with a pattern.
async fn use_as_block(c: &Cluster, name: &str, class: &str, node: &str) -> Result<String> {
    c.create(claim(name, "128Mi").class(class).block()).await?;
    c.create(pod(name).device(name, "/dev/raw").on(node)).await?;
    c.running(name).await?;
    assert_eq!(c.in_pod(name).sh(r"tr -d '\0' </dev/raw | wc -c", &[]).await?, "0");
    let fill = "dd if=<(yes secret) of=/dev/raw bs=1M iflag=fullblock,count_bytes count=$(blockdev --getsize64 /dev/raw) conv=fsync";
    c.in_pod(name).sh(fill, &[]).await?;
    c.bound(name).await
}

#[tokio::test]
async fn del_1_a_new_volume_in_a_pool_never_reads_an_earlier_ones_data() -> Result<()> {
    let c = Cluster::shared().await?;
    for thin in ["false", "true"] {
        let class = c.create(class(&c.unique(thin), &[("thin", thin)])).await?;
        for _ in 0..2 {
            use_as_block(&c, "raw", &class, "node-3").await?;
            c.clear_claims().await?;
        }
    }
    c.finish().await
}

#[tokio::test]
async fn del_1_a_whole_disk_is_wiped_by_discard_before_it_is_used_again() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (disk, class) = (offer(&c, &c.new_disk("node-1", "140M").await?, &[]).await?, whole_disk_class(&c).await?);
    let volume = use_as_block(&c, "first", &class, "node-1").await?;
    // The partition starts where VMFS keeps its magic number, which must not make the disk look like someone else's.
    c.in_pod("first").sh(r"printf '\x0d\xd0\x01\xc0' | dd of=/dev/raw conv=fsync", &[]).await?;
    give_back(&c, "first", &volume, &disk).await?;
    use_as_block(&c, "second", &class, "node-1").await?;
    c.finish().await
}

#[tokio::test]
async fn del_1_a_disk_that_cannot_discard_is_wiped_slowly_and_the_wipe_resumes() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (agent, class) = (c.node("node-2").agent(), whole_disk_class(&c).await?);
    let disk = offer(&c, &c.new_flaky_disk("node-2", "140M").await?, &[]).await?;
    use_as_block(&c, "first", &class, "node-2").await?;
    agent.restart_with(&[], &["--wipe-rate=1Mi"]).await?;
    c.clear_claims().await?;
    let is_under_way = |it: &Value| it["status"]["wipingBytes"] == (138 - 64) * MIB;
    c.wait_json::<LocalDisk>(&disk, "to be partly wiped", is_under_way).await?;
    let offers_nothing = |it: &Value| {
        let pool = &it["status"]["pools"]["LocalDisk_PoolSSD"];
        pool["wipingBytes"].as_u64() > Some(0) && pool["freeCapacityBytes"] == 0
    };
    c.wait_json::<LocalStorageNode>("node-2", "to hold the disk back", offers_nothing).await?;

    agent.restart_with(&[], &[]).await?;
    use_as_block(&c, "second", &class, "node-2").await?;
    c.finish().await
}

#[tokio::test]
async fn del_2_a_claim_deleted_before_its_pv_exists_leaves_nothing() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-1");
    // The order reaches the agent, and its answer reaches no controller.
    node.agent().signal("STOP").await?;
    let mut orders = c.nats_client().await?.subscribe("keelstone.v1.down.node-1.order").await?;
    c.create(claim("data", "1Gi").on("node-1")).await?;
    orders.next().await;
    c.controller().kill().await?;
    node.agent().signal("CONT").await?;
    eventually("the image", PATIENCE, async || node.sh("ls /var/lib/pool/*[0-9a-f]/*.img", &[]).await).await?;
    assert_eq!((c.list::<LocalVolume>().await?.len(), c.list::<PersistentVolume>().await?.len()), (1, 0));

    c.remove::<PersistentVolumeClaim>("data").await?;
    c.controller().start().await?;
    assert_nothing_is_left(&c).await?;
    c.finish().await
}

#[tokio::test]
async fn del_3_a_volume_is_reported_deleted_only_once_its_data_is_gone() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-2");
    let (volume, _) = start_filled(&c, "data", "keelstone", "1Gi", "node-2").await?;
    stop_pod(&c, "data", &volume).await?;
    node.run(&["umount", "/var/lib/pool"]).await?;

    c.remove::<PersistentVolumeClaim>("data").await?;
    c.event::<PersistentVolume>(&volume, &["VolumeFailedDelete", "does not hold the file pool"]).await?;
    assert_eq!(reason::<LocalVolume>(&c, &volume, "Ready", "PoolMissing").await?["status"]["state"], "ToBeDeleted");
    node.reboot().await?;
    c.gone::<PersistentVolume>(&volume).await?;
    assert_nothing_is_left(&c).await?;
    c.finish().await
}

#[tokio::test]
async fn del_4_the_claims_of_a_node_that_left_for_good_can_be_deleted() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-3");
    c.create(claim("data", "1Gi").on("node-3")).await?;
    let volume = c.bound("data").await?;
    let mut spec = state::<LocalVolume>(&c, &volume, "Ready").await?["spec"].take();
    node.kill().await?;
    c.remove::<Node>("node-3").await?;

    c.remove::<PersistentVolumeClaim>("data").await?;
    c.create(claim("other", "1Gi").on("node-1")).await?;
    c.bound("other").await?;
    c.gone::<PersistentVolume>(&volume).await?;
    c.gone::<LocalVolume>(&volume).await?;
    c.gone::<LocalStorageNode>("node-3").await?;

    // If it returns after all, the data is kept and counted until someone orders its deletion.
    c.restore().await?;
    let unknown = |it: &Value| lists_unknown(it, &volume);
    c.wait_json::<LocalStorageNode>("node-3", "to report the data as unknown", unknown).await?;
    free_becomes(&c, "node-3", POOL - GIB).await?;
    spec["delete"] = json!(true);
    c.create(resource("LocalVolume", &volume, spec)).await?;
    free_becomes(&c, "node-3", POOL).await?;
    c.finish().await
}

#[tokio::test]
async fn retain_keeps_the_data_for_another_claim_even_without_its_pv() -> Result<()> {
    let c = Cluster::shared().await?;
    let class = c.create(class(&c.unique("retain"), &[]).retain()).await?;
    let (volume, sums) = start_filled(&c, "old", &class, "32Mi", "node-1").await?;
    let mut spec = c.json::<PersistentVolume>(&volume).await?["spec"].take();
    c.remove::<Pod>("old").await?;
    c.remove::<PersistentVolumeClaim>("old").await?;
    c.wait_json::<PersistentVolume>(&volume, "to be Released", |it| it["status"]["phase"] == "Released").await?;
    c.remove::<PersistentVolume>(&volume).await?;

    spec["claimRef"] = json!({"namespace": c.namespace, "name": "new"});
    c.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec}))
        .await?;
    let mut new = claim("new", "32Mi").class(&class);
    new.0["spec"]["volumeName"] = json!(volume);
    c.create(new).await?;
    start_pod(&c, "new", "node-1").await?;
    assert_intact(&c, "new", &sums).await?;
    c.wait_json::<LocalVolume>(&volume, "to name its new claim", |it| {
        it["spec"]["config"]["claim"] == format!("{}/new", c.namespace)
    })
    .await?;
    c.finish().await
}

#[tokio::test]
async fn deleting_the_objects_of_a_volume_in_use_neither_destroys_nor_leaks_it() -> Result<()> {
    let c = Cluster::shared().await?;
    let (volume, sums) = start_filled(&c, "data", "keelstone", "32Mi", "node-2").await?;
    let image = image(&c, &volume).await?;
    c.delete::<LocalVolume>(&volume).await?;
    c.delete::<PersistentVolume>(&volume).await?;
    stop_pod(&c, "data", &volume).await?;
    start_pod(&c, "data", "node-2").await?;
    assert_intact(&c, "data", &sums).await?;
    c.clear_claims().await?;
    c.node("node-2").run(&["test", "!", "-e", &image]).await?;
    c.finish().await
}

#[tokio::test]
async fn a_full_filesystem_does_not_stop_a_delete() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-1");
    node.agent().stop().await?;
    node.sh("mount -t tmpfs -o size=20m ledger /var/lib/keelstone/ledger", &[]).await?;
    node.agent().start().await?;
    c.create(claim("data", "32Mi").on("node-1")).await?;
    state::<LocalVolume>(&c, &c.bound("data").await?, "Ready").await?;
    node.sh("! cat /dev/zero >/var/lib/keelstone/ledger/filler", &[]).await?;
    c.clear_claims().await?;
    assert_nothing_is_left(&c).await?;
    node.agent().stop().await?;
    node.run(&["umount", "/var/lib/keelstone/ledger"]).await?;
    c.finish().await
}

#[tokio::test]
async fn scale_2_a_thousand_claims_deleted_while_provisioning_leave_nothing() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let earlier = c.controller().log().await?;
    let (claims, pods) = (c.api::<PersistentVolumeClaim>(), c.api::<Pod>());
    // Ten claims to a pod: a node of the dev cluster could not start a thousand pods.
    let create = async |number: usize| -> Result<()> {
        let mut app = pod(&format!("app-{number}"));
        for name in (0..10).map(|it| format!("data-{number}-{it}")) {
            let claim = claim(&name, "4Mi").on(NODES[number % 3]);
            claims.create(&Default::default(), &serde_json::from_value(claim.0)?).await?;
            app = app.mount(&name, &format!("/{name}"));
        }
        Ok(pods.create(&Default::default(), &serde_json::from_value(app.0)?).await.map(drop)?)
    };
    stream::iter(0..100).map(create).buffer_unordered(16).try_collect::<()>().await?;
    let bound =
        c.list_json::<PersistentVolumeClaim>().await?.iter().filter(|it| it["status"]["phase"] == "Bound").count();
    ensure!(bound < 1000 && !c.list::<LocalVolume>().await?.is_empty(), "provisioning is not under way");

    c.clear_claims().await?;
    assert_nothing_is_left(&c).await?;
    assert_eq!(c.list::<PersistentVolume>().await?.len(), 0);
    let log = c.controller().log().await?;
    let refused = log.lines().find(|line| line.contains("WriteRefused") && !earlier.contains(line));
    assert_eq!(refused, None, "a deletion that overtakes a write is no refusal");
    c.finish().await
}
