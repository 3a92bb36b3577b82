//! A cluster of a given size, and the databases that arrive in it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{Accessibility, VolumeSet};
use keelstone_model::{Bytes, DRIVER, NodeName, PoolClass, TOPOLOGY_KEY};
use keelstone_placement::{Candidate, Planner, Space, Unit};
use serde_json::{from_value, json};

use crate::Result;

const NODES_PER_RACK: usize = 20;
const NAMESPACES: usize = 1000;
const TENANTS: usize = 10;
/// Each of a batch's is one unit.
pub const VOLUMES_PER_BATCH: usize = 10;

pub struct Cluster {
    planner: Planner,
    nodes: Vec<Candidate>,
    batches: usize,
}

/// A set of 2 shards with 3 members, 3 claims that keep apart, and a claim that shares its node with no other tenant.
pub struct Batch {
    set: VolumeSet,
    claims: Vec<PersistentVolumeClaim>,
}

fn node(number: usize) -> Result<Candidate> {
    let (name, rack): (NodeName, _) = (format!("node-{number}.example.com").parse()?, number / NODES_PER_RACK);
    let labels = json!({
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "kubernetes.io/hostname": name.as_str(),
        TOPOLOGY_KEY: name.as_str(),
        Accessibility::ZONE_LABEL: format!("zone-{}", rack % 5),
        "keelstone.io/rack": format!("rack-{rack}"),
        "group": if number % 10 == 9 { "dedicated" } else { "shared" },
    });
    let pools = [(PoolClass::Ssd, Bytes::gib(8000 + 10 * (number % 7) as u64))].into();
    let (labels, space) = (from_value(labels)?, Space { pools, ..Space::default() });
    let (taints, lacks) = Default::default();
    Ok(Candidate { name, labels, ready: true, cordoned: false, is_draining: false, taints, lacks, space })
}

impl Cluster {
    pub fn new(nodes: usize) -> Result<Self> {
        let (mut planner, nodes) = (Planner::default(), (0..nodes).map(node).collect::<Result<Vec<_>>>()?);
        for node in &nodes {
            planner.set_node(&node.name, Some(node.clone()));
        }
        let class = json!({"metadata": {"name": "ssd"}, "provisioner": DRIVER, "parameters": {"poolClass": "SSD"}});
        planner.set_class("ssd", Some(Arc::new(from_value(class)?)));
        let apart = json!([
            {"type": "Apart", "same": ["app"]},
            {"type": "Apart", "same": ["app"], "over": "rack", "required": false},
        ]);
        let exclusive = json!([{"type": "Exclusive", "same": ["tenant"], "scope": "Global"}]);
        for (tier, group, rules) in
            [("set", "shared", json!([])), ("apart", "shared", apart), ("exclusive", "dedicated", exclusive)]
        {
            let template = json!({"nodes": {"matchLabels": {"group": group}}, "rules": rules});
            let policy = json!({"autoApply": {"matchLabels": {"tier": tier}}, "template": template});
            planner.set_policy(tier, Some(&from_value(policy)?));
        }
        Ok(Self { planner, nodes, batches: 0 })
    }

    pub fn next_batch(&mut self) -> Result<Batch> {
        self.batches += 1;
        let (app, namespace) = (format!("app-{}", self.batches), format!("team-{}", self.batches % NAMESPACES));
        let tenant = format!("tenant-{}", self.batches % TENANTS);
        let claims = json!([{"name": "data", "storageClassName": "ssd", "size": "10Gi"}]);
        let set = VolumeSet {
            metadata: from_value(json!({"namespace": namespace, "name": app, "labels": {"tier": "set"}}))?,
            spec: from_value(json!({"shards": 2, "members": 3, "claims": claims}))?,
            status: None,
        };
        let claim = |(number, tier)| {
            let labels = json!({"tier": tier, "app": app, "tenant": tenant});
            from_value(json!({
                "metadata": {"namespace": namespace, "name": format!("data-{app}-{number}"), "labels": labels},
                "spec": {"storageClassName": "ssd", "resources": {"requests": {"storage": "10Gi"}}},
            }))
        };
        let claims = (0..).zip(["apart", "apart", "apart", "exclusive"]).map(claim);
        Ok(Batch { set, claims: claims.collect::<serde_json::Result<_>>()? })
    }

    /// Resolves, places and commits all of it, and returns the units' names.
    pub fn place(&mut self, batch: &Batch) -> Result<Vec<String>> {
        let mut design = self.planner.design(&batch.set, |_| None).map_err(|refusal| refusal.message)?;
        if let Some(failure) = self.planner.plan_set(&mut design, |_, _| {}).pop() {
            return Err(failure.refusal.message.into());
        }
        let mut names: Vec<_> = design.members.into_iter().map(|member| member.profile.name).collect();
        for claim in &batch.claims {
            let resolved = self.planner.resolve_claim(claim).ok_or("the claim is another provisioner's")?;
            let (wish, profile) = resolved.map_err(|refusal| refusal.message)?;
            let unit = Unit::of_claims([(&wish, &profile)]);
            let placement = self.planner.place(&unit);
            self.planner.commit(&profile.name, &unit, &placement.nodes().ok_or_else(|| placement.refusal().message)?);
            names.push(profile.name);
        }
        Ok(names)
    }

    /// Places batches until the cluster has this many volumes.
    pub fn fill(mut self, volumes: usize) -> Result<Self> {
        while self.batches * VOLUMES_PER_BATCH < volumes {
            let batch = self.next_batch()?;
            self.place(&batch)?;
        }
        self.nodes = self.nodes.iter().filter_map(|node| self.planner.node(&node.name)).cloned().collect();
        Ok(self)
    }

    /// Goes back to where [`Self::fill`] left off, given the units that were placed since.
    pub fn forget(&mut self, units: &[String]) {
        units.iter().for_each(|unit| self.planner.record(unit, None));
        for node in &self.nodes {
            if self.planner.node(&node.name).is_some_and(|now| now.space != node.space) {
                self.planner.set_node(&node.name, Some(node.clone()));
            }
        }
    }
}
