//! Users with VolumeSets: they grow, cut, change, stop and delete them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use keelstone_controller::cluster::{Key, Kind};
use serde_json::{Value, json};

use super::World;

const MOST_SETS: usize = 2;

pub(super) struct Set {
    key: Key,
    deletes: bool,
    is_deleted: bool,
    /// The UID of each claim that must stay.
    kept: BTreeMap<Key, Value>,
}

impl World {
    pub(super) fn change_sets(&mut self) {
        let live: Vec<usize> = (0..self.sets.len()).filter(|&set| !self.sets[set].is_deleted).collect();
        if live.len() < MOST_SETS && self.unlucky(0.005) {
            let (key, deletes) = (Key::new(Kind::Set, "sim", &format!("set{}", self.sets.len())), self.rng.bool());
            let class = ["waiting", "immediate"][self.rng.usize(..2)];
            let claims = ["data", "log"].map(|name| json!({"name": name, "storageClassName": class, "size": "4Mi"}));
            let cleanup = json!({"removed": if deletes { "Delete" } else { "Retain" }});
            let spec = json!({"members": 2, "claims": claims[..self.rng.usize(1..=2)], "cleanup": cleanup});
            self.api.create(&key, json!({"spec": spec}));
            self.sets.push(Set { key, deletes, is_deleted: false, kept: BTreeMap::new() });
        }
        let Some(set) = self.rng.choice(live).filter(|_| self.unlucky(0.03)) else { return };
        let (key, number) = (self.sets[set].key.clone(), self.rng.u32(1..=3));
        let change = match self.rng.u8(..10) {
            0 => {
                self.count("set deleted");
                self.sets[set].is_deleted = true;
                return self.api.delete(&key);
            }
            1..=4 => json!({"members": number}),
            5 => json!({"template": {"iops": 100 * number}}),
            6 => json!({"taskID": number}),
            7 => json!({"stop": number == 1}),
            8 => json!({"troubleshoot": number == 1}),
            _ => json!({"quota": (number == 1).then_some("1Mi")}),
        };
        self.api.patch(&key, &json!({"spec": change}));
    }

    pub(super) fn resume_sets(&mut self) {
        for set in &self.sets {
            self.api.patch(&set.key, &json!({"spec": {"stop": null, "troubleshoot": null, "quota": null}}));
        }
    }

    fn claims_of<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = (&'a Key, &'a Value)> {
        self.api.all(Kind::Claim).filter(|(_, claim)| claim["metadata"]["labels"]["keelstone.io/set"] == set.key.name)
    }

    /// No spec drops the first member, and with Retain, none is ever deleted.
    pub(super) fn check_sets_keep_their_claims(&mut self) -> Result<()> {
        for at in 0..self.sets.len() {
            let set = &self.sets[at];
            let must_stay = |key: &Key| !set.deletes || (!set.is_deleted && key.name.ends_with("-0-0"));
            let claims = self.claims_of(set).map(|(key, claim)| (key.clone(), claim["metadata"]["uid"].clone()));
            let claims: BTreeMap<_, _> = claims.collect();
            for (key, uid) in set.kept.iter().filter(|(key, _)| must_stay(key)) {
                ensure!(claims.get(key) == Some(uid), "claim {} was deleted without an order", key.name);
            }
            self.sets[at].kept = claims;
        }
        Ok(())
    }

    /// Each member has its volumes with the set's settings on a node of its own, unless there is no room.
    pub(super) fn check_sets_converged(&mut self) -> Result<()> {
        let mut ready = 0;
        for (set, object) in self.sets.iter().map(|set| (set, self.api.get(&set.key))) {
            let Some(object) = object.filter(|_| !set.is_deleted) else {
                ensure!(object.is_none(), "{} does not go", json!(object));
                continue;
            };
            let (spec, status) = (&object["spec"], &object["status"]);
            let is_harmed = self.has_stale_volume || self.nodes.iter().any(|node| node.was_rebuilt);
            if status["conditions"][0]["status"] != "True" {
                ensure!(is_harmed || status["conditions"][0]["reason"] == "Unplaceable", "{object}");
                continue;
            }
            let (members, mut nodes) = (status["members"].as_array().cloned().unwrap_or_default(), BTreeSet::new());
            let mut wanted = 0;
            for member in &members {
                nodes.insert(member["nodes"].to_string());
                for name in member["claims"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                    let claim = self.api.get(&Key::new(Kind::Claim, "sim", name));
                    let volume = claim.and_then(|it| it["spec"]["volumeName"].as_str()).unwrap_or_default();
                    let config = self.api.get(&Key::global(Kind::Volume, volume)).map(|it| &it["spec"]["config"]);
                    let is_right = config.is_some_and(|it| {
                        it["replicas"][0]["hostname"] == member["nodes"][0]
                            && it["iops"] == spec["template"]["iops"]
                            && it["stop"] != true
                    });
                    ensure!(is_right, "{name} has {} in {object}", json!(config));
                    wanted += 1;
                }
            }
            ensure!(spec["members"] == members.len() && (is_harmed || nodes.len() == members.len()), "{object}");
            ensure!(!set.deletes || self.claims_of(set).count() == wanted, "{} has kept a claim", set.key.name);
            ready += 1;
        }
        (0..ready).for_each(|_| self.count("set is ready"));
        Ok(())
    }

    /// Deletes the sets, and once they are gone, the claims that they have left.
    pub(super) fn remove_sets(&mut self) -> Result<()> {
        for set in &mut self.sets {
            set.is_deleted = true;
            self.api.delete(&set.key);
        }
        ensure!(self.api.all(Kind::Set).next().is_none(), "a set is left");
        self.sets.clear();
        let is_left = |(key, claim): (&Key, &Value)| claim["metadata"]["labels"].is_object().then(|| key.clone());
        self.api.all(Kind::Claim).filter_map(is_left).collect::<Vec<_>>().iter().for_each(|key| self.api.delete(key));
        Ok(())
    }
}
