//! Deleting a set's claims, which happens only where its spec says so.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{SET_FINALIZER, VolumeSet};
use keelstone_model::{NodeName, Problem};
use keelstone_placement::{Member, Terms, was_member_of};
use kube::ResourceExt;

use super::Standing;
use crate::Controller;
use crate::cluster::{Key, Kind, Object, Watched};
use crate::volumes::{Placed, set_finalizer};

/// A lack of room that lasts this long is taken to be for good.
const PATIENCE: Duration = Duration::from_secs(60);
const CRD_POLL: Duration = Duration::from_millis(500);

impl Controller {
    /// The set is being deleted. It has our finalizer only if its last accepted spec said `removed: Delete`.
    pub(super) fn dissolve(&mut self, set: &Arc<VolumeSet>) {
        if !set.finalizers().iter().any(|finalizer| finalizer == SET_FINALIZER) {
            return;
        }
        // Deleting the CRDs deletes every set, and must destroy nothing. Only a later look at them can tell.
        let asked = *self.notes.entry(set.key()).or_default().waiting_since.get_or_insert(self.now);
        let Some(look) = self.crds.filter(|look| look.at >= asked) else {
            return self.tasks.repeat(self.now + CRD_POLL);
        };
        let is_still_asked = set.spec.cleanup.removed.trim().eq_ignore_ascii_case("Delete") && !look.are_leaving;
        if is_still_asked && set.spec.troubleshoot {
            let why = "its claims are to be deleted with it, which spec.troubleshoot holds up";
            return self.show_refused(set, &Problem::new("Troubleshooting", why));
        }
        if !is_still_asked || self.delete_claims(set, &[]) {
            self.update(&**set, |set| set_finalizer(&mut set.metadata, SET_FINALIZER, false));
        }
    }

    /// Deletes the claims that were a member's and that none of `kept` has. Returns whether there were none.
    pub(super) fn delete_claims(&mut self, set: &VolumeSet, kept: &[Member]) -> bool {
        let kept: BTreeSet<&String> = kept.iter().flat_map(|member| &member.status.claims).collect();
        let mut claims = self.cache.all_naming::<PersistentVolumeClaim>(&set.key());
        claims.retain(|claim| {
            was_member_of(claim, set)
                && claim.metadata.deletion_timestamp.is_none()
                && !kept.contains(&claim.name_any())
        });
        claims.iter().for_each(|claim| self.delete(&Object::Claim(claim.clone())));
        // One that is still being made would be left behind.
        let stored = set.status.iter().flat_map(|status| &status.members).flat_map(|member| &member.claims);
        let namespace = set.namespace().unwrap_or_default();
        let is_coming = stored
            .filter(|name| !kept.contains(name))
            .any(|name| self.await_write(&Key::new(Kind::Claim, &namespace, name)));
        claims.is_empty() && !is_coming
    }

    /// Says why a member can never get its volumes, and with `failed: Delete`, takes the next step of removing it.
    pub(super) fn watch_for_failure(
        &mut self,
        set: &VolumeSet,
        terms: &Terms,
        standing: &mut Standing,
    ) -> Option<Problem> {
        let cause = self.cause_of_failure(set, standing);
        let volumes = || standing.volumes.iter().flatten().filter(|placed| placed.config.initialized);
        let may_go = terms.deletes_failed && standing.member.conflict.is_none() && volumes().all(Placed::is_unused);
        if set.spec.troubleshoot {
            return cause;
        }
        // It is marked first, which stops its mounts. Only an agent's answer to that proves a volume unused for good.
        standing.entry.failed = may_go && (cause.is_some() || standing.member.status.failed);
        standing.entry.failed |=
            standing.is_blocked && standing.member.claims.iter().all(|it| self.claim_in(set, &it.name).is_none());
        if may_go && standing.entry.failed && standing.member.status.failed && volumes().all(Placed::is_fenced) {
            for claim in
                standing.member.claims.iter().filter_map(|claim| self.claim_in(set, &claim.name)).collect::<Vec<_>>()
            {
                self.delete(&Object::Claim(claim));
            }
        }
        cause
    }

    fn cause_of_failure(&mut self, set: &VolumeSet, standing: &mut Standing) -> Option<Problem> {
        let (member, nodes) = (standing.member, standing.member.nodes());
        let mut cause = None;
        for (claim, volume) in member.claims.iter().zip(&standing.volumes) {
            let key = Key::new(Kind::Claim, &set.namespace()?, &claim.name);
            let is_unmade = volume.as_ref().is_none_or(|it| !it.config.initialized && it.persistent_volumes.is_empty());
            let lacks_room = |node: &&NodeName| match volume {
                Some(placed) => placed.member(node).and_then(Placed::answer).is_some_and(|it| it.problem.is_some()),
                None => {
                    self.fleet.live(node).is_some() && self.unreserved_space(node).take(claim.wish.need()).is_none()
                }
            };
            let unmade = || nodes.iter().filter(|_| is_unmade);
            if let Some(node) = unmade().find(|node| self.has_departed(node)) {
                (cause, standing.is_blocked) = (Some((node, "has left the cluster")), true);
            } else if let Some(node) = unmade().filter(|_| member.conflict.is_none()).find(lacks_room) {
                standing.is_blocked = true;
                cause = cause.or(self.has_waited(&key, PATIENCE).then_some((node, "cannot make its volume")));
            } else {
                self.stop_waiting(&key);
            }
            if is_unmade {
                self.tasks.repeat_when_nodes_change();
            }
        }
        let remedy = "delete the member's claims, or set spec.cleanup.failed to Delete, to plan it again";
        cause.map(|(node, cause)| Problem::new("Unplaceable", format!("{member}: its node {node} {cause}; {remedy}")))
    }
}
