//! A PersistentVolume's node affinity cannot change, so it has a second term that a label on a node can meet.

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use keelstone_api::{MOVED_HERE, MOVED_LABEL_PREFIX};
use keelstone_model::TOPOLOGY_KEY;
use kube::ResourceExt;

use crate::Controller;
use crate::cluster::{Key, Kind};
use crate::volumes::Placed;

const GONE: &str = "gone";

/// A copy that a move may yet take back draws no pod.
fn settled(placed: &Placed) -> impl Iterator<Item = &Placed> {
    let arriving = placed.arriving();
    placed.holders().filter(move |holder| Some(&holder.node) != arriving.as_ref())
}

pub(super) fn topologies(placed: &Placed) -> Vec<String> {
    settled(placed).map(|holder| holder.node.topology()).collect()
}

/// `None` for a PersistentVolume whose affinity no label can change.
fn first_nodes<'a>(volume: &'a PersistentVolume, label: &str) -> Option<&'a Vec<String>> {
    let terms = &volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
    let [node, unlabelled] = terms.first()?.match_expressions.as_deref()? else { return None };
    node.values.as_ref().filter(|_| node.key == TOPOLOGY_KEY && unlabelled.key == label)
}

/// The volumes for which a node has a label.
pub(crate) fn moved_volumes(node: &Node) -> impl Iterator<Item = &str> {
    node.labels().keys().filter_map(|key| key.strip_prefix(MOVED_LABEL_PREFIX))
}

impl Controller {
    /// Keeps the labels of a volume that has left its first nodes, or is leaving. One that has not touches no Node.
    pub(crate) fn label_nodes(&mut self, placed: &Placed) {
        let name = placed.order.name.as_str();
        let label = format!("{MOVED_LABEL_PREFIX}{name}");
        let Some(first) = placed.persistent_volumes.iter().find_map(|volume| first_nodes(volume, &label)) else {
            return;
        };
        // Kubelet checks the affinity again after a restart. Without the label, the next pod could be sent there too.
        if let Some(head) = placed.writer().filter(|head| head.is_used() && !placed.has_copy_on(&head.node)) {
            let remedy = "delete its pod before that node or its kubelet restarts, or the pod cannot start again";
            self.pass_on_warning(placed, "PodLeftBehind", &format!("its copy has left node {}; {remedy}", head.node));
        }
        // A pod that starts during a move then waits in the scheduler, which can still send it to the new node.
        let is_leaving = !self.moves_live(placed) && self.move_of(placed).is_some();
        let mut nodes = self.cache.all_naming::<Node>(&Key::global(Kind::Volume, name));
        if *first != topologies(placed) || is_leaving {
            nodes.extend(settled(placed).filter_map(|holder| self.cache.get("", holder.node.as_str())));
            nodes.extend(first.iter().flat_map(|topology| self.cache.nodes_with_topology(topology)));
        }
        for node in nodes {
            let wanted = match settled(placed).find(|holder| node.name_any() == holder.node.as_str()) {
                Some(_) if is_leaving => Some(GONE),
                Some(holder) => (!first.contains(&holder.node.topology())).then_some(MOVED_HERE),
                None => node.labels().get(TOPOLOGY_KEY).is_some_and(|its| first.contains(its)).then_some(GONE),
            };
            self.set_label(&node, &label, wanted);
        }
    }

    /// Returns whether no node has the volume's label any more.
    pub(crate) fn unlabel_nodes(&mut self, volume: &str) -> bool {
        let labelled = self.cache.all_naming::<Node>(&Key::global(Kind::Volume, volume));
        labelled.iter().for_each(|node| self.set_label(node, &format!("{MOVED_LABEL_PREFIX}{volume}"), None));
        labelled.is_empty()
    }

    fn set_label(&mut self, node: &Node, label: &str, value: Option<&str>) {
        if node.labels().get(label).map(String::as_str) != value {
            self.update(node, |node| {
                node.labels_mut().remove(label);
                node.labels_mut().extend(value.map(|value| (label.to_owned(), value.to_owned())));
            });
        }
    }
}
