//! The Kubernetes objects behind CSI's names and ids.

use std::fmt::Debug;

use keelstone_tests::PATIENCE;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::wait::await_condition,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tonic::{Result, Status};

/// The objects of one kind that this adapter has made.
pub struct Objects<K> {
    pub api: Api<K>,
    /// Begins each of their names.
    pub prefix: &'static str,
}

pub fn require(present: bool, field: &str) -> Result<()> {
    if present { Ok(()) } else { Err(Status::invalid_argument(format!("{field} is required"))) }
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

/// Treats one HTTP status as success.
fn tolerate<T>(code: u16, result: kube::Result<T>) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop).map_err(unavailable),
    }
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize + Send + 'static> Objects<K> {
    /// A CSI name is up to 128 arbitrary bytes, and an object's name is a DNS label.
    pub fn id_for(&self, name: &str) -> String {
        format!("{}{:.40}", self.prefix, format!("{:x}", Sha256::digest(name)))
    }

    /// An id that this adapter cannot have issued names nothing, and must not reach a URL.
    fn issued(&self, id: &str) -> bool {
        let hash = id.strip_prefix(self.prefix);
        hash.is_some_and(|hash| hash.len() == 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    pub async fn get(&self, id: &str) -> Result<K> {
        let found = if self.issued(id) { self.api.get_opt(id).await.map_err(unavailable)? } else { None };
        found.ok_or_else(|| Status::not_found(format!("there is no {} {id}", K::kind(&()))))
    }

    /// In the order of their ids.
    pub async fn list(&self) -> Result<Vec<K>> {
        let mut all = self.api.list(&Default::default()).await.map_err(unavailable)?.items;
        all.retain(|object| self.issued(&object.name_any()));
        all.sort_by_key(ResourceExt::name_any);
        Ok(all)
    }

    /// Returns the object of that name, which may be an earlier one.
    pub async fn ensure(&self, object: &K) -> Result<K> {
        tolerate(409, self.api.create(&PostParams::default(), object).await)?;
        self.get(&object.name_any()).await
    }

    pub async fn set(&self, id: &str, spec: Value) -> Result<()> {
        tolerate(404, self.api.patch(id, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await)
    }

    pub async fn destroy(&self, id: &str) -> Result<()> {
        if self.issued(id) {
            self.set(id, json!({"delete": true})).await?;
            self.watch(id, |object| object.is_none()).await?;
        }
        Ok(())
    }

    pub async fn wait(&self, id: &str, until: impl Fn(&K) -> bool) -> Result<K> {
        let found = self.watch(id, |object| object.is_none_or(&until)).await?;
        found.ok_or_else(|| unavailable(format!("{id} has vanished")))
    }

    async fn watch(&self, id: &str, until: impl Fn(Option<&K>) -> bool) -> Result<Option<K>> {
        tokio::time::timeout(PATIENCE, await_condition(self.api.clone(), id, until))
            .await
            .map_err(|_| Status::deadline_exceeded(format!("see `kubectl describe {} {id}`", K::plural(&()))))?
            .map_err(unavailable)
    }
}
