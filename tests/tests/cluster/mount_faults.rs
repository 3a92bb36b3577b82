//! Faults while a volume is being mounted. None of them may lead to a format.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use keelstone_api::{LocalDisk, LocalDiskVolume, LocalVolume};
use keelstone_tests::node::Fault;
use keelstone_tests::{Cluster, PATIENCE, claim, class, eventually, pod};

use crate::support::*;

#[tokio::test]
async fn mount_1_failing_reads_fail_the_mount_and_the_data_is_there_afterwards() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_flaky_disk("node-1", "64M").await?;
    offer(&c, &disk, &[]).await?;
    let (volume, sums) = start_filled(&c, "data", &whole_disk_class(&c).await?, "32Mi", "node-1").await?;
    c.remove::<Pod>("data").await?;
    let partition = format!("{}p1", disk.device().await?);
    eventually("the unstage", PATIENCE, async || disk.node.sh(r#"! findmnt --source "$1""#, &[&partition]).await)
        .await?;

    disk.fault(Fault::ReadsFail).await?;
    c.create(pod("data").mount("data", "/data")).await?;
    c.event::<Pod>("data", &["FailedMount", "read"]).await?;
    state::<LocalDiskVolume>(&c, &volume, "NotReady").await?;
    disk.fault(Fault::None).await?;
    assert_intact(&c, "data", &sums).await?;
    c.finish().await
}

#[tokio::test]
async fn mount_2_a_formatted_volume_that_looks_blank_gets_no_mkfs() -> Result<()> {
    let c = Cluster::shared().await?;
    let (node, (volume, sums)) = (c.node("node-2"), start_filled(&c, "data", "keelstone", "32Mi", "node-2").await?);
    stop_pod(&c, "data", &volume).await?;
    let image = image(&c, &volume).await?;
    let vanish = r#"head -c 1M "$1" >"/run/$2"; dd if=/dev/zero of="$1" bs=1M count=1 conv=notrunc,fsync; ! blkid -p "$1"; sha256sum "$1""#;
    let before = node.sh(vanish, &[&image, &volume]).await?;

    c.create(pod("data").mount("data", "/data")).await?;
    c.event::<Pod>("data", &["FailedMount", "cannot mount"]).await?;
    assert_eq!(node.run(&["sha256sum", &image]).await?, before);
    node.sh(r#"dd if="/run/$2" of="$1" bs=1M conv=notrunc,fsync; rm "/run/$2""#, &[&image, &volume]).await?;
    assert_intact(&c, "data", &sums).await?;
    c.finish().await
}

#[tokio::test]
async fn mount_2_a_volume_that_was_never_used_but_is_not_blank_gets_no_mkfs() -> Result<()> {
    let c = Cluster::shared().await?;
    c.create(claim("data", "32Mi").on("node-1")).await?;
    let (node, volume) = (c.node("node-1"), c.bound("data").await?);
    state::<LocalVolume>(&c, &volume, "Ready").await?;
    let image = image(&c, &volume).await?;
    let before = node.sh(r#"mkswap -q "$1"; sync "$1"; sha256sum "$1""#, &[&image]).await?;
    c.create(pod("data").mount("data", "/data")).await?;
    c.event::<Pod>("data", &["FailedMount", "signature of swap"]).await?;
    assert_eq!(node.run(&["sha256sum", &image]).await?, before);
    c.finish().await
}

#[tokio::test]
async fn mount_3_a_holder_is_named_and_the_mount_follows_its_release() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_disk("node-3", "64M").await?;
    offer(&c, &disk, &[]).await?;
    c.create(claim("data", "32Mi").class(&whole_disk_class(&c).await?).on("node-3")).await?;
    state::<LocalDiskVolume>(&c, &c.bound("data").await?, "Ready").await?;
    let hold = r#"partx --add "$1"
        perl -MFcntl -e '$| = 1; sysopen(F, $ARGV[0], O_RDONLY | O_EXCL) or die $!; print $$; close STDOUT; close STDERR; sleep 600' "${1}p1" &"#;
    let holder = disk.node.sh(hold, &[&disk.device().await?]).await?;
    let before = checksum(&disk).await?;

    c.create(pod("data").mount("data", "/data")).await?;
    c.event::<Pod>("data", &["FailedMount", &format!("held by process {holder} (perl)")]).await?;
    assert_eq!(checksum(&disk).await?, before);
    disk.node.run(&["kill", &holder]).await?;
    c.running("data").await?;
    fill(&c, "data").await?;
    c.finish().await
}

#[tokio::test]
async fn mount_5_a_missing_program_is_named() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-1");
    let all_but_xfs = r#"mkdir -p /run/no-xfs; for name in blkid blockdev losetup mkfs.ext4 mount partx keelstone-agent; do
        ln -sf "$(command -v $name)" /run/no-xfs/; done"#;
    node.sh(all_but_xfs, &[]).await?;
    node.agent().restart_with(&["PATH=/run/no-xfs"], &[]).await?;
    let xfs = c.create(class(&c.unique("xfs"), &[("csi.storage.k8s.io/fstype", "xfs")])).await?;
    c.create(claim("data", "300Mi").class(&xfs)).await?;
    c.create(pod("data").mount("data", "/data").on("node-1")).await?;
    c.event::<Pod>("data", &["FailedMount", "cannot run mkfs.xfs"]).await?;

    node.agent().restart_with(&[], &[]).await?;
    c.running("data").await?;
    assert_eq!(c.in_pod("data").run(&["stat", "-f", "--format=%T", "/data"]).await?, "xfs");
    c.finish().await
}

#[tokio::test]
async fn a_hung_disk_stalls_neither_the_node_nor_other_volumes() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_flaky_disk("node-2", "64M").await?;
    let name = offer(&c, &disk, &[]).await?;
    disk.fault(Fault::Hang).await?;
    disk.node.agent().restart_with(&[], &[]).await?;
    c.event::<LocalDisk>(&name, &["Unreadable", "does not answer"]).await?;
    start_filled(&c, "data", "keelstone", "32Mi", "node-2").await?;
    disk.fault(Fault::None).await?;
    reason::<LocalDisk>(&c, &name, "Ready", "Ready").await?;
    c.finish().await
}
