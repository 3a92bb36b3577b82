//! Space accounting. It is worked out from the objects each time, so nothing can drift or needs rebuilding.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use keelstone_api::{LocalDisk, LocalStorageNode};
use keelstone_model::{
    Bytes, CopyState, DiskState, DiskUse, Home, NodeName, PoolClass, Problem, Uuid, VolumeName, VolumeReport,
};
use keelstone_placement::{Candidate, FreeDisk, Need, Space};

use crate::Controller;
use crate::cluster::Object;
use crate::fleet::Mirror;

/// A volume that takes room on a node.
pub(crate) struct Tenant {
    pub name: VolumeName,
    pub home: Home,
    pub size: Bytes,
    /// Found on disk, with no object.
    pub is_unknown: bool,
}

impl Controller {
    /// All that is placed on a node, that a write in flight is placing there, or that its agent has found.
    pub(crate) fn tenants(&self, node: &NodeName) -> BTreeMap<Uuid, Tenant> {
        let mut tenants = BTreeMap::new();
        if let Some(mirror) = self.fleet.live(node) {
            // The ledger also remembers volumes, deleted ones too, whose disk has since been taken out.
            let is_there = |report: &&VolumeReport| report.copy.is_some() && report.state != CopyState::Missing;
            for report in mirror.volumes().filter(is_there) {
                let (name, home, size) = (report.name.clone(), report.home, report.size);
                tenants.insert(report.id, Tenant { name, home, size, is_unknown: true });
            }
            for disk in mirror.disks() {
                if let DiskState::Claimed { id, usable, usage: DiskUse::Volume { id: volume, name }, .. } = &disk.state
                {
                    tenants.insert(
                        *volume,
                        Tenant { name: name.clone(), home: Home::Disk(*id), size: *usable, is_unknown: true },
                    );
                }
            }
        }
        let configs = self.cache.on(node).chain(self.writes.volumes()).filter_map(|it| Object::volume(it)?.config());
        for config in configs.filter(|config| config.is_on(node)) {
            let orders = config.order().into_iter().chain(config.vacating_order());
            for (_, order) in orders.filter(|(at, _)| at == node) {
                tenants.insert(
                    order.id,
                    Tenant { name: order.name, home: order.home, size: order.size, is_unknown: false },
                );
            }
        }
        tenants
    }

    /// What is left for anything new.
    pub(crate) fn space(&self, node: &NodeName) -> Space {
        let mut space = self.unreserved_space(node);
        for need in self.reservations(node) {
            match need {
                Need::Pool(class, size) => space.charge(Home::Pool(class), size.whole_extents()),
                Need::Disk(..) => drop(space.take(need)),
            }
        }
        space
    }

    /// Before what sets have planned there and not yet made.
    pub(crate) fn unreserved_space(&self, node: &NodeName) -> Space {
        let Some(mirror) = self.fleet.live(node) else {
            // Its pools still count for the cluster's default.
            let known = self.cache.get::<LocalStorageNode>("", node.as_str());
            let names = known.iter().flat_map(|it| &it.status).flat_map(|status| status.pools.keys());
            let pools = names.filter_map(|name| Some((PoolClass::from_pool_name(name).ok()?, Bytes::ZERO)));
            return Space { pools: pools.collect(), ..Space::default() };
        };
        let pools = mirror.node().into_iter().flat_map(|report| &report.pools);
        let mut space = Space {
            pools: pools.map(|pool| (pool.class, pool.total)).collect(),
            disks: self.cache.all_on::<LocalDisk>(node).iter().filter_map(|disk| free_disk(disk, mirror)).collect(),
            volumes: 0,
        };
        self.tenants(node).values().for_each(|tenant| space.charge(tenant.home, tenant.size));
        space
    }

    pub(crate) fn candidate(&self, name: &NodeName) -> Option<Candidate> {
        let node = self.cache.get::<Node>("", name.as_str())?;
        let status = self.cache.get::<LocalStorageNode>("", name.as_str());
        let lacks =
            status.iter().flat_map(|it| &it.status).flat_map(|status| status.missing_features.clone()).collect();
        Some(Candidate {
            lacks,
            ..Candidate::new(name.clone(), &node, self.fleet.live(name).is_some(), self.space(name))
        })
    }

    /// Refuses a name that data on some node still carries, so that an empty volume never stands in for it.
    pub(crate) fn check_name_is_free(&mut self, name: &VolumeName) -> Result<(), Problem> {
        let holder =
            self.fleet.mirrors().find(|(node, mirror)| mirror.has_data_named(name) && !self.has_departed(node));
        let Some(node) = holder.map(|(node, _)| node.clone()) else { return Ok(()) };
        self.tasks.repeat_when_nodes_change();
        let why = format!(
            "node {node} still holds the data of an earlier volume {name}; restore its object, or use another name"
        );
        Err(Problem::new("NameInUse", why))
    }
}

fn free_disk(disk: &LocalDisk, mirror: &Mirror) -> Option<FreeDisk> {
    let order = disk.order().filter(|order| order.initialized && !disk.spec.reserved)?;
    let report = mirror.disk(&order.name)?;
    match report.state {
        DiskState::Claimed { id, usable, usage: DiskUse::Free, .. } if id == order.id => {
            Some(FreeDisk { name: order.name, id, class: report.hardware.class, size: usable })
        }
        _ => None,
    }
}
