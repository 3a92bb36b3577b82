//! The Prometheus endpoint.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::http::{StatusCode, header};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Default)]
pub struct Metrics {
    dropped: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    /// `reason` is static so that the label's values stay bounded.
    pub fn count_dropped(&self, reason: &'static str) {
        self.dropped.get_or_create(&[("reason", reason)]).inc();
    }

    /// Serves `/metrics` in the background.
    pub async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let mut registry = Registry::with_prefix("keelstone");
        registry.register("bus_dropped", "Bus messages that were dropped", self.dropped.clone());
        let registry = Arc::new(registry);
        let scrape = move || async move {
            let mut text = String::new();
            let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            encoded.map(|()| ([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
        };
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot serve metrics on {address}"))?;
        let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}
