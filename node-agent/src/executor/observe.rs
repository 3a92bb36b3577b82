//! Finding out how one volume stands.

use std::path::{Path, PathBuf};

use keelstone_model::{Content, Home, Problem, Uuid};

use super::VolumeJob;
use crate::disks::open_claimed;
use crate::host::{Attached, Host, HostResult, Image, OpenMode};
use crate::labels::Tenancy;
use crate::ledger::Intent;
use crate::plan::{Copy, Observed};

pub(super) fn observe(host: &dyn Host, job: &VolumeJob, wanted: &[(PathBuf, Intent)]) -> HostResult<Observed> {
    if let Some(copy) = unborn(host, job)?.filter(|_| wanted.is_empty()) {
        return Ok(Observed { copy, attached: None, holder: None, mounts: Vec::new() });
    }
    let (copy, attached) = find_copy(host, job)?;
    let matters = |path: &Path| {
        path == job.host_path || job.intents.contains_key(path) || wanted.iter().any(|(wanted, _)| wanted == path)
    };
    let device = attached.as_ref().map(|attached| attached.device.clone());
    let mut mounts = host.mounts()?;
    mounts.retain(|mount| matters(&mount.path) || device.as_ref().is_some_and(|device| mount.is_of(device)));
    let mut observed = Observed { copy, attached, holder: None, mounts };
    if let Some(device) = device.filter(|_| observed.ours().next().is_none()) {
        observed.holder = host.holder(&device)?;
    }
    Ok(observed)
}

/// A copy that is being provisioned has no loop and no mount, and looking for them costs more than making it.
fn unborn(host: &dyn Host, job: &VolumeJob) -> HostResult<Option<Copy>> {
    let order = &job.order;
    if order.copy.is_some() || order.delete || !job.intents.is_empty() || matches!(order.home, Home::Disk(_)) {
        return Ok(None);
    }
    Ok(match host.find_image(order.id)? {
        Image::Absent => Some(Copy::Absent),
        Image::Present(label) if label.content == Content::Unused => Some(Copy::Present(label)),
        _ => None,
    })
}

pub(super) fn find_copy(host: &dyn Host, job: &VolumeJob) -> HostResult<(Copy, Option<Attached>)> {
    match job.order.home {
        Home::Pool(_) => in_file_pool(host, job),
        Home::Disk(disk) => on_disk(host, job, disk),
    }
}

fn in_file_pool(host: &dyn Host, job: &VolumeJob) -> HostResult<(Copy, Option<Attached>)> {
    let (copy, id) = match host.find_image(job.order.id)? {
        Image::PoolAway(why) => (Copy::Away(Problem::new("PoolMissing", why)), job.order.copy),
        Image::Absent => (Copy::Absent, job.order.copy),
        Image::Damaged(why) => (Copy::Damaged(why), job.order.copy),
        Image::Present(label) => (Copy::Present(label.clone()), Some(label.copy)),
    };
    Ok((copy, id.map(|id| host.find_loop(id)).transpose()?.flatten()))
}

fn on_disk(host: &dyn Host, job: &VolumeJob, id: Uuid) -> HostResult<(Copy, Option<Attached>)> {
    let Some(device) = &job.disk else {
        let why = "the volume's disk is missing or cannot be read; the volume resumes when the disk returns";
        return Ok((Copy::Away(Problem::new("DiskMissing", why)), None));
    };
    let (disk, label) = open_claimed(host, device, id, OpenMode::Read)?;
    let occupied = |why: String| (Copy::Occupied(Problem::new("DiskBusy", why)), None);
    Ok(match &label.state {
        Tenancy::Volume(volume) if volume.id == job.order.id => {
            (Copy::Present(volume.clone()), disk.partition(&label)?)
        }
        Tenancy::Volume(other) => occupied(format!("{} still holds volume {}", label.name, other.name)),
        Tenancy::Preparing | Tenancy::Wiping { .. } => occupied(format!("{} is being wiped", label.name)),
        Tenancy::Free => (Copy::Absent, None),
    })
}
