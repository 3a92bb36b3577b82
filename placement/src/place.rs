//! The placement function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use keelstone_model::{Bytes, NodeName, TOPOLOGY_KEY};

use crate::filters::admit;
use crate::{Grant, Need, Rejection, Selector, Space};

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub space: Space,
}

impl Candidate {
    /// A node is ready when Kubernetes says so, its agent answers, and kubelet has registered that agent.
    pub fn new(name: NodeName, node: &Node, agent_is_live: bool, space: Space) -> Self {
        let labels = node.metadata.labels.clone().unwrap_or_default();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_up = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let spec = node.spec.as_ref();
        Self {
            ready: is_up && agent_is_live && labels.get(TOPOLOGY_KEY) == Some(&name.topology()),
            cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
            taints: spec.and_then(|spec| spec.taints.clone()).unwrap_or_default(),
            name,
            labels,
            space,
        }
    }
}

/// Volumes that share a node: the unbound claims of one pod, or a lone claim or volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    pub needs: Vec<Need>,
    /// All must match.
    pub selectors: Vec<Selector>,
    pub tolerations: Vec<Toleration>,
    pub pin: Option<Pin>,
}

/// Fixes the node, with no fallback.
#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// The scheduler has already weighed cordons and taints.
    Scheduled(NodeName),
    Named(NodeName),
}

impl Pin {
    pub fn node(&self) -> &NodeName {
        let (Self::Scheduled(node) | Self::Named(node)) = self;
        node
    }
}

/// The lowest wins, field by field, and then the first name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// Afterwards, in the pools that the unit uses.
    pub bytes_left: Reverse<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub node: NodeName,
    /// One for each of the unit's needs.
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub choice: Option<Choice>,
    pub verdicts: BTreeMap<NodeName, Result<Score, Rejection>>,
}

pub fn place(nodes: &[Candidate], unit: &Unit) -> Placement {
    let (mut verdicts, mut accepted) = (BTreeMap::new(), BTreeMap::new());
    for node in nodes.iter().filter(|node| unit.pin.as_ref().is_none_or(|pin| *pin.node() == node.name)) {
        let verdict = admit(node, unit).map(|(grants, left)| {
            let score = score(&left, &unit.needs);
            accepted.insert((score, &node.name), grants);
            score
        });
        verdicts.insert(node.name.clone(), verdict);
    }
    let choice = accepted.pop_first().map(|((_, node), grants)| Choice { node: node.clone(), grants });
    Placement { choice, verdicts }
}

fn score(left: &Space, needs: &[Need]) -> Score {
    let kind = |need: Need| match need {
        Need::Pool(class, _) => (false, class),
        Need::Disk(class, _) => (true, class),
    };
    let by_kind: BTreeMap<_, Bytes> = needs.iter().map(|&need| (kind(need), left.free(need))).collect();
    Score { bytes_left: Reverse(by_kind.into_values().sum()) }
}

impl Placement {
    /// Why there is no choice: what was needed, and each reason with its count and remedy.
    pub fn explain(&self, unit: &Unit) -> String {
        const MOST_NEEDS: usize = 4;
        let mut needs: Vec<String> = unit.needs.iter().take(MOST_NEEDS).map(Need::to_string).collect();
        if unit.needs.len() > MOST_NEEDS {
            needs.push(format!("{} more volumes", unit.needs.len() - MOST_NEEDS));
        }
        let mut counts = BTreeMap::<Rejection, usize>::new();
        self.verdicts.values().filter_map(|verdict| verdict.err()).for_each(|why| *counts.entry(why).or_default() += 1);
        let reasons: Vec<_> = counts.iter().map(|(why, count)| format!("{count} {why:?} ({})", why.remedy())).collect();
        let needs = needs.join(" and ");
        match (&unit.pin, reasons.join(", ")) {
            (Some(pin), none) if none.is_empty() => format!("there is no node {}; name another", pin.node()),
            (Some(pin), reasons) => format!("node {} cannot give {needs}: {reasons}", pin.node()),
            (None, none) if none.is_empty() => "the cluster has no nodes".into(),
            (None, reasons) => format!("no node can give {needs}: {reasons}"),
        }
    }
}
