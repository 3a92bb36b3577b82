//! One term as the leader. Nothing is carried over from an earlier one: it lists the objects and asks the agents anew.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use keelstone_model::{Up, Uuid};
use keelstone_proto::bus::{Bus, Link, Received};
use keelstone_telemetry::{Check, Health, Metrics, Monitor, Tally};
use kube::Client;
use tokio::sync::watch;
use tokio::task::{coop::unconstrained, yield_now};

use super::election::Election;
use super::pods::BoundPods;
use super::watches;
use super::writer::Writer;
use crate::cluster::Outcome;
use crate::{Controller, CrdLook, Settings};

const TICK: Duration = Duration::from_millis(100);
/// Otherwise a backlog of tasks would let the watches fall behind.
const CHANGES_PER_STEP: usize = 64;

pub(super) struct Leader<'a> {
    client: &'a Client,
    link: &'a Link,
    settings: Settings,
    health: &'a Health,
    metrics: &'a Metrics,
    writes: Tally,
}

impl<'a> Leader<'a> {
    pub fn new(client: &'a Client, link: &'a Link, settings: Settings, monitor: &'a Monitor) -> Self {
        let Monitor { health, metrics } = monitor;
        let writes = metrics.tally("api_writes", "Writes to the API server", "result", &["done", "refused", "unknown"]);
        Self { client, link, settings, health, metrics, writes }
    }

    pub fn stand_down(&self) {
        self.health.report(Check::Watches, None);
    }

    /// Returns once the term is over. Dropping it abandons the writes that are queued or under way.
    pub async fn lead(&self, election: &Election, crds: watch::Receiver<Option<CrdLook>>) -> anyhow::Result<()> {
        let mut changes = pin!(watches::all(self.client, &self.settings.namespace, self.health.clone()));
        let (mut bus, mut writer) = (Bus::for_controller(self.link).await?, Writer::new(self.client.clone()));
        let mut pods = BoundPods::new(self.client.clone());
        let settings = Settings { seed: Uuid::new_v4(), ..self.settings.clone() };
        let mut controller = Controller::new(settings, Instant::now(), Timestamp::now());
        let (mut scrapes, mut tick) = (self.metrics.scrapes(), tokio::time::interval(TICK));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut is_busy = false;
        loop {
            let cause = tokio::select! {
                Some(change) = changes.next() => {
                    let waiting = std::iter::from_fn(|| changes.next().now_or_never().flatten()).take(CHANGES_PER_STEP);
                    [change].into_iter().chain(waiting).for_each(|change| controller.observe(change, Instant::now()));
                    "watch"
                }
                Some(answer) = writer.answer() => {
                    if let Some((id, key, outcome)) = answer {
                        self.count(&outcome);
                        controller.written(id, &key, outcome, Instant::now());
                    }
                    "write"
                }
                Some(answer) = pods.answer() => {
                    if let Some((node, asked, listed)) = answer {
                        controller.pods_listed(&node, asked, listed, Instant::now());
                    }
                    "watch"
                }
                received = bus.receive() => {
                    self.receive(&mut controller, received.context("the NATS client has closed")?);
                    "bus"
                }
                Some(scrape) = scrapes.recv() => {
                    scrape.send(controller.figures()).ok();
                    continue;
                }
                _ = tick.tick() => "timer",
                () = std::future::ready(()), if is_busy => "timer",
            };
            // Heartbeats must not queue behind work, or their nodes would seem silent.
            while let Some(Some(received)) = unconstrained(bus.receive()).now_or_never() {
                self.receive(&mut controller, received);
            }
            controller.crds = *crds.borrow();
            let start = Instant::now();
            let output = controller.step(start);
            self.metrics.reconciled(cause, start.elapsed());
            if !election.is_leading() {
                return Ok(());
            }
            for (node, envelope) in output.messages {
                self.metrics.messages.count("sent");
                bus.send(&node, envelope);
            }
            pods.submit(output.pod_queries, output.pod_deletions);
            writer.evict(output.evictions);
            writer.submit(output.writes, output.events);
            is_busy = output.is_busy;
            if is_busy {
                yield_now().await;
            }
        }
    }

    fn count(&self, outcome: &Outcome) {
        self.writes.count(match outcome {
            Outcome::Overtaken => "done",
            Outcome::Unchanged | Outcome::Refused(_) => "refused",
            Outcome::Unknown(_) => "unknown",
        });
    }

    fn receive(&self, controller: &mut Controller, received: Received<Up>) {
        match received {
            Received::Message(node, envelope) => {
                self.metrics.messages.count("received");
                if let Err(dropped) = controller.receive(&node, envelope, Instant::now()) {
                    self.metrics.dropped.count(dropped.reason());
                }
            }
            Received::Dropped(why) => {
                tracing::debug!("dropped a message: {why}");
                self.metrics.dropped.count(why.reason());
            }
            Received::Link(is_up) => controller.bus_changed(is_up, Instant::now()),
        }
    }
}
