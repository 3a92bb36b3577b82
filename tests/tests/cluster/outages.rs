//! Our own processes being down.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use keelstone_api::{LocalDisk, LocalStorageNode, LocalVolume};
use keelstone_tests::service::Service;
use keelstone_tests::{Cluster, claim, class, consistently, pod};

use crate::support::*;

#[tokio::test]
async fn cap_5_cap_6_pods_start_with_the_controller_and_the_bus_down() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (volume, sums) = start_filled(&c, "data", "keelstone", "32Mi", "node-2").await?;
    stop_pod(&c, "data", &volume).await?;
    assert_eq!(c.controller().stop().await?, 0);
    c.nats().kill().await?;
    c.node("node-2").agent().restart_with(&[], &[]).await?;

    c.create(pod("data").mount("data", "/data")).await?;
    c.create(pod("plain")).await?;
    assert_eq!(c.running("data").await?, "node-2");
    assert_intact(&c, "data", &sums).await?;
    c.running("plain").await?;
    c.finish().await
}

#[tokio::test]
async fn a_stopped_agent_leaves_mounts_alone_and_its_node_is_offline_and_avoided() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (volume, _) = start_filled(&c, "data", "keelstone", "32Mi", "node-1").await?;
    let agent = c.node("node-1").agent();
    assert_eq!(agent.stop().await?, 0);
    let sums = fill(&c, "data").await?;
    state::<LocalStorageNode>(&c, "node-1", "Offline").await?;
    reason::<LocalVolume>(&c, &volume, "Ready", "NodeOffline").await?;

    let here = c.create(class(&c.unique("here"), &[]).immediate().allowed_nodes(&["node-1"])).await?;
    c.create(claim("waits", "32Mi").class(&here)).await?;
    c.event::<PersistentVolumeClaim>("waits", &["ProvisioningFailed", "1 NotReady"]).await?;
    agent.start().await?;
    c.bound("waits").await?;
    state::<LocalVolume>(&c, &volume, "Ready").await?;
    assert_intact(&c, "data", &sums).await?;
    c.finish().await
}

#[tokio::test]
async fn an_agent_that_lost_its_ledger_destroys_nothing_and_resyncs() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-3");
    let disk = offer(&c, &c.new_disk("node-3", "71M").await?, &[]).await?;
    let (_, disk_sums) = start_filled(&c, "disk", &whole_disk_class(&c).await?, "32Mi", "node-3").await?;
    let (_, pool_sums) = start_filled(&c, "pool", "keelstone", "32Mi", "node-3").await?;
    // More volumes than one page of a resync holds.
    for number in 0..70 {
        c.create(claim(&format!("filler-{number}"), "4Mi").on("node-3")).await?;
    }
    free_becomes(&c, "node-3", POOL - (32 + 70 * 4) * MIB).await?;

    node.agent().kill().await?;
    node.run(&["rm", "-r", "/var/lib/keelstone/ledger"]).await?;
    c.delete::<LocalDisk>(&disk).await?;
    node.agent().start().await?;
    for (pod, sums) in [("disk", disk_sums), ("pool", pool_sums)] {
        c.remove::<Pod>(pod).await?;
        start_pod(&c, pod, "node-3").await?;
        assert_intact(&c, pod, &sums).await?;
    }
    c.wait_json::<LocalDisk>(&disk, "to be taken back", |it| it["status"]["claimState"] == "Bound").await?;
    c.clear_claims().await?;
    assert_nothing_is_left(&c).await?;
    c.finish().await
}

#[tokio::test]
async fn an_idle_cluster_writes_nothing_even_when_the_bus_and_the_controller_restart() -> Result<()> {
    let c = Cluster::exclusive().await?;
    Service::new("traces").kill().await?;
    let (volume, _) = start_filled(&c, "data", "keelstone", "32Mi", "node-1").await?;
    let used = c
        .in_pod("data")
        .sh("sync -f /data; df -B1 --output=used /data | tail -n1", &[])
        .await?
        .trim()
        .parse::<u64>()?;
    c.wait_json::<LocalVolume>(&volume, "to show its usage", |it| it["status"]["usedCapacityBytes"] == used).await?;
    free_becomes(&c, "node-1", POOL - 32 * MIB).await?;

    let count = r#"grep -vc '"resource":"events"' /var/lib/etcd/audit.log"#;
    let writes = async || Service::new("control-plane").shell().sh(count, &[]).await;
    let before = writes().await?;
    let is_quiet = async || {
        ensure!(writes().await? == before, "the controller wrote something");
        Ok(())
    };
    // Each period is longer than the silence after which a node is Offline.
    c.nats().kill().await?;
    consistently("no write while the bus is down", Duration::from_secs(12), is_quiet).await?;
    c.controller().kill().await?;
    c.restore().await?;
    consistently("no write after the restart", Duration::from_secs(12), is_quiet).await?;
    c.finish().await
}
