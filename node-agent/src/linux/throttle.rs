//! I/O limits, through the cgroups of kubelet's pods.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use keelstone_model::{IoLimits, Uuid};
use parking_lot::Mutex;

use super::devices::{self, attribute};
use super::files::if_found;
use crate::host::{Device, HostResult};

pub(super) struct Throttle {
    root: PathBuf,
    /// Devices that are known to have no limits, which spares most volumes a search.
    unlimited: Mutex<BTreeSet<Device>>,
}

impl Throttle {
    pub(super) fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), unlimited: Mutex::default() }
    }

    fn is_v1(&self) -> bool {
        self.root.join("blkio/blkio.throttle.read_bps_device").exists()
    }

    pub(super) fn is_supported(&self) -> bool {
        self.is_v1()
            || attribute(&self.root, "cgroup.controllers").is_some_and(|all| all.split(' ').any(|it| it == "io"))
    }

    /// Returns whether only the containers that exist now are limited.
    pub(super) fn apply(&self, device: &Device, limits: IoLimits, paths: &[&Path]) -> HostResult<bool> {
        if !limits.are_none() {
            self.unlimited.lock().remove(device);
            return self.write(&whole_disk(device), limits, paths);
        }
        if !self.unlimited.lock().contains(device) && self.write(&whole_disk(device), limits, paths).is_ok() {
            self.unlimited.lock().insert(device.clone());
        }
        Ok(false)
    }

    fn write(&self, number: &str, limits: IoLimits, paths: &[&Path]) -> HostResult<bool> {
        let root = if self.is_v1() { self.root.join("blkio") } else { self.root.clone() };
        let pods = below(&root, 3, |name| name.contains("kubepods"));
        let pods = pods.first().with_context(|| format!("{} has no cgroup of kubelet's pods", root.display()))?;
        // The kernel counts operations in 32 bits, and takes neither limit below 2.
        let [iops, bytes] =
            [limits.iops.min(u32::MAX.into()), limits.throughput.0].map(|it| (it > 0).then_some(it.max(2)));
        if !self.is_v1() {
            let [iops, bytes] = [iops, bytes].map(|limit| limit.map_or("max".into(), |limit| limit.to_string()));
            let (file, line) =
                (pods.join("io.max"), format!("{number} rbps={bytes} wbps={bytes} riops={iops} wiops={iops}"));
            return set(&file, &line).map(|()| false).with_context(|| file.display().to_string());
        }
        // In version 1 a limit does not reach a group's children.
        let uids = paths
            .iter()
            .flat_map(|path| path.iter())
            .filter_map(|part| part.to_str().filter(|it| it.parse::<Uuid>().is_ok()));
        let marks: Vec<String> = uids.map(|uid| format!("pod{uid}")).collect();
        let mut groups = below(pods, 2, |name| marks.iter().any(|mark| name.replace('_', "-").contains(mark)));
        while let Some(group) = groups.pop() {
            for (name, limit) in [("read_iops", iops), ("write_iops", iops), ("read_bps", bytes), ("write_bps", bytes)]
            {
                let file = group.join(format!("blkio.throttle.{name}_device"));
                // A container may end at any moment.
                if_found(set(&file, &format!("{number} {}", limit.unwrap_or(0))))
                    .with_context(|| file.display().to_string())?;
            }
            groups.extend(children(&group));
        }
        Ok(true)
    }
}

/// Writing a limit starts its accounting anew, so one that is there is left alone.
fn set(file: &Path, line: &str) -> std::io::Result<()> {
    if fs::read_to_string(file)?.lines().any(|held| held == line) { Ok(()) } else { fs::write(file, line) }
}

fn children(group: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

/// The wanted groups, the shallowest first, without those inside them.
fn below(root: &Path, depth: usize, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let (mut found, mut level) = (Vec::new(), vec![root.to_owned()]);
    for _ in 0..depth {
        let is_it = |group: &PathBuf| group.file_name().is_some_and(|name| is_wanted(&name.to_string_lossy()));
        let wanted: Vec<_>;
        (wanted, level) = level.iter().flat_map(|group| children(group)).partition(is_it);
        found.extend(wanted);
    }
    found
}

/// The kernel limits only whole devices. A whole-disk volume's partition is all that its disk has.
fn whole_disk(device: &Device) -> String {
    let folder = devices::sysfs(device);
    let of_disk = folder.join("partition").exists().then(|| attribute(&folder, "../dev"));
    of_disk.flatten().unwrap_or_else(|| format!("{}:{}", device.major, device.minor))
}

#[cfg(test)]
mod tests {
    use keelstone_model::Bytes;

    use super::*;

    const UID: &str = "11111111-2222-3333-4444-555555555555";

    fn limit_under(files: &[String]) -> (tempfile::TempDir, bool) {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let (limits, path) = (IoLimits { iops: 500, throughput: Bytes::ZERO }, format!("/kubelet/pods/{UID}/mount"));
        let is_fleeting = Throttle::new(root.path()).write("7:1", limits, &[Path::new(&path)]).unwrap();
        (root, is_fleeting)
    }

    #[test]
    fn the_cgroups_that_systemd_makes_are_found_in_both_versions() {
        let file = "kubelet.slice/kubelet-kubepods.slice/io.max";
        let (root, is_fleeting) = limit_under(&[file.into()]);
        assert_eq!(attribute(root.path(), file).unwrap(), "7:1 rbps=max wbps=max riops=500 wiops=500");
        assert!(!is_fleeting);

        let container = |uid: &str| {
            format!(
                "blkio/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice/c.scope/blkio.throttle.write_iops_device"
            )
        };
        let files =
            [container(&UID.replace('-', "_")), container("other"), "blkio/blkio.throttle.read_bps_device".into()];
        let (root, is_fleeting) = limit_under(&files);
        assert_eq!(files.map(|file| attribute(root.path(), &file).unwrap()), ["7:1 500", "", ""]);
        assert!(is_fleeting);
    }
}
