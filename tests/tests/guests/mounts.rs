//! Mounting on LVM while disks and tools misbehave.

use anyhow::{Result, ensure};
use keelstone_api::LocalVolumeSnapshot;
use keelstone_model::Bytes;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, claim};

use crate::support::*;

const SET_STATE: &str = r#"echo "$2" >"/sys/block/${1##*/}/device/state""#;

#[tokio::test]
async fn mount_1_mount_3_mount_7_failing_reads_a_holder_and_a_write_error_lose_nothing() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(Backend::Thick, &[]).await?;
    let disk = g.device(&g.discovered("a").await?).await?;
    let (volume, sum) = filled(g, claim("data", "32Mi").class(&class)).await?;
    volume.unmount().await?;

    g.sh(SET_STATE, &[&disk, "offline"]).await?;
    ensure!(volume.try_mount().await.is_err(), "it was mounted from a disk that cannot be read");
    g.sh(SET_STATE, &[&disk, "running"]).await?;
    volume.mount().await?;
    volume.assert_holds(&sum).await?;
    volume.unmount().await?;

    const GRAB: &str = r#"name=$(dmsetup ls | grep -o '^keelstone--[^[:space:]]*')
        dmsetup create grabber --noudevsync --table "0 8 linear $(dmsetup info -c --noheadings -o major,minor "$name") 0""#;
    g.sh(GRAB, &[]).await?;
    volume.refuses_to_mount("grabber").await?;
    g.run(&["dmsetup", "remove", "--retry", "--noudevsync", "grabber"]).await?;
    volume.mount().await?;

    g.sh(SET_STATE, &[&disk, "offline"]).await?;
    let write = r#"dd if=/dev/zero of="$1/more" count=1 conv=fsync"#;
    ensure!(g.sh(write, &[&volume.path()]).await.is_err(), "a disk that is offline took a write");
    g.sh(SET_STATE, &[&disk, "running"]).await?;
    volume.shows("Abnormal").await?;
    volume.unmount().await?;
    volume.mount().await?;
    volume.assert_holds(&sum).await?;
    volume.fill().await.map(drop)
}

#[tokio::test]
async fn mount_7_ext4_that_has_met_errors_is_checked_at_its_next_mount_and_grows_again() -> Result<()> {
    const ERR: &str = r#"device=$(readlink -f "/sys/dev/block/$(mountpoint --fs-devno "$1")")
        echo planted >"/sys/fs/ext4/${device##*/}/trigger_fs_error""#;
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(Backend::File, &[]).await?;
    let (volume, sum) = filled(g, claim("data", "32Mi").class(&class)).await?;
    g.sh(ERR, &[&volume.path()]).await?;
    volume.unmount().await?;
    volume.mount().await?;
    volume.ask_for(Bytes::mib(64)).await?;
    volume.finish_growing(Bytes::mib(64)).await?;
    volume.assert_holds(&sum).await?;
    ensure!(g.log().await?.contains("had met errors"), "it was never marked");
    Ok(())
}

#[tokio::test]
async fn mount_7_a_snapshot_of_an_abnormal_volume_says_what_it_waits_for() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(Backend::Thick, &[]).await?;
    let (volume, _) = filled(g, claim("data", "32Mi").class(&class)).await?;
    g.unplug("a").await?;
    volume.shows("PoolMissing").await?;
    g.plug_back("a", "SSD").await?;
    volume.shows("Abnormal").await?;
    let snapshot = order_snapshot(&volume, "rescue").await?;
    shows::<LocalVolumeSnapshot>(c, &snapshot, "restart the pods that use the source").await?;
    volume.unmount().await?;
    state::<LocalVolumeSnapshot>(c, &snapshot, "Ready").await.map(drop)
}

#[tokio::test]
async fn mount_5_xfs_is_made_and_grown_with_the_tools_of_the_image() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    g.add_to_pool("a", "SSD", "2G").await?;
    let class = g.class(Backend::Thin, &[("csi.storage.k8s.io/fstype", "xfs")]).await?;
    let (volume, sum) = filled(g, claim("data", "300Mi").class(&class)).await?;
    volume.ask_for(Bytes::mib(400)).await?;
    volume.finish_growing(Bytes::mib(400)).await?;
    // XFS refuses a second filesystem with the same UUID, unless it is told otherwise.
    let clone = g.provision(clone_of(&volume, claim("clone", "400Mi").class(&class))).await?;
    clone.mount().await?;
    clone.assert_holds(&sum).await
}

#[tokio::test]
async fn a_tool_that_hangs_is_reported_in_its_own_words_and_holds_up_no_other_volume() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let [g] = &Guest::lease(c).await?;
    g.replace_tool("mkfs.ext4", "echo waiting for a disk >&2; hold").await?;
    g.install(&["--tool-timeout=20"]).await?;
    let class = g.offer(Backend::File, &[]).await?;
    let stuck = g.provision(claim("stuck", "16Mi").class(&class)).await?;
    let other = async {
        let (volume, sum) = filled(g, block("other", "16Mi", &class)).await?;
        volume.assert_holds(&sum).await
    };
    tokio::try_join!(stuck.refuses_to_mount("was stopped. waiting for a disk"), other)?;
    g.restore_tool("mkfs.ext4").await?;
    stuck.mount().await
}
