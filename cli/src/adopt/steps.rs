//! Adopting one volume. Each step finds out whether it has been taken, so a run that is cut short can be repeated.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelstone_api::{
    AdoptedCopy, DiskClaimState, DiskOwner, LocalDiskClaim, LocalDiskClaimSpec, LocalDiskVolume, LocalVolume,
};
use keelstone_model::{Invalid, PoolClass, short_hash};
use keelstone_placement::bound_to;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::decide::{Adoptee, HANDOVER_ANNOTATION, POLICY_ANNOTATION, user_of};
use super::hwameistor::DiskVolume;
use crate::cluster::Cluster;
use crate::takeover::Described;
use crate::waiting::wait;

const PATIENCE: Duration = Duration::from_mins(3);
/// A refusal from an earlier run has been replaced by then.
const REFUSED_FOR: Duration = Duration::from_secs(10);

pub(super) async fn adopt(cluster: &Cluster, adoptee: &Adoptee, cluster_id: &str) -> Result<()> {
    let (Adoptee { old_name, name, handover, .. }, volumes) = (adoptee, cluster.all::<PersistentVolume>());
    if let Some((volume, persistent)) = &adoptee.objects {
        check_is_unused(cluster, adoptee).await?;
        share_group(cluster, volume).await?;
        // From here on, deleting the claim has HwameiStor destroy nothing.
        let retain = json!({
            "metadata": {"annotations": {POLICY_ANNOTATION: handover.policy}},
            "spec": {"persistentVolumeReclaimPolicy": "Retain"},
        });
        cluster.patch(&volumes, old_name, &retain).await?;
        if adoptee.is_disk {
            cluster.patch(&cluster.all::<DiskVolume>(), old_name, &json!({"spec": {"canWipe": false}})).await?;
        }
        label(cluster, adoptee, volume, cluster_id).await?;
        cluster.create(&volumes, persistent, &PostParams::default()).await?;
    }
    if let Some(claim) = &handover.claim {
        rebind(cluster, adoptee, claim).await?;
    }
    if handover.copies > 1 {
        cluster
            .patch(&cluster.all::<LocalVolume>(), name, &json!({"spec": {"replicaNumber": handover.copies}}))
            .await?;
    }
    cluster.delete(&volumes, old_name).await?;
    let done = json!({
        "metadata": {"annotations": {HANDOVER_ANNOTATION: null}},
        "spec": {"persistentVolumeReclaimPolicy": handover.policy},
    });
    cluster.patch(&volumes, name, &done).await.map(drop)
}

async fn check_is_unused(cluster: &Cluster, adoptee: &Adoptee) -> Result<()> {
    let Some(claim) = &adoptee.handover.claim else { return Ok(()) };
    let pods = cluster.list::<Pod>(&format!("metadata.namespace={}", claim.namespace().unwrap_or_default())).await?;
    match user_of(&pods, claim) {
        Some(pod) => bail!(Invalid(format!("pod {} has come to use it", pod.name_any()))),
        None => Ok(()),
    }
}

/// Puts the volume's group into the node's pool of the same class.
async fn share_group(cluster: &Cluster, volume: &Described) -> Result<()> {
    let (Described::Pool(_), Some(config)) = (volume, volume.config()) else { return Ok(()) };
    let (group, _) = config.adopt.as_ref().and_then(|it| it.from.split_once('/')).context("it has no group")?;
    let node = &config.replicas.first().context("it has no node")?.hostname;
    let (claims, name) = (cluster.all::<LocalDiskClaim>(), format!("hwameistor-{}", short_hash(&[node, group])));
    if cluster.get(claims.clone(), &name).await?.is_none() {
        let spec = LocalDiskClaimSpec {
            node_name: node.clone(),
            owner: DiskOwner::LvmPool.name().into(),
            disk_class: PoolClass::from_pool_name(&config.pool_name)?.to_string(),
            existing_volume_group: group.into(),
            ..Default::default()
        };
        cluster.create(&claims, &LocalDiskClaim::new(&name, spec), &PostParams::default()).await?;
    }
    wait(PATIENCE, async || {
        let status = cluster.get(claims.clone(), &name).await?.and_then(|claim| claim.status).unwrap_or_default();
        let why = status.disks.first().map_or("the controller does not answer", |verdict| &verdict.message);
        Ok((status.status != Some(DiskClaimState::Bound)).then(|| format!("LocalDiskClaim {name} is not Bound: {why}")))
    })
    .await
}

async fn read(cluster: &Cluster, Adoptee { name, is_disk, .. }: &Adoptee) -> Result<Option<Described>> {
    Ok(match is_disk {
        true => cluster.get(cluster.all::<LocalDiskVolume>(), name).await?.map(|it| Described::Disk(it.into())),
        false => cluster.get(cluster.all::<LocalVolume>(), name).await?.map(|it| Described::Pool(it.into())),
    })
}

/// `None` once it is Ready; otherwise the reason and the message.
fn obstacle(volume: &Described) -> Option<(String, String)> {
    let status = volume.as_volume().and_then(|it| it.status());
    match status.and_then(|status| status.conditions.iter().find(|it| it.type_ == "Ready")) {
        Some(ready) => (ready.status != "True").then(|| (ready.reason.clone(), ready.message.clone())),
        None => Some((String::new(), "the controller has not taken it up".into())),
    }
}

/// Has the agent label the data. If it cannot, the order is taken back, so that it does not when nobody is looking.
async fn label(cluster: &Cluster, adoptee: &Adoptee, volume: &Described, cluster_id: &str) -> Result<()> {
    match read(cluster, adoptee).await? {
        Some(begun) if obstacle(&begun).is_none() => return Ok(()),
        Some(_) => order(cluster, adoptee, volume.config().and_then(|config| config.adopt.as_ref())).await?,
        None => {
            let mut volume = volume.clone();
            volume.config_mut().into_iter().for_each(|config| config.cluster_id = cluster_id.into());
            volume.store(cluster).await?;
        }
    }
    let mut refused_since = None;
    let labelled = wait(PATIENCE, async || {
        let volume = read(cluster, adoptee).await?.context("its new volume has been deleted")?;
        let Some((reason, message)) = obstacle(&volume) else { return Ok(None) };
        refused_since = (reason == "NotAdopted").then(|| refused_since.unwrap_or_else(Instant::now));
        if refused_since.is_some_and(|since| since.elapsed() > REFUSED_FOR) {
            bail!(Invalid(message));
        }
        Ok(Some(message))
    });
    match labelled.await {
        Err(why) => order(cluster, adoptee, None).await.and(Err(why)),
        Ok(()) => Ok(()),
    }
}

async fn order(cluster: &Cluster, adoptee: &Adoptee, adopt: Option<&AdoptedCopy>) -> Result<()> {
    wait(PATIENCE, async || {
        let Some(volume) = read(cluster, adoptee).await? else { return Ok(None) };
        let Some((config, volume)) = volume.config().zip(volume.as_volume()) else { return Ok(None) };
        let patch = json!({
            "metadata": {"resourceVersion": volume.metadata().resource_version},
            "spec": {"config": {"version": config.version + 1, "adopt": adopt}},
        });
        let is_stored = match adoptee.is_disk {
            true => cluster.patch(&cluster.all::<LocalDiskVolume>(), &adoptee.name, &patch).await?,
            false => cluster.patch(&cluster.all::<LocalVolume>(), &adoptee.name, &patch).await?,
        };
        Ok((!is_stored).then(|| "its new volume keeps changing".into()))
    })
    .await
}

/// The new PersistentVolume is reserved for this name, so a claim that a StatefulSet makes meanwhile gets it too.
async fn rebind(cluster: &Cluster, adoptee: &Adoptee, claim: &PersistentVolumeClaim) -> Result<()> {
    let claims =
        Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), &claim.namespace().unwrap_or_default());
    let name = claim.name_any();
    wait(PATIENCE, async || {
        let Some(now) = cluster.get(claims.clone(), &name).await? else {
            cluster.create(&claims, claim, &PostParams::default()).await?;
            return Ok(Some(format!("claim {name} is not bound")));
        };
        let is_bound = now.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
        Ok(match bound_to(&now) {
            Some(volume) if volume == adoptee.old_name => {
                check_is_unused(cluster, adoptee).await?;
                if now.metadata.deletion_timestamp.is_none() {
                    cluster.delete(&claims, &name).await?;
                }
                Some(format!("the old claim {name} still has finalizers"))
            }
            Some(volume) if volume != adoptee.name => bail!(Invalid(format!("claim {name} is now bound to {volume}"))),
            _ => (!is_bound).then(|| format!("claim {name} is not bound")),
        })
    })
    .await
}
