//! A volume's life, for both kinds. Only this module writes `spec.config`.

mod create;
mod edit;
mod orders;
mod relocate;
mod removal;
mod settings;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use create::Origin;
use edit::Editable;
pub(crate) use edit::set_finalizer;
use k8s_openapi::api::core::v1::PersistentVolume;
use keelstone_api::{AnyVolume, Backing, CLAIM_UID_ANNOTATION, VolumeConfig, VolumeRequest};
use keelstone_model::{
    Content, CopyState, Home, Invalid, NodeName, Problem, Session, Uuid, Version, VolumeOrder, VolumeReport,
};
use tracing::Span;

use crate::Controller;
use crate::claims::{Provisioning, is_doomed};
use crate::cluster::{Key, Kind, Object, Watched};
use crate::fleet::Presence;

/// What is kept in memory about an object.
#[derive(Default)]
pub(crate) struct Notes {
    /// The root of a volume's trace, open until the volume is Ready.
    pub trace: Option<Span>,
    /// Since when it has been waiting, for waits that matter only once they are long.
    pub waiting_since: Option<Instant>,
    pub usage_written: Option<Instant>,
    /// For a pod: its volumes are being placed again.
    pub is_moving: bool,
    /// For a claim: where steering has sent it, and why.
    pub steered: Option<(NodeName, String)>,
    /// For a disk: its last order.
    pub claim_sent: Option<(Version, Instant)>,
    /// For a volume: its recent orders.
    sent: Vec<(Uuid, Version, Session, Instant)>,
}

/// A volume that has its node, with all that is known about it.
pub(crate) struct Placed {
    pub object: Object,
    pub config: VolumeConfig,
    pub node: NodeName,
    pub order: VolumeOrder,
    pub presence: Presence,
    /// Only from a live agent.
    pub report: Option<VolumeReport>,
    pub persistent_volumes: Vec<Arc<PersistentVolume>>,
}

impl Placed {
    /// The agent holds a later order than the object does, as after etcd was restored.
    pub fn is_diverged(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.version > Some(self.order.version))
    }

    /// The report, if it answers the current order.
    pub fn answer(&self) -> Option<&VolumeReport> {
        self.report.as_ref().filter(|report| report.version == Some(self.order.version))
    }

    /// The copy that the agent has made, before the volume is initialized.
    pub fn new_copy(&self) -> Option<Uuid> {
        self.answer().filter(|report| report.state == CopyState::Ready && !self.config.initialized)?.copy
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
        let Some(config) = object.volume().and_then(AnyVolume::config) else { return Ok(None) };
        let foreign = |why: Invalid| {
            Invalid(format!(
                "spec.config was not written by the controller for this volume ({why}); create the volume without it"
            ))
        };
        let (node, order) = config.order().map_err(foreign)?;
        let key = object.key();
        if order.name.as_str() != key.name || matches!(order.home, Home::Disk(_)) != (key.kind == Kind::DiskVolume) {
            return Err(foreign(Invalid(format!("it describes {}", order.name))));
        }
        Ok(Some(Placed {
            object: object.clone(),
            config: config.clone(),
            presence: self.fleet.presence(&node).unwrap_or(Presence::Unknown),
            report: self.fleet.live(&node).and_then(|mirror| mirror.volume(order.id)).cloned(),
            persistent_volumes: self.cache.all_naming(&Key::global(Kind::Volume, &key.name)),
            node,
            order,
        }))
    }

    fn tend(&mut self, volume: AnyVolume, placed: &Placed, with_usage: bool) {
        let request = volume.request().and_then(|request| unchanged(request, placed));
        if !placed.is_diverged() {
            self.deliver(placed);
            self.label_nodes(placed);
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
        &self,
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
        wanted.follow(&placed.node, placed.order.home);
        let bound = placed.persistent_volumes.iter().find_map(|it| it.spec.as_ref()?.claim_ref.as_ref());
        if let Some((namespace, name)) = bound.and_then(|claim| claim.namespace.as_ref().zip(claim.name.as_ref())) {
            wanted.claim = format!("{namespace}/{name}");
        }
        // A version is raised only in sight of the agent's, or it might come to equal a diverged one.
        if placed.presence != Presence::Live || placed.is_diverged() {
            return wanted;
        }

        let mut config = placed.config.clone();
        config.delete |= wanted.delete;
        if let Some(request) = request {
            (config.host_mount, config.claim) = (request.host_mount.clone(), request.claim.clone());
            config.set_limits(request.limits);
        }
        if is_dropped {
            config.host_mount = None;
        }
        if let Some(copy) = placed.new_copy().filter(|_| step == Provisioning::Done && !config.delete && !is_dropped) {
            (config.ready_to_initialize, config.initialized) = (true, true);
            config.replicas.iter_mut().for_each(|replica| replica.copy_id = copy.to_string());
        }
        config.vacated.take_if(|_| self.has_vacated(&placed.config));
        config.stop = (config.stop && self.is_being_relocated(volume)) || self.is_stopped(volume);
        wanted.set_config(config);
        wanted
    }
}

/// Refuses changes that would need the data to be changed.
fn unchanged(request: VolumeRequest, placed: &Placed) -> Result<VolumeRequest, Invalid> {
    let order = &placed.order;
    let (is_elsewhere, is_resized) = match (request.backing, order.home) {
        (Backing::Pool(class), home) => {
            (class.is_some_and(|class| Home::Pool(class) != home), request.size.whole_extents() != order.size)
        }
        (Backing::Disk(_), _) => (false, request.size > order.size),
    };
    let changes = [
        ("spec.requiredCapacityBytes", is_resized, "changing a volume's size"),
        ("spec.poolName", is_elsewhere, "moving a volume to another pool"),
        ("spec.thin", request.thin != order.thin, "converting a volume"),
    ];
    match changes.into_iter().find(|&(_, is_changed, _)| is_changed) {
        Some((field, _, change)) => {
            Err(Invalid(format!("{field}: this release does not support {change}; change it back")))
        }
        None => Ok(request),
    }
}
