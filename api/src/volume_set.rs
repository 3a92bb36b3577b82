//! VolumeSet.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NodeSelection, Scalar, Template};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "keelstone.io", version = "v1alpha1", kind = "VolumeSet", shortname = "vset", namespaced)]
#[kube(doc = "The claims of one sharded database, planned together and made ahead of its StatefulSets.")]
#[kube(category = "keelstone", status = "VolumeSetStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Shards", type_ = "integer", json_path = ".spec.shards"))]
#[kube(printcolumn(name = "Members", type_ = "integer", json_path = ".spec.members"))]
#[kube(printcolumn(name = "Current", type_ = "string", json_path = ".status.current"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct VolumeSetSpec {
    /// The number of shards.
    #[serde(default = "one")]
    pub shards: i64,
    /// The number of members in each shard.
    #[serde(default = "one")]
    pub members: i64,
    /// What each member gets. One that is added later goes only to new members.
    #[serde(default)]
    pub claims: Vec<ClaimTemplate>,
    /// The claims' names. The default is what the StatefulSet "<set>-<shard>" expects. It cannot be changed.
    #[serde(default = "default_claim_name")]
    #[schemars(length(max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("another name would drop every claim of the set"))]
    pub claim_name: String,
    /// The most that one member's claims may add up to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Scalar>,
    /// Scored (the default) takes the best node. Rolling goes round the nodes in the order of their names.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub layout: String,
    /// Divides the members of each shard. List the narrowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_sets: Vec<NodeSet>,
    /// The names of VolumePolicies to apply, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
    #[serde(default)]
    pub template: Template,
    /// Settings for some members, applied in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
    /// False drops the rules that keep a shard's members on different nodes and spread the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_rules: Option<bool>,
    #[serde(default)]
    pub rollout: Rollout,
    /// A new value sends every member's settings again, changed or not.
    #[serde(rename = "taskID", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Scalar>,
    /// Refuses new mounts, and halts planning and rollouts. Data and existing mounts stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop: bool,
    /// Halts planning, rollouts and cleanup. Mounts and status carry on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub troubleshoot: bool,
    #[serde(default)]
    pub cleanup: SetCleanup,
}

fn one() -> i64 {
    1
}

fn default_claim_name() -> String {
    "{claim}-{set}-{shard}-{member}".into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimTemplate {
    /// The name of the StatefulSet's volumeClaimTemplate.
    #[serde(default)]
    pub name: String,
    /// A Keelstone class. Unset takes the cluster's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// Such as 80Gi. A claim never shrinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Scalar>,
    /// Filesystem (the default) or Block.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_mode: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSet {
    /// Becomes the label keelstone.io/node-set.
    #[serde(default)]
    pub name: String,
    /// A number, "25%" (rounded down), "25%+" (rounded up) or "2/3". One node set may leave it out and take the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Scalar>,
    /// Candidate, Voter or Learner. Becomes the label keelstone.io/role.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeSelection>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    /// Labels that a member must have, such as shard, member, role or node-set.
    #[serde(rename = "match", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Scalar>,
    /// Other sizes, by the claim's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sizes: BTreeMap<String, Scalar>,
    #[serde(default)]
    pub template: Template,
}

/// How new limits and sizes reach members that are placed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    /// Each member waits until the agents of the one before have confirmed. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<bool>,
    /// How long a confirmation may take before the set says RolloutTimeout. The default is 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Scalar>,
}

/// Retain (the default for both) or Delete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetCleanup {
    /// For claims that a smaller spec drops, and for all of them when the set is deleted.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub removed: String,
    /// For a member that was never mounted and cannot be provisioned. Delete plans it again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failed: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSetStatus {
    /// The members that are planned, by shard and then member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// How many members have their volumes with the current settings, of how many.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub current: String,
    /// The last taskID that every member has confirmed.
    #[serde(rename = "completedTaskID", default, skip_serializing_if = "String::is_empty")]
    pub completed_task_id: String,
    /// The last generation that every member has confirmed. Until the next, edits of policies reach only new members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_out_generation: Option<i64>,
    /// spec.stop, as last accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
    /// Ready, Accepted and Misplaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// From 0.
    pub shard: i64,
    /// From 0, within the shard.
    pub member: i64,
    /// Empty if it is in none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_set: String,
    /// That of its node set.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub role: String,
    /// The nodes of its copies.
    pub nodes: Vec<String>,
    /// The names of its claims.
    pub claims: Vec<String>,
    /// A SHA-256 of the limits and sizes that its agents last confirmed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
    /// The taskID that they last confirmed.
    #[serde(rename = "taskID", default, skip_serializing_if = "String::is_empty")]
    pub task_id: String,
    /// It cannot be provisioned, and its claims are being removed so that it can be planned again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

/// The first member whose confirmation a rollout waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Awaited {
    /// Its shard.
    pub shard: i64,
    /// Its number.
    pub member: i64,
    /// When the wait began.
    pub since: Time,
}
