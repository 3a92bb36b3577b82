//! Operations on any block device.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use keelstone_model::Bytes;
use rustix::fs::{FallocateFlags, MemfdFlags, OFlags, fallocate, makedev, memfd_create};
use rustix::io::Errno;

use super::command::{self, run};
use crate::host::{Attached, Device, DeviceState, HostResult, OpenMode, Signature};
use crate::page_cache::drop_cache;

/// Most signatures lie this close to the start or the end.
const PROBED_BYTES: u64 = 1 << 20;
/// The unit of sysfs and the device mapper, whatever the disk's own sector size.
pub(super) const SECTOR: u64 = 512;

pub(super) fn sysfs(device: &Device) -> PathBuf {
    format!("/sys/dev/block/{}:{}", device.major, device.minor).into()
}

pub(super) fn attribute(folder: &Path, name: &str) -> Option<String> {
    fs::read(folder.join(name)).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub(super) fn from_sysfs(folder: &Path, state: DeviceState) -> HostResult<Attached> {
    let read = || {
        let number = attribute(folder, "dev")?;
        let (major, minor) = number.split_once(':')?;
        let path = Path::new("/dev").join(folder.canonicalize().ok()?.file_name()?);
        let device = Device { path, major: major.parse().ok()?, minor: minor.parse().ok()? };
        let size = Bytes(attribute(folder, "size")?.parse::<u64>().ok()?.saturating_mul(SECTOR));
        Some(Attached { device, size, read_only: attribute(folder, "ro")? == "1", state })
    };
    read().with_context(|| format!("{} has gone", folder.display()))
}

pub(super) fn open(device: &Device, mode: OpenMode) -> HostResult<File> {
    let flags = if mode == OpenMode::Exclusive { OFlags::EXCL } else { OFlags::empty() };
    let mut options = File::options();
    options.read(true).write(mode != OpenMode::Read).custom_flags(flags.bits().cast_signed());
    let file = options.open(&device.path).with_context(|| format!("cannot open {device}"))?;
    ensure!(file.metadata()?.rdev() == makedev(device.major, device.minor), "{device} is now another device");
    Ok(file)
}

pub(super) fn size(mut file: &File) -> HostResult<u64> {
    Ok(file.seek(SeekFrom::End(0))?)
}

pub(super) fn discard_to_zeros(file: &File, start: Bytes, length: Bytes) -> HostResult<bool> {
    // On a block device this guarantees zeros, unlike a plain discard, and never falls back to writing.
    match fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start.0, length.0) {
        Ok(()) => Ok(file.sync_data().map(|()| true)?),
        Err(Errno::OPNOTSUPP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn write_zeros(file: &File, start: Bytes, length: Bytes) -> HostResult<()> {
    let zeros = vec![0; 1 << 20];
    for done in (0..length.0).step_by(zeros.len()) {
        let count = zeros.len().min(usize::try_from(length.0 - done).unwrap_or(usize::MAX));
        file.write_all_at(&zeros[..count], start.0 + done)?;
    }
    file.sync_data()?;
    drop_cache(file)
}

/// The sysfs folders of a device's `holders` or `slaves`.
pub(super) fn linked(folder: &Path, how: &str) -> Vec<PathBuf> {
    fs::read_dir(folder.join(how)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// `file` is the open device, which keeps its name from passing to another.
pub(super) fn probe(device: &Device, file: &File) -> HostResult<Option<Signature>> {
    // `blkid` gives the same exit status for "found nothing" and "could not read".
    let read_ends = || -> HostResult<()> {
        let (size, mut buffer) = (size(file)?, vec![0; 64 * 1024]);
        ensure!(size >= PROBED_BYTES, "it has only {size} bytes");
        drop_cache(file)?;
        for offset in (0..PROBED_BYTES).step_by(buffer.len()) {
            file.read_exact_at(&mut buffer, offset)?;
            file.read_exact_at(&mut buffer, size - PROBED_BYTES + offset)?;
        }
        Ok(())
    };
    read_ends().with_context(|| format!("cannot read {device}"))?;
    let output = command::output("blkid", &[&"--probe", &"--no-part-details", &"--output=export", &device.path])?;
    match output.status.code() {
        Some(2) if output.stderr.is_empty() => {
            read_ends().with_context(|| format!("cannot read {device}")).map(|()| None)
        }
        Some(8) => Ok(Some(Signature::Content("several kinds".into()))),
        _ => signature(&command::check("blkid", output)?).map(Some),
    }
}

fn signature(exported: &str) -> HostResult<Signature> {
    let values: HashMap<&str, &str> = exported.lines().filter_map(|line| line.split_once('=')).collect();
    match (values.get("TYPE"), values.get("PTTYPE")) {
        (Some(&kind), _) => Ok(Signature::Content(kind.into())),
        (None, Some(&kind)) => {
            Ok(Signature::Table { kind: kind.into(), id: values.get("PTUUID").and_then(|id| id.parse().ok()) })
        }
        (None, None) => bail!("blkid found something that it did not name"),
    }
}

/// A mapper or RAID device on top of this one.
pub(super) fn stacked_on(device: &Device) -> Option<String> {
    let holder = fs::read_dir(sysfs(device).join("holders")).ok()?.flatten().next()?;
    let name = holder.file_name().to_string_lossy().into_owned();
    Some(attribute(&holder.path(), "dm/name").map_or(name.clone(), |mapped| format!("{name} ({mapped})")))
}

pub(super) fn holder(device: &Device) -> HostResult<Option<String>> {
    match rustix::fs::open(&device.path, OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC, rustix::fs::Mode::empty()) {
        Ok(_) => Ok(None),
        Err(Errno::BUSY) => {
            // A partition is also busy when its whole disk is held, as multipathd does.
            let disk =
                sysfs(device).join("..").canonicalize().ok().and_then(|it| from_sysfs(&it, DeviceState::Live).ok());
            let mut devices = [device].into_iter().chain(disk.as_ref().map(|disk| &disk.device));
            let named = devices.find_map(|device| stacked_on(device).or_else(|| process_with(&device.path)));
            Ok(Some(named.unwrap_or_else(|| "a mount or process outside the agent's view".into())))
        }
        Err(error) => Err(error).with_context(|| format!("cannot open {device}")),
    }
}

fn process_with(path: &Path) -> Option<String> {
    let has_it_open = |process: &fs::DirEntry| {
        let mut files = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == path))
    };
    let is_other = |process: &fs::DirEntry| {
        let id = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        id.is_some_and(|id| id != std::process::id())
    };
    let process = fs::read_dir("/proc").ok()?.flatten().filter(is_other).find(has_it_open)?;
    Some(format!("process {} ({})", process.file_name().display(), attribute(&process.path(), "comm")?))
}

pub(super) fn set_read_only(device: &Device, read_only: bool) -> HostResult<()> {
    run("blockdev", &[if read_only { &"--setro" } else { &"--setrw" }, &device.path])
}

/// For a device that `blkid` would refuse to look at: it is shown a file of that size with the same ends.
pub(super) fn probe_ends(device: &Device, file: &File) -> HostResult<Option<Signature>> {
    let (size, ends) = (size(file)?, File::from(memfd_create("ends", MemfdFlags::CLOEXEC)?));
    let mut buffer = vec![0; usize::try_from(PROBED_BYTES)?];
    drop_cache(file)?;
    for offset in [0, size.saturating_sub(PROBED_BYTES)] {
        file.read_exact_at(&mut buffer, offset).with_context(|| format!("cannot read {device}"))?;
        ends.write_all_at(&buffer, offset)?;
    }
    let path = format!("/proc/{}/fd/{}", std::process::id(), ends.as_raw_fd()).into();
    probe(&Device { path, ..device.clone() }, &ends)
}
