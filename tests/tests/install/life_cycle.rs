//! Install, upgrade, rollback, uninstall and reinstall.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelstone_api::{LocalStorageNode, LocalVolume};
use keelstone_tests::{Cluster, NODES, PATIENCE, eventually};
use serde_json::Value;

use crate::packages::{CHART, IMAGE, NEXT_CHART, NEXT_SHORT_NAME, VERSION};
use crate::pgbench;
use crate::release::{POOL, Release, items, name};
use crate::workloads::{SPARES, Workloads};

fn distinct(pods: &[Value], pointer: &str) -> BTreeSet<String> {
    pods.iter().filter_map(|pod| pod.pointer(pointer)?.as_str()).map(Into::into).collect()
}

pub async fn install(release: &Release) -> Result<()> {
    let notes = release.deploy("install", CHART, &["--create-namespace", "--wait"]).await?;
    ensure!(notes.contains("keelstone/keelstone-cluster"), "the notes are:\n{notes}");
    assert_eq!(distinct(&release.settled().await?, "/spec/containers/0/image").len(), 2);
    eventually("the chart's StorageConfig to be read", PATIENCE, async || {
        let configs = release.get(&["storageconfigs"]).await?;
        ensure!(matches!(&configs[..], [only] if only["status"]["storageNodes"] == 3), "they are {configs:?}");
        Ok(())
    })
    .await?;
    for component in ["controller", "nats"] {
        assert_eq!(distinct(&release.pods_of(component).await?, "/spec/nodeName").len(), 2, "{component} on one node");
    }
    Ok(())
}

/// Every pod runs the image with this tag and is not one of `before`, and the CRDs are of the same release.
async fn has_moved_to(c: &Cluster, release: &Release, tag: &str, before: &[Value]) -> Result<Vec<Value>> {
    let pods = release.settled().await?;
    assert_eq!(distinct(&pods, "/metadata/uid").intersection(&distinct(before, "/metadata/uid")).count(), 0);
    let images = [format!("{IMAGE}:{tag}"), "keelstone.local/nats:test".into()];
    assert_eq!(distinct(&pods, "/spec/containers/0/image"), images.into());
    let crd = c.json::<CustomResourceDefinition>("localvolumes.keelstone.io").await?;
    assert_eq!(items(&crd["spec"]["names"]["shortNames"]).any(|it| it == NEXT_SHORT_NAME), tag == "next");

    let status: Value = serde_json::from_str(&release.healthy("json").await?)?;
    ensure!(items(&status["nodes"]).all(|node| node["unknownVolumes"] == 0), "a volume is unknown: {status}");
    Ok(pods)
}

pub async fn up_1_upgrade_and_roll_back_under_load(c: &Cluster, release: &Release, volumes: &Workloads) -> Result<()> {
    pgbench::start(c).await?;
    let (first, mounts) = (release.settled().await?, volumes.mounts(c).await?);

    release.deploy("upgrade", NEXT_CHART, &["--set=nats.podAnnotations.release=next", "--wait"]).await?;
    let second = has_moved_to(c, release, "next", &first).await?;
    assert_eq!(volumes.mounts(c).await?, mounts);
    volumes.are_intact(c).await?;
    volumes.mount_again(c).await?;
    let spare = c.bound(SPARES[0]).await?;
    c.delete::<PersistentVolumeClaim>(SPARES[0]).await?;
    c.gone::<LocalVolume>(&spare).await?;

    release.helm(&["rollback", "keelstone", "--wait"]).await?;
    has_moved_to(c, release, VERSION, &second).await?;
    volumes.are_intact(c).await?;
    pgbench::finish(c).await
}

/// The finalizers on volumes and PVs, but for the one that Kubernetes itself removes.
async fn finalizers(release: &Release) -> Result<Vec<String>> {
    let objects = release.get(&["localvolumes,localdiskvolumes,persistentvolumes"]).await?;
    let held = objects.iter().flat_map(|it| items(&it["metadata"]["finalizers"]).map(move |held| (name(it), held)));
    let ours = held.filter(|(_, held)| *held != "kubernetes.io/pv-protection");
    Ok(ours.map(|(name, held)| format!("{name} {held}")).collect())
}

pub async fn uninstall(c: &Cluster, release: &Release, volumes: &Workloads) -> Result<()> {
    assert_eq!(finalizers(release).await?.len(), 6 + 5, "each volume and each PV has one");
    release.helm(&["uninstall", "keelstone"]).await?;
    assert_eq!(finalizers(release).await?, [""; 0]);
    eventually("the release's objects to go", PATIENCE, async || {
        let labelled = "--selector=app.kubernetes.io/name=keelstone";
        let mut left = release.get(&["all,leases,csistoragecapacities,roles,rolebindings"]).await?;
        left.extend(release.get(&["clusterroles,clusterrolebindings,serviceaccounts,csidrivers", labelled]).await?);
        ensure!(left.is_empty(), "these are left: {:?}", left.iter().map(name).collect::<Vec<_>>());
        Ok(())
    })
    .await?;
    assert_eq!(release.get(&["localvolumes,localdiskvolumes"]).await?.len(), 6);
    volumes.are_intact(c).await
}

pub async fn reinstall(c: &Cluster, release: &Release, volumes: &Workloads) -> Result<()> {
    let spare = c.bound(SPARES[1]).await?;
    c.remove::<PersistentVolumeClaim>(SPARES[1]).await?;
    install(release).await?;
    c.gone::<LocalVolume>(&spare).await?;
    c.gone::<PersistentVolume>(&spare).await?;
    release.healthy("text").await?;
    eventually("the finalizers to return", PATIENCE, async || {
        let held = finalizers(release).await?;
        ensure!(held.len() == 5 + 4, "they are {held:#?}");
        Ok(())
    })
    .await?;
    volumes.mount_again(c).await?;

    volumes.delete(c).await?;
    for node in NODES {
        let is_free = |it: &Value| {
            let pool = &it["status"]["pools"]["LocalStorage_PoolFile"];
            pool["freeCapacityBytes"].is_u64() && pool["freeCapacityBytes"] == pool["totalCapacityBytes"]
        };
        c.wait_json::<LocalStorageNode>(node, "to have all its space free", is_free).await?;
        assert_eq!(c.node(node).run(&["ls", POOL]).await?, "keelstone-pool.json");
    }
    Ok(())
}
