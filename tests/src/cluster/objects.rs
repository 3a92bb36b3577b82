//! Creating, reading and waiting on Kubernetes objects.

use std::{fmt::Debug, pin::pin};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, api::core::v1::Event};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
    discovery,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::Cluster;
use crate::eventually;

/// Lets one function serve both cluster-scoped and namespaced kinds.
pub trait Scope: Sized {
    const NAMESPACED: bool;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(cluster: &Cluster) -> Api<K>;
}

impl Scope for ClusterResourceScope {
    const NAMESPACED: bool = false;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(cluster: &Cluster) -> Api<K> {
        Api::all(cluster.client.clone())
    }
}

impl Scope for NamespaceResourceScope {
    const NAMESPACED: bool = true;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(cluster: &Cluster) -> Api<K> {
        Api::namespaced(cluster.client.clone(), &cluster.namespace)
    }
}

/// Any typed resource. Namespaced ones are looked for in the test's namespace.
pub trait Object:
    Resource<DynamicType = (), Scope: Scope> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: Scope> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl Cluster {
    pub fn api<K: Object>(&self) -> Api<K> {
        K::Scope::api(self)
    }

    /// Creates an object from a builder or from JSON, and returns its name.
    pub async fn create(&self, manifest: impl Serialize) -> Result<String> {
        let (api, object) = self.locate(manifest).await?;
        let created = api.create(&PostParams::default(), &object).await;
        Ok(created.with_context(|| format!("creating {}", object.name_any()))?.name_any())
    }

    /// Like [`Self::create`], but the object may exist.
    pub async fn apply(&self, manifest: impl Serialize) -> Result<String> {
        let (api, object) = self.locate(manifest).await?;
        let (name, parameters) = (object.name_any(), PatchParams::apply("keelstone-tests").force());
        api.patch(&name, &parameters, &Patch::Apply(&object)).await.with_context(|| format!("applying {name}"))?;
        Ok(name)
    }

    async fn locate(&self, manifest: impl Serialize) -> Result<(Api<DynamicObject>, DynamicObject)> {
        let object: DynamicObject = serde_json::from_value(serde_json::to_value(manifest)?)?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("the manifest has no kind")?)?;
        let (resource, capabilities) = discovery::pinned_kind(&self.client, &kind).await?;
        if capabilities.scope == discovery::Scope::Namespaced {
            return Ok((Api::namespaced_with(self.client.clone(), &self.namespace, &resource), object));
        }
        let api = Api::all_with(self.client.clone(), &resource);
        self.made(|made| made.objects.push((resource, object.name_any())));
        Ok((api, object))
    }

    pub async fn get<K: Object>(&self, name: &str) -> Result<K> {
        self.api().get(name).await.with_context(|| format!("reading {} {name}", K::kind(&())))
    }

    pub async fn json<K: Object>(&self, name: &str) -> Result<Value> {
        Ok(serde_json::to_value(self.get::<K>(name).await?)?)
    }

    pub async fn list<K: Object>(&self) -> Result<Vec<K>> {
        Ok(self.api().list(&ListParams::default()).await?.items)
    }

    pub async fn list_json<K: Object>(&self) -> Result<Vec<Value>> {
        self.list::<K>().await?.iter().map(|object| Ok(serde_json::to_value(object)?)).collect()
    }

    /// Applies a JSON merge patch.
    pub async fn patch<K: Object>(&self, name: &str, patch: Value) -> Result<K> {
        let patched = self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.with_context(|| format!("patching {} {name}", K::kind(&())))
    }

    /// Asks for deletion and returns at once.
    pub async fn delete<K: Object>(&self, name: &str) -> Result<()> {
        let deleted = self.api::<K>().delete(name, &DeleteParams::default()).await;
        deleted.map(drop).with_context(|| format!("deleting {} {name}", K::kind(&())))
    }

    /// Deletes an object and waits until it is gone.
    pub async fn remove<K: Object>(&self, name: &str) -> Result<()> {
        self.delete::<K>(name).await?;
        self.gone::<K>(name).await
    }

    pub async fn gone<K: Object>(&self, name: &str) -> Result<()> {
        self.watch::<K, _>(name, "to be gone", |object| object.is_none().then_some(())).await
    }

    /// Waits until the object exists and `wanted` holds. `what` completes "waited for Pod x ...".
    pub async fn wait<K: Object>(&self, name: &str, what: &str, wanted: impl Fn(&K) -> bool) -> Result<K> {
        self.watch(name, what, |object: Option<&K>| object.filter(|object| wanted(object)).cloned()).await
    }

    /// Like [`Self::wait`], on the object's JSON, where a missing field reads as null.
    pub async fn wait_json<K: Object>(&self, name: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        self.watch(name, what, |object: Option<&K>| serde_json::to_value(object?).ok().filter(&wanted)).await
    }

    async fn watch<K: Object, T>(&self, name: &str, what: &str, judge: impl Fn(Option<&K>) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + self.patience;
        let mut changes = pin!(watch_object(self.api::<K>(), name).default_backoff());
        let mut last = String::from("nothing");
        while let Ok(Some(change)) = timeout_at(deadline, changes.next()).await {
            last = match change {
                Ok(object) => match (judge(object.as_ref()), object) {
                    (Some(found), _) => return Ok(found),
                    (None, None) => "no such object".into(),
                    (None, Some(mut object)) => {
                        object.meta_mut().managed_fields = None;
                        serde_yaml_ng::to_string(&object)?
                    }
                },
                Err(error) => error.to_string(),
            };
        }
        let events = self.events::<K>(name).await?.join("\n");
        bail!("waited {:?} for {} {name} {what}. Last seen:\n{last}\nEvents:\n{events}", self.patience, K::kind(&()))
    }

    /// The object's events, oldest first, each as `<type> <reason>: <message>`.
    pub async fn events<K: Object>(&self, name: &str) -> Result<Vec<String>> {
        let mut fields = format!("involvedObject.kind={},involvedObject.name={name}", K::kind(&()));
        if K::Scope::NAMESPACED {
            fields += &format!(",involvedObject.namespace={}", self.namespace);
        }
        let mut events =
            Api::<Event>::all(self.client.clone()).list(&ListParams::default().fields(&fields)).await?.items;
        events.sort_by_key(|event| event.creation_timestamp());
        let line = |event: Event| {
            let [kind, reason, message] = [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
            format!("{kind} {reason}: {message}")
        };
        Ok(events.into_iter().map(line).collect())
    }

    /// Waits for an event that contains all these words, and returns it.
    pub async fn event<K: Object>(&self, name: &str, words: &[&str]) -> Result<String> {
        eventually(&format!("an event on {} {name} with {words:?}", K::kind(&())), self.patience, async || {
            let events = self.events::<K>(name).await?;
            let found = events.iter().find(|event| words.iter().all(|word| event.contains(word)));
            found.cloned().with_context(|| format!("its events are {events:#?}"))
        })
        .await
    }
}
