//! `retainFor`, and bringing a deleted claim back.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelstone_api::{DELETE_AFTER_ANNOTATION, LocalVolume};
use keelstone_tests::{Cluster, class};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_deleted_claim_comes_back_with_its_data_until_its_time_is_up() -> Result<()> {
    let c = Cluster::shared().await?;
    let class = c.create(class(&c.unique("kept"), &[("retainFor", "1h")])).await?;
    let (volume, sums) = start_filled(&c, "data", &class, "32Mi", "node-3").await?;
    let has_date = |it: &Value| it["metadata"]["annotations"][DELETE_AFTER_ANNOTATION].is_string();
    let discard = async || {
        c.remove::<Pod>("data").await?;
        c.remove::<PersistentVolumeClaim>("data").await?;
        c.wait_json::<PersistentVolume>(&volume, "to be in the recycle bin", has_date).await
    };
    let undelete = async || keelstone(&["undelete", "pvc/data", "-n", &c.namespace]).await;

    discard().await?;
    let output = undelete().await?;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(c.bound("data").await?, volume);
    c.wait_json::<PersistentVolume>(&volume, "to lose its date", |it| !has_date(it)).await?;
    start_pod(&c, "data", "node-3").await?;
    assert_intact(&c, "data", &sums).await?;

    discard().await?;
    let past = json!({"metadata": {"annotations": {DELETE_AFTER_ANNOTATION: "2020-01-01T00:00:00Z"}}});
    c.patch::<PersistentVolume>(&volume, past).await?;
    c.gone::<LocalVolume>(&volume).await?;
    c.gone::<PersistentVolume>(&volume).await?;
    assert!(holders(&c, &volume).await?.is_empty());
    assert!(!undelete().await?.status.success());
    c.finish().await
}
