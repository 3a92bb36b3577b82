//! Reading what people wrote into checked values. Each mistake is noted with its field.

mod config;
mod selection;
mod template;

pub(crate) use config::Config;
use keelstone_api::label;
use keelstone_model::{Invalid, limits, one_of};
pub(crate) use selection::{Named, selection, tolerations};
pub(crate) use template::{Layer, Policy, rule};

use crate::refusal::{Findings, Refusal};

/// A list, or nothing if it is longer than `limit`.
pub(crate) fn bounded<'a, T>(list: &'a [T], limit: usize, field: &str, findings: &mut Findings) -> &'a [T] {
    if list.len() <= limit {
        return list;
    }
    findings.note(Refusal::invalid(format!("{field}: it has {} entries, and the limit is {limit}", list.len())));
    &[]
}

/// The entries of an ordinary list, each with its field.
pub(crate) fn entries<'a, T>(list: &'a [T], field: &str, findings: &mut Findings) -> Vec<(String, &'a T)> {
    let list = bounded(list, limits::LIST_ITEMS, field, findings);
    list.iter().enumerate().map(|(index, entry)| (format!("{field}[{index}]"), entry)).collect()
}

/// As [`one_of`], where no text means the first choice.
pub(crate) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    choices.first().filter(|_| text.trim().is_empty()).map_or_else(|| one_of(text, choices), |first| Ok(first.1))
}

pub(crate) fn deletes(text: &str) -> Result<bool, Invalid> {
    choice(text, &[("Retain", false), ("Delete", true)])
}

pub(crate) fn label_value(text: &str) -> Result<String, Invalid> {
    let (text, is_edge) = (text.trim(), |letter: char| letter.is_ascii_alphanumeric());
    let is_good = text.len() <= 63
        && text.chars().all(|letter| is_edge(letter) || "-_.".contains(letter))
        && (text.is_empty() || (text.starts_with(is_edge) && text.ends_with(is_edge)));
    let why =
        || Invalid(format!("{text:.80?} cannot be a label's value; use up to 63 letters, digits, '-', '_' and '.'"));
    is_good.then(|| text.to_owned()).ok_or_else(why)
}

pub(crate) fn label_key(text: &str) -> Result<String, Invalid> {
    let text = text.trim();
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let is_good = prefix.is_none_or(is_object_name) && label_value(name).is_ok_and(|it| it == name && !it.is_empty());
    is_good.then(|| text.to_owned()).ok_or_else(|| Invalid(format!("{text:.80?} is not a label's key")))
}

/// A key of a unit's label. Keelstone's own may come without their prefix.
pub(crate) fn unit_key(text: &str) -> Result<String, Invalid> {
    let own = label::ALL.into_iter().find(|key| key[label::PREFIX.len()..].eq_ignore_ascii_case(text.trim()));
    own.map_or_else(|| label_key(text), |key| Ok(key.into()))
}

pub(crate) fn is_object_name(text: &str) -> bool {
    keelstone_model::object_name(text).is_ok_and(|name| name == text)
}
