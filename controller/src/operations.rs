//! What moves and restores have in common: one at a time on a volume, one kind of status, and a day to be read in.

use std::time::Duration;

use keelstone_api::{OperationState, OperationStatus};
use keelstone_model::{Bytes, Problem};

use crate::Controller;
use crate::cluster::{Key, Kind, Object};
use crate::status::Conditions;

const KEPT_FOR: Duration = Duration::from_hours(24);

/// Where an operation stands.
pub(crate) struct Stage {
    pub state: OperationState,
    /// What it is doing, or what stands in its way.
    pub note: Result<String, Problem>,
    pub percent: Option<i64>,
}

impl Stage {
    pub fn at(state: OperationState, doing: impl Into<String>) -> Self {
        Self { state, note: Ok(doing.into()), percent: (state == OperationState::Completed).then_some(100) }
    }

    pub fn held(state: OperationState, why: Problem) -> Self {
        Self { state, note: Err(why), percent: None }
    }

    pub fn waiting(reason: &str, why: impl std::fmt::Display) -> Self {
        Self::held(OperationState::Submitted, Problem::new(reason, why))
    }

    pub fn failed(why: impl std::fmt::Display) -> Self {
        Self::held(OperationState::Failed, Problem::new("Failed", why))
    }

    pub fn copying(state: OperationState, done: Bytes, all: Bytes) -> Self {
        Self { percent: Some(done.percent_of(all).min(100).into()), ..Self::at(state, "the data is being copied") }
    }
}

impl Controller {
    /// The operations that have the volume, or are about to.
    pub(crate) fn operations_on(&self, volume: &str) -> impl Iterator<Item = &Object> {
        let has_it = move |object: &&Object| match object {
            Object::Move(it) => {
                it.state().is_active() && it.status.iter().any(|it| it.volumes.iter().any(|name| name == volume))
            }
            Object::Restore(it) => it.state().is_active() && it.status.iter().any(|it| it.target_volume == volume),
            _ => false,
        };
        self.cache.naming(&Key::global(Kind::Volume, volume)).chain(self.writes.results()).filter(has_it)
    }

    /// Deletes one that has been finished for long enough. Returns whether it is finished.
    pub(crate) fn is_finished(&mut self, object: &Object, status: &OperationStatus) -> bool {
        let expiry = status.completion_time.as_ref().and_then(|time| time.0.checked_add(KEPT_FOR).ok());
        if expiry.is_some_and(|expiry| status.state().is_final() && self.is_past(expiry)) {
            self.delete(object);
        }
        status.state().is_final()
    }

    pub(crate) fn operation_status(&mut self, object: &Object, old: &OperationStatus, stage: Stage) -> OperationStatus {
        let Stage { state, note, percent } = stage;
        let message = note.clone().unwrap_or_else(|problem| problem.message);
        match &note {
            Err(problem) => self.warn(object, &problem.reason, &problem.message),
            Ok(_) if state.is_final() => self.inform(object, &format!("{state:?}"), &message),
            Ok(_) => {}
        }
        if !state.is_final() {
            self.tasks.repeat_when_nodes_change();
        }
        let conditions = Conditions::new(object.metadata(), Some(&old.conditions), self.date());
        let conditions = conditions.good_where(!state.is_final(), "Progressing", note.as_ref().err()).all;
        OperationStatus {
            state: Some(state),
            message,
            percent,
            completion_time: state.is_final().then(|| self.date()),
            conditions,
        }
    }
}
