//! VolumeSets: from a spec to its members, and from those to their nodes.

mod claims;
mod design;
mod plan;
mod roles;
mod spec;

use std::sync::Arc;
use std::time::Duration;

pub use claims::was_member_of;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::{AnyVolume, MemberStatus};
use keelstone_model::{Bytes, NodeName};
pub use plan::Failure;
use sha2::{Digest, Sha256};

use crate::{Placed, Profile, Refusal, Wish};

/// A spec that was accepted.
#[derive(Clone, Debug)]
pub struct Design {
    pub terms: Terms,
    /// In planning order.
    pub members: Vec<Member>,
}

/// What a spec says about the set as a whole.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub is_rolling: bool,
    pub quota: Option<Bytes>,
    pub waits: bool,
    pub timeout: Duration,
    pub task: String,
    pub deletes_removed: bool,
    pub deletes_failed: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// Its entry in the set's status, whose `nodes` are empty until it is planned.
    pub status: MemberStatus,
    pub profile: Profile,
    pub claims: Vec<MemberClaim>,
    /// Something else has the name of one of its claims.
    pub conflict: Option<Refusal>,
}

#[derive(Clone, Debug)]
pub struct MemberClaim {
    pub name: String,
    /// What counts towards the quota.
    pub requested: Bytes,
    pub wish: Wish,
    /// The nodes of its volume, if it has one.
    pub nodes: Vec<NodeName>,
}

/// A claim that is in the cluster already.
#[derive(Clone, Debug)]
pub struct Existing {
    pub claim: Arc<PersistentVolumeClaim>,
    pub volume: Option<Held>,
}

/// A claim's volume.
#[derive(Clone, Debug)]
pub struct Held {
    pub nodes: Vec<NodeName>,
    pub size: Bytes,
}

impl Held {
    pub fn of(volume: AnyVolume) -> Option<Self> {
        Some(Self { nodes: Placed::of(volume)?.nodes, size: volume.config()?.usable() })
    }
}

impl Member {
    pub fn is_planned(&self) -> bool {
        !self.status.nodes.is_empty()
    }

    pub fn nodes(&self) -> Vec<NodeName> {
        self.status.nodes.iter().filter_map(|node| node.parse().ok()).collect()
    }

    /// Stands for all that a rollout changes.
    pub fn fingerprint(&self) -> String {
        let line = |MemberClaim { name, requested, wish, .. }: &MemberClaim| {
            format!("{name} {} {} {}\n", wish.settings.limits.iops, wish.settings.limits.throughput.0, requested.0)
        };
        let mut lines: Vec<String> = self.claims.iter().map(line).collect();
        lines.sort();
        format!("{:x}", Sha256::digest(lines.concat()))
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "shard {}, member {}", self.status.shard, self.status.member)
    }
}
