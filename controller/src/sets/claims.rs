//! A planned member's claims: making them, and keeping them and their volumes labelled.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use keelstone_api::{SELECTED_NODE_ANNOTATION, VolumeSet, label};
use keelstone_placement::{Member, MemberClaim};
use kube::ResourceExt;

use super::Standing;
use crate::Controller;
use crate::cluster::Watched;

impl Controller {
    pub(super) fn provide_claims(&mut self, set: &VolumeSet, standing: &Standing) {
        let member = standing.member;
        if member.conflict.is_some() || member.status.failed {
            return;
        }
        for (wanted, volume) in member.claims.iter().zip(&standing.volumes) {
            let Some(claim) = self.claim_in(set, &wanted.name) else {
                self.create(new_claim(set, member, wanted));
                continue;
            };
            if claim.metadata.deletion_timestamp.is_none() {
                self.update(&*claim, |claim| mark(claim, member));
            }
            match volume {
                Some(placed) => self.set_unit(placed, &member.profile),
                None => self.wake(claim.key()),
            }
        }
    }
}

fn mark(claim: &mut PersistentVolumeClaim, member: &Member) {
    claim.labels_mut().retain(|key, _| !label::ALL.contains(&key.as_str()));
    claim.labels_mut().extend(member.profile.labels.clone());
    claim
        .annotations_mut()
        .extend(member.status.nodes.first().map(|node| (SELECTED_NODE_ANNOTATION.into(), node.clone())));
}

/// It has no owner, so that it outlives the set.
fn new_claim(set: &VolumeSet, member: &Member, wanted: &MemberClaim) -> PersistentVolumeClaim {
    let requests = Some([("storage".into(), Quantity(wanted.requested.to_quantity()))].into());
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        resources: Some(VolumeResourceRequirements { requests, limits: None }),
        storage_class_name: Some(wanted.wish.class.name_any()),
        volume_mode: Some(if wanted.wish.filesystem.is_some() { "Filesystem" } else { "Block" }.into()),
        ..Default::default()
    };
    let mut claim = PersistentVolumeClaim { spec: Some(spec), ..Default::default() };
    (claim.metadata.namespace, claim.metadata.name) = (set.namespace(), Some(wanted.name.clone()));
    mark(&mut claim, member);
    claim
}
