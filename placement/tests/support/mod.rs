//! Objects for the planner, written as JSON.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::serde::de::DeserializeOwned;
use keelstone_api::{StorageConfig, VolumeSet};
use keelstone_model::{Bytes, DRIVER, NodeName, PoolClass};
use keelstone_placement::{Candidate, Space};
use serde_json::{Value, json};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const RACK: &str = "keelstone.io/rack";

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a good object")
}

pub fn name(number: usize) -> NodeName {
    format!("n{number}").parse().expect("a good name")
}

/// A healthy node with an SSD pool.
pub fn node(number: usize, labels: Value, free: Bytes) -> Candidate {
    Candidate {
        name: name(number),
        labels: object(labels),
        ready: true,
        cordoned: false,
        is_draining: false,
        taints: Vec::new(),
        lacks: Vec::new(),
        space: Space { pools: [(PoolClass::Ssd, free)].into(), ..Space::default() },
    }
}

pub fn config(spec: Value) -> StorageConfig {
    StorageConfig::new(StorageConfig::NAME, object(spec))
}

pub fn class(parameters: Value) -> Arc<StorageClass> {
    Arc::new(object(json!({"metadata": {}, "provisioner": DRIVER, "parameters": parameters})))
}

pub fn claim(metadata: Value, class: &str, size: &str) -> PersistentVolumeClaim {
    let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
    object(json!({"metadata": metadata, "spec": spec}))
}

pub fn set(metadata: Value, spec: Value) -> VolumeSet {
    VolumeSet { metadata: object(metadata), spec: object(spec), status: None }
}
