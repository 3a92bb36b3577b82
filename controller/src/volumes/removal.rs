//! When a volume's object may go. Its going never destroys anything.

use keelstone_api::{AnyVolume, Backing, FORGOTTEN_ANNOTATION, LocalDisk, VacatedCopy, VolumeRequest};
use keelstone_model::{Bytes, Content, CopyState, Home, NodeName, VolumeReport};
use keelstone_placement::Grant;

use super::{Editable, Placed};
use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched};
use crate::fleet::Presence;

impl Placed {
    /// The agent has destroyed it on a later order: the object is from a restore of etcd, or a deposed leader's write.
    pub(super) fn is_revenant(&self) -> bool {
        self.is_diverged() && self.report.as_ref().is_some_and(|report| report.state == CopyState::Deleted)
    }
}

impl Controller {
    /// Its node has left the cluster or is forgotten, or its disk is missing and has had its LocalDisk deleted.
    pub(crate) fn is_beyond_reach(&self, placed: &Placed) -> bool {
        if !placed.members.is_empty() {
            // It cannot be made without all its copies, and lives on in any that is in sync.
            let mut gone = placed.in_sync().map(|member| self.is_beyond_reach(member));
            return if placed.config.initialized { gone.all(|is_gone| is_gone) } else { gone.any(|is_gone| is_gone) };
        }
        let disk = &placed.config.local_disk_name;
        // The same hardware, found blank, comes back under the same name as another disk.
        let id = self.cache.get::<LocalDisk>("", disk).and_then(|disk| Some(Home::Disk(disk.order()?.id)));
        let is_disk_gone = !disk.is_empty()
            && placed.answer().is_some_and(|report| report.state == CopyState::Missing)
            && id != Some(placed.order.home);
        let is_forgotten = placed.is_forgotten() && (placed.presence != Presence::Live || placed.answer().is_some());
        is_disk_gone || is_forgotten || self.has_departed(&placed.node)
    }

    /// The data is destroyed, or is beyond reach. If that turns up again it is reported as unknown.
    pub(crate) fn is_destroyed(&self, placed: &Placed) -> bool {
        let is_gone = |part: &Placed| {
            let is_confirmed = part.answer().is_some_and(|report| report.state == CopyState::Deleted);
            (is_confirmed || part.is_revenant() || self.is_beyond_reach(part))
                // An agent that is there must have the order, or it would go on waiting for the disk.
                && (part.order.delete || part.is_revenant() || part.presence != Presence::Live)
        };
        let is_forgotten = |copy: &VacatedCopy| {
            placed.object.annotation(FORGOTTEN_ANNOTATION).is_some()
                && copy.hostname.parse().is_ok_and(|node| self.fleet.presence(&node) == Some(Presence::Offline))
        };
        placed.object.is_condemned()
            && placed.parts().iter().all(is_gone)
            && self.has_vacated(placed)
            && placed.config.retired.iter().all(|copy| self.is_done_with(placed, copy) || is_forgotten(copy))
            && (placed.config.incoming.is_none() || placed.is_forgotten())
    }

    /// It was never initialized, and its agent agrees that it was never used: after a restore of etcd it may have been.
    pub(super) fn is_empty(&self, placed: &Placed) -> bool {
        if placed.record.is_some() {
            return placed.members.iter().all(|member| self.is_empty(member));
        }
        // What a restore has put on it is not the only copy of anything.
        let is_unused = |report: &VolumeReport| {
            (report.content == Content::Unused || placed.config.source.is_some()) && report.state != CopyState::Missing
        };
        let was_never_sent =
            placed.config.awaits_source && placed.presence == Presence::Live && placed.report.is_none();
        !placed.config.initialized
            && (placed.answer().is_some_and(is_unused)
                || was_never_sent
                || placed.is_revenant()
                || self.is_beyond_reach(placed))
    }

    pub(super) fn is_ready_to_go(&self, volume: AnyVolume, placed: &Placed) -> bool {
        // If the agent can be asked, it first takes down a host mount or drops an empty copy: nothing could later.
        let is_tidied = placed.presence == Presence::Offline
            || placed.is_diverged()
            || (placed.config.host_mount.is_none()
                && placed.writer().is_none_or(|head| head.presence == Presence::Offline)
                && placed.config.incoming.is_none()
                && placed.answer().is_some()
                && !self.is_empty(placed));
        let is_let_go = volume.metadata().deletion_timestamp.is_some() && !volume.delete() && is_tidied;
        placed.persistent_volumes.is_empty() && (is_let_go || self.is_destroyed(placed))
    }

    /// Gives data that has no object one that orders it destroyed, so that this too is stored before it is sent.
    pub(crate) fn condemn(&mut self, node: &NodeName, report: &VolumeReport) {
        let disks = self.cache.all_on::<LocalDisk>(node);
        let disk = disks.iter().find(|disk| disk.order().is_some_and(|order| Home::Disk(order.id) == report.home));
        let backing = match (report.home, disk.and_then(|disk| disk.spec.disk_attributes.class.parse().ok())) {
            (Home::Pool(class), _) => Backing::Pool(Some(class)),
            (Home::Disk(_), Some(class)) => Backing::Disk(class),
            (Home::Disk(_), None) => return,
        };
        let size = report.size;
        let request = VolumeRequest { thin: report.thin, ..VolumeRequest::new(report.name.clone(), backing, size) };
        let grant = Grant { home: report.home, size, disk: disk.map(|disk| disk.key().name) };
        let mut config = self.first_config(&request, std::slice::from_ref(node), &grant);
        config.version = report.version.map_or(0, |held| Bytes(held.0).to_api().saturating_add(1));
        (config.volume_uid, config.initialized, config.delete) = (report.id.to_string(), true, true);
        config.replicas.iter_mut().for_each(|replica| replica.copy_id = report.copy.unwrap_or_default().to_string());

        let mut wanted = Editable { delete: true, held: true, size: Some(size), ..Editable::default() };
        wanted.set_config(config);
        wanted.follow(report.home);
        tracing::info!("deleting volume {} on node {node}, which has no object and was never mounted", request.name);
        self.create_object(&request, wanted, None);
    }

    pub(super) fn remove_volume(&mut self, object: &Object) {
        let (Some(volume), name) = (object.volume(), object.key().name) else { return };
        let is_named =
            self.cache.naming(&Key::global(Kind::Volume, &name)).any(|it| it.key().kind == Kind::PersistentVolume);
        if volume.config().is_some()
            && (is_named || self.await_write(&Key::global(Kind::PersistentVolume, &name)) || !self.unlabel_nodes(&name))
        {
            return;
        }
        if volume.metadata().deletion_timestamp.is_none() {
            self.delete(object);
        } else {
            self.edit_volume(object, Editable { held: false, ..Editable::of(volume) });
        }
    }
}
