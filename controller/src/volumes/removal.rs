//! When a volume's object may go. Its going never destroys anything.

use keelstone_api::AnyVolume;
use keelstone_model::{Content, CopyState, VolumeReport};

use super::{Editable, Placed};
use crate::Controller;
use crate::cluster::{Key, Kind, Object};
use crate::fleet::Presence;

impl Controller {
    /// Its node has left the cluster, or its disk is missing and has had its LocalDisk deleted.
    pub(crate) fn is_beyond_reach(&self, placed: &Placed) -> bool {
        let disk = &placed.config.local_disk_name;
        let is_disk_gone = !disk.is_empty()
            && placed.answer().is_some_and(|report| report.state == CopyState::Missing)
            && self.cache.object(&Key::global(Kind::Disk, disk)).is_none();
        is_disk_gone || self.has_departed(&placed.node)
    }

    /// The data is destroyed, or is beyond reach. If that turns up again it is reported as unknown.
    pub(crate) fn is_destroyed(&self, placed: &Placed) -> bool {
        let is_confirmed = placed.answer().is_some_and(|report| report.state == CopyState::Deleted);
        placed.object.volume().is_some_and(AnyVolume::delete)
            && (is_confirmed || self.is_beyond_reach(placed))
            // An agent that is there must have the order, or it would go on waiting for the disk.
            && (placed.order.delete || placed.presence != Presence::Live)
            && self.has_vacated(&placed.config)
    }

    /// It was never initialized, and its agent agrees that it was never used: after a restore of etcd it may have been.
    pub(super) fn is_empty(&self, placed: &Placed) -> bool {
        let is_unused = |report: &VolumeReport| report.content == Content::Unused && report.state != CopyState::Missing;
        !placed.config.initialized && (placed.answer().is_some_and(is_unused) || self.is_beyond_reach(placed))
    }

    pub(super) fn is_ready_to_go(&self, volume: AnyVolume, placed: &Placed) -> bool {
        // If the agent can be asked, it first takes down a host mount or drops an empty copy: nothing could later.
        let is_tidied = placed.presence == Presence::Offline
            || placed.is_diverged()
            || (placed.config.host_mount.is_none() && placed.answer().is_some() && !self.is_empty(placed));
        let is_let_go = volume.metadata().deletion_timestamp.is_some() && !volume.delete() && is_tidied;
        placed.persistent_volumes.is_empty() && (is_let_go || self.is_destroyed(placed))
    }

    pub(super) fn remove_volume(&mut self, object: &Object) {
        let (Some(volume), name) = (object.volume(), object.key().name) else { return };
        let is_named = self.cache.naming(&Key::global(Kind::Volume, &name)).any(|it| it.key().kind != Kind::Node);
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
