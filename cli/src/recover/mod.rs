//! `keelstone recover`: makes objects, PersistentVolumes and claims of what the nodes find on their disks.
//!
//! A volume's own object is written last, and until then its data stays listed. So a run that is cut short can be repeated.

mod claims;
mod copies;
mod decide;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use decide::{Restoration, Seen};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod, Secret};
use keelstone_api::{LocalStorageNode, NodeState};
use keelstone_model::{Invalid, object_name};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::Cluster;
use crate::takeover::{CLUSTER_ID, Consent, SECRET};
use crate::waiting::wait;
use crate::{Objects, terminal};

const CONTROLLERS: &str = "app.kubernetes.io/name=keelstone,app.kubernetes.io/component=controller";
const RESTART: Duration = Duration::from_mins(5);

#[derive(Debug, clap::Args)]
pub struct Recover {
    /// A StorageClass to choose from, when several would fit a volume. Repeat it for more
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    class: Vec<String>,

    #[command(flatten)]
    consent: Consent,
}

impl Recover {
    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        let read = async || {
            let (all, disks, snapshots) = tokio::try_join!(Objects::read(cluster), cluster.list(""), cluster.list(""))?;
            anyhow::Ok(decide::decide(&Seen { cluster: all, disks, snapshots }, self)?)
        };
        let shown = read().await?;
        terminal::print(shown.to_string())?;
        if shown.restorations.is_empty() && shown.cluster_id.is_none() {
            terminal::print("There is nothing to recover.\n")?;
        } else if self.consent.is_given()? {
            let plan = read().await?;
            let changed = || Invalid("the cluster has changed meanwhile, so nothing was done; run this again".into());
            ensure!(plan.to_string() == shown.to_string(), changed());
            if let Some(id) = &plan.cluster_id {
                take_id(cluster, id).await?;
            }
            for restoration in &plan.restorations {
                restore(cluster, restoration).await.context("run this again to finish")?;
            }
            terminal::print(format!("Recovered {}.\n", plan.restorations.len()))?;
        }
        ensure!(shown.left.is_empty(), Invalid(format!("{} left, as said above", shown.left.len())));
        Ok(())
    }
}

async fn take_id(cluster: &Cluster, id: &str) -> Result<()> {
    let (client, namespace) = (|| cluster.client.clone(), cluster.own_namespace());
    let secrets = Api::<Secret>::namespaced(client(), namespace);
    let is_taken = cluster.patch(&secrets, SECRET, &json!({"stringData": {CLUSTER_ID: id}})).await?;
    ensure!(is_taken, "there is no Secret {SECRET} in namespace {namespace}; name Keelstone's namespace with -n");
    let (pods, controllers) = (Api::<Pod>::namespaced(client(), namespace), ListParams::default().labels(CONTROLLERS));
    cluster.ask::<Pod, _>("delete", pods.delete_collection(&DeleteParams::default(), &controllers)).await?;
    terminal::remark("Waiting for the controllers. Restart any that do not run in pods.");
    wait(RESTART, async || {
        let nodes = cluster.list::<LocalStorageNode>("").await?;
        let heard =
            nodes.iter().filter_map(|node| node.status.as_ref()).filter(|it| it.state == Some(NodeState::Ready));
        let mut found = heard.flat_map(|status| &status.unknown_volumes).flat_map(|data| &data.found);
        Ok(found.any(|it| it.other_cluster).then(|| "the controllers still have the new id".into()))
    })
    .await
}

async fn restore(cluster: &Cluster, Restoration { object, claim, persistent, retained }: &Restoration) -> Result<()> {
    let (volumes, mut persistent) = (cluster.all::<PersistentVolume>(), persistent.clone());
    for name in retained {
        cluster.patch(&volumes, name, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
    }
    if let Some((claim, reference)) =
        claim.as_ref().zip(persistent.as_mut().and_then(|it| it.spec.as_mut()?.claim_ref.as_mut()))
    {
        reference.uid = uid_of(cluster, claim).await?;
    }
    if let Some(persistent) = &persistent {
        cluster.create(&volumes, persistent, &PostParams::default()).await?;
    }
    object.store(cluster).await
}

/// Makes the claim if need be, and its namespace.
async fn uid_of(cluster: &Cluster, claim: &PersistentVolumeClaim) -> Result<Option<String>> {
    if claim.uid().is_some() {
        return Ok(claim.uid());
    }
    let (name, how) = (claim.namespace().unwrap_or_default(), PostParams::default());
    if cluster.get(cluster.all::<Namespace>(), &name).await?.is_none() {
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.clone());
        cluster.create(&cluster.all(), &namespace, &how).await?;
    }
    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), &name);
    Ok(cluster.ask::<PersistentVolumeClaim, _>("create", claims.create(&how, claim)).await?.uid())
}
