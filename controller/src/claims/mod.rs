//! What the CSI sidecars would do: claims to volumes to PersistentVolumes and back, and capacity.

mod affinity;
mod attributes;
mod capacity;
mod lost;
mod member;
mod persistent;
mod provision;
mod recycle;
mod request;
mod resize;
mod resize_policy;
mod sources;
mod steering;

pub(crate) use affinity::moved_volumes;
pub(crate) use capacity::{CAPACITY_NODE_ANNOTATION, CAPACITY_SELECTOR};
use std::sync::Arc;

pub(crate) use attributes::attributes_name;
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimCondition, PersistentVolumeClaimStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelstone_api::AnyVolume;
use keelstone_model::NodeName;
use keelstone_placement::{bound_to, volume_name};
pub(crate) use lost::Rebuilding;
pub(crate) use persistent::{Provisioning, is_ours};
pub(crate) use provision::is_scheduler;
pub(crate) use recycle::is_doomed;
pub(crate) use sources::{CLONING_FINALIZER, RESTORING_FINALIZER, source_key};

use kube::ResourceExt;

use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched, handle};
use crate::volumes::Placed;

pub(crate) fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    bound_to(claim).is_some()
}

/// A claim, its PersistentVolume and its volume, each naming the next.
pub(crate) struct Bound {
    claim: Arc<PersistentVolumeClaim>,
    persistent: Arc<PersistentVolume>,
    placed: Placed,
}

pub(crate) fn bound_claim(volume: &PersistentVolume) -> Option<Key> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    Some(Key::new(Kind::Claim, claim.namespace.as_ref()?, claim.name.as_ref()?))
}

/// "node a", or "nodes a, b".
pub(crate) fn listed<'a>(nodes: impl Iterator<Item = &'a NodeName>) -> String {
    let names: Vec<&str> = nodes.map(NodeName::as_str).collect();
    format!("node{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
}

/// Replaces the claim's conditions of the kinds in `ours` by `wanted`, each a kind and a message.
fn set_conditions(status: &mut PersistentVolumeClaimStatus, ours: &[&str], wanted: &[(&str, &str)], now: &Time) {
    let mut all = status.conditions.take().unwrap_or_default();
    let is = |it: &PersistentVolumeClaimCondition, &(kind, message): &(&str, &str)| {
        it.type_ == kind && it.message.as_deref().unwrap_or_default() == message
    };
    all.retain(|it| !ours.contains(&it.type_.as_str()) || wanted.iter().any(|wanted| is(it, wanted)));
    for wanted @ &(kind, message) in wanted {
        if !all.iter().any(|it| is(it, wanted)) {
            let (message, last_transition_time) = ((!message.is_empty()).then(|| message.into()), Some(now.clone()));
            all.push(PersistentVolumeClaimCondition {
                type_: kind.into(),
                status: "True".into(),
                message,
                last_transition_time,
                ..Default::default()
            });
        }
    }
    status.conditions = (!all.is_empty()).then_some(all);
}

impl Controller {
    fn bound(&self, claim: &Arc<PersistentVolumeClaim>) -> Option<Bound> {
        let persistent = self.cache.get::<PersistentVolume>("", bound_to(claim)?)?;
        (persistent.spec.as_ref()?.claim_ref.as_ref()?.uid == claim.uid()).then_some(())?;
        Some(Bound { placed: self.placed_volume(handle(&persistent)?)?, claim: claim.clone(), persistent })
    }

    /// Kubernetes accepts changes to a bound claim and leaves them to us. One write at a time is made for it.
    fn tend_bound_claim(&mut self, claim: &Arc<PersistentVolumeClaim>) {
        let Some(bound) = self.bound(claim) else { return };
        let keys = [bound.claim.key(), bound.persistent.key(), bound.placed.object.key()];
        for step in [Self::protect_claim, Self::resize, Self::modify, Self::follow_resize_policy] {
            if !keys.iter().any(|key| self.await_write(key)) {
                step(self, &bound);
            }
        }
    }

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
