//! What several of these tests do.

use anyhow::Result;
use keelstone_api::{LocalDisk, LocalVolumeSnapshot};
use keelstone_tests::guest::{Guest, Volume};
use keelstone_tests::manifest::Claim;
use keelstone_tests::{Cluster, Object, claim};
use serde_json::{Value, json};

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "keelstone.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Waits until the object's status contains these words.
pub async fn shows<K: Object>(c: &Cluster, name: &str, words: &str) -> Result<Value> {
    c.wait_json::<K>(name, &format!("to show {words:?}"), |it| it["status"].to_string().contains(words)).await
}

pub async fn state<K: Object>(c: &Cluster, name: &str, state: &str) -> Result<Value> {
    c.wait_json::<K>(name, &format!("to be {state}"), |it| it["status"]["state"] == state).await
}

/// A mounted volume that holds data, and the checksum of that.
pub async fn filled<'a>(g: &'a Guest<'a>, claim: Claim) -> Result<(Volume<'a>, String)> {
    let volume = g.provision(claim).await?;
    volume.mount().await?;
    let sum = volume.fill().await?;
    Ok((volume, sum))
}

pub fn block(name: &str, size: &str, class: &str) -> Claim {
    claim(name, size).class(class).block()
}

pub fn clone_of(source: &Volume, mut claim: Claim) -> Claim {
    claim.0["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": source.claim});
    claim
}

pub async fn order_snapshot(volume: &Volume<'_>, name: &str) -> Result<String> {
    let c = volume.guest.cluster;
    c.create(resource("LocalVolumeSnapshot", &c.unique(name), json!({"sourceVolume": volume.name}))).await
}

pub async fn snapshot(volume: &Volume<'_>, name: &str) -> Result<String> {
    let name = order_snapshot(volume, name).await?;
    state::<LocalVolumeSnapshot>(volume.guest.cluster, &name, "Ready").await?;
    Ok(name)
}

pub async fn delete_snapshot(c: &Cluster, name: &str) -> Result<()> {
    c.patch::<LocalVolumeSnapshot>(name, json!({"spec": {"delete": true}})).await?;
    c.gone::<LocalVolumeSnapshot>(name).await
}

pub async fn order_rollback(c: &Cluster, snapshot: &str) -> Result<String> {
    let spec = json!({"sourceVolumeSnapshot": snapshot, "restoreType": "rollback"});
    c.create(resource("LocalVolumeSnapshotRestore", snapshot, spec)).await
}

pub async fn drain(c: &Cluster, disk: &str) -> Result<()> {
    c.patch::<LocalDisk>(disk, json!({"spec": {"drain": true}})).await.map(drop)
}

pub async fn released(c: &Cluster, disk: &str) -> Result<()> {
    c.wait_json::<LocalDisk>(disk, "to be Released", |it| it["status"]["claimState"] == "Released").await.map(drop)
}

/// Unmounts and deletes them.
pub async fn remove(volumes: &[&Volume<'_>]) -> Result<()> {
    for volume in volumes {
        volume.unmount().await?;
    }
    futures::future::try_join_all(volumes.iter().map(|volume| volume.delete())).await.map(drop)
}
