//! Kubernetes's own controllers: binding and releasing volumes, and a scheduler that ignores capacity.

use keelstone_controller::cluster::{Key, Kind};
use serde_json::{Value, json};

use super::World;
use super::workload::{Goal, Stage};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

impl World {
    pub(super) fn play_kubernetes(&mut self) {
        let outdated = |(key, volume): (&Key, &Value)| {
            let claim = Key::new(Kind::Claim, "sim", volume["spec"]["claimRef"]["name"].as_str()?);
            let is_its = |claim: &Value| claim["metadata"]["uid"] == volume["spec"]["claimRef"]["uid"];
            let phase = if self.api.get(&claim).is_some_and(is_its) { "Bound" } else { "Released" };
            (volume["status"]["phase"] != phase).then(|| (key.clone(), claim, phase))
        };
        for (key, claim, phase) in self.api.all(Kind::PersistentVolume).filter_map(outdated).collect::<Vec<_>>() {
            if !self.unlucky(0.5) {
                if phase == "Bound" {
                    self.api.patch(&claim, &json!({"spec": {"volumeName": key.name}}));
                }
                self.api.patch(&key, &json!({"status": {"phase": phase}}));
            }
        }
        for app in 0..self.apps.len() {
            if self.apps[app].stage == Stage::Pending && self.apps[app].goal == Goal::Run && self.rng.u8(..3) == 0 {
                self.schedule(app);
            }
        }
    }

    /// Writes its choice to one claim at a time, as the real scheduler does.
    fn schedule(&mut self, index: usize) {
        let app = &self.apps[index];
        let claims: Vec<_> =
            app.claims.iter().filter_map(|claim| Some((&claim.key, self.api.get(&claim.key)?))).collect();
        let selected = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned);
        let admits = |claim: &Value, node: &str| match claim["spec"]["volumeName"].as_str() {
            Some(volume) => self.has_affinity(volume, node),
            None => selected(claim).is_none_or(|selected| selected == node),
        };
        let fits = |&node: &usize| {
            app.shuns != Some(node) && claims.iter().all(|(_, it)| admits(it, self.nodes[node].name.as_str()))
        };
        let fitting: Vec<usize> = (0..self.nodes.len()).filter(fits).collect();
        let mut unbound = claims.iter().filter(|(_, claim)| claim["spec"]["volumeName"].is_null()).peekable();
        let is_bound = unbound.peek().is_none();
        let undecided = unbound.find(|(_, claim)| selected(claim).is_none()).map(|(key, _)| (*key).clone());
        let (pod, waits_for_pod) = (app.pod.clone(), app.class != "immediate");
        match (self.rng.choice(fitting), undecided) {
            (None, _) => {
                let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                self.api.patch(&pod, &json!({"status": {"conditions": [condition]}}));
            }
            (Some(node), _) if is_bound => {
                // The controller watches only pods that have no node.
                self.api.delete(&pod);
                self.apps[index].stage = Stage::Mounting { node, boot: self.nodes[node].boots, done: 0 };
            }
            (Some(node), Some(claim)) if waits_for_pod => {
                let annotations = json!({SELECTED_NODE: self.nodes[node].name.as_str()});
                let metadata = json!({"annotations": annotations, "managedFields": [{"manager": "kube-scheduler"}]});
                self.api.patch(&claim, &json!({"metadata": metadata}));
            }
            (Some(_), _) => {}
        }
    }

    pub(super) fn has_affinity(&self, volume: &str, node: &str) -> bool {
        let objects = self
            .api
            .get(&Key::global(Kind::PersistentVolume, volume))
            .zip(self.api.get(&Key::global(Kind::Node, node)));
        let Some((volume, node)) = objects else { return false };
        let is_met = |requirement: &Value| {
            let label = &node["metadata"]["labels"][requirement["key"].as_str().unwrap_or_default()];
            if requirement["operator"] == "In" { list(&requirement["values"]).contains(label) } else { label.is_null() }
        };
        let terms = list(&volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]);
        terms.is_empty() || terms.iter().any(|term| list(&term["matchExpressions"]).iter().all(is_met))
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
