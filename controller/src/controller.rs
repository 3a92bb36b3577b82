//! The controller's state, what wakes each task, and the loop that runs them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use keelstone_model::{Down, Envelope, NodeName, Uuid};
use keelstone_placement::{Candidate, Space, class_name, volume_name};

use crate::claims;
use crate::cluster::{Cache, Change, Event, Events, Key, Kind, Object, Watched, Write, Writes, handle, names};
use crate::fleet::Fleet;
use crate::planning::Planning;
use crate::status::Budget;
use crate::tasks::{Task, Tasks};
use crate::volumes::Notes;

/// Changes to a node's figures are gathered for this long, so a burst of claims costs few writes.
pub(crate) const SUMMARY_DELAY: Duration = Duration::from_secs(2);
const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster: Uuid,
    /// Where the capacity objects go.
    pub namespace: String,
    pub usage_writes_per_second: u32,
    /// Random for each run. New identities are counted up from it.
    pub seed: Uuid,
}

/// A look at the CRDs, which are not watched.
#[derive(Clone, Copy, Debug)]
pub struct CrdLook {
    /// When it began.
    pub at: Instant,
    /// One of them is being deleted.
    pub are_leaving: bool,
}

#[derive(Default)]
pub struct Output {
    /// Each must be answered through [`Controller::written`].
    pub writes: Vec<Write>,
    pub events: Vec<Event>,
    pub messages: Vec<(NodeName, Envelope<Down>)>,
}

pub struct Controller {
    pub(crate) settings: Settings,
    pub(crate) now: Instant,
    pub(crate) cache: Cache,
    pub(crate) writes: Writes,
    pub(crate) events: Events,
    pub(crate) fleet: Fleet,
    pub(crate) tasks: Tasks,
    pub(crate) budget: Budget,
    pub(crate) planning: Planning,
    /// The latest.
    pub crds: Option<CrdLook>,
    /// What is kept in memory about an object. Losing it costs only time.
    pub(crate) notes: BTreeMap<Key, Notes>,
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
            tasks: Tasks::default(),
            budget: Budget::new(settings.usage_writes_per_second, now),
            planning: Planning::default(),
            crds: None,
            notes: BTreeMap::new(),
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
                self.tasks.nodes_changed(now);
            }
            while let Some(task) = self.tasks.next(now) {
                self.run(task);
                self.sync_planner();
            }
            while let Some(key) = self.budget.next(now) {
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
                Kind::Node | Kind::Class | Kind::Capacity | Kind::Disk | Kind::StorageNode => {}
            },
        }
    }

    pub(crate) fn wake(&mut self, key: Key) {
        self.tasks.add(Task::Object(key), self.now);
    }

    pub(crate) fn wake_volume(&mut self, name: &str) {
        for key in Key::of_volume(name).into_iter().filter(|key| self.cache.object(key).is_some()).collect::<Vec<_>>() {
            self.wake(key);
        }
    }

    /// Everything about a node is in question.
    pub(crate) fn wake_node(&mut self, node: &NodeName) {
        self.planning.outdated.insert(Key::global(Kind::Node, node.as_str()));
        for key in self.cache.on(node).map(Object::key).collect::<Vec<_>>() {
            self.wake(key);
        }
        self.wake_disks(node, self.now);
        self.tasks.add(Task::Summary(node.clone()), self.now);
    }

    pub(crate) fn wake_disks(&mut self, node: &NodeName, at: Instant) {
        self.tasks.add(Task::Disks(node.clone()), at);
        self.tasks.add(Task::Summary(node.clone()), at + SUMMARY_DELAY);
    }

    fn wake_for(&mut self, object: &Object) {
        let key = object.key();
        self.wake(key.clone());
        let named = names(object);
        let nodes: Vec<NodeName> = match key.kind {
            Kind::Node | Kind::StorageNode => key.name.parse().into_iter().collect(),
            _ => named.iter().filter(|it| it.kind == Kind::Node).filter_map(|it| it.name.parse().ok()).collect(),
        };
        for node in &nodes {
            self.tasks.add(Task::Summary(node.clone()), self.now + SUMMARY_DELAY);
            match key.kind {
                Kind::Node => self.wake_node(node),
                Kind::Disk | Kind::DiskVolume => self.wake_disks(node, self.now),
                _ => {}
            }
            if matches!(key.kind, Kind::StorageNode | Kind::Volume | Kind::DiskVolume | Kind::Disk) {
                self.fleet.expect(node);
            }
        }
        match object {
            Object::Node(_) | Object::Pod(_) => named.into_iter().for_each(|key| match key.kind {
                Kind::Volume => self.wake_volume(&key.name),
                _ => self.wake(key),
            }),
            Object::Class(_) => self.wake_for_class(&key.name),
            Object::Claim(claim) => {
                self.wake_volume(&volume_name(claim));
                self.wake_sets_of(&key);
                let pods: Vec<Object> = self.cache.naming(&key).cloned().collect();
                pods.iter().for_each(|pod| self.wake_for(pod));
            }
            Object::PersistentVolume(volume) => handle(volume).into_iter().for_each(|name| self.wake_volume(name)),
            Object::Volume(_) | Object::DiskVolume(_) => {
                self.wake_volume(&key.name);
                let claim = object.volume().and_then(claims::claim_key);
                claim.iter().for_each(|claim| self.wake_sets_of(claim));
                let naming = self.cache.naming(&Key::global(Kind::Volume, &key.name)).map(Object::key);
                naming.chain(claim).collect::<Vec<_>>().into_iter().for_each(|key| self.wake(key));
            }
            Object::Disk(_) => {
                let volumes = nodes.iter().flat_map(|node| self.cache.on(node)).map(Object::key);
                let volumes: Vec<Key> = volumes.filter(|key| key.kind == Kind::DiskVolume).collect();
                volumes.into_iter().for_each(|key| self.wake(key));
            }
            Object::Capacity(_) | Object::DiskClaim(_) | Object::StorageNode(_) => {}
            Object::Set(set) => self.wake_stopped(set),
            Object::Config(_) | Object::Policy(_) => {}
        }
    }

    fn wake_for_class(&mut self, class: &str) {
        let is_waiting = |claim: &PersistentVolumeClaim| !claims::is_bound(claim) && class_name(claim) == class;
        for claim in self.cache.all().filter(|claim| is_waiting(claim)).collect::<Vec<_>>() {
            self.wake(claim.key());
            self.wake_volume(&volume_name(&claim));
        }
    }

    pub(crate) fn new_id(&mut self) -> Uuid {
        self.ids_made += 1;
        Uuid::from_u128(self.settings.seed.as_u128().wrapping_add(self.ids_made))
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
