//! Bringing the whole cluster back, and knowing when it is.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{core::v1 as core, storage::v1::CSINode};
use keelstone_api::LocalStorageNode;
use kube::{Api, Client};

use super::control::{CONTROLLER_PORTS, leader_index};
use crate::service::{CONTROLLERS, NATS_SERVERS, Service};
use crate::{
    NODES, Node, PATIENCE, eventually,
    manifest::DRIVER,
    metrics::{Metrics, get},
};

pub(super) async fn restore(client: &Client) -> Result<()> {
    try_join_all(
        ["control-plane", "traces"]
            .iter()
            .chain(&NATS_SERVERS)
            .chain(&CONTROLLERS)
            .map(async |name| Service::new(name).start().await),
    )
    .await?;
    eventually("the API server", PATIENCE, async || Ok(client.apiserver_version().await?)).await?;
    try_join_all(NODES.map(|name| restore_node(client, Node::new(name)))).await?;
    ready(client).await
}

async fn restore_node(client: &Client, node: Node) -> Result<()> {
    node.start().await?;
    // Kubelet registers its Node only when it starts.
    if Api::<core::Node>::all(client.clone()).get_opt(&node.name).await?.is_none() {
        node.kubelet().stop().await?;
    }
    node.run(&["repair"]).await.map(drop)
}

pub(super) async fn ready(client: &Client) -> Result<()> {
    eventually("the cluster to be ready", PATIENCE, async || {
        for name in NATS_SERVERS {
            let routes =
                Service::new(name).shell().run(&["busybox", "wget", "-qO-", "http://127.0.0.1:8222/routez"]).await?;
            ensure!(routes.contains("remote_id"), "{name} has no route to the other server");
        }
        for port in CONTROLLER_PORTS {
            get(port, "/readyz").await.context("a controller is not ready")?;
        }
        let leader = Metrics::scrape(CONTROLLER_PORTS[leader_index(client).await?]).await?;
        ensure!(
            leader.sum("keelstone_node_online", &[]) == Some(NODES.len() as f64),
            "the leader does not hear every agent"
        );
        for name in NODES {
            check_node(client, &Node::new(name)).await.context(name)?;
        }
        Ok(())
    })
    .await
}

async fn check_node(client: &Client, node: &Node) -> Result<()> {
    // Objects can still say Ready from before a short outage, so the processes are asked too.
    node.agent_is_ready().await.context("the agent is not ready")?;
    node.run(&["busybox", "wget", "-qO-", "http://127.0.0.1:10248/healthz"])
        .await
        .context("kubelet does not answer")?;

    let object = Api::<core::Node>::all(client.clone()).get(&node.name).await?;
    let conditions = object.status.and_then(|status| status.conditions).unwrap_or_default();
    ensure!(conditions.iter().any(|c| c.type_ == "Ready" && c.status == "True"), "the Node is not Ready");
    let taints = object.spec.and_then(|spec| spec.taints).unwrap_or_default();
    ensure!(taints.is_empty(), "the Node has the taints {taints:?}");

    let drivers = Api::<CSINode>::all(client.clone()).get(&node.name).await?.spec.drivers;
    ensure!(drivers.iter().any(|driver| driver.name == DRIVER), "the agent has not registered with kubelet");

    let storage = serde_json::to_value(Api::<LocalStorageNode>::all(client.clone()).get(&node.name).await?)?;
    let state = &storage["status"]["state"];
    ensure!(state == "Ready", "the LocalStorageNode's state is {state}");
    Ok(())
}
