//! Chaos for mirrored volumes: their pods move and their copies change while machines fail and the network splits.

use anyhow::{Context, Result, ensure};
use keelstone_controller::cluster::{Key, Kind};
use keelstone_model::{Bytes, DRIVER};
use serde_json::{Value, json};

use super::{CHAOS, TICK, Tally, World};
use crate::{claim, class};

const NODES: usize = 4;
const MOST_CLAIMS: usize = 3;
/// With that many claims, a pool is never full.
const LARGEST: Bytes = Bytes::mib(16);

/// Lives through chaos, converges, goes quiet, deletes everything and is left with nothing.
pub fn run_mirrored(seed: u64) -> Result<Tally> {
    let mut world = World::new(seed, NODES)?;
    world.has_apps = false;
    let mut story = || {
        world.add_mirrored_classes();
        while world.now < world.start + CHAOS {
            world.strike_machines();
            world.change_mirrored_claims()?;
            world.run_for(TICK)?;
        }
        world.calm_down();
        (0..NODES).for_each(|node| world.mend(node));
        world.run_until(World::check_mirrors_converged).context("it does not converge")?;
        world.run_until(World::check_quiet).context("it does not go quiet")?;
        world.run_until(World::check_claims_deleted).context("a pod does not end")?;
        world.run_until(World::check_empty).context("something is left")
    };
    let ending = story();
    world.close(seed, ending)
}

fn key(claim: &str) -> Key {
    Key::new(Kind::Claim, "sim", claim)
}

impl World {
    fn add_mirrored_classes(&mut self) {
        for (name, copies, is_remote) in [("two", "2", "false"), ("three", "3", "false"), ("remote", "2", "true")] {
            let parameters = [
                ("replicaNumber", copies),
                ("remoteAccess", is_remote),
                ("convertible", "true"),
                ("rebuildAfter", "30s"),
            ];
            self.api.create(&Key::global(Kind::Class, name), class("", &parameters).immediate().0);
        }
    }

    fn strike_machines(&mut self) {
        let node = self.rng.usize(..NODES);
        if self.unlucky(0.004) {
            self.count_on(node, "power cut");
            self.nodes[node].power_off();
        } else if self.unlucky(0.004) {
            self.count_on(node, "partition");
            self.nodes[node].isolate(true);
        } else if self.unlucky(0.003) {
            self.count_on(node, "failing disk");
            self.nodes[node].host.with(|machine| machine.is_disk_failing = true);
        } else if self.unlucky(0.005) {
            self.nodes[node].host.drop_connections();
        } else if self.unlucky(0.04) {
            self.mend(node);
        }
    }

    fn mend(&mut self, node: usize) {
        self.nodes[node].power_on();
        self.nodes[node].isolate(false);
        self.nodes[node].host.with(|machine| machine.is_disk_failing = false);
    }

    fn claims(&self) -> Vec<String> {
        self.names(Kind::Claim).into_iter().map(str::to_owned).collect()
    }

    fn change_mirrored_claims(&mut self) -> Result<()> {
        let claims = self.claims();
        if claims.len() < MOST_CLAIMS && self.unlucky(0.1) {
            let class = ["two", "two", "three", "remote"][self.rng.usize(..4)];
            let made = claim("", "4Mi").class(class).annotation("volume.kubernetes.io/storage-provisioner", DRIVER);
            let name = format!("data-{}", self.api.version);
            self.api.create(&key(&name), if self.rng.bool() { made.block() } else { made }.0);
        }
        let Some(claim) = self.rng.choice(claims) else { return Ok(()) };
        let (pods, volume) = (self.pods_of(&claim), self.get(Kind::Claim, &claim)["spec"]["volumeName"].clone());
        let Some(volume) = volume.as_str().map(|name| Key::global(Kind::Volume, name)) else { return Ok(()) };
        if !self.copies(&claim, "Syncing").is_empty() {
            self.count("sync");
        }
        if self.unlucky(if pods.is_empty() { 0.1 } else { 0.015 }) {
            // The next pod does not wait for the last one to end.
            pods.iter().for_each(|&node| self.stop_pod(&claim, node));
            self.place_pod(&claim)?;
        } else if self.unlucky(0.008) {
            pods.iter().for_each(|&node| self.stop_pod(&claim, node));
        } else if self.unlucky(0.01) {
            self.count("conversion");
            self.api.patch(&volume, &json!({"spec": {"replicaNumber": self.rng.u8(1..=3)}}));
        } else if self.unlucky(0.01) {
            let size = (self.size_of(&claim) + Bytes::mib(4)).min(LARGEST).to_quantity();
            self.api.patch(&key(&claim), &json!({"spec": {"resources": {"requests": {"storage": size}}}}));
            self.api.patch(&key(&claim), &json!({"status": {"phase": "Bound", "capacity": {"storage": "4Mi"}}}));
        } else if pods.is_empty() && self.unlucky(0.02) {
            self.delete_claim(&claim);
        }
        Ok(())
    }

    fn place_pod(&mut self, claim: &str) -> Result<()> {
        self.unscheduled.retain(|waiting| waiting != claim);
        self.rng.choice(self.nodes_for(claim)).map_or(Ok(()), |node| self.start_pod(claim, node))
    }

    fn delete_claim(&mut self, claim: &str) {
        self.unscheduled.retain(|waiting| waiting != claim);
        self.api.delete(&key(claim));
    }

    fn size_of(&self, claim: &str) -> Bytes {
        Bytes(self.volume_of(claim)["spec"]["requiredCapacityBytes"].as_u64().unwrap_or_default())
    }

    /// Every volume has its copies in sync at its size, and a pod that writes, unless it went with rebuilt nodes.
    fn check_mirrors_converged(&mut self) -> Result<()> {
        self.forget_missing_disks();
        for claim in self.claims() {
            let in_sync = self.copies(&claim, "InSync");
            let mut conditions = self.volume_of(&claim)["status"]["conditions"].as_array().into_iter().flatten();
            if conditions.any(|it| it["type"] == "Lost") && in_sync.iter().all(|&node| self.nodes[node].was_rebuilt) {
                continue;
            }
            // The scheduler may have chosen a node just before that lost its copy. Such a pod has to be deleted.
            let (pods, fitting) = (self.pods_of(&claim), self.nodes_for(&claim));
            pods.iter().filter(|node| !fitting.contains(node)).for_each(|&node| self.stop_pod(&claim, node));
            // A plain volume in a file pool becomes a mirror only between two pods.
            if self.volume_of(&claim)["status"]["conditions"].to_string().contains("once nothing uses it") {
                pods.iter().for_each(|&node| self.stop_pod(&claim, node));
            } else if pods.is_empty() {
                self.place_pod(&claim)?;
            }
            self.check_is_whole(&claim, &in_sync).with_context(|| {
                format!("{claim} has pods on {pods:?}: {:?}\n{}", self.journal(&claim), self.volume_of(&claim))
            })?;
        }
        let is_tainted = |node: &Value| node["spec"]["taints"].as_array().is_some_and(|taints| !taints.is_empty());
        ensure!(!self.api.all(Kind::Node).any(|(_, node)| is_tainted(node)), "a node is still tainted");
        Ok(())
    }

    fn check_is_whole(&self, claim: &str, in_sync: &[usize]) -> Result<()> {
        let volume = self.volume_of(claim);
        ensure!(volume["spec"]["replicaNumber"] == in_sync.len(), "{in_sync:?} are in sync");
        ensure!(self.copies(claim, "Stale").len() + self.copies(claim, "Syncing").len() == 0, "a copy is behind");
        ensure!(volume["status"]["state"] == "Ready", "it is not ready");
        ensure!(volume["spec"]["config"]["requiredCapacityBytes"] == self.size_of(claim).0, "it has not grown");
        let is_recent = |(number, _)| self.last_write() - number <= self.writers.len() as u64;
        ensure!(self.journal(claim).acknowledged.is_some_and(is_recent), "nothing writes");
        Ok(())
    }

    fn check_claims_deleted(&mut self) -> Result<()> {
        for claim in self.claims() {
            self.pods_of(&claim).into_iter().for_each(|node| self.stop_pod(&claim, node));
            if self.pods_of(&claim).is_empty() {
                self.delete_claim(&claim);
            }
        }
        ensure!(self.writers.is_empty() && self.claims().is_empty(), "{:?}", self.journals);
        Ok(())
    }
}
