//! The controller's state, and the loop that runs its tasks.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use keelstone_model::{Down, Envelope, NodeName, Uuid};
use keelstone_placement::{Candidate, Space};

use crate::claims::Rebuilding;
use crate::cluster::{Cache, Change, Event, Events, Key, Kind, Object, Watched, Write, Writes};
use crate::failover::{Failover, FailoverSettings, PodDeletion};
use crate::fleet::Fleet;
use crate::planning::Planning;
use crate::status::Budget;
use crate::tasks::{Task, Tasks};
use crate::volumes::Notes;

/// Changes to a node's figures are gathered for this long, so a burst of claims costs few writes.
pub(crate) const SUMMARY_DELAY: Duration = Duration::from_secs(2);
/// The bus and the Lease are seen to between steps, however much there is to do.
const TASKS_PER_STEP: usize = 256;
const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster: Uuid,
    /// Where the capacity objects go.
    pub namespace: String,
    pub usage_writes_per_second: u32,
    pub failover: FailoverSettings,
    /// Random for each run. New identities are counted up from it.
    pub seed: Uuid,
    /// The cluster's, from which each mirrored volume's secrets are derived.
    pub key: [u8; 32],
}

/// A look at the CRDs, which are not watched.
#[derive(Clone, Copy, Debug)]
pub struct CrdLook {
    /// When it began.
    pub at: Instant,
    /// One of them is being deleted.
    pub are_leaving: bool,
}

/// Deletes, without grace, the pods that use a claim and are no newer than its deletion. It may be lost.
#[derive(Clone, Debug)]
pub struct Eviction {
    pub claim: Key,
    pub deleted_at: Time,
}

#[derive(Default)]
pub struct Output {
    /// Each must be answered through [`Controller::written`].
    pub writes: Vec<Write>,
    pub events: Vec<Event>,
    pub evictions: Vec<Eviction>,
    /// Nodes whose pods are wanted, through [`Controller::pods_listed`]. They may be lost.
    pub pod_queries: Vec<NodeName>,
    pub pod_deletions: Vec<PodDeletion>,
    pub messages: Vec<(NodeName, Envelope<Down>)>,
    /// More is due, so the next step should follow at once.
    pub is_busy: bool,
}

pub struct Controller {
    pub(crate) settings: Settings,
    pub(crate) now: Instant,
    pub(crate) cache: Cache,
    pub(crate) writes: Writes,
    pub(crate) events: Events,
    pub(crate) fleet: Fleet,
    pub(crate) failover: Failover,
    pub(crate) tasks: Tasks,
    pub(crate) budget: Budget,
    pub(crate) planning: Planning,
    /// The latest.
    pub crds: Option<CrdLook>,
    /// What is kept in memory about an object. Losing it costs only time.
    pub(crate) notes: HashMap<Key, Box<Notes>>,
    /// By namespace.
    pub(crate) rebuilding: BTreeMap<String, Rebuilding>,
    pub(crate) output: Output,
    started: (Instant, Timestamp),
    ids_made: u128,
    housekeeping_at: Instant,
    has_audited: bool,
    has_resumed: bool,
}

impl Controller {
    pub fn new(settings: Settings, now: Instant, date: Timestamp) -> Self {
        Self {
            now,
            cache: Cache::default(),
            writes: Writes::default(),
            events: Events::default(),
            fleet: Fleet::new(now),
            failover: Failover::default(),
            tasks: Tasks::default(),
            budget: Budget::new(settings.usage_writes_per_second, now),
            planning: Planning::default(),
            crds: None,
            notes: HashMap::new(),
            rebuilding: BTreeMap::new(),
            output: Output::default(),
            started: (now, date),
            ids_made: 0,
            housekeeping_at: now,
            has_audited: false,
            has_resumed: false,
            settings,
        }
    }

    pub fn observe(&mut self, change: Change, now: Instant) {
        self.now = now;
        for (key, old) in self.cache.apply(change) {
            self.planning.touch(self.writes.result(&key).into_iter().chain(&old).chain(self.cache.object(&key)));
            for task in self.writes.settle(&key) {
                self.tasks.add(task, now);
            }
            let new = self.cache.object(&key).cloned();
            if old.as_ref().is_some_and(|old| new.as_ref().is_none_or(|new| new.metadata().uid != old.metadata().uid)) {
                self.notes.remove(&key);
            }
            if !is_routine_node_update(old.as_ref(), new.as_ref()) {
                self.planning.outdated.insert(key);
                old.iter().chain(&new).for_each(|object| self.wake_for(object));
            }
        }
    }

    /// Call this after anything has happened, and a few times a second.
    pub fn step(&mut self, now: Instant) -> Output {
        self.now = now;
        if self.housekeeping_at <= now {
            self.housekeeping_at = now + HOUSEKEEPING_EVERY;
            self.watch_silence();
            self.watch_failures();
            self.events.forget_old(now);
            self.output.writes.extend(self.writes.take_resends(now));
        }
        if self.cache.is_complete() {
            self.sync_planner();
            // Before any status is written, or it would drop its condition Misplaced for a moment.
            if !std::mem::replace(&mut self.has_audited, true) {
                self.audit();
            }
            if !self.has_resumed && self.fleet.is_settled() {
                self.has_resumed = true;
                self.finish_half_placed_units();
                self.tasks.try_unplaced(now);
            }
            self.tasks.take_up(self.writes.room_for_statuses().min(TASKS_PER_STEP));
            for _ in 0..TASKS_PER_STEP {
                let Some(task) = self.tasks.next(now) else { break };
                self.run(task);
                self.sync_planner();
            }
            self.output.is_busy = self.tasks.has_due(now);
            while self.writes.room_for_statuses() > 0
                && let Some(key) = self.budget.next(now)
            {
                self.tasks.set_current(Some(Task::Object(key.clone())));
                self.reconcile_volume(&key, true);
            }
            self.tasks.set_current(None);
        }
        std::mem::take(&mut self.output)
    }

    /// Placement waits until each known agent has been heard from or given up on.
    pub(crate) fn can_place(&mut self) -> bool {
        if !self.has_resumed {
            self.tasks.repeat_when_nodes_change();
        }
        self.has_resumed
    }

    fn run(&mut self, task: Task) {
        match task {
            Task::Disks(node) => self.reconcile_disks(&node),
            Task::Summary(node) => self.summarize(&node),
            Task::Failover(node) => self.fail_over(&node),
            Task::Audit => self.audit(),
            Task::Object(key) => match key.kind {
                Kind::Claim => self.reconcile_claim(&key),
                Kind::Pod => self.reconsider_steering(&key),
                Kind::PersistentVolume => self.reconcile_persistent_volume(&key),
                Kind::Volume | Kind::DiskVolume => self.reconcile_volume(&key, false),
                Kind::DiskClaim => self.reconcile_disk_claim(&key),
                Kind::Set => self.reconcile_set(&key),
                Kind::Config => self.show_config(&key),
                Kind::Policy => self.show_policy(&key),
                Kind::Snapshot => self.reconcile_snapshot(&key),
                Kind::SnapshotContent => self.reconcile_content(&key),
                Kind::VolumeSnapshot => self.protect_snapshot(&key),
                Kind::Move => self.reconcile_move(&key),
                Kind::Restore => self.reconcile_restore(&key),
                Kind::ResizePolicy => self.show_resize_policy(&key),
                Kind::Node | Kind::Class | Kind::Capacity | Kind::Disk | Kind::StorageNode => {}
                Kind::Namespace | Kind::Guard | Kind::Attributes | Kind::SnapshotClass => {}
            },
        }
    }

    pub(crate) fn new_id(&mut self) -> Uuid {
        self.ids_made += 1;
        Uuid::from_u128(self.settings.seed.as_u128().wrapping_add(self.ids_made))
    }

    /// Runs the current task again at that date. Returns whether it has come.
    pub(crate) fn is_past(&mut self, date: Timestamp) -> bool {
        let left = Duration::try_from(date.duration_since(self.date().0)).unwrap_or_default();
        if !left.is_zero() {
            self.tasks.repeat(self.now + left.min(Duration::from_hours(1)));
        }
        left.is_zero()
    }

    pub(crate) fn date(&self) -> Time {
        let (instant, date) = self.started;
        Time(date.saturating_add(self.now - instant).unwrap_or(date))
    }
}

/// Kubelet renews a Node's status all the time, mostly with nothing that matters here.
fn is_routine_node_update(old: Option<&Object>, new: Option<&Object>) -> bool {
    let essence = |object: Option<&Object>| {
        let node = Node::unwrap(object?)?;
        Some(Candidate::new(node.key().name.parse().ok()?, node, true, Space::default()))
    };
    essence(old).is_some_and(|old| Some(old) == essence(new))
}
