//! The file pool: how much it holds, and what is in it that the ledger does not know.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelstone_model::{
    Bytes, CopyState, Home, NodeReport, PoolReport, Problem, Report, ReportKey, Trace, Uuid, VolumeOrder, VolumeReport,
    limits,
};
use tracing::Span;

use super::{Agent, Lane, Work};
use crate::host::{HostResult, PoolFacts};

const SURVEY_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    survey_at: Instant,
    total: Option<Result<Bytes, Problem>>,
    /// Images with no entry in the ledger. They are reported, counted and left alone.
    strays: BTreeMap<Uuid, VolumeReport>,
}

impl Pool {
    pub(super) fn new(now: Instant) -> Self {
        Self { survey_at: now, total: None, strays: BTreeMap::new() }
    }

    pub(super) fn adopt(&mut self, id: Uuid) -> Option<VolumeReport> {
        self.strays.remove(&id)
    }
}

impl Agent {
    pub(super) fn has_surveyed(&self) -> bool {
        self.settings.pool.is_none() || self.pool.total.is_some()
    }

    pub(super) fn tend_pool(&mut self, now: Instant) {
        if self.settings.pool.is_some() && self.pool.survey_at <= now && self.are_free(&[Lane::Pool]) {
            self.start(vec![Lane::Pool], Work::Survey, Span::none(), now);
        }
    }

    pub(super) fn surveyed(&mut self, facts: HostResult<PoolFacts>, now: Instant) {
        let Some((class, _)) = self.settings.pool else { return };
        self.pool.survey_at = now + SURVEY_EVERY;
        let total =
            facts.as_ref().map(|it| it.total).map_err(|error| Problem::new("PoolMissing", format!("{error:#}")));
        if self.pool.total.as_ref().map(Result::is_ok) != Some(total.is_ok()) {
            self.volumes.wake(|order| matches!(order.home, Home::Pool(_)), now);
        }
        self.pool.total = Some(total);
        self.report_node();

        let Ok(PoolFacts { images, .. }) = facts else { return };
        let mut gone = std::mem::take(&mut self.pool.strays);
        for label in images.into_iter().filter(|label| !self.volumes.knows(label.id)) {
            let report = VolumeReport {
                id: label.id,
                name: label.name,
                version: None,
                state: CopyState::Ready,
                problem: None,
                home: Home::Pool(class),
                size: label.size,
                copy: Some(label.copy),
                cluster: Some(label.cluster),
                content: label.content,
                device: String::new(),
                mounts: Vec::new(),
                usage: None,
            };
            gone.remove(&report.id);
            self.pool.strays.insert(report.id, report.clone());
            self.reporter.set(Report::Volume(report), Trace::default());
        }
        gone.into_keys().for_each(|id| self.reporter.remove(ReportKey::Volume(id)));
    }

    pub(super) fn report_node(&mut self) {
        let pool = self.settings.pool.clone().map(|(class, path)| {
            let total = self.pool_total();
            PoolReport { class, path, total: total.clone().unwrap_or_default(), problem: total.err() }
        });
        let report = NodeReport { address: self.settings.address.clone(), pools: pool.into_iter().collect() };
        self.reporter.set(Report::Node(report), Trace::default());
    }

    fn pool_total(&self) -> Result<Bytes, Problem> {
        self.pool.total.clone().unwrap_or_else(|| Err(Problem::new("PoolMissing", "the file pool does not answer")))
    }

    /// The controller does the accounting. This is the last guard, for when it acts on old news.
    pub(super) fn objection_to_creating(&self, order: &VolumeOrder) -> Option<Problem> {
        let strays = self.pool.strays.values().map(|stray| (Some(&stray.name), stray.home, stray.size));
        let others: Vec<_> = self.volumes.taking_room(order.id).chain(strays).collect();
        if others.iter().any(|&(name, ..)| name == Some(&order.name)) {
            let why = "the node still holds the data of an earlier volume with this name; use another name";
            return Some(Problem::new("NameInUse", why));
        }
        if others.len() >= limits::VOLUMES_PER_NODE {
            return Some(Problem::new("NoSpace", format!("a node holds at most {} volumes", limits::VOLUMES_PER_NODE)));
        }
        let Home::Pool(class) = order.home else { return None };
        if self.settings.pool.as_ref().is_none_or(|(ours, _)| *ours != class) {
            return Some(Problem::new("PoolMissing", format!("the node has no {class} pool")));
        }
        let used = others.iter().filter(|(_, home, _)| matches!(home, Home::Pool(_))).map(|&(.., size)| size).sum();
        match self.pool_total().map(|total| total - used) {
            Ok(free) if free >= order.size => None,
            Ok(free) => {
                Some(Problem::new("NoSpace", format!("the pool has {free} free; delete volumes or enlarge it")))
            }
            Err(problem) => Some(problem),
        }
    }
}
