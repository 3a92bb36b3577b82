//! Two guests as a soak's site.

use anyhow::Result;
use keelstone_model::Bytes;
use keelstone_tests::Cluster;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::service::Service;

use crate::site::{Fault, Fault::*, Site, set_killed, set_node_fault};

pub struct Guests<'a> {
    c: &'a Cluster,
    guests: &'a [Guest<'a>],
    nodes: Vec<String>,
    classes: Vec<String>,
}

impl<'a> Guests<'a> {
    pub async fn new(c: &'a Cluster, guests: &'a [Guest<'a>]) -> Result<Self> {
        let mut classes = Vec::new();
        for guest in guests {
            guest.add_to_pool(&guest.own_disk(), "SSD", "4G").await?;
        }
        for (backend, copies) in [Backend::Thick, Backend::Thin].into_iter().flat_map(|it| [(it, "1"), (it, "2")]) {
            classes.push(guests[0].class(backend, &[("replicaNumber", copies)]).await?);
        }
        Ok(Self { c, guests, nodes: guests.iter().map(|guest| guest.node.clone()).collect(), classes })
    }
}

impl Site for Guests<'_> {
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
        DiskPulled,
    ];
    const HAS_LVM: bool = true;
    const FIRST_SIZE: Bytes = Bytes::mib(32);
    const OVERHEAD: Bytes = Bytes::mib(15);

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
        None
    }

    async fn on_node(&self, node: usize, script: &'static str, arguments: &[&str]) -> Result<String> {
        self.guests[node].sh(script, arguments).await
    }

    async fn in_pod(&self, claim: &str, node: usize, script: &'static str, arguments: &[&str]) -> Result<String> {
        let volume = self.guests[node].volume(claim).await?;
        volume.mount().await?;
        volume.guest.sh(script, &[&[volume.path().as_str()], arguments].concat()).await
    }

    async fn stop_pod(&self, claim: &str, node: usize) -> Result<()> {
        self.guests[node].volume(claim).await?.unmount().await
    }

    async fn set_fault(&self, fault: Fault, node: usize, is_on: bool) -> Result<()> {
        let (guest, other) = (&self.guests[node], &self.guests[1 - node]);
        let [controller, bus, api] = ["guests-controller", "guests-nats", "guests-control-plane"].map(Service::new);
        match (fault, is_on) {
            (ControllerKilled, _) => set_killed(&controller, is_on).await,
            (ControllerPaused, _) => controller.set_paused(is_on).await,
            (BusKilled, _) => set_killed(&bus, is_on).await,
            (ApiKilled, _) => set_killed(&api, is_on).await,
            (ApiPaused, _) => api.set_paused(is_on).await,
            (NodeKilled, true) => guest.cut_power().await,
            (NodeKilled, false) => guest.power_on().await,
            (LinkCut, true) => guest.cut_off(&[other]).await,
            (LinkCut, false) => guest.isolate(&[]).await,
            (DiskPulled, true) => guest.unplug(&guest.own_disk()).await,
            (DiskPulled, false) => guest.plug_back(&guest.own_disk(), "SSD").await,
            _ => set_node_fault(self, fault, node, is_on, "/var/lib").await,
        }
    }
}
