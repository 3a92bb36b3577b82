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
/// `kept` has the choice of each member that exists, which may be none. `liked` has what retained claims remember.
pub(super) fn divide(counts: &[u64], kept: &[Option<Option<usize>>], liked: &[Option<usize>]) -> Vec<Option<usize>> {
    let (mut sets, mut room) = (kept.to_vec(), counts.to_vec());
    kept.iter().flatten().flatten().for_each(|&set| room[set] = room[set].saturating_sub(1));
    let mut join = |set: usize| room[set].checked_sub(1).map(|left| room[set] = left).map(|()| set);
    for (set, liked) in sets.iter_mut().zip(liked) {
        *set = set.or_else(|| liked.and_then(&mut join).map(Some));
    }
    sets.into_iter().map(|set| set.unwrap_or_else(|| (0..counts.len()).find_map(&mut join))).collect()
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
