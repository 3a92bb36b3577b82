//! When each volume is worked on, and what is then said about it.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use keelstone_model::{
    Access, Bytes, Content, CopyState, Home, MountReport, Order, Problem, Report, ReportKey, Trace, Usage, Uuid,
    VolumeName, VolumeOrder, VolumeReport,
};
use keelstone_proto::csi::CsiError;
use keelstone_telemetry::{adopt, link, show_trace_id, traceparent};
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::{Agent, CallId, Lane, REMEMBER, Request, Work};
use crate::executor::{VolumeJob, VolumeOutcome};
use crate::host::{Device, HostResult};
use crate::ledger::{Intent, Intents, Rejected, supersedes};

const CHECK_EVERY: Duration = Duration::from_secs(30);
const MEASURE_EVERY: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// After this long a waiting call is answered, so that the reason shows in the pod's events.
const CALL_WAIT: Duration = Duration::from_secs(10);
const CALL_RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Volumes(BTreeMap<Uuid, Slot>);

struct Slot {
    order: VolumeOrder,
    intents: Intents,
    stored: bool,
    /// The trace of the last order, and whether the next job is the one that carries that order out.
    trace: (Trace, bool),
    check_at: Instant,
    retry: Duration,
    /// A job that may make the copy is running.
    creating: bool,
    calls: VecDeque<Call>,
    serving: Option<Call>,
    measure: Option<(Instant, Device, PathBuf)>,
    report: Option<VolumeReport>,
    deleted_since: Option<Instant>,
}

struct Call {
    id: CallId,
    request: Request,
    try_at: Instant,
    give_up_at: Instant,
    waits_for: Option<CsiError>,
}

impl Slot {
    fn new(order: VolumeOrder, intents: Intents, stored: bool, now: Instant) -> Self {
        Self {
            order,
            intents,
            stored,
            trace: Default::default(),
            check_at: now,
            retry: FIRST_RETRY,
            creating: false,
            calls: VecDeque::new(),
            serving: None,
            measure: None,
            report: None,
            deleted_since: None,
        }
    }

    fn wake(&mut self, now: Instant) {
        (self.check_at, self.retry) = (now, FIRST_RETRY);
        self.calls.iter_mut().for_each(|call| call.try_at = now);
    }

    fn state(&self) -> Option<CopyState> {
        self.report.as_ref().map(|report| report.state)
    }

    fn is_due(&self, now: Instant) -> bool {
        self.check_at <= now || !self.calls.is_empty() || self.measure.as_ref().is_some_and(|(at, ..)| *at <= now)
    }

    /// What can be said without having seen the volume. What was known of its data stands.
    fn blind_report(&self, problem: Option<Problem>) -> VolumeReport {
        let (order, before) = (&self.order, self.report.as_ref());
        VolumeReport {
            id: order.id,
            name: order.name.clone(),
            version: if self.stored { Some(order.version) } else { before.and_then(|report| report.version) },
            state: CopyState::Pending,
            problem,
            home: order.home,
            size: before.map_or(order.size, |report| report.size),
            copy: before.map_or(order.copy, |report| report.copy),
            cluster: before.and_then(|report| report.cluster),
            content: before.map_or(Content::Unused, |report| report.content),
            device: String::new(),
            mounts: before.map(|report| report.mounts.clone()).unwrap_or_default(),
            usage: None,
        }
    }
}

impl Volumes {
    pub(super) fn claim_of(&self, id: Uuid) -> &str {
        self.0.get(&id).map_or("", |slot| &slot.order.claim)
    }

    pub(super) fn restore(&mut self, order: VolumeOrder, intents: Intents, now: Instant) {
        self.0.insert(order.id, Slot::new(order, intents, true, now));
    }

    pub(super) fn knows(&self, id: Uuid) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn are_known(&self) -> bool {
        self.0.values().all(|slot| slot.report.is_some())
    }

    pub(super) fn wake(&mut self, which: impl Fn(&VolumeOrder) -> bool, now: Instant) {
        let slots = self.0.values_mut().filter(|slot| slot.deleted_since.is_none() && which(&slot.order));
        slots.for_each(|slot| slot.wake(now));
    }

    /// The other volumes that have data here, or may have. One that is being deleted has given up its name.
    pub(super) fn taking_room(&self, except: Uuid) -> impl Iterator<Item = (Option<&VolumeName>, Home, Bytes)> {
        let has_data = |slot: &Slot| match &slot.report {
            Some(report) => slot.creating || report.copy.is_some() || report.state == CopyState::Missing,
            None => slot.creating || slot.stored,
        };
        let others = self.0.values().filter(move |slot| slot.order.id != except && has_data(slot));
        others.map(|Slot { order, .. }| ((!order.delete).then_some(&order.name), order.home, order.size))
    }
}

impl Agent {
    pub(super) fn take_volume_order(&mut self, order: VolumeOrder, trace: Trace, now: Instant) -> Result<(), Rejected> {
        let mut slot = match self.volumes.0.get(&order.id) {
            Some(held) if !supersedes(&Order::Volume(order.clone()), &Order::Volume(held.order.clone()))? => {
                return Ok(());
            }
            _ => self.volumes.0.remove(&order.id).unwrap_or_else(|| Slot {
                report: self.pool.adopt(order.id),
                ..Slot::new(order.clone(), Intents::new(), false, now)
            }),
        };
        (slot.order, slot.stored, slot.trace, slot.deleted_since) = (order, false, (trace, true), None);
        slot.wake(now);
        self.volumes.0.insert(slot.order.id, slot);
        Ok(())
    }

    /// Takes a call from kubelet. Its answer comes out of [`Agent::step`].
    pub fn call(&mut self, id: CallId, volume: &str, request: Request, now: Instant) {
        // A name can come back after its volume was deleted or lost.
        let named = self.volumes.0.values_mut().filter(|slot| slot.order.name.as_str() == volume);
        match (named.max_by_key(|slot| (!slot.order.delete, slot.state() != Some(CopyState::Lost))), request) {
            (Some(slot), request) => {
                slot.calls.push_back(Call { id, request, try_at: now, give_up_at: now + CALL_WAIT, waits_for: None });
            }
            (None, Request::Unmount { path, remove }) => {
                self.start(Vec::new(), Work::Unmount { call: id, path, remove }, Span::none(), now);
            }
            (None, Request::Mount(_) | Request::Stats(_)) => {
                let why = format!("node {} has no volume {volume:.128}", self.settings.node);
                self.output.answers.push((id, Err(CsiError::NotFound(why))));
            }
        }
    }

    pub(super) fn tend_volumes(&mut self, now: Instant) {
        let due = self.volumes.0.iter().filter(|(_, slot)| slot.is_due(now));
        let mut due: Vec<(Instant, Uuid)> = due.map(|(&id, slot)| (slot.check_at, id)).collect();
        due.sort_unstable();
        for (_, id) in due {
            self.give_up_on_calls(id, now);
            self.tend_volume(id, now);
        }
    }

    fn give_up_on_calls(&mut self, id: Uuid, now: Instant) {
        let Some(slot) = self.volumes.0.get_mut(&id) else { return };
        slot.calls.retain(|call| {
            if call.give_up_at <= now {
                let busy = || CsiError::Unavailable("an earlier operation on the volume has not finished".into());
                self.output.answers.push((call.id, Err(call.waits_for.clone().unwrap_or_else(busy))));
            }
            call.give_up_at > now
        });
    }

    fn tend_volume(&mut self, id: Uuid, now: Instant) {
        let Some(slot) = self.volumes.0.get(&id) else { return };
        let call = slot.calls.iter().position(|call| call.try_at <= now);
        let (is_prepared, disk) = match slot.order.home {
            Home::Pool(_) => (slot.order.copy.is_some() || self.has_surveyed(), None),
            Home::Disk(disk) => (self.disks.are_known(), self.disks.find(disk).cloned()),
        };
        let entry = vec![Lane::Entry(id)];
        if !is_prepared || !self.are_free(&entry) || (call.is_none() && !self.has_spare_capacity(now)) {
            return;
        }
        if call.is_none() && slot.check_at > now {
            if let Some((_, device, path)) = slot.measure.clone().filter(|(at, ..)| *at <= now) {
                self.start(entry, Work::Measure(id, device, path), Span::none(), now);
            }
        } else if slot.calls.is_empty() && slot.deleted_since.is_some_and(|since| now >= since + REMEMBER) {
            self.volumes.0.remove(&id);
            self.reporter.remove(ReportKey::Volume(id));
            self.start(entry, Work::Forget(id), Span::none(), now);
        } else {
            let lanes: Vec<Lane> = entry.into_iter().chain(disk.clone().map(Lane::Disk)).collect();
            if self.are_free(&lanes) {
                self.start_volume_job(id, call, disk, lanes, now);
            }
        }
    }

    fn start_volume_job(
        &mut self,
        id: Uuid,
        call: Option<usize>,
        disk: Option<Device>,
        lanes: Vec<Lane>,
        now: Instant,
    ) {
        let may_create = |slot: &&Slot| slot.order.copy.is_none() && !slot.order.delete;
        let objection = self.volumes.0.get(&id).filter(may_create).map(|slot| self.objection_to_creating(&slot.order));
        let Some(slot) = self.volumes.0.get_mut(&id) else { return };
        slot.creating = objection == Some(None);
        slot.serving = call.and_then(|index| slot.calls.remove(index));
        slot.check_at = now + CHECK_EVERY;
        let job = VolumeJob {
            order: slot.order.clone(),
            intents: slot.intents.clone(),
            stored: slot.stored,
            request: slot.serving.as_ref().map(|call| call.request.clone()),
            disk,
            host_path: self.settings.mounts.join(slot.order.name.as_str()),
            no_room: objection.flatten(),
        };
        let span = span_for(&job, &slot.trace.0, std::mem::take(&mut slot.trace.1));
        self.start(lanes, Work::Volume(Box::new(job)), span, now);
    }

    pub(super) fn reconciled(&mut self, outcome: VolumeOutcome, span: &Span, now: Instant) {
        let VolumeOutcome { job, observed, problem, usage, answer, took_steps } = outcome;
        if let Some(device) = job.disk.as_ref().filter(|_| took_steps || observed.is_none()) {
            self.disks.reread(device, now);
        }
        let Some(slot) = self.volumes.0.get_mut(&job.order.id) else { return };
        match (slot.serving.take(), answer) {
            (Some(call), Some(Err(why @ CsiError::Unavailable(_)))) => {
                let try_at = if slot.order == job.order { now + CALL_RETRY } else { now };
                slot.calls.push_back(Call { try_at, waits_for: Some(why), ..call });
            }
            (Some(call), Some(answer)) => self.output.answers.push((call.id, answer)),
            _ => {}
        }
        (slot.intents, slot.creating) = (job.intents, false);
        slot.stored = job.stored && slot.order == job.order;
        if problem.is_some() {
            slot.check_at = slot.check_at.min(now + slot.retry);
            slot.retry = (slot.retry * 2).min(LONGEST_RETRY);
        }

        let mut report = slot.blind_report(problem);
        report.version = Some(job.order.version).filter(|_| job.stored).or(report.version);
        slot.measure = None;
        if let Some(observed) = observed {
            report.state = observed.state(&job.order);
            if report.state != CopyState::Missing {
                report.copy = observed.label().map(|label| label.copy);
                report.cluster = observed.label().map(|label| label.cluster);
                report.size = observed.label().map_or(job.order.size, |label| label.size);
                report.content = observed.label().map(|label| label.content).unwrap_or_default();
            }
            report.device = observed.attached.as_ref().map(|it| it.device.to_string()).unwrap_or_default();
            let describe = |(path, intent): (&PathBuf, _)| mount_report(path, intent, observed.is_ours_at(path));
            report.mounts = slot.intents.iter().filter_map(describe).collect();
            report.usage = usage;
            slot.measure =
                observed.filesystem().map(|(device, path)| (now + MEASURE_EVERY, device.clone(), path.into()));
        }
        let is_deleted = report.state == CopyState::Deleted && slot.stored;
        slot.deleted_since = is_deleted.then(|| slot.deleted_since.unwrap_or(now));
        if let Some(since) = slot.deleted_since {
            slot.check_at = since + REMEMBER;
        }
        slot.report = Some(report.clone());
        self.reporter.set(Report::Volume(report), Trace(traceparent(span)));
    }

    pub(super) fn measured(&mut self, id: Uuid, usage: HostResult<Usage>, now: Instant) {
        let Some(slot) = self.volumes.0.get_mut(&id) else { return };
        match (usage, &mut slot.measure, &mut slot.report) {
            (Ok(usage), Some((at, ..)), Some(report)) => {
                (*at, report.usage) = (now + MEASURE_EVERY, Some(usage));
                self.reporter.set(Report::Volume(report.clone()), Trace::default());
            }
            _ => slot.check_at = now,
        }
    }

    /// A stuck device must not keep the node silent, so its volumes are reported unseen.
    pub(super) fn report_unchecked_volumes(&mut self) {
        for slot in self.volumes.0.values().filter(|slot| slot.report.is_none()) {
            let report = slot.blind_report(Some(Problem::new("Checking", "the agent has not yet read the volume")));
            self.reporter.set(Report::Volume(report), Trace::default());
        }
    }
}

/// An order's job continues its trace. A call from kubelet starts another, linked to it.
fn span_for(job: &VolumeJob, trace: &Trace, is_new_order: bool) -> Span {
    let (volume, version) = (job.order.name.as_str(), job.order.version.0);
    let call = match &job.request {
        _ if is_new_order => {
            return adopt(
                info_span!("apply order", otel.kind = "consumer", volume, version, trace_id = Empty),
                &trace.0,
            );
        }
        Some(Request::Mount(request)) if request.target.is_none() => "stage",
        Some(Request::Mount(_)) => "publish",
        Some(Request::Unmount { remove: false, .. }) => "unstage",
        Some(Request::Unmount { remove: true, .. }) => "unpublish",
        Some(Request::Stats(_)) | None => return Span::none(),
    };
    let span = info_span!(parent: None, "call", otel.name = call, volume, trace_id = Empty);
    link(&span, &trace.0);
    show_trace_id(span)
}

fn mount_report(path: &std::path::Path, intent: &Intent, mounted: bool) -> Option<MountReport> {
    const SINGLE_NODE_WRITER: i32 = 1;
    let (access, access_mode) = match intent {
        Intent::Stage(_) => return None,
        Intent::Host(filesystem) => (Access::Filesystem(filesystem.clone()), SINGLE_NODE_WRITER),
        Intent::Publish { access, access_mode, .. } => (access.clone(), *access_mode),
    };
    Some(MountReport { path: path.to_string_lossy().into_owned(), access, access_mode, mounted })
}
