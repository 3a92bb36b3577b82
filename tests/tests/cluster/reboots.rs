//! Nodes that restart, with their disks changed or not.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use keelstone_api::{LocalDisk, LocalDiskVolume, LocalStorageNode, LocalVolume};
use keelstone_tests::Cluster;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn disk_1_disk_5_claimed_disks_without_identity_keep_their_data_when_names_are_traded() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (class, mut disks) = (whole_disk_class(&c).await?, Vec::new());
    // Two share a placeholder WWN, and the third has nothing at all.
    for properties in [&["ID_WWN=0x0000000000000000"][..], &["ID_WWN=0x0000000000000000"], &[]] {
        let disk = c.new_disk("node-1", "61M").await?;
        disk.attach(properties).await?;
        c.discovered(&disk).await?;
        disks.push(disk);
    }
    let mut used = Vec::new();
    for (disk, pod) in disks.iter().zip(["a", "b", "c"]) {
        let name = c.claim_disk(disk).await?;
        used.push((pod, name, disk.device().await?, start_filled(&c, pod, &class, "32Mi", "node-1").await?));
    }

    disks[0].swap_at_boot(&disks[1]).await?;
    c.node("node-1").reboot().await?;
    assert_eq!([disks[1].device().await?, disks[0].device().await?], [used[0].2.clone(), used[1].2.clone()]);
    for (disk, (pod, name, _, (volume, sums))) in disks.iter().zip(&used) {
        let path = disk.device().await?;
        let found = c.wait_json::<LocalDisk>(name, "to show its path", |it| it["spec"]["devicePath"] == path).await?;
        assert_eq!(json!([found["spec"]["owner"], found["status"]["volume"]]), json!(["local-disk-manager", volume]));
        assert_intact(&c, pod, sums).await?;
    }
    assert_eq!(disks_of_size(&c, "node-1", 61).await?.len(), 3);
    c.finish().await
}

#[tokio::test]
async fn disk_2_a_disk_pulled_while_the_node_was_off_is_missing_until_it_returns() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_disk("node-2", "62M").await?;
    let name = offer(&c, &disk, &[]).await?;
    let (volume, sums) = start_filled(&c, "data", &whole_disk_class(&c).await?, "32Mi", "node-2").await?;
    let capacity_is = async |bytes: u64| {
        let is_it = |it: &Value| it["status"]["pools"]["LocalDisk_PoolSSD"]["totalCapacityBytes"] == bytes;
        c.wait_json::<LocalStorageNode>("node-2", &format!("to have disks of {bytes} bytes"), is_it).await
    };
    capacity_is(60 * MIB).await?;

    disk.unplug_at_boot().await?;
    disk.node.reboot().await?;
    assert_eq!(reason::<LocalDisk>(&c, &name, "Ready", "Missing").await?["spec"]["state"], "Inactive");
    assert_eq!(reason::<LocalDiskVolume>(&c, &volume, "Ready", "DiskMissing").await?["status"]["state"], "NotReady");
    c.event::<PersistentVolumeClaim>("data", &["DiskMissing"]).await?;
    capacity_is(0).await?;

    disk.attach(&[]).await?;
    assert_eq!(c.discovered(&disk).await?, name);
    assert_intact(&c, "data", &sums).await?;
    capacity_is(60 * MIB).await?;
    c.finish().await
}

#[tokio::test]
async fn mount_4_volumes_come_back_after_a_reboot_as_their_storage_arrives() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-3");
    let (volume, sums) = start_filled(&c, "data", "keelstone", "32Mi", "node-3").await?;
    let spec = json!({"requiredCapacityBytes": 16 * MIB, "accessibility": {"nodes": ["node-3"]}, "hostMount": {}});
    let by_hand = c.create(resource("LocalVolume", &c.unique("host"), spec)).await?;
    state::<LocalVolume>(&c, &by_hand, "Ready").await?;
    let file = format!("/var/lib/keelstone/mounts/{by_hand}/file");
    node.sh(r#"echo kept >"$1"; sync "$1""#, &[&file]).await?;

    node.hold_pool().await?;
    node.reboot().await?;
    reason::<LocalVolume>(&c, &volume, "Ready", "PoolMissing").await?;
    free_becomes(&c, "node-3", 0).await?;
    c.event::<Pod>("data", &["FailedMount", "does not hold the file pool"]).await?;
    assert!(c.in_pod("data").run(&["true"]).await.is_err(), "the pod runs without its volume");
    assert!(node.run(&["touch", &file]).await.is_err(), "the bare mount folder can be written");
    assert_eq!(node.run(&["ls", "-A", "/var/lib/pool"]).await?, "");

    node.mount_pool().await?;
    assert_intact(&c, "data", &sums).await?;
    state::<LocalVolume>(&c, &by_hand, "Ready").await?;
    assert_eq!(node.run(&["cat", &file]).await?, "kept");
    c.finish().await
}

#[tokio::test]
async fn disk_11_the_volumes_of_a_rebuilt_node_are_lost_and_no_pod_gets_an_empty_one() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-1");
    let disk = offer(&c, &c.new_disk("node-1", "63M").await?, &[]).await?;
    let (in_pool, _) = start_filled(&c, "pool", "keelstone", "32Mi", "node-1").await?;
    let (on_disk, _) = start_filled(&c, "disk", &whole_disk_class(&c).await?, "32Mi", "node-1").await?;

    node.reinstall().await?;
    reason::<LocalVolume>(&c, &in_pool, "Lost", "DataMissing").await?;
    reason::<LocalDiskVolume>(&c, &on_disk, "Lost", "DiskMissing").await?;
    for (pod, why) in [("pool", "never made anew"), ("disk", "disk is missing")] {
        c.event::<Pod>(pod, &["FailedMount", why]).await?;
        assert!(c.in_pod(pod).run(&["true"]).await.is_err(), "{pod} runs");
    }
    assert_eq!(node.run(&["ls", "/var/lib/pool"]).await?, "keelstone-pool.json");

    // Deleting a missing disk's object says that it is gone for good, which lets its volume be deleted.
    c.remove::<LocalDisk>(&disk).await?;
    c.finish().await
}
