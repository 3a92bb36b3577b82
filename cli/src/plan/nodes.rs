//! Nodes, from their Node and LocalStorageNode objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use keelstone_api::{LocalStorageNode, NodeFeature, NodeState, ThinPoolSettings};
use keelstone_model::{Bytes, Invalid, NodeName, PoolClass, TOPOLOGY_KEY, ThinLimits, Uuid, one_of};
use keelstone_placement::{Candidate, FreeDisk, Planner, Space, ThinRoom};
use kube::ResourceExt;

#[derive(Default)]
pub(super) struct Nodes(BTreeMap<NodeName, Known>);

#[derive(Default)]
struct Known {
    node: Option<Node>,
    is_agent_down: bool,
    is_draining: bool,
    lacks: Vec<NodeFeature>,
    /// As its LocalStorageNode has it, before this plan.
    stated: Space,
}

impl Nodes {
    /// A node of the cluster. It has no agent unless it has a LocalStorageNode.
    pub fn add_live(&mut self, planner: &mut Planner, node: &Node, storage: Option<&LocalStorageNode>) {
        let Ok(name) = node.name_any().parse::<NodeName>() else { return };
        let status = storage.and_then(|it| it.status.clone()).unwrap_or_default();
        let known = Known {
            node: Some(node.clone()),
            is_agent_down: status.state != Some(NodeState::Ready),
            is_draining: storage.is_some_and(|it| it.spec.drain),
            lacks: status.missing_features,
            stated: storage.and_then(|it| space_of(it, it.thin_limits()).ok()).unwrap_or_default(),
        };
        known.tell(planner, &name, known.stated.clone());
        self.0.insert(name, known);
    }

    pub fn describe(&mut self, planner: &mut Planner, node: Node) -> Result<(), Invalid> {
        let name: NodeName = node.name_any().parse()?;
        let (known, space) = (self.0.entry(name.clone()).or_default(), planner.node(&name).map(|it| it.space.clone()));
        known.node = Some(ready_unless_said(node, &name));
        known.tell(planner, &name, space.unwrap_or_default());
        Ok(())
    }

    pub fn describe_storage(&mut self, planner: &mut Planner, storage: &LocalStorageNode) -> Result<(), Invalid> {
        // The controller would put the settings in force.
        let limits = storage.spec.thin_pool.as_ref().map_or(Ok(storage.thin_limits()), ThinPoolSettings::limits)?;
        let (name, stated): (NodeName, _) = (storage.name_any().parse()?, space_of(storage, limits)?);
        let (known, status) = (self.0.entry(name.clone()).or_default(), storage.status.clone().unwrap_or_default());
        let mut space = stated.clone();
        // What this plan has put there stays taken.
        if let Some(Candidate { space: left, .. }) = planner.node(&name) {
            let free = |space: &Space, class| space.pools.get(class).copied().unwrap_or_default();
            for (class, bytes) in &mut space.pools {
                *bytes = *bytes + free(left, class) - free(&known.stated, class);
            }
            let spare = |space: &Space, class| space.thin.get(class).map_or(Bytes::ZERO, |room| room.spare);
            for (class, room) in &mut space.thin {
                room.spare = room.spare + spare(left, class) - spare(&known.stated, class);
            }
            space.disks.retain(|disk| left.disks.contains(disk) || !known.stated.disks.contains(disk));
            space.volumes += left.volumes.saturating_sub(known.stated.volumes);
        }
        known.node.get_or_insert_with(|| ready_unless_said(Node::default(), &name));
        known.is_agent_down = status.state.is_some_and(|state| state != NodeState::Ready);
        (known.lacks, known.is_draining, known.stated) = (status.missing_features, storage.spec.drain, stated);
        known.tell(planner, &name, space);
        Ok(())
    }
}

impl Known {
    fn tell(&self, planner: &mut Planner, name: &NodeName, space: Space) {
        let candidate = self.node.as_ref().map(|node| Candidate::new(name.clone(), node, !self.is_agent_down, space));
        let (lacks, is_draining) = (self.lacks.clone(), self.is_draining);
        planner.set_node(name, candidate.map(|it| Candidate { lacks, is_draining, ..it }));
    }
}

fn ready_unless_said(mut node: Node, name: &NodeName) -> Node {
    let conditions = node.status.take().and_then(|status| status.conditions).unwrap_or_default();
    let is = |text: &str, word| text.trim().eq_ignore_ascii_case(word);
    if conditions.iter().all(|it| !is(&it.type_, "Ready") || is(&it.status, "True")) {
        let ready = NodeCondition { type_: "Ready".into(), status: "True".into(), ..NodeCondition::default() };
        node.status.get_or_insert_default().conditions = Some(vec![ready]);
    }
    node.labels_mut().insert(TOPOLOGY_KEY.into(), name.topology());
    node
}

fn space_of(storage: &LocalStorageNode, limits: ThinLimits) -> Result<Space, Invalid> {
    let of_disks = PoolClass::DISKS.map(|class| (format!("LocalDisk_Pool{class}"), (class, true)));
    let kinds = PoolClass::ALL.map(|class| (class.pool_name(), (class, false))).into_iter();
    let kinds: Vec<_> = kinds.chain(of_disks.iter().map(|(name, kind)| (name.as_str(), *kind))).collect();
    let mut space = Space::default();
    for (name, pool) in storage.status.iter().flat_map(|status| &status.pools) {
        let (class, has_disks) = one_of(name, &kinds).map_err(|why| why.at("status.pools"))?;
        if pool.free_capacity_bytes < 0 {
            return Err(Invalid(format!("status.pools.{name}.freeCapacityBytes: it cannot be negative")));
        }
        space.volumes += usize::try_from(pool.used_volume_count.min(1 << 20)).unwrap_or_default();
        if !has_disks {
            space.pools.insert(class, Bytes::from_api(pool.free_capacity_bytes));
            if let Some(thin) = &pool.thin_pool {
                if thin.spare_bytes < 0 {
                    return Err(Invalid(format!("status.pools.{name}.thinPool.spareBytes: it cannot be negative")));
                }
                let (spare, is_closed) = (Bytes::from_api(thin.spare_bytes), !thin.closed.is_empty());
                space.thin.insert(class, ThinRoom { limits, spare, is_closed });
            }
            continue;
        }
        let disks = (0..).zip(&pool.disks).filter(|(_, it)| one_of(&it.state, &[("", ()), ("Available", ())]).is_ok());
        space.disks.extend(disks.map(|(number, disk)| FreeDisk {
            name: disk.dev_path.clone(),
            id: Uuid::from_u64_pair(class as u64, number),
            class,
            size: Bytes::from_api(disk.capacity_bytes),
        }));
    }
    Ok(space)
}
