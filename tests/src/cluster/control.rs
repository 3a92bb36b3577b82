//! The controllers and the bus.

use anyhow::{Context, Result};
use async_nats::ConnectOptions;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelstone_api::LEASE;
use kube::{Api, Client};

use super::Cluster;
use crate::metrics::Metrics;
use crate::service::{CONTROLLERS, NATS_SERVERS, Service};
use crate::target_path;

/// Where Keelstone is installed.
pub const NAMESPACE: &str = "keelstone";
pub const CONTROLLER_PORTS: [u16; 2] = [19809, 19810];
pub const NATS_PORTS: [u16; 2] = [14222, 14223];

pub(super) async fn leader_index(client: &Client) -> Result<usize> {
    let lease = Api::<Lease>::namespaced(client.clone(), NAMESPACE).get(LEASE).await?;
    let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
    CONTROLLERS.iter().position(|name| *name == holder).context("nobody holds the Lease")
}

impl Cluster {
    /// Both replicas.
    pub fn controller(&self) -> Service {
        Service::replicas(&CONTROLLERS)
    }

    /// Both servers.
    pub fn nats(&self) -> Service {
        Service::replicas(&NATS_SERVERS)
    }

    /// The index in [`CONTROLLERS`] of the Lease's holder.
    pub async fn leader(&self) -> Result<usize> {
        leader_index(&self.client).await
    }

    /// The leader's.
    pub async fn controller_metrics(&self) -> Result<Metrics> {
        Metrics::scrape(CONTROLLER_PORTS[self.leader().await?]).await
    }

    /// Logs in as the controllers do, with the right to every subject.
    pub async fn nats_client(&self) -> Result<async_nats::Client> {
        let secret = Api::<Secret>::namespaced(self.client.clone(), NAMESPACE).get("keelstone-cluster").await?;
        let seed = secret.data.unwrap_or_default().remove("controller.seed").context("the Secret has no key")?;
        self.connect_to_nats(0, ConnectOptions::with_nkey(String::from_utf8(seed.0)?)).await
    }

    /// Connects once to one server, over TLS.
    pub async fn connect_to_nats(&self, server: usize, options: ConnectOptions) -> Result<async_nats::Client> {
        let map = Api::<ConfigMap>::namespaced(self.client.clone(), NAMESPACE).get("keelstone-bus-ca").await?;
        let authority = map.data.unwrap_or_default().remove("ca.crt").context("the ConfigMap has no certificate")?;
        let (file, path) = (tempfile::NamedTempFile::new_in(target_path("dev"))?, target_path("dev/bus-ca.crt"));
        std::fs::write(&file, authority)?;
        file.persist(&path)?;
        Ok(options.add_root_certificates(path).connect(format!("tls://localhost:{}", NATS_PORTS[server])).await?)
    }
}
