//! Connects the controller to Kubernetes, the bus and the clock.
//!
//! Every replica checks logins and answers "mark stale", and one leads.

mod election;
mod kubernetes;
mod leader;
mod options;
mod petitions;
mod pods;
mod security;
mod seen;
mod uninstall;
mod watches;
mod writer;

use std::time::Duration;

use anyhow::Context;
use election::Election;
use keelstone_model::Uuid;
use keelstone_proto::bus::{Link, Login, Trust};
use keelstone_telemetry::{Check, Monitor};
use kube::Client;
use leader::Leader;
pub use options::Options;
use prometheus_client::metrics::gauge::Gauge;
use security::{Callout, Keys, Tokens};
use tokio::sync::watch;

use crate::{CrdLook, FailoverSettings, Settings};

/// Runs until SIGTERM or SIGINT. It may stop at any point, so all that is left to do then is to hand over.
pub async fn run(options: Options, monitor: Monitor) -> anyhow::Result<()> {
    let terminated = keelstone_telemetry::terminated()?;
    if options.guard {
        terminated.await;
        return Ok(());
    }
    let client = Client::try_default().await.context("cannot find the Kubernetes API; set KUBECONFIG")?;
    let name = options.replica_name.clone().unwrap_or_else(|| Uuid::new_v4().to_string());
    let election = Election::new(&client, &options.namespace, name);
    let result = tokio::select! {
        () = terminated => Ok(()),
        result = uninstall::run(&client, &options.namespace, &election), if options.uninstall => result,
        result = serve(&options, &client, &election, &monitor), if !options.uninstall => result,
    };
    election.resign().await;
    result
}

async fn serve(options: &Options, client: &Client, election: &Election, monitor: &Monitor) -> anyhow::Result<()> {
    let (Monitor { health, metrics }, namespace) = (monitor, &options.namespace);
    let leads = metrics.register("controller_leader", "Whether this replica leads", <Gauge>::default());
    let keys = health.insist(async || Keys::load(client, namespace).await).await;
    let expiry = health.insist(async || keys.share(client, namespace, &options.nats_url).await).await;
    let expiry_help = "When the certificate in the Secret keelstone-nats expires";
    metrics
        .register("bus_certificate_expiry_timestamp_seconds", expiry_help, <Gauge>::default())
        .set(expiry.unix_timestamp());

    let trust = options.nats_ca.clone().map_or_else(|| Trust::Pem(keys.authority().into()), Trust::File);
    let link =
        Link::open(&options.nats_url, "keelstone-controller", Login::Key(keys.controller.seed()?), trust).await?;
    let tokens = Tokens::new(client, namespace, &options.agent_service_account);
    let callout = Callout::new(link.client(), &keys.callout, tokens, metrics);
    health.follow(Check::Bus, link.problem());
    health.expect(Check::Kubernetes, "it is checking the CRDs");
    health.report(Check::Start, None);
    tracing::info!("serving cluster {}", keys.cluster);

    let (cluster, usage_writes_per_second) = (keys.cluster, options.usage_writes_per_second);
    let failover =
        FailoverSettings { after: Duration::from_secs(options.failover_after), guard_pod: options.guard_pod.clone() };
    let (namespace, key) = (namespace.clone(), keys.mirror);
    let settings = Settings { cluster, namespace, usage_writes_per_second, failover, seed: Uuid::nil(), key };
    let leader = Leader::new(client, &link, settings, monitor);
    let (fit, crds_fit) = watch::channel(None);
    tokio::select! {
        result = callout.serve(election) => result,
        result = petitions::serve(client, &link, &keys.mirror) => result,
        result = take_turns(election, &leader, crds_fit, &link, &leads) => result,
        never = kubernetes::watch_crds(client, health, fit) => never,
    }
}

/// Stands for election whenever this replica could do the job.
async fn take_turns(
    election: &Election,
    leader: &Leader<'_>,
    mut crds_fit: watch::Receiver<Option<CrdLook>>,
    link: &Link,
    leads: &Gauge,
) -> anyhow::Result<()> {
    loop {
        crds_fit.wait_for(Option::is_some).await?;
        link.problem().wait_for(Option::is_none).await?;
        let looks = crds_fit.clone();
        let turn = async {
            let lease = election.win().await;
            tracing::info!("leading");
            leads.set(1);
            tokio::select! {
                why = election.hold(lease) => anyhow::Ok(why),
                result = leader.lead(election, looks) => result.map(|()| "the Lease was not renewed in time"),
            }
        };
        let why = tokio::select! {
            why = turn => why?,
            _ = crds_fit.wait_for(Option::is_none) => "the CRDs do not fit this release",
            () = link.lost() => "NATS is out of reach",
        };
        leader.stand_down();
        if leads.set(0) == 1 {
            tracing::warn!("no longer leading: {why}");
        }
        election.resign().await;
    }
}
