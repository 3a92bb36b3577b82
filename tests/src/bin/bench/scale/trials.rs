//! What is measured at each size.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use keelstone_api::{LEASE, LocalVolume};
use keelstone_tests::cluster::NAMESPACE;
use keelstone_tests::service::Service;
use keelstone_tests::{PATIENCE, claim, eventually};
use kube::api::ListParams;
use kube::core::Request;
use kube::{Api, Resource};
use serde::Serialize;
use tokio::time::{interval, sleep};

use super::controller;
use super::estate::{Estate, IMMEDIATE, WAITING};
use crate::audit::Mark;

const CONTROL_PLANE: &str = "guests-control-plane";
/// They take longer than the API server's collecting of garbage and the binder's rounds do.
const SINGLES: usize = 101;
/// So that each claim finds the last one's writes done.
const PAUSE_AFTER_CLAIM: Duration = Duration::from_millis(150);
const MINUTE: Duration = Duration::from_secs(60);
/// As often as agents measure.
const USAGE_CHANGES_EVERY: Duration = Duration::from_secs(3);

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// In milliseconds.
#[derive(Debug, Default, Serialize)]
pub struct Provisioning {
    pub scheduled: Vec<f64>,
    pub immediate: Vec<f64>,
    /// The first step of both, in which Keelstone has no part.
    pub claim_stored: Vec<f64>,
}

pub struct UsageWrites {
    pub per_second: f64,
    pub volumes_written: usize,
    /// Those that were still waiting when another was written a second time.
    pub starved: usize,
}

impl Estate<'_> {
    pub async fn settle(&self) -> Result<()> {
        let is_quiet = Mark::now(CONTROL_PLANE).await?.quiet_for(Duration::from_secs(6), 10 * MINUTE).await?;
        ensure!(is_quiet, "the controller does not stop writing");
        Ok(())
    }

    /// Returns the claim's name. With no node, the controller weighs them all.
    async fn probe(&self, node: Option<&str>) -> Result<String> {
        let name = format!("probe-{:08x}", fastrand::u32(..));
        let claim = claim(&name, "4Mi");
        self.submit(node.map_or(claim.clone().class(IMMEDIATE), |node| claim.class(WAITING).on(node))).await?;
        Ok(name)
    }

    /// From a claim's creation to its PV, with a node selected and with none, in turns.
    pub async fn provisioning(&self) -> Result<Provisioning> {
        let mut times = Provisioning::default();
        for member in self.swarm.members.iter().cycle().take(SINGLES) {
            for (node, samples) in [(Some(member.name.as_str()), &mut times.scheduled), (None, &mut times.immediate)] {
                let start = Instant::now();
                let name = self.probe(node).await?;
                times.claim_stored.push(milliseconds(start.elapsed()));
                samples.push(milliseconds(self.provided.last_of(&[name]).await? - start));
                sleep(PAUSE_AFTER_CLAIM).await;
            }
        }
        Ok(times)
    }

    /// All LocalVolumes in one request, read and not parsed.
    pub async fn list(&self) -> Result<f64> {
        let (request, start) = (Request::new(LocalVolume::url_path(&(), None)), Instant::now());
        self.c.client.request_text(request.list(&ListParams::default())?).await?;
        Ok(milliseconds(start.elapsed()))
    }

    /// From a new leader's taking the Lease to the PV of a claim that was waiting. Nothing is placed until every agent
    /// has been read, and the claim's steps queue behind the first look at every object.
    pub async fn takeover(&self) -> Result<f64> {
        controller::service().stop().await?;
        let name = self.probe(Some(&self.swarm.members[0].name)).await?;
        controller::service().start().await?;
        let provided = self.provided.last_of(&[name]).await?;
        let lease = Api::<Lease>::namespaced(self.c.client.clone(), NAMESPACE).get(LEASE).await?;
        let acquired = lease.spec.and_then(|spec| spec.acquire_time).context("the Lease has no time")?;
        Ok(milliseconds(Duration::try_from(Timestamp::now().duration_since(acquired.0))? - provided.elapsed()))
    }

    pub async fn idle_writes(&self) -> Result<usize> {
        let mark = Mark::now(CONTROL_PLANE).await?;
        sleep(MINUTE).await;
        Ok(mark.entries_since().await?.len())
    }

    /// Every agent has news that the outage loses. From NATS's start until each has been asked for its reports, and a
    /// claim that is made then has its PV.
    pub async fn bus_restart(&self) -> Result<f64> {
        let (nats, members) = (Service::new("guests-nats"), &self.swarm.members);
        nats.kill().await?;
        let used = 1_000_000 + members.len() as u64;
        self.firsts().try_for_each(|volume| volume.on.set_usage(&volume.name, used))?;
        let have_measured = async || members.iter().all(|it| it.reports_usage(used)).then_some(()).context("not all");
        eventually("the agents to measure", PATIENCE, have_measured).await?;
        let before: Vec<u32> = members.iter().map(|member| member.resyncs()).collect();
        nats.start().await?;
        let start = Instant::now();
        while members.iter().zip(&before).any(|(member, &before)| member.resyncs() == before) {
            ensure!(start.elapsed() < PATIENCE, "some agents are never asked for their reports");
            sleep(Duration::from_millis(10)).await;
        }
        let name = self.probe(Some(&members[0].name)).await?;
        Ok(milliseconds(self.provided.last_of(&[name]).await? - start))
    }

    /// Every volume's usage changes by more than 1% at each measurement.
    pub async fn changing_usage(&self, period: Duration) -> Result<UsageWrites> {
        let start = Instant::now();
        let (mark, mut tick, mut used) = (Mark::now(CONTROL_PLANE).await?, interval(USAGE_CHANGES_EVERY), 10_000);
        while start.elapsed() < period {
            used += used / 20;
            for volume in &self.volumes {
                volume.on.set_usage(&volume.name, used)?;
            }
            tick.tick().await;
        }
        let (writes, mut written) = (mark.entries_since().await?, BTreeSet::new());
        let has_repeat = writes.iter().any(|write| !written.insert(&write.name));
        ensure!(!written.is_empty(), "no usage was written");
        Ok(UsageWrites {
            // The budget keeps an unspent second.
            per_second: writes.len() as f64 / (start.elapsed().as_secs_f64() + 1.0),
            volumes_written: written.len(),
            starved: self.volumes.iter().filter(|volume| has_repeat && !written.contains(&volume.name)).count(),
        })
    }
}
