//! Node selectors and tolerations.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use keelstone_api::NodeSelection;
use keelstone_model::{Invalid, one_of};

use super::{choice, entries, label_key, label_value};
use crate::Selector;
use crate::refusal::{Findings, Reason, Refusal};

/// The StorageConfig's selectors.
pub(crate) type Named = BTreeMap<String, Vec<Selector>>;

/// Selectors that must all match. `named` is `None` where `ref` is not allowed.
pub(crate) fn selection(
    given: Option<&NodeSelection>,
    named: Option<&Named>,
    field: &str,
    findings: &mut Findings,
) -> Vec<Selector> {
    let Some(given) = given else { return Vec::new() };
    let mut selectors = Vec::new();
    if let Some(name) = &given.reference {
        let found = referred(name.trim(), named);
        selectors.extend(findings.at(&format!("{field}.ref"), found).into_iter().flatten().cloned());
    }
    let pairs = given.match_labels.iter().map(|(key, value)| Ok::<_, Invalid>((label_key(key)?, label_value(value)?)));
    let labels = findings.at(&format!("{field}.matchLabels"), pairs.collect::<Result<BTreeMap<_, _>, _>>());
    selectors.extend(labels.as_ref().and_then(Selector::of_labels));
    if let Some(terms) = &given.node_selector_terms {
        let field = format!("{field}.nodeSelectorTerms");
        if terms.is_empty() {
            findings.note(Refusal::invalid(format!("{field}: give at least one term, or leave it out")));
        }
        let terms = entries(terms, &field, findings).into_iter().map(|(field, it)| term(it, &field, findings));
        selectors.push(Selector(terms.collect()));
    }
    selectors
}

fn referred<'a>(name: &str, named: Option<&'a Named>) -> Result<&'a Vec<Selector>, Refusal> {
    let named = named.ok_or_else(|| Refusal::invalid("a named selector may not use ref"))?;
    let why = || format!("the StorageConfig default has no selector {name:.80?}");
    named.get(name).ok_or_else(|| Refusal::new(Reason::UnknownReference, why()))
}

fn term(given: &NodeSelectorTerm, field: &str, findings: &mut Findings) -> NodeSelectorTerm {
    let mut read = |list: &Option<Vec<NodeSelectorRequirement>>, name: &str| {
        let list = entries(list.as_deref()?, &format!("{field}.{name}"), findings).into_iter();
        Some(list.filter_map(|(field, it)| findings.at(&field, requirement(it, name == "matchFields"))).collect())
    };
    NodeSelectorTerm {
        match_expressions: read(&given.match_expressions, "matchExpressions"),
        match_fields: read(&given.match_fields, "matchFields"),
    }
}

fn requirement(given: &NodeSelectorRequirement, is_field: bool) -> Result<NodeSelectorRequirement, Invalid> {
    let operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"].map(|name| (name, name));
    let operators = &operators[..if is_field { 2 } else { operators.len() }];
    let operator = one_of(&given.operator, operators).map_err(|error| error.at("operator"))?;
    let key = label_key(&given.key).map_err(|error| error.at("key"))?;
    if is_field && key != "metadata.name" {
        return Err(Invalid("key: the only field is metadata.name".into()));
    }
    let values: Vec<String> = given.values.iter().flatten().map(|value| value.trim().to_owned()).collect();
    let (fits, wanted) = match operator {
        "In" | "NotIn" => (!values.is_empty(), "at least one value"),
        "Gt" | "Lt" => (matches!(&values[..], [only] if only.parse::<i64>().is_ok()), "one whole number"),
        _ => (values.is_empty(), "no values"),
    };
    if !fits {
        return Err(Invalid(format!("values: {operator} takes {wanted}")));
    }
    Ok(NodeSelectorRequirement { key, operator: operator.into(), values: Some(values).filter(|it| !it.is_empty()) })
}

pub(crate) fn tolerations(given: &[Toleration], field: &str, findings: &mut Findings) -> Vec<Toleration> {
    entries(given, field, findings).into_iter().filter_map(|(field, it)| findings.at(&field, toleration(it))).collect()
}

fn toleration(given: &Toleration) -> Result<Toleration, Invalid> {
    let text = |field: &Option<String>| field.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(String::from);
    let pick = |field: &Option<String>, names: &[&'static str]| {
        choice(field.as_deref().unwrap_or_default(), &names.iter().map(|&name| (name, name)).collect::<Vec<_>>())
    };
    let operator = pick(&given.operator, &["Equal", "Exists"]).map_err(|error| error.at("operator"))?;
    let effect = text(&given.effect).map(|_| pick(&given.effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]));
    let (key, value) = (text(&given.key), text(&given.value));
    match operator {
        "Equal" if key.is_none() => Err(Invalid("without a key, the operator must be Exists".into())),
        "Exists" if value.is_some() => Err(Invalid("value: Exists takes none".into())),
        _ => Ok(Toleration {
            effect: effect.transpose().map_err(|error| error.at("effect"))?.map(String::from),
            operator: Some(operator.into()),
            key,
            value,
            toleration_seconds: None,
        }),
    }
}
