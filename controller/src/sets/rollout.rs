//! Bringing limits, sizes and the task id to members that have their volumes.

use keelstone_api::{Awaited, VolumeSetStatus};
use keelstone_model::{IoLimits, Problem};
use keelstone_placement::{Member, Terms, Wish};

use super::Standing;
use crate::Controller;
use crate::volumes::Placed;

impl Controller {
    /// Sends what may be sent, and notes each confirmation in its member's entry. Returns what the rollout waits for.
    pub(super) fn roll_out(
        &mut self,
        terms: &Terms,
        members: &mut [Standing],
        is_halted: bool,
        status: &mut VolumeSetStatus,
    ) -> Option<Problem> {
        let mut first: Option<(&Member, Option<String>)> = None;
        for Standing { member, volumes, entry, is_current, .. } in members.iter_mut().filter(|it| !it.is_current) {
            let volumes: Option<Vec<&Placed>> =
                volumes.iter().map(|it| it.as_ref().filter(|it| it.config.initialized)).collect();
            let Some(volumes) = volumes else { continue };
            let wishes = member.claims.iter().map(|claim| &claim.wish);
            let due: Vec<_> =
                volumes.iter().zip(wishes).filter(|(placed, wish)| !has(placed, wish, &terms.task)).collect();
            if due.is_empty() {
                if volumes.iter().all(|placed| placed.answer().is_some()) {
                    (entry.fingerprint, entry.task_id) = (member.fingerprint(), terms.task.clone());
                }
                *is_current =
                    entry.fingerprint == member.fingerprint() && (terms.task.is_empty() || entry.task_id == terms.task);
                // A new member is not part of a rollout, and so holds up none.
                if entry.fingerprint.is_empty() || *is_current {
                    continue;
                }
            }
            let mut obstacle = None;
            for (placed, wish) in due.into_iter().filter(|_| !is_halted && (!terms.waits || first.is_none())) {
                obstacle = obstacle.or(self.send_settings(placed, wish, &terms.task));
            }
            first.get_or_insert((member, obstacle));
        }

        let before = status.awaited.take();
        let (member, obstacle) = first.filter(|_| !is_halted)?;
        let (shard, number) = (member.status.shard, member.status.member);
        let since =
            before.filter(|it| (it.shard, it.member) == (shard, number)).map_or_else(|| self.date(), |it| it.since);
        let waited = self.date().0.duration_since(since.0).try_into().unwrap_or_default();
        status.awaited = Some(Awaited { shard, member: number, since });
        let nodes = member.status.nodes.join(", ");
        Some(match (obstacle, terms.timeout.checked_sub(waited).filter(|left| !left.is_zero())) {
            (Some(obstacle), _) => Problem::new("Unplaceable", format!("{member}: {obstacle}")),
            (None, Some(left)) => {
                self.tasks.repeat(self.now + left);
                Problem::new("RollingOut", format!("{member}: waiting for the agent on node {nodes}"))
            }
            (None, None) => {
                let why = format!("the agent on node {nodes} has not confirmed within {:?}", terms.timeout);
                Problem::new("RolloutTimeout", format!("{member}: {why}; the rollout goes on when it does"))
            }
        })
    }

    /// Returns why it cannot.
    fn send_settings(&mut self, placed: &Placed, wish: &Wish, task: &str) -> Option<String> {
        self.tasks.repeat_when_nodes_change();
        self.fleet.live(&placed.node)?;
        if let Some(obstacle) = self.growth_obstacle(placed, wish.size) {
            return Some(obstacle.message);
        }
        self.set_settings(
            placed,
            limits_for(placed, wish),
            (wish.size > placed.order.usable()).then_some(wish.size),
            task,
        );
        None
    }
}

/// A claim's VolumeAttributesClass outranks its set.
fn limits_for(placed: &Placed, wish: &Wish) -> IoLimits {
    let mut specs = placed.persistent_volumes.iter().flat_map(|volume| &volume.spec);
    if specs.any(|spec| spec.volume_attributes_class_name.is_some()) {
        placed.order.limits
    } else {
        wish.settings.limits
    }
}

/// Whether the VolumeConfig already says all that is wanted.
fn has(placed: &Placed, wish: &Wish, task: &str) -> bool {
    placed.order.limits == limits_for(placed, wish)
        && placed.order.usable() >= wish.size
        && (task.is_empty() || placed.config.task_id == task)
}
