//! `keelstone node forget`: says that a node's data will not come back.

mod decide;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use decide::{Affected, Holder};
use keelstone_api::{LocalDiskVolume, LocalStorageNode, LocalVolume, LocalVolumeSnapshot};
use keelstone_model::{Invalid, NodeName};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::{Cluster, Object};
use crate::suggest::nearest;
use crate::{Objects, terminal};

#[derive(Debug, clap::Args)]
pub struct Forget {
    /// The node's name
    #[arg(value_name = "NODE")]
    node: NodeName,

    /// Forgets only the volumes that are Lost. The node may then be online, as when it was rebuilt with blank disks
    #[arg(long)]
    only_lost: bool,

    /// Shows what would be forgotten, and changes nothing
    #[arg(long)]
    dry_run: bool,

    /// Does not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn forget(cluster: &Cluster, options: &Forget) -> Result<()> {
    let (node, affected) = (&options.node, find(cluster, options).await?);
    if affected.is_empty() {
        return terminal::print(format!("Node {node} has nothing left to forget.\n"));
    }
    terminal::print(decide::describe(node, &affected))?;
    if options.dry_run {
        return terminal::print("Nothing was changed.\n");
    }
    if !options.yes {
        terminal::confirm("Forget them?")?;
        // The node may have come back while the question stood.
        let is_same = find(cluster, options).await? == affected;
        ensure!(is_same, Invalid(format!("node {node} has changed meanwhile, so nothing was done; run this again")));
    }
    let marked: Vec<_> = affected.iter().filter_map(|it| Some((it, it.mark.as_ref()?))).collect();
    for (Affected { holder, name, .. }, mark) in &marked {
        match holder {
            Holder::PoolVolume => annotate::<LocalVolume>(cluster, name, mark).await?,
            Holder::DiskVolume => annotate::<LocalDiskVolume>(cluster, name, mark).await?,
            Holder::Snapshot => annotate::<LocalVolumeSnapshot>(cluster, name, mark).await?,
        }
    }
    terminal::print(format!("Forgot {} on node {node}.\n", marked.len()))
}

async fn find(cluster: &Cluster, Forget { node, only_lost, .. }: &Forget) -> Result<Vec<Affected>> {
    let (objects, snapshots) = (Objects::read_volumes(cluster).await?, cluster.list("").await?);
    let storage = cluster.get::<LocalStorageNode>(Api::all(cluster.client.clone()), node.as_str()).await?;
    let decided = decide::decide(node, storage.as_ref(), objects.volumes(), &snapshots, *only_lost);
    if decided.is_err() && storage.is_none() {
        let nodes: Vec<LocalStorageNode> = cluster.list("").await?;
        if let Some(near) = nearest(node.as_str(), nodes.iter().map(ResourceExt::name_any)) {
            bail!(Invalid(format!("Keelstone knows no node {node}; did you mean {near}?")));
        }
    }
    Ok(decided?)
}

/// One that has gone meanwhile needs no forgetting.
async fn annotate<K: Object>(cluster: &Cluster, name: &str, (key, value): &(&str, String)) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {*key: value}}});
    cluster.patch(&Api::<K>::all(cluster.client.clone()), name, &patch).await.map(drop)
}
