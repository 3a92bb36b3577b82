//! Which copies still count as in sync: at the end of a fencing, when a disk goes, and when somebody overrules the record.

use std::time::Duration;

use keelstone_api::PROMOTE_ANNOTATION;
use keelstone_model::{CopyState, Epoch, NodeName, Phase, Problem, Standing};

use super::Draft;
use crate::Controller;
use crate::fleet::Presence;
use crate::volumes::Placed;

/// A copy that is in sync and reports trouble is left behind after this long.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(10);
/// One that reports none may be in a queue: when many volumes attach at once, LVM writes their labels one by one.
const TIME_IF_WELL: Duration = Duration::from_secs(90);
/// A head that opens with nothing to fill may detach at once, so a stale copy is waited for too, briefly.
const TIME_TO_JOIN: Duration = Duration::from_secs(2);

impl Placed {
    /// Its copy has shut out every head before this epoch's.
    pub(super) fn has_confirmed(&self, epoch: Epoch) -> bool {
        self.is_usable() && self.report.as_ref().and_then(|report| report.mirror.as_ref()?.fenced) == Some(epoch)
    }

    /// Its copy is there but cannot be opened, as in a thin pool that does not start.
    pub(super) fn cannot_join(&self, epoch: Epoch) -> bool {
        self.is_whole() && !self.has_confirmed(epoch) && !self.seems_well()
    }

    fn seems_well(&self) -> bool {
        let mirror = self.report.as_ref().and_then(|report| report.mirror.as_ref());
        self.is_usable()
            && self.report.iter().all(|report| report.problem.as_ref().is_none_or(Problem::is_progress))
            && mirror.is_none_or(|mirror| mirror.problem.is_none())
    }

    pub(super) fn is_lost(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.state == CopyState::Lost)
    }
}

impl Controller {
    pub(super) fn end_fencing(&mut self, draft: &mut Draft) {
        let epoch = draft.record.epoch;
        if draft.record.phase != Phase::Fencing {
            return;
        }
        let since = draft.notes.fencing_since.filter(|(its, _)| *its == epoch).map_or(self.now, |(_, since)| since);
        draft.notes.fencing_since = Some((epoch, since));
        // Opening for a head that is gone would only leave copies behind.
        if draft.writer().is_none_or(|head| head.presence != Presence::Live) {
            return;
        }
        let is_awaited = |it: &&Placed| !it.has_confirmed(epoch) && !it.is_unreachable() && !self.has_failed(&it.node);
        let (in_sync, stale) = (draft.with(Standing::InSync), draft.with(Standing::Stale));
        let wait = match () {
            () if in_sync.iter().any(|member| member.seems_well() && is_awaited(member)) => TIME_IF_WELL,
            () if in_sync.iter().any(is_awaited) => TIME_TO_CONFIRM,
            () if stale.iter().any(|member| member.is_whole() && is_awaited(member)) => TIME_TO_JOIN,
            () => Duration::ZERO,
        };
        let fenced: Vec<NodeName> =
            in_sync.iter().filter(|it| it.has_confirmed(epoch)).map(|it| it.node.clone()).collect();
        if self.has_lasted(since, wait) {
            // Without one that has confirmed it goes on waiting, and the status says for which nodes.
            draft.record.open(&fenced).ok();
        }
    }

    /// A copy whose disk or data has gone is stale, unless it is all that may come back.
    pub(super) fn drop_broken(&self, draft: &mut Draft) {
        let written = [Standing::InSync, Standing::Syncing].map(|standing| draft.with(standing)).concat();
        for member in written.iter().filter(|it| it.presence == Presence::Live && it.is_unreachable()) {
            if draft.has_source() {
                draft.record.mark_stale(&member.node).ok();
            }
        }
    }

    /// Returns whether there was a request, which is carried out or refused once.
    pub(super) fn promote(&mut self, draft: &mut Draft) -> bool {
        let object = &draft.placed.object;
        let Some(request) = object.annotation(PROMOTE_ANNOTATION) else { return false };
        match draft.promote(request) {
            Ok(node) => {
                let message = format!("the copy on node {node} is now the volume, and what it had missed is given up");
                self.inform(object, "Promoted", &message);
            }
            Err(why) => self.warn(object, "PromotionRefused", &format!("{request:.300} is not promoted: {why}")),
        }
        true
    }
}

impl Draft<'_> {
    fn promote(&mut self, request: &str) -> Result<NodeName, String> {
        let read =
            |(node, epoch): (&str, &str)| Some((node.parse::<NodeName>().ok()?, Epoch(epoch.trim().parse().ok()?)));
        let (node, epoch) = request.split_once('@').and_then(read).ok_or("write it as node@epoch")?;
        if epoch != self.record.epoch {
            return Err(format!("the volume has moved on to epoch {}", self.record.epoch.0));
        }
        if self.placed.member(&node).is_some_and(Placed::is_lost) {
            return Err(format!("the copy on node {node} is lost"));
        }
        self.record.promote(&node).map_err(|why| why.to_string())?;
        Ok(node)
    }
}
