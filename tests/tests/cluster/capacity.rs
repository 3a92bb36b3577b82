//! Scheduling and space. Each node's pool has 10 GiB.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use keelstone_api::LocalVolume;
use keelstone_tests::{Cluster, NODES, claim, manifest, pod};
use serde_json::json;

use crate::support::*;

/// Leaves these many GiB free on the three nodes.
async fn leave_free(c: &Cluster, free: [u64; 3]) -> Result<()> {
    for (node, free) in NODES.into_iter().zip(free).filter(|&(_, free)| free < 10) {
        c.create(claim(&format!("filler-{node}"), &format!("{}Gi", 10 - free)).on(node)).await?;
    }
    try_join_all(NODES.into_iter().zip(free).map(|(node, free)| free_becomes(c, node, free * GIB))).await.map(drop)
}

async fn nodes_of(c: &Cluster, claims: &[String]) -> Result<Vec<String>> {
    let node_of = async |claim: &String| {
        Ok(c.get::<LocalVolume>(&c.bound(claim).await?).await?.spec.accessibility.nodes.join(","))
    };
    try_join_all(claims.iter().map(node_of)).await
}

fn preferring_node_1(mut pod: manifest::Pod) -> manifest::Pod {
    let node_1 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]});
    let preferred = json!([{"weight": 100, "preference": node_1}]);
    pod.0["spec"]["affinity"]["nodeAffinity"] = json!({"preferredDuringSchedulingIgnoredDuringExecution": preferred});
    pod
}

/// Two claims that the scheduler, weighing each alone, has sent to node-1.
async fn pod_with_two_misdirected_claims(
    c: &Cluster,
    size: &str,
    edit: impl Fn(&mut serde_json::Value),
) -> Result<[String; 2]> {
    let mut app = preferring_node_1(pod("app").mount("a", "/a").mount("b", "/b"));
    edit(&mut app.0);
    let claims = [c.create(claim("a", size)).await?, c.create(claim("b", size)).await?];
    c.create(app).await?;
    Ok(claims)
}

#[tokio::test]
async fn cap_1_pods_that_start_together_all_run_and_no_node_is_overpromised() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let names: Vec<String> = (0..6).map(|number| format!("app-{number}")).collect();
    try_join_all(names.iter().map(|name| c.create(claim(name, "4Gi")))).await?;
    // All prefer one node, which the scheduler still believes to be empty.
    try_join_all(names.iter().map(|name| c.create(preferring_node_1(pod(name).mount(name, "/data"))))).await?;
    let mut nodes = try_join_all(names.iter().map(|name| c.running(name))).await?;
    nodes.sort();
    assert_eq!(nodes, ["node-1", "node-1", "node-2", "node-2", "node-3", "node-3"]);
    c.finish().await
}

#[tokio::test]
async fn cap_2_only_a_pods_new_claim_counts() -> Result<()> {
    let c = Cluster::exclusive().await?;
    c.create(claim("old", "7Gi").on("node-2")).await?;
    free_becomes(&c, "node-2", 3 * GIB).await?;
    c.bound("old").await?;
    c.create(claim("new", "3Gi")).await?;
    c.create(pod("app").mount("old", "/old").mount("new", "/new")).await?;
    assert_eq!(c.running("app").await?, "node-2");
    free_becomes(&c, "node-2", 0).await?;
    c.finish().await
}

#[tokio::test]
async fn cap_3_ten_new_claims_land_on_one_node_twenty_times() -> Result<()> {
    let c = Cluster::exclusive().await?;
    for round in 0..20 {
        let (name, claims) =
            (format!("app-{round}"), (0..10).map(|it| format!("data-{round}-{it}")).collect::<Vec<_>>());
        try_join_all(claims.iter().map(|name| c.create(claim(name, "8Mi")))).await?;
        c.create(claims.iter().fold(pod(&name), |pod, claim| pod.mount(claim, &format!("/{claim}")))).await?;
        let node = c.running(&name).await?;
        assert_eq!(nodes_of(&c, &claims).await?, vec![node; 10]);
        c.delete::<Pod>(&name).await?;
        try_join_all(claims.iter().map(|name| c.delete::<PersistentVolumeClaim>(name))).await?;
    }
    c.clear_claims().await?;
    assert_nothing_is_left(&c).await?;
    c.finish().await
}

#[tokio::test]
async fn cap_4_a_pod_is_steered_to_the_node_that_holds_all_its_claims() -> Result<()> {
    let c = Cluster::exclusive().await?;
    leave_free(&c, [5, 7, 4]).await?;
    let claims = pod_with_two_misdirected_claims(&c, "3Gi", |_| {}).await?;
    assert_eq!(c.running("app").await?, "node-2");
    assert_eq!(nodes_of(&c, &claims).await?, ["node-2", "node-2"]);
    c.event::<PersistentVolumeClaim>("a", &["Steered", "node node-1 cannot", "node node-2"]).await?;
    c.finish().await
}

#[tokio::test]
async fn unused_volumes_move_on_when_the_pod_does_not_fit_where_it_was_steered() -> Result<()> {
    let c = Cluster::exclusive().await?;
    leave_free(&c, [5, 10, 7]).await?;
    // Anti-affinity is among the things that only the scheduler weighs.
    let mut peer = pod("peer").on("node-2");
    peer.0["metadata"]["labels"] = json!({"app": "db"});
    c.create(peer).await?;
    c.running("peer").await?;
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let claims = pod_with_two_misdirected_claims(&c, "3Gi", |app| {
        app["spec"]["affinity"]["podAntiAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": apart});
    })
    .await?;
    assert_eq!(nodes_of(&c, &claims).await?, ["node-2", "node-2"]);

    assert_eq!(c.running("app").await?, "node-3");
    free_becomes(&c, "node-2", POOL).await?;
    let label = format!("volume.keelstone.io/{}", c.bound("a").await?);
    let labels = async || -> Result<_> {
        Ok(json!(c.list_json::<Node>().await?.iter().map(|it| &it["metadata"]["labels"][&label]).collect::<Vec<_>>()))
    };
    assert_eq!(labels().await?, json!([null, "gone", "here"]));
    c.clear_claims().await?;
    assert_eq!(labels().await?, json!([null, null, null]));
    assert_nothing_is_left(&c).await?;
    c.finish().await
}
