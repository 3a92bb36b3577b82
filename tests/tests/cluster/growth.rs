//! Growing volumes, by a claim's request and by a ResizePolicy.

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::LocalVolume;
use keelstone_tests::{Cluster, claim, pod};
use serde_json::{Value, json};

use crate::support::*;

async fn resize_status(c: &Cluster, claim: &str, state: &str, kind: &str) -> Result<Value> {
    let shows = |it: &Value| {
        it["status"]["allocatedResourceStatuses"]["storage"] == state && condition(it, kind)["status"] == "True"
    };
    c.wait_json::<PersistentVolumeClaim>(claim, &format!("to show {state} and {kind}"), shows).await
}

#[tokio::test]
async fn a_filesystem_and_a_block_volume_grow_in_use_and_never_shrink() -> Result<()> {
    let c = Cluster::shared().await?;
    let class = xfs_class(&c).await?;
    c.create(claim("data", "300Mi").class(&class).on("node-2")).await?;
    c.create(claim("raw", "16Mi").class(&class).block().on("node-2")).await?;
    let volume = c.bound("data").await?;
    resize(&c, "data", "320Mi").await?;
    let waiting = resize_status(&c, "data", "NodeResizePending", "FileSystemResizePending").await?;
    assert_eq!(waiting["status"]["capacity"]["storage"], "300Mi");
    c.running(&c.create(pod("app").mount("data", "/data").device("raw", "/dev/raw")).await?).await?;
    grown(&c, "app", "data", "320Mi").await?;
    let (sums, before) = (fill(&c, "app").await?, filesystem_bytes(&c, "app", "/data").await?);
    c.in_pod("app").sh("printf start | dd of=/dev/raw conv=fsync status=none", &[]).await?;

    // More than the pool has can be taken back by asking for less.
    resize(&c, "data", "11Gi").await?;
    let stuck = resize_status(&c, "data", "ControllerResizeInProgress", "ControllerResizeError").await?;
    assert!(text(&condition(&stuck, "ControllerResizeError")["message"])?.contains("it stays at 320Mi"), "{stuck}");
    resize(&c, "data", "517Mi").await?;
    resize(&c, "raw", "30Mi").await?;
    grown(&c, "app", "data", "520Mi").await?;
    grown(&c, "app", "raw", "32Mi").await?;
    assert_eq!(filesystem_bytes(&c, "app", "/data").await?, before + 200 * MIB);
    let raw = c.in_pod("app").sh("head -c5 /dev/raw; echo; wc -c </dev/raw", &[]).await?;
    assert_eq!(raw, format!("start\n{}", 32 * MIB));

    assert!(format!("{:#}", resize(&c, "data", "400Mi").await.unwrap_err()).contains("can not be less than"));
    c.patch::<LocalVolume>(&volume, json!({"spec": {"requiredCapacityBytes": 400 * MIB}})).await?;
    c.event::<PersistentVolumeClaim>("data", &["InvalidSpec", "a volume cannot shrink"]).await?;
    let refused = reason::<LocalVolume>(&c, &volume, "Accepted", "InvalidSpec").await?;
    assert_eq!(refused["status"]["allocatedCapacityBytes"], 520 * MIB);
    assert_intact(&c, "app", &sums).await?;
    c.finish().await
}

#[tokio::test]
async fn a_resize_policy_grows_a_volume_that_is_short_of_bytes_or_inodes_up_to_its_cap() -> Result<()> {
    let c = Cluster::shared().await?;
    let (class, names) = (xfs_class(&c).await?, ["bytes", "inodes"]);
    let policy = json!({
        "resizeThreshold": 25, "warningThreshold": 10, "nodePoolUsageLimit": 100, "maxCapacityBytes": 400 * MIB,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": c.namespace}},
    });
    c.create(resource("ResizePolicy", &c.unique("policy"), policy)).await?;
    for name in names {
        c.create(claim(name, "300Mi").class(&class)).await?;
    }
    c.running(&c.create(pod("app").mount("bytes", "/bytes").mount("inodes", "/inodes").on("node-3")).await?).await?;
    let before = filesystem_bytes(&c, "app", "/bytes").await?;
    let work = r#"busybox fallocate -l 150M /bytes/large
        cd /inodes; seq $(($(df --output=itotal . | tail -n1) * 28 / 100)) | xargs touch"#;
    c.in_pod("app").sh(work, &[]).await?;
    for name in names {
        c.event::<PersistentVolumeClaim>(name, &["Normal ResizePolicy", &format!("of its {name} are in use")]).await?;
        grown(&c, "app", name, "400Mi").await?;
        assert_eq!(filesystem_bytes(&c, "app", &format!("/{name}")).await?, before + 100 * MIB);
    }
    c.event::<PersistentVolumeClaim>("bytes", &["ResizePolicyBlocked", "maxCapacityBytes"]).await?;
    c.finish().await
}
