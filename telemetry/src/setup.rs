//! Starting and stopping a program's logs and trace export.

use std::io::IsTerminal;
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
use tracing_subscriber::{EnvFilter, fmt};

/// Runs a program's work with logs and traces around it, and turns its failure into one line.
pub fn run(service: &'static str, work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let run = || {
        // One thread is enough for a state machine; what blocks has threads of its own.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            let telemetry = Telemetry::start(service)?;
            let result = work.await;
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
    fn start(service: &'static str) -> anyhow::Result<Self> {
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
        let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,keelstone=info"));
        let logs = fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
        tracing_subscriber::registry().with(spans).with(logs.with_target(false).with_filter(level)).try_init()?;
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
