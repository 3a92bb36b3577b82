//! The least that any provisioner must do: watch claims, and create a PV for each.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures::{TryStreamExt, future::ready};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelstone_tests::{Cluster, class};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

pub const CLASS: &str = "bench-floor";
const PROVISIONER: &str = "floor.keelstone.io";
const CONCURRENCY: usize = 32;

/// Creates the floor's class, and returns the provisioner, which runs until it fails.
pub async fn start(c: &Cluster) -> Result<impl Future<Output = Result<()>> + use<>> {
    let mut class = class(CLASS, &[]);
    // An empty map is not stored, so applying it a second time would count as a change.
    json_patch::merge(&mut class.0, &json!({"provisioner": PROVISIONER, "parameters": null}));
    c.apply(class).await?;

    let (claims, pvs) = (c.api::<PersistentVolumeClaim>(), c.api::<PersistentVolume>());
    let mut served = HashSet::new();
    let new_claims =
        watcher(claims, watcher::Config::default()).applied_objects().err_into().try_filter(move |claim| {
            let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref());
            ready(class == Some(CLASS) && served.insert(claim.uid()))
        });
    Ok(new_claims.try_for_each_concurrent(CONCURRENCY, move |claim| provision(pvs.clone(), claim)))
}

async fn provision(pvs: Api<PersistentVolume>, claim: PersistentVolumeClaim) -> Result<()> {
    let uid = claim.uid().context("a claim has no UID")?;
    let spec = serde_json::to_value(&claim.spec)?;
    let pv = serde_json::from_value(json!({
        "metadata": {"name": format!("floor-{uid}")},
        "spec": {
            "storageClassName": CLASS,
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            // Without the UID, binding would wait for the controller-manager's next resync.
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any(), "uid": uid},
            "hostPath": {"path": format!("/run/floor/{uid}"), "type": "DirectoryOrCreate"},
            "persistentVolumeReclaimPolicy": "Retain",
        },
    }))?;
    pvs.create(&PostParams::default(), &pv).await?;
    Ok(())
}
