//! A random cluster that is told to both the planner and the oracle. Every placement in it must be the same for both.

use std::collections::BTreeMap;

use keelstone_api::{StorageConfig, VolumePolicySpec, VolumeSet};
use keelstone_model::NodeName;
use keelstone_placement::{Candidate, Design, Over, Pin, Placed, Placement, Planner, Unit};
use serde_json::json;

use crate::dice::{Dice, POLICIES};
use crate::oracle::{Oracle, Verdicts, rules, winner};
use crate::support::{class, name};

const MOST_NODES: usize = 12;

pub struct World {
    pub dice: Dice,
    pub planner: Planner,
    pub oracle: Oracle,
    policies: BTreeMap<&'static str, VolumePolicySpec>,
    /// What was placed, by source.
    pub units: BTreeMap<String, Unit>,
    pub placements: Vec<Placement>,
    seed: u64,
    names: usize,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed is {}", self.seed);
        }
    }
}

fn with_classes() -> Planner {
    let mut planner = Planner::default();
    planner.set_class("ssd", Some(class(json!({}))));
    planner.set_class("nvme", Some(class(json!({"poolClass": "NVMe"}))));
    planner.set_class("disk", Some(class(json!({"diskType": "HDD", "replicaNumber": "1"}))));
    planner
}

/// The nodes of all copies, if all found one.
fn agreed(unit: &Unit, placement: &Placement, expected: &[Verdicts]) -> Option<Vec<NodeName>> {
    let verdicts: Vec<_> = placement.attempts.iter().map(|attempt| attempt.verdicts.clone()).collect();
    assert_eq!(verdicts, expected, "for {unit:?}");
    assert!(placement.preferences.iter().eq(rules(&unit.profile, false).map(|rule| &rule.name)), "for {unit:?}");
    assert_eq!(placement.nodes(), expected.iter().map(winner).collect(), "for {unit:?}");
    Some([unit.held.clone(), placement.nodes()?].concat())
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut dice, mut planner) = (Dice::new(seed), with_classes());
        let config = dice.config(&["Auto", "zone", "rack", "host"]);
        let policies: BTreeMap<_, _> = POLICIES.map(|name| (name, dice.policy())).into();
        planner.set_config(Some(&config));
        policies.iter().for_each(|(name, spec)| planner.set_policy(name, Some(spec)));
        let (nodes, placed, units) = Default::default();
        let oracle = Oracle { config: config.spec, failure_domain: Over::Host, nodes, placed };
        let mut world = Self { dice, planner, oracle, policies, units, placements: Vec::new(), seed, names: 0 };
        for number in 0..3 + world.dice.below(MOST_NODES - 2) {
            let node = world.dice.node(number);
            world.set_node(name(number), Some(node));
        }
        world
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("o{}", self.names)
    }

    fn set_node(&mut self, name: NodeName, node: Option<Candidate>) {
        self.planner.set_node(&name, node.clone());
        self.oracle.nodes.remove(&name);
        self.oracle.nodes.extend(node.map(|node| (name, node)));
        self.oracle.failure_domain = self.planner.failure_domain();
    }

    fn any_source(&mut self) -> Option<String> {
        self.units.keys().nth(self.dice.below(self.units.len().max(1))).cloned()
    }

    /// A lone claim, or the claims of a pod.
    pub fn new_unit(&mut self) -> Unit {
        let (name, count) = (self.new_name(), self.dice.pick(&[1, 1, 2, 3]));
        // A whole disk with several copies is refused.
        let resolve = |_| self.planner.resolve_claim(&self.dice.claim(&name)).expect("ours").ok();
        let claims: Vec<_> = (0..100).filter_map(resolve).take(count).collect();
        let mut unit = Unit::of_claims(claims.iter().map(|(wish, profile)| (wish, profile)));
        let node = crate::support::name(self.dice.below(MOST_NODES));
        match self.dice.below(8) {
            0 => unit.pins.push(Pin::Named(node)),
            1 => unit.pins.push(Pin::Scheduled(node)),
            2 => unit.pod = Some(self.dice.pod()),
            _ => {}
        }
        unit
    }

    pub fn new_set(&mut self) -> VolumeSet {
        let name = if self.names == 0 { "db".into() } else { self.new_name() };
        self.names += 1;
        self.dice.set(&name)
    }

    fn place(&mut self, source: &str, unit: Unit) -> Option<Vec<NodeName>> {
        self.placements.push(self.planner.place(&unit));
        let nodes = agreed(&unit, self.placements.last()?, &self.oracle.place(&unit))?;
        self.planner.commit(source, &unit, &nodes);
        self.oracle.commit(source, &unit, &nodes);
        self.units.insert(source.into(), unit);
        Some(nodes)
    }

    pub fn add_claims(&mut self) {
        let unit = self.new_unit();
        let (source, is_pod) = (unit.profile.name.clone(), unit.demands.len() > 1);
        if let Some(nodes) = self.place(&source, unit).filter(|_| is_pod) {
            // Each of a pod's volumes is recorded by itself.
            let second = Placed { nodes: nodes[..1].into(), ..self.oracle.placed[&source].clone() };
            self.planner.record(&format!("{source}/2"), Some(second.clone()));
            self.oracle.placed.insert(format!("{source}/2"), second);
        }
    }

    /// Returns the design with its nodes, and how many shards failed after their first member.
    pub fn plan(&mut self, set: &VolumeSet) -> (Design, usize) {
        let (mut design, mut seen) = (self.planner.design(set, |_| None).expect("a good set"), Vec::new());
        let before = design.clone();
        let failures = self.planner.plan_set(&mut design, |_, placement| seen.push(placement.clone()));
        self.placements.extend(seen.clone());
        let (mut seen, mut failed) = (seen.iter(), Vec::new());
        for shard in before.members.chunk_by(|a, b| a.status.shard == b.status.shard) {
            let (mut trial, mut units) = (self.oracle.clone(), Vec::new());
            let stuck = shard.iter().filter(|member| !member.is_planned()).find(|member| {
                let mut unit = Unit::new(member.profile.clone(), member.claims.iter().map(|claim| &claim.wish));
                let slot = (member.status.shard + member.status.member) as usize;
                unit.pins.extend(trial.rolling_pin(&unit.profile, slot).filter(|_| set.spec.layout == "Rolling"));
                let nodes = agreed(&unit, seen.next().expect("the member is tried"), &trial.place(&unit));
                nodes.iter().for_each(|nodes| trial.commit(&unit.profile.name, &unit, nodes));
                units.push((unit.profile.name.clone(), unit));
                nodes.is_none()
            });
            match stuck {
                Some(member) => failed.push((member.status.shard, member.status.member)),
                None => {
                    self.oracle = trial;
                    self.units.extend(units);
                }
            }
        }
        assert_eq!(seen.next(), None);
        assert_eq!(failures.iter().map(|it| (it.shard, it.member)).collect::<Vec<_>>(), failed);
        for member in &design.members {
            let expected = self.oracle.placed.get(&member.profile.name);
            assert_eq!(member.nodes(), expected.map(|it| it.nodes.clone()).unwrap_or_default());
            assert_eq!(self.planner.recorded(&member.profile.name), expected);
        }
        (design, failed.iter().filter(|(_, member)| *member > 0).count())
    }

    /// Places one copy of some unit again.
    fn rebuild(&mut self) {
        let Some(source) = self.any_source() else { return };
        let mut held = self.oracle.placed[&source].nodes.clone();
        held.pop();
        self.place(&source, Unit { held, pins: Vec::new(), ..self.units[&source].clone() });
    }

    fn remove(&mut self) {
        let Some(source) = self.oracle.placed.keys().nth(self.dice.below(self.oracle.placed.len() + 1)).cloned() else {
            return;
        };
        self.planner.record(&source, None);
        self.oracle.placed.remove(&source);
        self.units.remove(&source);
        self.oracle.failure_domain = self.planner.failure_domain();
    }

    /// Places something new.
    pub fn grow(&mut self) {
        if self.dice.one_in(4) {
            let set = self.new_set();
            self.plan(&set);
        } else {
            self.add_claims();
        }
    }

    pub fn grow_or_change(&mut self) {
        let number = self.dice.below(MOST_NODES);
        match self.dice.below(20) {
            0..=2 => {
                let node = self.dice.node(number);
                self.set_node(name(number), Some(node));
            }
            3 => self.set_node(name(number), None),
            4 => {
                let config = self.dice.config(&["zone", "rack", "host", "gen"]);
                self.planner.set_config(Some(&config));
                self.oracle.failure_domain = config.spec.failure_domain.parse().expect("an explicit domain");
                self.oracle.config = config.spec;
            }
            5..=6 => self.remove(),
            7..=8 => self.rebuild(),
            _ => self.grow(),
        }
    }

    /// Another planner with the same inputs, in any order and among others that it is then told to forget.
    pub fn twin(&mut self) -> Planner {
        type Input<'a> = Box<dyn Fn(&mut Planner) + 'a>;
        let (probe, stray) = (self.new_unit(), self.dice.node(MOST_NODES));
        let config = StorageConfig::new(StorageConfig::NAME, self.oracle.config.clone());
        let (probe, stray) = (&probe, &stray);
        let mut inputs: Vec<Input> = vec![Box::new(|it| it.set_config(Some(&config)))];
        let mut twin = with_classes();
        twin.set_node(&stray.name, Some(stray.clone()));
        inputs.push(Box::new(|it| assert!(it.set_node(&stray.name, None))));
        for (name, spec) in &self.policies {
            inputs.push(Box::new(move |it| it.set_policy(name, Some(spec))));
        }
        for (name, node) in &self.oracle.nodes {
            inputs.push(Box::new(move |it| assert!(it.set_node(name, Some(node.clone())))));
        }
        for (source, placed) in &self.oracle.placed {
            let elsewhere = Placed { nodes: vec![name(self.dice.below(MOST_NODES))], ..placed.clone() };
            twin.record(source, Some(Placed { profile: probe.profile.clone(), ..elsewhere.clone() }));
            twin.record(&format!("gone/{source}"), Some(elsewhere));
            inputs.push(Box::new(move |it| it.record(&format!("gone/{source}"), None)));
            inputs.push(Box::new(move |it| it.record(source, Some(placed.clone()))));
        }
        for input in self.dice.shuffled(inputs) {
            input(&mut twin);
            // This makes counts, which the inputs that follow must keep current.
            twin.place(probe);
        }
        twin
    }
}
