//! What there is to look at, and when.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::time::{Duration, Instant};

use keelstone_model::NodeName;

use crate::cluster::Key;

/// Nodes change all the time in a large cluster, so the more tasks wait for that, the less often they are tried.
const DELAY_PER_UNPLACED: Duration = Duration::from_millis(5);
const MOST_UNPLACED_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Bring one object in line.
    Object(Key),
    /// A node's LocalDisks.
    Disks(NodeName),
    /// A node's LocalStorageNode and capacity objects.
    Summary(NodeName),
    /// A node's taint, and its pods while it has failed.
    Failover(NodeName),
    /// Which units are misplaced.
    Audit,
}

impl Task {
    pub fn object(&self) -> Option<&Key> {
        if let Self::Object(key) = self { Some(key) } else { None }
    }
}

/// Things that are due at some time, oldest first. Adding one again keeps the earlier time.
pub(crate) struct Agenda<T> {
    times: HashMap<T, Instant>,
    order: BTreeSet<(Instant, T)>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { times: HashMap::new(), order: BTreeSet::new() }
    }
}

impl<T: Ord + Hash + Clone> Agenda<T> {
    pub fn add(&mut self, item: T, at: Instant) {
        if self.times.get(&item).is_none_or(|&before| at < before) {
            self.remove(&item);
            self.times.insert(item.clone(), at);
            self.order.insert((at, item));
        }
    }

    pub fn remove(&mut self, item: &T) -> Option<Instant> {
        let (item, at) = self.times.remove_entry(item)?;
        self.order.remove(&(at, item));
        Some(at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.order.first().filter(|(at, _)| *at <= now)?;
        self.pop_oldest().map(|(_, item)| item)
    }

    fn pop_oldest(&mut self) -> Option<(Instant, T)> {
        self.order.pop_first().inspect(|(_, item)| _ = self.times.remove(item))
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    agenda: Agenda<Task>,
    current: Option<Task>,
    /// Claims and volumes that found no node, to be tried again when any node changes.
    unplaced: BTreeSet<Task>,
    /// Those that wait for room among the writes.
    put_off: Agenda<Task>,
}

impl Tasks {
    pub fn add(&mut self, task: Task, at: Instant) {
        self.agenda.add(task, at);
    }

    /// Makes the next due task the current one.
    pub fn next(&mut self, now: Instant) -> Option<Task> {
        self.current = self.agenda.pop_due(now);
        self.current.as_ref().map(|task| self.unplaced.remove(task));
        self.current()
    }

    pub fn has_due(&self, now: Instant) -> bool {
        self.agenda.order.first().is_some_and(|(at, _)| *at <= now)
    }

    pub fn set_current(&mut self, task: Option<Task>) {
        self.current = task;
    }

    pub fn current(&self) -> Option<Task> {
        self.current.clone()
    }

    pub fn repeat(&mut self, at: Instant) {
        if let Some(task) = self.current() {
            self.add(task, at);
        }
    }

    pub fn put_off(&mut self, now: Instant) {
        if let Some(task) = self.current() {
            self.put_off.add(task, now);
        }
    }

    /// Takes up the oldest of the tasks that were put off, ahead of all that have come since.
    pub fn take_up(&mut self, count: usize) {
        for (since, task) in std::iter::from_fn(|| self.put_off.pop_oldest()).take(count) {
            self.agenda.add(task, since);
        }
    }

    pub fn repeat_when_nodes_change(&mut self) {
        self.unplaced.extend(self.current());
    }

    pub fn nodes_changed(&mut self, now: Instant) {
        let others = u32::try_from(self.unplaced.len().saturating_sub(1)).unwrap_or(u32::MAX);
        self.try_unplaced(now + (DELAY_PER_UNPLACED * others).min(MOST_UNPLACED_DELAY));
    }

    pub fn try_unplaced(&mut self, at: Instant) {
        for task in std::mem::take(&mut self.unplaced) {
            self.add(task, at);
        }
    }
}
