//! From an unbound claim to a placed volume.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use keelstone_api::{SELECTED_NODE_ANNOTATION as SELECTED_NODE, STEERED_ANNOTATION};
use keelstone_model::NodeName;
use keelstone_placement::{
    Choice, Pin, Placed, Placement, PodFit, Profile, Reason, Refusal, Selector, Unit, bound_to, volume_name,
    waits_for_pod,
};
use keelstone_telemetry::adopt;
use kube::ResourceExt;
use tracing::field::Empty;
use tracing::info_span;

use super::request::Asked;
use super::{is_bound, listed};
use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched, claims_of};
use crate::planning::explanation;
use crate::tasks::Task;
use crate::volumes::Origin;

const PROVISIONER_ANNOTATIONS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
/// How long to wait for our watch to show the pod that the scheduler has evidently seen.
const POD_LAG: Duration = Duration::from_secs(5);

/// The claims that must share a node and have no volume yet.
pub(super) struct Group {
    pub members: Vec<Asked>,
    pub pod: Option<Arc<Pod>>,
    /// Where an earlier member's volume already is.
    pub begun_on: Option<NodeName>,
    /// The unit that this volume was placed as.
    pub begun_as: Option<Profile>,
    /// Where the pod's other volumes have their copies.
    pub beside: Vec<NodeName>,
}

impl Group {
    fn alone(asked: Asked) -> Self {
        Self { members: vec![asked], pod: None, begun_on: None, begun_as: None, beside: Vec::new() }
    }

    pub fn unit(&self) -> Unit {
        let profiles = self.begun_as.iter().chain(self.members.iter().map(|member| &member.profile));
        Unit::new(Profile::joined(profiles), self.members.iter().map(|member| &member.wish))
    }
}

/// Where claims go, as what, and why.
pub(super) struct Decision<'a> {
    /// For the first copies, and so for every claim.
    pub choice: &'a Choice,
    /// Of all copies.
    pub nodes: Vec<NodeName>,
    pub profile: &'a Profile,
    pub explanation: String,
    pub task: String,
}

impl<'a> Decision<'a> {
    pub fn of(unit: &'a Unit, placement: &'a Placement) -> Option<Self> {
        let (choice, nodes) = (placement.choice()?, placement.nodes()?);
        Some(Self { choice, nodes, profile: &unit.profile, explanation: explanation(placement), task: String::new() })
    }
}

impl Controller {
    pub(crate) fn reconcile_claim(&mut self, key: &Key) {
        let Some(claim) = self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name) else { return };
        if is_bound(&claim) {
            return self.tend_bound_claim(&claim);
        }
        if claim.metadata.deletion_timestamp.is_some() || self.is_provided_for(&claim) {
            return;
        }
        match self.planning.designs.membership(&claim).filter(|_| self.class_of(&claim).is_some()) {
            Some(Ok(membership)) => return self.provision_member(&claim, &membership),
            Some(Err(why)) => return self.await_set(&claim, why.clone()),
            None => {}
        }
        let asked = match self.read_claim(&claim) {
            None => return,
            Some(Err(why)) => return self.refuse(&claim, &why),
            Some(Ok(asked)) => asked,
        };
        if !self.can_place() {
            return;
        }
        if waits_for_pod(&asked.wish.class) {
            if let Some(group) = self.group_of(asked) {
                self.place_or_steer(&group);
            }
        } else if asked.selected.is_some()
            || PROVISIONER_ANNOTATIONS.iter().any(|it| claim.annotations().contains_key(*it))
        {
            // Kubernetes adds the annotation once it has found no existing volume for the claim.
            let pins = asked.selected.clone().map(Pin::Named).into_iter().collect();
            let beside = asked.volume.source.as_ref().and_then(|source| self.node_with(source));
            let group = Group::alone(asked);
            let unit = Unit { pins, ..group.unit() };
            // Beside its source, a volume may need no copying at all.
            let beside = beside
                .filter(|_| unit.pins.is_empty())
                .map(|node| Unit { pins: vec![Pin::Named(node)], ..unit.clone() });
            let beside = beside.map(|unit| self.place(&unit)).filter(|placement| placement.choice().is_some());
            let placement = beside.unwrap_or_else(|| self.place(&unit));
            match Decision::of(&unit, &placement) {
                Some(decision) => self.provision(&group.members, decision),
                None => self.refuse_all(&group.members, &placement.refusal()),
            }
        }
    }

    /// After a crash between the volumes of one pod, the rest are placed before anything can take their room.
    pub(crate) fn finish_half_placed_units(&mut self) {
        for pod in self.cache.all::<Pod>().collect::<Vec<_>>() {
            let claims = claims_of(&pod);
            if claims
                .iter()
                .filter_map(|key| self.cache.get(&key.namespace, &key.name))
                .any(|it| self.node_of(&it).is_some())
            {
                for key in claims {
                    self.tasks.set_current(Some(Task::Object(key.clone())));
                    self.reconcile_claim(&key);
                }
            }
        }
    }

    /// Whether anything with the name of the claim's volume exists or is being written.
    fn is_provided_for(&mut self, claim: &PersistentVolumeClaim) -> bool {
        let name = volume_name(claim);
        let mut keys = Key::of_volume(&name).into_iter().chain([Key::global(Kind::PersistentVolume, &name)]);
        keys.any(|key| self.await_write(&key) || self.cache.object(&key).is_some())
    }

    fn node_of(&self, claim: &PersistentVolumeClaim) -> Option<NodeName> {
        let keys = Key::of_volume(&volume_name(claim));
        let volume = keys.iter().find_map(|key| self.cache.object(key).or(self.writes.result(key)))?.volume()?;
        Some(volume.config().filter(|_| !volume.delete())?.order().ok()?.0)
    }

    /// `None` while the group cannot be known, or cannot be honoured whole.
    fn group_of(&mut self, asked: Asked) -> Option<Group> {
        let key = asked.claim.key();
        // Of several pods that share the claim, the one that counts is one that the scheduler has found a node for.
        let is_undecided = |pod: &Arc<Pod>| {
            let claim = |key: &Key| self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name);
            !claims_of(pod)
                .iter()
                .all(|key| claim(key).is_some_and(|it| is_bound(&it) || it.annotations().contains_key(SELECTED_NODE)))
        };
        let pods = self.cache.all_naming::<Pod>(&key).into_iter();
        let pod = pods.filter(|pod| pod.metadata.deletion_timestamp.is_none()).min_by_key(is_undecided);
        if pod.is_none() && self.is_selected_for_a_pod(&asked) {
            return self.has_waited(&key, POD_LAG).then(|| Group::alone(asked));
        }
        // The pod may be replaced, and the next is waited for just as long.
        self.stop_waiting(&key);
        let Some(pod) = pod else { return Some(Group::alone(asked)) };
        let mut group =
            Group { members: Vec::new(), pod: Some(pod.clone()), begun_on: None, begun_as: None, beside: Vec::new() };
        for key in claims_of(&pod) {
            // The scheduler also waits for all of a pod's claims to exist.
            let claim = self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name)?;
            if self.planning.designs.membership(&claim).is_some() {
                continue;
            }
            // A claim that comes later, added to the pod or left over by a crash, must not be a peer of the pod's others.
            let volume = self.volume_of(&claim).and_then(Object::volume);
            let placed = volume.and_then(Placed::of);
            group.beside.extend(placed.iter().flat_map(|placed| placed.nodes.clone()));
            let unit = placed.map(|placed| placed.profile).filter(|unit| !unit.is_member());
            group.begun_as = group.begun_as.or(unit);
            if is_bound(&claim) {
                continue;
            }
            if self.is_provided_for(&claim) {
                group.begun_on = Some(self.node_of(&claim)?);
                continue;
            }
            match self.read_claim(&claim) {
                _ if claim.metadata.deletion_timestamp.is_some() => return None,
                Some(Ok(member)) if waits_for_pod(&member.wish.class) => group.members.push(member),
                Some(Err(Refusal { reason, .. })) => {
                    let why = format!("claim {} of the same pod is refused; see its events", key.name);
                    self.refuse(&asked.claim, &Refusal::new(reason, why));
                    return None;
                }
                Some(Ok(_)) | None => {}
            }
        }
        Some(group)
    }

    /// Steering takes the annotation over from the scheduler, and also writes claims that the scheduler never touched.
    fn is_selected_for_a_pod(&self, Asked { claim, selected, .. }: &Asked) -> bool {
        let is_steered_with_a_pod = claim.annotations().contains_key(STEERED_ANNOTATION)
            && self.notes.get(&claim.key()).is_none_or(|notes| !notes.is_steered_alone);
        selected.is_some() && (is_steered_with_a_pod || claim.managed_fields().iter().any(is_scheduler))
    }

    /// Whether `wait` has passed since this was first asked about the object. If not, the task runs again then.
    pub(crate) fn has_waited(&mut self, key: &Key, wait: Duration) -> bool {
        let until = *self.notes.entry(key.clone()).or_default().waiting_since.get_or_insert(self.now) + wait;
        if self.now < until {
            self.tasks.repeat(until);
        }
        self.now >= until
    }

    pub(crate) fn stop_waiting(&mut self, key: &Key) {
        if let Some(notes) = self.notes.get_mut(key) {
            notes.waiting_since = None;
        }
    }

    /// Where the pod can run. Its bound claims count, except those that `is_member`.
    pub(super) fn fit_of(&self, pod: &Pod, is_member: impl Fn(&Key) -> bool) -> PodFit {
        let affinity = |key: &Key| {
            let claim = self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name)?;
            Selector::of_volume(&*self.cache.get::<PersistentVolume>("", bound_to(&claim)?)?)
        };
        let mut fit = pod.spec.as_ref().map(PodFit::of).unwrap_or_default();
        fit.selectors.extend(claims_of(pod).iter().filter(|key| !is_member(key)).filter_map(affinity));
        fit
    }

    pub(super) fn provision(&mut self, claims: &[Asked], decision: Decision) {
        if let Err(problem) = claims.iter().try_for_each(|asked| self.check_name_is_free(&asked.volume.name)) {
            return self.refuse_all(claims, &Refusal::new(Reason::Unplaceable, problem.message));
        }
        let Decision { choice, nodes, profile, explanation, task } = decision;
        let unit = profile.stored(&self.planning.planner.failure_domain());
        for (Asked { claim, volume, .. }, grant) in claims.iter().zip(&choice.grants) {
            let (name, node) = (volume.name.as_str(), choice.node.as_str());
            let trace = adopt(info_span!("provision", claim = volume.claim, volume = name, trace_id = Empty), "");
            info_span!(parent: &trace, "place", node, size = %grant.size).in_scope(|| {
                let message =
                    format!("placed {} on {} as volume {name}", grant.size, listed(nodes.iter().take(volume.copies)));
                self.inform(&Object::Claim(claim.clone()), "Provisioning", &message);
            });
            let steered = claim.annotations().get(STEERED_ANNOTATION).filter(|steered_to| *steered_to == node).cloned();
            let (unit, explanation, task) = (unit.clone(), explanation.clone(), task.clone());
            let origin = Origin { claim_uid: claim.uid().unwrap_or_default(), steered, trace, unit, explanation, task };
            self.create_volume(volume, &nodes, grant, origin);
        }
    }

    /// Under its own reason, and under the one that tools look for from any provisioner.
    pub(super) fn refuse(&mut self, claim: &Arc<PersistentVolumeClaim>, why: &Refusal) {
        for reason in ["ProvisioningFailed", &why.reason.to_string()] {
            self.warn(&Object::Claim(claim.clone()), reason, &why.message);
        }
        self.tasks.repeat_when_nodes_change();
    }

    pub(super) fn refuse_all(&mut self, claims: &[Asked], why: &Refusal) {
        claims.iter().for_each(|asked| self.refuse(&asked.claim, why));
    }
}

pub(crate) fn is_scheduler(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_ref().is_some_and(|manager| manager.contains("scheduler"))
}
