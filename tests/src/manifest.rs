//! Builders for the objects that tests create. Each wraps JSON, which a test may also edit directly.

use serde::Serialize;
use serde_json::{Value, json};

pub const DRIVER: &str = "csi.keelstone.io";
pub const TOPOLOGY_KEY: &str = "topology.keelstone.io/node";
pub const TOOLBOX: &str = "keelstone.local/toolbox";

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Class(pub Value);

/// A Keelstone StorageClass that waits for the first consumer and deletes released volumes.
pub fn class(name: &str, parameters: &[(&str, &str)]) -> Class {
    let parameters: Value = parameters.iter().copied().collect();
    Class(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": "Delete",
        "parameters": parameters,
    }))
}

impl Class {
    pub fn immediate(mut self) -> Self {
        self.0["volumeBindingMode"] = json!("Immediate");
        self
    }

    pub fn retain(mut self) -> Self {
        self.0["reclaimPolicy"] = json!("Retain");
        self
    }

    pub fn mount_options(mut self, options: &[&str]) -> Self {
        self.0["mountOptions"] = json!(options);
        self
    }

    pub fn allowed_nodes(mut self, nodes: &[&str]) -> Self {
        let term = json!({"key": TOPOLOGY_KEY, "values": nodes});
        self.0["allowedTopologies"] = json!([{"matchLabelExpressions": [term]}]);
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Claim(pub Value);

/// A ReadWriteOnce filesystem claim of the class `keelstone`.
pub fn claim(name: &str, size: &str) -> Claim {
    Claim(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {
            "storageClassName": "keelstone", "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        },
    }))
}

impl Claim {
    pub fn class(mut self, name: &str) -> Self {
        self.0["spec"]["storageClassName"] = json!(name);
        self
    }

    pub fn block(mut self) -> Self {
        self.0["spec"]["volumeMode"] = json!("Block");
        self
    }

    pub fn access_mode(mut self, mode: &str) -> Self {
        self.0["spec"]["accessModes"] = json!([mode]);
        self
    }

    /// Selects the node as the scheduler would, so that the claim binds without a pod.
    pub fn on(self, node: &str) -> Self {
        self.annotation("volume.kubernetes.io/selected-node", node)
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = json!(value);
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Pod(pub Value);

/// A toolbox pod that sleeps.
pub fn pod(name: &str) -> Pod {
    Pod(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            // With no grace period the object would go before kubelet has unmounted its volumes.
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "containers": [{"name": "main", "image": TOOLBOX}],
        },
    }))
}

impl Pod {
    pub fn mount(self, claim: &str, path: &str) -> Self {
        self.volume(claim, false, "volumeMounts", json!({"name": claim, "mountPath": path}))
    }

    pub fn device(self, claim: &str, path: &str) -> Self {
        self.volume(claim, false, "volumeDevices", json!({"name": claim, "devicePath": path}))
    }

    /// Read-only at the claim, so that the driver has to enforce it and not the container runtime.
    pub fn mount_read_only(self, claim: &str, path: &str) -> Self {
        self.volume(claim, true, "volumeMounts", json!({"name": claim, "mountPath": path}))
    }

    pub fn device_read_only(self, claim: &str, path: &str) -> Self {
        self.volume(claim, true, "volumeDevices", json!({"name": claim, "devicePath": path}))
    }

    /// Has the scheduler put it on this node.
    pub fn on(mut self, node: &str) -> Self {
        self.0["spec"]["nodeSelector"]["kubernetes.io/hostname"] = json!(node);
        self
    }

    pub fn fs_group(mut self, group: u32) -> Self {
        self.0["spec"]["securityContext"]["fsGroup"] = json!(group);
        self
    }

    pub fn user(mut self, user: u32) -> Self {
        self.0["spec"]["securityContext"]["runAsUser"] = json!(user);
        self
    }

    pub fn command(mut self, argv: &[&str]) -> Self {
        self.0["spec"]["containers"][0]["command"] = json!(argv);
        self
    }

    pub fn never_restart(mut self) -> Self {
        self.0["spec"]["restartPolicy"] = json!("Never");
        self
    }

    fn volume(mut self, claim: &str, read_only: bool, list: &str, entry: Value) -> Self {
        let source = json!({"claimName": claim, "readOnly": read_only});
        push(&mut self.0["spec"]["volumes"], json!({"name": claim, "persistentVolumeClaim": source}));
        push(&mut self.0["spec"]["containers"][0][list], entry);
        self
    }
}

/// A LocalDiskClaim that takes these LocalDisks for whole-disk volumes.
pub fn disk_claim(name: &str, node: &str, disks: &[&str]) -> Value {
    json!({
        "apiVersion": "keelstone.io/v1alpha1", "kind": "LocalDiskClaim", "metadata": {"name": name},
        "spec": {"nodeName": node, "owner": "local-disk-manager", "description": {"localDiskNames": disks}},
    })
}
