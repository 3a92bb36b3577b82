//! The state of a simulated machine. A user's data is one number, which a write of anything else destroys.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use keelstone_agent::host::{Device, DiskDevice, Mounted, Signature};
use keelstone_agent::labels::{DiskLabel, VolumeLabel};
use keelstone_agent::ledger::Entry;
use keelstone_agent::mirror::Kept;
use keelstone_model::{Bytes, FsKind, Hardware, PoolClass, Uuid};

use super::network::Kernel;

pub const POOL: Bytes = Bytes::mib(96);
/// The serial of the one disk that may be claimed. Nothing may ever be written to the others.
pub const OFFERED: &str = "offered";
pub(super) const LOOP: u32 = 7;
const DISK: u32 = 8;
pub(super) const MAPPER: u32 = 253;
pub(super) const PARTITION: u32 = 259;

pub(super) fn device(major: u32, minor: u32) -> Device {
    Device { path: format!("/dev/{major}-{minor}").into(), major, minor }
}

/// An image's or a partition's bytes.
#[derive(Clone, Copy, Default)]
pub struct Medium {
    pub filesystem: Option<FsKind>,
    pub data: Option<u64>,
    /// Stands for all other bytes: a copy that has missed a write differs until it is filled.
    pub writes: u64,
    pub(super) read_only: bool,
}

#[derive(Default)]
pub struct Disk {
    pub serial: &'static str,
    pub label: Option<DiskLabel>,
    pub medium: Medium,
    pub(super) minor: u32,
    pub(super) signature: Option<Signature>,
    pub(super) has_partition: bool,
    /// How far from its start the partition is zeros. The data is at its very end.
    pub(super) zeroed: Bytes,
    /// Shared with whatever has the disk open, which keeps its name from shifting.
    pub(super) openers: Arc<()>,
}

impl Disk {
    pub(super) fn listed(&self) -> DiskDevice {
        let hardware = Hardware {
            size: Bytes::mib(200),
            class: PoolClass::Ssd,
            serial: self.serial.into(),
            wwn: String::new(),
            location: String::new(),
            vendor: String::new(),
            model: String::new(),
            protocol: String::new(),
        };
        DiskDevice {
            device: device(DISK, self.minor),
            links: vec![format!("/dev/disk/by-id/{}", self.serial)],
            hardware,
        }
    }
}

#[derive(Default)]
pub struct Machine {
    pub pool_size: Bytes,
    pub ledger: BTreeMap<Uuid, Entry>,
    pub kept: BTreeMap<Uuid, Kept>,
    pub is_kept_damaged: bool,
    pub kernel: Kernel,
    pub images: BTreeMap<Uuid, (VolumeLabel, Medium)>,
    pub disks: Vec<Disk>,
    /// The copy under each loop's minor number.
    pub loops: BTreeMap<u32, Uuid>,
    pub(super) loop_sizes: BTreeMap<u32, Bytes>,
    pub mounts: Vec<Mounted>,
    pub writes_until_crash: Option<u32>,
    pub is_agent_dead: bool,
    pub is_powered_off: bool,
    /// It reaches neither the bus nor other machines.
    pub is_isolated: bool,
    /// All I/O of its copies fails, as in a thin pool that is full.
    pub is_disk_failing: bool,
    /// Its copies are listed but cannot be attached, as in a thin pool that does not start.
    pub is_pool_shut: bool,
    /// Its mirrors stop in the middle of filling a copy.
    pub is_copying_stalled: bool,
    pub operations_until_shift: Option<u32>,
    /// The data that the agent has destroyed.
    pub destroyed: Vec<u64>,
    /// What must never happen, whatever the orders.
    pub violations: Vec<String>,
    pub(super) rng: Rng,
}

impl Machine {
    pub fn erase(&mut self) {
        (self.ledger, self.kept, self.images) = Default::default();
        let disk = |(minor, serial)| Disk { serial, minor, ..Disk::default() };
        self.disks = (0..).zip([OFFERED, "spare", "foreign"]).map(disk).collect();
        self.disks[2].signature = Some(Signature::Content("ext4".into()));
    }

    pub(super) fn reboot(&mut self) {
        let Kernel { unflushed, .. } = std::mem::take(&mut self.kernel);
        for (label, medium) in self.images.values_mut() {
            *medium = unflushed.get(&label.copy).copied().unwrap_or(*medium);
        }
        self.kept.values_mut().for_each(|kept| *kept = kept.clone().rebooted());
        (self.loops, self.mounts) = Default::default();
        self.disks.iter_mut().for_each(|disk| disk.has_partition = false);
        self.shift_names();
    }

    /// Every disk that is neither open nor mounted takes the next one's kernel name.
    pub fn shift_names(&mut self) {
        let is_mounted = |disk: &Disk| self.mounts.iter().any(|mount| mount.is_of(&device(PARTITION, disk.minor)));
        let mut idle: Vec<_> =
            self.disks.iter_mut().filter(|it| Arc::strong_count(&it.openers) == 1 && !is_mounted(it)).collect();
        let mut minors: Vec<u32> = idle.iter().map(|disk| disk.minor).collect();
        minors.rotate_left(usize::from(!idle.is_empty()));
        idle.iter_mut().zip(minors).for_each(|(disk, minor)| (disk.minor, disk.has_partition) = (minor, false));
    }

    pub(super) fn disk(&mut self, device: &Device) -> Result<&mut Disk> {
        let is_it = |disk: &&mut Disk| disk.minor == device.minor && (device.major == DISK || disk.has_partition);
        self.disks.iter_mut().find(is_it).with_context(|| format!("no {device}"))
    }

    pub(super) fn medium(&mut self, device: &Device) -> Result<&mut Medium> {
        ensure!(device.major != MAPPER, "no {device}");
        if device.major != LOOP {
            return Ok(&mut self.disk(device)?.medium);
        }
        let copy = self.loops.get(&device.minor);
        let image = self.images.values_mut().find(|(label, _)| Some(&label.copy) == copy);
        Ok(&mut image.with_context(|| format!("no {device}"))?.1)
    }

    /// What a copy would hold after a power cut.
    pub fn on_disk(&self, copy: Uuid) -> Option<Medium> {
        let (_, cached) = self.images.values().find(|(label, _)| label.copy == copy)?;
        Some(*self.kernel.unflushed.get(&copy).unwrap_or(cached))
    }

    pub fn is_unreachable(&self) -> bool {
        self.is_powered_off || self.is_isolated
    }

    /// What a pod would read and write at a path, for a volume that is not mirrored.
    pub fn medium_at(&mut self, path: &Path) -> Result<&mut Medium> {
        self.medium(&self.device_at(path)?)
    }

    pub(super) fn device_at(&self, path: &Path) -> Result<Device> {
        let mount = self.mounts.iter().find(|mount| mount.path == path).context("a pod was given a bare folder")?;
        let loops = self.loops.keys().map(|&minor| device(LOOP, minor));
        let mapped = self.kernel.nodes.values().map(|node| device(MAPPER, node.minor));
        let mut devices = loops.chain(mapped).chain(self.disks.iter().map(|disk| device(PARTITION, disk.minor)));
        let device = devices.find(|device| mount.is_of(device)).context("a pod was given a device that is gone")?;
        ensure!(!mount.read_only, "a pod was given a read-only mount");
        Ok(device)
    }

    pub(super) fn is_mounted(&self, device: &Device) -> bool {
        self.mounts.iter().any(|mount| mount.is_of(device))
    }

    pub(super) fn forbid(&mut self, has_happened: bool, what: &str) {
        self.violations.extend(has_happened.then(|| what.to_owned()));
    }
}
