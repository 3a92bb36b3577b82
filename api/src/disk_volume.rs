//! LocalDiskVolume.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Accessibility, HostMount, SharedStatus, ThinOrigin, UnitRecord, VolumeConfig, VolumeEncrypt, VolumeQos};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "LocalDiskVolume", shortname = "ldv")]
#[kube(doc = "A whole disk as a volume.", status = "LocalDiskVolumeStatus", derive = "PartialEq")]
#[kube(category = "keelstone")]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.accessibility.nodes[0]"))]
#[kube(printcolumn(name = "Disk", type_ = "string", json_path = ".status.devPath"))]
#[kube(printcolumn(name = "AllocatedCap", type_ = "integer", json_path = ".status.allocatedCapacityBytes"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.diskType"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("has(self.config) || !has(oldSelf.config)").message("spec.config cannot be removed"))]
#[x_kube(validation = Rule::new("self.delete || !oldSelf.delete").message("spec.delete cannot be taken back"))]
#[serde(rename_all = "camelCase")]
pub struct LocalDiskVolumeSpec {
    /// HDD, SSD or NVMe.
    pub disk_type: String,
    /// The smallest free disk that holds this much is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_capacity_bytes: Option<i64>,
    #[serde(default)]
    pub accessibility: Accessibility,
    /// The claim, as namespace/name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub persistent_volume_claim_name: String,
    /// Turns true at first use. A disk that was used is wiped when the volume is deleted, whatever this says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_wipe: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_mount: Option<HostMount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_encrypt: Option<VolumeEncrypt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thin_origin: Option<ThinOrigin>,
    /// Keep, or DeleteClaim to have its claim and pod deleted once it is lost and its node is forgotten.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub on_lost: String,
    /// Destroys the data once no pod uses it; the controller then removes this object.
    #[serde(default)]
    pub delete: bool,
    #[serde(rename = "volumeQoS", skip_serializing_if = "Option::is_none")]
    pub volume_qos: Option<VolumeQos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<UnitRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<VolumeConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalDiskVolumeStatus {
    /// Ready while the volume can be used; otherwise the condition Ready says why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<DiskVolumeState>,
    /// The LocalDisk that holds it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub local_disk_name: String,
    /// The disk's kernel name just now. It is only shown, never relied on.
    pub dev_path: String,
    /// The disk's links, under by-id, by-path and by-uuid.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dev_links: BTreeMap<String, Vec<String>>,
    /// The partition that is mounted.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_path: String,
    #[serde(flatten)]
    pub shared: SharedStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DiskVolumeState {
    Creating,
    Created,
    NotReady,
    Ready,
    ToBeMounted,
    ToBeDeleted,
    Deleted,
}
