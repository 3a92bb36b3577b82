//! Dividing a shard's members among node sets.

use keelstone_api::Scalar;
use keelstone_model::Invalid;

use crate::{Reason, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Candidate,
    Voter,
    Learner,
}

/// How many of `total` a count stands for.
pub(super) fn count(given: &Scalar, total: u64) -> Result<u64, Invalid> {
    let (text, total) = (given.to_string().replace(' ', ""), u128::from(total));
    let number = |text: &str| text.parse::<u64>().ok().filter(|_| !text.starts_with('+')).map(u128::from);
    let percent = |text: &str| number(text).filter(|&percent| percent <= 100).map(|percent| total * percent);
    let count = if let Some(text) = text.strip_suffix("%+") {
        percent(text).map(|hundredths| hundredths.div_ceil(100))
    } else if let Some(text) = text.strip_suffix('%') {
        percent(text).map(|hundredths| hundredths / 100)
    } else if let Some((part, whole)) = text.split_once('/') {
        number(part)
            .zip(number(whole))
            .filter(|(part, whole)| part <= whole)
            .and_then(|(a, b)| (total * a).checked_div(b))
    } else {
        number(&text)
    };
    let why = || Invalid(format!(r#"{text:.40?} is not a count; write 3, "25%", "25%+" or "2/3", up to the whole"#));
    count.and_then(|count| count.try_into().ok()).ok_or_else(why)
}

/// The node set of each member, by its position in `counts`.
///
/// `kept` has those of the members that exist, and `liked` those that retained claims remember.
pub(super) fn divide(counts: &[u64], kept: &[Option<usize>], liked: &[Option<usize>]) -> Vec<Option<usize>> {
    let mut sets = kept.to_vec();
    let has_room =
        |sets: &[Option<usize>], set: usize| (sets.iter().filter(|it| **it == Some(set)).count() as u64) < counts[set];
    for member in 0..sets.len() {
        sets[member] = sets[member].or(liked[member].filter(|&set| has_room(&sets, set)));
    }
    for member in 0..sets.len() {
        sets[member] = sets[member].or_else(|| (0..counts.len()).find(|&set| has_room(&sets, set)));
    }
    sets
}

pub(super) fn check(shard: i64, roles: &[Option<Role>]) -> Result<(), Refusal> {
    let [candidates, voters] =
        [Role::Candidate, Role::Voter].map(|role| roles.iter().filter(|it| **it == Some(role)).count());
    let (reason, remedy) = match candidates + voters {
        0 => return Ok(()),
        _ if candidates == 0 => (Reason::NoCandidate, "it needs a Candidate"),
        all if all % 2 == 0 => (Reason::EvenVoters, "together they must be an odd number"),
        _ => return Ok(()),
    };
    let found = format!("spec.nodeSets: shard {shard} would have {candidates} Candidates and {voters} Voters");
    Err(Refusal::new(reason, format!("{found}; {remedy}")))
}
