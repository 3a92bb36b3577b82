//! What a volume remembers of its placement.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Rule;

/// The labels that Keelstone gives a unit. Rules and overrides may leave out the prefix.
pub mod label {
    pub const PREFIX: &str = "keelstone.io/";
    pub const NAMESPACE: &str = "keelstone.io/namespace";
    pub const SET: &str = "keelstone.io/set";
    pub const SHARD: &str = "keelstone.io/shard";
    pub const MEMBER: &str = "keelstone.io/member";
    pub const ROLE: &str = "keelstone.io/role";
    pub const NODE_SET: &str = "keelstone.io/node-set";
    pub const ALL: [&str; 6] = [NAMESPACE, SET, SHARD, MEMBER, ROLE, NODE_SET];
}

/// The volumes that were placed as one, with their settings as resolved. Only the controller writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UnitRecord {
    /// The same for all its volumes.
    pub name: String,
    /// What other units' rules see.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its nodes must match each of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selectors: Vec<NodeSelector>,
    /// The taints that it tolerates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Its rules. The required ones also bind units that come later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The cluster's failure domain when it was placed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub failure_domain: String,
}
