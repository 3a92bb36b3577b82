//! What `recover` and `adopt` share: both write the objects for data that is already on a disk.

use std::str::FromStr;

use anyhow::Result;
use keelstone_api::{
    Accessibility, AnyVolume, LocalDiskVolume, LocalDiskVolumeSpec, LocalVolume, LocalVolumeSnapshot, LocalVolumeSpec,
    VolumeConfig, VolumeEncrypt, VolumeQos,
};
use keelstone_model::{Invalid, NodeName};
use kube::api::PostParams;
use serde::Serialize;

use crate::cluster::{Cluster, Object};
use crate::terminal::{self, indented, plain, table};

pub const SECRET: &str = "keelstone-cluster";
pub const CLUSTER_ID: &str = "cluster-id";

#[derive(Debug, clap::Args)]
pub struct Consent {
    /// Says which node has the good copy of a volume that has several. Repeat it for more
    #[arg(long, value_name = "VOLUME=NODE")]
    pub keep: Vec<Keep>,

    /// Shows the plan, and changes nothing
    #[arg(long)]
    dry_run: bool,

    /// Does not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn kept(&self, volume: &str) -> Option<&str> {
        self.keep.iter().find(|keep| keep.volume == volume).map(|keep| keep.node.as_str())
    }

    /// A mistake in the name of a volume must not pass for silence about it.
    pub fn check<'a>(&self, volumes: impl Iterator<Item = &'a str> + Clone) -> Result<(), Invalid> {
        for Keep { volume, node } in &self.keep {
            if volumes.clone().all(|name| name != volume) {
                let advice = crate::suggest::advice(volume, volumes, "--dry-run lists them");
                return Err(Invalid(format!("--keep: no volume {volume} was found; {advice}")));
            }
            if self.kept(volume) != Some(node.as_str()) {
                return Err(Invalid(format!("--keep names two nodes for volume {volume}")));
            }
        }
        Ok(())
    }

    /// Whether to go ahead with a plan that has been shown.
    pub fn is_given(&self) -> Result<bool> {
        if self.dry_run {
            return terminal::print("Nothing was changed.\n").map(|()| false);
        }
        if !self.yes {
            terminal::confirm("Go ahead?")?;
        }
        Ok(true)
    }
}

#[derive(Clone, Debug)]
pub struct Keep {
    volume: String,
    node: NodeName,
}

impl FromStr for Keep {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (volume, node) = text.split_once('=').ok_or_else(|| Invalid("write it as VOLUME=NODE".into()))?;
        Ok(Self { volume: keelstone_model::object_name(volume)?, node: node.parse()? })
    }
}

/// With a resourceVersion it replaces one that exists.
#[derive(Clone, Debug, PartialEq)]
pub enum Described {
    Pool(Box<LocalVolume>),
    Disk(Box<LocalDiskVolume>),
    Snapshot(Box<LocalVolumeSnapshot>),
}

impl Described {
    /// `disk_type` is for a whole disk, and `secret` for an encrypted volume.
    pub fn volume(config: VolumeConfig, disk_type: &str, secret: Option<&str>) -> Self {
        let (name, required_capacity_bytes) = (config.volume_name.clone(), Some(config.usable().to_api()));
        let (volume_encrypt, volume_qos) = (secret.map(VolumeEncrypt::with), VolumeQos::of(config.limits()));
        let nodes = config.replicas.iter().map(|replica| replica.hostname.clone()).collect();
        let accessibility = Accessibility { nodes, ..Accessibility::default() };
        if !config.disk_id.is_empty() {
            let spec = LocalDiskVolumeSpec {
                disk_type: disk_type.into(),
                persistent_volume_claim_name: config.claim.clone(),
                config: Some(config),
                required_capacity_bytes,
                volume_encrypt,
                volume_qos,
                accessibility,
                ..Default::default()
            };
            return Self::Disk(LocalDiskVolume::new(&name, spec).into());
        }
        let (namespace, claim) = config.claim.split_once('/').unwrap_or_default();
        let spec = LocalVolumeSpec {
            pool_name: config.pool_name.clone(),
            replica_number: config.mirror.as_ref().map_or(1, |mirror| mirror.copies).try_into().ok(),
            convertible: config.convertible,
            pvc_namespace: namespace.into(),
            pvc_name: claim.into(),
            thin: config.thin,
            config: Some(config.clone()),
            required_capacity_bytes,
            volume_encrypt,
            volume_qos,
            accessibility,
            ..Default::default()
        };
        Self::Pool(LocalVolume::new(&name, spec).into())
    }

    pub fn as_volume(&self) -> Option<AnyVolume<'_>> {
        match self {
            Self::Pool(volume) => Some(AnyVolume::Pool(volume)),
            Self::Disk(volume) => Some(AnyVolume::Disk(volume)),
            Self::Snapshot(_) => None,
        }
    }

    pub fn config(&self) -> Option<&VolumeConfig> {
        match self {
            Self::Snapshot(snapshot) => snapshot.spec.config.as_ref(),
            _ => self.as_volume()?.config(),
        }
    }

    pub fn config_mut(&mut self) -> Option<&mut VolumeConfig> {
        match self {
            Self::Pool(volume) => volume.spec.config.as_mut(),
            Self::Disk(volume) => volume.spec.config.as_mut(),
            Self::Snapshot(snapshot) => snapshot.spec.config.as_mut(),
        }
    }

    pub async fn store(&self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::Pool(volume) => store(cluster, &**volume).await,
            Self::Disk(volume) => store(cluster, &**volume).await,
            Self::Snapshot(snapshot) => store(cluster, &**snapshot).await,
        }
    }
}

async fn store<K: Object + Serialize>(cluster: &Cluster, object: &K) -> Result<()> {
    let (api, how, metadata) = (cluster.all::<K>(), PostParams::default(), object.meta());
    match metadata.name.as_ref().filter(|_| metadata.resource_version.is_some()) {
        Some(name) => cluster.ask::<K, _>("change", api.replace(name, &how, object)).await.map(drop),
        None => cluster.create(&api, object, &how).await,
    }
}

/// A heading and a table, or nothing if there are no rows.
pub fn section<const N: usize>(heading: &str, header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut all = table(&header);
    rows.for_each(|row| _ = all.add_row(row.map(|cell| plain(&cell))));
    if all.is_empty() { String::new() } else { format!("{heading}\n{}\n", indented(&all.trim_fmt(), 2)) }
}
