//! A simulated host. Like the real one it does what it is told, however destructive.

mod disk;
mod machine;
mod mirrors;
mod network;
mod pool;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use keelstone_agent::host::{
    Attached, Contents, Device, DiskDevice, Host, HostResult, Lvm, Mirrors, Mounted, OpenDisk, OpenMode, Pool,
    PoolFacts, Signature, Source,
};
use keelstone_agent::ledger::Entry;
use keelstone_agent::pools::PoolSetup;
use keelstone_model::{Bytes, FsKind, Health, IoLimits, Origin, Usage, Uuid};
use keelstone_proto::csi::Passphrase;
use machine::{LOOP, MAPPER, PARTITION, device};
pub use machine::{Machine, Medium, OFFERED, POOL};
pub use mirrors::CHANGED_REGIONS;
pub use network::{Kernel, Unanswered};
use network::{Network, address};
use parking_lot::{Mutex, MutexGuard};

const NO_MAPPER: &str = "the simulated kernel has neither LVM nor encryption";

#[derive(Clone)]
pub struct SimHost {
    network: Arc<Mutex<Network>>,
    index: usize,
}

/// Counts down, and is true once, on reaching zero.
fn expires(count: &mut Option<u32>) -> bool {
    let has_expired = *count == Some(0);
    *count = count.and_then(|left| left.checked_sub(1));
    has_expired
}

impl SimHost {
    /// The first machine of a network.
    pub fn new(seed: u64) -> Self {
        Self { network: Arc::default(), index: 0 }.neighbour(seed)
    }

    /// A further machine on the same network.
    pub fn neighbour(&self, seed: u64) -> Self {
        let mut machine = Machine { pool_size: POOL, rng: fastrand::Rng::with_seed(seed), ..Machine::default() };
        machine.erase();
        let mut network = self.network();
        network.0.push(machine);
        Self { network: self.network.clone(), index: network.0.len() - 1 }
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    pub fn address(&self) -> std::net::IpAddr {
        address(self.index)
    }

    pub fn drop_connections(&self) {
        self.network().drop_connections(|from, connection| from == self.index || connection.to == self.index);
    }

    pub fn reboot(&self) {
        self.drop_connections();
        self.with(Machine::reboot);
    }

    /// Lets the kernel work for a moment.
    pub fn tick(&self) {
        self.network().copy_a_region(self.index);
    }

    /// What a pod reads at a path. The outer error is that it was given nothing to read.
    pub fn read_at(&self, path: &Path) -> HostResult<Result<Medium, Unanswered>> {
        let part = self.with(|machine| machine.device_at(path).map(|device| machine.part_at(&device)))?;
        Ok(self.network().read(self.index, &part))
    }

    pub fn write_at(&self, path: &Path, data: u64) -> HostResult<Result<(), Unanswered>> {
        let part = self.with(|machine| machine.device_at(path).map(|device| machine.part_at(&device)))?;
        let written = |old| self.network().write(self.index, &part, Medium { data: Some(data), ..old });
        Ok(self.read_at(path)?.and_then(written))
    }

    fn contents(&self, device: &Device) -> HostResult<Medium> {
        let part = self.read(|machine| Ok(machine.part_at(device)))?;
        Ok(self.network().read(self.index, &part)?)
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Machine) -> T) -> T {
        action(&mut self.network().0[self.index])
    }

    fn read<T>(&self, operation: impl FnOnce(&mut Machine) -> HostResult<T>) -> HostResult<T> {
        self.with(|machine| {
            ensure!(!machine.is_agent_dead, "the agent has crashed");
            if expires(&mut machine.operations_until_shift) {
                machine.shift_names();
            }
            operation(machine)
        })
    }

    fn write<T>(&self, operation: impl FnOnce(&mut Machine) -> HostResult<T>) -> HostResult<T> {
        self.with(|machine| machine.is_agent_dead |= expires(&mut machine.writes_until_crash));
        self.read(operation)
    }

    fn change(&self, operation: impl FnOnce(&mut Machine)) -> HostResult<()> {
        self.write(|machine| {
            operation(machine);
            Ok(())
        })
    }
}

impl Host for SimHost {
    fn random_id(&self) -> Uuid {
        self.with(|machine| Uuid::from_u128(machine.rng.u128(..)))
    }

    fn read_ledger(&self) -> HostResult<Vec<Entry>> {
        self.read(|machine| Ok(machine.ledger.values().cloned().collect()))
    }

    fn store_entry(&self, entry: &Entry) -> HostResult<()> {
        self.change(|machine| drop(machine.ledger.insert(entry.order.id(), entry.clone())))
    }

    fn remove_entry(&self, id: Uuid) -> HostResult<()> {
        self.change(|machine| drop(machine.ledger.remove(&id)))
    }

    fn survey_file_pool(&self) -> HostResult<PoolFacts> {
        self.read(|machine| {
            Ok(PoolFacts { total: machine.pool_size, images: machine.images.values().map(|it| it.0.clone()).collect() })
        })
    }

    fn pool<'a>(&'a self, _: &'a PoolSetup) -> Box<dyn Pool + 'a> {
        Box::new(pool::SimPool(self))
    }

    fn lvm<'a>(&'a self, _: &'a PoolSetup) -> HostResult<Box<dyn Lvm + 'a>> {
        bail!(NO_MAPPER)
    }

    fn open_origin<'a>(&'a self, origin: &Origin, _: &'a PoolSetup) -> HostResult<Box<dyn Contents + 'a>> {
        self.read(|_| Ok(()))?;
        let image = self.network().served(origin.copy).context("its agent does not answer")?;
        Ok(Box::new(pool::Served { to: self, image }))
    }

    fn mirrors(&self) -> HostResult<Box<dyn Mirrors + '_>> {
        Ok(Box::new(self.clone()))
    }

    fn health(&self, _: &Device) -> Option<Health> {
        None
    }

    fn write_luks_header(&self, _: &Device, _: &Passphrase) -> HostResult<()> {
        bail!(NO_MAPPER)
    }

    fn find_unlocked(&self, _: Uuid) -> HostResult<Option<Attached>> {
        Ok(None)
    }

    fn unlock(&self, _: &Device, _: Uuid, _: &Passphrase) -> HostResult<()> {
        bail!(NO_MAPPER)
    }

    fn stretch_unlocked(&self, _: Uuid) -> HostResult<()> {
        bail!(NO_MAPPER)
    }

    fn lock(&self, _: Uuid) -> HostResult<()> {
        bail!(NO_MAPPER)
    }

    fn limit_io(&self, _: &Device, _: IoLimits, _: &[&Path]) -> HostResult<bool> {
        self.read(|_| Ok(false))
    }

    fn grow_filesystem(&self, device: &Device, _: &Path) -> HostResult<()> {
        self.change(|machine| machine.forbid(!machine.is_mounted(device), "an unmounted filesystem was grown"))
    }

    fn filesystem_fault(&self, _: &Path) -> Option<String> {
        None
    }

    fn flush(&self, _: &Path) -> HostResult<()> {
        self.change(|_| {})
    }

    fn list_disks(&self) -> HostResult<Vec<DiskDevice>> {
        self.read(|machine| Ok(machine.disks.iter().map(|disk| disk.listed()).collect()))
    }

    fn open_disk(&self, at: &Device, mode: OpenMode) -> HostResult<Box<dyn OpenDisk + '_>> {
        let opened = self.read(|machine| {
            ensure!(mode != OpenMode::Exclusive || !machine.is_mounted(&device(PARTITION, at.minor)), "{at} is busy");
            machine.disk(at).map(|disk| disk::Opened { host: self, serial: disk.serial, _opener: disk.openers.clone() })
        });
        Ok(Box::new(opened?))
    }

    fn pin(&self, device: &Device) -> HostResult<Box<dyn Send>> {
        let disk = |machine: &mut Machine| machine.disk(device).map(|disk| disk.openers.clone());
        Ok(Box::new(self.read(|machine| (![LOOP, MAPPER].contains(&device.major)).then(|| disk(machine)).transpose())?))
    }

    fn probe(&self, device: &Device) -> HostResult<Option<Signature>> {
        Ok(self.contents(device)?.filesystem.map(|kind| Signature::Content(kind.to_string())))
    }

    fn holder(&self, device: &Device) -> HostResult<Option<String>> {
        self.read(|machine| {
            Ok((machine.is_mounted(device) || machine.is_mapped(device)).then(|| "a mount or a table".into()))
        })
    }

    fn make_filesystem(&self, device: &Device, kind: FsKind, _: bool) -> HostResult<()> {
        let old = self.contents(device)?;
        self.change(|machine| machine.forbid(old.data.is_some(), "data was formatted over"))?;
        let part = self.with(|machine| machine.part_at(device));
        Ok(self.network().write(self.index, &part, Medium { filesystem: Some(kind), ..Medium::default() })?)
    }

    fn set_read_only(&self, device: &Device, read_only: bool) -> HostResult<()> {
        self.write(|machine| {
            if device.major != MAPPER {
                return machine.medium(device).map(|medium| medium.read_only = read_only);
            }
            let part = machine.part_at(device);
            machine.kernel.nodes.get_mut(&part).map(|node| node.is_read_only = read_only).context("no such device")
        })
    }

    fn mounts(&self) -> HostResult<Vec<Mounted>> {
        self.read(|machine| Ok(machine.mounts.clone()))
    }

    fn make_sealed_folder(&self, _: &Path) -> HostResult<()> {
        self.change(|_| {})
    }

    fn mount(&self, device: &Device, path: &Path, kind: FsKind, _: &[String]) -> HostResult<()> {
        ensure!(self.contents(device)?.filesystem == Some(kind), "wrong filesystem type");
        self.write(|machine| {
            machine.forbid(machine.is_mapped(device), "a copy was mounted under a mirror or an export");
            let source = Source::Filesystem { major: device.major, minor: device.minor };
            machine.mounts.push(Mounted { path: path.into(), source, read_only: false });
            Ok(())
        })
    }

    fn bind(&self, source: &Path, target: &Path, read_only: bool) -> HostResult<()> {
        self.change(|machine| {
            let staged = machine.mounts.iter().find(|mount| mount.path == source).map(|mount| mount.source.clone());
            machine.forbid(staged.is_none() && !source.starts_with("/dev"), "a bare folder was bound");
            machine.mounts.push(Mounted {
                path: target.into(),
                source: staged.unwrap_or(Source::Node(source.into())),
                read_only,
            });
        })
    }

    fn unmount(&self, path: &Path) -> HostResult<()> {
        self.change(|machine| machine.mounts.retain(|mount| mount.path != path))
    }

    fn remove_mount_point(&self, _: &Path) -> HostResult<()> {
        self.change(|_| {})
    }

    fn usage(&self, device: &Device, _: &Path) -> HostResult<Usage> {
        // Pods that keep writing overwrite what they have.
        let used = self.contents(device)?.data.unwrap_or(0).min(super::writers::FIRST_WRITE);
        Ok(Usage { used: Bytes(used), ..Usage::default() })
    }
}
