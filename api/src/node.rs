//! LocalStorageNode.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Accessibility, NodeConfig, ThinPoolSettings, UnknownVolume};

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
    /// The node takes no new volumes, and each LocalVolume on it moves away, if need be once no pod uses it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
    #[serde(rename = "thinPool", skip_serializing_if = "Option::is_none")]
    pub thin_pool: Option<ThinPoolSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<NodeConfig>,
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
    /// Data that has no object. It is kept and uses up space. At most 1,000 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_volumes: Vec<UnknownVolume>,
    /// Data that has had a later order than its object has, as after etcd was restored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diverged_volumes: Vec<UnknownVolume>,
    /// What the node's kernel lacks. Volumes that need it go elsewhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_features: Vec<NodeFeature>,
    /// Available, Accepted, SafeToRestart and SafeToRemove; ThinPoolClosed while one is; and Drained while spec.drain is set.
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
    #[serde(rename = "LVM")]
    Lvm,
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
    /// The folder of a file pool, or the volume groups of an LVM pool.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// The pool's size. A missing or draining disk is not counted, nor the free space of a failing one.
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
    /// The disks that are claimed for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<PoolDisk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thin_pool: Option<ThinPool>,
}

/// What an LVM pool has for thin volumes. The thin pool is made with the first of them, and never shrinks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ThinPool {
    /// Its data space, in bytes.
    pub size: i64,
    /// Its metadata space, in bytes.
    pub metadata_size: i64,
    /// How much of the data space is in use.
    pub data_percent: i64,
    /// How much of the metadata space is in use.
    pub metadata_percent: i64,
    /// The sizes of its volumes and snapshots.
    pub total_provisioned_size: i64,
    /// The part of it that is not promised, and that only thin volumes can be given.
    pub spare_bytes: i64,
    /// What new thin volumes can still be given.
    pub free_capacity_bytes: i64,
    /// Why it takes no new volumes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub closed: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolDisk {
    /// The disk's kernel name just now.
    pub dev_path: String,
    /// HDD, SSD or NVMe.
    #[serde(rename = "type")]
    pub class: String,
    /// What it gives, which is a little less than its size.
    pub capacity_bytes: i64,
    /// Available, InUse or Offline.
    pub state: String,
}
