//! What a LocalStorageNode says about its node's LVM pools.

use keelstone_model::{Invalid, NodeOrder, SharedGroup, ThinLimits, Version};
use kube::{KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::uuid;
use crate::{LocalStorageNode, Scalar};

/// Limits for each of the node's thin pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThinPoolSettings {
    /// How much thin volumes and their snapshots may be promised for each byte that exists: 1 to 100, such as "1.5". Unset is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_provision_ratio: Option<Scalar>,
    /// At this percentage of its data space the thin pool grows, or if it cannot, warns and takes no more volumes. Unset is 80.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 99))]
    pub data_threshold: Option<i32>,
    /// The same for its metadata space.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 99))]
    pub metadata_threshold: Option<i32>,
}

impl ThinPoolSettings {
    pub fn limits(&self) -> Result<ThinLimits, Invalid> {
        let (default, text) =
            (ThinLimits::default(), self.over_provision_ratio.as_ref().map_or("1".into(), Scalar::to_string));
        let ratio = text.parse::<f64>().ok().filter(|ratio| (1.0..=100.0).contains(ratio));
        let ratio = ratio.ok_or_else(|| {
            Invalid(format!("spec.thinPool.overProvisionRatio: {text:?} is not a number from 1 to 100"))
        })?;
        Ok(ThinLimits {
            overcommit: (ratio * 100.0).round() as u32,
            data_threshold: self.data_threshold.map_or(default.data_threshold, i32::unsigned_abs),
            metadata_threshold: self.metadata_threshold.map_or(default.metadata_threshold, i32::unsigned_abs),
        })
    }

    pub fn of(limits: ThinLimits) -> Self {
        Self {
            over_provision_ratio: Some(Scalar::Text((f64::from(limits.overcommit) / 100.0).to_string())),
            data_threshold: limits.data_threshold.try_into().ok(),
            metadata_threshold: limits.metadata_threshold.try_into().ok(),
        }
    }
}

/// Everything that the agent is told about its pools. Only the controller writes it, and only once there is something to tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.version > oldSelf.version || self == oldSelf")
    .message("only the controller writes spec.config, and each change raises its version"))]
pub struct NodeConfig {
    /// Rises with each change.
    #[schemars(range(min = 0))]
    pub version: i64,
    /// The id of the cluster.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub thin_pool: ThinPoolSettings,
    /// The existing volume groups that LocalDiskClaims name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub volume_groups: Vec<VolumeGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeGroup {
    /// The group's name.
    pub name: String,
    /// The class of the pool that it joins.
    pub class: String,
}

impl LocalStorageNode {
    pub fn order(&self) -> Option<NodeOrder> {
        let config = self.spec.config.as_ref()?;
        let group = |it: &VolumeGroup| Some(SharedGroup { name: it.name.clone(), class: it.class.parse().ok()? });
        Some(NodeOrder {
            object: self.uid()?.parse().unwrap_or_default(),
            version: Version(config.version.unsigned_abs()),
            cluster: uuid("clusterID", &config.cluster_id).ok()?,
            thin: config.thin_pool.limits().ok()?,
            groups: config.volume_groups.iter().filter_map(group).collect(),
        })
    }

    /// Those that are in force.
    pub fn thin_limits(&self) -> ThinLimits {
        self.spec.config.as_ref().and_then(|config| config.thin_pool.limits().ok()).unwrap_or_default()
    }
}
