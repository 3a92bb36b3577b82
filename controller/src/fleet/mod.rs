//! The agents: what each has reported, and whether it is there.

mod reports;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelstone_model::{Down, Envelope, NodeName, NodeReport, Order, PoolClass, PoolReport, Trace, Up, UpBody};
use keelstone_telemetry::adopt;
pub use reports::Dropped;
pub(crate) use reports::{Extent, NameHash, Reports};
use tracing::info_span;

use crate::Controller;
use crate::cluster::{Key, Kind};

/// An agent that is silent for this long, while we are listening, is offline.
const SILENCE: Duration = Duration::from_secs(10);
/// After a gap this long in our own running, silence may be our own deafness.
const OWN_STALL: Duration = Duration::from_secs(3);
/// So is one whose reports cannot be read to the end for this long. Placement everywhere would wait for it.
const UNREADABLE: Duration = Duration::from_secs(30);
/// Agents that come back to the bus this soon after one another are a queue, whose rest is not silent but waiting.
const QUEUE_GAP: Duration = Duration::from_secs(5);
const LONGEST_QUEUE: Duration = Duration::from_secs(60);
const RESYNCS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    /// Not heard in full yet. Nothing is concluded about it.
    Unknown,
    Live,
    Offline,
}

pub(crate) struct Fleet {
    agents: BTreeMap<NodeName, Agent>,
    listening_since: Option<Instant>,
    /// When the last agent of the queue came back, since we began to listen.
    queue_moved: Instant,
    last_watched: Instant,
}

struct Agent {
    reports: Reports,
    heard: Instant,
    last_whole: Instant,
    presence: Presence,
    /// Heard since our own connection last came up.
    is_back: bool,
}

impl Fleet {
    pub fn new(now: Instant) -> Self {
        Self { agents: BTreeMap::new(), listening_since: None, queue_moved: now, last_watched: now }
    }

    /// Starts to count a node's silence.
    pub fn expect(&mut self, node: &NodeName) {
        let unheard = || Agent {
            reports: Reports::default(),
            heard: self.last_watched,
            last_whole: self.last_watched,
            presence: Presence::Unknown,
            is_back: false,
        };
        self.agents.entry(node.clone()).or_insert_with(unheard);
    }

    pub fn forget(&mut self, node: &NodeName) {
        self.agents.remove(node);
    }

    pub fn names(&self) -> Vec<NodeName> {
        self.agents.keys().cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.agents.len()
    }

    pub fn is_settled(&self) -> bool {
        self.listening_since.is_some() && self.agents.values().all(|agent| agent.presence != Presence::Unknown)
    }

    /// `None` for a node that has never had an agent.
    pub fn presence(&self, node: &NodeName) -> Option<Presence> {
        self.agents.get(node).map(|agent| agent.presence)
    }

    /// `None` if this leader has never heard it.
    pub fn last_heard(&self, node: &NodeName) -> Option<Instant> {
        self.agents.get(node).filter(|agent| agent.reports.session().is_some()).map(|agent| agent.heard)
    }

    /// Since when we have listened to a node in vain. `None` while we cannot listen.
    pub fn silent_since(&self, node: &NodeName) -> Option<Instant> {
        Some(self.agents.get(node)?.heard.max(self.listening_since?))
    }

    /// A node's reports, if they are whole and current.
    pub fn live(&self, node: &NodeName) -> Option<&Reports> {
        self.agents.get(node).filter(|agent| agent.presence == Presence::Live).map(|agent| &agent.reports)
    }

    pub fn node(&self, node: &NodeName) -> Option<&NodeReport> {
        self.live(node)?.node()
    }

    pub fn pool(&self, node: &NodeName, class: PoolClass) -> Option<&PoolReport> {
        self.node(node)?.pools.iter().find(|pool| pool.class == class)
    }

    /// Every node's last reports, however old.
    pub fn all_reports(&self) -> impl Iterator<Item = (&NodeName, &Reports)> {
        self.agents.iter().map(|(node, agent)| (node, &agent.reports))
    }
}

impl Controller {
    /// Our own connection to the bus came up or went down.
    pub fn bus_changed(&mut self, is_up: bool, now: Instant) {
        self.fleet.listening_since = is_up.then_some(now);
        self.fleet.agents.values_mut().for_each(|agent| agent.is_back = false);
    }

    pub fn receive(&mut self, node: &NodeName, envelope: Envelope<Up>, now: Instant) -> Result<(), Dropped> {
        self.now = now;
        if self.cache.object(&Key::global(Kind::Node, node.as_str())).is_some() {
            self.fleet.expect(node);
        }
        if let UpBody::Probed { nonce, answers } = envelope.message.body {
            self.probed(node, nonce, answers);
            return Ok(());
        }
        let Trace(trace) = &envelope.trace;
        let _span = (!trace.is_empty()).then(|| adopt(info_span!("receive report", otel.kind = "consumer"), trace));
        let agent = self.fleet.agents.get_mut(node).ok_or(Dropped::UnknownNode)?;
        if let UpBody::Petition(petition) = envelope.message.body {
            self.take_petition(node, petition);
            return Ok(());
        }
        let session = agent.reports.session();
        let changed = agent.reports.take(envelope.message);
        if changed.is_ok() {
            agent.heard = now;
            if !std::mem::replace(&mut agent.is_back, true)
                && let Some(since) = self.fleet.listening_since
                && now < (self.fleet.queue_moved.max(since) + QUEUE_GAP).min(since + LONGEST_QUEUE)
            {
                self.fleet.queue_moved = now;
            }
        }
        // What a new session does not report wakes nothing by itself, and its node may never have seemed away.
        if agent.reports.session() != session {
            self.wake_node(node);
        }
        self.resync(node);
        // A page that is refused half-way has changed some reports.
        let changed = changed.inspect_err(|_| _ = self.planning.touched.insert(node.clone()))?;
        self.judge(node);
        changed.iter().for_each(|(report, extent)| self.wake_for_report(node, report, *extent));
        Ok(())
    }

    /// Heartbeats drive this, so the agents' own timing spreads resyncs out.
    fn resync(&mut self, node: &NodeName) {
        let (now, agents) = (self.now, &self.fleet.agents);
        let Some(reports) = agents.get(node).map(|agent| &agent.reports).filter(|it| it.wants_page(now)) else {
            return;
        };
        if !reports.is_resyncing(now)
            && agents.values().filter(|it| it.reports.is_resyncing(now)).count() >= RESYNCS_AT_ONCE
        {
            return;
        }
        let nonce = self.new_id().as_u64_pair().1;
        if let Some(agent) = self.fleet.agents.get_mut(node) {
            self.output.messages.push((node.clone(), Envelope::untraced(agent.reports.ask_for_page(nonce, now))));
        }
    }

    pub(crate) fn watch_silence(&mut self) {
        if self.now > self.fleet.last_watched + OWN_STALL {
            self.fleet.listening_since = self.fleet.listening_since.map(|_| self.now);
            // What was waited for may have happened unseen.
            self.notes.values_mut().for_each(|notes| notes.waiting_since = None);
        }
        self.fleet.last_watched = self.now;
        self.fleet.names().iter().for_each(|node| self.judge(node));
    }

    fn judge(&mut self, node: &NodeName) {
        let Some(agent) = self.fleet.agents.get_mut(node) else { return };
        if agent.reports.is_whole() {
            agent.last_whole = self.now;
        }
        let has_lasted = |since: Instant, limit: Duration| {
            let listening_since = self.fleet.listening_since.map(|since| since.max(self.fleet.queue_moved));
            let we_have_listened = listening_since.is_some_and(|since| self.now > since + limit);
            self.now > since + limit && (we_have_listened || agent.presence == Presence::Offline)
        };
        let presence = match agent.reports.is_whole() {
            _ if has_lasted(agent.heard, SILENCE) || has_lasted(agent.last_whole, UNREADABLE) => Presence::Offline,
            true => Presence::Live,
            false => Presence::Unknown,
        };
        if std::mem::replace(&mut agent.presence, presence) != presence {
            tracing::info!("node {node} is {presence:?}");
            self.wake_node(node);
        }
    }

    /// Sends an order to a live agent.
    pub(crate) fn send(&mut self, node: &NodeName, order: Order, trace: Trace) {
        if let Some(session) = self.fleet.live(node).and_then(Reports::session) {
            self.output.messages.push((node.clone(), Envelope { message: Down::Order { session, order }, trace }));
        }
    }

    /// The node has left the cluster: its Node is deleted and its agent silent.
    pub(crate) fn has_departed(&self, node: &NodeName) -> bool {
        self.cache.object(&Key::global(Kind::Node, node.as_str())).is_none()
            && self.fleet.presence(node).is_none_or(|presence| presence == Presence::Offline)
    }
}
