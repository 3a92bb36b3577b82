//! Keeping one LocalDisk for each disk that an agent reports, and sending the orders that claim them.

use std::sync::Arc;
use std::time::Duration;

use keelstone_api::{
    ClaimState, DiskAttributes, DiskConfig, DiskOwner, DiskPresence, LocalDisk, LocalDiskClaim, LocalDiskSpec,
    LocalDiskStatus, refuse_unsupported,
};
use keelstone_model::{DiskReport, DiskState, DiskUse, NodeName, Order, Problem, Trace, limits};
use kube::ResourceExt;

use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched};
use crate::fleet::Presence;
use crate::status::{Conditions, offline};

const RESEND_AFTER: Duration = Duration::from_secs(2);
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
            self.describe(&mut disk.spec, report);
            self.create(disk);
        }
        for disk in self.cache.all_on::<LocalDisk>(node) {
            let report = reports.iter().find(|report| report.name == disk.name_any());
            self.reconcile_disk(node, &disk, report);
        }
        let any_node = self.cache.all_naming::<LocalDiskClaim>(&Key::global(Kind::Node, ""));
        for claim in self.cache.all_on::<LocalDiskClaim>(node).into_iter().chain(any_node) {
            self.wake(claim.key());
        }
    }

    /// Whether the node has, or is about to have, as many LocalDisks as it may.
    pub(super) fn has_all_its_disks(&self, node: &NodeName) -> bool {
        let is_coming = |object: &&Object| matches!(object, Object::Disk(disk) if disk.spec.node_name == node.as_str() && disk.uid().is_none());
        let listed = self.cache.on(node).filter(|object| matches!(object, Object::Disk(_)));
        listed.chain(self.writes.results().filter(is_coming)).count() >= limits::DISKS_PER_NODE
    }

    fn reconcile_disk(&mut self, node: &NodeName, disk: &Arc<LocalDisk>, report: Option<&DiskReport>) {
        let (object, is_live) = (Object::Disk(disk.clone()), self.fleet.live(node).is_some());
        let labelled = disk.order().filter(|order| order.initialized);
        // Under a labelled disk's name, a blank disk or another label is some other disk.
        let report = report.filter(|report| match (&report.state, &labelled) {
            (DiskState::Claimed { id, .. }, Some(order)) => *id == order.id,
            (DiskState::Blank, Some(_)) => false,
            _ => true,
        });
        let volume = self.volume_on(node, disk);
        let is_gone = if is_live { report.is_none() && labelled.is_none() } else { self.has_departed(node) };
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
            Some(report) => self.describe(&mut spec, report),
            None => spec.state = Some(if is_live { DiskPresence::Inactive } else { DiskPresence::Unknown }),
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
        let (Some(order), Some(mirror)) = (disk.order(), self.fleet.live(node)) else { return };
        let is_held = mirror.claim(order.id).is_some_and(|claim| claim.version >= order.version);
        if (order.initialized && is_held) || (!order.initialized && disk.spec.reserved) {
            return;
        }
        let sent = &mut self.notes.entry(disk.key()).or_default().claim_sent;
        let due = sent.filter(|(version, _)| *version == order.version).map_or(self.now, |(_, at)| at + RESEND_AFTER);
        if due <= self.now {
            *sent = Some((order.version, self.now));
            self.send(node, Order::Disk(order), Trace::default());
        }
        self.tasks.repeat(if due <= self.now { self.now + RESEND_AFTER } else { due });
    }

    fn describe(&self, spec: &mut LocalDiskSpec, report: &DiskReport) {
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
        spec.partitioned =
            matches!(report.state, DiskState::Claimed { .. } | DiskState::Unusable { partitioned: true, .. });
        // This ends a claim, and also takes back a disk of this cluster whose object was lost.
        if let DiskState::Claimed { id, cluster, .. } = report.state
            && cluster == self.settings.cluster
            && spec.config.as_ref().is_none_or(|config| !config.initialized)
        {
            let old = spec.config.take().unwrap_or_default();
            let (disk_id, cluster_id) = (id.to_string(), cluster.to_string());
            spec.uuid = disk_id.clone();
            spec.config = Some(DiskConfig { version: old.version + 1, disk_id, cluster_id, initialized: true, ..old });
        }
        spec.owner = match &report.state {
            _ if spec.config.is_some() => DiskOwner::WholeDisks.name(),
            _ if spec.reserved && spec.claim_ref.is_some() => DiskOwner::Reserved.name(),
            DiskState::Blank => "",
            DiskState::Claimed { .. } | DiskState::Unusable { .. } => SYSTEM,
        }
        .into();
        spec.claim_ref.take_if(|_| spec.config.is_none() && !spec.reserved);
    }

    fn show_disk(
        &mut self,
        node: &NodeName,
        disk: &Arc<LocalDisk>,
        report: Option<&DiskReport>,
        volume: Option<(String, String)>,
    ) {
        let (order, state) = (disk.order(), report.map(|report| &report.state));
        let refused = order.as_ref().and_then(|order| self.fleet.live(node)?.claim(order.id)?.problem.clone());
        let problem = match state {
            None if self.fleet.live(node).is_none() => Some(offline(node)),
            None => Some(Problem::new("Missing", "the disk is not on its node; it resumes when it returns")),
            Some(DiskState::Unusable { problem, .. }) => Some(problem.clone()),
            Some(DiskState::Claimed { .. }) if order.is_none() => {
                Some(Problem::new("OtherCluster", "another Keelstone cluster has claimed it; to use it here, zero it"))
            }
            Some(DiskState::Claimed { usage: DiskUse::Wiping { .. }, .. }) => {
                Some(Problem::new("Wiping", "it is being zeroed, and is free after that"))
            }
            Some(DiskState::Claimed { .. }) => None,
            Some(DiskState::Blank) => refused,
        };
        let claim_state = match (&order, state) {
            (Some(order), _) if order.initialized => ClaimState::Bound,
            _ if disk.spec.reserved => ClaimState::Reserved,
            (Some(_), _) => ClaimState::Pending,
            (None, Some(DiskState::Blank)) => ClaimState::Available,
            (None, _) => ClaimState::Unusable,
        };
        let (found, wiping_bytes) = match state {
            Some(DiskState::Claimed { usage: DiskUse::Volume { name, .. }, .. }) => (name.to_string(), None),
            Some(DiskState::Claimed { usage: DiskUse::Wiping { left }, .. }) => (String::new(), Some(left.to_api())),
            _ => (String::new(), None),
        };
        let (volume, claim) = volume.unwrap_or((found, String::new()));
        let refusal = refuse_unsupported(&[("spec.drain", disk.spec.drain, "moving volumes")]);
        let refusal = refusal.err().map(|why| Problem::new("InvalidSpec", why));
        let conditions = Conditions::new(&disk.metadata, disk.status.as_ref().map(|it| &it.conditions), self.date())
            .good_unless("Ready", problem.as_ref())
            .good_unless("Accepted", refusal.as_ref())
            .all;
        let trouble = problem.filter(|problem| order.is_some() && problem.reason != "Wiping");
        for Problem { reason, message } in trouble.iter().chain(&refusal) {
            self.warn(&Object::Disk(disk.clone()), reason, message);
        }
        let status = LocalDiskStatus { claim_state: Some(claim_state), volume, claim, wiping_bytes, conditions };
        self.update_status(&**disk, |disk| disk.status = Some(status));
    }
}
