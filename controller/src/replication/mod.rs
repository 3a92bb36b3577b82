//! The controller's side of a mirrored volume.
//!
//! Each look at one makes a draft of its next record, from the stored one and what its members say. Agents act on a
//! decision only once the watch has shown it stored, and it has reached them as an order.

mod convert;
mod copies;
mod fencing;
mod holds;
mod members;
mod moves;
mod petitions;
mod spread;
mod syncs;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelstone_api::{Recovery, VolumeConfig, VolumeRequest};
use keelstone_model::{Epoch, NodeName, Problem, Record, Standing};
pub(crate) use members::{Endpoint, unsupported};

use crate::Controller;
use crate::volumes::{Editable, Placed};

/// What is kept in memory about a mirrored volume. A new leader starts each wait anew.
#[derive(Default)]
pub(crate) struct MirrorNotes {
    /// Why it does not have the copies that it should.
    pub shortfall: Option<Problem>,
    pub fillings: BTreeMap<NodeName, syncs::Filling>,
    petitions: Vec<petitions::Heard>,
    handover: Option<petitions::Handover>,
    /// When each member without a copy last had a use for the volume.
    visits: BTreeMap<NodeName, Instant>,
    fencing_since: Option<(Epoch, Instant)>,
    /// Since when it has had a place among the syncs of its nodes, and no sync yet.
    summoned: Option<Instant>,
    held_since: Option<Instant>,
    /// Since when each copy has been of no use.
    absences: BTreeMap<NodeName, Instant>,
    refused: Option<spread::Refused>,
}

/// A mirrored volume as it is to become.
pub(crate) struct Draft<'a> {
    /// As it is stored.
    pub placed: &'a Placed,
    /// Its record is replaced by `record` at the end.
    pub config: &'a mut VolumeConfig,
    pub record: Record,
    /// `None` while the spec has a mistake.
    pub request: Option<&'a VolumeRequest>,
    notes: &'a mut MirrorNotes,
}

impl<'a> Draft<'a> {
    /// The members that have this standing in the draft, but for those that it adds.
    pub fn with(&self, standing: Standing) -> Vec<&'a Placed> {
        self.record.with(standing).filter_map(|member| self.placed.member(&member.node)).collect()
    }

    pub fn writer(&self) -> Option<&'a Placed> {
        self.placed.member(self.record.writer()?)
    }

    /// Some copy that is in sync can be read.
    pub fn has_source(&self) -> bool {
        self.with(Standing::InSync).iter().any(|member| member.is_usable())
    }

    fn recovery(&self) -> Recovery {
        self.request.map(|request| request.recovery).unwrap_or_default()
    }
}

impl Controller {
    /// Takes the next steps with a volume that is mirrored, was, or is to be.
    pub(crate) fn follow_mirror(
        &mut self,
        placed: &Placed,
        request: Option<&VolumeRequest>,
        config: &mut VolumeConfig,
        wanted: &mut Editable,
    ) {
        config.retired.retain(|copy| !self.is_done_with(placed, copy));
        if let Some(request) = request {
            let is_promised = config.convertible && request.copies > 1;
            config.convertible = request.convertible || is_promised || placed.record.is_some();
        }
        let key = placed.object.key();
        let mut notes = self.notes.get_mut(&key).and_then(|notes| notes.mirror.take()).unwrap_or_default();
        notes.watch_fillings(placed, self.now);
        if !config.delete && !self.await_spec_write(&key) {
            notes.shortfall = None;
            let record = placed.record.clone().unwrap_or_default();
            let mut draft = Draft { placed, config, record, request, notes: &mut notes };
            match placed.record {
                Some(_) => self.revise(&mut draft, wanted),
                None => draft.notes.shortfall = self.convert(&mut draft).err(),
            }
        }
        // Most volumes are plain, and have nothing to keep.
        if placed.record.is_some() || notes.shortfall.is_some() || notes.refused.is_some() {
            self.notes.entry(key).or_default().mirror = Some(notes);
        }
        if config.convertible != (config.resource_id >= 0) {
            config.resource_id = self.resource_id(config.convertible);
        }
    }

    fn revise(&mut self, draft: &mut Draft, wanted: &mut Editable) {
        self.follow_members(draft);
        if draft.placed.config.initialized {
            wanted.is_promotion_settled = self.promote(draft);
            self.hear_petitions(draft);
            self.drop_broken(draft);
            self.end_fencing(draft);
            if !draft.placed.object.is_condemned() {
                self.keep_copies(draft);
            }
            self.follow_live_move(draft);
            self.drop_visitors(draft);
            self.catch_up(draft);
            self.hold_for_snapshots(draft);
            self.follow_rollback(draft);
        }
        self.choose_host(draft);
        draft.config.set_record(&draft.record);
        self.convert_back(draft);
        self.announce(draft);
    }

    fn announce(&mut self, Draft { placed, record, .. }: &Draft) {
        let Some(old) = placed.record.as_ref().filter(|old| *old != record) else { return };
        tracing::info!(volume = placed.config.volume_name, "the record is to be {record:?}");
        let joined = record.members.iter().filter(|member| old.member(&member.node).is_none());
        for node in old.members.iter().chain(joined).map(|member| &member.node) {
            let standing = |it: &Record| it.member(node).map_or(Standing::Diskless, |member| member.standing);
            let (reason, what) = match (standing(old), standing(record)) {
                (old, new) if old == new => continue,
                (Standing::Diskless, _) => ("CopyAdded", "is added"),
                (_, Standing::Diskless) => ("CopyRemoved", "is removed"),
                (_, Standing::InSync) => ("CopyInSync", "is in sync"),
                (_, Standing::Stale) => ("CopyStale", "is left out until it has caught up"),
                (_, Standing::Syncing) => continue,
            };
            self.inform(&placed.object, reason, &format!("the copy on node {node} {what}"));
        }
    }

    /// If the time is not up, the current task runs again when it is.
    fn has_lasted(&mut self, since: Instant, wait: Duration) -> bool {
        if self.now < since + wait {
            self.tasks.repeat(since + wait);
        }
        self.now >= since + wait
    }
}
