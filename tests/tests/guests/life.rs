//! A volume's life, on each backend.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{LocalVolumeMigrate, LocalVolumeSnapshot, LocalVolumeSnapshotRestore};
use keelstone_model::Bytes;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, claim};
use serde_json::json;

use crate::support::*;

on_backends!(snap_1_snap_5_size_1_mount_6_a_volume_is_grown_cloned_and_rolled_back);
async fn snap_1_snap_5_size_1_mount_6_a_volume_is_grown_cloned_and_rolled_back(backend: Backend) -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(backend, &[("provision-iops-on-creation", "5000")]).await?;
    let (volume, first) = filled(g, claim("data", "30000001").class(&class)).await?;
    let limits = g.run(&["cat", "/sys/fs/cgroup/kubepods/io.max"]).await?;
    ensure!(limits.contains("riops=5000 wiops=5000"), "the limits are {limits:?}");

    let second_pod = volume.in_second_pod();
    second_pod.mount().await?;
    second_pod.unpublish().await?;
    volume.ask_for(Bytes::mib(64)).await?;
    volume.finish_growing(Bytes::mib(64)).await?;

    let snapshot = snapshot(&volume, "before").await?;
    let second = volume.fill().await?;
    let clone = g.provision(clone_of(&volume, claim("clone", "128Mi").class(&class))).await?;
    clone.mount().await?;
    clone.assert_holds(&second).await?;
    clone.assert_size(Bytes::mib(128)).await?;

    volume.ask_for(Bytes::mib(96)).await?;
    match backend {
        Backend::Thick => drop(shows::<PersistentVolumeClaim>(c, "data", "snapshots").await?),
        _ => volume.finish_growing(Bytes::mib(96)).await?,
    }
    let rollback = order_rollback(c, &snapshot).await?;
    shows::<LocalVolumeSnapshotRestore>(c, &rollback, "InUse").await?;
    volume.assert_holds(&second).await?;
    volume.unmount().await?;
    state::<LocalVolumeSnapshotRestore>(c, &rollback, "Completed").await?;
    delete_snapshot(c, &snapshot).await?;
    volume.mount().await?;
    volume.assert_holds(&first).await?;
    volume.finish_growing(Bytes::mib(96)).await?;

    remove(&[&volume, &clone]).await?;
    g.assert_nothing_is_left(backend).await
}

on_backends!(del_1_del_3_del_5_deleted_data_is_gone_and_its_space_is_back);
async fn del_1_del_3_del_5_deleted_data_is_gone_and_its_space_is_back(backend: Backend) -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(backend, &[]).await?;
    let old = g.provision(block("old", "16Mi", &class)).await?;
    old.mount().await?;
    const STAIN: &str = r#"dd if=<(yes secret) of="$1" bs=1M count=16 iflag=fullblock conv=fsync status=none"#;
    g.sh(STAIN, &[&old.path()]).await?;
    for name in ["one", "two"] {
        let snapshot = snapshot(&old, name).await?;
        g.sh(STAIN, &[&old.path()]).await?;
        delete_snapshot(c, &snapshot).await?;
    }
    old.unmount().await?;
    g.sh("lvm vgchange --activate n; rm -rf /dev/keelstone-*", &[]).await?;
    old.delete().await?;
    g.assert_nothing_is_left(backend).await?;

    // The first write makes a thin pool hand out a used block.
    let new = g.provision(block("new", "48Mi", &class)).await?;
    new.mount().await?;
    const READ: &str = r#"dd if=/dev/zero of="$1" bs=4k count=1 oflag=direct status=none; cmp -n 48M "$1" /dev/zero"#;
    g.sh(READ, &[&new.path()]).await.map(drop)
}

on_backends!(move_1_move_6_a_volume_is_moved_and_cloned_between_nodes: thick = Thick, thin = Thin);
async fn move_1_move_6_a_volume_is_moved_and_cloned_between_nodes(backend: Backend) -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let [a, b] = &Guest::lease(c).await?;
    tokio::try_join!(a.install(&[]), b.install(&[]))?;
    let (class, _) = tokio::try_join!(a.offer(backend, &[]), b.add_to_pool("b", "SSD", "1G"))?;
    let (mut volume, mut sum) = filled(a, block("data", "16Mi", &class)).await?;

    let clone = b.provision(clone_of(&volume, block("clone", "32Mi", &class))).await?;
    clone.mount().await?;
    clone.assert_holds(&sum).await?;
    remove(&[&clone]).await?;

    for (name, from, to) in [("there", a, b), ("back", b, a)] {
        volume.unmount().await?;
        let spec = json!({"volumeName": volume.name, "sourceNode": from.node, "targetNodesSuggested": [to.node]});
        let migration = c.create(resource("LocalVolumeMigrate", &c.unique(name), spec)).await?;
        state::<LocalVolumeMigrate>(c, &migration, "Completed").await?;
        volume.guest = to;
        volume.mount().await?;
        volume.assert_holds(&sum).await?;
        sum = volume.fill().await?;
    }
    b.assert_nothing_is_left(backend).await
}

#[tokio::test]
async fn an_overflowed_snapshot_and_a_full_pool_say_so_and_the_volume_is_intact() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(Backend::Thick, &[]).await?;
    let (volume, _) = filled(g, block("data", "32Mi", &class)).await?;
    let spec = json!({"sourceVolume": volume.name, "requiredCapacityBytes": Bytes::mib(4).0});
    let snapshot = c.create(resource("LocalVolumeSnapshot", &c.unique("small"), spec)).await?;
    state::<LocalVolumeSnapshot>(c, &snapshot, "Ready").await?;
    g.sh(r#"dd if=/dev/zero of="$1" bs=1M count=8 oflag=direct status=none"#, &[&volume.path()]).await?;
    let sum = volume.fill().await?;
    let overflowed = shows::<LocalVolumeSnapshot>(c, &snapshot, "overflowed").await?;
    assert_eq!(overflowed["status"]["attr"]["invalid"], true);
    delete_snapshot(c, &snapshot).await?;

    volume.ask_for(Bytes::mib(1200)).await?;
    shows::<PersistentVolumeClaim>(c, "data", "no room").await?;
    volume.assert_holds(&sum).await?;
    g.add_to_pool("b", "SSD", "1G").await?;
    volume.finish_growing(Bytes::mib(1200)).await?;
    volume.assert_holds(&sum).await
}
