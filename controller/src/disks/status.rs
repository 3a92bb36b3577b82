//! A LocalDisk's status.

use std::sync::Arc;

use keelstone_api::{ClaimState, LocalDisk, LocalDiskStatus};
use keelstone_model::{ClaimReport, DiskOrder, DiskReport, DiskState, DiskUse, NodeName, Problem};

use crate::Controller;
use crate::cluster::Object;
use crate::status::{Conditions, offline};

impl Controller {
    fn answer_to(&self, node: &NodeName, order: &DiskOrder) -> Option<&ClaimReport> {
        self.fleet.live(node)?.claim(order.id).filter(|claim| claim.version >= order.version)
    }

    /// It was ordered drained, and no volume group lists it.
    pub(super) fn has_left_pool(&self, node: &NodeName, order: &DiskOrder) -> bool {
        order.drain && self.answer_to(node, order).is_some_and(|claim| claim.pooled.is_none())
    }

    /// `volume` is the name and claim of the whole-disk volume that is placed on it.
    pub(super) fn show_disk(
        &mut self,
        node: &NodeName,
        disk: &Arc<LocalDisk>,
        report: Option<&DiskReport>,
        volume: Option<(String, String)>,
    ) {
        let (order, state, old) =
            (disk.order(), report.map(|report| &report.state), disk.status.clone().unwrap_or_default());
        let usage = if let Some(DiskState::Claimed { usage, .. }) = state { Some(usage) } else { None };
        let claim = order.as_ref().and_then(|order| self.fleet.live(node)?.claim(order.id));
        let (said, used) = (claim.and_then(|it| it.problem.clone()), claim.and_then(|it| Some(it.pooled?.1.to_api())));
        let is_to_join = order.as_ref().is_some_and(|order| order.pool.is_some() && !order.drain);
        let is_joining =
            is_to_join && usage.is_some() && !(matches!(usage, Some(DiskUse::Pooled(_))) && used.is_some());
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
            Some(DiskState::Claimed { .. }) if is_joining => {
                said.clone().or(Some(Problem::new("Joining", "it is joining its pool")))
            }
            Some(DiskState::Claimed { .. }) => None,
            Some(DiskState::Blank) => said.clone(),
        };
        let (volume, claim) = volume.unwrap_or_else(|| match usage {
            Some(DiskUse::Volume { name, .. }) => (name.to_string(), String::new()),
            _ => Default::default(),
        });
        let has_left = order.as_ref().is_none_or(|order| self.has_left_pool(node, order));
        let undrained = match usage {
            _ if !volume.is_empty() => Some(Problem::new(
                "DrainBlocked",
                format!("it is the whole-disk volume {volume}, which has to be deleted"),
            )),
            Some(DiskUse::Free | DiskUse::Wiping { .. }) if has_left => None,
            _ if order.is_none() => None,
            _ => said.or(Some(Problem::new("Draining", "it is leaving its pool"))),
        };
        let undrained = undrained.filter(|_| disk.spec.drain);
        let claim_state = match (&order, state) {
            (Some(order), _) if order.drain && disk.spec.drain && undrained.is_none() => ClaimState::Released,
            (Some(_), _) if is_joining && old.claim_state != Some(ClaimState::Bound) => ClaimState::Pending,
            (Some(order), _) if order.initialized => ClaimState::Bound,
            _ if disk.spec.reserved => ClaimState::Reserved,
            (Some(_), _) => ClaimState::Pending,
            (None, Some(DiskState::Blank)) => ClaimState::Available,
            (None, _) => ClaimState::Unusable,
        };
        let failing = report.and_then(DiskReport::failure);
        let failing = failing
            .map(|why| Problem::new("DiskFailing", format!("{why}; it gets no new data, so drain and replace it")));
        let conditions = Conditions::new(&disk.metadata, Some(&old.conditions), self.date())
            .good_unless("Ready", problem.as_ref())
            .good_where(report.is_some_and(|report| report.health.is_some()), "Healthy", failing.as_ref())
            .good_where(disk.spec.drain, "Drained", undrained.as_ref())
            .all;
        let troubles = problem.iter().filter(|_| order.is_some()).chain(&undrained).chain(&failing);
        for Problem { reason, message } in troubles.filter(|problem| !problem.is_progress()) {
            self.warn(&Object::Disk(disk.clone()), reason, message);
        }
        let wiping_bytes = if let Some(DiskUse::Wiping { left }) = usage { Some(left.to_api()) } else { None };
        let status = LocalDiskStatus {
            claim_state: Some(claim_state),
            volume,
            claim,
            wiping_bytes,
            used_bytes: used,
            conditions,
        };
        self.update_status(&**disk, |disk| disk.status = Some(status));
    }
}
