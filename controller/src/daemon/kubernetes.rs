//! Single requests to the API server, and the check that it has CRDs that fit this release.

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelstone_api::{crd_gap, crds};
use keelstone_telemetry::{Check, Health};
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

const TIMEOUT: Duration = Duration::from_secs(4);
const LOOK_WHILE_BAD: Duration = Duration::from_secs(1);
const LOOK_WHILE_GOOD: Duration = Duration::from_secs(10);

/// One short sentence, which stays the same from one try to the next.
pub(super) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message),
        kube::Error::SerdeError(error) => anyhow!("an object cannot be read, perhaps one of a newer release: {error}"),
        other => anyhow!("cannot reach Kubernetes: {}", anyhow::Error::from(other).root_cause()),
    }
}

pub(super) async fn promptly<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let late = |_| anyhow!("cannot reach Kubernetes: no answer in {TIMEOUT:?}");
    tokio::time::timeout(TIMEOUT, request).await.map_err(late)?.map_err(explain)
}

/// Creates or replaces an object. `None` if it is no longer as it was read.
pub(super) async fn store<K>(api: &Api<K>, name: &str, object: &K) -> anyhow::Result<Option<K>>
where
    K: Resource + Clone + std::fmt::Debug + Serialize + DeserializeOwned,
{
    let write = async {
        let stored = match object.meta().resource_version {
            Some(_) => api.replace(name, &PostParams::default(), object).await,
            None => api.create(&PostParams::default(), object).await,
        };
        match stored {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            stored => stored.map(Some),
        }
    };
    promptly(write).await
}

/// Keeps `fit` current. An older CRD would silently drop fields of a stored order, so nobody leads while there is one.
pub(super) async fn watch_crds(client: &Client, health: &Health, fit: watch::Sender<bool>) -> ! {
    let (api, wanted) = (Api::all(client.clone()), crds());
    loop {
        let gap = first_gap(&api, &wanted).await;
        if let Ok(gap) = &gap {
            fit.send_replace(gap.is_none());
        }
        let problem = gap.unwrap_or_else(|error| Some(error.to_string()));
        let pause = if problem.is_some() { LOOK_WHILE_BAD } else { LOOK_WHILE_GOOD };
        health.report(Check::Kubernetes, problem);
        tokio::time::sleep(pause).await;
    }
}

async fn first_gap(
    api: &Api<CustomResourceDefinition>,
    wanted: &[CustomResourceDefinition],
) -> anyhow::Result<Option<String>> {
    for crd in wanted {
        if let Some(gap) = crd_gap(crd, promptly(api.get_opt(&crd.name_any())).await?.as_ref()) {
            return Ok(Some(gap));
        }
    }
    Ok(None)
}
