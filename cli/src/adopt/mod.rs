//! `keelstone adopt hwameistor`: takes over one node's volumes where they lie.

mod decide;
mod hwameistor;
mod steps;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use decide::Seen;
use k8s_openapi::api::core::v1::Secret;
use keelstone_model::{Invalid, NodeName, Uuid};
use kube::Api;

use crate::cluster::{Cluster, Object};
use crate::takeover::{CLUSTER_ID, Consent, SECRET};
use crate::{Objects, terminal};

#[derive(Debug, clap::Subcommand)]
pub enum AdoptCommand {
    /// Takes over a node's HwameiStor pools and volumes in place, and binds their claims to Keelstone
    #[command(after_help = "Exits with 0 if all are adopted, 1 if any is left to HwameiStor, and 2 if it fails.")]
    Hwameistor {
        /// The node
        #[arg(long, value_name = "NODE")]
        node: NodeName,

        #[command(flatten)]
        consent: Consent,
    },
}

impl AdoptCommand {
    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        let Self::Hwameistor { node, consent } = self;
        let read = async || anyhow::Ok(decide::decide(&see(cluster).await?, node, consent)?);
        let plan = read().await?;
        terminal::print(plan.to_string())?;
        let mut left = plan.left.len();
        if plan.adoptees.is_empty() {
            terminal::print("There is nothing to adopt.\n")?;
        } else if consent.is_given()? {
            // A pod may have started while the question stood.
            let changed = || Invalid("the cluster has changed meanwhile, so nothing was done; run this again".into());
            ensure!(read().await?.to_string() == plan.to_string(), changed());
            let id = cluster_id(cluster).await?;
            for adoptee in &plan.adoptees {
                match steps::adopt(cluster, adoptee, &id).await {
                    Ok(()) => terminal::print(format!("Adopted {}.\n", terminal::plain(&adoptee.old_name)))?,
                    Err(refusal) if refusal.is::<Invalid>() => {
                        terminal::warn(&format!("{} is not adopted: {refusal}", adoptee.old_name));
                        left += 1;
                    }
                    Err(error) => return Err(error.context(format!("run this again to finish {}", adoptee.old_name))),
                }
            }
        }
        ensure!(left == 0, Invalid(format!("{left} left, as said above; run this again once that is mended")));
        Ok(())
    }
}

async fn see(cluster: &Cluster) -> Result<Seen> {
    let (all, disks, pods) = tokio::try_join!(Objects::read(cluster), cluster.list(""), cluster.list(""))?;
    let (pool_volumes, disk_volumes) = tokio::try_join!(theirs(cluster), theirs(cluster))?;
    let absent = || Invalid(format!("HwameiStor is not installed in the cluster at {}", cluster.server));
    ensure!(pool_volumes.is_some() || disk_volumes.is_some(), absent());
    let (pool_volumes, disk_volumes) = (pool_volumes.unwrap_or_default(), disk_volumes.unwrap_or_default());
    Ok(Seen { cluster: all, disks, pods, pool_volumes, disk_volumes })
}

/// `None` without the CRD.
async fn theirs<K: Object>(cluster: &Cluster) -> Result<Option<Vec<K>>> {
    if cluster.serves::<K>().await? { cluster.list("").await.map(Some) } else { Ok(None) }
}

async fn cluster_id(cluster: &Cluster) -> Result<String> {
    let namespace = cluster.own_namespace();
    let secret = cluster.get(Api::<Secret>::namespaced(cluster.client.clone(), namespace), SECRET).await?;
    let id = secret.and_then(|secret| secret.data?.remove(CLUSTER_ID));
    let id =
        id.with_context(|| format!("there is no Secret {SECRET} in namespace {namespace}; name Keelstone's with -n"))?;
    Ok(String::from_utf8(id.0)?.trim_start_matches('\u{feff}').trim().parse::<Uuid>()?.to_string())
}
