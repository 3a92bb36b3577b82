//! Placement done the slow way: every question is answered by looking at every placed unit. It keeps no counts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Toleration};
use keelstone_api::{StorageConfigSpec, label};
use keelstone_model::{Bytes, NodeName};
use keelstone_placement::Rejection::*;
use keelstone_placement::{
    Candidate, Kind, Need, Over, Pin, Placed, Profile, Rejection, Rule, Scope, Score, Selector, Space, Unit,
};

pub type Verdicts = Vec<(NodeName, Result<Score, Rejection>)>;

#[derive(Clone)]
pub struct Oracle {
    pub config: StorageConfigSpec,
    pub failure_domain: Over,
    pub nodes: BTreeMap<NodeName, Candidate>,
    /// By source. Several may belong to one unit.
    pub placed: BTreeMap<String, Placed>,
}

/// Knows only the operators that the dice use.
fn meets(selectors: &[Selector], node: &Candidate) -> bool {
    let holds = |it: &NodeSelectorRequirement| {
        it.values.iter().flatten().any(|value| node.labels.get(&it.key) == Some(value)) == (it.operator == "In")
    };
    selectors.iter().all(|it| it.0.iter().any(|term| term.match_expressions.iter().flatten().all(holds)))
}

fn is_tainted(node: &Candidate, tolerations: &[Toleration]) -> bool {
    node.taints.iter().filter(|taint| ["NoSchedule", "NoExecute"].contains(&taint.effect.as_str())).any(|taint| {
        !tolerations.iter().any(|it| {
            it.key.as_ref().is_none_or(|key| *key == taint.key)
                && it.effect.as_ref().is_none_or(|effect| *effect == taint.effect)
                && (it.operator.as_deref() == Some("Exists") || it.value == taint.value)
        })
    })
}

/// A unit's rules, without those that it ignores.
pub fn rules(unit: &Profile, required: bool) -> impl Iterator<Item = &Rule> {
    let heeded = unit.rules.iter().filter(|rule| rule.shape.same.iter().all(|key| unit.labels.contains_key(key)));
    heeded.filter(move |rule| rule.required == required && (rule.shape.scope != Scope::Set || unit.is_member()))
}

/// Whether `other` is a peer of `owner`, or a rival. `None` if the rule does not see it.
fn is_peer(owner: &Profile, rule: &Rule, other: &Profile) -> Option<bool> {
    let equal = |key: &str| owner.labels.get(key) == other.labels.get(key);
    let is_seen = match rule.shape.scope {
        Scope::Set => other.is_member() && equal(label::NAMESPACE) && equal(label::SET),
        Scope::Namespace => equal(label::NAMESPACE),
        Scope::Global => true,
    };
    (is_seen && other.name != owner.name).then(|| rule.shape.same.iter().all(|key| equal(key)))
}

/// Takes the room, and returns what is left where it was taken.
fn take(space: &mut Space, needs: &[Need]) -> Option<Bytes> {
    let mut left = BTreeMap::new();
    for &need in needs {
        space.volumes += 1;
        match need {
            // These worlds have no thin pools, so a thin volume costs its size.
            Need::Pool(class, size) | Need::Thin(class, size) => {
                let free = space.pools.get_mut(&class)?;
                free.0 = free.0.checked_sub(size.0.next_multiple_of(4 << 20))?;
                left.insert(("pool", class), free.0);
            }
            Need::Disk(class, size) => {
                let fitting = space.disks.iter().filter(|disk| disk.class == class && disk.size >= size);
                let taken = fitting.map(|disk| (disk.size, disk.name.clone())).min()?.1;
                space.disks.retain(|disk| disk.name != taken);
                let of_class = space.disks.iter().filter(|disk| disk.class == class);
                left.insert(("disks", class), of_class.map(|disk| disk.size.0).sum());
            }
        }
    }
    Some(Bytes(left.values().sum()))
}

fn needs(unit: &Unit, copy: usize) -> Vec<Need> {
    unit.demands.iter().filter_map(|demand| (demand.copies > copy).then_some(demand.need)).collect()
}

pub fn winner(verdicts: &Verdicts) -> Option<NodeName> {
    let passed = verdicts.iter().filter_map(|(node, verdict)| Some((verdict.as_ref().ok()?, node)));
    let best = passed.min_by_key(|&(it, node)| (it.copies_nearby, &it.penalties, it.bytes_left, node.as_str()));
    best.map(|(_, node)| node.clone())
}

impl Oracle {
    pub fn domain<'a>(&'a self, over: &Over, node: &'a Candidate) -> Option<&'a str> {
        match over {
            Over::Host => Some(node.name.as_str()),
            Over::Label(key) => node.labels.get(key).map(String::as_str),
            Over::FailureDomain => self.domain(&self.failure_domain, node),
        }
    }

    /// A node that has left the cluster is in no domain.
    pub fn present<'a>(&'a self, names: &'a [NodeName]) -> impl Iterator<Item = &'a Candidate> {
        names.iter().filter_map(|name| self.nodes.get(name))
    }

    fn is_beside(&self, placed: &Placed, over: &Over, node: &Candidate) -> bool {
        self.present(&placed.nodes).any(|its| self.domain(over, its) == self.domain(over, node))
    }

    /// The names of the peers, or of the rivals, in the node's domain.
    fn beside(&self, owner: &Profile, rule: &Rule, node: &Candidate, peers: bool) -> BTreeSet<&str> {
        let found = self.placed.values().filter(|it| is_peer(owner, rule, &it.profile) == Some(peers));
        found.filter(|it| self.is_beside(it, &rule.shape.over, node)).map(|it| it.profile.name.as_str()).collect()
    }

    fn penalty(&self, unit: &Profile, rule: &Rule, node: &Candidate) -> u32 {
        let count = self.beside(unit, rule, node, rule.kind != Kind::Exclusive).len() as u32;
        let is_placed_peer =
            |it: &Placed| is_peer(unit, rule, &it.profile) == Some(true) && self.present(&it.nodes).count() > 0;
        match rule.kind {
            Kind::Apart | Kind::Exclusive => count,
            Kind::Together => (count == 0 && self.placed.values().any(is_placed_peer)).into(),
        }
    }

    pub fn breaks(&self, unit: &Profile, rule: &Rule, node: &Candidate) -> bool {
        self.penalty(unit, rule, node) >= if rule.kind == Kind::Apart { rule.max } else { 1 }
    }

    /// The rules of placed units that the newcomer would break.
    fn objections(&self, newcomer: &Profile, node: &Candidate) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for placed in self.placed.values() {
            for rule in rules(&placed.profile, true).filter(|rule| self.domain(&rule.shape.over, node).is_some()) {
                let objects = match (rule.kind, is_peer(&placed.profile, rule, newcomer)) {
                    (Kind::Apart, Some(true)) => {
                        let mut peers = self.beside(&placed.profile, rule, node, true);
                        peers.insert(&newcomer.name);
                        peers.len() >= rule.max as usize
                    }
                    (Kind::Exclusive, Some(false)) => true,
                    _ => false,
                };
                names.extend((objects && self.is_beside(placed, &rule.shape.over, node)).then_some(rule.name.as_str()));
            }
        }
        names
    }

    /// The first two filters.
    pub fn ineligible(&self, unit: &Profile, node: &Candidate) -> Option<Rejection> {
        match node.labels.get("site").map(String::as_str) {
            Some("edge") if self.config.storage_nodes.is_some() => Some(NotStorageNode),
            Some("witness") if self.config.arbiter.is_some() => Some(NotStorageNode),
            _ => (!meets(&unit.selectors, node)).then_some(SelectorMismatch),
        }
    }

    /// The most copies that one failure domain may hold.
    pub fn share(&self, unit: &Profile, copies: usize) -> usize {
        let eligible = self.nodes.values().filter(|node| self.ineligible(unit, node).is_none());
        let domains: BTreeSet<_> = eligible.filter_map(|node| self.domain(&self.failure_domain, node)).collect();
        copies.div_ceil(domains.len().max(1))
    }

    pub fn copies_near(&self, copies: &[NodeName], node: &Candidate) -> usize {
        let domain = |node| self.domain(&self.failure_domain, node);
        self.present(copies).filter(|&other| domain(other) == domain(node)).count()
    }

    fn unlabelled<'a>(&self, unit: &'a Profile, node: &Candidate) -> Option<&'a Rule> {
        rules(unit, true).find(|rule| self.domain(&rule.shape.over, node).is_none())
    }

    fn judge(&self, unit: &Unit, have: &[NodeName], pin: Option<&Pin>, node: &Candidate) -> Result<Score, Rejection> {
        let (profile, copies, pod) = (&unit.profile, unit.copies(), unit.pod.as_ref().filter(|_| have.is_empty()));
        let is_scheduled = matches!(pin, Some(Pin::Scheduled(_)));
        let (copies_nearby, left) =
            (self.copies_near(have, node), take(&mut node.space.clone(), &needs(unit, have.len())));
        let lacks_domain = copies > 1 && self.domain(&self.failure_domain, node).is_none();
        let own = rules(profile, true).find(|rule| self.breaks(profile, rule, node)).map(|rule| rule.name.as_str());
        let filters = [
            self.ineligible(profile, node),
            pod.is_some_and(|pod| !meets(&pod.selectors, node)).then_some(SelectorMismatch),
            (!node.ready).then_some(NotReady),
            (!is_scheduled && node.cordoned).then_some(Cordoned),
            (!is_scheduled && is_tainted(node, pod.map_or(&profile.tolerations, |it| &it.tolerations)))
                .then_some(Tainted),
            have.contains(&node.name).then_some(HasCopy),
            (self.unlabelled(profile, node).is_some() || lacks_domain).then_some(MissingTopology),
            (copies_nearby >= self.share(profile, copies)).then_some(DomainFull),
            own.or(self.objections(profile, node).first().copied()).map(|name| RuleViolated(name.into())),
            node.lacks.iter().any(|feature| unit.features.contains(feature)).then_some(Unsupported),
        ];
        if let Some(first) = filters.into_iter().flatten().next() {
            return Err(first);
        }
        let penalties = rules(profile, false).map(|rule| self.penalty(profile, rule, node)).collect();
        Ok(Score { copies_nearby, penalties, bytes_left: Reverse(left.ok_or(NoSpace)?) })
    }

    /// For each copy that is tried.
    pub fn place(&self, unit: &Unit) -> Vec<Verdicts> {
        let (mut have, mut attempts) = (unit.held.clone(), Vec::new());
        while have.len() < unit.copies() {
            let pin = unit.pins.get(attempts.len());
            let tried = self.nodes.values().filter(|node| pin.is_none_or(|pin| *pin.node() == node.name));
            let verdicts = tried.map(|node| (node.name.clone(), self.judge(unit, &have, pin, node))).collect();
            let best = winner(&verdicts);
            attempts.push(verdicts);
            let Some(best) = best else { break };
            have.push(best);
        }
        attempts
    }

    pub fn rolling_pin(&self, unit: &Profile, slot: usize) -> Option<Pin> {
        let is_open = |node: &&Candidate| {
            self.ineligible(unit, node).is_none()
                && node.ready
                && !node.cordoned
                && !is_tainted(node, &unit.tolerations)
        };
        self.nodes.values().filter(is_open).cycle().nth(slot).map(|node| Pin::Named(node.name.clone()))
    }

    pub fn commit(&mut self, source: &str, unit: &Unit, nodes: &[NodeName]) {
        for (copy, name) in nodes.iter().enumerate().skip(unit.held.len()) {
            let node = self.nodes.get_mut(name).expect("a copy goes to a node that exists");
            take(&mut node.space, &needs(unit, copy)).expect("a copy fits its node");
        }
        let (profile, failure_domain) = (unit.profile.clone(), Some(self.failure_domain.clone()));
        self.placed.insert(source.into(), Placed { profile, nodes: nodes.into(), failure_domain });
    }

    /// For each misplaced unit, how its explanation begins.
    pub fn misplaced(&self) -> BTreeMap<String, String> {
        let fault = |unit: &Profile, node: &Candidate| {
            Some(match (self.ineligible(unit, node), self.unlabelled(unit, node)) {
                (Some(NotStorageNode), _) => "is no longer a storage node".into(),
                (Some(_), _) => "no longer matches its selectors".into(),
                (None, Some(rule)) => format!("lacks the label of the rule {}", rule.name),
                _ => format!("breaks the rule {}", rules(unit, true).find(|it| self.breaks(unit, it, node))?.name),
            })
        };
        let mut found = BTreeMap::new();
        for Placed { profile, nodes, .. } in self.placed.values() {
            if let Some((node, why)) = self.present(nodes).find_map(|node| Some((&node.name, fault(profile, node)?))) {
                found.entry(profile.name.clone()).or_insert(format!("node {node} {why}"));
            }
        }
        found
    }
}
