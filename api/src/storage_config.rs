//! StorageConfig.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NodeSelection, Template};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "StorageConfig", shortname = "scfg")]
#[kube(doc = "Which nodes hold data, and what all volumes share. Only the one named default is read.")]
#[kube(category = "keelstone", status = "StorageConfigStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Domain", type_ = "string", json_path = ".status.failureDomain"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.storageNodes"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct StorageConfigSpec {
    /// The nodes that may hold data. The default is every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_nodes: Option<NodeSelection>,
    /// Selectors that others can name with ref. They cannot use ref themselves.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub selectors: BTreeMap<String, NodeSelection>,
    /// Tolerations for every volume.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// What may fail as a whole: Auto (the default), zone, rack, host, or a node label's key.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failure_domain: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arbiter: Option<Arbiter>,
    /// Fills the values that nothing else sets, and adds to every claim's nodes, tolerations and rules.
    #[serde(default)]
    pub defaults: Template,
    #[serde(default)]
    pub cleanup: ConfigCleanup,
}

/// The witness site of a cluster that is stretched over two zones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Arbiter {
    /// Its nodes, which never hold data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeSelection>,
    /// Whether the chart lets the controller and NATS run on control-plane nodes. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerate_control_plane: Option<bool>,
}

/// What becomes of data that nothing asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigCleanup {
    /// Retain (the default), or Delete for this cluster's volumes that were never mounted and have had no object for
    /// 10 minutes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unknown: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageConfigStatus {
    /// The failure domain in use.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failure_domain: String,
    /// A volume has been placed, so Auto no longer changes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failure_domain_fixed: bool,
    /// How many nodes may hold data.
    #[serde(default)]
    pub storage_nodes: i64,
    /// Ready is false while the spec has a mistake. Nothing new is placed until that is mended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl StorageConfig {
    /// The only one that is read.
    pub const NAME: &str = "default";
}
