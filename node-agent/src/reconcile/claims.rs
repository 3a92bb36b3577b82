//! Disk orders: storing them, claiming their disks, and answering them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use keelstone_model::{ClaimReport, DiskOrder, Order, Problem, Report, ReportKey, Trace, Uuid, Version};
use tracing::Span;

use super::{Agent, Lane, REMEMBER, Work};
use crate::disks::{Finding, NamedDisk};
use crate::host::HostResult;
use crate::ledger::{Rejected, supersedes};

#[derive(Default)]
pub(super) struct Claims(BTreeMap<Uuid, Claim>);

struct Claim {
    order: DiskOrder,
    /// The order that the ledger has.
    stored: Option<DiskOrder>,
    /// A disk is tried once each time its order arrives, so an order that has been dropped takes no disk later.
    arrived: bool,
    heard: Instant,
    /// The last order that was tried, and what went wrong.
    tried: Option<(Version, Option<Problem>)>,
}

impl Claims {
    pub fn restore(&mut self, order: DiskOrder, now: Instant) {
        let (id, stored) = (order.id, Some(order.clone()));
        self.0.insert(id, Claim { arrived: order.initialized, order, stored, heard: now, tried: None });
    }

    pub fn take_order(&mut self, order: DiskOrder, now: Instant) -> Result<(), Rejected> {
        if let Some(held) = self.0.get(&order.id) {
            supersedes(&Order::Disk(order.clone()), &Order::Disk(held.order.clone()))?;
        }
        let (stored, tried) = self.0.remove(&order.id).map(|held| (held.stored, held.tried)).unwrap_or_default();
        self.0.insert(order.id, Claim { order, stored, arrived: true, heard: now, tried });
        Ok(())
    }

    /// The names of all disks that were ever labelled here.
    pub fn labelled(&self) -> BTreeSet<&str> {
        self.0.values().filter(|claim| claim.order.initialized).map(|claim| claim.order.name.as_str()).collect()
    }

    pub fn stored(&self) -> impl Iterator<Item = &DiskOrder> {
        self.0.values().filter_map(|claim| claim.stored.as_ref())
    }
}

impl Agent {
    pub(super) fn tend_claims(&mut self, now: Instant) {
        let claims: Vec<Uuid> = self.claims.0.keys().copied().collect();
        claims.into_iter().for_each(|id| self.tend_claim(id, now));
    }

    /// Its order was never carried out, or its disk has left the pool and the node with no volume still on it.
    fn is_over(&self, order: &DiskOrder) -> bool {
        let has_left = |class| {
            self.pools.membership(order).is_none() && self.pools.is_known(class) && !self.volumes.has_lost(class)
        };
        !order.initialized || (order.drain && self.disks.find(order.id).is_none() && order.pool.is_none_or(has_left))
    }

    fn tend_claim(&mut self, id: Uuid, now: Instant) {
        let Some(Claim { order, stored, arrived, heard, .. }) = self.claims.0.get(&id) else { return };
        let mut lanes = vec![Lane::Entry(id)];
        if now > *heard + REMEMBER && self.is_over(order) && self.are_free(&lanes) {
            self.claims.0.remove(&id);
            self.pools.is_outdated = true;
            self.reporter.remove(ReportKey::Claim(id));
            return self.start(lanes, Work::Forget(id), Span::none(), now);
        }
        if !arrived || !self.disks.are_settled() {
            return;
        }
        let is_wanted =
            |disk: &&NamedDisk| !order.initialized && disk.name == order.name && disk.finding == Finding::Blank;
        let disk = self.disks.named.iter().find(is_wanted).map(|disk| Box::new(disk.listed.clone()));
        lanes.extend(disk.iter().flat_map(|disk| [Lane::Disk(disk.device.clone()), Lane::Claiming]));
        if self.are_free(&lanes) {
            let work = Work::Claim { order: order.clone(), stored: stored.as_ref() == Some(order), disk };
            self.claims.0.entry(id).and_modify(|claim| claim.arrived = false);
            self.start(lanes, work, Span::none(), now);
        }
    }

    pub(super) fn claimed(&mut self, order: &DiskOrder, stored: bool, result: HostResult<bool>, now: Instant) {
        if !matches!(result, Ok(false)) {
            // Another device may be a second path to the same disk, or have taken this one's name.
            self.disks.reread_all(now);
        }
        if let Some(claim) = self.claims.0.get_mut(&order.id).filter(|_| stored) {
            let problem = result.err().map(|error| Problem::new("ClaimFailed", format!("{error:#}")));
            (claim.stored, claim.tried) = (Some(order.clone()), Some((order.version, problem)));
            self.pools.is_outdated = true;
            self.disks.rename(now);
        }
    }

    /// The order of a pool's disk is answered only once the pool has been surveyed under it.
    pub(super) fn report_claims(&mut self) {
        for Claim { stored, tried, .. } in self.claims.0.values() {
            let Some((order, (version, problem))) = stored.as_ref().zip(tried.clone()) else { continue };
            if order.pool.is_none_or(|class| self.pools.is_current(class)) {
                let problem = problem.or_else(|| self.pools.problem_of(order));
                let (id, name, pooled) = (order.id, order.name.clone(), self.pools.membership(order));
                self.reporter.set(Report::Claim(ClaimReport { id, version, problem, name, pooled }), Trace::default());
            }
        }
    }
}
