//! Correcting the scheduler, which weighs each claim alone and does not remember refusals.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use keelstone_api::{SELECTED_NODE_ANNOTATION as SELECTED_NODE, STEERED_ANNOTATION};
use keelstone_model::NodeName;
use keelstone_placement::{Pin, Profile, Selector, Unit, volume_name};
use kube::ResourceExt;

use super::provision::{Decision, Group};
use super::request::Asked;
use crate::Controller;
use crate::cluster::{Key, Object, Watched, claims_of};
use crate::planning::explanation;
use crate::volumes::Placed;

/// A claim whose volume is where steering sent it.
type Steered = (Arc<PersistentVolumeClaim>, Placed);

/// A pod that we steered and that stays unschedulable this long does not fit where we sent it.
const STEERING_TRIAL: Duration = Duration::from_secs(60);
const RELOCATION_POLL: Duration = Duration::from_millis(500);
/// The record of nodes tried is an annotation, so it is bounded.
const MOST_TRIED: usize = 32;

impl Controller {
    pub(super) fn place_or_steer(&mut self, group: &Group) {
        if group.members.iter().any(|member| self.await_write(&member.claim.key())) {
            return;
        }
        let selected: BTreeSet<&NodeName> = group.members.iter().filter_map(|it| it.selected.as_ref()).collect();
        let agreed = group.begun_on.as_ref().or(selected.first().copied().filter(|_| selected.len() == 1));
        let mut unit = group.unit();
        if let Some(node) = agreed {
            let pinned = Unit { pins: vec![Pin::Scheduled(node.clone())], ..unit.clone() };
            let placement = self.place_beside(&pinned, &group.beside);
            let is_unanimous = group.members.iter().all(|member| member.selected.as_ref() == Some(node));
            match Decision::of(&pinned, &placement) {
                Some(mut decision) if is_unanimous => {
                    let steering = group.members.iter().find_map(|it| self.notes.remove(&it.claim.key())?.steered);
                    decision.explanation =
                        steering.filter(|(to, _)| to == node).map_or(decision.explanation, |it| it.1);
                    return self.provision(&group.members, decision);
                }
                // The choice is still to be written to the other claims. If it was ours, nobody else may do that.
                Some(_) if selected.iter().all(|it| *it == node) => {
                    if group.members.iter().any(|member| is_steered_to(member, node)) {
                        let behind = group.members.iter().filter(|member| member.selected.is_none());
                        behind.for_each(|member| self.select(member, Some(node)));
                    }
                    return self.tasks.repeat_when_nodes_change();
                }
                _ => {}
            }
        }
        if selected.is_empty() && group.pod.is_none() {
            return;
        }
        unit.pod = group.pod.as_ref().map(|pod| self.fit_of(pod, |_| false));
        unit.pins.extend(group.begun_on.clone().map(Pin::Scheduled));
        let placement = self.place(&unit);
        let better = placement.choice().map(|choice| &choice.node);
        match better {
            Some(_) => self.tasks.repeat_when_nodes_change(),
            None => self.refuse_all(&group.members, &placement.refusal()),
        }
        if let Some(((refused, better), first)) = selected.first().zip(better).zip(group.members.first()) {
            let why = format!("The scheduler's node {refused} was refused.\n{}", explanation(&placement));
            self.notes.entry(first.claim.key()).or_default().steered = Some((better.clone(), why));
        }
        if let Some(refused) = selected.first() {
            for member in &group.members {
                self.notes.entry(member.claim.key()).or_default().is_steered_alone = group.pod.is_none();
                self.steer(member, refused, better);
            }
        }
    }

    fn steer(&mut self, member: &Asked, refused: &NodeName, better: Option<&NodeName>) {
        if member.selected.as_ref() == better {
            return;
        }
        self.select(member, better);
        if let Some(node) = better {
            let message = format!("node {refused} cannot take the pod's volumes, so it is sent to node {node}");
            self.inform(&Object::Claim(member.claim.clone()), "Steered", &message);
        }
    }

    /// Points a claim at a node, or with none, hands it back to the scheduler.
    fn select(&mut self, member: &Asked, node: Option<&NodeName>) {
        self.update(&*member.claim, |claim| match node {
            Some(node) => {
                claim
                    .annotations_mut()
                    .extend([SELECTED_NODE, STEERED_ANNOTATION].map(|key| (key.into(), node.to_string())));
            }
            None => claim.annotations_mut().retain(|key, _| key != SELECTED_NODE && key != STEERED_ANNOTATION),
        });
    }

    /// We cannot see all that the scheduler weighs. If it rejects our choice, the unused volumes move on.
    pub(crate) fn reconsider_steering(&mut self, key: &Key) {
        let pod = self.cache.get::<Pod>(&key.namespace, &key.name).filter(|pod| is_unschedulable(pod));
        let members = pod.as_ref().map(|pod| self.steered_volumes(pod)).unwrap_or_default();
        let is_moving = match pod.filter(|_| !members.is_empty()) {
            Some(pod) => self.has_waited(key, STEERING_TRIAL) && self.move_on(&pod, &members),
            None => {
                self.notes.remove(key);
                false
            }
        };
        if let Some(notes) = self.notes.get_mut(key) {
            notes.is_moving = is_moving;
        }
        if is_moving {
            self.tasks.repeat(self.now + RELOCATION_POLL);
        } else {
            members.iter().filter(|(_, it)| it.config.stop).for_each(|(_, placed)| self.wake(placed.object.key()));
        }
    }

    fn steered_volumes(&self, pod: &Pod) -> Vec<Steered> {
        let steered = |key: &Key| {
            let claim = self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name)?;
            let object = self.cache.volume(&volume_name(&claim))?;
            object.volume()?.annotation(STEERED_ANNOTATION)?;
            // One that a set has adopted stays where the set's plan has it.
            self.planning.designs.membership(&claim).is_none().then_some(())?;
            Some((claim, self.placed(object).ok()??))
        };
        claims_of(pod).iter().filter_map(steered).collect()
    }

    /// Takes the next step of a move. Returns whether one is under way.
    fn move_on(&mut self, pod: &Pod, members: &[Steered]) -> bool {
        if members.iter().any(|(_, placed)| self.await_write(&placed.object.key())) {
            return self.notes.get(&pod.key()).is_some_and(|notes| notes.is_moving);
        }
        // A crash may have left some of them moved already. Those have tried more nodes, and the rest follow them.
        let Some((_, leader)) = members.iter().max_by_key(|(_, placed)| tried_nodes(placed).len()) else {
            return false;
        };
        let (left, moved): (Vec<_>, Vec<_>) = members.iter().partition(|(_, placed)| placed.node != leader.node);
        let mut tried = tried_nodes(leader);
        let (movers, pin) =
            if left.is_empty() { (moved, None) } else { (left, Some(Pin::Scheduled(leader.node.clone()))) };
        if pin.is_some() {
            tried.pop();
        }
        let mut fit = self.fit_of(pod, |key| members.iter().any(|(claim, _)| claim.key() == *key));
        fit.selectors.push(Selector::of_names(&tried, false));
        let requests: Vec<_> = movers.iter().filter_map(|(_, placed)| placed.object.volume()?.request().ok()).collect();
        // Its settings were resolved once, when it was first placed.
        let unit = Unit {
            profile: leader.object.volume().and_then(|it| it.unit()).map(Profile::from_stored).unwrap_or_default(),
            pins: pin.into_iter().collect(),
            pod: Some(fit),
            ..self.planning.planner.demands_of(&requests)
        };
        let can_move = tried.len() < MOST_TRIED && movers.iter().all(|(_, placed)| placed.is_unused());
        let placement = self.place(&unit);
        let Some(choice) = placement.choice().filter(|it| can_move && it.grants.len() == movers.len()) else {
            self.tasks.repeat_when_nodes_change();
            return false;
        };
        if !movers.iter().all(|(_, placed)| placed.is_fenced()) {
            movers.iter().for_each(|(_, placed)| self.fence(placed));
            return true;
        }
        tried.push(choice.node.to_string());
        for ((claim, placed), grant) in movers.into_iter().zip(&choice.grants) {
            let why = format!("The pod did not fit on {}.\n{}", placed.node, explanation(&placement));
            self.relocate(placed, &placement.nodes().unwrap_or_default(), grant, tried.join(","), why);
            let message = format!(
                "the pod does not fit on node {}, so its unused volume moves to node {}",
                placed.node, choice.node
            );
            self.inform(&Object::Claim(claim.clone()), "Steered", &message);
        }
        self.stop_waiting(&pod.key());
        true
    }
}

fn is_steered_to(member: &Asked, node: &NodeName) -> bool {
    member.selected.is_some()
        && member.claim.annotations().get(STEERED_ANNOTATION).is_some_and(|to| to == node.as_str())
}

fn is_unschedulable(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))
}

fn tried_nodes(placed: &Placed) -> Vec<String> {
    let listed = placed.object.volume().and_then(|volume| volume.annotation(STEERED_ANNOTATION));
    listed.unwrap_or_default().split(',').map(str::to_owned).collect()
}
