//! From a claim to a mounted volume, when nothing goes wrong.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use keelstone_api::{LocalStorageNode, LocalVolume};
use keelstone_tests::trace::{Trace, linked_to, trace_id};
use keelstone_tests::{Cluster, PATIENCE, claim, class, eventually, pod};
use kube::Api;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_claim_becomes_a_mounted_volume_whose_usage_is_reported() -> Result<()> {
    let c = Cluster::shared().await?;
    let (name, _) = start_filled(&c, "data", "keelstone", "100000001", "node-2").await?;

    let spec = &c.json::<PersistentVolume>(&name).await?["spec"];
    assert_eq!(spec["capacity"]["storage"], "96Mi");
    assert_eq!(spec["csi"], json!({"driver": "csi.keelstone.io", "volumeHandle": name, "fsType": "ext4"}));
    let label = format!("volume.keelstone.io/{name}");
    let first = json!({"key": "topology.keelstone.io/node", "operator": "In", "values": ["node-2"]});
    assert_eq!(
        spec["nodeAffinity"]["required"]["nodeSelectorTerms"],
        json!([
            {"matchExpressions": [first, {"key": label, "operator": "DoesNotExist"}]},
            {"matchExpressions": [{"key": label, "operator": "In", "values": ["here"]}]},
        ])
    );

    let counts = c
        .in_pod("data")
        .sh("cd /data; touch empty-{1..500}; sync -f .; df -B1 --output=used,iused,itotal . | tail -n1", &[])
        .await?;
    let counts: Vec<u64> = counts.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let figures = |it: &Value| json!(["usedCapacityBytes", "usedInode", "totalInode"].map(|key| &it["status"][key]));
    let volume = c.wait_json::<LocalVolume>(&name, "to show what df does", |it| figures(it) == json!(counts)).await?;
    let status = &volume["status"];
    assert_eq!(json!([status["state"], status["publishedNode"], status["fsType"]]), json!(["Ready", "node-2", "ext4"]));
    assert_eq!(status["replicas"], json!([format!("{name}-0")]));
    assert_eq!(json!([volume["spec"]["config"]["version"], volume["spec"]["config"]["initialized"]]), json!([1, true]));

    let loop_name = text(&status["copies"][0]["devPath"])?.replace("/dev/", "");
    assert_eq!(c.node("node-2").run(&["cat", &format!("/sys/block/{loop_name}/loop/dio")]).await?, "1");
    c.event::<PersistentVolumeClaim>("data", &["Normal Provisioning", "node-2"]).await?;
    c.finish().await
}

#[tokio::test]
async fn the_spans_of_both_processes_form_one_tree() -> Result<()> {
    let c = Cluster::shared().await?;
    let (name, _) = start_filled(&c, "data", "keelstone", "32Mi", "node-1").await?;
    let id = trace_id(&c.get::<LocalVolume>(&name).await?)?;
    let trace = Trace::complete(&id).await?;
    assert_eq!(trace.services(), ["keelstone-agent", "keelstone-controller"].into());
    let ancestry = |name: &str| {
        let spans = std::iter::successors(trace.find(name), |span| trace.parent(span));
        spans.map(|span| span.name.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(ancestry("create the copy"), ["create the copy", "apply order", "publish order", "provision"]);
    assert_eq!(ancestry("receive report"), ["receive report", "apply order", "publish order", "provision"]);
    for step in ["place", "create LocalVolume", "create PersistentVolume", "update status of LocalVolume"] {
        assert_eq!(ancestry(step), [step, "provision"], "{trace}");
    }
    eventually("the mount to link to the claim's trace", PATIENCE, async || {
        ensure!(linked_to(&id)?.iter().any(|span| span.name == "publish"));
        Ok(())
    })
    .await?;
    for log in [c.controller().log().await?, c.node("node-1").agent_log().await?] {
        ensure!(log.contains(&id), "a log lacks the trace id");
    }
    c.finish().await
}

#[tokio::test]
async fn an_immediate_class_is_read_as_typed_and_keeps_to_its_topologies() -> Result<()> {
    let c = Cluster::shared().await?;
    let typed = [("poolclass", " file "), ("thin", "True"), ("csi.storage.k8s.io/fstype", "XFS"), ("minCap", "400Mi")];
    let name = c.create(class(&c.unique("now"), &typed).immediate().allowed_nodes(&["node-3"])).await?;
    c.create(claim("data", "1Mi").class(&name)).await?;
    let volume = c.bound("data").await?;
    let spec = &state::<LocalVolume>(&c, &volume, "Ready").await?["spec"];
    assert_eq!(spec["accessibility"]["nodes"], json!(["node-3"]));
    assert_eq!(spec["config"]["requiredCapacityBytes"], 400 * MIB);
    assert_eq!(c.node("node-3").run(&["stat", "--format=%b", &image(&c, &volume).await?]).await?, "0");

    c.create(pod("app").mount("data", "/data")).await?;
    assert_eq!(c.running("app").await?, "node-3");
    assert_eq!(c.in_pod("app").run(&["stat", "-f", "--format=%T", "/data"]).await?, "xfs");
    c.finish().await
}

#[tokio::test]
async fn capacity_is_published_for_each_node_and_withdrawn_with_the_class() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let name = c.create(class(&c.unique("two"), &[]).allowed_nodes(&["node-1", "node-2"])).await?;
    c.create(claim("data", "3Gi").class(&name).on("node-1")).await?;
    let api = Api::<CSIStorageCapacity>::all(c.client.clone());
    let becomes = async |wanted: Value| {
        eventually("the capacity objects", PATIENCE, async || {
            let mut found = json!({});
            for it in api.list(&Default::default()).await?.iter().filter(|it| it.storage_class_name == name) {
                let node = text(&json!(it.node_topology)["matchLabels"]["topology.keelstone.io/node"])?;
                found[node] = json!(it.maximum_volume_size);
            }
            ensure!(found == wanted, "they say {found}");
            Ok(())
        })
        .await
    };
    becomes(json!({"node-1": "7Gi", "node-2": "10Gi", "node-3": "0"})).await?;
    let volume = c.bound("data").await?;
    let has_it = |node: &Value| {
        let pool = &node["status"]["pools"]["LocalStorage_PoolFile"];
        pool["usedCapacityBytes"] == 3 * GIB && pool["volumes"] == json!([volume])
    };
    c.wait_json::<LocalStorageNode>("node-1", "to show the volume", has_it).await?;
    c.remove::<StorageClass>(&name).await?;
    becomes(json!({})).await?;
    c.finish().await
}
