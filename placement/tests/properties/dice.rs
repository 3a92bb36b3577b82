//! Random objects, drawn from so few names and values that they often collide.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{NodeFeature, POLICIES_ANNOTATION, StorageConfig, VolumePolicySpec, VolumeSet};
use keelstone_model::{Bytes, PoolClass, Uuid};
use keelstone_placement::{Candidate, FreeDisk, PodFit};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{RACK, ZONE, claim, config, node, object, set};

pub const POLICIES: [&str; 4] = ["p", "q", "r", "s"];

pub struct Dice(TestRunner);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() }))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (0..bound).new_tree(&mut self.0).expect("the range is not empty").current()
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffled<T>(&mut self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut shuffled = Vec::new();
        all.into_iter().for_each(|item| shuffled.insert(self.below(shuffled.len() + 1), item));
        shuffled
    }

    /// Each label is missing once in its own number of times.
    fn labels(&mut self, choices: &[(&str, &[&str], usize)]) -> Value {
        let draw = |&(key, values, odds): &(&str, &[&str], _)| {
            (!self.one_in(odds)).then(|| (key.to_owned(), self.pick(values).to_owned()))
        };
        choices.iter().filter_map(draw).collect()
    }

    pub fn node(&mut self, number: usize) -> Candidate {
        let labels = self.labels(&[
            (ZONE, &["a", "b", "c"], 15),
            (RACK, &["r1", "r2", "r3", "r4"], 15),
            ("gen", &["1", "2"], 6),
            ("site", &["main", "main", "main", "main", "main", "witness", "edge"], 4),
        ]);
        let mut node = node(number, labels, Bytes::mib(self.pick(&[7, 40, 200, 200, 202, 400])));
        (node.ready, node.cordoned) = (!self.one_in(12), self.one_in(12));
        if self.one_in(6) {
            let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            node.taints = object(json!([{"key": self.pick(&["x", "y"]), "value": "v", "effect": effect}]));
        }
        node.lacks.extend(self.one_in(6).then(|| self.pick(&[NodeFeature::Mirroring, NodeFeature::IOLimits])));
        node.space.pools.extend((!self.one_in(4)).then(|| (PoolClass::NVMe, Bytes::mib(self.pick(&[8, 100])))));
        for id in 0..self.below(4) as u128 {
            let (name, size) = (format!("d{}", 3 - id), Bytes::mib(self.pick(&[6, 16, 16])));
            node.space.disks.push(FreeDisk { name, id: Uuid::from_u128(id), class: PoolClass::Hdd, size });
        }
        node
    }

    pub fn config(&mut self, failure_domains: &[&str]) -> StorageConfig {
        let not_edge = json!({"matchExpressions": [{"key": "site", "operator": "NotIn", "values": ["edge"]}]});
        config(json!({
            "failureDomain": self.pick(failure_domains),
            "storageNodes": self.one_in(2).then(|| json!({"nodeSelectorTerms": [not_edge]})),
            "arbiter": self.one_in(2).then(|| json!({"nodes": {"matchLabels": {"site": "witness"}}})),
            "selectors": {"new": {"matchLabels": {"gen": "2"}}},
            "defaults": {"pool": "SSD"},
        }))
    }

    fn tolerations(&mut self) -> Value {
        self.pick(&[
            json!([]),
            json!([]),
            json!([{"operator": "Exists", "effect": "NoExecute"}]),
            json!([{"key": "x", "operator": "Exists"}]),
            json!([{"key": "y", "value": "v"}, {"key": "x", "value": "other"}]),
        ])
    }

    fn rule(&mut self) -> Value {
        let (kind, required) = (self.pick(&["Apart", "Apart", "Together", "Exclusive"]), self.one_in(2));
        let same: [&[&str]; 6] = [&["app"], &["namespace"], &["shard"], &["app", "member"], &["set"], &[]];
        json!({
            "name": format!("{kind}-{}", self.below(3)),
            "type": kind,
            "same": self.pick(&same[..if kind == "Exclusive" { 5 } else { 6 }]),
            "scope": self.pick(&["", "", "Set", "Namespace", "Global"]),
            "over": self.pick(&["", "host", "rack", "zone", "failureDomain", "gen"]),
            "max": (kind == "Apart" && required).then(|| 1 + self.below(3)),
            "required": required,
        })
    }

    fn template(&mut self) -> Value {
        let zone = |zone| json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let selectors = [json!({"ref": "new"}), json!({"nodeSelectorTerms": [zone("a"), zone("b")]})];
        json!({
            "copies": self.one_in(3).then(|| self.pick(&[1, 2, 2, 3, 4])),
            "iops": self.one_in(5).then_some(100),
            "nodes": self.one_in(6).then(|| self.pick(&selectors)),
            "tolerations": self.tolerations(),
            "rules": (0..self.below(3)).map(|_| self.rule()).collect::<Value>(),
        })
    }

    pub fn policy(&mut self) -> VolumePolicySpec {
        object(json!({
            "autoApply": self.one_in(3).then(|| json!({"matchLabels": {"app": self.pick(&["x", "y"])}})),
            "merge": self.pick(&["Override", "FillEmpty"]),
            "template": self.template(),
        }))
    }

    fn metadata(&mut self, name: &str) -> Value {
        // Labels that members have must not make a member of a lone claim.
        let labels = self.labels(&[("app", &["x", "y"], 4), ("keelstone.io/set", &["db"], 2)]);
        json!({"name": name, "namespace": self.pick(&["shop", "bank"]), "labels": labels})
    }

    fn size(&mut self) -> &'static str {
        self.pick(&["1", "4Mi", "5Mi", "8Mi", "15Mi"])
    }

    pub fn claim(&mut self, name: &str) -> PersistentVolumeClaim {
        let mut metadata = self.metadata(name);
        metadata["annotations"] = json!({POLICIES_ANNOTATION: self.pick(&["", "p", "q", "r", "s", "s,p"])});
        claim(metadata, self.pick(&["ssd", "ssd", "ssd", "nvme", "disk"]), self.size())
    }

    pub fn pod(&mut self) -> PodFit {
        let selector = self.labels(&[("gen", &["1", "2"], 2)]);
        PodFit::of(&object(json!({"containers": [], "nodeSelector": selector, "tolerations": self.tolerations()})))
    }

    pub fn set(&mut self, name: &str) -> VolumeSet {
        let claim = |name| json!({"name": name, "storageClassName": self.pick(&["ssd", "nvme"]), "size": self.size()});
        let claims = ["data", "log"].map(claim);
        let spec = json!({
            "shards": 1 + self.below(3),
            "members": 1 + self.below(3),
            "claims": claims[..1 + self.below(2)],
            "layout": self.pick(&["Scored", "Scored", "Rolling"]),
            "policies": POLICIES[..self.below(2)],
            "template": self.template(),
            "defaultRules": !self.one_in(4),
        });
        set(self.metadata(name), spec)
    }
}
