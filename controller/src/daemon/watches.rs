//! Watching the API server.

use std::collections::BTreeMap;
use std::fmt::Debug;

use futures::stream::{BoxStream, select_all};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, NodeStatus, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use keelstone_api::{
    LocalDisk, LocalDiskClaim, LocalDiskVolume, LocalStorageNode, LocalVolume, StorageConfig, VolumePolicy, VolumeSet,
};
use keelstone_telemetry::{Check, Health};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

use super::kubernetes::explain;
use crate::claims::CAPACITY_SELECTOR;
use crate::cluster::{Change, Kind, Watched};

/// A watch is renewed this often, so that one to a server that died in silence is noticed.
const RENEW_SECONDS: u32 = 60;

/// A change, or why a kind cannot be listed.
type News = Result<Change, (Kind, String)>;

pub(super) fn all(client: &Client, namespace: &str, health: Health) -> impl Stream<Item = Change> + use<> {
    let capacity = Config::default().labels(&our_capacity());
    let streams = select_all([
        watch(Api::all(client.clone()), Config::default(), trim_node),
        watch(Api::all(client.clone()), Config::default().fields("spec.nodeName="), trim_pod),
        watch::<CSIStorageCapacity>(Api::namespaced(client.clone(), namespace), capacity, |_| {}),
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

fn trim_pod(pod: &mut Pod) {
    if let Some(spec) = &mut pod.spec {
        (spec.containers, spec.init_containers) = Default::default();
    }
}

fn whole<K: Watched + DeserializeOwned + Debug + Send + 'static>(client: &Client) -> BoxStream<'static, News> {
    watch::<K>(Api::all(client.clone()), Config::default(), |_| {})
}

/// `trim` drops what is large and never read. Writes are patches, so they lose nothing by it.
fn watch<K>(api: Api<K>, config: Config, trim: fn(&mut K)) -> BoxStream<'static, News>
where
    K: Watched + DeserializeOwned + Debug + Send + 'static,
{
    let keep = move |mut object: K| {
        if object.meta().managed_fields.is_some() {
            object.managed_fields_mut().iter_mut().for_each(|entry| entry.fields_v1 = None);
        }
        trim(&mut object);
        object.wrap()
    };
    let mut listed = Vec::new();
    let change = move |event| {
        match event {
            Ok(Event::Apply(object)) => return Some(Ok(Change::Applied(keep(object)))),
            Ok(Event::Delete(object)) => return Some(Ok(Change::Deleted(K::key(&object)))),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.push(keep(object)),
            Ok(Event::InitDone) => return Some(Ok(Change::Listed(K::KIND, std::mem::take(&mut listed)))),
            Err(Error::InitialListFailed(error)) => {
                return Some(Err((K::KIND, format!("cannot list {}: {}", K::plural(&()), explain(error)))));
            }
            Err(error) => tracing::warn!("cannot watch {}: {error}", K::plural(&())),
        }
        None
    };
    watcher(api, config.timeout(RENEW_SECONDS)).default_backoff().map(change).filter_map(std::future::ready).boxed()
}
