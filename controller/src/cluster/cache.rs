//! The watched objects, and which of them name which. Only watches change it, never our own writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use keelstone_api::label;
use keelstone_model::{DRIVER, NodeName, TOPOLOGY_KEY};
use keelstone_placement::{claims_of_pod, volume_handle as handle};
use kube::ResourceExt;

use super::{Key, Kind, Object, Watched};
use crate::claims::{CAPACITY_NODE_ANNOTATION, attributes_name, moved_volumes, source_key};
use crate::snapshots::user_snapshot;
use crate::volumes::source_snapshot;

#[derive(Clone, Debug)]
pub enum Change {
    Applied(Object),
    Deleted(Key),
    /// Every object of a kind, at the start and after its watch has broken.
    Listed(Kind, Vec<Object>),
}

#[derive(Default)]
pub(crate) struct Cache {
    objects: BTreeMap<Key, Object>,
    /// Each in the order of its keys. Most have one entry, for which a set would take ten times the room.
    named_by: HashMap<Key, Vec<Object>>,
    listed: BTreeSet<Kind>,
}

impl Cache {
    /// Nothing is decided before this: an object that is missing here would be taken for gone.
    pub fn is_complete(&self) -> bool {
        self.listed.len() == Kind::ALL.len()
    }

    /// Returns each key that changed, with what it held before.
    pub fn apply(&mut self, change: Change) -> Vec<(Key, Option<Object>)> {
        let updates: BTreeMap<Key, Option<Object>> = match change {
            Change::Applied(object) => [(object.key(), Some(object))].into(),
            Change::Deleted(key) => [(key, None)].into(),
            Change::Listed(kind, objects) => {
                self.listed.insert(kind);
                let held = self.of_kind(kind).map(|(key, _)| (key.clone(), None));
                held.chain(objects.into_iter().map(|object| (object.key(), Some(object)))).collect()
            }
        };
        updates.into_iter().filter_map(|(key, object)| self.set(key, object)).collect()
    }

    fn set(&mut self, key: Key, object: Option<Object>) -> Option<(Key, Option<Object>)> {
        if self.objects.get(&key) == object.as_ref() {
            return None;
        }
        let old = self.objects.remove(&key);
        let place_in = |namers: &[Object]| namers.binary_search_by(|namer| namer.key().cmp(&key));
        for named in old.iter().flat_map(names) {
            let Some(namers) = self.named_by.get_mut(&named) else { continue };
            place_in(namers).into_iter().for_each(|place| drop(namers.remove(place)));
            if namers.is_empty() {
                self.named_by.remove(&named);
            }
        }
        if let Some(object) = object {
            for named in names(&object) {
                let namers = self.named_by.entry(named).or_insert_with(|| Vec::with_capacity(1));
                if let Err(place) = place_in(namers) {
                    namers.insert(place, object.clone());
                }
            }
            self.objects.insert(key.clone(), object);
        }
        Some((key, old))
    }

    pub fn object(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn get<K: Watched>(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        K::unwrap(self.object(&Key::new(K::KIND, namespace, name))?).cloned()
    }

    /// A cluster-scoped object, by a name as somebody typed it.
    pub fn typed<K: Watched>(&self, name: &str) -> Option<Arc<K>> {
        K::unwrap(self.object(&Key::typed(K::KIND, name))?).cloned()
    }

    pub fn all<K: Watched>(&self) -> impl Iterator<Item = Arc<K>> {
        self.of_kind(K::KIND).filter_map(|(_, object)| K::unwrap(object).cloned())
    }

    pub fn objects(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.of_kind(kind).map(|(_, object)| object)
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = Key> {
        self.of_kind(kind).map(|(key, _)| key.clone())
    }

    /// The objects that name `key`, whether or not that exists.
    pub fn naming(&self, key: &Key) -> impl Iterator<Item = &Object> + use<'_> {
        self.named_by.get(key).into_iter().flatten()
    }

    pub fn all_naming<K: Watched>(&self, key: &Key) -> Vec<Arc<K>> {
        self.naming(key).filter_map(|object| K::unwrap(object).cloned()).collect()
    }

    /// The volumes, snapshots, disks, disk claims and capacity objects of a node.
    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Object> + use<'_> {
        self.naming(&Key::global(Kind::Node, node.as_str()))
    }

    pub fn all_on<K: Watched>(&self, node: &NodeName) -> Vec<Arc<K>> {
        self.all_naming(&Key::global(Kind::Node, node.as_str()))
    }

    pub fn nodes_with_topology(&self, value: &str) -> Vec<Arc<Node>> {
        self.all_naming(&topology_key(value))
    }

    pub fn volume(&self, name: &str) -> Option<&Object> {
        let volumes = Key::of_volume(name).into_iter().filter_map(|key| self.object(&key));
        volumes.min_by_key(|object| object.volume().is_none_or(|volume| volume.config().is_none()))
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Object)> {
        self.objects.range(Key::global(kind, "")..).take_while(move |(key, _)| key.kind == kind)
    }
}

/// No object has it. It is only named.
fn topology_key(value: &str) -> Key {
    Key::new(Kind::Node, TOPOLOGY_KEY, value)
}

/// What an object refers to. A volume of either kind is named as a LocalVolume, and "any node" as the empty name.
pub(crate) fn names(object: &Object) -> Vec<Key> {
    let node = |name: &str| Key::typed(Kind::Node, name);
    let volume = |name: &str| Key::typed(Kind::Volume, name);
    let snapshot = |name: &str| Key::typed(Kind::Snapshot, name);
    let hosts = || object.config().into_iter().flat_map(|config| config.hostnames()).map(node);
    match object {
        Object::Volume(_) | Object::DiskVolume(_) => {
            hosts().chain(source_snapshot(object).as_deref().map(snapshot)).collect()
        }
        Object::Snapshot(it) => hosts().chain([volume(&it.spec.source_volume)]).collect(),
        Object::SnapshotContent(it) if it.spec.driver == DRIVER => vec![snapshot(it.handle()), user_snapshot(it)],
        Object::Move(it) => {
            let moving = it.status.iter().flat_map(|status| &status.volumes);
            moving.chain([&it.spec.volume_name]).map(|name| volume(name)).collect()
        }
        Object::Restore(it) => {
            let target = it.status.as_ref().map(|status| volume(&status.target_volume));
            target.into_iter().chain([snapshot(&it.spec.source_volume_snapshot)]).collect()
        }
        Object::Disk(disk) => vec![node(&disk.spec.node_name)],
        Object::DiskClaim(claim) => vec![node(&claim.spec.node_name)],
        Object::Guard(_) => {
            object.metadata().owner_references.iter().flatten().map(|owner| node(&owner.name)).collect()
        }
        Object::Capacity(_) => {
            let annotations = object.metadata().annotations.as_ref();
            annotations.and_then(|all| all.get(CAPACITY_NODE_ANNOTATION)).map(|name| node(name)).into_iter().collect()
        }
        Object::PersistentVolume(persistent) => handle(persistent).map(volume).into_iter().collect(),
        Object::Pod(pod) => claims_of(pod),
        Object::Node(labelled) => {
            let topology = labelled.labels().get(TOPOLOGY_KEY).map(|value| topology_key(value));
            moved_volumes(labelled).map(volume).chain(topology).collect()
        }
        Object::Claim(claim) => {
            let set = claim.metadata.labels.as_ref().and_then(|labels| labels.get(label::SET));
            let set = set.map(|set| Key::new(Kind::Set, &claim.key().namespace, set));
            let attributes = attributes_name(claim).map(|name| Key::global(Kind::Attributes, name));
            set.into_iter().chain(attributes).chain(source_key(claim)).collect()
        }
        Object::Class(_)
        | Object::StorageNode(_)
        | Object::Config(_)
        | Object::Policy(_)
        | Object::Set(_)
        | Object::ResizePolicy(_)
        | Object::Namespace(_)
        | Object::Attributes(_)
        | Object::VolumeSnapshot(_)
        | Object::SnapshotContent(_)
        | Object::SnapshotClass(_) => Vec::new(),
    }
}

/// A pod's claims, those made for its ephemeral volumes included.
pub(crate) fn claims_of(pod: &Pod) -> Vec<Key> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    claims_of_pod(pod).iter().map(|claim| Key::new(Kind::Claim, namespace, claim)).collect()
}
