//! I/O limits, from a class and from a VolumeAttributesClass.

use std::ops::Range;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_tests::manifest::DRIVER;
use keelstone_tests::{Cluster, PATIENCE, claim, class, eventually, pod};
use serde_json::{Value, json};

/// A busy machine can slow one attempt, and on cgroup v1 a new container is limited only after a moment.
async fn writing_takes(c: &Cluster, count: &str, size: &str, milliseconds: Range<u64>) -> Result<()> {
    let script = r#"start=${EPOCHREALTIME/./}
        dd if=/dev/zero of=/dev/raw count="$1" bs="$2" oflag=direct status=none
        echo $(((${EPOCHREALTIME/./} - start) / 1000))"#;
    eventually(&format!("{count} writes of {size} to take {milliseconds:?} ms"), PATIENCE, async || {
        let took = c.in_pod("app").sh(script, &[count, size]).await?.parse()?;
        ensure!(milliseconds.contains(&took), "they took {took}");
        Ok(())
    })
    .await
}

async fn switch_to(c: &Cluster, name: &str, parameters: Value) -> Result<String> {
    let attributes = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttributesClass", "metadata": {"name": c.unique(name)},
        "driverName": DRIVER, "parameters": parameters,
    });
    let name = c.create(attributes).await?;
    c.patch::<PersistentVolumeClaim>("raw", json!({"spec": {"volumeAttributesClassName": name}})).await.map(|_| name)
}

#[tokio::test]
async fn a_class_limits_io_and_an_attributes_class_changes_that_in_use() -> Result<()> {
    let c = Cluster::shared().await?;
    let class = c.create(class(&c.unique("slow"), &[("provision-iops-on-creation", "20")])).await?;
    c.create(claim("raw", "16Mi").class(&class).block()).await?;
    c.running(&c.create(pod("app").device("raw", "/dev/raw")).await?).await?;
    writing_takes(&c, "60", "4K", 2500..3500).await?;

    switch_to(&c, "typo", json!({"iops": "many"})).await?;
    c.event::<PersistentVolumeClaim>("raw", &["VolumeModifyFailed", "\"many\" is not a count"]).await?;
    let is_refused = |it: &Value| it["status"]["modifyVolumeStatus"]["status"] == "Infeasible";
    c.wait_json::<PersistentVolumeClaim>("raw", "to show the refusal", is_refused).await?;

    let narrow = switch_to(&c, "narrow", json!({"throughput": "1Mi"})).await?;
    let is_current = |it: &Value| it["status"]["currentVolumeAttributesClassName"] == narrow;
    let status = &c.wait_json::<PersistentVolumeClaim>("raw", "to have the new class", is_current).await?["status"];
    assert!(status["modifyVolumeStatus"].is_null() && status["conditions"].is_null(), "{status}");
    writing_takes(&c, "60", "4K", 0..1500).await?;
    writing_takes(&c, "48", "64K", 2500..3500).await?;
    c.finish().await
}
