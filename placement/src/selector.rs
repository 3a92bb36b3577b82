//! Node selectors, from wherever they come, with Kubernetes's meaning.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PodSpec, TopologySelectorTerm,
};
use keelstone_api::Accessibility;

use crate::Candidate;

/// Matches a node that meets any one of its terms.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(pub Vec<NodeSelectorTerm>);

fn all_of<'a>(pairs: impl IntoIterator<Item = (&'a str, Vec<String>)>) -> NodeSelectorTerm {
    let one_of = |(key, values): (&str, _)| NodeSelectorRequirement {
        key: key.into(),
        operator: "In".into(),
        values: Some(values),
    };
    NodeSelectorTerm { match_expressions: Some(pairs.into_iter().map(one_of).collect()), match_fields: None }
}

impl Selector {
    /// These nodes, or all but these.
    pub fn of_names(names: &[String], are_wanted: bool) -> Self {
        let (key, operator) = ("metadata.name".into(), if are_wanted { "In" } else { "NotIn" }.into());
        let match_fields = Some(vec![NodeSelectorRequirement { key, operator, values: Some(names.to_vec()) }]);
        Self(vec![NodeSelectorTerm { match_expressions: None, match_fields }])
    }

    pub(crate) fn of_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        let term = all_of(labels.iter().map(|(key, value)| (key.as_str(), vec![value.clone()])));
        (!labels.is_empty()).then(|| Self(vec![term]))
    }

    /// A class's `allowedTopologies`.
    pub fn of_topologies(terms: &[TopologySelectorTerm]) -> Option<Self> {
        let convert = |term: &TopologySelectorTerm| {
            all_of(term.match_label_expressions.iter().flatten().map(|it| (it.key.as_str(), it.values.clone())))
        };
        (!terms.is_empty()).then(|| Self(terms.iter().map(convert).collect()))
    }

    /// The zones and regions of a volume's `accessibility`.
    pub fn of_accessibility(accessibility: &Accessibility) -> Option<Self> {
        let restrict = |key, values: &[String]| {
            let values: Vec<String> = values.iter().map(|value| value.trim().to_owned()).collect();
            let is_open = values.is_empty() || values.iter().any(|it| it.eq_ignore_ascii_case(Accessibility::ANY));
            (!is_open).then_some((key, values))
        };
        let zones = restrict(Accessibility::ZONE_LABEL, &accessibility.zones);
        let regions = restrict(Accessibility::REGION_LABEL, &accessibility.regions);
        (zones.is_some() || regions.is_some()).then(|| Self(vec![all_of(zones.into_iter().chain(regions))]))
    }

    /// A pod's node selector and required node affinity.
    pub fn of_pod(pod: &PodSpec) -> impl Iterator<Item = Self> {
        let labels = pod.node_selector.as_ref().and_then(Self::of_labels);
        let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        labels.into_iter().chain(required.map(|required| Self(required.node_selector_terms.clone())))
    }

    /// A PersistentVolume's node affinity.
    pub fn of_volume(volume: &PersistentVolume) -> Option<Self> {
        Some(Self(volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms.clone()))
    }

    pub fn matches(&self, node: &Candidate) -> bool {
        self.0.iter().any(|term| term_matches(term, node.name.as_str(), &node.labels))
    }
}

fn term_matches(term: &NodeSelectorTerm, name: &str, labels: &BTreeMap<String, String>) -> bool {
    let by_label = term.match_expressions.iter().flatten().map(|it| (it, labels.get(&it.key).map(String::as_str)));
    let by_field = term.match_fields.iter().flatten().map(|it| (it, (it.key == "metadata.name").then_some(name)));
    let mut all = by_label.chain(by_field).peekable();
    // An empty term matches nothing.
    all.peek().is_some() && all.all(|(requirement, value)| is_met(requirement, value))
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
