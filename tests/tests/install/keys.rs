//! Replacing the bus's keys, with the commands of `docs/security.md` as they stand there.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::LocalVolume;
use keelstone_tests::{Cluster, PATIENCE, claim, eventually};
use serde_json::Value;

use crate::release::Release;
use crate::workloads::{NODE, Workloads};

const MANUAL: &str = include_str!("../../../docs/security.md");

fn recipe() -> Option<&'static str> {
    let (_, section) = MANUAL.split_once("### Replacing the keys")?;
    Some(section.split_once("```sh")?.1.split_once("```")?.0)
}

async fn keys(release: &Release) -> Result<Value> {
    let secret = release.kubectl.run(&["get", "secret", "keelstone-cluster", "--output=jsonpath={.data}"]).await?;
    Ok(serde_json::from_str(&secret)?)
}

pub async fn replace(c: &Cluster, release: &Release, volumes: &Workloads) -> Result<()> {
    let before = keys(release).await?;
    release.packages.run(&["bash", "-ec", recipe().context("the manual has no such commands")?]).await?;
    let after = keys(release).await?;
    assert_eq!(after["cluster-id"], before["cluster-id"]);
    for key in ["ca.crt", "ca.key", "callout.seed", "controller.seed"] {
        assert!(after[key].is_string() && after[key] != before[key], "{key} was not replaced");
    }

    c.create(claim("after-new-keys", "16Mi").on(NODE)).await?;
    // The kubelet alone may take most of one wait to deliver the new authority.
    let volume =
        eventually("a claim under the new keys", 2 * PATIENCE, async || c.bound("after-new-keys").await).await?;
    release.settled().await?;
    c.remove::<PersistentVolumeClaim>("after-new-keys").await?;
    c.gone::<LocalVolume>(&volume).await?;
    volumes.are_intact(c).await
}
