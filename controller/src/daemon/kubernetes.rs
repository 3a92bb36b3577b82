//! Single requests to the API server, and the check that it has CRDs that fit this release.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelstone_api::{crd_gap, crds};
use keelstone_telemetry::{Check, Health};
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::CrdLook;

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

/// Keeps `fit` at the last look that found the CRDs fit, or at `None` while they are not.
///
/// An older CRD would silently drop fields of a stored order, so nobody leads while there is one.
pub(super) async fn watch_crds(client: &Client, health: &Health, fit: watch::Sender<Option<CrdLook>>) -> ! {
    let (api, wanted) = (Api::all(client.clone()), crds());
    loop {
        let problem = match look_at(&api, &wanted).await {
            Ok(look) => {
                fit.send_replace(look.as_ref().ok().copied());
                look.err()
            }
            Err(error) => Some(error.to_string()),
        };
        let pause = if problem.is_some() { LOOK_WHILE_BAD } else { LOOK_WHILE_GOOD };
        health.report(Check::Kubernetes, problem);
        tokio::time::sleep(pause).await;
    }
}

/// The inner error is the first gap.
async fn look_at(
    api: &Api<CustomResourceDefinition>,
    wanted: &[CustomResourceDefinition],
) -> anyhow::Result<Result<CrdLook, String>> {
    let mut look = CrdLook { at: Instant::now(), are_leaving: false };
    for crd in wanted {
        let installed = promptly(api.get_opt(&crd.name_any())).await?;
        if let Some(gap) = crd_gap(crd, installed.as_ref()) {
            return Ok(Err(gap));
        }
        look.are_leaving |= installed.is_some_and(|crd| crd.metadata.deletion_timestamp.is_some());
    }
    Ok(Ok(look))
}
