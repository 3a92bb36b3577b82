//! The StorageConfig.

use k8s_openapi::api::core::v1::Toleration;
use keelstone_api::StorageConfigSpec;
use keelstone_model::Invalid;

use super::{Layer, Named, deletes, entries, selection, tolerations};
use crate::refusal::{Findings, Refusal};
use crate::{Candidate, Over, Selector};

#[derive(Default)]
pub(crate) struct Config {
    /// If there is one, the rest holds only what could be read.
    pub mistake: Option<Refusal>,
    pub named: Named,
    storage_nodes: Vec<Selector>,
    pub arbiter_nodes: Option<Vec<Selector>>,
    /// `None` is Auto.
    pub failure_domain: Option<Over>,
    pub defaults: Layer,
    pub tolerations: Vec<Toleration>,
    pub deletes_unknown: bool,
}

impl Config {
    pub fn read(spec: &StorageConfigSpec) -> Self {
        let mut findings = Findings::default();
        let (found, listed) = (&mut findings, spec.selectors.iter().collect::<Vec<_>>());
        let named: Named = (entries(&listed, "spec.selectors", found).into_iter())
            .map(|(_, (name, it))| {
                (name.trim().into(), selection(Some(it), None, &format!("spec.selectors.{name}"), found))
            })
            .collect();
        let arbiter = spec.arbiter.as_ref().and_then(|arbiter| arbiter.nodes.as_ref());
        let config = Self {
            mistake: None,
            storage_nodes: selection(spec.storage_nodes.as_ref(), Some(&named), "spec.storageNodes", found),
            arbiter_nodes: arbiter.map(|it| selection(Some(it), Some(&named), "spec.arbiter.nodes", found)),
            failure_domain: found.at("spec.failureDomain", failure_domain(spec.failure_domain.trim())).flatten(),
            defaults: Layer::read(&spec.defaults, &named, "spec.defaults", found),
            tolerations: tolerations(&spec.tolerations, "spec.tolerations", found),
            deletes_unknown: found.at("spec.cleanup.unknown", deletes(&spec.cleanup.unknown)) == Some(true),
            named,
        };
        Self { mistake: findings.or(()).err(), ..config }
    }

    pub fn is_storage_node(&self, node: &Candidate) -> bool {
        let all_match = |selectors: &Vec<Selector>| selectors.iter().all(|selector| selector.matches(node));
        all_match(&self.storage_nodes) && !self.arbiter_nodes.as_ref().is_some_and(all_match)
    }
}

fn failure_domain(text: &str) -> Result<Option<Over>, Invalid> {
    if text.is_empty() || text.eq_ignore_ascii_case("Auto") {
        return Ok(None);
    }
    let over = text.parse().ok().filter(|over| *over != Over::FailureDomain);
    over.map(Some).ok_or_else(|| Invalid(format!("{text:.80?} is not Auto, zone, rack, host or a label's key")))
}
