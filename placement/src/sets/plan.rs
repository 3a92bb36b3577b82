//! Finding nodes for a set's new members.

use keelstone_model::NodeName;

use super::{Design, Member};
use crate::node::position;
use crate::{Candidate, Pin, Placed, Placement, Planner, Refusal, Unit};

/// Why a shard's new members got nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub shard: i64,
    pub member: i64,
    pub refusal: Refusal,
}

impl Refusal {
    /// The one that speaks for a set.
    pub fn of_shards(failures: &[Failure]) -> Option<Self> {
        let mut first = failures.iter().min_by_key(|failure| failure.refusal.reason)?.refusal.clone();
        if failures.len() > 1 {
            first.message += &format!(" ({} shards are not planned)", failures.len());
        }
        Some(first)
    }
}

impl Planner {
    /// Counts the planned members for rules, by the spec as it is now. Each one's source is its unit's name.
    pub fn record_planned(&mut self, design: &Design) {
        for member in design.members.iter().filter(|member| member.is_planned()) {
            let (profile, failure_domain) = (member.profile.clone(), Some(self.failure_domain()));
            self.record(&member.profile.name, Some(Placed { profile, nodes: member.nodes(), failure_domain }));
        }
    }

    /// Gives each shard's new members their nodes, all or none, and commits them. `seen` gets every placement tried.
    pub fn plan_set(&mut self, design: &mut Design, mut seen: impl FnMut(&Member, &Placement)) -> Vec<Failure> {
        self.record_planned(design);
        let shards = design.members.chunk_by_mut(|a, b| a.status.shard == b.status.shard);
        shards.filter_map(|shard| self.plan_shard(shard, design.terms.is_rolling, &mut seen).err()).collect()
    }

    fn plan_shard(
        &mut self,
        members: &mut [Member],
        is_rolling: bool,
        seen: &mut impl FnMut(&Member, &Placement),
    ) -> Result<(), Failure> {
        let failure = |member: &Member, refusal: Refusal| Failure {
            shard: member.status.shard,
            member: member.status.member,
            refusal: refusal.at(&member.to_string()),
        };
        if let Some(conflict) = members.iter().find_map(|member| Some(failure(member, member.conflict.clone()?))) {
            return Err(conflict);
        }
        // Those with data come first, since they cannot give way.
        let mut new: Vec<&mut Member> = members.iter_mut().filter(|member| !member.is_planned()).collect();
        new.sort_by_key(|member| member.claims.iter().all(|claim| claim.nodes.is_empty()));
        let (mut chosen, mut before) = (Vec::new(), Vec::<Candidate>::new());
        for member in &new {
            let unit = self.unit_of_member(member, is_rolling);
            let nodes = if unit.demands.is_empty() {
                Ok(unit.pins.iter().map(|pin| pin.node().clone()).collect())
            } else {
                let placement = self.place(&unit);
                seen(member, &placement);
                placement.nodes().ok_or_else(|| failure(member, placement.refusal()))
            };
            let nodes: Vec<NodeName> = nodes.inspect_err(|_| {
                new.iter().for_each(|member| self.record(&member.profile.name, None));
                for node in before.drain(..).rev() {
                    self.set_node(&node.name.clone(), Some(node));
                }
            })?;
            before.extend(nodes.iter().filter_map(|name| self.nodes.get(position(&self.nodes, name).ok()?)).cloned());
            self.commit(&unit.profile.name, &unit, &nodes);
            chosen.push(nodes);
        }
        for (member, nodes) in new.into_iter().zip(chosen) {
            member.status.nodes = nodes.iter().map(NodeName::to_string).collect();
        }
        Ok(())
    }

    /// The member's claims that have no volume. They follow those that have one.
    fn unit_of_member(&self, member: &Member, is_rolling: bool) -> Unit {
        let missing = member.claims.iter().filter(|claim| claim.nodes.is_empty());
        let mut unit = Unit::new(member.profile.clone(), missing.map(|claim| &claim.wish));
        if let Some(adopted) = member.claims.iter().find(|claim| !claim.nodes.is_empty()) {
            unit.pins = adopted.nodes.iter().cloned().map(Pin::Named).collect();
        } else if is_rolling {
            // With no open node there is no pin, and each node's reason is found as usual.
            let (open, slot) =
                (self.open_nodes(&member.profile), (member.status.shard + member.status.member) as usize);
            unit.pins.extend(slot.checked_rem(open.len()).map(|at| Pin::Named(open[at].clone())));
        }
        unit
    }
}
