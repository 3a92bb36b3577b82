//! The claims of a set's members, as objects.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use keelstone_api::{MEMBER_ANNOTATION, SELECTED_NODE_ANNOTATION, VolumeSet, label};
use kube::ResourceExt;

use super::{Member, MemberClaim};

fn membership(claim: &PersistentVolumeClaim, set: &VolumeSet) -> String {
    format!("{}/{}", set.uid().unwrap_or_default(), claim.name_any())
}

/// Whether this very set has made or adopted this very claim, and nobody has taken its label off since.
pub fn was_member_of(claim: &PersistentVolumeClaim, set: &VolumeSet) -> bool {
    claim.metadata.namespace == set.metadata.namespace
        && claim.labels().get(label::SET) == set.metadata.name.as_ref()
        && claim.annotations().get(MEMBER_ANNOTATION) == Some(&membership(claim, set))
}

impl Member {
    /// Gives a claim this member's labels and first node.
    pub fn mark(&self, set: &VolumeSet, claim: &mut PersistentVolumeClaim) {
        claim.labels_mut().retain(|key, _| !label::ALL.contains(&key.as_str()));
        claim.labels_mut().extend(self.profile.labels.clone());
        let selected = self.status.nodes.first().map(|node| (SELECTED_NODE_ANNOTATION.into(), node.clone()));
        let member_of = (MEMBER_ANNOTATION.into(), membership(claim, set));
        claim.annotations_mut().extend(selected.into_iter().chain([member_of]));
    }

    /// It has no owner, so that it outlives the set.
    pub fn new_claim(&self, set: &VolumeSet, wanted: &MemberClaim) -> PersistentVolumeClaim {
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
        self.mark(set, &mut claim);
        claim
    }
}
