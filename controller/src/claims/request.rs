//! Reading a claim and its class.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use keelstone_api::{Accessibility, Backing, ClassParameters, VolumeRequest, refuse_unsupported};
use keelstone_model::{Bytes, DRIVER, Filesystem, FsKind, Invalid, NodeName, limits};
use keelstone_placement::Selector;
use kube::ResourceExt;

use super::{SELECTED_NODE, class_name, is_bound, volume_name};
use crate::Controller;
use crate::cluster::{Kind, Watched};

/// A claim for one of our classes that can be honoured.
#[derive(Clone)]
pub(super) struct Asked {
    pub claim: Arc<PersistentVolumeClaim>,
    pub class: Arc<StorageClass>,
    pub volume: VolumeRequest,
    /// `None` for a block volume.
    pub filesystem: Option<FsKind>,
    pub selected: Option<NodeName>,
}

pub(super) fn waits_for_pod(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

pub(super) fn parameters_of(class: &StorageClass) -> Result<ClassParameters, Invalid> {
    let read = || {
        Filesystem::new("", class.mount_options.as_deref().unwrap_or_default())?;
        ClassParameters::parse(&class.parameters.clone().unwrap_or_default())
    };
    read().map_err(|error| error.at(&format!("StorageClass {}", class.name_any())))
}

pub(super) fn topologies_of(class: &StorageClass) -> Option<Selector> {
    Selector::of_topologies(class.allowed_topologies.as_deref()?)
}

pub(super) fn requested_size(claim: &PersistentVolumeClaim) -> Result<Bytes, Invalid> {
    let requests = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
    let size = requests.and_then(|requests| requests.get("storage")).map_or("", |quantity| &quantity.0).parse();
    match size {
        Ok(size) if size > limits::VOLUME_BYTES => {
            Err(Invalid(format!("the limit is {}; ask for less", limits::VOLUME_BYTES)))
        }
        other => other,
    }
    .map_err(|error| error.at("spec.resources.requests.storage"))
}

impl Controller {
    /// Unbound claims of our classes, but for those that only wait for a pod.
    pub(crate) fn pending_claims(&self) -> u64 {
        let is_due = |claim: &Arc<PersistentVolumeClaim>| {
            let class = self.cache.get::<StorageClass>("", class_name(claim)).filter(|it| it.provisioner == DRIVER);
            let has_pod = || self.cache.naming(&claim.key()).any(|it| it.key().kind == Kind::Pod);
            class.is_some_and(|class| {
                !waits_for_pod(&class) || claim.annotations().contains_key(SELECTED_NODE) || has_pod()
            })
        };
        let unbound = self
            .cache
            .all()
            .filter(|it: &Arc<PersistentVolumeClaim>| !is_bound(it) && it.metadata.deletion_timestamp.is_none());
        unbound.filter(is_due).count() as u64
    }

    /// `None` for a claim that is not ours to provision.
    pub(super) fn read_claim(&self, claim: &Arc<PersistentVolumeClaim>) -> Option<Result<Asked, Invalid>> {
        let class = self.cache.get::<StorageClass>("", class_name(claim)).filter(|it| it.provisioner == DRIVER)?;
        let spec = claim.spec.as_ref()?;
        let source = spec.data_source_ref.as_ref().map(|it| &it.kind).or(spec.data_source.as_ref().map(|it| &it.kind));
        // Any other source belongs to a populator.
        if source.is_some_and(|kind| kind != "PersistentVolumeClaim" && kind != "VolumeSnapshot") {
            return None;
        }
        Some(read(claim, spec, class, source.is_some()))
    }
}

fn read(
    claim: &Arc<PersistentVolumeClaim>,
    spec: &PersistentVolumeClaimSpec,
    class: Arc<StorageClass>,
    has_source: bool,
) -> Result<Asked, Invalid> {
    let parameters = parameters_of(&class)?;
    let is_set = |text: Option<&String>| text.is_some_and(|text| !text.trim().is_empty());
    refuse_unsupported(&[
        ("spec.dataSource", has_source, "clones and snapshots"),
        ("spec.selector", spec.selector.is_some(), "selectors on claims that it provisions"),
        ("spec.volumeAttributesClassName", is_set(spec.volume_attributes_class_name.as_ref()), "I/O limits"),
        (
            "annotation keelstone.io/policies",
            is_set(claim.annotations().get("keelstone.io/policies")),
            "volume policies",
        ),
    ])?;
    let modes = spec.access_modes.as_deref().unwrap_or_default();
    if !matches!(modes, [mode] if mode == "ReadWriteOnce" || mode == "ReadWriteOncePod") {
        let modes = modes.join(" with ");
        return Err(Invalid(format!(
            "spec.accessModes: {modes} is not supported; use ReadWriteOnce or ReadWriteOncePod"
        )));
    }
    let size = requested_size(claim)?.max(parameters.least_size);
    let filesystem = (spec.volume_mode.as_deref() != Some("Block")).then_some(parameters.filesystem);
    if let (Some(kind), Backing::Pool(_)) = (filesystem, parameters.backing) {
        kind.check_size(size.whole_extents()).map_err(|error| error.at("spec.resources.requests.storage"))?;
    }
    let selected = claim.annotations().get(SELECTED_NODE).filter(|name| is_set(Some(name)));
    Ok(Asked {
        volume: VolumeRequest {
            name: volume_name(claim).try_into()?,
            backing: parameters.backing,
            size,
            thin: parameters.thin,
            accessibility: Accessibility::default(),
            host_mount: None,
            claim: format!("{}/{}", claim.namespace().unwrap_or_default(), claim.name_any()),
        },
        selected: selected.map(|name| name.parse()).transpose().map_err(|error: Invalid| error.at(SELECTED_NODE))?,
        claim: claim.clone(),
        class,
        filesystem,
    })
}
