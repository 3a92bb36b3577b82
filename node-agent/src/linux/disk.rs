//! An open whole disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use gptman::{GPT, GPTPartitionEntry};
use keelstone_model::{Bytes, Uuid};
use rustix::fs::ioctl_blksszget;

use super::command::run;
use super::devices::{self, SECTOR, attribute, linked};
use super::discovery::Discovery;
use super::disk_label;
use crate::host::{Attached, Device, DeviceState, DiskContents, DiskDevice, HostResult, OpenDisk, OpenMode, Signature};
use crate::labels::DiskLabel;
use crate::page_cache::drop_cache;

/// A type of our own, which nothing mounts or assembles by itself.
const PARTITION_TYPE: Uuid = Uuid::from_u128(0x4b65_656c_7374_4f6e_a557_686f_6c65_0001);

pub(super) struct Disk<'a> {
    discovery: &'a Discovery,
    pub device: Device,
    file: File,
}

impl<'a> Disk<'a> {
    pub(super) fn open(discovery: &'a Discovery, device: &Device, mode: OpenMode) -> HostResult<Self> {
        let file = devices::open(device, mode).map_err(|error| match devices::holder(device) {
            Ok(Some(holder)) => error.context(format!("{device} is held by {holder}")),
            _ => error,
        })?;
        Ok(Self { discovery, device: device.clone(), file })
    }

    /// The GUID of an intact partition table at the disk's start. Formatting the whole disk breaks that.
    fn table_id(&self) -> Option<Uuid> {
        const FIRST_ENTRY_TYPE: u64 = 450;
        const PROTECTIVE: u8 = 0xee;
        let mut kind = [0];
        self.file.read_exact_at(&mut kind, FIRST_ENTRY_TYPE).ok()?;
        let header = GPT::read_from(&mut &self.file, ioctl_blksszget(&self.file).ok()?.into()).ok()?.header;
        (kind == [PROTECTIVE] && header.is_primary()).then(|| Uuid::from_bytes_le(header.disk_guid))
    }

    /// The sysfs folders of the partitions that the kernel knows.
    fn partitions(&self) -> HostResult<Vec<PathBuf>> {
        let entries = fs::read_dir(devices::sysfs(&self.device))?.flatten().map(|entry| entry.path());
        Ok(entries.filter(|folder| !folder.is_symlink() && folder.join("partition").exists()).collect())
    }
}

/// The partition's start and length, as the kernel counts them.
fn extent(label: &DiskLabel) -> [String; 2] {
    [DiskLabel::MARGIN, label.usable].map(|bytes| (bytes.0 / SECTOR).to_string())
}

impl OpenDisk for Disk<'_> {
    fn identify(&self) -> HostResult<DiskDevice> {
        self.discovery.identify(&self.device)
    }

    fn contents(&self) -> HostResult<DiskContents> {
        let (label, mut signature) = (self.label()?, devices::probe(&self.device, &self.file)?);
        // Some signatures lie so far from a disk's ends that a block volume's own bytes can look like one.
        if let Some(label) = label.as_ref().filter(|label| signature.is_some() && self.table_id() == Some(label.id)) {
            signature = Some(Signature::Table { kind: "gpt".into(), id: Some(label.id) });
        }
        let partition = self.partitions()?.pop().and_then(|folder| Some(folder.file_name()?.display().to_string()));
        Ok(DiskContents { signature, label, user: devices::stacked_on(&self.device).or(partition) })
    }

    fn label(&self) -> HostResult<Option<DiskLabel>> {
        drop_cache(&self.file)?;
        disk_label::read(&self.file).with_context(|| format!("cannot read the label of {}", self.device))
    }

    fn write_label(&self, label: &DiskLabel) -> HostResult<()> {
        disk_label::write(&self.file, label).with_context(|| format!("cannot write the label of {}", self.device))
    }

    fn write_table(&self, label: &DiskLabel) -> HostResult<()> {
        let (mut file, sector) = (&self.file, u64::from(ioctl_blksszget(&self.file)?));
        let mut table = GPT::new_from(&mut file, sector, label.id.to_bytes_le())?;
        table[1] = GPTPartitionEntry {
            partition_type_guid: PARTITION_TYPE.to_bytes_le(),
            unique_partition_guid: Uuid::new_v4().to_bytes_le(),
            starting_lba: DiskLabel::MARGIN.0 / sector,
            ending_lba: (DiskLabel::MARGIN + label.usable).0 / sector - 1,
            attribute_bits: 0,
            partition_name: "keelstone".into(),
        };
        table.write_into(&mut file)?;
        file.sync_data()?;
        // Until the protective MBR is there nothing takes this for a table, so a crash leaves a whole one or none.
        GPT::write_protective_mbr_into(&mut file, sector)?;
        Ok(file.sync_data()?)
    }

    fn zeroes_quickly(&self) -> bool {
        let queue = devices::sysfs(&self.device).join("queue");
        let is_zero = |name| attribute(&queue, name).is_none_or(|value| value == "0");
        is_zero("rotational") && !is_zero("write_zeroes_max_bytes")
    }

    fn discard_to_zeros(&self, start: Bytes, length: Bytes) -> HostResult<bool> {
        devices::discard_to_zeros(&self.file, start, length).with_context(|| format!("cannot zero {}", self.device))
    }

    fn write_zeros(&self, start: Bytes, length: Bytes) -> HostResult<()> {
        devices::write_zeros(&self.file, start, length)
    }

    fn partition(&self, label: &DiskLabel) -> HostResult<Option<Attached>> {
        let Some(folder) = self.partitions()?.pop() else { return Ok(None) };
        let known = ["start", "size"].map(|name| attribute(&folder, name).unwrap_or_default());
        ensure!(known == extent(label), "the kernel's partition of {} is not the one in its label", self.device);
        devices::from_sysfs(&folder, DeviceState::Live).map(Some)
    }

    /// Not every kernel reads partition tables, so it is told.
    fn add_partition(&self) -> HostResult<()> {
        run("partx", &[&"--add", &self.device.path])
    }

    fn is_mapped(&self) -> bool {
        self.partitions().iter().flatten().any(|partition| !linked(partition, "holders").is_empty())
    }

    fn physical_volumes(&self) -> Vec<Device> {
        let (mut found, mut folders) = (Vec::new(), self.partitions().unwrap_or_default());
        folders.extend(devices::sysfs(&self.device).canonicalize());
        while let Some(folder) = folders.pop() {
            let Ok(Attached { device, .. }) = devices::from_sysfs(&folder, DeviceState::Live) else { continue };
            // What lies on a physical volume is users' data, whatever it looks like.
            if is_physical_volume(&device) { found.push(device) } else { folders.extend(linked(&folder, "holders")) }
        }
        found.sort();
        found
    }
}

/// LVM's label begins one of the first four sectors.
fn is_physical_volume(device: &Device) -> bool {
    let mut start = [0; 2048];
    devices::open(device, OpenMode::Read).is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok())
        && start.chunks(512).any(|sector| sector.starts_with(b"LABELONE"))
}
