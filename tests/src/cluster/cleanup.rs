//! Removing what a test made.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};
use keelstone_api::{LocalDisk, LocalDiskVolume, LocalVolume, VolumeSet};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Cluster, Made, Object, PURPOSE_LABEL};
use crate::{PATIENCE, eventually, node::Disk, wait::drained};

fn unless_gone<T>(result: kube::Result<T>) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

/// Returns the names of those that were there. One request for them all could outlast the server's limit of a minute.
async fn delete_all<K: Object>(api: &Api<K>) -> Result<Vec<String>> {
    let objects = api.list_metadata(&ListParams::default()).await?;
    let living = objects.iter().filter(|object| object.metadata.deletion_timestamp.is_none());
    let delete = async |name: String| unless_gone(api.delete(&name, &DeleteParams::default()).await);
    stream::iter(living.map(ResourceExt::name_any)).map(delete).buffer_unordered(16).try_collect::<()>().await?;
    Ok(objects.iter().map(ResourceExt::name_any).collect())
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl Cluster {
    pub(super) async fn clean_up(&self) -> Result<()> {
        let Made { objects, disks } = self.made(std::mem::take);
        let by_hand: Vec<_> = objects.iter().map(|(_, name)| name.as_str()).collect();
        self.clear(&self.namespace, &by_hand).await?;
        for (resource, name) in objects.iter().rev() {
            let api = Api::<DynamicObject>::all_with(self.client.clone(), resource);
            unless_gone(api.delete(name, &DeleteParams::default()).await)?;
        }
        for disk in &disks {
            self.discard(disk).await?;
        }
        Ok(())
    }

    pub(super) async fn clear_earlier_runs(&self, purpose: &str) -> Result<()> {
        let api = self.api::<Namespace>();
        for namespace in api.list(&ListParams::default().labels(&format!("{PURPOSE_LABEL}={purpose}"))).await? {
            if namespace.name_any() != self.namespace {
                unless_gone(api.delete(&namespace.name_any(), &DeleteParams::default()).await)?;
                self.clear(&namespace.name_any(), &[]).await?;
            }
        }
        Ok(())
    }

    /// Deletes the test's pods and claims, and waits until they, their PVs and their volumes are gone.
    pub async fn clear_claims(&self) -> Result<()> {
        self.clear(&self.namespace, &[]).await
    }

    /// `by_hand` names PVs and volumes that belong to the test though no claim of its leads to them.
    async fn clear(&self, namespace: &str, by_hand: &[&str]) -> Result<()> {
        let now = DeleteParams::default();
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        // These would make their pods and claims again.
        let sets = Api::<VolumeSet>::namespaced(self.client.clone(), namespace);
        let workloads = Api::<StatefulSet>::namespaced(self.client.clone(), namespace);
        delete_all(&workloads).await?;
        drained(&format!("the sets of {namespace} to go"), async || delete_all(&sets).await).await?;
        drained(&format!("the pods and claims of {namespace} to go"), async || {
            Ok([delete_all(&pods).await?, delete_all(&claims).await?].concat())
        })
        .await?;

        // Only volumes that nothing else will delete get the order from here, so a leak still fails the test.
        let mut kept: Vec<String> = by_hand.iter().map(ToString::to_string).collect();
        drained(&format!("the PVs and volumes of {namespace} to go"), async || {
            let mut left = Vec::new();
            for pv in self.list_json::<PersistentVolume>().await? {
                if pv["spec"]["claimRef"]["namespace"] != namespace && !by_hand.contains(&name(&pv)) {
                    continue;
                }
                if pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain" || by_hand.contains(&name(&pv)) {
                    if pv["metadata"]["deletionTimestamp"].is_null() {
                        unless_gone(self.api::<PersistentVolume>().delete(name(&pv), &now).await)?;
                    }
                    kept.push(name(&pv).into());
                }
                left.push(format!("PersistentVolume {}", name(&pv)));
            }
            left.extend(self.remaining::<LocalVolume>(namespace, &kept).await?);
            left.extend(self.remaining::<LocalDiskVolume>(namespace, &kept).await?);
            Ok(left)
        })
        .await
    }

    /// Orders the deletion of the `kept` volumes, and lists those and the namespace's that still exist.
    async fn remaining<K: Object>(&self, namespace: &str, kept: &[String]) -> Result<Vec<String>> {
        let mut left = Vec::new();
        for volume in self.list_json::<K>().await? {
            let spec = &volume["spec"];
            let claim = spec["persistentVolumeClaimName"].as_str().and_then(|claim| claim.split_once('/'));
            let claimed = spec["pvcNamespace"] == namespace || claim.is_some_and(|(of, _)| of == namespace);
            let is_kept = kept.iter().any(|kept| kept == name(&volume));
            if is_kept && spec["delete"] != true {
                let order = Patch::Merge(json!({"spec": {"delete": true}}));
                unless_gone(self.api::<K>().patch(name(&volume), &PatchParams::default(), &order).await)?;
            }
            if claimed || is_kept {
                left.push(format!("{} {} ({})", <K as Resource>::kind(&()), name(&volume), volume["status"]["state"]));
            }
        }
        Ok(left)
    }

    /// Destroys a disk, and deletes the LocalDisk that would otherwise go on listing it as missing.
    async fn discard(&self, disk: &Disk) -> Result<()> {
        if disk.file().await.is_err() {
            return Ok(()); // the test destroyed it, or reinstalled its node
        }
        let objects = match disk.device().await {
            Ok(device) => self.local_disks(&disk.node.name, &device).await?,
            Err(_) => Vec::new(),
        };
        disk.destroy().await?;
        let api = self.api::<LocalDisk>();
        for name in objects {
            // Deleted any sooner, it would be made again from the agent's last report.
            eventually(&format!("LocalDisk {name} to lose its disk"), PATIENCE, async || {
                ensure!(serde_json::to_value(api.get_opt(&name).await?)?["spec"]["state"] != "Active", "it is Active");
                Ok(())
            })
            .await?;
            unless_gone(api.delete(&name, &DeleteParams::default()).await)?;
        }
        Ok(())
    }
}
