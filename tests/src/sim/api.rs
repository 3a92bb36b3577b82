//! The API server: versions, preconditions, finalizers, the status subresource and our schema's rules.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use keelstone_controller::cluster::{Change, Key, Kind, Operation, Outcome, Write};
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Api {
    objects: BTreeMap<Key, Value>,
    pub version: u64,
    changes: Vec<(Key, Option<Value>)>,
    pub controller_writes: u64,
}

impl Api {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.range(Key::global(kind, "")..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn volumes(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.all(Kind::Volume).chain(self.all(Kind::DiskVolume))
    }

    pub fn list(&self, kind: Kind) -> Result<Change> {
        Ok(Change::Listed(kind, self.all(kind).map(|(_, it)| kind.read(it.clone())).collect::<Result<_, _>>()?))
    }

    pub fn take_changes(&mut self) -> Vec<(Key, Option<Value>)> {
        std::mem::take(&mut self.changes)
    }

    pub fn create(&mut self, key: &Key, mut object: Value) {
        let (resource, uid) = (key.kind.resource(), format!("{:08}", self.version));
        let namespace = Some(&key.namespace).filter(|namespace| !namespace.is_empty());
        let metadata = json!({"name": key.name, "namespace": namespace, "uid": uid});
        json_patch::merge(
            &mut object,
            &json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}),
        );
        self.store(key, object);
    }

    /// Returns whether anything changed.
    pub fn patch(&mut self, key: &Key, patch: &Value) -> bool {
        let Some(mut object) = self.objects.get(key).cloned() else { return false };
        json_patch::merge(&mut object, patch);
        let is_changed = self.objects.get(key) != Some(&object);
        if is_changed {
            self.store(key, object);
        }
        is_changed
    }

    pub fn delete(&mut self, key: &Key) {
        self.patch(key, &json!({"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}));
    }

    fn store(&mut self, key: &Key, mut object: Value) {
        self.version += 1;
        let old = self.objects.get(key).unwrap_or(&Value::Null);
        let generation = old["metadata"]["generation"].as_i64().unwrap_or(0) + i64::from(old["spec"] != object["spec"]);
        let metadata = &mut object["metadata"];
        metadata["generation"] = json!(generation);
        metadata["resourceVersion"] = json!(self.version.to_string());
        if metadata["deletionTimestamp"].is_string() && metadata["finalizers"].as_array().is_none_or(Vec::is_empty) {
            self.objects.remove(key);
            self.changes.push((key.clone(), None));
        } else {
            self.objects.insert(key.clone(), object.clone());
            self.changes.push((key.clone(), Some(object)));
        }
    }

    /// Fails where the real server would refuse for good, which the controller should never cause.
    pub fn write(&mut self, write: &Write) -> Result<Outcome> {
        self.controller_writes += 1;
        let (key, old) = (&write.key, self.objects.get(&write.key).cloned());
        let is_current =
            |version: &Value| old.as_ref().is_some_and(|old| old["metadata"]["resourceVersion"] == *version);
        match &write.operation {
            Operation::Create(object) if old.is_none() => self.create(key, object.clone()),
            Operation::Delete { resource_version, .. } if is_current(&json!(resource_version)) => self.delete(key),
            Operation::Patch(patch) | Operation::PatchStatus(patch)
                if is_current(&patch["metadata"]["resourceVersion"]) =>
            {
                let is_status = matches!(write.operation, Operation::PatchStatus(_));
                ensure!(is_status == patch.get("status").is_some(), "{key:?}: {patch} goes to the wrong subresource");
                let config = &patch["spec"]["config"];
                let version = old.as_ref().and_then(|old| old["spec"]["config"]["version"].as_i64());
                ensure!(config.is_null() || config["version"].as_i64() > version, "{key:?}: {patch} keeps the version");
                ensure!(self.patch(key, patch), "{key:?}: {patch} changes nothing");
            }
            _ => {}
        }
        Ok(Outcome::Overtaken)
    }
}
