//! LocalDiskClaims that take the free space of a volume group that exists.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelstone_api::{DiskVerdict, LocalDiskClaim, NodeConfig, VolumeGroup};
use keelstone_model::{GroupReport, NodeName, PoolClass, Problem, limits};
use kube::ResourceExt;
use kube::core::SelectorExt;

use super::matching::{Nodes, Wish};
use crate::Controller;
use crate::cluster::{Key, Kind};
use crate::tasks::Task;

impl Controller {
    /// The node's report on the group and the class that it gets, or why it gets none.
    fn group_on(&self, node: &NodeName, name: &str, wish: &Wish) -> Result<(&GroupReport, PoolClass), String> {
        let groups = &self.fleet.node(node).ok_or("its agent does not answer")?.groups;
        let names: Vec<&str> = groups.iter().map(|group| group.name.as_str()).collect();
        let absent = || format!("its agent sees no volume group {name}, only these: {}", names.join(", "));
        let group = groups.iter().find(|group| group.name == name).ok_or_else(absent)?;
        let class = wish.treat_as.filter(|_| !group.is_in_pool).unwrap_or(group.class);
        self.pool_obstacle(node, class).map_or(Ok((group, class)), Err)
    }

    /// A group that is out of sight stays while a claim names it, so that its volumes count as missing and not as gone.
    pub(crate) fn claimed_groups(&self, node: &NodeName, old: Option<&NodeConfig>) -> Vec<VolumeGroup> {
        let object = self.cache.get::<Node>("", node.as_str());
        let any_node = self.cache.all_naming::<LocalDiskClaim>(&Key::global(Kind::Node, ""));
        let mut groups = BTreeMap::new();
        for wish in
            self.cache.all_on::<LocalDiskClaim>(node).iter().chain(&any_node).filter_map(|it| Wish::read(&it.spec).ok())
        {
            let is_here = match &wish.nodes {
                Nodes::One(one) => one == node,
                Nodes::Matching(selector) => object.iter().any(|it| selector.matches(it.labels())),
            };
            let Some(name) = wish.group.clone().filter(|_| is_here) else { continue };
            let before =
                old.iter().flat_map(|old| &old.volume_groups).find(|it| it.name == name).map(|it| it.class.clone());
            if let Some(class) = self.group_on(node, &name, &wish).ok().map(|(_, class)| class.to_string()).or(before) {
                groups.entry(name).or_insert(class);
            }
        }
        groups.into_iter().take(limits::GROUPS_PER_NODE).map(|(name, class)| VolumeGroup { name, class }).collect()
    }

    pub(super) fn reconcile_group_claim(&mut self, claim: &Arc<LocalDiskClaim>, wish: &Wish, nodes: &[NodeName]) {
        let (mut verdicts, mut unfinished) = (Vec::new(), None);
        for node in nodes {
            let found = self.group_on(node, wish.group.as_deref().unwrap_or_default(), wish);
            let (matched, message) = match found {
                Ok((group, class)) if group.is_in_pool => (true, format!("it is in the {class} pool")),
                Ok((group, _)) => {
                    let why =
                        group.problem.as_ref().map_or("it is being tagged", |problem| &problem.message).to_owned();
                    unfinished = Some(Problem::new("Claiming", format!("{node}: {why}")));
                    self.tasks.add(Task::Summary(node.clone()), self.now);
                    (false, why)
                }
                Err(why) => (false, why),
            };
            verdicts.push(DiskVerdict { name: node.to_string(), matched, message });
        }
        let has_some = verdicts.iter().any(|verdict| verdict.matched);
        let none = || {
            (!has_some).then(|| Problem::new("NoDisks", "no node has the volume group; status.disks says why for each"))
        };
        self.show_disk_claim(claim, has_some, unfinished.or_else(none), verdicts);
    }
}
