//! The waits and look-ups that most storage tests need.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use keelstone_api::{LocalDisk, LocalDiskClaim, LocalStorageNode};
use serde_json::Value;

use super::Cluster;
use crate::{PATIENCE, disk_claim, eventually, node::Disk};

fn text(value: &Value) -> Result<String> {
    value.as_str().map(Into::into).with_context(|| format!("expected a string, found {value}"))
}

impl Cluster {
    /// Waits until the claim is Bound, and returns the name that its PV and its volume share.
    pub async fn bound(&self, claim: &str) -> Result<String> {
        let bound = |claim: &Value| claim["status"]["phase"] == "Bound";
        text(&self.wait_json::<PersistentVolumeClaim>(claim, "to be Bound", bound).await?["spec"]["volumeName"])
    }

    /// Waits until the pod's container runs, and returns its node.
    pub async fn running(&self, pod: &str) -> Result<String> {
        let runs = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
        text(&self.wait_json::<Pod>(pod, "to run", runs).await?["spec"]["nodeName"])
    }

    /// The free bytes of a node's file pool, as its LocalStorageNode shows them now.
    pub async fn free_bytes(&self, node: &str) -> Result<u64> {
        let object = self.json::<LocalStorageNode>(node).await?;
        let free = &object["status"]["pools"]["LocalStorage_PoolFile"]["freeCapacityBytes"];
        free.as_u64().with_context(|| format!("{node} reports no file pool"))
    }

    /// Waits until one active LocalDisk shows this disk's device, and returns its name.
    pub async fn discovered(&self, disk: &Disk) -> Result<String> {
        let device = disk.device().await?;
        eventually(&format!("{device} to be discovered on {}", disk.node.name), PATIENCE, async || {
            let mut names = self.local_disks(&disk.node.name, &device).await?;
            ensure!(names.len() == 1, "the active LocalDisks with that path are {names:?}");
            Ok(names.remove(0))
        })
        .await
    }

    /// Claims an attached disk for whole-disk volumes, and returns the name of its LocalDisk.
    pub async fn claim_disk(&self, disk: &Disk) -> Result<String> {
        let name = self.discovered(disk).await?;
        let claim = self.unique(&format!("{:06x}", fastrand::u32(..1 << 24)));
        self.create(disk_claim(&claim, &disk.node.name, &[&name])).await?;
        self.wait_json::<LocalDiskClaim>(&claim, "to be Bound", |claim| claim["status"]["status"] == "Bound").await?;
        Ok(name)
    }

    pub(super) async fn local_disks(&self, node: &str, device: &str) -> Result<Vec<String>> {
        let here = |spec: &Value| spec["nodeName"] == node && spec["devicePath"] == device && spec["state"] == "Active";
        let disks = self.list_json::<LocalDisk>().await?;
        disks.iter().filter(|disk| here(&disk["spec"])).map(|disk| text(&disk["metadata"]["name"])).collect()
    }
}
