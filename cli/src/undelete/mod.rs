//! `keelstone undelete`: gives a volume in the recycle bin a claim again.
//!
//! The PersistentVolume is written first, and only as it was read, so this and its expiry cannot both succeed. A run
//! that is cut short leaves it reserved for the claim, with no time running, and the next run goes on from there.

mod decide;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use decide::Deleted;
use decide::{ClaimName, Step, phase};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use crate::cluster::{Cluster, Object};
use crate::waiting::wait;
use crate::{Objects, terminal};

const ATTEMPTS: usize = 5;
/// Kubernetes looks at each unbound claim at least every 15 s.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn undelete(cluster: &Cluster, deleted: &Deleted, new_name: Option<&str>) -> Result<()> {
    let volumes = Api::<PersistentVolume>::all(cluster.client.clone());
    for _ in 0..ATTEMPTS {
        let objects = Objects::read_volumes(cluster).await?;
        let Step { volume, claim, is_claim_made } =
            decide::decide(&objects, deleted, cluster.namespace_of_claims(), new_name)?;
        let (claims, name) = (Api::namespaced(cluster.client.clone(), &claim.namespace), volume.name_any());
        if !is_claim_made {
            let object = decide::new_claim(volume, &claim);
            // A missing namespace or a full quota is found while nothing has changed yet.
            cluster.create(&claims, &object, &PostParams { dry_run: true, ..PostParams::default() }).await?;
            if !cluster.patch(&volumes, &name, &decide::reservation(volume, &claim)).await? {
                continue;
            }
            let unfinished = || format!("volume {name} is kept for claim {claim}; run this again to finish");
            // While it is Released, a claim's UID in it would start its time again.
            let is_taken_up = |it: &PersistentVolume| phase(it) != Some("Released");
            await_kubernetes(cluster, &volumes, &name, is_taken_up).await.with_context(unfinished)?;
            cluster.create(&claims, &object, &PostParams::default()).await.with_context(unfinished)?;
        }
        return finish(cluster, claims, &claim, volume).await;
    }
    bail!("the PersistentVolume keeps changing, so nothing was done; try again")
}

async fn finish(
    cluster: &Cluster,
    claims: Api<PersistentVolumeClaim>,
    claim: &ClaimName,
    volume: &PersistentVolume,
) -> Result<()> {
    let is_bound = |it: &PersistentVolumeClaim| it.status.iter().any(|it| it.phase.as_deref() == Some("Bound"));
    await_kubernetes(cluster, &claims, &claim.name, is_bound)
        .await
        .with_context(|| format!("claim {claim} is made but not bound; `kubectl describe pvc` says why"))?;
    terminal::print(format!("Claim {claim} is bound to volume {}.\n", volume.name_any()))?;
    if volume.metadata.deletion_timestamp.is_some() {
        terminal::print(
            "Its PersistentVolume was deleted too. It shows as Terminating, and stays while it is claimed.\n",
        )?;
    }
    Ok(())
}

async fn await_kubernetes<K: Object>(
    cluster: &Cluster,
    api: &Api<K>,
    name: &str,
    is_done: fn(&K) -> bool,
) -> Result<()> {
    wait(PATIENCE, async || {
        let is_done = cluster.get(api.clone(), name).await?.is_some_and(|it| is_done(&it));
        Ok((!is_done).then(|| "Kubernetes has not taken it up".into()))
    })
    .await
}
