//! CSIStorageCapacity objects, which keep the stock scheduler away from nodes without room.

use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelstone_model::{Bytes, DRIVER, NodeName, TOPOLOGY_KEY, short_hash};
use keelstone_placement::waits_for_pod;
use kube::{Resource, ResourceExt};

use crate::Controller;
use crate::cluster::{Object, Watched};

pub(crate) const CAPACITY_NODE_ANNOTATION: &str = "keelstone.io/node";
pub(crate) const CAPACITY_SELECTOR: (&str, &str) = ("csi.storage.k8s.io/drivername", DRIVER);

impl Controller {
    /// One object for each class that waits for a pod. A node that is gone has none.
    pub(crate) fn publish_capacity(&mut self, node: &NodeName, is_there: bool) {
        if self.planning.planner.config_mistake().is_some() {
            return;
        }
        let classes =
            self.cache.all::<StorageClass>().filter(|class| class.provisioner == DRIVER && waits_for_pod(class));
        let wanted: Vec<_> = classes.filter(|_| is_there).filter_map(|class| self.capacity(&class, node)).collect();
        for old in self.cache.all_on::<CSIStorageCapacity>(node) {
            if wanted.iter().all(|new| new.key() != old.key()) {
                self.delete(&Object::Capacity(old));
            }
        }
        for new in wanted {
            match self.cache.get::<CSIStorageCapacity>(&self.settings.namespace, &new.name_any()) {
                None => self.create(new),
                Some(old) => drop(self.update(&*old, |old| {
                    (old.capacity, old.maximum_volume_size) = (new.capacity, new.maximum_volume_size);
                })),
            }
        }
    }

    fn capacity(&self, class: &StorageClass, node: &NodeName) -> Option<CSIStorageCapacity> {
        let (free, largest) = self.planning.planner.offer(class, node)?;
        // Whole MiB have one spelling, so what the server stores compares equal to what we write.
        let quantity = |size: Bytes| Some(Quantity(size.round_down(Bytes::mib(1)).to_quantity()));
        let match_labels = Some([(TOPOLOGY_KEY.into(), node.topology())].into());
        let mut capacity = CSIStorageCapacity {
            storage_class_name: class.name_any(),
            node_topology: Some(LabelSelector { match_labels, match_expressions: None }),
            capacity: quantity(free),
            maximum_volume_size: quantity(largest),
            ..Default::default()
        };
        capacity.metadata.name = Some(format!("keelstone-{}", short_hash(&[&class.uid()?, node.as_str()])));
        capacity.metadata.namespace = Some(self.settings.namespace.clone());
        capacity.metadata.owner_references = class.owner_ref(&()).map(|owner| vec![owner]);
        capacity.labels_mut().insert(CAPACITY_SELECTOR.0.into(), CAPACITY_SELECTOR.1.into());
        capacity.annotations_mut().insert(CAPACITY_NODE_ANNOTATION.into(), node.to_string());
        Some(capacity)
    }
}
