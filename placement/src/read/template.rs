//! Templates, their rules, and policies.

use k8s_openapi::api::core::v1::Toleration;
use keelstone_api::{Scalar, Template, Values, VolumePolicySpec};
use keelstone_model::{Invalid, limits, one_of};
use kube::core::SelectorExt;

use super::{Named, bounded, choice, selection, tolerations, unit_key};
use crate::refusal::{Findings, Refusal};
use crate::{Kind, Labels, Over, Rule, Scope, Selector, Shape};

/// One layer of a claim's settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub values: Values,
    pub selectors: Vec<Selector>,
    pub tolerations: Vec<Toleration>,
    /// Each with whether it leaves its scope to the unit.
    pub rules: Vec<(Rule, bool)>,
}

impl Layer {
    pub fn read(given: &Template, named: &Named, field: &str, findings: &mut Findings) -> Self {
        let at = |name: &str| format!("{field}.{name}");
        let values = Values {
            pool: given.pool.as_ref().and_then(|pool| findings.at(&at("pool"), pool.parse())),
            copies: given.copies.and_then(|count| findings.at(&at("copies"), Values::read_copies(&count.to_string()))),
            convertible: given.convertible,
            iops: given.iops.as_ref().and_then(|it| findings.at(&at("iops"), Values::read_iops(&it.to_string()))),
            throughput: given.throughput.as_ref().map(Scalar::size).and_then(|it| findings.at(&at("throughput"), it)),
        };
        let rules = bounded(&given.rules, limits::RULES, &at("rules"), findings).iter().enumerate();
        let rules = rules.filter_map(|(index, given)| {
            let read = rule(given).map_err(|why| Invalid(format!("{field}.rules[{index}].{why}")));
            Some((findings.take(read)?, given.scope.trim().is_empty()))
        });
        Self {
            values,
            rules: rules.collect(),
            selectors: selection(given.nodes.as_ref(), Some(named), &at("nodes"), findings),
            tolerations: tolerations(&given.tolerations, &at("tolerations"), findings),
        }
    }
}

pub(crate) fn rule(given: &keelstone_api::Rule) -> Result<Rule, Invalid> {
    let kinds = [("Apart", Kind::Apart), ("Together", Kind::Together), ("Exclusive", Kind::Exclusive)];
    let scopes = [("Namespace", Scope::Namespace), ("Set", Scope::Set), ("Global", Scope::Global)];
    let kind = one_of(&given.kind, &kinds).map_err(|error| error.at("type"))?;
    let scope = choice(&given.scope, &scopes).map_err(|error| error.at("scope"))?;
    let over = if given.over.trim().is_empty() { Ok(Over::Host) } else { given.over.parse() };
    let same = given.same.iter().map(|key| unit_key(key)).collect::<Result<Vec<_>, _>>();
    let (mut same, required) = (same.map_err(|error| error.at("same"))?, given.required != Some(false));
    same.sort();
    same.dedup();
    let mistakes = [
        (given.max.is_some() && (kind != Kind::Apart || !required), "max: only a required Apart has one"),
        (given.max.is_some_and(|max| max < 1), "max: the least is 1"),
        (kind == Kind::Exclusive && same.is_empty(), "same: Exclusive needs a label that tells rivals from peers"),
        (same.len() > 16, "same: the limit is 16 labels"),
        (given.name.len() > 63, "name: the limit is 63 characters"),
    ];
    if let Some((_, why)) = mistakes.iter().find(|(is_made, _)| *is_made) {
        return Err(Invalid((*why).into()));
    }
    Ok(Rule {
        name: if given.name.trim().is_empty() { format!("{kind:?}") } else { given.name.trim().into() },
        kind,
        shape: Shape { scope, same, over: over.map_err(|error| error.at("over"))? },
        max: given.max.map_or(1, |max| max.try_into().unwrap_or(u32::MAX)),
        required,
    })
}

pub(crate) struct Policy {
    /// One that cannot be read matches nothing.
    auto_apply: Option<kube::core::Selector>,
    pub fills_empty: bool,
    pub layer: Result<Layer, Refusal>,
}

impl Policy {
    pub fn read(spec: &VolumePolicySpec, named: &Named) -> Self {
        let mut findings = Findings::default();
        let auto_apply = spec.auto_apply.clone().and_then(|given| {
            let read = kube::core::Selector::try_from(given).map_err(|why| Invalid(why.0));
            findings.at("spec.autoApply", read)
        });
        let fills_empty = findings.at("spec.merge", choice(&spec.merge, &[("Override", false), ("FillEmpty", true)]));
        let layer = Layer::read(&spec.template, named, "spec.template", &mut findings);
        Self { auto_apply, fills_empty: fills_empty == Some(true), layer: findings.or(layer) }
    }

    /// Without labels, whether it applies whatever they are.
    pub fn applies_to(&self, labels: Option<&Labels>) -> bool {
        self.auto_apply.as_ref().is_some_and(|it| labels.map_or(it.selects_all(), |labels| it.matches(labels)))
    }
}
