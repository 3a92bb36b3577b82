//! Space accounting. It is worked out from the objects, and never kept as a running sum.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use keelstone_api::{LocalDisk, LocalStorageNode, LocalVolumeSnapshot, NodeFeature};
use keelstone_model::{
    Bytes, CopyState, DiskState, DiskUse, Feature, Home, NodeName, PoolClass, PoolReport, Problem, Standing,
    ThinReport, Uuid, VolumeName, VolumeReport,
};
use keelstone_placement::{Candidate, FreeDisk, Need, Space, ThinRoom};

use crate::Controller;
use crate::cluster::Object;
use crate::fleet::{NameHash, Reports};
use crate::replication::Endpoint;
use crate::volumes::Placed;

/// A volume that takes room on a node.
pub(crate) struct Tenant {
    pub name: VolumeName,
    pub home: Home,
    pub size: Bytes,
    pub thin: bool,
    /// Found on disk, with no object.
    pub is_unknown: bool,
}

impl Controller {
    /// All that is placed on a node, that a write in flight is placing there, or that its agent has found.
    pub(crate) fn tenants(&self, node: &NodeName) -> BTreeMap<Uuid, Tenant> {
        let mut tenants = BTreeMap::new();
        if let Some(reported) = self.fleet.live(node) {
            // The ledger also remembers volumes, deleted ones too, whose disk has since been taken out.
            let is_there = |report: &&VolumeReport| report.copy.is_some() && report.state != CopyState::Missing;
            for report in reported.volumes().filter(is_there) {
                let (name, home, size) = (report.name.clone(), report.home, report.size);
                tenants.insert(report.id, Tenant { name, home, size, thin: report.thin, is_unknown: true });
            }
            for disk in reported.disks() {
                if let DiskState::Claimed { id, usable, usage: DiskUse::Volume { id: volume, name }, .. } = &disk.state
                {
                    tenants.insert(
                        *volume,
                        Tenant {
                            name: name.clone(),
                            home: Home::Disk(*id),
                            size: *usable,
                            thin: false,
                            is_unknown: true,
                        },
                    );
                }
            }
        }
        let configs = self.cache.on(node).chain(self.writes.volumes()).filter_map(Object::config);
        for config in configs.filter(|config| config.is_on(node)) {
            let replica =
                config.replica(node).filter(|it| it.standing() == Standing::Diskless && it.copy_id.is_empty());
            let visit = replica.and_then(|replica| config.uid_of(replica).parse().ok());
            for (_, order) in config.orders().filter(|(at, order)| at == node && visit != Some(order.id)) {
                tenants.insert(
                    order.id,
                    Tenant {
                        name: order.name,
                        home: order.home,
                        size: order.size,
                        thin: order.thin,
                        is_unknown: false,
                    },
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
                Need::Pool(class, size) | Need::Thin(class, size) => {
                    space.charge(Home::Pool(class), matches!(need, Need::Thin(..)), size.whole_extents());
                }
                Need::Disk(..) => drop(space.take(need)),
            }
        }
        space
    }

    /// Before what sets have planned there and not yet made.
    pub(crate) fn unreserved_space(&self, node: &NodeName) -> Space {
        self.space_beside(node, self.tenants(node))
    }

    /// Its agent has no room for it, and nor would placement see any. A deposed leader gives away such room.
    pub(crate) fn is_crowded_out(&mut self, Placed { node, order, .. }: &Placed, report: &VolumeReport) -> bool {
        let is_refused = report.problem.iter().any(|it| ["NoSpace", "DiskBusy"].contains(&it.reason.as_str()));
        if !is_refused || report.copy.is_some() {
            return false;
        }
        self.tasks.repeat_when_nodes_change();
        let mut others = self.tenants(node);
        others.remove(&order.id);
        match order.home {
            Home::Disk(_) => others.values().any(|other| other.home == order.home),
            Home::Pool(class) => {
                self.space_beside(node, others).take(Need::in_pool(class, order.thin, order.size)).is_none()
            }
        }
    }

    fn space_beside(&self, node: &NodeName, tenants: BTreeMap<Uuid, Tenant>) -> Space {
        let Some(reported) = self.fleet.live(node) else {
            // Its pools still count for the cluster's default.
            let known = self.cache.get::<LocalStorageNode>("", node.as_str());
            let names = known.iter().flat_map(|it| &it.status).flat_map(|status| status.pools.keys());
            let pools = names.filter_map(|name| Some((PoolClass::from_pool_name(name).ok()?, Bytes::ZERO)));
            return Space { pools: pools.collect(), ..Space::default() };
        };
        let pools = reported.node().into_iter().flat_map(|report| &report.pools);
        let limits =
            self.cache.get::<LocalStorageNode>("", node.as_str()).map(|it| it.thin_limits()).unwrap_or_default();
        let room = |thin: &ThinReport| ThinRoom { limits, spare: thin.held, is_closed: thin.closed.is_some() };
        let held = |pool: &PoolReport| pool.thin.as_ref().map_or(Bytes::ZERO, |thin| thin.held);
        let mut space = Space {
            pools: pools.clone().map(|pool| (pool.class, pool.total - held(pool))).collect(),
            thin: pools.filter_map(|pool| Some((pool.class, room(pool.thin.as_ref()?)))).collect(),
            disks: self.cache.all_on::<LocalDisk>(node).iter().filter_map(|disk| free_disk(disk, reported)).collect(),
            volumes: 0,
        };
        for (id, tenant) in tenants {
            // An LVM pool's total has lost what the volumes on a missing disk took.
            let is_lvm = matches!(tenant.home, Home::Pool(class) if space.thin.contains_key(&class));
            let is_gone = |it: &VolumeReport| {
                it.state == CopyState::Missing || (it.state == CopyState::Lost && !self.is_snapshot(it))
            };
            let size = if is_lvm && reported.volume(id).is_some_and(is_gone) { Bytes::ZERO } else { tenant.size };
            space.charge(tenant.home, tenant.thin, size);
        }
        space
    }

    /// One that has overflowed still takes its room.
    fn is_snapshot(&self, report: &VolumeReport) -> bool {
        self.cache.get::<LocalVolumeSnapshot>("", report.name.as_str()).is_some()
    }

    pub(crate) fn candidate(&self, name: &NodeName) -> Option<Candidate> {
        let node = self.cache.get::<Node>("", name.as_str())?;
        Some(Candidate {
            lacks: self.lacks(name),
            is_draining: self.cache.get::<LocalStorageNode>("", name.as_str()).is_some_and(|it| it.spec.drain),
            ..Candidate::new(name.clone(), &node, self.fleet.live(name).is_some(), self.space(name))
        })
    }

    pub(crate) fn lacks(&self, node: &NodeName) -> Vec<NodeFeature> {
        let feature = |feature: &Feature| match feature {
            Feature::Lvm => NodeFeature::Lvm,
            Feature::Encryption => NodeFeature::Encryption,
            Feature::IoLimits => NodeFeature::IOLimits,
        };
        let report = self.fleet.node(node);
        let mirroring = report.filter(|report| Endpoint::of(report).is_none()).map(|_| NodeFeature::Mirroring);
        mirroring.into_iter().chain(report.into_iter().flat_map(|report| &report.lacks).map(feature)).collect()
    }

    /// Refuses a name that data on some node still carries, so that an empty volume never stands in for it.
    pub(crate) fn check_name_is_free(&mut self, name: &VolumeName) -> Result<(), Problem> {
        let hash = NameHash::of(name);
        let holder =
            self.fleet.all_reports().find(|(node, reported)| reported.has_data_named(hash) && !self.has_departed(node));
        let Some(node) = holder.map(|(node, _)| node.clone()) else { return Ok(()) };
        self.tasks.repeat_when_nodes_change();
        let why = format!(
            "node {node} still holds the data of an earlier volume {name}; restore its object, or use another name"
        );
        Err(Problem::new("NameInUse", why))
    }
}

fn free_disk(disk: &LocalDisk, reported: &Reports) -> Option<FreeDisk> {
    let order = disk.order().filter(|order| order.initialized && order.pool.is_none())?;
    let report =
        reported.disk(&order.name).filter(|it| it.failure().is_none() && !disk.spec.reserved && !disk.spec.drain)?;
    match report.state {
        DiskState::Claimed { id, usable, usage: DiskUse::Free, .. } if id == order.id => {
            Some(FreeDisk { name: order.name, id, class: disk.spec.disk_attributes.class.parse().ok()?, size: usable })
        }
        _ => None,
    }
}
