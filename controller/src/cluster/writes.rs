//! Writes to the API server.
//!
//! Each rests on the cached object, by its `resourceVersion` or its absence. So once the cache shows
//! anything else, the write is either visible there or can never apply. Until then it is in flight,
//! whatever the server answered, and is sent again now and then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use tracing::{Span, info_span};

use super::{Key, Kind, Object, Watched};
use crate::Controller;
use crate::tasks::Task;

/// After an error, the first and the longest wait.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));
const MOST_RECORD_BACK_OFF: Duration = Duration::from_secs(1);
/// A watch that has not shown a write by now may have missed it.
const WATCH_LAG: Duration = Duration::from_secs(15);
/// Past this many, a volume's status waits as its task. That takes far less memory, and writes only what is true by then.
const MOST_STATUSES: usize = 512;

#[derive(Clone, Debug)]
pub struct Write {
    pub id: u64,
    pub key: Key,
    pub operation: Operation,
    /// Somebody is waiting for it. Other writes give way in a burst.
    pub urgent: bool,
    /// It changes a mirrored volume's record, for which I/O may be held. It goes before all others.
    pub is_record: bool,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Create(Value),
    /// JSON merge patches that hold the `resourceVersion`.
    Patch(Value),
    PatchStatus(Value),
    Delete {
        uid: Option<String>,
        resource_version: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It changed the object, or the object had changed already. Either way the watch will show a change.
    Overtaken,
    /// The server found nothing to change.
    Unchanged,
    Refused(String),
    Unknown(String),
}

#[derive(Default)]
pub(crate) struct Writes {
    in_flight: BTreeMap<Key, InFlight>,
    /// The volumes whose write in flight is of their status.
    statuses: BTreeSet<Key>,
    /// How often in a row the server has refused a write to this object, and when to try again.
    refusals: BTreeMap<Key, (u32, Instant)>,
    count: u64,
}

struct InFlight {
    write: Write,
    /// The object as it will be.
    result: Option<Object>,
    waiting: BTreeSet<Task>,
    attempts: u32,
    resend_at: Option<Instant>,
}

impl InFlight {
    fn is_of_status(&self) -> bool {
        matches!(self.write.operation, Operation::PatchStatus(_))
    }
}

fn back_off(failures: u32) -> Duration {
    (BACK_OFF.0 * 2_u32.pow(failures.min(8))).min(BACK_OFF.1)
}

impl Writes {
    /// What an object is about to become.
    pub fn result(&self, key: &Key) -> Option<&Object> {
        self.in_flight.get(key)?.result.as_ref()
    }

    /// The volumes and snapshots of which more is about to change than their status.
    pub fn volumes(&self) -> impl Iterator<Item = &Object> {
        let from_volumes = self.in_flight.range(Key::global(Kind::Volume, "")..Key::global(Kind::Disk, ""));
        from_volumes.filter(|(_, it)| !it.is_of_status()).filter_map(|(_, it)| it.result.as_ref())
    }

    pub fn results(&self) -> impl Iterator<Item = &Object> {
        self.in_flight.values().filter_map(|in_flight| in_flight.result.as_ref())
    }

    pub fn room_for_statuses(&self) -> usize {
        MOST_STATUSES.saturating_sub(self.statuses.len())
    }

    fn is_of_status(&self, key: &Key) -> bool {
        self.in_flight.get(key).is_some_and(InFlight::is_of_status)
    }

    /// The cache has changed at `key`. Returns the tasks that waited for that.
    pub fn settle(&mut self, key: &Key) -> BTreeSet<Task> {
        self.refusals.remove(key);
        self.statuses.remove(key);
        self.in_flight.remove(key).map(|in_flight| in_flight.waiting).unwrap_or_default()
    }

    pub fn take_resends(&mut self, now: Instant) -> Vec<Write> {
        self.refusals.retain(|_, &mut (_, retry_at)| now < retry_at + BACK_OFF.1);
        let due = self.in_flight.values_mut().filter_map(|it| it.resend_at.take_if(|at| *at <= now).and(Some(it)));
        due.map(|in_flight| in_flight.write.clone()).collect()
    }
}

impl Controller {
    pub(crate) fn create<K: Watched>(&mut self, object: K) {
        self.write(object.key(), Operation::Create(json!(object)), Some(object.wrap()));
    }

    /// Writes what `change` does to an object, its status aside. Returns whether that was nothing.
    pub(crate) fn update<K: Watched>(&mut self, old: &K, change: impl FnOnce(&mut K)) -> bool {
        self.patch(old, change, Operation::Patch)
    }

    pub(crate) fn update_status<K: Watched>(&mut self, old: &K, change: impl FnOnce(&mut K)) -> bool {
        self.patch(old, change, Operation::PatchStatus)
    }

    fn patch<K: Watched>(&mut self, old: &K, change: impl FnOnce(&mut K), operation: fn(Value) -> Operation) -> bool {
        let mut new = old.clone();
        change(&mut new);
        let patch = (new != *old).then(|| merge_patch(&json!(old), &json!(new)));
        let Some(mut patch) = patch.flatten() else { return true };
        patch["metadata"]["resourceVersion"] = json!(old.meta().resource_version);
        self.write(old.key(), operation(patch), Some(new.wrap()));
        false
    }

    pub(crate) fn delete(&mut self, object: &Object) {
        let metadata = object.metadata();
        if metadata.deletion_timestamp.is_none() {
            let (uid, resource_version) = (metadata.uid.clone(), metadata.resource_version.clone());
            self.write(object.key(), Operation::Delete { uid, resource_version }, None);
        }
    }

    /// Runs the current task again once the write in flight to `key` has settled. Returns whether there is one.
    pub(crate) fn await_write(&mut self, key: &Key) -> bool {
        let in_flight = self.writes.in_flight.get_mut(key);
        in_flight.map(|in_flight| in_flight.waiting.extend(self.tasks.current())).is_some()
    }

    /// As [`Self::await_write`], but for a write that a change of the record would not wait for.
    pub(crate) fn await_spec_write(&mut self, key: &Key) -> bool {
        !self.writes.is_of_status(key) && self.await_write(key)
    }

    fn write(&mut self, key: Key, operation: Operation, result: Option<Object>) {
        let is_mirrored = result.as_ref().and_then(Object::config).is_some_and(|config| config.mirror.is_some());
        let changes = |field| matches!(&operation, Operation::Patch(it) if !it["spec"]["config"][field].is_null());
        let is_record = is_mirrored && (changes("mirror") || changes("replicas"));
        // Both rest on one version, so at most one of them applies, and either wakes all that waited.
        let overtakes = is_record && self.writes.is_of_status(&key);
        if !overtakes && self.await_write(&key) {
            return;
        }
        if let Some(&(_, retry_at)) = self.writes.refusals.get(&key).filter(|(_, retry_at)| *retry_at > self.now) {
            return self.tasks.repeat(retry_at);
        }
        let urgent = match (&operation, key.kind) {
            (Operation::Create(_), kind) => matches!(kind, Kind::Volume | Kind::DiskVolume | Kind::PersistentVolume),
            (_, Kind::Node) => key.name.parse().is_ok_and(|node| self.has_failed(&node)),
            (_, kind) => kind == Kind::Claim,
        };
        if !matches!((&operation, key.kind), (Operation::PatchStatus(_), Kind::Volume | Kind::DiskVolume)) {
            self.writes.statuses.remove(&key);
        } else if self.writes.room_for_statuses() == 0 {
            return self.tasks.put_off(self.now);
        } else {
            self.writes.statuses.insert(key.clone());
        }
        self.writes.count += 1;
        // The planner counts these as they are about to be.
        self.planning
            .outdated
            .extend(matches!(key.kind, Kind::Volume | Kind::DiskVolume | Kind::Set).then(|| key.clone()));
        let write = Write { id: self.writes.count, key: key.clone(), operation, urgent, is_record, span: Span::none() };
        self.output.writes.push(Write { span: span_of(&write), ..write.clone() });
        self.planning.touch(self.writes.result(&key).into_iter().chain(&result));
        let mut waiting = self.writes.in_flight.remove(&key).map(|overtaken| overtaken.waiting).unwrap_or_default();
        waiting.extend(self.tasks.current());
        self.writes.in_flight.insert(key, InFlight { write, result, waiting, attempts: 0, resend_at: None });
    }

    /// Takes the server's answer to a write.
    pub fn written(&mut self, id: u64, key: &Key, outcome: Outcome, now: Instant) {
        self.now = now;
        let Some(in_flight) = self.writes.in_flight.get_mut(key).filter(|it| it.write.id == id) else { return };
        in_flight.attempts += 1;
        let why = match outcome {
            Outcome::Overtaken => return in_flight.resend_at = Some(now + WATCH_LAG),
            Outcome::Unknown(why) => {
                tracing::warn!("cannot write {:?} {}: {why}", key.kind, key.name);
                let most = if in_flight.write.is_record { MOST_RECORD_BACK_OFF } else { BACK_OFF.1 };
                return in_flight.resend_at = Some(now + back_off(in_flight.attempts).min(most));
            }
            Outcome::Unchanged => "the API server dropped the change; are the CRDs current?".into(),
            Outcome::Refused(why) => why,
        };
        let message = format!("cannot write {} {}: {why}", key.kind.resource().kind, key.name);
        tracing::warn!("{message}");
        let refusals = self.writes.refusals.get(key).map_or(0, |(count, _)| count + 1);
        self.planning.outdated.insert(key.clone());
        self.planning.touch(self.writes.result(key));
        for task in self.writes.settle(key) {
            if let Some(object) = task.object().and_then(|key| self.cache.object(key)).cloned() {
                self.warn(&object, "WriteRefused", &message);
            }
            self.tasks.add(task, now + back_off(refusals));
        }
        self.writes.refusals.insert(key.clone(), (refusals, now + back_off(refusals)));
    }
}

/// Only a write that belongs to a trace gets a span.
fn span_of(write: &Write) -> Span {
    let verb = match write.operation {
        Operation::Create(_) => "create",
        Operation::Patch(_) => "update",
        Operation::PatchStatus(_) => "update status of",
        Operation::Delete { .. } => "delete",
    };
    if Span::current().is_none() {
        return Span::none();
    }
    info_span!("write", otel.name = format!("{verb} {}", write.key.kind.resource().kind), otel.kind = "client")
}

/// The RFC 7386 patch from `old` to `new`. It leaves alone the fields that this release does not know.
pub(crate) fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return (old != new).then(|| new.clone()) };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let change =
        |(key, value): (&String, _)| Some((key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)?));
    let patch: Map<_, _> = removed.chain(new.iter().filter_map(change)).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}
