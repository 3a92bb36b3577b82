//! VolumeSets, with real StatefulSets and agents.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use keelstone_api::{LocalStorageNode, LocalVolume, VolumeSet};
use keelstone_tests::{Cluster, NODES, claim, pod};
use serde_json::{Value, json};

use crate::support::*;

fn set(shards: u32, members: u32) -> Value {
    let claims = json!([{"name": "data", "storageClassName": "keelstone", "size": "16Mi"}]);
    resource("VolumeSet", "db", json!({"shards": shards, "members": members, "claims": claims}))
}

/// Changes the spec, and waits until Ready has this reason for that change.
async fn edit(c: &Cluster, spec: Value, reason: &str) -> Result<Value> {
    let generation = c.patch::<VolumeSet>("db", json!({"spec": spec})).await?.metadata.generation;
    c.wait_json::<VolumeSet>("db", &format!("to be {reason}"), |it| {
        condition(it, "Ready")["reason"] == reason && condition(it, "Ready")["observedGeneration"] == json!(generation)
    })
    .await
}

/// A field of the VolumeConfig of each of the first shard's three members.
async fn configs(c: &Cluster, field: &str) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for member in 0..3 {
        let volume = c.json::<LocalVolume>(&c.bound(&format!("data-db-0-{member}")).await?).await?;
        all.push(volume["spec"]["config"][field].clone());
    }
    Ok(all)
}

fn stateful_set(name: &str) -> Value {
    let (labels, mut template) = (json!({"app": name}), pod("").0);
    template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let spec = json!({
        "replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
        "volumeClaimTemplates": [claim("data", "16Mi")],
    });
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn case_15_stateful_sets_find_their_claims_made_where_plan_said() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let zone = async |node, zone: Value| {
        c.patch::<Node>(node, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}})).await
    };
    for node in NODES {
        zone(node, json!(node)).await?;
        free_becomes(&c, node, POOL).await?;
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, set(2, 3).to_string())?;
    let output = keelstone(&["plan", "-n", &c.namespace, "-o", "json", "-f", &file.path().to_string_lossy()]).await?;
    ensure!(output.status.success(), "{output:?}");
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!((&plan["failureDomain"], c.list::<PersistentVolumeClaim>().await?.len()), (&json!("zone"), 0));

    c.create(set(2, 3)).await?;
    let status = reason::<VolumeSet>(&c, "db", "Ready", "Ready").await?["status"].take();
    // Its class waits for a pod, and there is none.
    c.bound("data-db-1-2").await?;
    let last = c.json::<PersistentVolumeClaim>("data-db-1-2").await?["metadata"].take();
    assert_eq!(last["annotations"]["volume.kubernetes.io/selected-node"], "node-3");
    assert_eq!((&last["labels"]["keelstone.io/shard"], &last["ownerReferences"]), (&json!("1"), &Value::Null));

    c.create(stateful_set("db-0")).await?;
    c.create(stateful_set("db-1")).await?;
    for at in 0..6 {
        let (name, node) = (format!("db-{}-{}", at / 3, at % 3), NODES[at % 3]);
        assert_eq!(c.running(&name).await?, node);
        assert_eq!([&status["members"][at]["nodes"], &plan["claims"][at]["nodes"]], [&json!([node]); 2]);
        assert_eq!(plan["claims"][at]["name"], format!("data-{name}"));
    }
    assert_eq!(c.list::<PersistentVolumeClaim>().await?.len(), 6);
    explains(&c, "pvc/data-db-1-1", &["is on node-2", "1 RuleViolated(shard-host): node-1", "set-host: preferred"])
        .await?;

    // No fourth node is there for a fourth member.
    edit(&c, json!({"members": 4}), "Unplaceable").await?;
    c.event::<VolumeSet>("db", &["Warning Unplaceable", "3 RuleViolated(shard-host)"]).await?;
    explains(&c, "set/db", &["planned 6 of 8", "For shard 1, member 3", "node-1, node-2, node-3 (add a node"]).await?;
    edit(&c, json!({"members": 3, "nodeSets": [{"name": "all", "count": "120%"}]}), "InvalidSpec").await?;
    let refused =
        c.patch::<VolumeSet>("db", json!({"spec": {"claimName": "{set}-{shard}-{member}"}})).await.unwrap_err();
    assert!(format!("{refused:#}").contains("would drop every claim"), "{refused:#}");
    for node in NODES {
        zone(node, Value::Null).await?;
    }
    c.finish().await
}

#[tokio::test]
async fn case_23_a_rollout_waits_for_each_agent() -> Result<()> {
    let c = Cluster::exclusive().await?;
    c.create(set(1, 3)).await?;
    let status = reason::<VolumeSet>(&c, "db", "Ready", "Ready").await?["status"].take();
    let agent = c.node(&text(&status["members"][1]["nodes"][0])?).agent();

    agent.signal("STOP").await?;
    edit(&c, json!({"template": {"iops": 500}, "rollout": {"timeout": "3s"}}), "RolloutTimeout").await?;
    let is_waiting =
        |it: &Value| it["status"]["awaited"]["member"] == 1 && condition(it, "Ready")["reason"] == "RolloutTimeout";
    c.wait_json::<VolumeSet>("db", "to time out on member 1", is_waiting).await?;
    let iops = configs(&c, "iops").await?;
    assert_eq!([&iops[0], &iops[2]], [&json!(500), &Value::Null]);
    c.patch::<VolumeSet>("db", json!({"spec": {"rollout": {"wait": false}}})).await?;
    c.wait_json::<VolumeSet>("db", "to have two members current", |it| it["status"]["current"] == "2/3").await?;
    assert_eq!(configs(&c, "iops").await?[2], 500);
    agent.signal("CONT").await?;
    reason::<VolumeSet>(&c, "db", "Ready", "Ready").await?;
    assert_eq!(configs(&c, "iops").await?, [500, 500, 500]);

    let versions = configs(&c, "version").await?;
    edit(&c, json!({"quota": "1Gi"}), "Ready").await?;
    assert_eq!(configs(&c, "version").await?, versions);
    assert_eq!(edit(&c, json!({"taskID": "again"}), "Ready").await?["status"]["completedTaskID"], "again");
    assert!(configs(&c, "version").await?.iter().zip(&versions).all(|(new, old)| new.as_i64() > old.as_i64()));

    edit(&c, json!({"overrides": [{"match": {"member": 0}, "sizes": {"data": "32Mi"}}]}), "Ready").await?;
    assert_eq!(configs(&c, "requiredCapacityBytes").await?, [32 * MIB, 16 * MIB, 16 * MIB]);
    let has_grown = |it: &Value| it["spec"]["capacity"]["storage"] == "32Mi";
    c.wait_json::<PersistentVolume>(&c.bound("data-db-0-0").await?, "to have grown", has_grown).await?;
    c.running(&c.create(pod("app").mount("data-db-0-0", "/data")).await?).await?;
    grown(&c, "app", "data-db-0-0", "32Mi").await?;
    c.finish().await
}

#[tokio::test]
async fn case_24_stop_refuses_new_mounts_and_cleanup_deletes_only_when_asked() -> Result<()> {
    let c = Cluster::shared().await?;
    c.create(set(1, 3)).await?;
    reason::<VolumeSet>(&c, "db", "Ready", "Ready").await?;
    let start = async || c.create(pod("app").mount("data-db-0-2", "/data")).await;
    c.running(&start().await?).await?;
    let (sums, volumes) = (fill(&c, "app").await?, configs(&c, "volumeUID").await?);

    edit(&c, json!({"stop": true}), "Stopping").await?;
    let is_mounted = |it: &Value| condition(it, "Ready")["message"].as_str().is_some_and(|it| it.starts_with("1 "));
    c.wait_json::<VolumeSet>("db", "to wait for the one mount", is_mounted).await?;
    assert_intact(&c, "app", &sums).await?;
    c.remove::<Pod>("app").await?;
    reason::<VolumeSet>(&c, "db", "Ready", "Stopped").await?;
    c.event::<Pod>(&start().await?, &["FailedMount", "FailedPrecondition"]).await?;

    edit(&c, json!({"stop": false, "members": 2}), "Ready").await?;
    edit(&c, json!({"members": 3}), "Ready").await?;
    assert_eq!(configs(&c, "volumeUID").await?, volumes);
    assert_intact(&c, "app", &sums).await?;
    c.remove::<Pod>("app").await?;

    let third = c.bound("data-db-0-2").await?;
    edit(&c, json!({"members": 2, "cleanup": {"removed": "Delete"}, "troubleshoot": true}), "Ready").await?;
    assert!(c.get::<PersistentVolumeClaim>("data-db-0-2").await?.metadata.deletion_timestamp.is_none());
    edit(&c, json!({"troubleshoot": false}), "Ready").await?;
    c.gone::<LocalVolume>(&third).await?;
    assert_eq!(c.list::<PersistentVolumeClaim>().await?.len(), 2);
    c.remove::<VolumeSet>("db").await?;
    c.gone::<PersistentVolumeClaim>("data-db-0-0").await?;
    c.gone::<PersistentVolumeClaim>("data-db-0-1").await?;
    c.finish().await
}

#[tokio::test]
async fn case_24_a_volume_without_an_object_is_reported_and_kept() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let spec = json!({"requiredCapacityBytes": 8 * MIB, "accessibility": {"nodes": ["node-2"]}});
    let name = c.create(resource("LocalVolume", &c.unique("lost"), spec)).await?;
    let spec = state::<LocalVolume>(&c, &name, "Ready").await?["spec"].take();
    let path = image(&c, &name).await?;
    explains(&c, &format!("lv/{name}"), &["is on node-2", "it was pinned to node-2"]).await?;
    c.remove::<LocalVolume>(&name).await?;
    c.wait_json::<LocalStorageNode>("node-2", "to list it", |it| lists_unknown(it, &name)).await?;
    free_becomes(&c, "node-2", POOL - 8 * MIB).await?;
    c.node("node-2").run(&["test", "-f", &path]).await?;
    // Only with its object can it be cleaned up.
    c.create(resource("LocalVolume", &name, spec)).await?;
    c.finish().await
}

#[tokio::test]
async fn the_api_server_accepts_every_example() -> Result<()> {
    let c = Cluster::shared().await?;
    let mut kinds = BTreeSet::new();
    for name in ["paxos", "clickhouse", "arbiter", "cloudnative-pg", "strimzi", "altinity"] {
        let yaml = std::fs::read_to_string(format!("{}/../deploy/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR")))?;
        for document in yaml.split("\n---\n") {
            let (mut object, file) = (serde_yaml_ng::from_str::<Value>(document)?, tempfile::NamedTempFile::new()?);
            object["metadata"]["namespace"].take();
            std::fs::write(&file, object.to_string())?;
            let options = ["create", "--dry-run=server", "--validate=strict", "-f", &file.path().to_string_lossy()];
            c.kubectl().run(&options).await?;
            kinds.insert(text(&object["kind"])?);
        }
    }
    assert_eq!(kinds, ["Namespace", "StorageConfig", "VolumePolicy", "VolumeSet"].map(String::from).into());
    c.finish().await
}
