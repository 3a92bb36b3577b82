//! Keeping one LocalDisk for each disk that an agent reports, and sending the orders that claim them.

use std::sync::Arc;
use std::time::Duration;

use keelstone_api::{
    DiskAttributes, DiskConfig, DiskOwner, DiskPresence, LocalDisk, LocalDiskClaim, LocalDiskSpec, SmartInfo,
};
use keelstone_model::{Bytes, ClaimReport, DiskReport, DiskState, DiskUse, NodeName, Order, Trace, Uuid, limits};
use kube::ResourceExt;

use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched};
use crate::fleet::Presence;
use crate::tasks::Task;

const RESEND_AFTER: Duration = Duration::from_secs(2);
/// A claim with a selector looks at every node's disks, so the more nodes there are, the less often it runs.
const CLAIM_DELAY_PER_NODE: Duration = Duration::from_millis(2);
/// The owner shown for a disk that holds something that is not ours.
const SYSTEM: &str = "system";

impl Controller {
    pub(crate) fn reconcile_disks(&mut self, node: &NodeName) {
        if self.fleet.presence(node) == Some(Presence::Unknown) {
            return;
        }
        let reports: Vec<DiskReport> = self.fleet.live(node).into_iter().flat_map(|it| it.disks()).cloned().collect();
        let unlisted = reports.iter().filter(|report| self.cache.get::<LocalDisk>("", &report.name).is_none());
        for report in unlisted.take(limits::DISKS_PER_NODE).collect::<Vec<_>>() {
            if !self.await_write(&Key::global(Kind::Disk, &report.name)) && self.has_all_its_disks(node) {
                break;
            }
            let spec = LocalDiskSpec { node_name: node.to_string(), ..Default::default() };
            let mut disk = LocalDisk::new(&report.name, spec);
            self.describe(node, &mut disk.spec, report);
            self.create(disk);
        }
        self.relist_missing_members(node);
        for disk in
            reports.iter().filter_map(|report| self.cache.get::<LocalDisk>("", &report.name)).collect::<Vec<_>>()
        {
            self.follow_disk(&disk);
        }
        for disk in self.cache.all_on::<LocalDisk>(node) {
            let report = reports.iter().find(|report| report.name == disk.name_any());
            self.reconcile_disk(node, &disk, report);
        }
        self.cache.all_on::<LocalDiskClaim>(node).iter().for_each(|claim| self.wake(claim.key()));
        let others = u32::try_from(self.fleet.len().saturating_sub(1)).unwrap_or(u32::MAX);
        for claim in self.cache.all_naming::<LocalDiskClaim>(&Key::global(Kind::Node, "")) {
            self.tasks.add(Task::Object(claim.key()), self.now + CLAIM_DELAY_PER_NODE * others);
        }
    }

    /// A pool waits for a missing disk until that is drained, so it always has an object to say so on.
    fn relist_missing_members(&mut self, node: &NodeName) {
        let Some(reported) = self.fleet.live(node) else { return };
        let is_unlisted = |it: &&ClaimReport| {
            reported.disk(&it.name).is_none() && self.cache.get::<LocalDisk>("", &it.name).is_none()
        };
        for claim in reported.claims().filter(is_unlisted).take(limits::DISKS_PER_NODE).cloned().collect::<Vec<_>>() {
            if let Some((class, _)) = claim.pooled.filter(|_| !self.has_all_its_disks(node)) {
                let config = DiskConfig {
                    class: class.to_string(),
                    pooled: true,
                    ..self.adopted(node, claim.id, DiskConfig::default())
                };
                let spec = LocalDiskSpec {
                    node_name: node.to_string(),
                    owner: DiskOwner::LvmPool.name().into(),
                    config: Some(config),
                    ..Default::default()
                };
                self.create(LocalDisk::new(&claim.name, spec));
            }
        }
    }

    /// The config of a disk that is found labelled, at a version above any that its agent holds.
    fn adopted(&self, node: &NodeName, id: Uuid, old: DiskConfig) -> DiskConfig {
        let held = self
            .fleet
            .live(node)
            .and_then(|reported| reported.claim(id))
            .map_or(0, |claim| Bytes(claim.version.0).to_api());
        let (disk_id, cluster_id) = (id.to_string(), self.settings.cluster.to_string());
        DiskConfig { version: old.version.max(held).saturating_add(1), disk_id, cluster_id, initialized: true, ..old }
    }

    /// Gives a claimed disk to the one other node that has it, if its own is known not to. Returns whether it does.
    fn follow_disk(&mut self, disk: &LocalDisk) -> bool {
        let Some((order, old)) = disk.order().filter(|it| it.initialized).zip(disk.spec.node_name.parse().ok()) else {
            return false;
        };
        let has_it = |node: &NodeName| {
            let report = self.fleet.live(node).and_then(|reported| reported.disk(&order.name));
            report.is_some_and(|report| matches!(report.state, DiskState::Claimed { id, .. } if id == order.id))
        };
        if has_it(&old) || (self.fleet.live(&old).is_none() && !self.has_departed(&old)) {
            return false;
        }
        let Ok([node]) = <[_; 1]>::try_from(self.fleet.names().into_iter().filter(has_it).collect::<Vec<_>>()) else {
            return false;
        };
        !self.update(disk, |disk| (disk.spec.pre_node_name, disk.spec.node_name) = (old.to_string(), node.to_string()))
    }

    /// Whether the node has, or is about to have, as many LocalDisks as it may.
    pub(super) fn has_all_its_disks(&self, node: &NodeName) -> bool {
        let is_coming = |object: &&Object| matches!(object, Object::Disk(disk) if disk.spec.node_name == node.as_str() && disk.uid().is_none());
        let listed = self.cache.on(node).filter(|object| matches!(object, Object::Disk(_)));
        listed.chain(self.writes.results().filter(is_coming)).count() >= limits::DISKS_PER_NODE
    }

    fn reconcile_disk(&mut self, node: &NodeName, disk: &Arc<LocalDisk>, report: Option<&DiskReport>) {
        if self.follow_disk(disk) {
            return;
        }
        let (object, is_live) = (Object::Disk(disk.clone()), self.fleet.live(node).is_some());
        let labelled = disk.order().filter(|order| order.initialized);
        // Under a labelled disk's name, a blank disk or another label is some other disk.
        let report = report.filter(|report| match (&report.state, &labelled) {
            (DiskState::Claimed { id, .. }, Some(order)) => *id == order.id,
            (DiskState::Blank, Some(_)) => false,
            _ => true,
        });
        let volume = self.volume_on(node, disk);
        let is_retired = labelled.as_ref().is_none_or(|order| self.has_left_pool(node, order));
        let is_gone = if is_live { report.is_none() && is_retired } else { self.has_departed(node) };
        // An order that is not carried out yet stands only while its claim does. The disk is then listed afresh.
        let is_withdrawn = is_live
            && disk.order().is_some_and(|order| !order.initialized)
            && report.is_none_or(|report| !matches!(report.state, DiskState::Claimed { .. }))
            && disk.spec.claim_ref.as_ref().is_none_or(|taker| {
                let claim = self.cache.get::<LocalDiskClaim>("", taker.name.as_deref().unwrap_or_default());
                claim.is_none_or(|claim| claim.metadata.uid != taker.uid)
            });
        if (is_gone || is_withdrawn) && !disk.spec.reserved && volume.is_none() {
            return self.delete(&object);
        }
        self.deliver_claim(node, disk);
        let mut spec = disk.spec.clone();
        match report {
            Some(report) => self.describe(node, &mut spec, report),
            None => spec.state = Some(if is_live { DiskPresence::Inactive } else { DiskPresence::Unknown }),
        }
        if let Some(config) = spec.config.as_mut().filter(|it| is_live && it.initialized && it.drain != spec.drain) {
            let id = config.disk_id.parse().unwrap_or_default();
            *config = DiskConfig { drain: spec.drain, ..self.adopted(node, id, config.clone()) };
        }
        if self.update(&**disk, |disk| disk.spec = spec) {
            self.show_disk(node, disk, report, volume);
        }
    }

    /// The name and claim of the volume that is placed on a disk.
    fn volume_on(&self, node: &NodeName, disk: &LocalDisk) -> Option<(String, String)> {
        let mut configs = self.cache.on(node).filter_map(|object| object.volume()?.config());
        let config = configs.find(|config| config.local_disk_name == disk.name_any())?;
        Some((config.volume_name.clone(), config.claim.clone()))
    }

    /// An agent tries a disk once for each order that it gets, so the order goes out until the disk is labelled.
    fn deliver_claim(&mut self, node: &NodeName, disk: &LocalDisk) {
        let (Some(order), Some(reported)) = (disk.order(), self.fleet.live(node)) else { return };
        let is_held = reported.claim(order.id).is_some_and(|claim| claim.version >= order.version);
        if !(if order.initialized { is_held } else { disk.spec.reserved || disk.spec.drain }) {
            self.resend(disk.key(), node, Order::Disk(order));
        }
    }

    /// Sends an object's order unless it has just been sent, and runs the current task again when it is due once more.
    pub(crate) fn resend(&mut self, key: Key, node: &NodeName, order: Order) {
        let sent = &mut self.notes.entry(key).or_default().claim_sent;
        let due = sent.filter(|(version, _)| *version == order.version()).map_or(self.now, |(_, at)| at + RESEND_AFTER);
        if due <= self.now {
            *sent = Some((order.version(), self.now));
            self.send(node, order, Trace::default());
        }
        self.tasks.repeat(if due <= self.now { self.now + RESEND_AFTER } else { due });
    }

    fn describe(&self, node: &NodeName, spec: &mut LocalDiskSpec, report: &DiskReport) {
        let hardware = report.hardware.clone();
        if spec.device_path != report.path {
            spec.pre_device_path = std::mem::replace(&mut spec.device_path, report.path.clone());
        }
        (spec.major, spec.minor) = (report.major.to_string(), report.minor.to_string());
        (spec.dev_links, spec.capacity) = (report.links.clone(), hardware.size.to_api());
        spec.state = Some(DiskPresence::Active);
        spec.disk_attributes = DiskAttributes {
            class: hardware.class.to_string(),
            dev_type: "disk".into(),
            vendor: hardware.vendor,
            model_name: hardware.model,
            serial_number: hardware.serial,
            wwn: hardware.wwn,
            protocol: hardware.protocol,
        };
        let overall_health = if report.failure().is_some() { "Failed" } else { "Passed" }.into();
        (spec.support_smart, spec.smart_info) =
            (report.health.is_some(), report.health.is_some().then_some(SmartInfo { overall_health }));
        spec.partitioned =
            matches!(report.state, DiskState::Claimed { .. } | DiskState::Unusable { partitioned: true, .. });
        // This ends a claim, and also takes back a disk of this cluster whose object was lost.
        if let DiskState::Claimed { id, cluster, usage, .. } = &report.state
            && *cluster == self.settings.cluster
            && spec.config.as_ref().is_none_or(|config| !config.initialized)
        {
            let mut config = self.adopted(node, *id, spec.config.take().unwrap_or_default());
            if let DiskUse::Pooled(class) = usage {
                (config.class, config.pooled) = (class.to_string(), true);
            }
            (spec.uuid, spec.config) = (id.to_string(), Some(config));
        }
        if let Some(config) = spec.config.as_ref().filter(|config| !config.class.is_empty()) {
            spec.disk_attributes.class.clone_from(&config.class);
        }
        spec.owner = match &report.state {
            _ if spec.config.as_ref().is_some_and(|config| config.pooled) => DiskOwner::LvmPool.name(),
            _ if spec.config.is_some() => DiskOwner::WholeDisks.name(),
            _ if spec.reserved && spec.claim_ref.is_some() => DiskOwner::Reserved.name(),
            DiskState::Blank => "",
            DiskState::Claimed { .. } | DiskState::Unusable { .. } => SYSTEM,
        }
        .into();
        spec.claim_ref.take_if(|_| spec.config.is_none() && !spec.reserved);
    }
}
