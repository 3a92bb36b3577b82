//! What the CSI sidecars would do: claims to volumes to PersistentVolumes and back, and capacity.

mod affinity;
mod capacity;
mod member;
mod persistent;
mod provision;
mod request;
mod steering;

pub(crate) use affinity::moved_volumes;
pub(crate) use capacity::{CAPACITY_NODE_ANNOTATION, CAPACITY_SELECTOR};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelstone_api::AnyVolume;
use keelstone_placement::{bound_to, volume_name};
pub(crate) use persistent::{PERSISTENT_VOLUME_FINALIZER, Provisioning, is_doomed, is_ours};

use crate::Controller;
use crate::cluster::{Key, Kind, Object, handle};

pub(crate) fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    bound_to(claim).is_some()
}

impl Controller {
    /// The volume that a claim is bound to or that is made for it, as it is about to be.
    pub(crate) fn volume_of(&self, claim: &PersistentVolumeClaim) -> Option<&Object> {
        let bound = bound_to(claim).and_then(|name| self.cache.get::<PersistentVolume>("", name));
        let name = bound.map_or_else(|| Some(volume_name(claim)), |it| handle(&it).map(String::from))?;
        Key::of_volume(&name).iter().find_map(|key| self.latest(key))
    }
}

/// The claim that a placed volume serves.
pub(crate) fn claim_key(volume: AnyVolume) -> Option<Key> {
    let (namespace, name) = volume.config()?.claim.split_once('/')?;
    Some(Key::new(Kind::Claim, namespace, name))
}
