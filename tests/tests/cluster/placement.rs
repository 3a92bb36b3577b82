//! Policies and the StorageConfig, with the real scheduler.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use keelstone_api::{LocalVolume, StorageConfig, VolumePolicy};
use keelstone_tests::manifest::TOPOLOGY_KEY;
use keelstone_tests::{Cluster, NODES, claim, class, pod};
use serde_json::{Value, json};

use crate::support::*;

async fn node_of(c: &Cluster, claim: &str) -> Result<String> {
    text(&c.json::<LocalVolume>(&c.bound(claim).await?).await?["spec"]["accessibility"]["nodes"][0])
}

#[tokio::test]
async fn case_21_a_refused_node_is_steered_from_and_a_pod_without_one_is_explained() -> Result<()> {
    let c = Cluster::exclusive().await?;
    for node in NODES {
        free_becomes(&c, node, POOL).await?;
    }
    let auto = json!({"matchLabels": {"keelstone.io/namespace": c.namespace}});
    let spec = json!({"autoApply": auto, "template": {"rules": [{"name": "split", "type": "Apart"}]}});
    let policy = c.create(resource("VolumePolicy", &c.unique("apart"), spec)).await?;
    reason::<VolumePolicy>(&c, &policy, "Ready", "Ready").await?;
    for (name, selected, expected) in
        [("peer", "node-1", "node-1"), ("steered", "node-1", "node-2"), ("kept", "node-3", "node-3")]
    {
        c.create(claim(name, "16Mi").on(selected)).await?;
        assert_eq!(node_of(&c, name).await?, expected);
    }
    c.event::<PersistentVolumeClaim>("steered", &["Steered", "node node-2"]).await?;
    explains(&c, "pvc/steered", &["scheduler's node node-1 was refused", "1 RuleViolated(split): node-1"]).await?;

    // The scheduler, which knows no rules, is kept from all three, and is let on to the one that comes free.
    c.create(claim("fourth", "16Mi")).await?;
    let mut app = pod("app").mount("fourth", "/data");
    let liked = json!({"matchExpressions": [{"key": TOPOLOGY_KEY, "operator": "In", "values": ["node-1"]}]});
    let preference = json!([{"weight": 100, "preference": liked}]);
    app.0["spec"]["affinity"] =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}});
    c.create(app).await?;
    c.event::<PersistentVolumeClaim>("fourth", &["Warning Unplaceable", "3 RuleViolated(split)"]).await?;
    explains(&c, "pvc/fourth", &["no node fits pod app", "3 RuleViolated(split): node-1, node-2, node-3"]).await?;
    c.delete::<PersistentVolumeClaim>("kept").await?;
    assert_eq!(c.running("app").await?, "node-3");
    c.finish().await
}

#[tokio::test]
async fn the_config_keeps_new_data_off_a_node_and_old_data_stays_there_misplaced() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let label = async |value: Value| c.patch::<Node>("node-1", json!({"metadata": {"labels": {"site": value}}})).await;
    let (volume, sums) = start_filled(&c, "old", "keelstone", "16Mi", "node-1").await?;
    c.create(resource("StorageConfig", "default", json!({"arbiter": {"nodes": {"matchLabels": {"site": "witness"}}}})))
        .await?;
    label(json!("witness")).await?;
    c.wait_json::<StorageConfig>("default", "to count two nodes", |it| it["status"]["storageNodes"] == 2).await?;
    reason::<LocalVolume>(&c, &volume, "Misplaced", "Misplaced").await?;
    explains(&c, "pvc/old", &["is on node-1", "no longer a storage node"]).await?;
    assert_intact(&c, "old", &sums).await?;

    let only = c.create(class(&c.unique("only"), &[]).immediate().allowed_nodes(&["node-1"])).await?;
    c.create(claim("new", "16Mi").class(&only)).await?;
    explains(&c, "pvc/new", &["no node fits", "1 NotStorageNode: node-1", "2 SelectorMismatch", "last warning"])
        .await?;
    c.create(claim("idle", "16Mi")).await?;
    explains(&c, "pvc/idle", &["waits for a pod that uses it"]).await?;
    let missing = keelstone(&["explain", "pvc/new"]).await?;
    assert!(String::from_utf8(missing.stderr)?.contains("there is no claim new in namespace default"));

    label(Value::Null).await?;
    assert_eq!(node_of(&c, "new").await?, "node-1");
    c.wait_json::<LocalVolume>(&volume, "to be well placed", |it| condition(it, "Misplaced").is_null()).await?;
    c.finish().await
}
