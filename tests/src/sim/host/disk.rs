//! An open simulated disk.

use std::sync::Arc;

use keelstone_agent::host::{Attached, Device, DeviceState, DiskContents, DiskDevice, HostResult, OpenDisk, Signature};
use keelstone_agent::labels::DiskLabel;
use keelstone_model::Bytes;

use super::machine::{Disk, OFFERED, PARTITION, device};
use super::{Medium, SimHost};

pub(super) struct Opened<'a> {
    pub host: &'a SimHost,
    pub serial: &'static str,
    pub _opener: Arc<()>,
}

impl Opened<'_> {
    fn read<T>(&self, read: impl FnOnce(&mut Disk) -> T) -> HostResult<T> {
        self.host.read(|machine| {
            let disk = machine.disks.iter_mut().find(|disk| disk.serial == self.serial);
            disk.map(read).ok_or_else(|| anyhow::anyhow!("the disk is gone"))
        })
    }

    fn write<T>(&self, write: impl FnOnce(&mut Disk) -> T) -> HostResult<T> {
        self.host.write(|machine| {
            machine.forbid(self.serial != OFFERED, "a disk that nobody claimed was written");
            Ok(())
        })?;
        self.read(write)
    }
}

impl OpenDisk for Opened<'_> {
    fn identify(&self) -> HostResult<DiskDevice> {
        self.read(|disk| disk.listed())
    }

    fn contents(&self) -> HostResult<DiskContents> {
        self.read(|disk| DiskContents { label: disk.label.clone(), signature: disk.signature.clone(), user: None })
    }

    fn label(&self) -> HostResult<Option<DiskLabel>> {
        self.read(|disk| disk.label.clone())
    }

    fn write_label(&self, label: &DiskLabel) -> HostResult<()> {
        self.write(|disk| disk.label = Some(label.clone()))
    }

    fn write_table(&self, label: &DiskLabel) -> HostResult<()> {
        self.write(|disk| disk.signature = Some(Signature::Table { kind: "gpt".into(), id: Some(label.id) }))
    }

    fn zeroes_quickly(&self) -> bool {
        false
    }

    fn discard_to_zeros(&self, _: Bytes, _: Bytes) -> HostResult<bool> {
        Ok(false)
    }

    fn write_zeros(&self, start: Bytes, length: Bytes) -> HostResult<()> {
        if start == Bytes::ZERO {
            return self.write(|disk| disk.signature = None);
        }
        let (start, end) = (start - DiskLabel::MARGIN, start + length - DiskLabel::MARGIN);
        let destroyed = self.write(|disk| {
            if start == Bytes::ZERO || start <= disk.zeroed {
                (disk.zeroed, disk.medium.filesystem) = (end, None);
            }
            let is_all = disk.label.as_ref().is_some_and(|label| disk.zeroed >= label.usable);
            // The first write already ruins the data for its owner; only the last hides it from the next one.
            if is_all { std::mem::take::<Medium>(&mut disk.medium).data } else { disk.medium.data }
        })?;
        self.host.with(|machine| machine.destroyed.extend(destroyed));
        Ok(())
    }

    fn partition(&self, label: &DiskLabel) -> HostResult<Option<Attached>> {
        self.read(|disk| {
            let (device, read_only) = (device(PARTITION, disk.minor), disk.medium.read_only);
            disk.has_partition.then_some(Attached { device, size: label.usable, read_only, state: DeviceState::Live })
        })
    }

    fn add_partition(&self) -> HostResult<()> {
        self.write(|disk| disk.has_partition = true)
    }

    fn is_mapped(&self) -> bool {
        false
    }

    fn physical_volumes(&self) -> Vec<Device> {
        Vec::new()
    }
}
