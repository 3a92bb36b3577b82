//! The cluster's id, which is written on its disks. It is made once and kept in a Secret.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use keelstone_model::Uuid;
use kube::api::PostParams;
use kube::{Api, Client};

const SECRET: &str = "keelstone-cluster";
const KEY: &str = "cluster-id";
const RETRY: Duration = Duration::from_secs(2);

/// Waits for the API server for as long as it takes.
pub(super) async fn cluster_id(client: &Client, namespace: &str) -> anyhow::Result<Uuid> {
    let secrets = Api::namespaced(client.clone(), namespace);
    let secret = loop {
        match get_or_create(&secrets).await {
            Ok(secret) => break secret,
            Err(error) => tracing::warn!("cannot get or make the Secret {namespace}/{SECRET}: {error}"),
        }
        tokio::time::sleep(RETRY).await;
    };
    let stored = secret.data.unwrap_or_default().remove(KEY).unwrap_or_default();
    Uuid::try_parse_ascii(stored.0.trim_ascii())
        .with_context(|| format!("{KEY} in the Secret {namespace}/{SECRET} is not a UUID"))
}

async fn get_or_create(secrets: &Api<Secret>) -> kube::Result<Secret> {
    if let Some(secret) = secrets.get_opt(SECRET).await? {
        return Ok(secret);
    }
    let mut secret =
        Secret { string_data: Some([(KEY.into(), Uuid::new_v4().to_string())].into()), ..Secret::default() };
    secret.metadata.name = Some(SECRET.into());
    secrets.create(&PostParams::default(), &secret).await
}
