//! The `keelstone` program against the dev cluster.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_tests::{Cluster, NODES, PATIENCE, claim, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// Other tests have problems of their own, so this checks only that the exit status agrees with the list.
async fn summary() -> Result<Value> {
    let output = keelstone(&["status", "-o", "json"]).await?;
    let summary: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    assert_eq!(output.status.code(), Some((summary["problems"] != json!([])).into()), "{summary}");
    Ok(summary)
}

#[tokio::test]
async fn status_shows_the_leader_the_nodes_and_a_refused_claim() -> Result<()> {
    let c = Cluster::shared().await?;
    c.create(claim("data", "32Mi").on("node-2")).await?;
    c.create(claim("shared", "32Mi").access_mode("ReadWriteMany").on("node-1")).await?;
    c.bound("data").await?;
    let refusal = c.event::<PersistentVolumeClaim>("shared", &["ProvisioningFailed"]).await?;
    let (name, message) = (format!("{}/shared", c.namespace), refusal.split_once(": ").map(|(_, message)| message));
    let kind = "PersistentVolumeClaim";
    let expected =
        json!({"kind": kind, "name": name, "claim": name, "reason": "ProvisioningFailed", "message": message});

    let summary = eventually("the status to agree with the cluster", PATIENCE, async || {
        let (summary, free) = (summary().await?, c.free_bytes("node-2").await?);
        let mut ours = summary["problems"].as_array().cloned().unwrap_or_default();
        ours.retain(|it| it["claim"].as_str().is_some_and(|claim| claim.starts_with(&c.namespace)));
        ensure!(json!(ours) == json!([expected]) && summary["volumes"]["Ready"].is_u64(), "{summary}");
        let pools = summary["nodes"][1]["pools"].as_array().cloned().unwrap_or_default();
        ensure!(free < POOL && pools.iter().any(|pool| pool["freeBytes"] == free), "{summary}");
        Ok(summary)
    })
    .await?;
    assert_eq!(summary["leader"]["fresh"], true);
    for (index, name) in NODES.iter().enumerate() {
        let node = &summary["nodes"][index];
        assert_eq!(json!([node["name"], node["state"]]), json!([name, "Ready"]));
    }
    assert!(!summary["problems"].to_string().contains("CustomResourceDefinition"), "{summary}");

    let elsewhere = String::from_utf8(keelstone(&["status", "-n", "default"]).await?.stdout)?;
    assert!(elsewhere.contains("not in namespace default") && elsewhere.contains("\nnode-3  Ready"), "{elsewhere}");
    c.finish().await
}
