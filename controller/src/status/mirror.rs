//! What a mirrored volume's status says of its copies.

use keelstone_api::{CopyStatus, LocalVolumeStatus, VolumeState};
use keelstone_model::{Bytes, CopyState, Phase, Problem, Standing, SyncReport};

use super::offline;
use crate::Controller;
use crate::fleet::Presence;
use crate::volumes::Placed;

fn on_node(member: &Placed, problem: &Problem) -> Problem {
    Problem::new(&problem.reason, format!("node {}: {problem}", member.node))
}

/// What is wrong with a member's own copy or its export.
fn trouble_of(member: &Placed) -> Option<Problem> {
    if member.presence == Presence::Offline {
        return Some(offline(&member.node));
    }
    let report = member.report.as_ref()?;
    let of_copy = report.problem.as_ref().or(report.hindrance.as_ref()).filter(|_| !member.is_whole());
    let of_export = report.mirror.as_ref().and_then(|it| it.problem.as_ref()).filter(|it| !it.is_progress());
    of_copy.or(of_export).map(|problem| on_node(member, problem))
}

/// Trouble goes before progress.
fn gravest(problems: impl Iterator<Item = Problem>) -> Option<Problem> {
    problems.min_by_key(Problem::is_progress)
}

/// Why it cannot be used just now. The error is a wait for an agent that is no trouble yet.
pub(super) fn unreadiness(placed: &Placed) -> Result<Option<Problem>, Problem> {
    let waiting =
        |member: &Placed| Problem::new("WaitingForAgent", format!("waiting for the agent on node {}", member.node));
    if placed.object.is_condemned() {
        let left = || placed.parts().iter().filter(|it| it.answer().is_none_or(|it| it.state != CopyState::Deleted));
        let doing = match placed.writer().filter(|_| !placed.config.delete) {
            Some(head) => format!("its data is destroyed once node {} has detached it", head.node),
            None => "its nodes are destroying the data".into(),
        };
        return Ok(gravest(left().filter_map(trouble_of)).or(Some(Problem::new("Deleting", doing))));
    }
    if !placed.config.initialized {
        let slowest = placed.parts().iter().find(|member| member.new_copy().is_none()).unwrap_or(placed);
        return gravest(placed.parts().iter().filter_map(trouble_of)).map(Some).ok_or_else(|| waiting(slowest));
    }
    if let Some(want) = placed.want_of_copies() {
        let causes: Vec<String> = placed.in_sync().filter_map(trouble_of).map(|cause| cause.message).collect();
        return match causes.is_empty() {
            true => Err(waiting(placed)),
            false => Ok(Some(Problem::new(&want.reason, format!("{want} ({})", causes.join("; "))))),
        };
    }
    let host = placed.parts().iter().find(|member| member.order.host_mount.is_some() && !member.order.stop);
    let Some(user) = host.or(placed.writer()) else { return Ok(None) };
    let report = user.report.as_ref();
    let of_mirror = report.and_then(|report| report.mirror.as_ref()?.problem.as_ref());
    let of_mounts = report.filter(|report| report.state == CopyState::Ready).and_then(|report| report.problem.as_ref());
    let is_mounted = report.is_some_and(|report| report.mounts.iter().any(|mount| mount.mounted));
    match of_mirror.into_iter().chain(of_mounts).find(|problem| !problem.is_progress()) {
        Some(problem) => Ok(Some(on_node(user, problem))),
        None if host.is_none() || is_mounted => Ok(None),
        None if user.presence == Presence::Offline => Ok(Some(offline(&user.node))),
        None => Err(waiting(user)),
    }
}

/// Why fewer copies are in sync than it is to have.
pub(super) fn degradation(placed: &Placed) -> Option<Problem> {
    let wanted =
        placed.config.mirror.as_ref().filter(|_| placed.config.initialized && !placed.object.is_condemned())?.copies;
    let is_good = |member: &&Placed| member.standing() == Standing::InSync && !member.is_unreachable();
    let good = placed.holders().filter(is_good).count();
    let catching_up = |it: &Placed| Problem::new("Syncing", format!("the copy on node {} has to catch up", it.node));
    let causes = placed.holders().filter(|it| !is_good(it)).map(|it| trouble_of(it).unwrap_or_else(|| catching_up(it)));
    let cause = gravest(causes).unwrap_or_else(|| Problem::new("TooFewCopies", "another has to be made"));
    (good < wanted).then(|| Problem::new(&cause.reason, format!("{good} of {wanted} copies are in sync; {cause}")))
}

impl Placed {
    /// Comparing a byte counts as much as sending one.
    pub fn percent_of(&self, sync: &SyncReport) -> u32 {
        (sync.compared + sync.sent).percent_of(self.order.size + sync.differing).min(99)
    }
}

impl Controller {
    pub(super) fn show_copies(&self, placed: &Placed, state: VolumeState, status: &mut LocalVolumeStatus) {
        let Some(record) = &placed.record else { return };
        let notes = self.notes.get(&placed.object.key()).and_then(|notes| notes.mirror.as_ref());
        let running =
            placed.user().stack().and_then(|stack| stack.sync.as_ref()).filter(|_| record.phase == Phase::Open);
        let copy = |member: &Placed| {
            let (node, standing) = (&member.node, member.standing());
            let id = placed.config.replica(node).map_or(0, |replica| replica.id);
            let old = status.copies.iter().find(|copy| copy.node_name == node.as_str());
            let sent = notes.and_then(|notes| notes.fillings.get(node)?.sent).map(Bytes::to_api);
            let sync = running.filter(|sync| sync.node == *node && record.needs(node, sync.generation));
            CopyStatus {
                name: format!("{}-{id}", placed.order.name),
                node_name: node.to_string(),
                state: match standing {
                    _ if placed.object.is_condemned() => state,
                    Standing::InSync if member.is_usable() => VolumeState::Ready,
                    Standing::InSync | Standing::Stale if member.order.copy.is_none() => VolumeState::Creating,
                    _ => VolumeState::NotReady,
                },
                dev_path: member.report.as_ref().map(|report| report.device.clone()).unwrap_or_default(),
                standing: Some(standing.into()),
                sync_percent: (standing == Standing::Syncing)
                    .then(|| sync.map_or(0, |it| placed.percent_of(it).into())),
                sent_bytes: sent.or(old.and_then(|old| old.sent_bytes)),
            }
        };
        status.copies = placed.parts().iter().map(copy).collect();
        let holders = status.copies.iter().filter(|copy| copy.standing != Some(Standing::Diskless.into()));
        status.replicas = holders.map(|copy| copy.name.clone()).collect();
    }
}
