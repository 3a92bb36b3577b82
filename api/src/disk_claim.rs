//! LocalDiskClaim.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "LocalDiskClaim", shortname = "ldc")]
#[kube(doc = "Gives matching blank disks an owner. Deleting it gives nothing back.", category = "keelstone")]
#[kube(status = "LocalDiskClaimStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"))]
#[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct LocalDiskClaimSpec {
    /// Set this or nodeSelector.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// A label selector for the nodes whose disks are taken. Set this or nodeName.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// local-storage for LVM pools, local-disk-manager for whole-disk volumes, or reserved.
    pub owner: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<DiskDescription>,
    /// Also take disks that are added later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standing: bool,
    /// Zero each disk before its first use, even if that is slow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wipe: bool,
    /// HDD, SSD or NVMe: what the disks count as, whatever they say about themselves.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub disk_class: String,
    /// Instead of disks, takes the free space of this LVM volume group on each of the nodes. Its other volumes are left alone.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub existing_volume_group: String,
    /// The disks taken. Filled in by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disk_refs: Vec<ObjectReference>,
}

/// A disk must match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskDescription {
    /// HDD, SSD or NVMe.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub disk_type: String,
    /// The least size of each disk, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<i64>,
    /// The greatest size of each disk, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_capacity: Option<i64>,
    /// The names of LocalDisks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub local_disk_names: Vec<String>,
    /// Patterns for the disk's kernel name or any of its links, such as /dev/disk/by-id/nvme-*.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_paths: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalDiskClaimStatus {
    /// Pending until it has a disk, Extending while more are being prepared, and otherwise Bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<DiskClaimState>,
    /// What became of the disks on the chosen nodes, those taken first. At most 100 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskVerdict>,
    /// Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DiskClaimState {
    Pending,
    Extending,
    Bound,
    Consumed,
    ToBeDeleted,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiskVerdict {
    /// The LocalDisk's name, or for existingVolumeGroup the node's.
    pub name: String,
    /// The claim took it.
    pub matched: bool,
    /// Why it was or was not taken.
    pub message: String,
}
