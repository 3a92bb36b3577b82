//! A plan's result, as JSON and as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use keelstone_api::StorageConfig;
use keelstone_model::NodeName;
use serde::Serialize;

use super::{Entry, Plan, Subject};
use crate::terminal::{indented, plain, table};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    failure_domain: String,
    sets: Vec<SetRow>,
    claims: Vec<ClaimRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    problems: Vec<Problem>,
    #[serde(skip)]
    notes: BTreeSet<&'static str>,
    #[serde(skip)]
    skipped: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct SetRow {
    namespace: String,
    name: String,
    error: Option<String>,
}

#[derive(Serialize)]
struct ClaimRow {
    namespace: String,
    name: String,
    pool: Option<&'static str>,
    copies: Option<usize>,
    nodes: Vec<String>,
    error: Option<String>,
    rejected: Rc<BTreeMap<String, String>>,
}

#[derive(Serialize)]
struct Problem {
    source: String,
    kind: &'static str,
    name: String,
    reason: String,
    message: String,
    #[serde(skip)]
    explanations: Vec<(String, String)>,
}

impl Report {
    pub(super) fn of(plan: &Plan, skipped: BTreeMap<String, usize>) -> Self {
        let (state, mut listed) = (&plan.state, BTreeSet::new());
        let mut report =
            Self { failure_domain: state.planner.failure_domain().to_string(), skipped, ..Self::default() };
        for Entry { subject, source, outcome } in &plan.entries {
            let refusal = outcome.as_ref().and_then(|outcome| outcome.refusal.as_ref());
            let (kind, name, refusal) = match subject {
                Subject::Config => ("StorageConfig", StorageConfig::NAME.into(), state.planner.config_mistake()),
                Subject::Policy(name) => ("VolumePolicy", name.clone(), state.planner.policy_mistake(name)),
                // A set may have adopted it since.
                Subject::Claim(name) => {
                    let refusal = refusal.filter(|_| state.nodes_of(name).is_empty());
                    ("PersistentVolumeClaim", format!("{}/{}", name.0, name.1), refusal)
                }
                Subject::Set((namespace, name)) => ("VolumeSet", format!("{namespace}/{name}"), refusal),
            };
            let mut error = refusal.map(|refusal| refusal.reason.to_string());
            report.problems.extend(refusal.map(|refusal| Problem {
                source: source.clone(),
                kind,
                name,
                reason: refusal.reason.to_string(),
                message: refusal.message.clone(),
                explanations: outcome.as_ref().map(|it| it.explanations.clone()).unwrap_or_default(),
            }));
            match (subject, outcome) {
                (Subject::Set((namespace, name)), _) => {
                    report.sets.push(SetRow { namespace: namespace.clone(), name: name.clone(), error: error.take() });
                }
                (Subject::Claim(_), None) => *report.skipped.entry("bound or foreign claim".into()).or_default() += 1,
                _ => {}
            }
            report.notes.extend(outcome.iter().flat_map(|outcome| &outcome.notes));
            for name in outcome.iter().flat_map(|outcome| &outcome.claims).filter(|name| listed.insert(*name)) {
                report.claims.extend(state.claims.get(name).map(|claim| ClaimRow {
                    namespace: name.0.clone(),
                    name: name.1.clone(),
                    pool: claim.pool.map(|pool| pool.name()),
                    copies: claim.copies,
                    nodes: state.nodes_of(name).iter().map(NodeName::to_string).collect(),
                    error: error.clone(),
                    rejected: claim.rejected.clone(),
                }));
            }
        }
        report
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.problems.is_empty()
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "Failure domain: {}\n", self.failure_domain)?;
        let mut rows = table(&["NAMESPACE", "CLAIM", "POOL", "COPIES", "NODES"]);
        for ClaimRow { namespace, name, pool, copies, nodes, error, .. } in &self.claims {
            let nodes = error.as_ref().map_or_else(|| nodes.join(", "), |error| format!("none: {error}"));
            let copies = copies.map_or("-".into(), |copies| copies.to_string());
            rows.add_row([namespace, name, pool.unwrap_or("-"), &copies, &nodes]);
        }
        writeln!(out, "{}", if self.claims.is_empty() { "No claims are planned.".into() } else { rows.trim_fmt() })?;
        for Problem { source, reason, message, explanations, .. } in &self.problems {
            writeln!(out, "\n{}\n  {reason}: {}", plain(source), plain(message))?;
            for (member, explanation) in explanations {
                if !member.is_empty() {
                    writeln!(out, "  For {member}:")?;
                }
                write!(out, "{}", indented(explanation, if member.is_empty() { 2 } else { 4 }))?;
            }
        }
        let skipped: Vec<_> = self.skipped.iter().map(|(kind, count)| format!("{count} {}", plain(kind))).collect();
        let skipped = (!skipped.is_empty()).then(|| format!("Skipped: {}.", skipped.join(", ")));
        let notes: Vec<&str> = self.notes.iter().copied().chain(skipped.as_deref()).collect();
        if notes.is_empty() { Ok(()) } else { writeln!(out, "\n{}", notes.join("\n")) }
    }
}
