//! ResizePolicy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "ResizePolicy", category = "keelstone")]
#[kube(
    doc = "Raises the requests of claims whose filesystems run short of bytes or inodes.",
    status = "ResizePolicyStatus",
    derive = "PartialEq"
)]
#[kube(printcolumn(name = "resize", type_ = "integer", json_path = ".spec.resizeThreshold"))]
#[kube(printcolumn(name = "until", type_ = "integer", json_path = ".spec.warningThreshold"))]
#[kube(printcolumn(name = "pool", type_ = "integer", json_path = ".spec.nodePoolUsageLimit"))]
#[kube(printcolumn(name = "age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("self.warningThreshold < self.resizeThreshold").message("warningThreshold must be below resizeThreshold"))]
#[serde(rename_all = "camelCase")]
pub struct ResizePolicySpec {
    /// A volume grows when this percentage of its bytes or inodes is in use.
    #[schemars(range(min = 2, max = 100))]
    pub resize_threshold: i64,
    /// It grows until the use is at this percentage. No warning is raised.
    #[schemars(range(min = 1, max = 99))]
    pub warning_threshold: i64,
    /// It grows only as far as leaves at most this percentage of its pool promised.
    #[schemars(range(min = 1, max = 100))]
    pub node_pool_usage_limit: i64,
    /// It grows no larger than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_capacity_bytes: Option<i64>,
    /// The labels of the claim's StorageClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_selector: Option<LabelSelector>,
    /// The labels of the claim's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The labels of the claim. Of several policies that match, one with this wins, then one with namespaceSelector, then one with storageClassSelector, then the first by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pvc_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResizePolicyStatus {
    /// Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
