//! A volume's life, for both kinds.

mod create;
mod edit;
mod growth;
mod moving;
mod orders;
mod rehome;
mod relocate;
mod removal;
mod settings;
mod sources;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use create::Origin;
pub(crate) use edit::{Editable, set_finalizer};
use k8s_openapi::api::core::v1::PersistentVolume;
use keelstone_api::{AnyVolume, Backing, CLAIM_UID_ANNOTATION, FORGOTTEN_ANNOTATION, VolumeConfig, VolumeRequest};
use keelstone_model::{
    Content, CopyState, Home, Invalid, NodeName, Problem, Record, Session, Uuid, Version, VolumeOrder, VolumeReport,
};
pub(crate) use sources::{CLONE_ANNOTATION, source_snapshot};
use tracing::Span;

use crate::Controller;
use crate::claims::{Provisioning, is_doomed};
use crate::cluster::{Key, Kind, Object, Watched};
use crate::fleet::Presence;
use crate::replication::MirrorNotes;

/// What is kept in memory about an object.
#[derive(Default)]
pub(crate) struct Notes {
    /// The root of a volume's trace, open until the volume is Ready.
    pub trace: Option<Span>,
    /// Since when it has been waiting, for waits that matter only once they are long.
    pub waiting_since: Option<Instant>,
    pub usage_written: Option<Instant>,
    /// For a volume: since when its node has been gone.
    pub departed_since: Option<Instant>,
    /// For a pod: its volumes are being placed again.
    pub is_moving: bool,
    /// For a claim: where steering has sent it, and why.
    pub steered: Option<(NodeName, String)>,
    /// For a claim: it had no pod when it was steered, so none is waited for.
    pub is_steered_alone: bool,
    /// For a disk or a LocalStorageNode: its last order.
    pub claim_sent: Option<(Version, Instant)>,
    pub mirror: Option<Box<MirrorNotes>>,
    /// For a volume: its recent orders.
    sent: Vec<(Uuid, Version, Session, Instant)>,
}

/// A volume or snapshot that has its node, with all that is known about it.
///
/// For a mirrored volume, the node is that of its best copy in sync.
#[derive(Clone)]
pub(crate) struct Placed {
    pub object: Object,
    pub config: VolumeConfig,
    pub node: NodeName,
    pub order: VolumeOrder,
    pub presence: Presence,
    /// Only from a live agent.
    pub report: Option<VolumeReport>,
    pub persistent_volumes: Vec<Arc<PersistentVolume>>,
    pub record: Option<Record>,
    /// Each has neither a record nor members of its own.
    pub members: Vec<Placed>,
}

impl Placed {
    /// The agent holds a later order than the object does, as after etcd was restored.
    pub fn is_diverged(&self) -> bool {
        let epoch = self.order.mirror.as_ref().map(|mirror| mirror.record.epoch);
        let is_ahead = |report: &VolumeReport| {
            let fenced = report.mirror.as_ref().and_then(|mirror| mirror.fenced);
            report.version > Some(self.order.version) || epoch.is_some_and(|epoch| fenced > Some(epoch))
        };
        self.parts().iter().filter_map(|part| part.report.as_ref()).any(is_ahead)
    }

    /// The report, if it answers the current order.
    pub fn answer(&self) -> Option<&VolumeReport> {
        self.report.as_ref().filter(|report| report.version == Some(self.order.version))
    }

    /// The copy that the agent has made, before the volume is initialized.
    pub fn new_copy(&self) -> Option<Uuid> {
        // A clone is cut at its source's size, and grown after that.
        let is_whole =
            |it: &&VolumeReport| it.state == CopyState::Ready && (self.order.snapshot || it.size >= self.order.size);
        self.answer().filter(is_whole).filter(|_| !self.config.initialized)?.copy
    }

    /// Every copy has been made, and the volume is not initialized yet.
    pub fn is_made(&self) -> bool {
        self.parts().iter().all(|part| part.new_copy().is_some())
    }

    fn initialize(&self, config: &mut VolumeConfig) {
        (config.ready_to_initialize, config.initialized) = (true, true);
        for (part, replica) in self.parts().iter().zip(&mut config.replicas) {
            replica.copy_id = part.new_copy().unwrap_or_default().to_string();
        }
    }

    /// Its agent cannot be heard, or cannot find it.
    pub fn is_unreachable(&self) -> bool {
        let is_gone = |report: &VolumeReport| matches!(report.state, CopyState::Lost | CopyState::Missing);
        self.presence == Presence::Offline || self.report.as_ref().is_some_and(is_gone)
    }

    pub fn is_forgotten(&self) -> bool {
        self.is_unreachable() && self.object.annotation(FORGOTTEN_ANNOTATION).is_some()
    }

    /// A version is raised only in sight of the agent's, or it might come to equal a diverged one.
    ///
    /// A mirror has to move on without members that are away, so the sight of one must do.
    pub fn can_be_ordered(&self) -> bool {
        self.parts().iter().any(|part| part.presence == Presence::Live) && !self.is_held_back()
    }

    /// It has diverged, and so gets no orders.
    ///
    /// A mirror that was never initialized is not held back by a destroyed copy, or its others could not be deleted.
    fn is_held_back(&self) -> bool {
        let is_unmade_mirror = self.record.is_some() && !self.config.initialized;
        self.parts().iter().any(|part| part.is_diverged() && !(is_unmade_mirror && part.is_revenant()))
    }

    /// Why nothing can be done with its data just now.
    pub fn obstacle(&self) -> Option<Problem> {
        let name = &self.order.name;
        let why = match &self.report {
            _ if self.object.is_condemned() => "is being deleted".into(),
            _ if self.presence != Presence::Live => format!("is on node {}, whose agent does not answer", self.node),
            _ if self.is_diverged() => "has diverged from its node".into(),
            Some(report) if report.state == CopyState::Ready && self.config.initialized => return None,
            Some(VolumeReport { problem: Some(problem), .. }) => format!("is not ready: {problem}"),
            _ => "is not ready yet".into(),
        };
        Some(Problem::new(
            "SourceUnavailable",
            format!("{} {name} {why}", if self.order.snapshot { "snapshot" } else { "volume" }),
        ))
    }
}

impl Controller {
    /// `with_usage` comes from the budget, and lets a change of usage alone be written.
    pub(crate) fn reconcile_volume(&mut self, key: &Key, with_usage: bool) {
        let Some(object) = self.cache.object(key).cloned() else {
            if !self.await_write(key) {
                self.notes.remove(key);
            }
            return;
        };
        let Some(volume) = object.volume() else { return };
        let trace = self.notes.get(key).and_then(|notes| notes.trace.clone());
        let _trace = trace.map(Span::entered);
        match self.placed(&object) {
            Ok(Some(placed)) => self.tend(volume, &placed, with_usage),
            unplaced if volume.delete() || volume.metadata().deletion_timestamp.is_some() => {
                if unplaced.is_ok() || volume.metadata().deletion_timestamp.is_some() {
                    self.remove_volume(&object);
                }
            }
            Ok(None) => self.place_volume(&object, volume),
            Err(why) => self.show_unplaced(&object, &Problem::new("InvalidSpec", why)),
        }
    }

    pub(crate) fn placed(&self, object: &Object) -> Result<Option<Placed>, Invalid> {
        let Some(config) = object.config() else { return Ok(None) };
        let foreign = |why: Invalid| {
            Invalid(format!(
                "spec.config was not written by the controller for this volume ({why}); create the volume without it"
            ))
        };
        let (node, order) = config.order().map_err(foreign)?;
        let key = object.key();
        let kinds = (key.kind == Kind::DiskVolume, key.kind == Kind::Snapshot);
        if order.name.as_str() != key.name || (matches!(order.home, Home::Disk(_)), order.snapshot) != kinds {
            return Err(foreign(Invalid(format!("it describes {}", order.name))));
        }
        let placed = self.placed_on(object, config, node, order);
        let has_parts = config.mirror.is_some() || config.replicas.len() > 1;
        if has_parts { self.placed_mirror(placed).map(Some).map_err(foreign) } else { Ok(Some(placed)) }
    }

    pub(crate) fn placed_on(
        &self,
        object: &Object,
        config: &VolumeConfig,
        node: NodeName,
        order: VolumeOrder,
    ) -> Placed {
        Placed {
            object: object.clone(),
            config: config.clone(),
            presence: self.fleet.presence(&node).unwrap_or(Presence::Unknown),
            report: self.fleet.live(&node).and_then(|reported| reported.volume(order.id)).cloned(),
            persistent_volumes: if order.snapshot {
                Vec::new()
            } else {
                self.cache.all_naming(&Key::global(Kind::Volume, order.name.as_str()))
            },
            node,
            order,
            record: None,
            members: Vec::new(),
        }
    }

    /// The placed volume of this name, as somebody typed it.
    pub(crate) fn placed_volume(&self, name: &str) -> Option<Placed> {
        self.placed(self.cache.volume(&Key::typed(Kind::Volume, name).name)?).ok()?
    }

    pub(crate) fn placed_snapshot(&self, name: &str) -> Option<Placed> {
        self.placed(self.cache.object(&Key::typed(Kind::Snapshot, name))?).ok()?
    }

    fn tend(&mut self, volume: AnyVolume, placed: &Placed, with_usage: bool) {
        let request = volume.request().and_then(|request| unchanged(request, placed));
        if let Some(config) = self.rehomed(placed) {
            return self.follow_disks(volume, placed, config);
        }
        if !placed.is_held_back() {
            self.deliver(placed);
            self.label_nodes(placed);
        }
        if let Ok(request) = &request {
            self.cut_for_clone(placed, request);
        }
        if volume.request().is_ok_and(|request| request.deletes_lost) {
            self.give_up_if_lost(placed);
        }
        if self.is_destroyed(placed) {
            placed.persistent_volumes.iter().for_each(|it| self.wake(it.key()));
        }
        if self.is_ready_to_go(volume, placed) {
            return self.remove_volume(&placed.object);
        }
        let provisioning = match volume.annotation(CLAIM_UID_ANNOTATION) {
            Some(claim_uid) if !placed.config.initialized && !volume.delete() => {
                self.provide(volume, placed, claim_uid)
            }
            _ => Provisioning::Done,
        };
        let wanted = self.wanted(volume, placed, request.as_ref().ok(), provisioning);
        if self.edit_volume(&placed.object, wanted) {
            self.show_placed(placed, request.err(), with_usage);
        }
    }

    fn wanted(
        &mut self,
        volume: AnyVolume,
        placed: &Placed,
        request: Option<&VolumeRequest>,
        step: Provisioning,
    ) -> Editable {
        let mut wanted = Editable::of(volume);
        let is_doomed = matches!(placed.persistent_volumes.as_slice(), [only] if is_doomed(only));
        let is_dropped = volume.metadata().deletion_timestamp.is_some() && placed.persistent_volumes.is_empty();
        let is_abandoned = step == Provisioning::Abandoned || (is_dropped && step != Provisioning::Writing);
        wanted.delete |= is_doomed || (is_abandoned && self.is_empty(placed));
        wanted.held |= volume.metadata().deletion_timestamp.is_none();
        wanted.was_used |= placed.report.as_ref().is_some_and(|report| report.content != Content::Unused);
        wanted.follow(placed.order.home);
        let bound = placed.persistent_volumes.iter().find_map(|it| it.spec.as_ref()?.claim_ref.as_ref());
        if let Some((namespace, name)) = bound.and_then(|claim| claim.namespace.as_ref().zip(claim.name.as_ref())) {
            wanted.claim = format!("{namespace}/{name}");
        }
        // One copy that is there says nothing of the others that a deletion waits for.
        let awaits_others = wanted.delete && (placed.record.is_some() || !placed.config.retired.is_empty());
        wanted.is_back =
            !awaits_others && placed.report.as_ref().is_some_and(|report| report.state == CopyState::Ready);
        let mut config = placed.config.clone();
        if !placed.can_be_ordered() {
            // With its source gone for good, a move's other end still has to be seen to.
            if self.has_departed(&placed.node) && config.incoming.is_some() {
                self.end_move(placed, &mut config);
                wanted.set_config(config);
            }
            return wanted;
        }

        let is_ending = wanted.delete && placed.record.is_some();
        config.delete |= wanted.delete && self.may_destroy(placed);
        if let Some(request) = request {
            (config.host_mount, config.claim) = (request.host_mount.clone(), request.claim.clone());
            config.set_limits(request.limits);
            if self.growth_obstacle(placed, request.size).is_none() {
                config.required_capacity_bytes = placed.grown_to(request.size).to_api();
            }
        }
        if is_dropped || is_ending {
            config.host_mount = None;
        }
        if placed.is_made() && step == Provisioning::Done && !config.delete && !is_dropped {
            placed.initialize(&mut config);
        }
        // Another logical volume may come to have the old name. A whole disk's label can be lost with the ledger.
        config.adopt.take_if(|_| config.disk_id.is_empty() && placed.obstacle().is_none());
        config.vacated.take_if(|_| self.has_vacated(placed));
        config.stop = (config.stop && self.is_being_relocated(volume)) || self.is_stopped(volume) || is_ending;
        self.follow_source(placed, &mut config);
        self.follow_move(placed, &mut config);
        self.follow_mirror(placed, request, &mut config, &mut wanted);
        wanted.set_config(config);
        wanted
    }
}

/// Refuses changes that would need the data to be changed.
fn unchanged(request: VolumeRequest, placed: &Placed) -> Result<VolumeRequest, Invalid> {
    let order = &placed.order;
    let is_elsewhere = matches!(request.backing, Backing::Pool(Some(class)) if Home::Pool(class) != order.home);
    let is_smaller = matches!(order.home, Home::Pool(_)) && request.stored_size().whole_extents() < order.size;
    let changes = [
        ("spec.requiredCapacityBytes", is_smaller, "a volume cannot shrink"),
        ("spec.poolName", is_elsewhere, "a volume cannot change its pool, though a clone of it can"),
        ("spec.thin", request.thin != order.thin, "a volume cannot be converted, though a clone of it can"),
        ("spec.volumeEncrypt", request.secret.is_some() != order.encrypted, "encryption cannot be turned on or off"),
    ];
    if request.copies > 1 && !request.convertible && !placed.config.convertible {
        let why = "the volume is not convertible; set spec.convertible, or change it back";
        return Err(Invalid(format!("spec.replicaNumber: {why}")));
    }
    match changes.into_iter().find(|&(_, is_changed, _)| is_changed) {
        Some((field, _, why)) => Err(Invalid(format!("{field}: {why}; change it back"))),
        None => Ok(request),
    }
}
