//! Brings one volume to its wanted state: observe, plan, take one step, and again.

mod observe;
mod steps;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use keelstone_model::{Access, CopyState, Order, Problem, Usage, VolumeOrder};
use keelstone_proto::csi::{CsiError, MountRequest, Stats};

use crate::host::{Device, Host, HostResult};
use crate::ledger::{Entry, Intent, Intents};
use crate::plan::{Next, Observed, Wanted, admit, plan};

/// No plan is this long; a step that keeps having no effect is an error.
const MOST_STEPS: usize = 24;

/// A call from kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Mount(MountRequest),
    /// With `remove`, the path is ours to remove.
    Unmount {
        path: PathBuf,
        remove: bool,
    },
    Stats(PathBuf),
}

pub type Answer = Result<Option<Stats>, CsiError>;

pub struct VolumeJob {
    pub order: VolumeOrder,
    pub intents: Intents,
    /// Whether the ledger already has the order and the intents.
    pub stored: bool,
    pub request: Option<Request>,
    /// Where its disk was last seen, for a whole-disk volume.
    pub disk: Option<Device>,
    pub host_path: PathBuf,
    pub no_room: Option<Problem>,
}

pub struct VolumeOutcome {
    pub job: VolumeJob,
    pub observed: Option<Observed>,
    /// Why the order is not carried out in full.
    pub problem: Option<Problem>,
    pub usage: Option<Usage>,
    pub answer: Option<Answer>,
    pub took_steps: bool,
}

pub fn run(host: &dyn Host, job: VolumeJob) -> VolumeOutcome {
    let mut run = Run { host, job, observed: None, took_steps: false };
    let request = run.job.request.take();
    let answer = match &request {
        Some(Request::Mount(request)) => Some(run.mount(request)),
        Some(Request::Unmount { path, remove }) => Some(unmount(host, path, *remove)),
        Some(Request::Stats(_)) | None => None,
    };
    // This also takes back whatever a failed call left half done.
    let problem = run.follow_order();
    let usage = run.usage();
    let answer = if let Some(Request::Stats(path)) = &request { Some(run.stats(path, usage)) } else { answer };
    VolumeOutcome { job: run.job, observed: run.observed, problem, usage, answer, took_steps: run.took_steps }
}

/// Needs neither the ledger nor the volume, so a pod can always leave.
pub fn unmount(host: &dyn Host, path: &Path, remove: bool) -> Answer {
    let undo = || {
        for _ in host.mounts()?.iter().filter(|mount| mount.path == path) {
            host.unmount(path)?;
        }
        if remove { host.remove_mount_point(path) } else { Ok(()) }
    };
    undo().map(|()| None).map_err(failed)
}

fn failed(error: anyhow::Error) -> CsiError {
    CsiError::Failed(format!("{error:#}"))
}

struct Run<'a> {
    host: &'a dyn Host,
    job: VolumeJob,
    observed: Option<Observed>,
    took_steps: bool,
}

impl Run<'_> {
    fn mount(&mut self, request: &MountRequest) -> Answer {
        self.look(&[]).map_err(failed)?;
        let asked = admit(request, &self.job.order, &self.job.intents)?;
        match self.converge(&asked) {
            Ok(Next::Done | Next::Step(_)) => Ok(None),
            Ok(Next::Wait(why)) => Err(CsiError::Unavailable(why.message)),
            Ok(Next::Refuse(why)) => Err(CsiError::Refused(why.message)),
            Err(error) => {
                // Kubelet takes a final error to mean that nothing is mounted there.
                if let Some((path, _)) = asked.last().filter(|(path, _)| !self.is_ours_at(path)) {
                    unmount(self.host, path, request.target.is_some()).ok();
                }
                Err(failed(error))
            }
        }
    }

    fn is_ours_at(&self, path: &Path) -> bool {
        self.observed.as_ref().is_none_or(|observed| observed.is_ours_at(path))
    }

    fn follow_order(&mut self) -> Option<Problem> {
        let order = &self.job.order;
        let host_mount = order.host_mount.clone().filter(|_| order.copy.is_some() && !order.delete);
        let mounts: Vec<_> = host_mount.map(|it| (self.job.host_path.clone(), Intent::Host(it))).into_iter().collect();
        let is_block = |intent: &Intent| matches!(intent, Intent::Publish { access: Access::Block, .. });
        let result = if !mounts.is_empty() && self.job.intents.values().any(is_block) {
            self.converge(&[]).and(Err(anyhow!("it cannot be mounted while a pod uses it as a block device")))
        } else {
            self.converge(&mounts)
        };
        match result {
            Ok(Next::Done | Next::Step(_)) => None,
            Ok(Next::Wait(why) | Next::Refuse(why)) => Some(why),
            Err(error) => Some(Problem::new("Failed", format!("{error:#}"))),
        }
    }

    /// Never returns a step.
    fn converge(&mut self, mounts: &[(PathBuf, Intent)]) -> HostResult<Next> {
        for _ in 0..MOST_STEPS {
            let observed = self.look(mounts)?;
            let VolumeJob { order, intents, host_path, no_room, .. } = &self.job;
            let wanted = Wanted { order, intents, mounts, host_path, no_room: no_room.as_ref() };
            let step = match plan(&wanted, &observed) {
                Next::Step(step) => step,
                end => return Ok(end),
            };
            self.took_steps = true;
            steps::take(self.host, &self.job, &observed, &step)?;
        }
        Err(anyhow!("the volume does not settle after {MOST_STEPS} steps"))
    }

    /// Observes, and brings the ledger up to date before anything is done.
    fn look(&mut self, wanted: &[(PathBuf, Intent)]) -> HostResult<Observed> {
        self.observed = None;
        self.store()?;
        let observed = observe::observe(self.host, &self.job, wanted)?;
        let mut intents = self.job.intents.clone();
        intents.retain(|path, _| observed.at(path).is_some());
        for (path, intent) in wanted {
            let can_be_made = observed.at(path).is_none() && observed.state(&self.job.order) == CopyState::Ready;
            if can_be_made || observed.is_ours_at(path) {
                intents.entry(path.clone()).or_insert_with(|| intent.clone());
            }
        }
        self.job.stored &= intents == self.job.intents;
        self.job.intents = intents;
        self.observed = Some(observed.clone());
        self.store()?;
        Ok(observed)
    }

    fn store(&mut self) -> HostResult<()> {
        if !self.job.stored {
            let _span = tracing::info_span!("store in ledger").entered();
            let entry = Entry { order: Order::Volume(self.job.order.clone()), mounts: self.job.intents.clone() };
            self.host.store_entry(&entry)?;
            self.job.stored = true;
        }
        Ok(())
    }

    fn usage(&self) -> Option<Usage> {
        let (device, path) = self.observed.as_ref()?.filesystem()?;
        self.host.usage(device, path).ok()
    }

    fn stats(&self, path: &Path, usage: Option<Usage>) -> Answer {
        let unreadable = || CsiError::Failed(format!("volume {} cannot be read", self.job.order.name));
        let observed = self.observed.as_ref().ok_or_else(unreadable)?;
        if !observed.is_ours_at(path) {
            return Err(CsiError::NotFound(format!("volume {} is not at {}", self.job.order.name, path.display())));
        }
        match observed.filesystem() {
            Some(_) => usage.map(|usage| Some(Stats::Filesystem(usage))).ok_or_else(unreadable),
            None => Ok(Some(Stats::Block(observed.label().map_or(self.job.order.size, |label| label.size)))),
        }
    }
}
