//! When a volume's object may go. Its going never destroys anything.

use keelstone_api::AnyVolume;
use keelstone_model::{Content, CopyState, VolumeReport};

use super::{Editable, Placed};
use crate::Controller;
use crate::cluster::{Key, Kind, Object};
use crate::fleet::Presence;

impl Controller {
    /// The data is destroyed, or is beyond reach for good. If that turns up again it is reported as unknown.
    pub(crate) fn is_destroyed(&self, placed: &Placed) -> bool {
        let is_ordered = placed.object.volume().is_some_and(AnyVolume::delete);
        let is_disk_forgotten = || {
            let disk = &placed.config.local_disk_name;
            !disk.is_empty() && self.cache.object(&Key::global(Kind::Disk, disk)).is_none()
        };
        let is_confirmed = placed.order.delete
            && placed.answer().is_some_and(|report| {
                report.state == CopyState::Deleted || (report.state == CopyState::Missing && is_disk_forgotten())
            });
        is_ordered && (is_confirmed || self.has_departed(&placed.node)) && self.has_vacated(&placed.config)
    }

    /// It was never initialized, and its agent agrees that it was never used: after a restore of etcd it may have been.
    pub(super) fn is_empty(&self, placed: &Placed) -> bool {
        let is_unused = |report: &VolumeReport| report.content == Content::Unused && report.state != CopyState::Missing;
        !placed.config.initialized && (placed.answer().is_some_and(is_unused) || self.has_departed(&placed.node))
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
