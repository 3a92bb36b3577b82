//! What the agent keeps in memory about its part in a mirrored volume, and what follows from that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelstone_model::{
    Ask, Bytes, Epoch, HeadReport, Layout, MirrorOrder, MirrorReport, NodeName, Phase, Problem, Standing, SyncReport,
    Token, Version, VolumeOrder,
};

use crate::executor::MirrorView;
use crate::host::{DeviceState, Differences, Progress};
use crate::labels::VolumeLabel;
use crate::mirror::{Comparison, Head, Kept, Role, Seen, Stage, may_be_plain};

/// A snapshot that has not been cut by then is not worth a longer stall.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Member {
    /// `None` until it has been read.
    pub kept: Option<Kept>,
    pub seen: Seen,
    pub problem: Option<Problem>,
    pub check_at: Option<Instant>,
    pub copy: Option<VolumeLabel>,
    /// The last look found no mount, holder or LUKS mapping.
    pub is_idle: bool,
    /// Until when a mount that has had to wait may be expected again.
    pub wanted_until: Option<Instant>,
    /// With the epoch that was current when it was picked.
    pub token: Option<(Epoch, Token)>,
    pub described: Option<(Epoch, Layout)>,
    /// The last petition, and when it was sent.
    pub asked: Option<(Ask, Instant)>,
    /// The hold that the filesystem was flushed for, and when it ends.
    pub hold: Option<(Version, Instant)>,
    pub comparing: Option<(Comparison, Arc<Progress>)>,
    pub compared: Option<(Comparison, Arc<Differences>)>,
    /// Why the last comparison failed, and when to try again.
    pub uncompared: Option<(Problem, Instant)>,
}

impl Member {
    pub fn head(&self) -> Option<&Head> {
        self.kept.as_ref()?.head.as_ref()
    }

    pub fn serving(&self) -> Option<&Head> {
        self.head().filter(|head| head.stage == Stage::Serving)
    }

    /// Whether the mirror has to be looked after. What was stored before a restart is not known until it is read.
    pub fn is_active(&self, order: &VolumeOrder) -> bool {
        order.mirror.is_some() || self.kept.as_ref().is_none_or(|kept| *kept != Kept::default())
    }

    /// The ledger's order may be older than the one that was acted on.
    pub fn order<'a>(&'a self, order: &'a VolumeOrder) -> Option<&'a MirrorOrder> {
        match self.kept.as_ref().filter(|kept| kept.version > order.version) {
            Some(kept) => kept.order.as_ref(),
            None => order.mirror.as_deref(),
        }
    }

    fn is_current(&self, order: &VolumeOrder) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.version >= order.version)
    }

    pub fn is_wanted(&self, order: &VolumeOrder, now: Instant) -> bool {
        self.wanted_until.is_some_and(|until| now < until) || (order.host_mount.is_some() && !order.stop)
    }

    pub fn is_to_hold(&self, order: &VolumeOrder, now: Instant) -> bool {
        let ordered = order.mirror.as_ref().and_then(|mirror| mirror.hold);
        self.serving().is_some() && self.hold.is_some_and(|(hold, until)| Some(hold) == ordered && now < until)
    }

    /// The comparison that the head is waiting for.
    pub fn due_comparison(&self) -> Option<Comparison> {
        let head = self.serving().filter(|head| head.is_as_planned())?;
        let is_due = head.filling().is_some_and(|leg| leg.role == Role::Comparing && leg.part.is_some());
        is_due.then_some(Comparison(head.epoch, head.comparisons))
    }

    /// `None` once the volume is a plain one.
    pub fn view(&self, order: &VolumeOrder, node: &NodeName) -> Option<MirrorView> {
        let (head, mirror) = (self.head(), self.order(order));
        // Once a deletion is reported no order comes again, so whatever is kept has to go before that.
        let is_left =
            |kept: &Kept| !kept.is_quiet() || kept.order.is_some() || (order.delete && *kept != Kept::default());
        // After a crash the ledger may lack the order that ended the mirror, which may have been to delete a stale copy.
        let is_settling = order.mirror.is_some() || self.kept.as_ref().is_some_and(is_left);
        let device = head.map(|head| head.device).or(mirror.map(|mirror| mirror.device));
        let state = match head.map(|head| head.stage) {
            Some(Stage::Serving) => Some(DeviceState::Live),
            Some(Stage::Failing | Stage::Failed) => Some(DeviceState::Orphaned),
            Some(Stage::Assembling) | None => {
                mirror.filter(|mirror| may_be_plain(&mirror.record, node)).map(|_| DeviceState::Live)
            }
            Some(Stage::Leaving | Stage::Left) => None,
        };
        let epoch = self.serving().map(|head| head.epoch);
        let flushed_for = self.hold.map(|(hold, _)| hold);
        Some(MirrorView {
            node: node.clone(),
            device: device.or(is_settling.then_some(order.id))?,
            state,
            layout: mirror.map(|mirror| mirror.record.layout).unwrap_or_default(),
            epoch,
            is_copy_released: self.is_current(order) && self.kept.as_ref().is_some_and(|kept| !kept.holds_copy()),
            described: self.described.filter(|(of, _)| Some(*of) == epoch).map(|(_, layout)| layout),
            hold: mirror.and_then(|mirror| mirror.hold).filter(|&hold| epoch.is_some() && Some(hold) != flushed_for),
            awaited: self.problem.clone().unwrap_or_else(|| awaited(mirror, node)),
        })
    }

    /// What to petition for. `pick` gives a new token.
    pub fn ask(
        &mut self,
        order: &VolumeOrder,
        node: &NodeName,
        now: Instant,
        pick: impl FnOnce() -> Token,
    ) -> Option<Ask> {
        let record = self.order(order).filter(|_| self.is_current(order))?.record.clone();
        if let Some(head) = self.head() {
            let ask = head.ask(&record).filter(|_| record.is_open_to(node, head.epoch));
            let described = self.described.filter(|&(epoch, layout)| {
                record.is_open_to(node, epoch) && record.layout.merged(layout) != record.layout
            });
            return match (ask, described) {
                (Some(Ask::MarkInSync(..)) | None, Some((_, layout))) => Some(Ask::Describe(layout)),
                (ask, _) => ask,
            };
        }
        let is_granted = self.token.is_some_and(|(_, token)| token == record.token) && record.writer() == Some(node);
        let is_needed = self.is_wanted(order, now) || self.seen.is_plain || record.head.as_ref() == Some(node);
        if is_granted || !is_needed {
            return None;
        }
        self.token.take_if(|(epoch, _)| *epoch != record.epoch);
        Some(Ask::Attach(self.token.get_or_insert_with(|| (record.epoch, pick())).1))
    }

    pub fn report(&self, order: &VolumeOrder, node: &NodeName, is_used: bool, now: Instant) -> Option<MirrorReport> {
        let (mirror, kept) = (self.order(order)?, self.kept.as_ref());
        let head = |head: &Head| HeadReport {
            epoch: head.epoch,
            size: head.loaded(&head.top()).map_or(Bytes::ZERO, |loaded| loaded.table.size),
            is_used,
            holding: mirror.hold.filter(|_| self.seen.is_holding && self.is_to_hold(order, now)),
            sync: self.sync_report(head),
        };
        let is_exported = |kept: &Kept| kept.export.as_ref().is_some_and(|export| export.of.is_some());
        let is_written = mirror.record.member(node).is_some_and(|member| member.is_written());
        let is_ready = |kept: &&Kept| !is_written || mirror.record.writer() == Some(node) || is_exported(kept);
        Some(MirrorReport {
            fenced: kept.filter(is_ready).and_then(|kept| kept.fenced),
            head: self.serving().map(head),
            problem: self.problem.clone().or(self.uncompared.as_ref().map(|(problem, _)| problem.clone())),
        })
    }

    /// Of the copy that is being filled, or else of the last one that was.
    fn sync_report(&self, head: &Head) -> Option<SyncReport> {
        let leg = head.filling().or(head.legs.iter().rfind(|leg| leg.differing.is_some()))?;
        let comparing = self.comparing.as_ref().map_or(Bytes::ZERO, |(_, progress)| progress.copied());
        let differing = leg.differing.filter(|_| leg.role != Role::Comparing).unwrap_or_default();
        Some(SyncReport {
            node: leg.node.clone(),
            generation: leg.link.generation,
            compared: if leg.role == Role::Comparing { comparing } else { head.size },
            differing,
            sent: match leg.role {
                Role::Copying => differing - self.seen.left_to_copy.unwrap_or(differing),
                _ => differing,
            },
        })
    }
}

fn awaited(mirror: Option<&MirrorOrder>, node: &NodeName) -> Problem {
    let Some(record) = mirror.map(|mirror| &mirror.record) else {
        return Problem::new("Attaching", "its mirror is being taken down");
    };
    let in_sync: Vec<&str> = record.with(Standing::InSync).map(|member| member.node.as_str()).collect();
    let why = match (record.writer(), record.phase) {
        (Some(other), _) if other != node => format!("it is attached on node {other}"),
        (_, Phase::Fencing) => format!("it waits for a copy that is in sync, on node {}", in_sync.join(" or ")),
        (_, Phase::Open) => "its mirror is being assembled".into(),
        (_, Phase::Clean) => "the controller has yet to let this node attach it".into(),
    };
    Problem::new("Attaching", why)
}
