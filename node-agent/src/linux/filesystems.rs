//! Making, growing and checking filesystems.

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::ensure;
use keelstone_model::{Bytes, FsKind};

use super::command::{self, run};
use super::devices::{from_sysfs, open, sysfs};
use crate::host::{Device, DeviceState, HostResult, OpenMode};
use crate::page_cache::drop_cache;

/// Where ext4's superblock has its magic number, which its state follows.
const EXT4_MAGIC_AT: u64 = 1024 + 56;
const EXT4_MAGIC: u16 = 0xef53;
const EXT4_HAS_ERRORS: u16 = 2;

/// Nothing is discarded: that would give a preallocated image's blocks back.
pub(super) fn make(device: &Device, kind: FsKind, zeroed: bool) -> HostResult<()> {
    let extended = if zeroed { "nodiscard,assume_storage_prezeroed=1" } else { "nodiscard" };
    match kind {
        FsKind::Ext4 => {
            // Smaller blocks could not be mounted after a move to 4 KiB sectors, but a tiny volume needs them for its journal.
            let block =
                if from_sysfs(&sysfs(device), DeviceState::Live)?.size < Bytes::mib(64) { "-b-1024" } else { "-b4096" };
            run("mkfs.ext4", &[&"-q", &"-F", &"-m0", &block, &"-eremount-ro", &"-E", &extended, &device.path])
        }
        // The image's mkfs.xfs may be newer than the node's kernel, and before 5.19 that cannot mount `nrext64`.
        FsKind::Xfs => run("mkfs.xfs", &[&"-q", &"-f", &"-K", &"-ssize=4096", &"-inrext64=0", &device.path]),
    }
}

pub(super) fn grow(device: &Device, path: &Path) -> HostResult<()> {
    const XFS: u32 = u32::from_be_bytes(*b"XFSB");
    if u32::try_from(rustix::fs::statfs(path)?.f_type) == Ok(XFS) {
        return run("xfs_growfs", &[&"-d", &path]);
    }
    ensure!(
        !has_met_errors(device, OpenMode::Read)?,
        "it has met errors, and must be checked first; restart the pods that use it"
    );
    run("resize2fs", &[&device.path])
}

/// The kernel keeps that mark on ext4, and refuses to grow it, until it has been checked.
fn has_met_errors(device: &Device, mode: OpenMode) -> HostResult<bool> {
    let (file, mut fields) = (open(device, mode)?, [[0; 2]; 2]);
    drop_cache(&file)?;
    file.read_exact_at(fields.as_flattened_mut(), EXT4_MAGIC_AT)?;
    let [magic, state] = fields.map(u16::from_le_bytes);
    Ok(magic == EXT4_MAGIC && state & EXT4_HAS_ERRORS != 0)
}

/// Makes only the repairs that are safe without asking, and none while anything has the device mounted.
pub(super) fn check_ext4_if_marked(device: &Device) -> HostResult<()> {
    // A device that is held or cannot be read fails the mount, which says more.
    if !has_met_errors(device, OpenMode::Exclusive).unwrap_or(false) {
        return Ok(());
    }
    // A large one may need longer than any other tool, and would only begin again.
    let output = command::output_with("e2fsck", &[&"-p", &device.path], &[], None)?;
    let said = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    tracing::warn!("{device} had met errors; e2fsck ended with {}: {:.4000}", output.status, said.trim());
    Ok(())
}
