//! Choosing the one replica that acts.
//!
//! A Lease is not a fence: a paused leader can still finish a request that it had begun. That is harmless, because
//! every write rests on a `resourceVersion` or a fixed name, and agents refuse older orders.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use keelstone_api::LEASE;
use kube::api::DeleteParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::kubernetes::{promptly, store};

/// Others wait this long for a Lease to change, by their own clocks, so the machines' clocks need not agree.
const EXPIRES: Duration = Duration::from_secs(15);
/// A leader acts for this long after it sent its last successful renewal.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// An exit waits no longer than this for the API server.
const RESIGN_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Election {
    leases: Api<Lease>,
    me: String,
    term_ends: Cell<Instant>,
}

impl Election {
    pub fn new(client: &Client, namespace: &str, me: String) -> Self {
        Self { leases: Api::namespaced(client.clone(), namespace), me, term_ends: Cell::new(Instant::now()) }
    }

    /// Ask before acting: a process that was paused has not yet seen its timers fire.
    pub fn is_leading(&self) -> bool {
        Instant::now() < self.term_ends.get()
    }

    pub async fn win(&self) -> Lease {
        let (mut seen, mut last_error) = ((None, Instant::now()), String::new());
        loop {
            match self.contend(&mut seen).await {
                Ok(Some(lease)) => return lease,
                Ok(None) => {}
                Err(error) if error.to_string() == last_error => {}
                Err(error) => {
                    last_error = error.to_string();
                    tracing::warn!("cannot take the Lease {LEASE}: {error}");
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// `seen` is the Lease's last version, and since when it has been that.
    async fn contend(&self, seen: &mut (Option<String>, Instant)) -> anyhow::Result<Option<Lease>> {
        let mut lease = promptly(self.leases.get_opt(LEASE)).await?.unwrap_or_default();
        if lease.metadata.resource_version != seen.0 {
            *seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        if holder(&lease).is_some_and(|holder| holder != self.me) && seen.1.elapsed() < EXPIRES {
            return Ok(None);
        }
        let transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        lease.metadata.name = Some(LEASE.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.me.clone()),
            lease_duration_seconds: Some(EXPIRES.as_secs().try_into()?),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });
        self.renew(lease).await
    }

    /// Renews the Lease for as long as it can, and then says why it cannot.
    pub async fn hold(&self, mut lease: Lease) -> &'static str {
        let why = loop {
            let renewal = async {
                sleep(RENEW_EVERY).await;
                self.renew(lease.clone()).await
            };
            match timeout_at(self.term_ends.get(), renewal).await {
                Ok(Ok(Some(renewed))) => lease = renewed,
                // Even if we are still its holder: etcd may have been restored, and our watches be from another past.
                Ok(Ok(None)) => break "the Lease was changed under us",
                Ok(Err(error)) => tracing::warn!("cannot renew the Lease: {error}"),
                Err(_) => break "the Lease was not renewed in time",
            }
        };
        self.term_ends.set(Instant::now());
        why
    }

    /// `None` if the Lease is no longer as it was read.
    async fn renew(&self, mut lease: Lease) -> anyhow::Result<Option<Lease>> {
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let stored = store(&self.leases, LEASE, &lease).await?;
        if stored.is_some() {
            self.term_ends.set(sent + TERM);
        }
        Ok(stored)
    }

    /// Lets another replica take over at once. Call it only after acting has stopped.
    pub async fn resign(&self) {
        self.term_ends.set(Instant::now());
        let release = async {
            // A renewal may still be on its way, so this can take a second try.
            while let Some(mut lease) = promptly(self.leases.get_opt(LEASE)).await?
                && holder(&lease) == Some(&self.me)
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                if store(&self.leases, LEASE, &lease).await?.is_some() {
                    tracing::info!("released the Lease");
                    break;
                }
            }
            anyhow::Ok(())
        };
        if let Err(error) = timeout(RESIGN_WITHIN, release).await.context("no answer").flatten() {
            tracing::warn!("the Lease is left to expire: {error}");
        }
    }

    pub async fn abolish(&self) -> anyhow::Result<()> {
        promptly(self.leases.delete(LEASE, &DeleteParams::default())).await.map(drop)
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
