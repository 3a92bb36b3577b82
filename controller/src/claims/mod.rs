//! What the CSI sidecars would do: claims to volumes to PersistentVolumes and back, and capacity.

mod affinity;
mod capacity;
mod persistent;
mod provision;
mod request;
mod steering;

pub(crate) use affinity::moved_volumes;
pub(crate) use capacity::{CAPACITY_NODE_ANNOTATION, CAPACITY_SELECTOR};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::AnyVolume;
use kube::ResourceExt;
pub(crate) use persistent::{PERSISTENT_VOLUME_FINALIZER, Provisioning, is_doomed, is_ours};

use crate::cluster::{Key, Kind};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The name of a claim's volume and PersistentVolume. It makes provisioning safe to repeat.
pub(crate) fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.metadata.uid.as_deref().unwrap_or_default())
}

fn bound_to(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub(crate) fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    bound_to(claim).is_some()
}

pub(crate) fn class_name(claim: &PersistentVolumeClaim) -> &str {
    let annotated = claim.annotations().get("volume.beta.kubernetes.io/storage-class");
    annotated.or(claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_ref())).map_or("", String::as_str)
}

/// The claim that a placed volume serves.
pub(crate) fn claim_key(volume: AnyVolume) -> Option<Key> {
    let (namespace, name) = volume.config()?.claim.split_once('/')?;
    Some(Key::new(Kind::Claim, namespace, name))
}
