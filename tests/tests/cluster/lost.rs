//! `onLost`.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use keelstone_api::{FORGOTTEN_ANNOTATION, LocalVolume};
use keelstone_tests::{Cluster, class, pod};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_lost_volume_takes_its_claim_and_pod_along_only_once_it_is_forgotten() -> Result<()> {
    let c = Cluster::shared().await?;
    let class = c.create(class(&c.unique("disposable"), &[("onLost", "DeleteClaim")])).await?;
    let (volume, _) = start_filled(&c, "data", &class, "32Mi", "node-1").await?;
    stop_pod(&c, "data", &volume).await?;
    c.node("node-1").sh(r#"rm -r "${1%/*}""#, &[&image(&c, &volume).await?]).await?;
    c.create(pod("data").mount("data", "/data")).await?;
    c.wait_json::<LocalVolume>(&volume, "to be lost", |it: &Value| condition(it, "Lost")["status"] == "True").await?;
    assert!(c.get::<PersistentVolumeClaim>("data").await?.metadata.deletion_timestamp.is_none());

    c.patch::<LocalVolume>(&volume, json!({"metadata": {"annotations": {FORGOTTEN_ANNOTATION: "true"}}})).await?;
    c.gone::<Pod>("data").await?;
    c.gone::<PersistentVolumeClaim>("data").await?;
    c.finish().await
}
