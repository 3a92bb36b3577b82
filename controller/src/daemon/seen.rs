//! Turns one watch's events into changes, in as little memory as can be: the objects are most of the controller's.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::runtime::watcher::Event;

use crate::claims::is_scheduler;
use crate::cluster::{Change, Kind, Object, Watched};

pub(super) struct Seen<K> {
    trim: fn(&mut K),
    /// Shared with the cache. A new list takes from here what has not changed, or everything would be held twice.
    held: HashMap<u64, Object>,
    listed: Vec<Object>,
}

/// Smaller than a key. Two objects with one slot only share less.
fn slot(metadata: &ObjectMeta) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((&metadata.namespace, &metadata.name))
}

impl<K: Watched> Seen<K> {
    pub fn new(trim: fn(&mut K)) -> Self {
        Self { trim, held: HashMap::new(), listed: Vec::new() }
    }

    pub fn take(&mut self, event: Event<K>) -> Option<Change> {
        match event {
            Event::Apply(object) => {
                let object = self.compact(object);
                self.held.insert(slot(object.metadata()), object.clone());
                return Some(Change::Applied(object));
            }
            Event::Delete(object) => {
                self.held.remove(&slot(object.meta()));
                return Some(Change::Deleted(object.key()));
            }
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                let object = self.compact(object);
                self.listed.push(
                    self.held.get(&slot(object.metadata())).filter(|held| **held == object).cloned().unwrap_or(object),
                );
            }
            Event::InitDone => {
                self.held = self.listed.iter().map(|object| (slot(object.metadata()), object.clone())).collect();
                return Some(Change::Listed(K::KIND, std::mem::take(&mut self.listed)));
            }
        }
        None
    }

    fn compact(&self, mut object: K) -> Object {
        // A claim's managers tell whether the scheduler chose its node.
        let managers = object.meta_mut().managed_fields.take().filter(|_| K::KIND == Kind::Claim);
        let name_only = |entry: ManagedFieldsEntry| ManagedFieldsEntry { manager: entry.manager, ..Default::default() };
        object.meta_mut().managed_fields =
            managers.map(|all| all.into_iter().filter(is_scheduler).map(name_only).collect());
        (self.trim)(&mut object);
        // Parsing leaves each list with room for four, and a copy has none to spare.
        object.clone().wrap()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
    use serde_json::{from_value, json};

    use super::*;

    fn claim(name: &str, version: &str) -> Claim {
        let managed = json!([{"manager": "kube-scheduler", "operation": "Update", "fieldsV1": {"f:spec": {}}}, {"manager": "kubectl"}]);
        from_value(json!({"metadata": {"name": name, "resourceVersion": version, "managedFields": managed}})).unwrap()
    }

    fn list(seen: &mut Seen<Claim>, claims: [Claim; 2]) -> Vec<Arc<Claim>> {
        let events = [Event::Init].into_iter().chain(claims.map(Event::InitApply)).chain([Event::InitDone]);
        let changes: Vec<_> = events.filter_map(|event| seen.take(event)).collect();
        let [Change::Listed(Kind::Claim, objects)] = changes.as_slice() else { panic!("{changes:?}") };
        objects.iter().map(|object| Claim::unwrap(object).unwrap().clone()).collect()
    }

    #[test]
    fn a_second_list_shares_what_has_not_changed_and_a_deleted_object_is_let_go() {
        let mut seen = Seen::new(|_| {});
        let first = list(&mut seen, [claim("same", "1"), claim("changed", "2")]);
        let second = list(&mut seen, [claim("same", "1"), claim("changed", "3")]);
        assert!(Arc::ptr_eq(&first[0], &second[0]));
        assert_eq!(second[1].metadata.resource_version.as_deref(), Some("3"));
        assert_eq!(json!(second[1].metadata.managed_fields), json!([{"manager": "kube-scheduler"}]));

        seen.take(Event::Delete(claim("changed", "4")));
        assert_eq!([&first[1], &second[1]].map(Arc::strong_count), [1, 1]);
    }
}
