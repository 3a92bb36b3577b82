//! Keeping as many copies as were asked for. One that stays away is replaced first, and removed once that is done.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use keelstone_model::{Generation, NodeName, Phase, Problem, Standing, limits};

use super::Draft;
use super::syncs::Filling;
use crate::Controller;
use crate::fleet::Presence;
use crate::volumes::Placed;

/// A cordoned node is probably being serviced.
const LEAST_FOR_CORDONED: Duration = Duration::from_hours(1);

impl Draft<'_> {
    /// The record itself keeps the last copy that is in sync.
    pub(crate) fn remove(&mut self, node: &NodeName) {
        self.record.remove(node).ok();
    }

    fn holders(&self) -> Vec<NodeName> {
        let holders = self.record.members.iter().filter(|member| member.standing != Standing::Diskless);
        holders.map(|member| member.node.clone()).collect()
    }

    fn copies(&self) -> usize {
        self.config.mirror.as_ref().map_or(1, |mirror| mirror.copies.max(1))
    }
}

impl Controller {
    pub(super) fn keep_copies(&mut self, draft: &mut Draft) {
        let given_up = self.given_up(draft);
        let is_steady = draft.record.phase != Phase::Fencing
            && draft.writer().is_none_or(|head| head.presence == Presence::Live || self.has_failed(&head.node));
        if !is_steady || !draft.has_source() || !self.can_place() {
            return;
        }
        let is_unchanged = draft.placed.record.as_ref() == Some(&draft.record);
        for lost in draft.with(Standing::Stale).into_iter().filter(|member| member.is_lost()) {
            draft.remove(&lost.node);
        }
        // A move or a restore has its own plans for the copies.
        let is_free = !self.is_busy(draft.placed) && draft.placed.arriving().is_none();
        let kept = |draft: &Draft| draft.holders().into_iter().filter(|it| !given_up.contains(it)).collect::<Vec<_>>();
        if let Some(asked) = draft.request.map(|it| it.copies).filter(|&asked| asked != draft.copies() && is_free) {
            let found = if asked < draft.copies() { Ok(Vec::new()) } else { self.find_all(draft, &kept(draft), asked) };
            match found {
                Ok(nodes) => {
                    nodes.iter().for_each(|node| self.add_copy(draft, node));
                    draft.config.mirror.iter_mut().for_each(|mirror| mirror.copies = asked);
                    return;
                }
                Err(problem) => draft.notes.shortfall = Some(problem),
            }
        }
        if kept(draft).len() < draft.copies() {
            self.rebuild(draft, &kept(draft), &given_up);
        } else if is_free && is_unchanged {
            self.drop_surplus(draft);
        }
    }

    /// Gives a node an empty copy, which catches up like any stale one.
    pub(crate) fn add_copy(&mut self, draft: &mut Draft, node: &NodeName) {
        self.enrol(draft.config, node);
        // Each write raises the version, and no generation by more.
        draft.record.add_copy(node, Generation(draft.config.version.unsigned_abs() + 1));
        draft.notes.absences.remove(node);
    }

    fn rebuild(&mut self, draft: &mut Draft, kept: &[NodeName], given_up: &[NodeName]) {
        let names = self.fleet.names();
        let is_away =
            |node: &&NodeName| self.fleet.presence(node) == Some(Presence::Offline) && !self.has_departed(node);
        let away = names.iter().filter(is_away).count();
        if away > 1 && away * 10 > names.len() {
            let why = format!("no copy is replaced while {away} of {} nodes are away", names.len());
            draft.notes.shortfall = Some(Problem::new("RebuildsPaused", why));
            return self.tasks.repeat_when_nodes_change();
        }
        let (nodes, problem) = self.find_nodes(draft, kept, draft.copies());
        draft.notes.shortfall = problem.or(draft.notes.shortfall.take());
        for node in &nodes {
            self.add_copy(draft, node);
        }
        // One that is whole stays until its successor is, as it could still be promoted.
        let is_crowded = draft.config.replicas.len() + 1 >= limits::MEMBERS_PER_VOLUME;
        for node in given_up.iter().filter(|_| !nodes.is_empty()) {
            let member = draft.record.member(node).filter(|member| member.standing == Standing::Stale);
            if member.is_some_and(|member| member.is_torn || is_crowded) {
                draft.remove(node);
            }
        }
    }

    /// Only an answer to the current order shows that a copy which stays is still there.
    fn drop_surplus(&mut self, draft: &mut Draft) {
        let mut staying = draft.with(Standing::InSync);
        staying.retain(|it| it.is_whole() && it.answer().is_some() && !self.has_failed(&it.node));
        let is_answering = |it: &&Placed| it.is_whole() && it.answer().is_none();
        // The first to answer are not the best to keep.
        if staying.len() < draft.copies() || draft.with(Standing::InSync).iter().any(is_answering) {
            return;
        }
        while staying.len() > draft.copies()
            && let Some(spare) = self.most_spare(draft, &staying)
        {
            staying.remove(spare);
        }
        for node in draft.holders().iter().filter(|node| staying.iter().all(|member| member.node != **node)) {
            draft.remove(node);
        }
    }

    /// The copies that have been of no use for too long.
    fn given_up(&mut self, draft: &mut Draft) -> Vec<NodeName> {
        let head = draft.writer();
        let is_mirroring = draft.record.phase == Phase::Open && head.is_some_and(|head| !self.has_failed(&head.node));
        let is_absent = |member: &&Placed| match member.standing() {
            _ if self.has_failed(&member.node) => true,
            Standing::Diskless => false,
            // It takes every write, whether or not its agent runs.
            Standing::InSync if is_mirroring => false,
            _ if draft.notes.fillings.get(&member.node).is_some_and(Filling::keeps_failing) => true,
            Standing::Stale if is_mirroring && member.cannot_join(draft.record.epoch) => true,
            _ => !member.is_whole() && !member.is_preparing(),
        };
        let absent: Vec<&Placed> = draft.placed.parts().iter().filter(is_absent).collect();
        draft.notes.absences.retain(|node, _| absent.iter().any(|member| member.node == *node));
        let mut nodes: Vec<NodeName> = absent.iter().map(|member| member.node.clone()).collect();
        nodes.retain(|node| {
            let since = *draft.notes.absences.entry(node.clone()).or_insert(self.now);
            self.has_lasted(since, self.patience_with(draft, node))
        });
        nodes
    }

    pub(super) fn patience_with(&self, draft: &Draft, node: &NodeName) -> Duration {
        let node = self.cache.get::<Node>("", node.as_str());
        let is_cordoned = node.is_some_and(|node| node.spec.as_ref().is_some_and(|it| it.unschedulable == Some(true)));
        draft.recovery().rebuild_after.max(if is_cordoned { LEAST_FOR_CORDONED } else { Duration::ZERO })
    }
}

impl Placed {
    /// Its agent is making or growing its copy, or has not been heard yet.
    fn is_preparing(&self) -> bool {
        let said = self.report.as_ref().and_then(|report| report.problem.as_ref().or(report.hindrance.as_ref()));
        !self.is_unreachable() && said.is_none_or(Problem::is_progress)
    }
}
