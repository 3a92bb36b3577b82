//! Having stale copies filled: one at a time in a volume, and a few at a time on a node.

use std::time::{Duration, Instant};

use keelstone_model::{Ask, Bytes, Epoch, Generation, NodeName, Phase, Standing, Token, limits};

use super::{Draft, MirrorNotes};
use crate::Controller;
use crate::cluster::Object;
use crate::fleet::Presence;
use crate::volumes::Placed;

/// After a sync that did not finish, the first and the longest wait.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(5));
/// A copy that has failed this many syncs in a row counts as away.
const HOPELESS: u32 = 3;
/// How long a summons keeps its place among the syncs of its nodes.
const SUMMONS: Duration = Duration::from_secs(30);
const LISTEN_EVERY: Duration = Duration::from_millis(250);
/// A pod that fails over gets this long to attach the volume, before a node does only to fill a copy.
const TIME_TO_FAIL_OVER: Duration = Duration::from_secs(60);

/// A copy's latest sync.
#[derive(Default)]
pub(crate) struct Filling {
    generation: Generation,
    pub sent: Option<Bytes>,
    /// Since it was last in sync.
    attempts: u32,
    /// The epoch in which a head was last summoned for it.
    summoned_in: Option<Epoch>,
    /// The summoned heads that have come and gone since, without its having joined them.
    heads_missed: u32,
    failed_at: Option<Instant>,
    /// Since when it has been the next to be filled.
    ready_since: Option<Instant>,
}

impl Filling {
    pub(super) fn keeps_failing(&self) -> bool {
        self.failures() > HOPELESS
    }

    fn failures(&self) -> u32 {
        self.attempts + self.heads_missed
    }
}

impl MirrorNotes {
    pub(super) fn watch_fillings(&mut self, placed: &Placed, now: Instant) {
        self.fillings.retain(|node, _| placed.holders().any(|member| member.node == *node));
        let running = placed.user().stack().and_then(|stack| stack.sync.as_ref());
        for member in placed.record.iter().flat_map(|record| &record.members) {
            let filling = self.fillings.entry(member.node.clone()).or_default();
            match member.standing {
                Standing::Syncing if filling.generation != member.generation => {
                    let (generation, attempts) = (member.generation, filling.attempts + 1);
                    *filling = Filling { generation, sent: Some(Bytes::ZERO), attempts, ..Filling::default() };
                }
                Standing::Stale if filling.attempts > 0 => filling.failed_at = filling.failed_at.or(Some(now)),
                Standing::InSync => {
                    *filling = Filling { generation: filling.generation, sent: filling.sent, ..Filling::default() };
                }
                _ => {}
            }
            if let Some(sync) =
                running.filter(|sync| (&sync.node, sync.generation) == (&member.node, member.generation))
            {
                filling.sent = Some(sync.sent);
            }
        }
    }

    fn count_missed_heads(&mut self, ended: Epoch, now: Instant) {
        for filling in self.fillings.values_mut() {
            if filling.summoned_in.take_if(|epoch| *epoch < ended).is_some() {
                (filling.heads_missed, filling.failed_at) = (filling.heads_missed + 1, Some(now));
            }
        }
    }
}

impl Draft<'_> {
    /// That is no failure of theirs.
    pub(crate) fn call_off_syncs(&mut self) {
        for Placed { node, .. } in self.with(Standing::Syncing) {
            self.record.mark_stale(node).ok();
            self.notes.fillings.entry(node.clone()).or_default().attempts = 0;
        }
    }
}

impl Controller {
    pub(super) fn catch_up(&mut self, draft: &mut Draft) {
        let is_overwritten = draft.config.source.is_some();
        if draft.placed.object.is_condemned() || is_overwritten {
            draft.call_off_syncs();
        }
        if draft.placed.object.is_condemned() {
            return draft.record.summon(None);
        }
        if draft.record.phase == Phase::Clean {
            draft.notes.count_missed_heads(draft.record.epoch, self.now);
        }
        let is_due = draft.has_source() && !is_overwritten && !self.is_being_handed_over(draft);
        let next = if is_due { self.next_to_fill(draft) } else { None };
        let others = draft.notes.fillings.iter_mut().filter(|(node, _)| next.is_none_or(|next| next.node != **node));
        others.for_each(|(_, filling)| filling.ready_since = None);
        let is_there = |head: &Placed| head.presence == Presence::Live && !self.has_failed(&head.node);
        match (draft.writer(), next) {
            (None, next) => self.summon(draft, next),
            (Some(head), Some(next)) if is_there(head) => {
                let is_free =
                    draft.record.phase == Phase::Open && draft.record.with(Standing::Syncing).next().is_none();
                if self.is_heard_since_ready(draft, &head.node, &next.node)
                    && is_free
                    && self.has_turn(draft, &head.node, &next.node)
                {
                    draft.record.begin_sync(&next.node).ok();
                    draft.notes.summoned = None;
                }
            }
            (Some(head), next) if self.has_failed(&head.node) => {
                if next.is_some() || is_overwritten || !self.snapshots_being_cut(draft.placed).is_empty() {
                    self.take_over(draft, head);
                }
            }
            (Some(_), _) => {}
        }
    }

    /// One that was whole before goes first, as it is likely to need least.
    fn next_to_fill<'a>(&mut self, draft: &Draft<'a>) -> Option<&'a Placed> {
        let is_open = draft.record.phase == Phase::Open && draft.writer().is_some_and(|it| !self.has_failed(&it.node));
        let mut stale = draft.with(Standing::Stale);
        // One that the head has given up may be gone, whatever it last said, until it answers the order that says so.
        stale.retain(|it| it.standing() == Standing::Stale || !draft.was_open());
        stale.retain(|it| it.is_whole() && !self.has_failed(&it.node));
        stale.retain(|it| {
            !is_open || (it.has_confirmed(draft.record.epoch) && (it.answer().is_some() || !draft.was_open()))
        });
        stale.sort_by_key(|it| draft.record.member(&it.node).map(|member| member.is_torn));
        stale.into_iter().find(|member| {
            let failure = draft.notes.fillings.get(&member.node).and_then(|it| Some((it.failed_at?, it.failures())));
            let wait = |attempts: u32| (BACK_OFF.0 * 2_u32.pow(attempts.saturating_sub(1).min(16))).min(BACK_OFF.1);
            failure.is_none_or(|(at, attempts)| self.has_lasted(at, wait(attempts)))
        })
    }

    /// A copy that begins to sync can no longer be promoted, so the head must have been heard since the copy was ready.
    fn is_heard_since_ready(&mut self, draft: &mut Draft, head: &NodeName, copy: &NodeName) -> bool {
        let since = *draft.notes.fillings.entry(copy.clone()).or_default().ready_since.get_or_insert(self.now);
        let is_heard =
            !draft.was_open() || self.fleet.last_heard(head).max(draft.notes.last_petition(head)) > Some(since);
        if !is_heard {
            self.tasks.repeat(self.now + LISTEN_EVERY);
        }
        is_heard
    }

    fn summon(&mut self, draft: &mut Draft, next: Option<&Placed>) {
        if draft.plain_user().is_some() {
            return;
        }
        let present = draft.record.head.clone();
        let head = self.source_in(draft).min_by_key(|member| Some(&member.node) != present.as_ref());
        let head = next.zip(head).filter(|(next, head)| self.has_turn(draft, &head.node, &next.node));
        if let Some((next, _)) = head {
            draft.notes.fillings.entry(next.node.clone()).or_default().summoned_in = Some(draft.record.epoch);
        }
        let head = head.map(|(_, head)| head.node.clone());
        if head != present {
            draft.notes.summoned = head.as_ref().map(|_| self.now);
        }
        draft.record.summon(head);
    }

    fn source_in<'a>(&self, draft: &Draft<'a>) -> impl Iterator<Item = &'a Placed> {
        draft.with(Standing::InSync).into_iter().filter(|it| it.is_usable() && !self.has_failed(&it.node))
    }

    /// Names a new head with a token that it does not know, so that it attaches as after a restart.
    fn take_over(&mut self, draft: &mut Draft, failed: &Placed) {
        let wait = if draft.recovery().failover { TIME_TO_FAIL_OVER } else { self.patience_with(draft, &failed.node) };
        let since = draft.notes.absences.get(&failed.node).copied();
        let heir = self.source_in(draft).next();
        if let Some(heir) = heir.filter(|_| since.is_some_and(|since| self.has_lasted(since, wait))) {
            let token = Token(self.new_id().as_u64_pair().1.max(1));
            draft.record.grant(&heir.node, draft.record.epoch, &Ask::Attach(token), true).ok();
        }
    }

    fn has_turn(&mut self, draft: &Draft, head: &NodeName, copy: &NodeName) -> bool {
        let has_it = draft.notes.summoned.is_some_and(|since| self.now < since + SUMMONS);
        let is_free = |node: &&NodeName| self.syncs_on(node, draft.placed) < limits::COPIES_AT_ONCE;
        let has_turn = has_it || [head, copy].iter().all(is_free);
        if !has_turn {
            self.tasks.repeat_when_nodes_change();
            self.tasks.repeat(self.now + SUMMONS);
        }
        has_turn
    }

    /// The other volumes that a node is filling or having filled, or is about to.
    fn syncs_on(&self, node: &NodeName, beside: &Placed) -> usize {
        let is_syncing = |object: &Object| {
            let (key, config) = (object.key(), self.latest(&object.key())?.config()?);
            let head = config.replicas.iter().find(|replica| replica.primary && config.mirror.is_some())?;
            self.fleet.live(&head.hostname.parse().ok()?).filter(|_| key != beside.object.key())?;
            let summoned = self.notes.get(&key).and_then(|notes| notes.mirror.as_ref()?.summoned);
            let is_summoned = summoned.is_some_and(|since| self.now < since + SUMMONS);
            let standing = if is_summoned { Standing::Stale } else { Standing::Syncing };
            let mut filled = config.replicas.iter().filter(|replica| replica.standing() == standing);
            filled.any(|copy| [copy, head].iter().any(|it| it.hostname == node.as_str())).then_some(())
        };
        self.cache.on(node).filter_map(is_syncing).count()
    }
}

impl Draft<'_> {
    fn was_open(&self) -> bool {
        self.placed.record.as_ref().is_some_and(|stored| stored.phase == Phase::Open)
    }
}
