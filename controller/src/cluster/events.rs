//! Events, each said once and then not again for a while.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;

use super::Object;
use crate::Controller;

/// Kubernetes keeps an event for an hour, so a reason that still holds is repeated before then.
const REPEAT_AFTER: Duration = Duration::from_secs(20 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub about: ObjectReference,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

/// When each warning was last given, by the object's UID, the reason and the message.
#[derive(Default)]
pub(crate) struct Events(BTreeMap<(Option<String>, String, String), Instant>);

impl Events {
    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, said| now < *said + REPEAT_AFTER);
    }
}

impl Object {
    pub(crate) fn reference(&self) -> ObjectReference {
        let (resource, metadata) = (self.key().kind.resource(), self.metadata());
        ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}

impl Controller {
    /// Says what is wrong, and has the current task run again so that it is said for as long as it holds.
    pub(crate) fn warn(&mut self, about: &Object, reason: &str, message: &str) {
        let key = (about.metadata().uid.clone(), reason.to_owned(), message.to_owned());
        let said = self.events.0.get(&key).copied().filter(|&said| self.now < said + REPEAT_AFTER);
        if said.is_none() {
            self.events.0.insert(key, self.now);
            self.emit(about, true, reason, message);
        }
        self.tasks.repeat(said.unwrap_or(self.now) + REPEAT_AFTER);
    }

    pub(crate) fn inform(&mut self, about: &Object, reason: &str, message: &str) {
        self.emit(about, false, reason, message);
    }

    fn emit(&mut self, about: &Object, is_warning: bool, reason: &str, message: &str) {
        let key = about.key();
        tracing::info!(kind = ?key.kind, namespace = key.namespace, name = key.name, "{reason}: {message}");
        let message = format!("{message:.1000}");
        self.output.events.push(Event { about: about.reference(), is_warning, reason: reason.into(), message });
    }
}
