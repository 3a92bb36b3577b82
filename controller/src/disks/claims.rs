//! LocalDiskClaims.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelstone_api::{
    DiskClaimState, DiskConfig, DiskOwner, DiskPresence, DiskVerdict, LocalDisk, LocalDiskClaim, LocalDiskClaimStatus,
};
use keelstone_model::{DiskState, NodeName, Problem};
use kube::ResourceExt;
use kube::core::SelectorExt;

use super::matching::{Nodes, Wish};
use crate::Controller;
use crate::cluster::{Key, Object, Watched};
use crate::fleet::Presence;
use crate::status::Conditions;

const MOST_DISKS_LISTED: usize = 100;

impl Controller {
    pub(crate) fn reconcile_disk_claim(&mut self, key: &Key) {
        let Some(claim) = self.cache.get::<LocalDiskClaim>("", &key.name) else { return };
        let wish = match Wish::read(&claim.spec) {
            Ok(wish) => wish,
            Err(why) => return self.show_disk_claim(&claim, Some(Problem::new("InvalidSpec", why)), Vec::new()),
        };
        let nodes: Vec<NodeName> = match &wish.nodes {
            Nodes::One(node) => vec![node.clone()],
            Nodes::Matching(selector) => {
                let matching = self.cache.all::<Node>().filter(|node| selector.matches(node.labels()));
                matching.filter_map(|node| node.name_any().parse().ok()).collect()
            }
        };
        // A claim that is not standing chooses once, so it waits until every disk can be seen.
        if nodes.iter().any(|node| self.is_inventory_behind(node)) {
            return;
        }
        let is_open =
            (claim.spec.standing || claim.spec.disk_refs.is_empty()) && claim.metadata.deletion_timestamp.is_none();
        let (mut verdicts, mut finished, mut unfinished) = (Vec::new(), Vec::new(), None);
        for (node, disk) in nodes
            .iter()
            .flat_map(|node| self.cache.all_on::<LocalDisk>(node).into_iter().map(move |it| (node, it)))
            .collect::<Vec<_>>()
        {
            let is_taken = disk.spec.claim_ref.as_ref().is_some_and(|it| it.uid == claim.metadata.uid);
            let why_not = wish.mismatch(&disk).or_else(|| self.obstacle(node, &disk));
            let why_not = why_not
                .or((!is_open).then(|| "the claim is complete and is not standing".into()))
                .filter(|_| !is_taken);
            if why_not.is_none() && !is_taken {
                self.take_disk(&claim, wish.owner, &disk);
            }
            if is_taken && disk.spec.config.as_ref().is_none_or(|config| config.initialized) {
                finished.push(Object::Disk(disk.clone()).reference());
            } else if why_not.is_none() {
                let trouble = problem_of(&disk).map_or("it is being prepared".into(), str::to_owned);
                unfinished = Some(Problem::new("Claiming", format!("{}: {trouble}", disk.name_any())));
            }
            verdicts.push(DiskVerdict {
                name: disk.name_any(),
                matched: why_not.is_none(),
                message: why_not.unwrap_or_default(),
            });
        }
        finished.retain(|new| unfinished.is_none() && claim.spec.disk_refs.iter().all(|old| old.name != new.name));
        if self.update(&*claim, |claim| claim.spec.disk_refs.extend(finished)) {
            let none = || Problem::new("NoDisks", "no blank disk matches; status.disks says why for each");
            self.show_disk_claim(&claim, unfinished.or(claim.spec.disk_refs.is_empty().then(none)), verdicts);
        }
    }

    fn is_inventory_behind(&self, node: &NodeName) -> bool {
        let mut reports = self.fleet.live(node).into_iter().flat_map(|mirror| mirror.disks());
        self.fleet.presence(node) == Some(Presence::Unknown)
            || reports.any(|report| self.cache.get::<LocalDisk>("", &report.name).is_none())
    }

    /// Why a disk cannot be given to anyone.
    fn obstacle(&self, node: &NodeName, disk: &LocalDisk) -> Option<String> {
        let report = self.fleet.live(node).and_then(|mirror| mirror.disk(&disk.name_any()));
        // Nothing is written on a reserved disk, so it gets another name when a twin comes or goes.
        let may_be_this = |other: &Arc<LocalDisk>| {
            let (a, b) = (&other.spec.disk_attributes, &disk.spec.disk_attributes);
            let is_alike = a.serial_number == b.serial_number && (!a.serial_number.is_empty() || a.wwn == b.wwn);
            let is_away = other.spec.state != Some(DiskPresence::Active)
                || self.fleet.live(node).is_none_or(|mirror| mirror.disk(&other.name_any()).is_none());
            other.spec.reserved
                && other.spec.config.is_none()
                && is_away
                && is_alike
                && other.spec.capacity == disk.spec.capacity
        };
        match report.map(|report| &report.state) {
            _ if disk.spec.config.is_some() => Some(format!("it is already claimed for {}", disk.spec.owner)),
            _ if disk.spec.reserved => Some("it is reserved".into()),
            None => Some("it is missing, or its node is offline".into()),
            Some(DiskState::Unusable { problem, .. }) => Some(problem.message.clone()),
            Some(DiskState::Claimed { .. }) => Some("it carries a Keelstone label".into()),
            Some(DiskState::Blank) => {
                let reserved = self.cache.all_on::<LocalDisk>(node).into_iter().find(may_be_this)?;
                Some(format!(
                    "it may be the missing reserved disk {}; if not, delete that LocalDisk",
                    reserved.name_any()
                ))
            }
        }
    }

    fn take_disk(&mut self, claim: &Arc<LocalDiskClaim>, owner: DiskOwner, disk: &LocalDisk) {
        if self.await_write(&disk.key()) {
            return;
        }
        let config = (owner == DiskOwner::WholeDisks).then(|| DiskConfig {
            disk_id: self.new_id().to_string(),
            cluster_id: self.settings.cluster.to_string(),
            wipe: claim.spec.wipe,
            ..DiskConfig::default()
        });
        self.update(disk, |LocalDisk { spec, .. }| {
            (spec.owner, spec.reserved) = (owner.name().into(), owner == DiskOwner::Reserved);
            (spec.claim_ref, spec.config) = (Some(Object::DiskClaim(claim.clone()).reference()), config);
        });
    }

    fn show_disk_claim(&mut self, claim: &Arc<LocalDiskClaim>, problem: Option<Problem>, mut disks: Vec<DiskVerdict>) {
        let state = match &problem {
            None => DiskClaimState::Bound,
            Some(_) if claim.spec.disk_refs.is_empty() => DiskClaimState::Pending,
            Some(_) => DiskClaimState::Extending,
        };
        disks.sort_by_key(|disk| !disk.matched);
        disks.truncate(MOST_DISKS_LISTED);
        let conditions = Conditions::new(&claim.metadata, claim.status.as_ref().map(|it| &it.conditions), self.date());
        let conditions = conditions.good_unless("Ready", problem.as_ref()).all;
        if let Some(Problem { reason, message }) = problem.filter(|problem| problem.reason != "Claiming") {
            self.warn(&Object::DiskClaim(claim.clone()), &reason, &message);
        }
        self.update_status(&**claim, |it| {
            it.status = Some(LocalDiskClaimStatus { status: Some(state), disks, conditions })
        });
    }
}

fn problem_of(disk: &LocalDisk) -> Option<&str> {
    let ready = disk.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Ready")?;
    (ready.status == "False").then_some(&ready.message)
}
