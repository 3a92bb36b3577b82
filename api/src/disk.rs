//! LocalDisk.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use keelstone_model::{DiskOrder, Invalid, Version, one_of};
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::uuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "LocalDisk", shortname = "ld", category = "keelstone")]
#[kube(doc = "A disk that an agent found. Users set only spec.reserved and spec.drain.")]
#[kube(status = "LocalDiskStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"))]
#[kube(printcolumn(name = "DevicePath", type_ = "string", json_path = ".spec.devicePath"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.diskAttributes.type"))]
#[kube(printcolumn(name = "Capacity", type_ = "integer", json_path = ".spec.capacity"))]
#[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.claimState"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".spec.state"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("has(self.config) || !has(oldSelf.config)").message("spec.config cannot be removed"))]
#[serde(rename_all = "camelCase")]
pub struct LocalDiskSpec {
    /// The node that has the disk.
    pub node_name: String,
    /// The node that had it before.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pre_node_name: String,
    /// The disk's links, such as those in /dev/disk/by-id.
    pub dev_links: Vec<String>,
    /// The identity written on a claimed disk.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uuid: String,
    /// The kernel name just now. It is only shown, never relied on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub device_path: String,
    /// The kernel name that it had before.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pre_device_path: String,
    /// The device's major number just now.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub major: String,
    /// The device's minor number just now.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub minor: String,
    /// The disk's size, in bytes.
    #[serde(default)]
    pub capacity: i64,
    /// local-storage, local-disk-manager, reserved, or system for a disk that holds something else.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// Never hand this disk out, to a disk claim or to a new volume.
    #[serde(default)]
    pub reserved: bool,
    /// Retires the disk: nothing new lands on it, and its pool's data moves to the other disks. If it is missing, the pool stops waiting for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
    /// Whether the disk is on its node. Unknown while the node's agent does not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<DiskPresence>,
    /// The LocalDiskClaim that took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_ref: Option<ObjectReference>,
    /// The disk has a partition table, as every claimed disk does.
    #[serde(default)]
    pub partitioned: bool,
    /// The disk reports its health.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub support_smart: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smart_info: Option<SmartInfo>,
    /// What the hardware says about itself.
    #[serde(default)]
    pub disk_attributes: DiskAttributes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<DiskConfig>,
}

/// What SMART or the NVMe health log says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SmartInfo {
    /// Passed or Failed. A disk that has failed gets no new data.
    pub overall_health: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DiskPresence {
    Active,
    Inactive,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DiskAttributes {
    /// HDD, SSD or NVMe.
    #[serde(rename = "type", skip_serializing_if = "String::is_empty")]
    pub class: String,
    /// Always disk.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub dev_type: String,
    /// The maker.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    /// The model.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model_name: String,
    /// The serial number.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial_number: String,
    /// The World Wide Name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    /// How the disk is attached.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub protocol: String,
}

/// Everything that the agent is told about the disk. Only the controller writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.version > oldSelf.version || self == oldSelf")
    .message("only the controller writes spec.config, and each change raises its version"))]
pub struct DiskConfig {
    /// Rises with each change.
    #[schemars(range(min = 0))]
    pub version: i64,
    /// The identity to write on the disk.
    #[serde(rename = "diskID")]
    pub disk_id: String,
    /// The id of the cluster that claims it.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// Zero the whole disk before its first use.
    #[serde(default)]
    pub wipe: bool,
    /// The disk has been labelled, and is never labelled anew.
    #[serde(default)]
    pub initialized: bool,
    /// The class of its LVM pool, or for a whole disk the class that its claim gave it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub class: String,
    /// It is for an LVM pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
    /// Follows spec.drain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalDiskStatus {
    /// Whether the disk can be claimed, or has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_state: Option<ClaimState>,
    /// The volume on it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume: String,
    /// That volume's claim, as namespace/name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub claim: String,
    /// How much is still to be zeroed before the disk is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wiping_bytes: Option<i64>,
    /// How much of it its LVM pool uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<i64>,
    /// Ready; Healthy if the disk says; and Drained while spec.drain is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimState {
    Available,
    Pending,
    Bound,
    Reserved,
    Unusable,
    Released,
}

/// What a LocalDiskClaim wants its disks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskOwner {
    LvmPool,
    WholeDisks,
    Reserved,
}

impl DiskOwner {
    pub fn name(self) -> &'static str {
        match self {
            Self::LvmPool => "local-storage",
            Self::WholeDisks => "local-disk-manager",
            Self::Reserved => "reserved",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        one_of(text, &[Self::WholeDisks, Self::Reserved, Self::LvmPool].map(|owner| (owner.name(), owner)))
    }
}

impl LocalDisk {
    /// What to tell the agent, once the disk is claimed.
    pub fn order(&self) -> Option<DiskOrder> {
        let config = self.spec.config.as_ref()?;
        Some(DiskOrder {
            id: uuid("diskID", &config.disk_id).ok()?,
            version: Version(config.version.unsigned_abs()),
            cluster: uuid("clusterID", &config.cluster_id).ok()?,
            name: self.name_any(),
            wipe: config.wipe,
            initialized: config.initialized,
            pool: config.pooled.then(|| config.class.parse()).transpose().ok()?,
            drain: config.drain,
        })
    }
}
