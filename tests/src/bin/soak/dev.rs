//! The dev cluster as a soak's site.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use keelstone_model::Bytes;
use keelstone_tests::service::{CONTROLLERS, Service};
use keelstone_tests::{Cluster, NODES, class, pod};
use serde_json::json;

use crate::site::{Fault, Fault::*, Site, set_killed, set_node_fault};

pub struct Dev<'a> {
    c: &'a Cluster,
    nodes: Vec<String>,
    classes: Vec<String>,
}

impl<'a> Dev<'a> {
    pub async fn new(c: &'a Cluster) -> Result<Self> {
        // A mounted ext4 grows only with CAP_SYS_RESOURCE, which the nodes lack.
        let mut growing = class(&c.unique("growing"), &[("csi.storage.k8s.io/fstype", "xfs")]);
        growing.0["allowVolumeExpansion"] = json!(true);
        // The spared one leads from the start, so that its footprint is that of a leader.
        Service::new(CONTROLLERS[0]).stop().await?;
        c.restore().await?;
        Ok(Self { c, nodes: NODES.map(Into::into).into(), classes: vec![c.create(growing).await?] })
    }
}

impl Site for Dev<'_> {
    const FAULTS: &'static [Fault] = &[
        ControllerKilled,
        ControllerPaused,
        BusKilled,
        ApiKilled,
        ApiPaused,
        AgentKilled,
        AgentPaused,
        NodeKilled,
        LinkCut,
        DiskFilled,
    ];
    const HAS_LVM: bool = false;
    const FIRST_SIZE: Bytes = Bytes::mib(300);
    const OVERHEAD: Bytes = Bytes::mib(72);

    fn cluster(&self) -> &Cluster {
        self.c
    }

    fn nodes(&self) -> &[String] {
        &self.nodes
    }

    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn spared_controller(&self) -> Option<Service> {
        Some(Service::new(CONTROLLERS[1]))
    }

    async fn on_node(&self, node: usize, script: &'static str, arguments: &[&str]) -> Result<String> {
        self.c.node(&self.nodes[node]).sh(script, arguments).await
    }

    async fn in_pod(&self, claim: &str, node: usize, script: &'static str, arguments: &[&str]) -> Result<String> {
        self.c.apply(pod(claim).mount(claim, "/data").on(&self.nodes[node])).await?;
        self.c.running(claim).await?;
        self.c.in_pod(claim).sh(script, &[&["/data"], arguments].concat()).await
    }

    async fn stop_pod(&self, claim: &str, _: usize) -> Result<()> {
        if self.c.api::<Pod>().get_opt(claim).await?.is_some() { self.c.remove::<Pod>(claim).await } else { Ok(()) }
    }

    async fn set_fault(&self, fault: Fault, node: usize, is_on: bool) -> Result<()> {
        const LINK: &str = r#"iptables "$1" INPUT --in-interface eth0 --jump DROP"#;
        let (api, machine) = (Service::new("control-plane"), self.c.node(&self.nodes[node]));
        match fault {
            ControllerKilled => set_killed(&Service::new(CONTROLLERS[0]), is_on).await,
            ControllerPaused => Service::new(CONTROLLERS[node % 2]).set_paused(is_on).await,
            BusKilled => set_killed(&self.c.nats(), is_on).await,
            ApiKilled => set_killed(&api, is_on).await,
            ApiPaused => api.set_paused(is_on).await,
            NodeKilled if is_on => machine.kill().await,
            NodeKilled => machine.start().await,
            LinkCut => machine.sh(LINK, &[if is_on { "--insert" } else { "--delete" }]).await.map(drop),
            _ => set_node_fault(self, fault, node, is_on, "/var/lib/pool").await,
        }
    }
}
