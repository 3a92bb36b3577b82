//! Every limit that a user can meet. `docs/limits.md` states them.

use crate::Bytes;

pub const MESSAGE_BYTES: usize = 512 * 1024;
pub const VOLUMES_PER_NODE: usize = 1000;
/// Keeps one agent from filling etcd.
pub const DISKS_PER_NODE: usize = 1000;
/// Volumes, disks and recent deletions together.
pub const REPORTS_PER_NODE: usize = 100_000;
/// The text in those reports: paths, options and problems.
pub const REPORTED_BYTES_PER_NODE: usize = 16 << 20;
/// A report on anything but a volume, whose mounts have limits of their own.
pub const REPORT_BYTES: usize = 16 * 1024;
pub const MOUNTS_PER_VOLUME: usize = 128;
pub const MOUNT_PATH_BYTES: usize = 1024;
pub const MOUNT_OPTIONS_BYTES: usize = 1024;
pub const PROBLEM_BYTES: usize = 1024;
pub const VOLUME_BYTES: Bytes = Bytes(1 << 50);
/// Volumes in a pool are whole multiples of this.
pub const EXTENT: Bytes = Bytes::mib(4);
