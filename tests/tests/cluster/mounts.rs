//! The ways in which a pod can mount a volume.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use keelstone_api::LocalVolume;
use keelstone_tests::{Cluster, PATIENCE, claim, class, eventually, pod};
use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn mount_6_two_pods_share_a_claim_and_the_survivor_carries_on() -> Result<()> {
    let c = Cluster::shared().await?;
    let (volume, sums) = start_filled(&c, "data", "keelstone", "32Mi", "node-1").await?;
    c.create(pod("survivor").mount("data", "/data")).await?;
    assert_intact(&c, "survivor", &sums).await?;
    c.remove::<Pod>("data").await?;
    let has_one_mount = |it: &Value| it["status"]["mountPoints"].as_array().is_some_and(|all| all.len() == 1);
    c.wait_json::<LocalVolume>(&volume, "to have one mount", has_one_mount).await?;
    assert_intact(&c, "survivor", &fill(&c, "survivor").await?).await?;
    c.finish().await
}

#[tokio::test]
async fn mount_options_fs_group_and_read_only_are_honoured() -> Result<()> {
    let c = Cluster::shared().await?;
    let name = c.create(class(&c.unique("options"), &[]).mount_options(&["noatime", "commit=17"])).await?;
    c.create(claim("data", "32Mi").class(&name)).await?;
    c.create(pod("writer").mount("data", "/data").user(1234).fs_group(4321)).await?;
    let node = c.node(&c.running("writer").await?);
    let sums = fill(&c, "writer").await?;
    assert_eq!(c.in_pod("writer").run(&["stat", "--format=%u:%g", "/data/file-1"]).await?, "1234:4321");

    c.create(pod("reader").mount_read_only("data", "/data")).await?;
    assert_intact(&c, "reader", &sums).await?;
    let uid = c.get::<Pod>("reader").await?.metadata.uid.unwrap();
    let target = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/{}/mount", c.bound("data").await?);
    let options = node.run(&["findmnt", "-no", "OPTIONS", &target]).await?;
    assert!(options.starts_with("ro,") && options.contains("noatime") && options.contains("commit=17"), "{options}");
    fill(&c, "writer").await?;
    c.finish().await
}

#[tokio::test]
async fn a_block_volume_keeps_its_bytes_and_can_be_read_only() -> Result<()> {
    let c = Cluster::shared().await?;
    c.create(claim("raw", "32Mi").block()).await?;
    c.create(pod("writer").device("raw", "/dev/raw")).await?;
    let node = c.node(&c.running("writer").await?);
    let write = "head -c 32M /dev/urandom | dd of=/dev/raw bs=1M iflag=fullblock conv=fsync; sha256sum /dev/raw";
    let (sum, volume) = (c.in_pod("writer").sh(write, &[]).await?, c.bound("raw").await?);
    c.wait_json::<LocalVolume>(&volume, "to be raw", |it| it["status"]["rawblock"] == true).await?;
    stop_pod(&c, "writer", &volume).await?;

    c.create(pod("reader").device_read_only("raw", "/dev/raw")).await?;
    c.running("reader").await?;
    assert_eq!(c.in_pod("reader").run(&["sha256sum", "/dev/raw"]).await?, sum);
    let attached = |it: &Value| it["status"]["copies"][0]["devPath"].is_string();
    let device = text(
        &c.wait_json::<LocalVolume>(&volume, "to be attached", attached).await?["status"]["copies"][0]["devPath"],
    )?;
    assert_eq!(node.run(&["blockdev", "--getro", &device]).await?, "1");
    c.finish().await
}

#[tokio::test]
async fn read_write_once_pod_is_refused_a_second_mount_even_past_the_scheduler() -> Result<()> {
    let c = Cluster::shared().await?;
    c.create(claim("data", "32Mi").access_mode("ReadWriteOncePod")).await?;
    start_pod(&c, "data", "node-2").await?;
    let sums = fill(&c, "data").await?;
    let mut second = pod("second").mount("data", "/data");
    second.0["spec"]["nodeName"] = "node-2".into();
    c.create(second).await?;
    c.event::<Pod>("second", &["FailedMount", "ReadWriteOncePod"]).await?;
    c.remove::<Pod>("data").await?;
    assert_intact(&c, "second", &sums).await?;
    c.finish().await
}

#[tokio::test]
async fn kubelet_gets_bytes_and_inodes() -> Result<()> {
    let c = Cluster::shared().await?;
    start_filled(&c, "data", "keelstone", "32Mi", "node-3").await?;
    let total = c.in_pod("data").run(&["stat", "-f", "--format=%c", "/data"]).await?.parse::<u64>()?;
    // Kubelet measures once a minute or two, so its first figures may be from before the files.
    eventually("kubelet's summary to have the volume", 2 * PATIENCE, async || {
        let summary = c.kubectl().run(&["get", "--raw", "/api/v1/nodes/node-3/proxy/stats/summary"]).await?;
        let summary: Value = serde_json::from_str(&summary)?;
        let mut pods = summary["pods"].as_array().into_iter().flatten();
        let stats = &pods.find(|pod| pod["podRef"]["namespace"] == c.namespace).unwrap_or(&Value::Null)["volume"][0];
        ensure!(stats["inodes"] == total && stats["usedBytes"].as_u64() > Some(0), "it has {stats}");
        ensure!(stats["capacityBytes"].as_u64().is_some_and(|bytes| (20 * MIB..=32 * MIB).contains(&bytes)), "{stats}");
        Ok(())
    })
    .await?;
    c.finish().await
}

#[tokio::test]
async fn a_mount_that_fails_says_why_and_leaves_nothing_behind() -> Result<()> {
    let c = Cluster::shared().await?;
    let name = c.create(class(&c.unique("typo"), &[]).mount_options(&["noatme"])).await?;
    c.create(claim("data", "32Mi").class(&name)).await?;
    c.create(pod("app").mount("data", "/data")).await?;
    c.event::<Pod>("app", &["FailedMount", "noatme"]).await?;
    stop_pod(&c, "app", &c.bound("data").await?).await?;
    c.finish().await
}
