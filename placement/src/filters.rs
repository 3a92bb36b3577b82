//! The reasons for which a node is rejected, in the order in which they are tried.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use crate::{Candidate, Grant, Pin, Space, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    SelectorMismatch,
    NotReady,
    Cordoned,
    Tainted,
    NoSpace,
}

impl Rejection {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::SelectorMismatch => {
                "check allowedTopologies, accessibility, and the pod's selectors and other volumes"
            }
            Self::NotReady => "bring the node and its agent up",
            Self::Cordoned => "uncordon it",
            Self::Tainted => "remove or tolerate the taint",
            Self::NoSpace => "ask for less, delete volumes or add capacity",
        }
    }
}

/// What each need would get on this node and what would be left, or the first filter that it fails.
pub(crate) fn admit(node: &Candidate, unit: &Unit) -> Result<(Vec<Grant>, Space), Rejection> {
    let is_vetted = matches!(unit.pin, Some(Pin::Scheduled(_)));
    let keeps_out = |taint: &Taint| {
        taint.effect != "PreferNoSchedule" && !unit.tolerations.iter().any(|toleration| tolerates(toleration, taint))
    };
    let filters = [
        (Rejection::SelectorMismatch, !unit.selectors.iter().all(|selector| selector.matches(node))),
        (Rejection::NotReady, !node.ready),
        (Rejection::Cordoned, node.cordoned && !is_vetted),
        (Rejection::Tainted, !is_vetted && node.taints.iter().any(keeps_out)),
    ];
    if let Some(&(rejection, _)) = filters.iter().find(|(_, fails)| *fails) {
        return Err(rejection);
    }
    let mut left = node.space.clone();
    let grants = unit.needs.iter().map(|&need| left.take(need)).collect::<Option<_>>();
    Ok((grants.ok_or(Rejection::NoSpace)?, left))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_open_or =
        |field: &Option<String>, value: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == value);
    let same_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    is_open_or(&toleration.effect, &taint.effect)
        && is_open_or(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}
