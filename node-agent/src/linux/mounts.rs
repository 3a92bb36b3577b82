//! The mount table, and changes to it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use keelstone_model::{Bytes, Filesystem, FsKind, Usage};
use parking_lot::Mutex;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags, makedev, statvfs};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::command::run;
use super::files::if_found;
use super::filesystems;
use crate::host::{Device, HostResult, Mounted, Source};

pub(super) fn list() -> HostResult<Vec<Mounted>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let lines = table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| parse(line).context("cannot read the mount table")).collect()
}

fn parse(line: &[u8]) -> Option<Mounted> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let [_, _, number, root, path, options, rest @ ..] = fields.as_slice() else { return None };
    let kind = rest.iter().skip_while(|field| **field != b"-").nth(1)?;
    let source = if *kind == b"devtmpfs" {
        Source::Node(Path::new("/dev").join(unescape(root.get(1..)?)))
    } else {
        let (major, minor) = str::from_utf8(number).ok()?.split_once(':')?;
        Source::Filesystem { major: major.parse().ok()?, minor: minor.parse().ok()? }
    };
    Some(Mounted { path: unescape(path), source, read_only: options.starts_with(b"ro") })
}

/// The kernel writes spaces, tabs, line ends and backslashes as three octal digits after a backslash.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_first_chunk::<3>()) {
        bytes.push(digits.iter().fold(0, |sum, digit| sum << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

fn seal(path: &Path, sealed: bool) -> std::io::Result<()> {
    let folder = File::open(path)?;
    let mut flags = ioctl_getflags(&folder)?;
    flags.set(IFlags::IMMUTABLE, sealed);
    Ok(ioctl_setflags(&folder, flags)?)
}

pub(super) fn make_sealed_folder(path: &Path) -> HostResult<()> {
    fs::create_dir_all(path).with_context(|| path.display().to_string())?;
    if let Err(error) = seal(path, true) {
        tracing::warn!("{} can be written while it is not mounted: {error}", path.display());
    }
    Ok(())
}

pub(super) fn mount(device: &Device, path: &Path, kind: FsKind, options: &[String]) -> HostResult<()> {
    fs::create_dir_all(path).with_context(|| path.display().to_string())?;
    let is_read_only = Filesystem { kind: None, options: options.to_vec() }.read_only();
    if kind == FsKind::Ext4 && !is_read_only {
        filesystems::check_ext4_if_marked(device)?;
    }
    // Without `--rw`, a mount that cannot be writable is quietly made read-only.
    let mode = if is_read_only { "--read-only" } else { "--rw" };
    // A clone has its source's UUID.
    let defaults = if kind == FsKind::Xfs { "nouuid" } else { "defaults" };
    let options = [defaults.to_owned()].iter().chain(options).cloned().collect::<Vec<_>>().join(",");
    run(
        "mount",
        &[&"--no-mtab", &mode, &"-t", &kind.name(), &"-o", &options, &"--source", &device.path, &"--target", &path],
    )
}

pub(super) fn bind(source: &Path, target: &Path, read_only: bool) -> HostResult<()> {
    if source.is_dir() {
        fs::create_dir_all(target)
    } else {
        File::options().append(true).create(true).open(target).map(drop)
    }
    .with_context(|| target.display().to_string())?;
    if read_only {
        // `mount` keeps the source's other flags, which a bare remount would clear.
        run("mount", &[&"--no-mtab", &"-o", &"bind,ro", &"--source", &source, &"--target", &target])
    } else {
        rustix::mount::mount_bind(source, target).with_context(|| target.display().to_string())
    }
}

/// Keeps bound partitions open. Until kubelet opens one, udev could drop it and give its number to another.
#[derive(Default)]
pub(super) struct BoundPartitions(Mutex<HashMap<PathBuf, File>>);

impl BoundPartitions {
    pub(super) fn hold(&self, source: &Path, target: &Path) -> HostResult<()> {
        let sysfs = Path::new("/sys/class/block").join(source.file_name().unwrap_or_default());
        if !source.is_dir() && sysfs.join("partition").exists() {
            let open = File::open(source)?;
            self.0.lock().insert(target.to_owned(), open);
        }
        Ok(())
    }

    pub(super) fn release(&self, target: &Path) {
        let open = self.0.lock().remove(target);
        // Closing can block on the device, so it is done outside the lock.
        drop(open);
    }
}

pub(super) fn unmount(path: &Path) -> HostResult<()> {
    rustix::mount::unmount(path, UnmountFlags::NOFOLLOW).with_context(|| format!("cannot unmount {}", path.display()))
}

pub(super) fn remove_mount_point(path: &Path) -> HostResult<()> {
    match if_found(fs::symlink_metadata(path))? {
        None => Ok(()),
        Some(found) if found.is_dir() => {
            fs::remove_dir(path).or_else(|error| seal(path, false).map_or(Err(error), |()| fs::remove_dir(path)))
        }
        Some(found) if found.is_file() && found.len() == 0 => fs::remove_file(path),
        Some(_) => Err(std::io::Error::other("it is not empty")),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

/// Not every kernel shows in the mount table that a filesystem has given up, so a change that changes nothing is tried.
pub(super) fn fault(path: &Path) -> Option<String> {
    match rustix::fs::removexattr(path, "trusted.keelstone.none") {
        Err(error @ (Errno::ROFS | Errno::IO)) => Some(format!("its filesystem has stopped taking writes ({error})")),
        _ => None,
    }
}

pub(super) fn flush(path: &Path) -> HostResult<()> {
    let Some(file) = if_found(File::open(path))? else { return Ok(()) };
    if file.metadata()?.is_dir() { Ok(rustix::fs::syncfs(file)?) } else { Ok(file.sync_data()?) }
}

pub(super) fn usage(device: &Device, path: &Path) -> HostResult<Usage> {
    let counts = statvfs(path)?;
    let is_mounted = fs::metadata(path)?.dev() == makedev(device.major, device.minor);
    ensure!(is_mounted, "{device} is not mounted at {}", path.display());
    let bytes = |blocks: u64| Bytes(blocks.saturating_mul(counts.f_frsize));
    Ok(Usage {
        total: bytes(counts.f_blocks),
        used: bytes(counts.f_blocks) - bytes(counts.f_bfree),
        available: bytes(counts.f_bavail),
        inodes: counts.f_files,
        used_inodes: counts.f_files.saturating_sub(counts.f_ffree),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filesystems_and_bound_device_nodes_are_told_apart() {
        let filesystem = parse(br"36 35 7:3 / /mnt/a\040b\134c ro,noatime shared:1 master:2 - ext4 /dev/loop3 rw");
        let source = Source::Filesystem { major: 7, minor: 3 };
        assert_eq!(filesystem, Some(Mounted { path: r"/mnt/a b\c".into(), source, read_only: true }));
        let node = parse(b"40 35 0:5 /loop3 /pods/block rw - devtmpfs udev rw").unwrap();
        assert_eq!((node.source, node.read_only), (Source::Node("/dev/loop3".into()), false));
    }

    #[test]
    fn a_mount_point_with_content_is_never_removed() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("data");
        fs::write(&file, "a user's").unwrap();
        assert!(remove_mount_point(folder.path()).is_err());
        assert!(remove_mount_point(&file).is_err());
        assert!(file.exists());
    }

    #[test]
    fn a_fuzzed_line_gives_no_more_than_it_holds() {
        let lines =
            [r"36 35 7:3 / /a\040b ro shared:1 - ext4 /dev/loop3 rw", "40 35 0:5 /loop3 /b rw - devtmpfs udev rw"];
        let is_read = |line: &[u8]| parse(line).inspect(|it| assert!(it.path.as_os_str().len() < line.len())).is_some();
        keelstone_fuzz::fuzz(5000, &lines, is_read);
    }
}
