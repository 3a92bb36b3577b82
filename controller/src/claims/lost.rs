//! `onLost: DeleteClaim`: deleting a lost unit's claims and pod, so that whatever runs the database builds the member anew.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::bound_claim;
use crate::cluster::{Key, Object, Watched};
use crate::volumes::Placed;
use crate::{Controller, Eviction};

/// Counted only while we lead, so a new leader waits anew.
const DEPARTED_FOR: Duration = Duration::from_mins(30);
/// After this long, a unit whose claims nobody has made again no longer holds up the next.
const REBUILD_TIME: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_secs(5);

/// The unit of a namespace that was given up last.
pub(crate) struct Rebuilding {
    claims: Vec<Key>,
    since: Instant,
}

impl Controller {
    fn claim_of(&self, placed: &Placed) -> Option<Arc<PersistentVolumeClaim>> {
        let key = placed.persistent_volumes.iter().find_map(|volume| bound_claim(volume))?;
        let bound = self.bound(&self.cache.get(&key.namespace, &key.name)?)?;
        (bound.placed.order.id == placed.order.id).then_some(bound.claim)
    }

    fn is_given_up(&mut self, placed: &Placed) -> bool {
        let (now, has_departed) = (self.now, self.has_departed(&placed.node));
        let since = &mut self.notes.entry(placed.object.key()).or_default().departed_since;
        *since = has_departed.then(|| since.unwrap_or(now));
        let due = since.map(|since| since + DEPARTED_FOR);
        due.into_iter().filter(|&due| due > now).for_each(|due| self.tasks.repeat(due));
        placed.is_forgotten() || due.is_some_and(|due| due <= now)
    }

    fn is_rebuilt(&self, earlier: &Rebuilding) -> bool {
        let is_back = |key: &Key| {
            let claim = self
                .cache
                .get::<PersistentVolumeClaim>(&key.namespace, &key.name)
                .filter(|it| it.metadata.deletion_timestamp.is_none());
            claim.and_then(|claim| self.bound(&claim)).is_some_and(|bound| bound.placed.obstacle().is_none())
        };
        self.now >= earlier.since + REBUILD_TIME || earlier.claims.iter().all(is_back)
    }

    /// For a volume whose `onLost` is DeleteClaim.
    pub(crate) fn give_up_if_lost(&mut self, placed: &Placed) {
        let Some(own) = self.is_given_up(placed).then(|| self.claim_of(placed)).flatten() else { return };
        self.tasks.repeat(self.now + POLL);
        let (key, mut unit) = (own.key(), self.unit_with(placed));
        unit.retain(|volume| volume.object.volume().is_some_and(|it| it.request().is_ok_and(|it| it.deletes_lost)));
        let claims: Vec<_> = unit.iter().filter_map(|volume| self.claim_of(volume)).collect();
        match self.rebuilding.get(&key.namespace) {
            Some(earlier) if earlier.claims.contains(&key) && !self.is_rebuilt(earlier) => {}
            Some(earlier) if !self.is_rebuilt(earlier) && own.metadata.deletion_timestamp.is_none() => {
                return self.warn(
                    &Object::Claim(own),
                    "Lost",
                    "its volume is lost, and it is deleted once its peer has been rebuilt",
                );
            }
            _ => {
                let claims = claims.iter().map(|claim| claim.key()).collect();
                self.rebuilding.insert(key.namespace, Rebuilding { claims, since: self.now });
            }
        }
        // Its own claim goes last: once that is gone, nothing would come back for the others.
        let living = claims.iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
        if let Some(claim) = living.min_by_key(|claim| claim.key() == own.key()).cloned().map(Object::Claim) {
            self.warn(
                &claim,
                "Lost",
                &format!("volume {} is lost, so this claim and its pod are deleted", placed.order.name),
            );
            self.tasks.repeat(self.now + Duration::from_millis(200));
            return self.delete(&claim);
        }
        let evict = |claim: &Arc<PersistentVolumeClaim>| {
            Some(Eviction { claim: claim.key(), deleted_at: claim.metadata.deletion_timestamp.clone()? })
        };
        self.output.evictions.extend(claims.iter().filter_map(evict));
    }
}
