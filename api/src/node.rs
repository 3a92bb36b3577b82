//! LocalStorageNode.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Accessibility;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "LocalStorageNode", shortname = "lsn")]
#[kube(doc = "A node's agent, pools and capacity.", category = "keelstone")]
#[kube(status = "LocalStorageNodeStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "IP", type_ = "string", json_path = ".spec.storageIP"))]
#[kube(printcolumn(name = "Zone", type_ = "string", json_path = ".spec.topogoly.zone"))]
#[kube(printcolumn(name = "Region", type_ = "string", json_path = ".spec.topogoly.region"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct LocalStorageNodeSpec {
    /// The Node's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hostname: String,
    /// The address at which other nodes reach this one's storage.
    #[serde(rename = "storageIP", default, skip_serializing_if = "String::is_empty")]
    pub storage_ip: String,
    #[serde(default)]
    pub topogoly: NodeTopology,
    /// Moves the node's data away. Refused by this release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
}

/// Follows the Node's topology labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeTopology {
    /// The label topology.kubernetes.io/zone, or "default".
    pub zone: String,
    /// The label topology.kubernetes.io/region, or "default".
    pub region: String,
}

impl Default for NodeTopology {
    fn default() -> Self {
        Self { zone: Accessibility::ANY.into(), region: Accessibility::ANY.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalStorageNodeStatus {
    /// Ready while the node's agent answers, and otherwise Offline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<NodeState>,
    /// By name: LocalStorage_Pool or, for whole disks, LocalDisk_Pool, followed by the class.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<String, Pool>,
    /// Data that has no object. It is kept and uses up space. At most 100 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_volumes: Vec<UnknownVolume>,
    /// What the node's kernel lacks. Volumes that need it go elsewhere. This release's agents report nothing here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_features: Vec<NodeFeature>,
    /// Available and Accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum NodeState {
    Ready,
    Maintain,
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeFeature {
    Mirroring,
    Encryption,
    IOLimits,
}

// Every field has a default, so that a description for `keelstone plan` can be short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pool {
    /// The pool's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// HDD, SSD, NVMe or File.
    pub class: String,
    /// Always REGULAR.
    #[serde(rename = "type")]
    pub kind: String,
    /// The folder of a file pool.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// The pool's size. A missing disk is not counted.
    pub total_capacity_bytes: i64,
    /// Promised to volumes, whether or not they have filled it.
    pub used_capacity_bytes: i64,
    /// What new volumes can still be given.
    pub free_capacity_bytes: i64,
    /// Still to be zeroed before it is free.
    #[serde(default)]
    pub wiping_bytes: i64,
    /// The largest volume that fits now.
    pub volume_capacity_bytes_limit: i64,
    /// The most volumes that it can hold.
    pub total_volume_count: i64,
    /// How many volumes it holds.
    pub used_volume_count: i64,
    /// How many more it can hold.
    pub free_volume_count: i64,
    /// The names of its volumes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// The disks that are claimed for whole-disk volumes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<PoolDisk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolDisk {
    /// The disk's kernel name just now.
    pub dev_path: String,
    /// HDD, SSD or NVMe.
    #[serde(rename = "type")]
    pub class: String,
    /// The size of a volume on it, which is a little less than its own.
    pub capacity_bytes: i64,
    /// Available, InUse or Offline.
    pub state: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnknownVolume {
    /// The name that its volume had.
    pub name: String,
    /// Names the data on disk.
    pub uid: String,
    /// The room that it takes.
    pub capacity_bytes: i64,
}
