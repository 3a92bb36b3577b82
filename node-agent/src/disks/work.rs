//! Reading, claiming and wiping a disk. Each can be repeated after a crash at any point.

use anyhow::ensure;
use keelstone_model::{Bytes, DiskOrder, Uuid};

use super::blank::VerifiedBlank;
use super::{Finding, Inspected, open_claimed};
use crate::host::{Device, DiskDevice, Host, HostResult, OpenMode};
use crate::labels::{DiskLabel, Tenancy};

/// Signatures lie within this distance of a device's ends.
const EDGE: Bytes = Bytes::mib(8);
/// Without it nothing takes a GPT for a table.
const PROTECTIVE_MBR: Bytes = Bytes(512);
const DISCARD_AT_ONCE: Bytes = Bytes::gib(8);
const WRITE_AT_ONCE: Bytes = Bytes::mib(64);

pub fn inspect(host: &dyn Host, listed: DiskDevice) -> Inspected {
    let read = || -> HostResult<Inspected> {
        let disk = host.open_disk(&listed.device, OpenMode::Read)?;
        let finding = Finding::of(disk.contents()?);
        let (mounted, physical_volumes) = match &finding {
            Finding::Ours(label @ DiskLabel { state: Tenancy::Pool { .. }, .. }) => {
                if disk.partition(label)?.is_none() {
                    disk.add_partition()?;
                }
                (disk.is_mapped(), disk.partition(label)?.map(|partition| partition.device).into_iter().collect())
            }
            // Whatever a user has put on a whole-disk volume is none of LVM's business.
            Finding::Ours(label) => match disk.partition(label)? {
                Some(partition) => (host.mounts()?.iter().any(|mount| mount.is_of(&partition.device)), Vec::new()),
                None => Default::default(),
            },
            Finding::Unusable { problem, .. } if problem.reason == "HasData" => (false, disk.physical_volumes()),
            Finding::Blank | Finding::Unusable { .. } => Default::default(),
        };
        Ok(Inspected { listed: disk.identify()?, finding, mounted, physical_volumes, health: None })
    };
    read().unwrap_or_else(|error| Inspected::unreadable(listed, format!("{error:#}")))
}

/// Labels and partitions a blank disk.
pub fn claim(host: &dyn Host, order: &DiskOrder, listed: &DiskDevice) -> HostResult<()> {
    let usable = DiskLabel::usable_of(listed.hardware.size);
    ensure!(usable >= EDGE, "a disk of {} is too small", listed.hardware.size);
    let blank = VerifiedBlank::prove(host, listed)?;
    let disk = blank.disk();
    let label =
        DiskLabel { cluster: order.cluster, id: order.id, name: order.name.clone(), usable, state: Tenancy::Preparing };
    // The table of a claim that was cut short would pass for somebody else's beside the new label.
    if disk.label()?.is_some() {
        disk.write_zeros(Bytes::ZERO, PROTECTIVE_MBR)?;
    }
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
    let (zeroed, written) =
        zero_some(left, |length| disk.discard_to_zeros(start, length), |length| disk.write_zeros(start, length))?;
    let state = if zeroed == left { Tenancy::Free } else { Tenancy::Wiping { done: done + zeroed } };
    disk.write_label(&label.with_state(state))?;
    Ok(written)
}

/// Zeroes as much of `left` as one step should, by `discard` if that can. Returns how much, and how much it wrote.
pub fn zero_some(
    left: Bytes,
    discard: impl FnOnce(Bytes) -> HostResult<bool>,
    write: impl FnOnce(Bytes) -> HostResult<()>,
) -> HostResult<(Bytes, Bytes)> {
    if discard(left.min(DISCARD_AT_ONCE))? {
        return Ok((left.min(DISCARD_AT_ONCE), Bytes::ZERO));
    }
    let length = left.min(WRITE_AT_ONCE);
    write(length).map(|()| (length, length))
}
