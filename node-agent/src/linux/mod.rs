//! The real [`Host`].

mod adopted;
mod bare_disk;
mod command;
mod devices;
mod discovery;
mod disk;
mod disk_label;
mod file_pool;
mod files;
mod filesystems;
mod health;
mod io;
mod ledger;
mod loops;
mod luks;
mod lvm;
mod mapper;
mod mirrors;
mod mounts;
mod origins;
mod throttle;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
pub use discovery::hot_plug_events;
pub use io::traffic;
use keelstone_model::{Bytes, Feature, FsKind, Health, IoLimits, Origin, PoolClass, Usage, Uuid, VolumeOrder};
use keelstone_proto::csi::Passphrase;

use crate::host::{
    Attached, Contents, Device, DiskDevice, Foreign, Host, HostResult, Lvm, Mirrors, Mounted, OpenDisk, OpenMode, Pool,
    PoolFacts, Signature,
};
use crate::ledger::Entry;
use crate::options::{FilePoolOption, Options};
use crate::pools::PoolSetup;
use crate::transfer::Identity;

pub struct Linux {
    ledger: ledger::Ledger,
    file_pool: file_pool::FilePool,
    lvm: [lvm::Memory; PoolClass::ALL.len()],
    mapper: mapper::Mapper,
    discovery: discovery::Discovery,
    bare_disks: bare_disk::BareDisks,
    bound: mounts::BoundPartitions,
    throttle: throttle::Throttle,
    pub identity: Identity,
    copy_rate: Bytes,
    mirrors: Option<mirrors::Kernel>,
}

impl Linux {
    pub fn open(options: &Options) -> HostResult<Self> {
        for program in command::missing() {
            tracing::warn!("{program} is not installed, so what needs it will fail");
        }
        command::TIMEOUT.get_or_init(|| Duration::from_secs(options.tool_timeout));
        let none = || FilePoolOption { path: Default::default(), size: Bytes::ZERO, class: PoolClass::File };
        Ok(Self {
            ledger: ledger::Ledger::open(&options.state_dir)?,
            file_pool: file_pool::FilePool::new(options.file_pool.clone().unwrap_or_else(none), &options.state_dir),
            lvm: Default::default(),
            mapper: mapper::Mapper::default(),
            discovery: discovery::Discovery::new(options.devices.clone()),
            bare_disks: bare_disk::BareDisks(options.state_dir.join("disks")),
            bound: mounts::BoundPartitions::default(),
            throttle: throttle::Throttle::new(&options.cgroup_root),
            identity: Identity::generate()?,
            copy_rate: options.copy_rate,
            mirrors: mirrors::Kernel::open(options)
                .inspect_err(|why| tracing::warn!("this node cannot mirror: {why:#}"))
                .ok(),
        })
    }

    pub fn can_mirror(&self) -> bool {
        self.mirrors.is_some()
    }

    pub fn open_device(&self, device: &Device) -> HostResult<File> {
        devices::open(device, OpenMode::Read)
    }

    pub fn lacks(&self) -> Vec<Feature> {
        // Opening it has the kernel load the module.
        let has_mapper =
            File::open("/dev/mapper/control").is_ok() || Path::new("/sys/class/misc/device-mapper").exists();
        let can_run = |program| has_mapper && command::missing().all(|it| it != program && it != "dmsetup");
        let features = [
            (Feature::Lvm, can_run("lvm")),
            (Feature::Encryption, can_run("cryptsetup")),
            (Feature::IoLimits, self.throttle.is_supported()),
        ];
        features.into_iter().filter(|(_, is_there)| !is_there).map(|(feature, _)| feature).collect()
    }

    fn lvm_pool<'a>(&'a self, setup: &'a PoolSetup) -> lvm::LvmPool<'a> {
        lvm::LvmPool { setup, memory: &self.lvm[setup.class as usize], mapper: &self.mapper }
    }
}

impl Host for Linux {
    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn read_ledger(&self) -> HostResult<Vec<Entry>> {
        self.ledger.read()
    }

    fn store_entry(&self, entry: &Entry) -> HostResult<()> {
        self.ledger.store(entry)?;
        if entry.destroyed {
            self.ledger.refill_reserve();
        }
        Ok(())
    }

    fn remove_entry(&self, id: Uuid) -> HostResult<()> {
        self.ledger.remove(id)
    }

    fn survey_file_pool(&self) -> HostResult<PoolFacts> {
        self.file_pool.survey()
    }

    fn pool<'a>(&'a self, setup: &'a PoolSetup) -> Box<dyn Pool + 'a> {
        if setup.is_file { Box::new(&self.file_pool) } else { Box::new(self.lvm_pool(setup)) }
    }

    fn lvm<'a>(&'a self, setup: &'a PoolSetup) -> HostResult<Box<dyn Lvm + 'a>> {
        Ok(Box::new(self.lvm_pool(setup)))
    }

    fn open_origin<'a>(&'a self, origin: &Origin, setup: &'a PoolSetup) -> HostResult<Box<dyn Contents + 'a>> {
        self.contents(origin, setup)
    }

    fn mirrors(&self) -> HostResult<Box<dyn Mirrors + '_>> {
        let kernel = self.mirrors.as_ref().context("this node cannot mirror; the start of its agent's log says why")?;
        Ok(Box::new(mirrors::Door { host: self, kernel }))
    }

    fn adopt(&self, order: &VolumeOrder, foreign: Foreign) -> HostResult<()> {
        match foreign {
            Foreign::InPool(setup) if setup.is_file => Err(setup.clash().into()),
            Foreign::InPool(setup) => self.lvm_pool(setup).adopt(order),
            Foreign::Disk(listed) => self.bare_disks.adopt(&self.discovery, listed, order),
        }
    }

    fn list_disks(&self) -> HostResult<Vec<DiskDevice>> {
        self.discovery.list()
    }

    fn open_disk(&self, device: &Device, mode: OpenMode) -> HostResult<Box<dyn OpenDisk + '_>> {
        self.bare_disks.wrap(disk::Disk::open(&self.discovery, device, mode)?)
    }

    fn health(&self, device: &Device) -> Option<Health> {
        health::read(device)
    }

    fn write_luks_header(&self, device: &Device, passphrase: &Passphrase) -> HostResult<()> {
        luks::format(device, passphrase)
    }

    fn find_unlocked(&self, copy: Uuid) -> HostResult<Option<Attached>> {
        self.mapper.find(&luks::name(copy))?.map(|unlocked| luks::as_if_ours(unlocked, copy)).transpose()
    }

    fn unlock(&self, device: &Device, copy: Uuid, passphrase: &Passphrase) -> HostResult<()> {
        luks::unlock(device, copy, passphrase)
    }

    fn stretch_unlocked(&self, copy: Uuid) -> HostResult<()> {
        luks::stretch(copy)
    }

    fn lock(&self, copy: Uuid) -> HostResult<()> {
        luks::lock(copy)
    }

    fn pin(&self, device: &Device) -> HostResult<Box<dyn Send>> {
        Ok(Box::<File>::new(devices::open(device, OpenMode::Read)?))
    }

    fn probe(&self, device: &Device) -> HostResult<Option<Signature>> {
        let device = &mapper::probed_for(device)?;
        let probe = if mapper::is_private(device) { devices::probe_ends } else { devices::probe };
        probe(device, &devices::open(device, OpenMode::Read)?)
    }

    fn holder(&self, device: &Device) -> HostResult<Option<String>> {
        devices::holder(device)
    }

    fn make_filesystem(&self, device: &Device, kind: FsKind, zeroed: bool) -> HostResult<()> {
        filesystems::make(device, kind, zeroed)
    }

    fn set_read_only(&self, device: &Device, read_only: bool) -> HostResult<()> {
        devices::set_read_only(device, read_only)
    }

    fn limit_io(&self, device: &Device, limits: IoLimits, paths: &[&Path]) -> HostResult<bool> {
        self.throttle.apply(device, limits, paths)
    }

    fn mounts(&self) -> HostResult<Vec<Mounted>> {
        mounts::list()
    }

    fn make_sealed_folder(&self, path: &Path) -> HostResult<()> {
        mounts::make_sealed_folder(path)
    }

    fn mount(&self, device: &Device, path: &Path, kind: FsKind, options: &[String]) -> HostResult<()> {
        mounts::mount(device, path, kind, options)
    }

    fn bind(&self, source: &Path, target: &Path, read_only: bool) -> HostResult<()> {
        mounts::bind(source, target, read_only)?;
        self.bound.hold(source, target)
    }

    fn unmount(&self, path: &Path) -> HostResult<()> {
        self.bound.release(path);
        mounts::unmount(path)
    }

    fn remove_mount_point(&self, path: &Path) -> HostResult<()> {
        mounts::remove_mount_point(path)
    }

    fn grow_filesystem(&self, device: &Device, path: &Path) -> HostResult<()> {
        filesystems::grow(device, path)
    }

    fn filesystem_fault(&self, path: &Path) -> Option<String> {
        mounts::fault(path)
    }

    fn flush(&self, path: &Path) -> HostResult<()> {
        mounts::flush(path)
    }

    fn usage(&self, device: &Device, path: &Path) -> HostResult<Usage> {
        mounts::usage(device, path)
    }
}
