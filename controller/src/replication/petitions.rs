//! What agents ask of the record. A grant is a write, and its answer the order that follows.

use std::time::{Duration, Instant};

use keelstone_model::{Ask, Denied, Epoch, NodeName, Petition, Phase, Plea, Problem, Standing, limits};

use super::members::unsupported;
use super::{Draft, MirrorNotes};
use crate::Controller;
use crate::cluster::{Key, Kind, Object};
use crate::fleet::Presence;
use crate::volumes::Placed;

/// A petition is tried again for this long, so that it need not be repeated after a write that was in its way.
const KEPT_FOR: Duration = Duration::from_secs(2);
const MOST_KEPT: usize = 64;
/// A head that does not use the volume gets this long to leave cleanly, which spares the copies a sync.
const TIME_TO_LEAVE: Duration = Duration::from_secs(10);
/// No sync begins for this long after another node has asked for the volume.
const WANTED_FOR: Duration = Duration::from_secs(5);
const VISIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Heard {
    node: NodeName,
    plea: Option<Plea>,
    at: Instant,
}

/// Another node waits for a head that does not use the volume.
#[derive(Clone, Copy)]
pub(super) struct Handover {
    epoch: Epoch,
    since: Instant,
    asked: Instant,
}

impl MirrorNotes {
    pub(super) fn last_petition(&self, node: &NodeName) -> Option<Instant> {
        self.petitions.iter().filter(|it| it.node == *node).map(|it| it.at).max()
    }
}

impl Controller {
    pub(crate) fn take_petition(&mut self, node: &NodeName, Petition { volume, about: plea }: Petition) {
        let (key, now) = (Key::global(Kind::Volume, volume.as_str()), self.now);
        if self.cache.object(&key).and_then(Object::config).is_none_or(|config| config.mirror.is_none()) {
            return;
        }
        let kept = &mut self.notes.entry(key.clone()).or_default().mirror.get_or_insert_default().petitions;
        kept.retain(|it| now < it.at + KEPT_FOR && (&it.node, &it.plea) != (node, &plea));
        if kept.iter().filter(|it| it.node == *node).count() < MOST_KEPT {
            kept.push(Heard { node: node.clone(), plea, at: now });
        }
        self.wake(key);
    }

    pub(super) fn hear_petitions(&mut self, draft: &mut Draft) {
        draft.notes.petitions.retain(|it| self.now < it.at + KEPT_FOR);
        let mut petitions = draft.notes.petitions.clone();
        // A detach makes way for an attach, and a node that wants the volume goes before one that was only summoned.
        let is_attach = |it: &Heard| matches!(it.plea, Some(Plea { ask: Ask::Attach(_), .. }));
        petitions.sort_by_key(|it| (is_attach(it), draft.record.head.as_ref() == Some(&it.node)));
        for Heard { node, plea, .. } in petitions {
            let outcome = match (plea, draft.placed.member(&node)) {
                (None, None) => self.admit_visitor(draft, &node),
                (Some(plea), Some(asker)) if plea.id == asker.order.id => self.judge_plea(draft, asker, &plea),
                _ => Ok(()),
            };
            if let Err(Problem { reason, message }) = outcome {
                self.warn(&draft.placed.object, &reason, &message);
                self.pass_on_warning(draft.placed, &reason, &message);
            }
        }
    }

    /// The error is for people. What will pass by itself is none.
    fn judge_plea(&mut self, draft: &mut Draft, asker: &Placed, plea: &Plea) -> Result<(), Problem> {
        let (node, record) = (&asker.node, &draft.record);
        let refusal = |why: &dyn std::fmt::Display| match plea.ask {
            Ask::Attach(_) => Problem::new("AttachRefused", format!("node {node} cannot attach the volume: {why}")),
            _ => Problem::new("WritesHeld", format!("node {node} holds the volume's writes: {why}")),
        };
        let mut may_depose = false;
        if let Ask::Attach(token) = plea.ask {
            let is_granted = record.writer() == Some(node) && record.token == token;
            if plea.epoch != record.epoch || is_granted || self.is_early(draft, asker) {
                return Ok(());
            }
            draft.notes.visits.entry(node.clone()).and_modify(|last| *last = self.now);
            draft.why_not_attach(asker).map_or(Ok(()), |why| Err(refusal(&why)))?;
            match draft.writer().filter(|head| head.node != *node) {
                Some(head) if head.presence == Presence::Live && !head.is_used() && !self.has_failed(&head.node) => {
                    if !self.has_had_time_to_leave(draft) {
                        return Ok(());
                    }
                    may_depose = true;
                }
                Some(head) => {
                    draft.notes.handover = None;
                    may_depose = self.may_depose(&draft.config.volume_name, &head.node);
                }
                None => {}
            }
        }
        match draft.record.grant(node, plea.epoch, &plea.ask, may_depose) {
            Ok(()) | Err(Denied::Outdated) => Ok(()),
            Err(why) => Err(refusal(&why)),
        }
    }

    fn is_early(&mut self, draft: &Draft, asker: &Placed) -> bool {
        // After a restore of etcd, a member that a new leader has not heard yet may hold a later record.
        let is_unheard = |member: &Placed| member.presence == Presence::Unknown && !self.has_failed(&member.node);
        let is_held = draft.record.phase == Phase::Clean && draft.config.mirror.iter().any(|it| it.hold.is_some());
        is_held
            || asker.presence != Presence::Live
            || draft.plain_user().is_some_and(|user| user.node != asker.node && !user.is_used())
            || (draft.placed.parts().iter().any(is_unheard) && !self.can_place())
    }

    /// A head detaches by itself once it has nothing to fill.
    fn has_had_time_to_leave(&mut self, draft: &mut Draft) -> bool {
        let (epoch, now) = (draft.record.epoch, self.now);
        let earlier = draft.notes.handover.filter(|it| it.epoch == epoch && now < it.asked + WANTED_FOR);
        let since = earlier.map_or(now, |earlier| earlier.since);
        draft.notes.handover = Some(Handover { epoch, since, asked: now });
        draft.call_off_syncs();
        now >= since + TIME_TO_LEAVE
    }

    pub(super) fn is_being_handed_over(&mut self, draft: &Draft) -> bool {
        let handover = draft.notes.handover.filter(|it| it.epoch == draft.record.epoch);
        handover.is_some_and(|handover| !self.has_lasted(handover.asked, WANTED_FOR))
    }

    fn admit_visitor(&mut self, draft: &mut Draft, node: &NodeName) -> Result<(), Problem> {
        let refusal =
            |why: &str| Err(Problem::new("AttachRefused", format!("node {node} cannot attach the volume: {why}")));
        if self.fleet.live(node).is_none() || draft.placed.object.is_condemned() {
            Ok(())
        } else if !draft.admits_visitors() {
            refusal(NO_VISITORS)
        } else if self.endpoint(node).is_none() {
            Err(unsupported(node))
        } else if draft.config.replicas.len() >= limits::MEMBERS_PER_VOLUME {
            refusal("too many nodes have asked for it within a minute")
        } else {
            self.enrol(draft.config, node);
            draft.record.add_visitor(node);
            Ok(())
        }
    }

    pub(super) fn drop_visitors(&mut self, draft: &mut Draft) {
        let mut visitors = draft.with(Standing::Diskless);
        visitors.retain(|visitor| draft.record.writer() != Some(&visitor.node));
        draft.notes.visits.retain(|node, _| visitors.iter().any(|visitor| visitor.node == *node));
        for Placed { node, .. } in visitors {
            let since = *draft.notes.visits.entry(node.clone()).or_insert(self.now);
            if !draft.admits_visitors() || self.has_lasted(since, VISIT) {
                draft.remove(node);
            }
        }
    }
}

const NO_VISITORS: &str = "it has no copy, and spec.remoteAccess is not set";

impl Draft<'_> {
    fn admits_visitors(&self) -> bool {
        matches!(self.placed.object, Object::Volume(ref volume) if volume.spec.remote_access)
    }

    fn why_not_attach(&self, asker: &Placed) -> Option<String> {
        // A head that is summoned or has restarted attaches even if it will mount nothing.
        let is_newcomer = self.record.head.as_ref() != Some(&asker.node);
        Some(match self.plain_user() {
            _ if self.placed.object.is_condemned() => "it is being deleted".into(),
            _ if self.config.source.is_some() && self.record.writer() != Some(&asker.node) => {
                "it is being restored".into()
            }
            _ if self.config.stop && is_newcomer => "it is stopped".into(),
            _ if asker.standing() == Standing::Diskless && is_newcomer && !self.admits_visitors() => NO_VISITORS.into(),
            Some(user) if user.node != asker.node => Denied::Attached(user.node.clone()).to_string(),
            _ if self.has_source() => return None,
            _ => self.placed.want_of_copies()?.message,
        })
    }
}
