//! The placement function.

use std::cmp::Reverse;
use std::collections::HashSet;

use keelstone_model::{Bytes, NodeName};

use crate::filters::{available, eligible};
use crate::node::{Domains, UNLABELLED, domains, position};
use crate::occupancy::View;
use crate::{Candidate, Grant, Need, Pin, Planner, Profile, Rejection, Unit};

/// The lowest wins, field by field, and then the first name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// Of this unit, in the node's failure domain.
    pub copies_nearby: usize,
    /// One for each of [`Placement::preferences`].
    pub penalties: Vec<u32>,
    /// Afterwards, in the pools that the unit uses.
    pub bytes_left: Reverse<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub node: NodeName,
    /// One for each of the copy's needs.
    pub grants: Vec<Grant>,
}

/// The search for one copy's node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub needs: Vec<Need>,
    pub pin: Option<Pin>,
    /// In the order of the names. With a pin, only that node's.
    pub verdicts: Vec<(NodeName, Result<Score, Rejection>)>,
    pub choice: Option<Choice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The names of the preferred rules that count.
    pub preferences: Vec<String>,
    /// One for each missing copy, up to the first that found no node.
    pub attempts: Vec<Attempt>,
}

impl Placement {
    /// For all the missing copies, or `None`.
    pub fn nodes(&self) -> Option<Vec<NodeName>> {
        self.attempts.iter().map(|attempt| Some(attempt.choice.as_ref()?.node.clone())).collect()
    }

    /// The first copy's, if all copies found a node.
    pub fn choice(&self) -> Option<&Choice> {
        self.attempts.last()?.choice.as_ref().and(self.attempts.first()?.choice.as_ref())
    }

    /// For the last copy that was tried.
    pub fn rejected(&self) -> impl Iterator<Item = (&NodeName, &Rejection)> {
        self.attempts.last().into_iter().flat_map(Attempt::rejected)
    }
}

impl Attempt {
    pub fn rejected(&self) -> impl Iterator<Item = (&NodeName, &Rejection)> {
        self.verdicts.iter().filter_map(|(node, verdict)| Some((node, verdict.as_ref().err()?)))
    }
}

impl Planner {
    /// Adds the missing copies one at a time, and never goes back. It reserves nothing: only counts are brought up to date.
    pub fn place(&mut self, unit: &Unit) -> Placement {
        let (failure_domain, itself) =
            (self.failure_domain(), self.occupancy.take_out(&self.nodes, &unit.profile.name));
        self.occupancy.prepare(&self.nodes, &failure_domain, &unit.profile);
        let (nodes, is_storage) = (self.nodes.as_slice(), self.layout().is_storage.as_slice());
        let spread = (unit.copies() > 1).then(|| {
            let domains = domains(nodes, &failure_domain);
            let open = (0..nodes.len()).filter(|&at| eligible(&nodes[at], is_storage[at], &unit.profile).is_ok());
            let count = open.map(|at| domains[at]).filter(|&it| it != UNLABELLED).collect::<HashSet<_>>().len();
            (domains, unit.copies().div_ceil(count.max(1)))
        });
        let taken = unit.held.iter().filter_map(|name| position(nodes, name).ok()).collect();
        let mut search = Search { nodes, is_storage, unit, rules: self.occupancy.view(&unit.profile), spread, taken };

        let mut placement = Placement { preferences: search.rules.preferences(), attempts: Vec::new() };
        for (index, copy) in (unit.held.len()..unit.copies()).enumerate() {
            if placement.attempts.last().is_none_or(|last| last.choice.is_some()) {
                placement.attempts.push(search.attempt(copy, unit.pins.get(index)));
            }
        }
        self.occupancy.put_back(&self.nodes, itself);
        placement
    }

    /// The nodes that pass the first five filters, in the order of their names.
    pub(crate) fn open_nodes(&self, unit: &Profile) -> Vec<&NodeName> {
        let nodes = self.nodes.iter().zip(&self.layout().is_storage);
        let is_open =
            |node, is_storage| eligible(node, is_storage, unit).and(available(node, unit, None, None)).is_ok();
        nodes.filter(|(node, is_storage)| is_open(node, **is_storage)).map(|(node, _)| &node.name).collect()
    }
}

struct Search<'a> {
    nodes: &'a [Candidate],
    is_storage: &'a [bool],
    unit: &'a Unit,
    rules: View<'a>,
    /// With several copies: the failure domains, and how many copies each may hold.
    spread: Option<(Domains, usize)>,
    taken: Vec<usize>,
}

impl Search<'_> {
    fn attempt(&mut self, copy: usize, pin: Option<&Pin>) -> Attempt {
        let needs = self.unit.needs(copy);
        let tried = match pin {
            Some(pin) => position(self.nodes, pin.node()).map_or(0..0, |at| at..at + 1),
            None => 0..self.nodes.len(),
        };
        let verdicts = tried.clone().map(|at| (self.nodes[at].name.clone(), self.judge(at, copy, &needs, pin)));
        let verdicts: Vec<_> = verdicts.collect();
        let best = verdicts.iter().zip(tried).filter_map(|((_, verdict), at)| Some((verdict.as_ref().ok()?, at))).min();
        let choice = best.map(|(_, at)| {
            self.taken.push(at);
            let (node, mut space) = (self.nodes[at].name.clone(), self.nodes[at].space.clone());
            Choice { node, grants: needs.iter().filter_map(|&need| space.take(need)).collect() }
        });
        Attempt { needs, pin: pin.cloned(), verdicts, choice }
    }

    fn judge(&self, at: usize, copy: usize, needs: &[Need], pin: Option<&Pin>) -> Result<Score, Rejection> {
        let (node, unit) = (&self.nodes[at], self.unit);
        let reject_if = |fails: bool, why: Rejection| if fails { Err(why) } else { Ok(()) };
        eligible(node, self.is_storage[at], &unit.profile)?;
        available(node, &unit.profile, pin, unit.pod.as_ref().filter(|_| copy == 0))?;
        reject_if(self.taken.contains(&at), Rejection::HasCopy)?;
        reject_if(self.rules.unlabelled(at).is_some(), Rejection::MissingTopology)?;
        let mut copies_nearby = 0;
        if let Some((domains, share)) = &self.spread {
            reject_if(domains[at] == UNLABELLED, Rejection::MissingTopology)?;
            copies_nearby = self.taken.iter().filter(|&&other| domains[other] == domains[at]).count();
            reject_if(copies_nearby >= *share, Rejection::DomainFull)?;
        }
        if let Some(rule) = self.rules.own_broken(at).or_else(|| self.rules.others_broken(at)) {
            return Err(Rejection::RuleViolated(rule.into()));
        }
        reject_if(unit.features.iter().any(|feature| node.lacks.contains(feature)), Rejection::Unsupported)?;
        let bytes_left = Reverse(node.space.left_after(needs).ok_or(Rejection::NoSpace)?);
        Ok(Score { copies_nearby, penalties: self.rules.penalties(at), bytes_left })
    }
}
