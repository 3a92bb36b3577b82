//! The real controller and agent logic in a simulated world, where a seed decides everything that happens.
//!
//! Messages are lost, repeated and reordered; watches lag; writes time out; the controller crashes or is deposed
//! between any two steps, and an agent crashes between any two operations on its host; nodes reboot or are rebuilt;
//! disks trade names.

mod api;
mod checks;
mod faults;
pub mod host;
mod kubernetes;
pub mod node;
mod promise;
mod script;
mod sets;
mod storm;
mod workload;
mod writers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use keelstone_controller::cluster::{Change, Event, Key, Kind, Outcome, Write};
use keelstone_controller::{Controller, CrdLook, Settings};
use keelstone_model::{Down, Envelope, NodeName, Up, Uuid};
use keelstone_proto::bus::Message;
use serde_json::Value;

use self::api::Api;
use self::node::Node;
use self::sets::Set;
pub use self::storm::run_mirrored;
use self::workload::App;
pub use self::writers::Journal;
use self::writers::Writer;

const TICK: Duration = Duration::from_millis(200);
const CHAOS: Duration = Duration::from_secs(150);
const TO_CONVERGE: Duration = Duration::from_secs(600);
const IDLE: Duration = Duration::from_secs(70);

/// How often each kind of thing happened, so that a test can tell that the seeds reach them.
pub type Tally = BTreeMap<&'static str, u64>;

struct Packet {
    node: usize,
    is_up: bool,
    bytes: Vec<u8>,
}

struct Running {
    controller: Controller,
    watches: BTreeMap<Kind, VecDeque<Change>>,
    writes: Vec<Write>,
}

pub struct World {
    rng: Rng,
    start: Instant,
    now: Instant,
    is_chaotic: bool,
    /// Chaos brings pods and sets with plain volumes.
    has_apps: bool,
    api: Api,
    controller: Option<Running>,
    /// A leader that was paused past its Lease, with all that it knew and was about to write.
    sleeper: Option<Running>,
    /// A sleeper has made a volume, in room that may have been promised since.
    has_stale_volume: bool,
    is_bus_up: bool,
    packets: Vec<Packet>,
    pub nodes: Vec<Node>,
    apps: Vec<App>,
    sets: Vec<Set>,
    writers: Vec<Writer>,
    /// The claims whose writers wait for a node.
    unscheduled: Vec<String>,
    journals: BTreeMap<String, Journal>,
    pods_made: u64,
    writes_made: u64,
    pub events: Vec<Event>,
    /// What the controller sees when it looks at the CRDs.
    pub are_crds_leaving: bool,
    /// The claims whose pods the controller has had deleted.
    pub evicted: BTreeSet<String>,
    tally: Tally,
    /// The API version that was last checked.
    checked: u64,
    /// With `SIM_TRACE` set, the story is told as it happens.
    is_traced: bool,
}

/// Adds up what happened, and collects the seeds that failed.
pub fn run_all(seeds: Range<u64>, run: fn(u64) -> Result<Tally>) -> (Tally, Vec<anyhow::Error>) {
    let (mut total, mut failures) = (Tally::new(), Vec::new());
    for seed in seeds {
        match run(seed) {
            Ok(tally) => tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count),
            Err(failure) => failures.push(failure),
        }
    }
    (total, failures)
}

/// Lives through chaos, converges, goes quiet, deletes everything and is left with nothing.
pub fn run_plain(seed: u64) -> Result<Tally> {
    let mut world = World::new(seed, 3)?;
    let mut story = || {
        world.run_for(CHAOS)?;
        world.calm_down();
        world.run_until(World::check_converged).context("it does not converge")?;
        world.run_until(World::check_quiet).context("it does not go quiet")?;
        world.delete_everything();
        world.run_until(World::check_empty).context("something is left")
    };
    let ending = story();
    world.close(seed, ending)
}

impl World {
    fn new(seed: u64, count: usize) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let mut nodes = vec![Node::new("n1", rng.u64(..))?];
        for number in 2..=count {
            nodes.push(Node::on(&format!("n{number}"), nodes[0].host.neighbour(rng.u64(..)))?);
        }
        let (api, packets, apps, tally) = Default::default();
        let now = Instant::now();
        let mut world = Self {
            rng,
            start: now,
            now,
            is_chaotic: true,
            has_apps: true,
            api,
            controller: None,
            sleeper: None,
            has_stale_volume: false,
            is_bus_up: true,
            packets,
            nodes,
            apps,
            sets: Vec::new(),
            writers: Vec::new(),
            unscheduled: Vec::new(),
            journals: BTreeMap::new(),
            pods_made: 0,
            writes_made: 0,
            events: Vec::new(),
            are_crds_leaving: false,
            evicted: BTreeSet::new(),
            tally,
            checked: 0,
            is_traced: std::env::var_os("SIM_TRACE").is_some(),
        };
        world.install();
        Ok(world)
    }

    fn close(self, seed: u64, ending: Result<()>) -> Result<Tally> {
        for node in self.nodes.iter().filter(|_| self.is_traced) {
            node.host.with(|it| {
                it.ledger.values().for_each(|entry| self.trace(format_args!("ledger of {}: {entry:?}", node.name)))
            });
            let reports = node.agent.iter().flat_map(|agent| agent.reports());
            reports.for_each(|(report, _)| self.trace(format_args!("report of {}: {report:?}", node.name)));
        }
        ending.map(|()| self.tally).with_context(|| format!("seed {seed}"))
    }

    pub fn run_for(&mut self, period: Duration) -> Result<()> {
        let end = self.now + period;
        while self.now < end {
            self.tick()?;
        }
        Ok(())
    }

    fn run_until(&mut self, check: fn(&mut Self) -> Result<()>) -> Result<()> {
        let end = self.now + TO_CONVERGE;
        loop {
            self.run_for(10 * TICK)?;
            match check(self) {
                Err(_) if self.now < end => {}
                result => return result,
            }
        }
    }

    fn tick(&mut self) -> Result<()> {
        self.now += TICK;
        if self.is_chaotic {
            self.inject_faults();
        }
        if self.unlucky(0.02) {
            self.wake_sleeper()?;
        }
        if self.is_chaotic && self.has_apps {
            self.change_workload();
            self.change_sets();
        }
        self.restart_what_is_down()?;
        self.play_kubernetes();
        self.play_kubelets()?;
        self.play_writers()?;
        self.deliver_packets()?;
        self.step_controller()?;
        for node in 0..self.nodes.len() {
            let (is_chaotic, rng) = (self.is_chaotic, &mut self.rng);
            for envelope in self.nodes[node].step(self.now, || !is_chaotic || rng.f32() < 0.7) {
                self.send(node, true, envelope.message.encode());
            }
        }
        self.check_safety()
    }

    /// True with this probability during chaos, and never afterwards.
    fn unlucky(&mut self, probability: f32) -> bool {
        self.is_chaotic && self.rng.f32() < probability
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:7.1} {line}", (self.now - self.start).as_secs_f32());
        }
    }

    fn count_on(&mut self, node: usize, what: &'static str) {
        self.trace(format_args!("on {}", self.nodes[node].name));
        self.count(what);
    }

    fn count(&mut self, what: &'static str) {
        self.trace(format_args!("{what}"));
        *self.tally.entry(what).or_default() += 1;
    }

    fn send(&mut self, node: usize, is_up: bool, bytes: Vec<u8>) {
        if self.unlucky(0.05) {
            self.packets.push(Packet { node, is_up, bytes: bytes.clone() });
        }
        if self.is_bus_up && self.nodes[node].is_on_bus() && !self.unlucky(0.08) {
            self.packets.push(Packet { node, is_up, bytes });
        }
    }

    fn deliver_packets(&mut self) -> Result<()> {
        for (index, packet) in std::mem::take(&mut self.packets).into_iter().enumerate() {
            // The oldest packets tend to stay behind again, so a few become very late.
            if self.unlucky(if index < 3 { 0.97 } else { 0.1 }) {
                self.packets.push(packet);
                continue;
            }
            if self.is_traced && packet.is_up {
                self.trace(format_args!("from {}: {:?}", self.nodes[packet.node].name, Up::decode(&packet.bytes)?));
            } else if self.is_traced {
                self.trace(format_args!("to {}: {:?}", self.nodes[packet.node].name, Down::decode(&packet.bytes)?));
            }
            let node = &mut self.nodes[packet.node];
            let was_dropped = match (packet.is_up, &mut self.controller, &mut node.agent) {
                (true, Some(running), _) => running
                    .controller
                    .receive(&node.name, Envelope::untraced(Up::decode(&packet.bytes)?), self.now)
                    .is_err(),
                (false, _, Some(agent)) => {
                    agent.receive(Envelope::untraced(Down::decode(&packet.bytes)?), self.now).is_err()
                }
                _ => false,
            };
            if was_dropped {
                self.count("stale message");
            }
        }
        Ok(())
    }

    fn start_controller(&mut self) -> Result<()> {
        let seed = Uuid::from_u128(self.rng.u128(..));
        let settings = Settings {
            cluster: Uuid::max(),
            namespace: "keelstone".into(),
            usage_writes_per_second: 20,
            failover: Default::default(),
            seed,
            key: [7; 32],
        };
        let mut controller = Controller::new(settings, self.now, Timestamp::UNIX_EPOCH + (self.now - self.start));
        controller.bus_changed(self.is_bus_up, self.now);
        self.api.take_changes();
        let watches = Kind::ALL.iter().map(|&kind| Ok((kind, [self.api.list(kind)?].into()))).collect::<Result<_>>()?;
        self.controller = Some(Running { controller, watches, writes: Vec::new() });
        Ok(())
    }

    fn step_controller(&mut self) -> Result<()> {
        let changes = self.api.take_changes();
        for (Key { kind, name, .. }, object) in &changes {
            self.trace(format_args!("{kind:?} {name}: {}", object.as_ref().unwrap_or(&Value::Null)));
        }
        let Some(mut running) = self.controller.take() else { return Ok(()) };
        for (key, object) in changes {
            let change =
                object.map_or(Ok(Change::Deleted(key.clone())), |it| key.kind.read(it).map(Change::Applied))?;
            running.watches.entry(key.kind).or_default().push_back(change);
        }
        for (&kind, watch) in &mut running.watches {
            if self.unlucky(0.002) {
                *watch = [self.api.list(kind)?].into();
            }
            while !self.unlucky(0.25)
                && let Some(change) = watch.pop_front()
            {
                running.controller.observe(change, self.now);
            }
        }
        for write in std::mem::take(&mut running.writes) {
            if self.unlucky(0.3) {
                running.writes.push(write);
                continue;
            }
            let timeout = || Outcome::Unknown("timed out".into());
            let outcome = if self.unlucky(0.03) { timeout() } else { self.api.write(&write)? };
            let outcome = if self.unlucky(0.03) { timeout() } else { outcome };
            running.controller.written(write.id, &write.key, outcome, self.now);
        }
        running.controller.crds = Some(CrdLook { at: self.now, are_leaving: self.are_crds_leaving });
        let output = running.controller.step(self.now);
        let misjudged = running.controller.misjudged_nodes();
        ensure!(misjudged.is_empty(), "placement has missed a change on {misjudged:?}");
        running.writes.extend(output.writes);
        self.events.extend(output.events);
        for name in output.pod_queries {
            if !self.unlucky(0.2) {
                running.controller.pods_listed(&name, self.now, self.pods_on(&name)?, self.now);
            }
        }
        for deletion in output.pod_deletions {
            if !self.unlucky(0.2) {
                self.force_delete(&deletion.pod);
            }
        }
        self.evicted.extend(output.evictions.into_iter().map(|it| it.claim.name));
        self.controller = Some(running);
        self.send_down(output.messages)
    }

    fn send_down(&mut self, messages: Vec<(NodeName, Envelope<Down>)>) -> Result<()> {
        for (name, envelope) in messages {
            let node = self.nodes.iter().position(|node| node.name == name).context("an order for no node")?;
            self.send(node, false, envelope.message.encode());
        }
        Ok(())
    }
}
