//! Starting and stopping a program's logs, trace export and endpoints.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::logs::{self, LogFormat};
use crate::{Health, Metrics, endpoints};

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, env = "METRICS_ADDRESS", value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,

    /// How to write log lines
    #[arg(long, env = "LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,

    /// Only ask the program at --metrics-address whether it is ready; if it is not, print why and fail
    #[arg(long, requires = "metrics_address")]
    probe: bool,
}

/// What a program tells those who watch it.
#[derive(Clone)]
pub struct Monitor {
    pub health: Health,
    pub metrics: Metrics,
}

/// Runs a program's work with logs, traces and endpoints around it, and turns its failure into one line.
pub fn run(service: &'static str, options: Options, work: impl AsyncFnOnce(Monitor) -> anyhow::Result<()>) -> ExitCode {
    let run = || {
        if let Some(address) = options.metrics_address.filter(|_| options.probe) {
            return endpoints::probe(address);
        }
        // One thread is enough for a state machine; what blocks has threads of its own.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            let telemetry = Telemetry::start(service, options.log_format)?;
            let monitor = Monitor { health: Health::default(), metrics: Metrics::new(service) };
            if let Some(address) = options.metrics_address {
                endpoints::serve(address, monitor.clone()).await?;
            }
            let result = work(monitor).await;
            telemetry.stop().await;
            result
        });
        // A thread that is stuck on a device must not hold up the exit.
        runtime.shutdown_background();
        result
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{service}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

struct Telemetry(SdkTracerProvider);

impl Telemetry {
    /// Logs to standard error, and exports spans if the standard `OTEL_*` variables name a collector.
    fn start(service: &'static str, format: LogFormat) -> anyhow::Result<Self> {
        let is_set = |name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name(service);
        }
        let mut provider = SdkTracerProvider::builder().with_resource(resource.build());
        if is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            let exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic().build();
            // Batches go out on their own thread and are dropped when its queue is full.
            provider = provider.with_batch_exporter(exporter.context("cannot set up the OTLP export")?);
        }
        let provider = provider.build();

        let spans = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(service))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target("keelstone", Level::INFO));
        tracing_subscriber::registry().with(spans).with(logs::layer(format)).try_init()?;
        Ok(Self(provider))
    }

    /// Sends the last spans, without letting a dead collector hold up the exit.
    async fn stop(self) {
        let flush = move || self.0.shutdown_with_timeout(Duration::from_secs(1));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}

/// Starts listening for SIGTERM and SIGINT. The future ends at the first of them.
pub fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
