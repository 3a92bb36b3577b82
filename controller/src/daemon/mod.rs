//! Connects the controller to Kubernetes, the bus and the clock.

mod identity;
mod watches;
mod writer;

use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use keelstone_model::{Up, Uuid};
use keelstone_proto::bus::{Bus, Received};
use keelstone_telemetry::Metrics;

use crate::{Controller, Settings};

const TICK: Duration = Duration::from_millis(100);

/// Turns claims into Keelstone volumes. It reaches Kubernetes as a pod does, or through KUBECONFIG.
#[derive(Debug, clap::Parser)]
#[command(name = "keelstone-controller", version)]
pub struct Options {
    /// The NATS server
    #[arg(long, env = "NATS_URL")]
    pub nats_url: String,

    /// Holds the cluster's Secret and the capacity objects
    #[arg(long, env = "POD_NAMESPACE", default_value = "keelstone")]
    pub namespace: String,

    /// The most status writes a second that changes of usage may cause
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub usage_writes_per_second: u32,

    /// Where to serve /metrics [default: nowhere]
    #[arg(long)]
    pub metrics_address: Option<SocketAddr>,
}

/// Runs until SIGTERM or SIGINT. It may stop at any point, so there is nothing to finish.
pub async fn run(options: Options) -> anyhow::Result<()> {
    tokio::select! {
        () = keelstone_telemetry::terminated()? => Ok(()),
        result = serve(options) => result,
    }
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let metrics = Metrics::default();
    if let Some(address) = options.metrics_address {
        metrics.serve(address).await?;
    }
    let client = kube::Client::try_default().await.context("cannot find the Kubernetes API; set KUBECONFIG")?;
    let namespace = options.namespace.trim().to_owned();
    let cluster = identity::cluster_id(&client, &namespace).await?;
    let mut changes = pin!(watches::all(&client, &namespace));
    let mut bus = Bus::for_controller(&options.nats_url).await.map_err(|error| anyhow!("--nats-url: {error}"))?;
    let mut writer = writer::Writer::new(client);
    let settings =
        Settings { cluster, namespace, usage_writes_per_second: options.usage_writes_per_second, seed: Uuid::new_v4() };
    let mut controller = Controller::new(settings, Instant::now(), Timestamp::now());
    tracing::info!("serving cluster {cluster}");

    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(change) = changes.next() => controller.observe(change, Instant::now()),
            Some(answer) = writer.answer() => if let Some((id, key, outcome)) = answer {
                controller.written(id, &key, outcome, Instant::now());
            },
            received = bus.receive() => receive(&mut controller, received.context("the NATS client has closed")?, &metrics),
            _ = tick.tick() => {}
        }
        let output = controller.step(Instant::now());
        output.messages.into_iter().for_each(|(node, envelope)| bus.send(&node, envelope));
        writer.submit(output.writes, output.events);
    }
}

fn receive(controller: &mut Controller, received: Received<Up>, metrics: &Metrics) {
    match received {
        Received::Message(node, envelope) => {
            if let Err(dropped) = controller.receive(&node, envelope, Instant::now()) {
                metrics.count_dropped(dropped.reason());
            }
        }
        Received::Dropped(why) => {
            tracing::debug!("dropped a message: {why}");
            metrics.count_dropped(why.reason());
        }
        Received::Link(is_up) => controller.bus_changed(is_up, Instant::now()),
    }
}
