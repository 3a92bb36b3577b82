//! Watching the API server.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{BoxStream, select_all, unfold};
use futures::{Stream, StreamExt};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Namespace, Node, NodeStatus, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass, VolumeAttributesClass};
use keelstone_api::csi_snapshots::{VolumeSnapshot, VolumeSnapshotClass, VolumeSnapshotContent};
use keelstone_api::{
    LocalDisk, LocalDiskClaim, LocalDiskVolume, LocalStorageNode, LocalVolume, LocalVolumeMigrate, LocalVolumeSnapshot,
    LocalVolumeSnapshotRestore, ResizePolicy, StorageConfig, VolumePolicy, VolumeSet,
};
use keelstone_telemetry::{Check, Health};
use kube::api::ListParams;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, watcher};
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::kubernetes::explain;
use super::seen::Seen;
use crate::claims::CAPACITY_SELECTOR;
use crate::cluster::{Change, Kind, Watched};
use crate::failover::guard_selector;

/// A watch is renewed this often, so that one to a server that died in silence is noticed.
const RENEW_SECONDS: u32 = 60;
/// A page takes several times the memory of its objects while it is read.
const PAGE: u32 = 250;
const LOOK_FOR_KIND: Duration = Duration::from_secs(10);

/// A change, or why a kind cannot be listed.
type News = Result<Change, (Kind, String)>;

pub(super) fn all(client: &Client, namespace: &str, health: Health) -> impl Stream<Item = Change> + use<> {
    let capacity = Config::default().labels(&our_capacity());
    let guards = Config::default().labels(&guard_selector());
    let streams = select_all([
        watch(Api::all(client.clone()), Config::default(), trim_node),
        watch(Api::all(client.clone()), Config::default().fields("spec.nodeName="), trim_pod),
        watch::<CSIStorageCapacity>(Api::namespaced(client.clone(), namespace), capacity, |_| {}),
        watch::<ReplicaSet>(Api::namespaced(client.clone(), namespace), guards, |_| {}),
        whole::<StorageClass>(client),
        whole::<PersistentVolumeClaim>(client),
        whole::<PersistentVolume>(client),
        whole::<LocalVolume>(client),
        whole::<LocalDiskVolume>(client),
        whole::<LocalDisk>(client),
        whole::<LocalDiskClaim>(client),
        whole::<LocalStorageNode>(client),
        whole::<StorageConfig>(client),
        whole::<VolumePolicy>(client),
        whole::<VolumeSet>(client),
        whole::<LocalVolumeSnapshot>(client),
        whole::<LocalVolumeSnapshotRestore>(client),
        whole::<LocalVolumeMigrate>(client),
        whole::<ResizePolicy>(client),
        whole::<Namespace>(client),
        optional::<VolumeAttributesClass>(client),
        optional::<VolumeSnapshot>(client),
        optional::<VolumeSnapshotContent>(client),
        optional::<VolumeSnapshotClass>(client),
    ]);
    // Without a list the cache is incomplete, and nothing at all is decided.
    let mut unlisted = BTreeMap::new();
    streams.filter_map(move |news| {
        let is_changed = match &news {
            Err((kind, why)) => unlisted.insert(*kind, why.clone()).as_ref() != Some(why),
            Ok(Change::Listed(kind, _)) => unlisted.remove(kind).is_some(),
            Ok(_) => false,
        };
        if is_changed {
            health.report(Check::Watches, unlisted.values().next().cloned());
        }
        std::future::ready(news.ok())
    })
}

pub(super) fn our_capacity() -> String {
    format!("{}={}", CAPACITY_SELECTOR.0, CAPACITY_SELECTOR.1)
}

fn trim_node(node: &mut Node) {
    node.status =
        node.status.take().map(|status| NodeStatus { conditions: status.conditions, ..NodeStatus::default() });
}

pub(super) fn trim_pod(pod: &mut Pod) {
    if let Some(spec) = &mut pod.spec {
        (spec.containers, spec.init_containers) = Default::default();
    }
}

fn whole<K: Watched + DeserializeOwned + Debug + Send + 'static>(client: &Client) -> BoxStream<'static, News> {
    watch::<K>(Api::all(client.clone()), Config::default(), |_| {})
}

/// For a kind that the cluster may lack, or get later. Meanwhile it has no objects.
fn optional<K: Watched + DeserializeOwned + Debug + Send + Sync + 'static>(
    client: &Client,
) -> BoxStream<'static, News> {
    let client = client.clone();
    let arrival = unfold((Api::<K>::all(client.clone()), Duration::ZERO), async |(api, pause)| {
        tokio::time::sleep(pause).await;
        let listed = api.list_metadata(&ListParams::default().limit(1)).await;
        is_unknown_kind(&listed.err()?).then(|| (Ok(Change::Listed(K::KIND, Vec::new())), (api, LOOK_FOR_KIND)))
    });
    arrival.chain(whole::<K>(&client)).boxed()
}

fn is_unknown_kind(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// `trim` drops what is large and never read. Writes are patches, so they lose nothing by it.
fn watch<K>(api: Api<K>, config: Config, trim: fn(&mut K)) -> BoxStream<'static, News>
where
    K: Watched + DeserializeOwned + Debug + Send + 'static,
{
    let mut seen = Seen::new(trim);
    let change = move |event| match event {
        Ok(event) => seen.take(event).map(Ok),
        Err(Error::InitialListFailed(error)) if K::KIND >= Kind::Attributes && is_unknown_kind(&error) => {
            Some(Ok(Change::Listed(K::KIND, Vec::new())))
        }
        Err(Error::InitialListFailed(error)) => {
            Some(Err((K::KIND, format!("cannot list {}: {}", K::plural(&()), explain(error)))))
        }
        Err(error) => {
            tracing::warn!("cannot watch {}: {error}", K::plural(&()));
            None
        }
    };
    watcher(api, config.timeout(RENEW_SECONDS).page_size(PAGE))
        .default_backoff()
        .map(change)
        .filter_map(std::future::ready)
        .boxed()
}
