//! LocalVolumeMigrate and LocalVolumeSnapshotRestore, which are each done once and then stay for a day.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use keelstone_model::{Invalid, one_of};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "keelstone.io",
    version = "v1alpha1",
    kind = "LocalVolumeMigrate",
    shortname = "lvmigrate",
    category = "keelstone"
)]
#[kube(
    doc = "Moves a LocalVolume, or one copy of it, to another node.",
    status = "LocalVolumeMigrateStatus",
    derive = "PartialEq"
)]
#[kube(printcolumn(name = "volume", type_ = "string", json_path = ".spec.volumeName"))]
#[kube(printcolumn(name = "from", type_ = "string", json_path = ".spec.sourceNode"))]
#[kube(printcolumn(name = "to", type_ = "string", json_path = ".status.targetNode"))]
#[kube(printcolumn(name = "state", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "percent", type_ = "integer", json_path = ".status.percent"))]
#[kube(printcolumn(name = "age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("self.volumeName == oldSelf.volumeName && self.sourceNode == oldSelf.sourceNode")
    .message("spec.volumeName and spec.sourceNode cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub struct LocalVolumeMigrateSpec {
    /// The LocalVolume.
    #[schemars(length(max = 253))]
    pub volume_name: String,
    /// The node that it is on, or whose copy of it is to move.
    #[schemars(length(max = 253))]
    pub source_node: String,
    /// The nodes that it may go to. Empty is any that its placement rules allow.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub target_nodes_suggested: Vec<String>,
    /// Also moves the volumes that were placed with it: those of its pod, member or volumegroup.
    #[serde(default = "yes")]
    pub migrate_all_vols: bool,
    /// Calls it off, unless it has reached PruneReplica and can still finish. So does deleting this object.
    #[serde(default)]
    pub abort: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LocalVolumeMigrateStatus {
    /// The node that was chosen.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target_node: String,
    /// The volumes that move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// The number of copies, which a move does not change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_replica_number: Option<i64>,
    #[serde(flatten)]
    pub operation: OperationStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "LocalVolumeSnapshotRestore", category = "keelstone")]
#[kube(
    shortname = "lvsrestore",
    shortname = "lvsnaprestore",
    status = "LocalVolumeSnapshotRestoreStatus",
    derive = "PartialEq"
)]
#[kube(doc = "Gives a LocalVolume the contents of a snapshot, once no pod uses it.")]
#[kube(printcolumn(name = "targetVolume", type_ = "string", json_path = ".status.targetVolume"))]
#[kube(printcolumn(name = "sourceSnapshot", type_ = "string", json_path = ".spec.sourceVolumeSnapshot"))]
#[kube(printcolumn(name = "state", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "percent", type_ = "integer", json_path = ".status.percent"))]
#[kube(printcolumn(name = "age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("self.sourceVolumeSnapshot == oldSelf.sourceVolumeSnapshot && self.restoreType == oldSelf.restoreType")
    .message("spec.sourceVolumeSnapshot and spec.restoreType cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub struct LocalVolumeSnapshotRestoreSpec {
    /// The LocalVolumeSnapshot, which stays as it is.
    #[schemars(length(max = 253))]
    pub source_volume_snapshot: String,
    /// rollback overwrites the snapshot's own volume. create fills targetVolume, which must be new or never used.
    #[schemars(length(max = 64))]
    pub restore_type: String,
    /// For create, the LocalVolume. It is made if it does not exist.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_volume: String,
    /// The pool of a volume that is made. Unset is the snapshot's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_pool_name: String,
    /// Calls it off, unless the volume is already being overwritten.
    #[serde(default)]
    pub abort: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LocalVolumeSnapshotRestoreStatus {
    /// The volume that is overwritten.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target_volume: String,
    #[serde(flatten)]
    pub operation: OperationStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationStatus {
    /// Submitted while it waits to begin, and Cancelled while it is being called off. Completed, Failed and Aborted are final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<OperationState>,
    /// What it is doing or waiting for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// How much has been copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<i64>,
    /// When it reached a final state. The object is deleted a day later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Progressing, which is false while something stands in its way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationState {
    Submitted,
    InProgress,
    AddReplica,
    SyncReplica,
    PruneReplica,
    Completed,
    Failed,
    Cancelled,
    Aborted,
}

impl OperationState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Aborted)
    }

    /// It has its volumes to itself.
    pub fn is_active(self) -> bool {
        !self.is_final() && self != Self::Submitted
    }
}

impl OperationStatus {
    pub fn state(&self) -> OperationState {
        self.state.unwrap_or(OperationState::Submitted)
    }
}

impl LocalVolumeMigrate {
    pub fn state(&self) -> OperationState {
        self.status.as_ref().map_or(OperationState::Submitted, |status| status.operation.state())
    }
}

impl LocalVolumeSnapshotRestore {
    pub fn is_rollback(&self) -> Result<bool, Invalid> {
        one_of(&self.spec.restore_type, &[("rollback", true), ("create", false)])
            .map_err(|it| it.at("spec.restoreType"))
    }

    pub fn state(&self) -> OperationState {
        self.status.as_ref().map_or(OperationState::Submitted, |status| status.operation.state())
    }
}
