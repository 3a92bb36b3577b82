//! Checking a VolumeSet's spec, whatever its members turn out to be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::jiff::SignedDuration;
use keelstone_api::{ClaimTemplate, Scalar, VolumeSetSpec};
use keelstone_model::{Bytes, DRIVER, Invalid, limits, one_of};

use super::Terms;
use super::roles::{self, Role};
use crate::claims::within_limit;
use crate::read::{Layer, bounded, choice, deletes, entries, label_value, selection, unit_key};
use crate::refusal::Findings;
use crate::{Labels, Planner, Reason, Refusal};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Spec {
    pub terms: Terms,
    pub shards: i64,
    pub members: i64,
    pub claims: Vec<Claim>,
    pub node_sets: Vec<NodeSet>,
    pub policies: Vec<String>,
    pub template: Layer,
    pub overrides: Vec<Override>,
}

pub(super) struct Claim {
    pub field: String,
    pub name: String,
    /// `None` if it is unknown, which has been noted.
    pub class: Option<Arc<StorageClass>>,
    pub size: Bytes,
    pub is_block: bool,
}

pub(super) struct NodeSet {
    pub name: String,
    pub count: u64,
    pub role: Option<Role>,
    pub layer: Layer,
}

pub(super) struct Override {
    pub labels: Labels,
    pub sizes: BTreeMap<String, Bytes>,
    pub layer: Layer,
}

impl Planner {
    pub(super) fn read_spec(&self, given: &VolumeSetSpec, findings: &mut Findings) -> Spec {
        let mut within = |field: &str, count: i64, limit: i64| {
            let why = || Invalid(format!("{count} is not from 0 to {limit}"));
            findings.at(field, (0..=limit).contains(&count).then_some(count).ok_or_else(why)).unwrap_or(0)
        };
        let mut shards = within("spec.shards", given.shards, limits::SHARDS);
        let members = within("spec.members", given.members, limits::MEMBERS_PER_SHARD);
        let claims = self.read_claims(&given.claims, findings);
        if shards * members * claims.len().max(1) as i64 > limits::CLAIMS_PER_SET {
            let limit = limits::CLAIMS_PER_SET;
            findings
                .note(Refusal::invalid(format!("spec.shards: a set has at most {limit} claims; make several sets")));
            shards = 0;
        }
        let policies = entries(&given.policies, "spec.policies", findings).into_iter().map(|(field, name)| {
            let name = name.trim().to_ascii_lowercase();
            findings.take(self.policy(&name, &field));
            name
        });
        Spec {
            policies: policies.collect(),
            terms: read_terms(given, findings),
            node_sets: self.read_node_sets(&given.node_sets, members.unsigned_abs(), findings),
            template: Layer::read(&given.template, &self.config.named, "spec.template", findings),
            overrides: self.read_overrides(&given.overrides, &claims, findings),
            shards,
            members,
            claims,
        }
    }

    fn read_claims(&self, given: &[ClaimTemplate], findings: &mut Findings) -> Vec<Claim> {
        if given.is_empty() {
            findings.note(Refusal::invalid("spec.claims: give at least one"));
        }
        let (given, mut names) = (bounded(given, limits::CLAIMS_PER_MEMBER, "spec.claims", findings), BTreeSet::new());
        let read = |(field, claim): (String, &ClaimTemplate)| {
            let class = claim.storage_class_name.as_deref().map(str::trim).or(self.default_class()).unwrap_or_default();
            let class = self.class(&class.to_ascii_lowercase()).and_then(|class| {
                let foreign = || Refusal::invalid(format!("its provisioner is {}, not {DRIVER}", class.provisioner));
                (class.provisioner == DRIVER).then(|| class.clone()).ok_or_else(foreign)
            });
            let modes = [("Filesystem", false), ("Block", true)];
            Claim {
                name: unique(&claim.name.to_ascii_lowercase(), &mut names, &field, findings),
                class: findings.at(&format!("{field}.storageClassName"), class),
                size: findings
                    .at(&format!("{field}.size"), size(&claim.size.clone().unwrap_or_default()))
                    .unwrap_or_default(),
                is_block: findings.at(&format!("{field}.volumeMode"), choice(&claim.volume_mode, &modes)) == Some(true),
                field,
            }
        };
        entries(given, "spec.claims", &mut Findings::default()).into_iter().map(read).collect()
    }

    fn read_node_sets(&self, given: &[keelstone_api::NodeSet], total: u64, findings: &mut Findings) -> Vec<NodeSet> {
        let roles = [("Candidate", Role::Candidate), ("Voter", Role::Voter), ("Learner", Role::Learner)];
        let (mut sets, mut names, mut remainder) = (Vec::<NodeSet>::new(), BTreeSet::new(), None);
        for (field, set) in entries(given, "spec.nodeSets", findings) {
            if set.count.is_none() && remainder.replace(sets.len()).is_some() {
                findings.note(Refusal::invalid(format!("{field}.count: only one node set may leave it out")));
            }
            let count =
                set.count.as_ref().and_then(|it| findings.at(&format!("{field}.count"), roles::count(it, total)));
            let role = (!set.role.trim().is_empty()).then(|| one_of(&set.role, &roles));
            let selectors =
                selection(set.nodes.as_ref(), Some(&self.config.named), &format!("{field}.nodes"), findings);
            sets.push(NodeSet {
                name: unique(&set.name, &mut names, &field, findings),
                count: count.unwrap_or(0),
                role: role.and_then(|role| findings.at(&format!("{field}.role"), role)),
                layer: Layer { selectors, ..Layer::default() },
            });
        }
        let counted = sets.iter().fold(0_u64, |sum, set| sum.saturating_add(set.count));
        if counted > total {
            let why = format!("spec.nodeSets: the counts add up to {counted}, and a shard has {total} members");
            findings.note(Refusal::new(Reason::CountsExceedTotal, why));
        }
        if let Some(at) = remainder {
            sets[at].count = total.saturating_sub(counted);
        }
        sets
    }

    fn read_overrides(
        &self,
        given: &[keelstone_api::Override],
        claims: &[Claim],
        findings: &mut Findings,
    ) -> Vec<Override> {
        let mut overrides = Vec::new();
        for (field, entry) in entries(given, "spec.overrides", findings) {
            let labels = entry.labels.iter().map(|(key, value)| Ok((unit_key(key)?, value.to_string())));
            let sizes = entry.sizes.iter().filter_map(|(name, given)| {
                let claim = claims.iter().find(|claim| claim.name.eq_ignore_ascii_case(name.trim()));
                let claim = claim.ok_or_else(|| Invalid("spec.claims has no such claim".into()));
                findings.at(&format!("{field}.sizes.{name}"), claim.and_then(|it| Ok((it.name.clone(), size(given)?))))
            });
            overrides.push(Override {
                sizes: sizes.collect(),
                labels: findings
                    .at(&format!("{field}.match"), labels.collect::<Result<_, Invalid>>())
                    .unwrap_or_default(),
                layer: Layer::read(&entry.template, &self.config.named, &format!("{field}.template"), findings),
            });
        }
        overrides
    }
}

fn read_terms(given: &VolumeSetSpec, findings: &mut Findings) -> Terms {
    let task = given.task_id.clone().unwrap_or_default().to_string();
    if task.len() > 63 {
        findings.note(Refusal::invalid("spec.taskID: the limit is 63 characters"));
    }
    let layouts = [("Scored", false), ("Rolling", true)];
    let timeout = given.rollout.timeout.as_ref().and_then(|it| findings.at("spec.rollout.timeout", duration(it)));
    Terms {
        is_rolling: findings.at("spec.layout", choice(&given.layout, &layouts)) == Some(true),
        quota: given.quota.as_ref().and_then(|quota| findings.at("spec.quota", quota.size())),
        waits: given.rollout.wait != Some(false),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        task,
        deletes_removed: findings.at("spec.cleanup.removed", deletes(&given.cleanup.removed)) == Some(true),
        deletes_failed: findings.at("spec.cleanup.failed", deletes(&given.cleanup.failed)) == Some(true),
    }
}

/// A name that can be a label's value, and that no earlier entry has.
fn unique(text: &str, taken: &mut BTreeSet<String>, field: &str, findings: &mut Findings) -> String {
    let name = label_value(text).and_then(|name| match name.as_str() {
        "" => Err(Invalid("give one".into())),
        _ if !taken.insert(name.clone()) => Err(Invalid(format!("{name} is given twice"))),
        _ => Ok(name),
    });
    findings.at(&format!("{field}.name"), name).unwrap_or_default()
}

fn size(given: &Scalar) -> Result<Bytes, Invalid> {
    let size = given.size().and_then(within_limit)?;
    (size > Bytes::ZERO).then_some(size).ok_or_else(|| Invalid("it must be more than 0".into()))
}

/// A bare number is seconds.
fn duration(given: &Scalar) -> Result<Duration, Invalid> {
    let text = given.to_string().to_ascii_lowercase();
    let read = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse::<SignedDuration>());
    let read = read.ok().filter(|it| it.is_positive() && it.as_hours() < 24 * 366);
    read.map(SignedDuration::unsigned_abs)
        .ok_or_else(|| Invalid(format!("{text:.40?} is not a time such as 60s or 5m")))
}
