//! Device-mapper nodes: finding any by its name, and the one that each attached LVM volume has of its own.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use keelstone_model::{Bytes, Uuid};
use parking_lot::Mutex;

use super::command::run;
use super::devices::{self, SECTOR, attribute, from_sysfs, linked};
use crate::host::{Attached, Device, HostResult, LoopState};

/// A UUID that begins so and has a suffix marks a private layer, which neither udev nor the node's LVM looks into.
const PRIVATE: &str = "LVM-keelstone";

/// Names by the inode of their folder in sysfs, which a new device never shares with an old one.
#[derive(Default)]
pub(super) struct Mapper(Mutex<HashMap<u64, String>>);

impl Mapper {
    /// The sysfs folders of the nodes whose names are wanted.
    pub(super) fn folders(&self, is_wanted: impl Fn(&str) -> bool) -> HostResult<Vec<PathBuf>> {
        let mut names = self.0.lock();
        let (mut before, mut folders) = (std::mem::take(&mut *names), Vec::new());
        for entry in fs::read_dir("/sys/block")?.flatten() {
            let is_mapping = entry.file_name().as_encoded_bytes().starts_with(b"dm-");
            let read = || is_mapping.then(|| attribute(&entry.path(), "dm/name"))?.filter(|name| !name.is_empty());
            if let Some(name) = before.remove(&entry.ino()).or_else(read) {
                folders.extend(is_wanted(&name).then(|| entry.path()));
                names.insert(entry.ino(), name);
            }
        }
        Ok(folders)
    }

    pub(super) fn find(&self, name: &str) -> HostResult<Option<Attached>> {
        let Some(folder) = self.folders(|other| other == name)?.pop() else { return Ok(None) };
        from_sysfs(&folder, if has_lost_a_disk(&folder) { LoopState::Orphaned } else { LoopState::Live }).map(Some)
    }
}

/// A disk that is pulled leaves a dangling link behind, and is another device when it returns.
fn has_lost_a_disk(folder: &Path) -> bool {
    linked(folder, "slaves").iter().any(|slave| slave.canonicalize().map_or(true, |slave| has_lost_a_disk(&slave)))
}

pub(super) fn head_name(copy: Uuid) -> String {
    format!("keelstone-{}", copy.simple())
}

fn linear(size: Bytes, onto: &Device) -> String {
    format!("0 {} linear {}:{} 0", size.0 / SECTOR, onto.major, onto.minor)
}

pub(super) fn create_head(copy: Uuid, size: Bytes, onto: &Device) -> HostResult<()> {
    let (name, uuid) = (head_name(copy), format!("{PRIVATE}{}-head", copy.simple()));
    run("dmsetup", &[&"create", &name, &"--uuid", &uuid, &"--table", &linear(size, onto)]).inspect_err(|_| {
        // A crash may have left one without a table, which sysfs does not show. One that is open stays.
        run("dmsetup", &[&"remove", &name]).ok();
    })
}

/// The kernel swaps the table within the second call, so a crash leaves nothing suspended.
pub(super) fn stretch_head(copy: Uuid, size: Bytes, onto: &Device) -> HostResult<()> {
    run("dmsetup", &[&"reload", &head_name(copy), &"--table", &linear(size, onto)])?;
    run("dmsetup", &[&"resume", &"--nolockfs", &head_name(copy)])
}

pub(super) fn remove(device: &Device) -> HostResult<()> {
    let name = attribute(&devices::sysfs(device), "dm/name").filter(|name| name.starts_with("keelstone-"));
    name.map_or(Ok(()), |name| run("dmsetup", &[&"remove", &"--retry", &name]))
}

/// `blkid` finds nothing on a private layer, so it has to be shown what is beneath.
pub(super) fn probed_for(device: &Device) -> HostResult<Device> {
    let folder = devices::sysfs(device);
    if !attribute(&folder, "dm/uuid").is_some_and(|uuid| uuid.starts_with(PRIVATE)) {
        return Ok(device.clone());
    }
    match linked(&folder, "slaves").as_slice() {
        [only] => Ok(from_sysfs(only, LoopState::Live)?.device),
        _ => anyhow::bail!("{device} is not on one logical volume"),
    }
}
