//! Reading, claiming and wiping a disk. Each can be repeated after a crash at any point.

use anyhow::ensure;
use keelstone_model::{Bytes, DiskOrder, Uuid};

use super::blank::VerifiedBlank;
use super::{Finding, Inspected, open_claimed};
use crate::host::{Device, DiskDevice, Host, HostResult, OpenMode};
use crate::labels::{DiskLabel, Tenancy};

/// Signatures lie within this distance of a device's ends.
const EDGE: Bytes = Bytes::mib(8);
const DISCARD_AT_ONCE: Bytes = Bytes::gib(8);
const WRITE_AT_ONCE: Bytes = Bytes::mib(64);

pub fn inspect(host: &dyn Host, listed: DiskDevice) -> Inspected {
    let read = || -> HostResult<Inspected> {
        let disk = host.open_disk(&listed.device, OpenMode::Read)?;
        let finding = Finding::of(disk.contents()?);
        let partition = match &finding {
            Finding::Ours(label) => disk.partition(label)?,
            Finding::Blank | Finding::Unusable { .. } => None,
        };
        let mounted = match partition {
            Some(partition) => host.mounts()?.iter().any(|mount| mount.is_of(&partition.device)),
            None => false,
        };
        Ok(Inspected { listed: disk.identify()?, finding, mounted })
    };
    read().unwrap_or_else(|error| Inspected {
        finding: Finding::unusable("Unreadable", format!("{error:#}")),
        listed,
        mounted: false,
    })
}

/// Labels and partitions a blank disk.
pub fn claim(host: &dyn Host, order: &DiskOrder, listed: &DiskDevice) -> HostResult<()> {
    let usable = listed.hardware.size.round_down(DiskLabel::MARGIN) - DiskLabel::MARGIN - DiskLabel::MARGIN;
    ensure!(usable >= EDGE, "a disk of {} is too small", listed.hardware.size);
    let blank = VerifiedBlank::prove(host, listed)?;
    let disk = blank.disk();
    let label =
        DiskLabel { cluster: order.cluster, id: order.id, name: order.name.clone(), usable, state: Tenancy::Preparing };
    disk.write_label(&label)?;
    // A partition that was once in this place may have left its signatures.
    disk.write_zeros(DiskLabel::MARGIN, EDGE)?;
    disk.write_zeros(DiskLabel::MARGIN + usable - EDGE, EDGE)?;
    disk.write_table(&label)?;
    let wipe = order.wipe || disk.zeroes_quickly();
    disk.write_label(&label.with_state(if wipe { Tenancy::Wiping { done: Bytes::ZERO } } else { Tenancy::Free }))?;
    tracing::info!("claimed {} as {}", listed.device, order.name);
    Ok(())
}

/// Zeroes the next stretch of a disk that is being wiped. Returns how much had to be written.
pub fn wipe_some(host: &dyn Host, device: &Device, id: Uuid) -> HostResult<Bytes> {
    let (disk, label) = open_claimed(host, device, id, OpenMode::Exclusive)?;
    let Tenancy::Wiping { done } = label.state else { return Ok(Bytes::ZERO) };
    let (start, left) = (DiskLabel::MARGIN + done, label.usable - done);
    let (zeroed, written) = if disk.discard_to_zeros(start, left.min(DISCARD_AT_ONCE))? {
        (left.min(DISCARD_AT_ONCE), Bytes::ZERO)
    } else {
        disk.write_zeros(start, left.min(WRITE_AT_ONCE))?;
        (left.min(WRITE_AT_ONCE), left.min(WRITE_AT_ONCE))
    };
    let state = if zeroed == left { Tenancy::Free } else { Tenancy::Wiping { done: done + zeroed } };
    disk.write_label(&label.with_state(state))?;
    Ok(written)
}
