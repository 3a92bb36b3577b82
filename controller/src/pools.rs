//! A node's order: the limits of its thin pools, and the existing volume groups that claims name.

use keelstone_api::{LocalStorageNode, NodeConfig, ThinPoolSettings};
use keelstone_model::{NodeName, Order};

use crate::Controller;
use crate::cluster::Watched;

impl Controller {
    /// `None` until there is something to tell.
    pub(crate) fn node_config(&self, node: &NodeName, object: &LocalStorageNode) -> Option<NodeConfig> {
        let old = object.spec.config.clone();
        let Some(report) = self.fleet.node(node) else { return old };
        let asked = object.spec.thin_pool.clone().unwrap_or_default().limits().unwrap_or(object.thin_limits());
        let volume_groups = self.claimed_groups(node, old.as_ref());
        // An agent keeps its order when the object is deleted, so that has to be replaced too.
        let is_needed =
            old.is_some() || asked != Default::default() || !volume_groups.is_empty() || report.order.is_some();
        let held = report.order.filter(|(its, _)| object.order().is_some_and(|order| order.object == *its));
        let (version, cluster_id) = (old.as_ref().map_or(0, |old| old.version), self.settings.cluster.to_string());
        let mut new = NodeConfig { version, cluster_id, thin_pool: ThinPoolSettings::of(asked), volume_groups };
        // It holds nothing but settings, so after a restore of etcd the object's are right.
        let held = held.and_then(|(_, version)| i64::try_from(version.0).ok()).unwrap_or(0);
        if old.is_some_and(|old| old != new) || held > version {
            new.version = version.max(held).saturating_add(1);
        }
        is_needed.then_some(new)
    }

    pub(crate) fn deliver_node_order(&mut self, node: &NodeName, object: &LocalStorageNode) {
        let Some((order, report)) = object.order().zip(self.fleet.node(node)) else { return };
        if report.order != Some((order.object, order.version)) {
            self.resend(object.key(), node, Order::Node(order));
        }
    }
}
