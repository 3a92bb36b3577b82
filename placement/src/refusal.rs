//! Why a spec or a claim gets nothing.

use std::fmt;

use keelstone_model::{Invalid, Problem};

/// Where several hold, the first is the one reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    InvalidSpec,
    UnknownReference,
    CountsExceedTotal,
    NoCandidate,
    EvenVoters,
    QuotaExceeded,
    ClaimConflict,
    Unplaceable,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidSpec, message)
    }

    /// Says which object or field it is about.
    pub fn at(self, place: &str) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn problem(&self) -> Problem {
        Problem::new(&self.reason.to_string(), &self.message)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.reason, self.message)
    }
}

impl From<Invalid> for Refusal {
    fn from(Invalid(message): Invalid) -> Self {
        Self::invalid(message)
    }
}

/// Keeps the refusal that ranks first, so that reading can go on past one that ranks later.
#[derive(Default)]
pub(crate) struct Findings(Option<Refusal>);

impl Findings {
    pub fn note(&mut self, refusal: Refusal) {
        if self.0.as_ref().is_none_or(|held| refusal.reason < held.reason) {
            self.0 = Some(refusal);
        }
    }

    pub fn take<T>(&mut self, result: Result<T, impl Into<Refusal>>) -> Option<T> {
        result.map_err(|refusal| self.note(refusal.into())).ok()
    }

    /// As [`Self::take`], for the value of a field.
    pub fn at<T>(&mut self, field: &str, result: Result<T, impl Into<Refusal>>) -> Option<T> {
        self.take(result.map_err(|refusal| refusal.into().at(field)))
    }

    pub fn or<T>(self, value: T) -> Result<T, Refusal> {
        self.0.map_or(Ok(value), Err)
    }
}
