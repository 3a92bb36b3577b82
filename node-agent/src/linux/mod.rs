//! The real [`Host`].

mod command;
mod devices;
mod discovery;
mod disk;
mod disk_label;
mod files;
mod io;
mod ledger;
mod loops;
mod mounts;
mod pool;

use std::fs::File;
use std::path::Path;

use anyhow::Context;
pub use discovery::hot_plug_events;
pub use io::traffic;
use keelstone_model::{FsKind, Usage, Uuid};

use crate::host::{
    Attached, Device, DiskDevice, Host, HostResult, Image, Mounted, OpenDisk, OpenMode, PoolFacts, Signature,
};
use crate::labels::VolumeLabel;
use crate::ledger::Entry;
use crate::options::Options;

pub struct Linux {
    ledger: ledger::Ledger,
    pool: Option<pool::FilePool>,
    discovery: discovery::Discovery,
    loops: loops::Loops,
    bound: mounts::BoundPartitions,
}

impl Linux {
    pub fn open(options: &Options) -> HostResult<Self> {
        for program in command::missing() {
            tracing::warn!("{program} is not installed, so what needs it will fail");
        }
        Ok(Self {
            ledger: ledger::Ledger::open(&options.state_dir)?,
            pool: options.file_pool.clone().map(|pool| pool::FilePool::new(pool, &options.state_dir)),
            discovery: discovery::Discovery::new(options.devices.clone()),
            loops: loops::Loops::default(),
            bound: mounts::BoundPartitions::default(),
        })
    }

    fn pool(&self) -> HostResult<&pool::FilePool> {
        self.pool.as_ref().context("the agent was started without --file-pool")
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
        self.ledger.store(entry)
    }

    fn remove_entry(&self, id: Uuid) -> HostResult<()> {
        self.ledger.remove(id)
    }

    fn survey_pool(&self) -> HostResult<PoolFacts> {
        self.pool()?.survey()
    }

    fn find_image(&self, volume: Uuid) -> HostResult<Image> {
        self.pool().map_or_else(|error| Ok(Image::PoolAway(error.to_string())), |pool| pool.find(volume))
    }

    fn create_image(&self, label: &VolumeLabel) -> HostResult<()> {
        self.pool()?.create(label)
    }

    fn relabel_image(&self, label: &VolumeLabel) -> HostResult<()> {
        self.pool()?.relabel(label)
    }

    fn remove_image(&self, volume: Uuid) -> HostResult<()> {
        self.pool()?.remove(volume)?;
        self.ledger.refill_reserve();
        Ok(())
    }

    fn find_loop(&self, copy: Uuid) -> HostResult<Option<Attached>> {
        self.loops.find(&pool::image_name(copy))
    }

    fn attach_loop(&self, label: &VolumeLabel) -> HostResult<()> {
        self.loops.attach(&self.pool()?.image(label))
    }

    fn detach_loop(&self, device: &Device) -> HostResult<()> {
        loops::detach(device)
    }

    fn list_disks(&self) -> HostResult<Vec<DiskDevice>> {
        self.discovery.list()
    }

    fn open_disk(&self, device: &Device, mode: OpenMode) -> HostResult<Box<dyn OpenDisk + '_>> {
        Ok(Box::new(disk::Disk::open(&self.discovery, device, mode)?))
    }

    fn pin(&self, device: &Device) -> HostResult<Box<dyn Send>> {
        Ok(Box::<File>::new(devices::open(device, OpenMode::Read)?))
    }

    fn probe(&self, device: &Device) -> HostResult<Option<Signature>> {
        devices::probe(device, &devices::open(device, OpenMode::Read)?)
    }

    fn holder(&self, device: &Device) -> HostResult<Option<String>> {
        devices::holder(device)
    }

    fn make_filesystem(&self, device: &Device, kind: FsKind, zeroed: bool) -> HostResult<()> {
        devices::make_filesystem(device, kind, zeroed)
    }

    fn set_read_only(&self, device: &Device, read_only: bool) -> HostResult<()> {
        devices::set_read_only(device, read_only)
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

    fn usage(&self, device: &Device, path: &Path) -> HostResult<Usage> {
        mounts::usage(device, path)
    }
}
