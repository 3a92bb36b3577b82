//! `/metrics`, `/healthz` and `/readyz`, and a client for the last.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::Monitor;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROBE_SECONDS: u64 = 5;

/// Serves in the background. That shares the main loop's thread, so any answer shows that the loop is not stuck.
pub(crate) async fn serve(address: SocketAddr, monitor: Monitor) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot serve metrics on {address}"))?;
    let routes = axum::Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes.with_state(monitor)).into_future());
    Ok(())
}

async fn metrics(State(monitor): State<Monitor>) -> Result<impl IntoResponse, StatusCode> {
    let text = monitor.metrics.scrape(&monitor.health).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

async fn readiness(State(monitor): State<Monitor>) -> (StatusCode, String) {
    match monitor.health.problem() {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

/// Kubelet hides the body of an HTTP probe, but puts what a command prints in the pod's events.
pub(crate) fn probe(address: SocketAddr) -> anyhow::Result<()> {
    let answer = minreq::get(format!("http://{address}/readyz")).with_timeout(PROBE_SECONDS).send();
    let answer = answer.with_context(|| format!("it does not answer on {address}"))?;
    ensure!(answer.status_code == StatusCode::OK, "{}", answer.as_str()?.trim_end());
    Ok(())
}
