//! `keelstone promote`: makes a stale copy the volume, when no copy in sync will come back.

mod decide;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use decide::Promotion;
use keelstone_api::{AnyVolume, LocalVolume, PROMOTE_ANNOTATION};
use keelstone_model::{Invalid, NodeName, Standing};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::Cluster;
use crate::inventory::{Inventory, Part};
use crate::terminal;
use crate::waiting::wait;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Promote {
    /// The volume, or its claim
    #[arg(value_name = "VOLUME")]
    subject: String,

    /// The node whose copy is promoted [default: the only one that can be]
    #[arg(long, value_name = "NODE")]
    node: Option<NodeName>,

    /// Accepts the loss
    #[arg(long)]
    force: bool,

    /// Shows what would be lost, and changes nothing
    #[arg(long)]
    dry_run: bool,

    /// Does not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn promote(cluster: &Cluster, options: &Promote) -> Result<()> {
    let (promotion, _) = find(cluster, options).await?;
    terminal::print(promotion.to_string())?;
    if options.dry_run {
        return terminal::print("Nothing was changed.\n");
    }
    ensure!(options.force, Invalid("nothing was changed; --force accepts the loss".into()));
    if !options.yes {
        terminal::confirm("Give up those writes?")?;
    }

    // A copy that is in sync may have come back while the question stood.
    let (again, version) = find(cluster, options).await?;
    let (volumes, Promotion { volume, node, epoch, .. }) =
        (Api::<LocalVolume>::all(cluster.client.clone()), &promotion);
    let request = format!("{node}@{}", epoch.0);
    let patch = json!({"metadata": {"resourceVersion": version, "annotations": {PROMOTE_ANNOTATION: request}}});
    let is_stored = again == promotion && cluster.patch(&volumes, volume, &patch).await?;
    ensure!(is_stored, Invalid(format!("volume {volume} has changed meanwhile, so nothing was done; run this again")));

    wait(PATIENCE, async || {
        let now = cluster.get(volumes.clone(), volume).await?.with_context(|| format!("volume {volume} is gone"))?;
        if now.annotations().contains_key(PROMOTE_ANNOTATION) {
            let remedy = format!("to call it off, remove the annotation {PROMOTE_ANNOTATION}");
            return Ok(Some(format!("no controller has acted on it yet, but one will; {remedy}")));
        }
        let standing = now.spec.config.as_ref().and_then(|config| Some(config.replica(node)?.standing()));
        let why = format!("the controller did not promote it; `kubectl describe localvolume {volume}` says why");
        ensure!(standing == Some(Standing::InSync), Invalid(why));
        Ok(None)
    })
    .await?;
    terminal::print(format!("The copy on node {node} is now volume {volume}.\n"))
}

/// With the volume's resourceVersion.
async fn find(cluster: &Cluster, options: &Promote) -> Result<(Promotion, Option<String>)> {
    let inventory = Inventory::read(cluster, &[Part::Volumes, Part::Nodes]).await?;
    let volume = inventory.volume(&options.subject, cluster.namespace_of_claims())?.object;
    let AnyVolume::Pool(volume) = volume else {
        bail!(Invalid(format!("volume {} is a whole disk, which has no other copy", volume.name())));
    };
    Ok((decide::decide(volume, &inventory.base.storage_nodes, options.node.as_ref())?, volume.resource_version()))
}
