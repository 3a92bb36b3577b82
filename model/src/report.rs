//! What an agent says about its node. A report is the whole state of one thing.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Bytes, Filesystem, FsKind, Home, PoolClass, Version, VolumeName, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Node(NodeReport),
    Disk(DiskReport),
    Claim(ClaimReport),
    Volume(VolumeReport),
}

/// Names the thing that a report is about. Both ends keep reports in this order, and page by it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReportKey {
    Node,
    Disk(String),
    Claim(Uuid),
    Volume(Uuid),
}

impl Report {
    pub fn key(&self) -> ReportKey {
        match self {
            Self::Node(_) => ReportKey::Node,
            Self::Disk(disk) => ReportKey::Disk(disk.name.clone()),
            Self::Claim(claim) => ReportKey::Claim(claim.id),
            Self::Volume(volume) => ReportKey::Volume(volume.id),
        }
    }

    /// An upper bound on the bytes that this report takes in a message.
    pub fn weight(&self) -> usize {
        self.text_bytes() + limits::PROBLEM_BYTES
    }

    /// The part of its size that its sender chooses.
    pub fn text_bytes(&self) -> usize {
        let said = |problem: &Problem| problem.reason.len() + problem.message.len();
        match self {
            Self::Node(_) => limits::REPORT_BYTES,
            Self::Claim(claim) => claim.problem.as_ref().map_or(0, said),
            Self::Disk(DiskReport { path, links, hardware: it, state, .. }) => {
                let texts = [path, &it.serial, &it.wwn, &it.location, &it.vendor, &it.model, &it.protocol];
                let problem = if let DiskState::Unusable { problem, .. } = state { said(problem) } else { 0 };
                texts.into_iter().chain(links).map(|text| text.len() + size_of::<String>()).sum::<usize>() + problem
            }
            Self::Volume(VolumeReport { problem, device, mounts, .. }) => {
                problem.as_ref().map_or(0, said) + device.len() + mounts.iter().map(MountReport::weight).sum::<usize>()
            }
        }
    }
}

impl fmt::Display for ReportKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => write!(out, "node"),
            Self::Disk(name) => write!(out, "disk/{name}"),
            Self::Claim(id) => write!(out, "claim/{id}"),
            Self::Volume(id) => write!(out, "volume/{id}"),
        }
    }
}

/// Why something waits or has failed, in the form of a Kubernetes condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(limits::PROBLEM_BYTES));
        Self { reason: reason.to_owned(), message }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub address: String,
    pub pools: Vec<PoolReport>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolReport {
    pub class: PoolClass,
    pub path: String,
    /// The most that all volumes in the pool may add up to.
    pub total: Bytes,
    pub problem: Option<Problem>,
}

/// What a device says about itself. Any text may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    pub size: Bytes,
    pub class: PoolClass,
    pub serial: String,
    pub wwn: String,
    /// Where it is plugged in, which tells otherwise equal disks apart.
    pub location: String,
    pub vendor: String,
    pub model: String,
    pub protocol: String,
}

/// A WWN without the prefixes and letter case that vary between kernels and udev releases.
pub fn plain_wwn(wwn: &str) -> String {
    let wwn = wwn.to_ascii_lowercase();
    ["0x", "naa.", "eui."].iter().find_map(|prefix| wwn.strip_prefix(prefix)).unwrap_or(&wwn).to_owned()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskReport {
    pub name: String,
    pub path: String,
    pub links: Vec<String>,
    pub major: u32,
    pub minor: u32,
    pub hardware: Hardware,
    pub state: DiskState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskState {
    Blank,
    Unusable { problem: Problem, partitioned: bool },
    Claimed { id: Uuid, cluster: Uuid, usable: Bytes, usage: DiskUse },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskUse {
    Free,
    Volume { id: Uuid, name: VolumeName },
    Wiping { left: Bytes },
}

/// An agent's answer to a disk order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimReport {
    pub id: Uuid,
    pub version: Version,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeReport {
    pub id: Uuid,
    pub name: VolumeName,
    /// The order that this state answers. `None` for data on disk that the ledger does not know.
    pub version: Option<Version>,
    pub state: CopyState,
    pub problem: Option<Problem>,
    pub home: Home,
    pub size: Bytes,
    /// The copy found on disk. While there is one, it takes `size` from its pool.
    pub copy: Option<Uuid>,
    /// The cluster that the copy was made for.
    pub cluster: Option<Uuid>,
    pub content: Content,
    pub device: String,
    pub mounts: Vec<MountReport>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// Not made yet, or not readable just now.
    Pending,
    Ready,
    /// Its disk or pool is away.
    Missing,
    /// Its disk or pool is there, and the data is not.
    Lost,
    Deleted,
}

/// What has been put on a copy. It is stored with the data, before the step that it describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    #[default]
    Unused,
    /// `mkfs` may have been cut short. Nothing was ever mounted, so it may run again.
    Formatting,
    Formatted(FsKind),
    /// Was handed out as a block device, so any byte may be a user's.
    Raw,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    Block,
    Filesystem(Filesystem),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountReport {
    pub path: String,
    pub access: Access,
    /// The CSI number of the access mode.
    pub access_mode: i32,
    pub mounted: bool,
}

impl MountReport {
    fn weight(&self) -> usize {
        let options = match &self.access {
            Access::Block => 0,
            Access::Filesystem(filesystem) => filesystem.options.iter().map(|option| option.len() + 3).sum(),
        };
        self.path.len() + options + 32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: Bytes,
    pub used: Bytes,
    pub available: Bytes,
    pub inodes: u64,
    pub used_inodes: u64,
}
