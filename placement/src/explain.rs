//! A placement in words, whose length does not grow with the cluster.

use std::collections::BTreeMap;

use keelstone_model::NodeName;

use crate::{Attempt, Need, Pin, Placement, Reason, Refusal, Rejection, Score};

const MOST_NEEDS: usize = 4;
const MOST_REASONS: usize = 16;
const RUNNERS_UP: usize = 3;

/// The first few, and how many more there are.
fn some<T: ToString>(all: &[T], most: usize, separator: &str) -> String {
    let listed = all.iter().take(most).map(T::to_string).collect::<Vec<_>>().join(separator);
    if all.len() > most { format!("{listed} and {} more", all.len() - most) } else { listed }
}

impl Attempt {
    fn wanted(&self) -> String {
        some::<Need>(&self.needs, MOST_NEEDS, " and ")
    }

    fn reasons(&self) -> impl Iterator<Item = (&Rejection, Vec<&NodeName>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.rejected().for_each(|(node, why)| groups.entry(why).or_default().push(node));
        groups.into_iter().take(MOST_REASONS)
    }
}

impl Placement {
    /// Why the last copy found no node, in one line that counts the reasons.
    pub fn refusal(&self) -> Refusal {
        let Some(attempt) = self.attempts.last() else {
            return Refusal::new(Reason::Unplaceable, "no copy is missing");
        };
        let reasons = attempt.reasons().map(|(why, nodes)| format!("{} {why} ({})", nodes.len(), why.remedy()));
        let copy = if self.attempts.len() > 1 { format!(" for copy {}", self.attempts.len()) } else { String::new() };
        let (needs, reasons) = (attempt.wanted(), reasons.collect::<Vec<_>>().join(", "));
        let message = match (&attempt.pin, reasons.is_empty()) {
            (Some(pin), true) => format!("there is no node {}; name another", pin.node()),
            (Some(pin), false) => format!("node {} cannot give {needs}{copy}: {reasons}", pin.node()),
            (None, true) => "the cluster has no nodes".into(),
            (None, false) => format!("no node can give {needs}{copy}: {reasons}"),
        };
        Refusal::new(Reason::Unplaceable, message)
    }

    /// For each copy: the winner, the runners-up, and the rest by reason, each group with up to `most_names` names.
    pub fn explain(&self, most_names: usize) -> String {
        let mut lines = Vec::new();
        for (index, attempt) in self.attempts.iter().enumerate() {
            let mut fit: Vec<_> =
                attempt.verdicts.iter().filter_map(|(node, it)| Some((it.as_ref().ok()?, node))).collect();
            fit.sort();
            let outcome = match (&attempt.pin, fit.first()) {
                (Some(Pin::Scheduled(node)), Some(_)) => format!("{node} was the pod's node, and fit"),
                (Some(Pin::Named(node)), Some(_)) => format!("it was pinned to {node}, which fit"),
                (Some(pin), None) if attempt.verdicts.is_empty() => format!("there is no node {}", pin.node()),
                (Some(pin), None) => format!("it is pinned to {}, which does not fit", pin.node()),
                (None, Some((_, node))) => format!("{node} was the best of {} that fit", fit.len()),
                (None, None) => format!("none of {} nodes fits", attempt.verdicts.len()),
            };
            lines.push(format!("Copy {}, {}: {outcome}.", index + 1, attempt.wanted()));
            let best = fit.iter().take(1 + RUNNERS_UP);
            lines.extend(best.map(|(score, node)| format!("  {node}: {}", self.in_words(score, index))));
            let rest: Vec<&NodeName> = fit.iter().skip(1 + RUNNERS_UP).map(|(_, node)| *node).collect();
            if !rest.is_empty() {
                lines.push(format!("  {} ranked lower: {}", rest.len(), some(&rest, most_names, ", ")));
            }
            for (why, nodes) in attempt.reasons() {
                lines.push(format!("  {} {why}: {} ({})", nodes.len(), some(&nodes, most_names, ", "), why.remedy()));
            }
        }
        lines.join("\n")
    }

    /// In the order in which they are compared.
    fn in_words(&self, score: &Score, copy: usize) -> String {
        let nearby = (copy > 0).then(|| format!("{} copies in its failure domain", score.copies_nearby));
        let penalties = self.preferences.iter().zip(&score.penalties).map(|(rule, it)| format!("{rule} penalty {it}"));
        let parts = nearby.into_iter().chain(penalties).chain([format!("{} left", score.bytes_left.0)]);
        parts.collect::<Vec<_>>().join(", ")
    }
}
