//! A planned member's claims: making them, and keeping them and their volumes labelled.

use keelstone_api::VolumeSet;

use super::Standing;
use crate::Controller;
use crate::cluster::Watched;

impl Controller {
    pub(super) fn provide_claims(&mut self, set: &VolumeSet, standing: &Standing) {
        let member = standing.member;
        if member.conflict.is_some() || member.status.failed {
            return;
        }
        for (wanted, volume) in member.claims.iter().zip(&standing.volumes) {
            let Some(claim) = self.claim_in(set, &wanted.name) else {
                // Or a blocked member could never be rid of all its claims, which is what has it planned again.
                if !standing.is_blocked {
                    self.create(member.new_claim(set, wanted));
                }
                continue;
            };
            if claim.metadata.deletion_timestamp.is_none() {
                self.update(&*claim, |claim| member.mark(set, claim));
            }
            match volume {
                Some(placed) => self.set_unit(placed, &member.profile),
                None => self.wake(claim.key()),
            }
        }
    }
}
