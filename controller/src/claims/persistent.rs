//! PersistentVolumes: making one once the agent has the copy, and deleting it once the data is gone.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use keelstone_api::{AnyVolume, ClassParameters, Handle, PERSISTENT_VOLUME_FINALIZER, PROVISIONED_BY_ANNOTATION};
use keelstone_model::{Content, DRIVER, Invalid};
use keelstone_placement::bound_to;
use kube::ResourceExt;

use super::affinity::topologies;
use super::{attributes_name, claim_key, is_doomed, listed};
use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched, handle};
use crate::volumes::{Placed, set_finalizer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provisioning {
    Waiting,
    /// The PersistentVolume is being written.
    Writing,
    /// The PersistentVolume exists, so the volume may be initialized.
    Done,
    /// Its claim, its node, its disk or its room is gone. A claim that is still there gets another volume.
    Abandoned,
}

pub(crate) fn is_ours(volume: &PersistentVolume) -> bool {
    handle(volume).is_some()
        && volume.annotations().get(PROVISIONED_BY_ANNOTATION).is_some_and(|driver| driver == DRIVER)
}

fn deletes(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
}

fn phase(volume: &PersistentVolume) -> Option<&str> {
    volume.status.as_ref()?.phase.as_deref()
}

/// Its claim is gone and its policy is Delete. A user who has cleared `claimRef` means to keep it.
pub(super) fn is_released(volume: &PersistentVolume) -> bool {
    let has_had_claim = volume.spec.as_ref().is_some_and(|it| it.claim_ref.as_ref().is_some_and(|it| it.uid.is_some()));
    is_ours(volume) && deletes(volume) && phase(volume) == Some("Released") && has_had_claim
}

impl Controller {
    /// The step between a claim's volume being placed and being initialized.
    pub(crate) fn provide(&mut self, volume: AnyVolume, placed: &Placed, claim_uid: &str) -> Provisioning {
        if !placed.persistent_volumes.is_empty() {
            return Provisioning::Done;
        }
        if self.await_write(&Key::global(Kind::PersistentVolume, volume.name())) {
            return Provisioning::Writing;
        }
        let claim =
            claim_key(volume).and_then(|key| self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name));
        let is_wanted = |claim: &PersistentVolumeClaim| {
            claim.uid().as_deref() == Some(claim_uid)
                && claim.metadata.deletion_timestamp.is_none()
                && bound_to(claim).is_none_or(|name| name == volume.name())
        };
        let Some(claim) = claim.filter(|claim| is_wanted(claim) && !self.is_beyond_reach(placed)) else {
            return Provisioning::Abandoned;
        };
        if placed.parts().iter().any(|part| part.answer().is_some_and(|report| self.is_crowded_out(part, report))) {
            return Provisioning::Abandoned;
        }
        // A write to the volume that is still in flight may be its deletion.
        let is_leaving = volume.metadata().deletion_timestamp.is_some();
        if placed.is_made() && !is_leaving && !self.await_write(&placed.object.key()) {
            // Its settings were resolved when it was placed. Only the class is needed now.
            let gone = || Invalid("its StorageClass is gone; create it again, or delete the claim".into());
            match self.class_of(&claim).ok_or_else(gone).and_then(|class| persistent_volume(&claim, &class, placed)) {
                Ok(persistent) => {
                    self.create(persistent);
                    let message =
                        format!("volume {} is on {}", volume.name(), listed(placed.holders().map(|it| &it.node)));
                    self.inform(&Object::Claim(claim), "ProvisioningSucceeded", &message);
                    return Provisioning::Writing;
                }
                Err(why) => self.refuse(&claim, &why.into()),
            }
        }
        Provisioning::Waiting
    }

    pub(crate) fn reconcile_persistent_volume(&mut self, key: &Key) {
        let Some(volume) = self.cache.get::<PersistentVolume>("", &key.name).filter(|it| is_ours(it)) else { return };
        let object = Object::PersistentVolume(volume.clone());
        let is_leaving = volume.metadata.deletion_timestamp.is_some();
        let backing = handle(&volume).and_then(|name| self.cache.volume(name));
        let placed = backing.and_then(|backing| self.placed(backing).ok().flatten());
        if !self.tend_recycle_bin(&volume, placed.as_ref()) {
            return;
        }
        // If another PersistentVolume names the same data, that one decides its fate.
        let is_spent = placed.as_ref().is_none_or(|it| it.persistent_volumes.len() > 1 || self.is_destroyed(it));
        let is_finished = is_doomed(&volume) && is_spent;
        if is_finished && !is_leaving {
            return self.delete(&object);
        }
        let has_claim = volume.spec.as_ref().is_some_and(|spec| spec.claim_ref.is_some());
        let wanted = deletes(&volume) && !is_finished && (has_claim || !is_leaving);
        // A finalizer cannot be added to an object that is being deleted.
        if !wanted || !is_leaving {
            self.update(&*volume, |volume| set_finalizer(&mut volume.metadata, PERSISTENT_VOLUME_FINALIZER, wanted));
        }
    }

    /// Puts a volume's trouble on the object that its user is looking at.
    pub(crate) fn pass_on_warning(&mut self, placed: &Placed, reason: &str, message: &str) {
        for volume in placed.persistent_volumes.iter().filter(|volume| is_doomed(volume)) {
            self.warn(&Object::PersistentVolume(volume.clone()), "VolumeFailedDelete", message);
        }
        let claim = placed.object.volume().and_then(claim_key).and_then(|key| self.cache.object(&key)).cloned();
        if let Some(claim) = claim.filter(|_| !placed.order.delete) {
            self.warn(
                &claim,
                if placed.persistent_volumes.is_empty() { "ProvisioningFailed" } else { reason },
                message,
            );
        }
    }
}

fn persistent_volume(
    claim: &Arc<PersistentVolumeClaim>,
    class: &StorageClass,
    placed: &Placed,
) -> Result<PersistentVolume, Invalid> {
    let ClassParameters { filesystem, retain_for, .. } =
        ClassParameters::parse(&class.parameters.clone().unwrap_or_default())?;
    // A restore or a clone keeps its source's filesystem, whatever its class says.
    let filesystem = if let Some(Content::Formatted(kind)) = placed.report.as_ref().map(|it| it.content) {
        kind
    } else {
        filesystem
    };
    let request = placed.object.volume().map(AnyVolume::request).transpose()?;
    let is_bound_to_nodes = request.as_ref().is_none_or(|request| !request.remote_access);
    let secret = request.and_then(|request| request.secret);
    let attributes = attributes_name(claim).map(Into::into);
    let reference = Object::Claim(claim.clone()).reference();
    let (name, claim) = (placed.order.name.as_str(), claim.spec.clone().unwrap_or_default());
    let handle = Handle {
        name,
        filesystem: (claim.volume_mode.as_deref() != Some("Block")).then_some(filesystem),
        secret: secret.as_deref(),
        topologies: is_bound_to_nodes.then(|| topologies(placed)),
        retain_for,
    };
    let spec = PersistentVolumeSpec {
        access_modes: claim.access_modes,
        capacity: Some([("storage".into(), Quantity(placed.order.usable().to_quantity()))].into()),
        // With the claim's UID, Kubernetes binds at once.
        claim_ref: Some(reference),
        mount_options: class.mount_options.clone(),
        persistent_volume_reclaim_policy: class.reclaim_policy.clone().or(Some("Delete".into())),
        storage_class_name: Some(class.key().name),
        volume_mode: claim.volume_mode,
        volume_attributes_class_name: attributes,
        ..Default::default()
    };
    let mut volume = handle.persistent_volume(spec);
    let deletes = deletes(&volume);
    set_finalizer(&mut volume.metadata, PERSISTENT_VOLUME_FINALIZER, deletes);
    Ok(volume)
}
