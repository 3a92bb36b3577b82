//! Bringing the whole cluster back, and knowing when it is.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{core::v1 as core, storage::v1::CSINode};
use keelstone_api::LocalStorageNode;
use kube::{Api, Client};

use crate::{NODES, Node, PATIENCE, eventually, manifest::DRIVER, metrics::Metrics, service::Service};

pub(super) const NATS_ADDRESS: &str = "127.0.0.1:14222";
pub(super) const CONTROLLER_METRICS_PORT: u16 = 19809;

pub(super) async fn restore(client: &Client) -> Result<()> {
    for name in ["nats", "traces", "controller"] {
        Service::new(name).start().await?;
    }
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
        async_nats::connect(NATS_ADDRESS).await.context("NATS does not answer")?;
        Metrics::scrape(CONTROLLER_METRICS_PORT).await.context("the controller does not answer")?;
        for name in NODES {
            check_node(client, &Node::new(name)).await.context(name)?;
        }
        Ok(())
    })
    .await
}

async fn check_node(client: &Client, node: &Node) -> Result<()> {
    // Objects can still say Ready from before a short outage, so the processes are asked too.
    node.metrics().await.context("the agent does not answer")?;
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
