//! A claim's `dataSource`: checking it, and keeping it from being deleted while it is read.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::DataSource;
use keelstone_api::csi_snapshots::{ALLOW_MODE_CHANGE, VolumeSnapshot, VolumeSnapshotContent};
use keelstone_model::{Bytes, DRIVER, Home, Invalid, NodeName};
use keelstone_placement::{ClaimSource, Wish, data_source};
use kube::ResourceExt;

use super::{Bound, is_bound};
use crate::Controller;
use crate::cluster::{Key, Kind, Watched};
use crate::volumes::{Placed, set_finalizer};

pub(crate) const CLONING_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";
pub(crate) const RESTORING_FINALIZER: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

/// The claim or VolumeSnapshot that a claim still needs.
pub(crate) fn source_key(claim: &PersistentVolumeClaim) -> Option<Key> {
    let namespace = claim.metadata.namespace.as_deref().filter(|_| !is_bound(claim))?;
    match data_source(claim)? {
        ClaimSource::Claim(name) => Some(Key::new(Kind::Claim, namespace, name)),
        ClaimSource::Snapshot(name) => Some(Key::new(Kind::VolumeSnapshot, namespace, name)),
        ClaimSource::Other => None,
    }
}

/// What a claim would be filled from.
struct Found {
    source: DataSource,
    placed: Placed,
    size: Bytes,
    /// `None` if either mode will do.
    is_block: Option<bool>,
}

fn is_block(mode: Option<&String>) -> bool {
    mode.is_some_and(|mode| mode == "Block")
}

impl Controller {
    pub(super) fn source_of(&self, claim: &PersistentVolumeClaim, wish: &Wish) -> Result<Option<DataSource>, Invalid> {
        let Some(key) = source_key(claim) else { return Ok(None) };
        let (kind, found) = match key.kind {
            Kind::Claim => ("claim", self.claim_to_clone(&key)),
            _ => ("VolumeSnapshot", self.snapshot_to_restore(&key)),
        };
        let check = |Found { source, placed, size, is_block }| match placed.order.encrypted {
            _ if size > wish.size.whole_extents() => {
                Err(format!("needs {size}, and this claim asks for {}; delete it and ask for more", wish.size))
            }
            _ if is_block.is_some_and(|is_block| is_block != wish.filesystem.is_none()) => {
                Err("has another volumeMode".into())
            }
            true if wish.settings.class.secret.is_none() => {
                Err("is encrypted, so use a class that is, with the same passphrase".into())
            }
            false if wish.settings.class.secret.is_some() => Err("is not encrypted, so use a class that is not".into()),
            _ => Ok(Some(source)),
        };
        found.and_then(check).map_err(|why| Invalid(format!("{kind} {} {why}", key.name)))
    }

    fn claim_to_clone(&self, key: &Key) -> Result<Found, String> {
        let claim = self.cache.get::<PersistentVolumeClaim>(&key.namespace, &key.name).ok_or("does not exist")?;
        let Bound { placed, .. } = self.bound(&claim).ok_or("is not bound to a Keelstone volume")?;
        match placed.order.home {
            _ if claim.metadata.deletion_timestamp.is_some() => Err("is being deleted".into()),
            Home::Disk(_) => Err("is a whole disk, which has no room for the snapshot that a clone needs".into()),
            Home::Pool(_) => Ok(Found {
                source: DataSource::Volume(placed.config.volume_name.clone()),
                size: placed.order.usable(),
                is_block: Some(is_block(claim.spec.as_ref().and_then(|spec| spec.volume_mode.as_ref()))),
                placed,
            }),
        }
    }

    /// Its content, if that is ours and names it in turn.
    fn content_of(&self, snapshot: &VolumeSnapshot) -> Option<std::sync::Arc<VolumeSnapshotContent>> {
        let content = self
            .cache
            .get::<VolumeSnapshotContent>("", snapshot.status.as_ref()?.bound_volume_snapshot_content_name.as_ref()?)?;
        (content.spec.driver == DRIVER && content.spec.volume_snapshot_ref.uid == snapshot.uid()).then_some(content)
    }

    fn snapshot_to_restore(&self, key: &Key) -> Result<Found, String> {
        let snapshot = self.cache.get::<VolumeSnapshot>(&key.namespace, &key.name).ok_or("does not exist")?;
        if snapshot.metadata.deletion_timestamp.is_some() {
            return Err("is being deleted".into());
        }
        let content = self.content_of(&snapshot).ok_or("is not bound to a Keelstone snapshot")?;
        let status = content.status.clone().unwrap_or_default();
        let why = status.error.and_then(|error| error.message).map(|why| format!(": {why}")).unwrap_or_default();
        let is_ready =
            status.ready_to_use == Some(true) && snapshot.status.iter().all(|it| it.ready_to_use == Some(true));
        let placed = self.placed_snapshot(content.handle()).filter(|_| is_ready).ok_or(format!("is not ready{why}"))?;
        let may_change =
            content.annotations().get(ALLOW_MODE_CHANGE).is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        Ok(Found {
            source: DataSource::Snapshot(placed.config.volume_name.clone()),
            size: Bytes::from_api(status.restore_size.unwrap_or(0)),
            is_block: content.spec.source_volume_mode.as_ref().filter(|_| !may_change).map(|mode| is_block(Some(mode))),
            placed,
        })
    }

    pub(super) fn node_with(&self, source: &DataSource) -> Option<NodeName> {
        match source {
            DataSource::Volume(name) => self.placed_volume(name),
            DataSource::Snapshot(name) => self.placed_snapshot(name),
        }
        .map(|placed| placed.node)
    }

    /// A claim that only waits for its pod holds nothing.
    fn is_being_read(&self, key: &Key) -> bool {
        let claims = self.cache.all_naming::<PersistentVolumeClaim>(key);
        claims.iter().any(|claim| claim.metadata.deletion_timestamp.is_none() && self.volume_of(claim).is_some())
    }

    fn protect<K: Watched>(&mut self, source: &K, finalizer: &str) {
        let is_read = self.is_being_read(&source.key());
        // A finalizer cannot be added to an object that is being deleted.
        if source.finalizers().iter().any(|it| it == finalizer) != is_read
            && !(is_read && source.meta().deletion_timestamp.is_some())
        {
            self.update(source, |it| set_finalizer(it.meta_mut(), finalizer, is_read));
        }
    }

    pub(super) fn protect_claim(&mut self, Bound { claim, .. }: &Bound) {
        self.protect(&**claim, CLONING_FINALIZER);
    }

    pub(crate) fn protect_snapshot(&mut self, key: &Key) {
        let Some(snapshot) = self.cache.get::<VolumeSnapshot>(&key.namespace, &key.name) else { return };
        if self.content_of(&snapshot).is_some() {
            self.protect(&*snapshot, RESTORING_FINALIZER);
        }
    }
}
