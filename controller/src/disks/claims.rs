//! LocalDiskClaims.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelstone_api::{
    ClaimState, DiskClaimState, DiskConfig, DiskOwner, DiskVerdict, LocalDisk, LocalDiskClaim, LocalDiskClaimStatus,
    NodeFeature,
};
use keelstone_model::{DiskState, NodeName, PoolClass, Problem};
use kube::ResourceExt;
use kube::core::SelectorExt;

use super::matching::{Nodes, Wish, may_be_one_disk};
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
            Err(why) => return self.show_disk_claim(&claim, false, Some(Problem::new("InvalidSpec", why)), Vec::new()),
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
        if wish.group.is_some() {
            return self.reconcile_group_claim(&claim, &wish, &nodes);
        }
        let is_open =
            (claim.spec.standing || claim.spec.disk_refs.is_empty()) && claim.metadata.deletion_timestamp.is_none();
        let on_node = |node: &NodeName| self.cache.all_on::<LocalDisk>(node).into_iter().zip(repeat(node.clone()));
        let (mut verdicts, mut taken, mut is_taking) = (Vec::new(), Vec::new(), false);
        for (disk, node) in nodes.iter().flat_map(on_node).collect::<Vec<_>>() {
            let why_not = if disk.spec.claim_ref.as_ref().is_some_and(|it| it.uid == claim.metadata.uid) {
                taken.push(disk.clone());
                None
            } else {
                let closed = || (!is_open).then(|| "the claim has chosen its disks and is not standing".into());
                let why_not = wish.mismatch(&disk).or_else(|| self.obstacle(&node, &disk));
                let why_not = why_not.or_else(|| self.pool_obstacle(&node, wish.pool_for(&disk)?)).or_else(closed);
                if why_not.is_none() {
                    self.take_disk(&claim, &wish, &disk);
                    is_taking = true;
                }
                why_not
            };
            verdicts.push(DiskVerdict {
                name: disk.name_any(),
                matched: why_not.is_none(),
                message: why_not.unwrap_or_default(),
            });
        }
        let listed: BTreeSet<_> = claim.spec.disk_refs.iter().map(|listed| &listed.name).collect();
        let is_new = |disk: &&Arc<LocalDisk>| !listed.contains(&disk.metadata.name);
        let new = taken.iter().filter(is_new).map(|disk| Object::Disk(disk.clone()).reference());
        if !is_taking && self.update(&*claim, |claim| claim.spec.disk_refs.extend(new)) {
            let unfinished: Vec<_> = taken.iter().filter(|disk| is_unfinished(disk)).collect();
            let problem = match unfinished.first() {
                Some(disk) => {
                    let trouble = problem_of(disk).unwrap_or("it is being prepared");
                    Some(Problem::new("Claiming", format!("{}: {trouble}", disk.name_any())))
                }
                None => {
                    taken.is_empty().then(|| Problem::new("NoDisks", "it has no disk; status.disks says why for each"))
                }
            };
            self.show_disk_claim(&claim, unfinished.len() < taken.len(), problem, verdicts);
        }
    }

    fn is_inventory_behind(&self, node: &NodeName) -> bool {
        let mut reports = self.fleet.live(node).into_iter().flat_map(|reported| reported.disks());
        self.fleet.presence(node) == Some(Presence::Unknown)
            || (reports.any(|report| self.cache.get::<LocalDisk>("", &report.name).is_none())
                && !self.has_all_its_disks(node))
    }

    /// Why a disk cannot be given to anyone.
    fn obstacle(&self, node: &NodeName, disk: &LocalDisk) -> Option<String> {
        let report = self.fleet.live(node).and_then(|reported| reported.disk(&disk.name_any()));
        let may_be_this = |other: &Arc<LocalDisk>| {
            let is_away = self.fleet.live(node).is_none_or(|reported| reported.disk(&other.name_any()).is_none());
            other.spec.reserved && other.spec.config.is_none() && is_away && may_be_one_disk(other, disk)
        };
        match report.map(|report| &report.state) {
            _ if disk.spec.config.is_some() => Some(format!("it is already claimed for {}", disk.spec.owner)),
            _ if disk.spec.reserved => Some("it is reserved".into()),
            _ if disk.spec.drain => Some("its spec.drain is set".into()),
            _ if report.is_some_and(|report| report.failure().is_some()) => Some("it is failing".into()),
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

    /// Why the node can have no LVM pool of this class.
    pub(super) fn pool_obstacle(&self, node: &NodeName, class: PoolClass) -> Option<String> {
        if self.lacks(node).contains(&NodeFeature::Lvm) {
            return Some("its node has no device-mapper, which LVM pools need".into());
        }
        let is_file = self.fleet.pool(node, class).is_some_and(|pool| pool.thin.is_none());
        is_file.then(|| format!("its node's file pool has the class {class}, which an LVM pool cannot share"))
    }

    fn take_disk(&mut self, claim: &Arc<LocalDiskClaim>, wish: &Wish, disk: &LocalDisk) {
        if self.await_write(&disk.key()) {
            return;
        }
        let (owner, pool) = (wish.owner, wish.pool_for(disk));
        let config = (owner != DiskOwner::Reserved).then(|| DiskConfig {
            class: pool.or(wish.treat_as).map(|class| class.to_string()).unwrap_or_default(),
            pooled: pool.is_some(),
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

    pub(super) fn show_disk_claim(
        &mut self,
        claim: &Arc<LocalDiskClaim>,
        has_some: bool,
        problem: Option<Problem>,
        mut disks: Vec<DiskVerdict>,
    ) {
        let state = match &problem {
            None => DiskClaimState::Bound,
            Some(_) if has_some => DiskClaimState::Extending,
            Some(_) => DiskClaimState::Pending,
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

fn is_unfinished(disk: &LocalDisk) -> bool {
    let state = disk.status.as_ref().and_then(|status| status.claim_state);
    let has_joined = matches!(state, Some(ClaimState::Bound | ClaimState::Released));
    disk.spec.config.as_ref().is_some_and(|config| !config.initialized || (config.pooled && !has_joined))
}

fn problem_of(disk: &LocalDisk) -> Option<&str> {
    let ready = disk.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Ready")?;
    (ready.status == "False").then_some(&ready.message)
}
