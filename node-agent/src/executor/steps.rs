//! Carrying out one step of a plan.

use anyhow::{Context, bail, ensure};
use keelstone_model::{Bytes, Content, FsKind, Home};

use super::VolumeJob;
use super::observe::find_copy;
use crate::disks::open_claimed;
use crate::host::{Device, Host, HostResult, OpenDisk, OpenMode};
use crate::labels::{DiskLabel, Tenancy, VolumeLabel};
use crate::plan::{Observed, Step};

pub(super) fn take(host: &dyn Host, job: &VolumeJob, observed: &Observed, step: &Step) -> HostResult<()> {
    let name = name(step);
    let _span = tracing::info_span!("step", otel.name = name).entered();
    let result = Steps { host, job, observed }.take(step).with_context(|| format!("cannot {name}"));
    match &result {
        Ok(()) => tracing::info!(volume = %job.order.name, "{name}"),
        Err(error) => tracing::warn!(volume = %job.order.name, "{error:#}"),
    }
    result
}

fn name(step: &Step) -> &'static str {
    match step {
        Step::Create => "create the copy",
        Step::Relabel(_) => "write the label",
        Step::Attach => "attach the device",
        Step::Format(_) => "make the filesystem",
        Step::SetReadOnly(_) => "set the device's mode",
        Step::Mount { .. } => "mount",
        Step::Bind { .. } => "bind",
        Step::Unmount(_) => "unmount",
        Step::Detach => "detach the device",
        Step::Destroy => "destroy the copy",
    }
}

struct Steps<'a> {
    host: &'a dyn Host,
    job: &'a VolumeJob,
    observed: &'a Observed,
}

/// The volume's device, checked again while it is held open, so that it cannot have become another.
struct Pinned<'a> {
    device: &'a Device,
    _open: Box<dyn Send>,
}

impl<'a> Steps<'a> {
    fn take(&self, step: &Step) -> HostResult<()> {
        let host = self.host;
        match step {
            Step::Create => self.create(),
            Step::Relabel(label) => self.relabel(label),
            Step::Attach => match self.disk(OpenMode::Read)? {
                Some((disk, _)) => disk.add_partition(),
                None => host.attach_loop(self.label()?),
            },
            Step::Format(kind) => self.format(*kind),
            Step::SetReadOnly(read_only) => host.set_read_only(self.pin()?.device, *read_only),
            Step::Mount { path, kind, options, seal } => {
                let pinned = self.pin()?;
                if *seal {
                    host.make_sealed_folder(path)?;
                }
                host.mount(pinned.device, path, *kind, options).map_err(|error| match &self.observed.holder {
                    Some(holder) => error.context(format!("{} is held by {holder}", pinned.device)),
                    None => error,
                })
            }
            Step::Bind { source, target, read_only } => {
                let _pinned = self.pin()?;
                host.bind(source, target, *read_only)
            }
            Step::Unmount(path) if *path == self.job.host_path => {
                host.unmount(path)?;
                // A folder that is about to be used again stays, sealed.
                let is_done = self.job.order.delete || self.job.order.host_mount.is_none();
                if is_done { host.remove_mount_point(path) } else { Ok(()) }
            }
            Step::Unmount(path) => host.unmount(path),
            Step::Detach => host.detach_loop(self.pin()?.device),
            Step::Destroy => self.destroy(),
        }
    }

    fn label(&self) -> HostResult<&'a VolumeLabel> {
        self.observed.label().context("the copy is not there")
    }

    fn pin(&self) -> HostResult<Pinned<'a>> {
        let device = &self.observed.attached.as_ref().context("the copy has no device")?.device;
        let _open = self.host.pin(device)?;
        let (copy, attached) = find_copy(self.host, self.job)?;
        ensure!((&copy, &attached) == (&self.observed.copy, &self.observed.attached), "{device} has changed");
        Ok(Pinned { device, _open })
    }

    /// Opens a whole-disk volume's disk, if that still holds what was observed. `None` for a volume in a pool.
    fn disk(&self, mode: OpenMode) -> HostResult<Option<(Box<dyn OpenDisk + 'a>, DiskLabel)>> {
        let Home::Disk(id) = self.job.order.home else { return Ok(None) };
        let device = self.job.disk.as_ref().context("the disk is missing")?;
        let (disk, label) = open_claimed(self.host, device, id, mode)?;
        let is_as_observed = match (&label.state, self.observed.label()) {
            (Tenancy::Volume(now), Some(observed)) => now.copy == observed.copy,
            (state, observed) => *state == Tenancy::Free && observed.is_none(),
        };
        ensure!(is_as_observed, "{device} has changed");
        Ok(Some((disk, label)))
    }

    fn create(&self) -> HostResult<()> {
        let volume = VolumeLabel::new(&self.job.order, self.host.random_id());
        match self.disk(OpenMode::Exclusive)? {
            Some((_, label)) if label.usable < volume.size => bail!("{} holds only {}", label.name, label.usable),
            Some((disk, label)) => disk.write_label(&label.with_state(Tenancy::Volume(volume))),
            None => self.host.create_image(&volume),
        }
    }

    fn relabel(&self, volume: &VolumeLabel) -> HostResult<()> {
        match self.disk(OpenMode::Write)? {
            Some((disk, label)) => disk.write_label(&label.with_state(Tenancy::Volume(volume.clone()))),
            None => self.host.relabel_image(volume),
        }
    }

    /// Formats only what its label says was never handed out, and the first time only with proof that it is blank.
    fn format(&self, kind: FsKind) -> HostResult<()> {
        let (label, pinned) = (self.label()?, self.pin()?);
        let signature = self.host.probe(pinned.device)?;
        match (label.content, signature) {
            (Content::Unused, None) => self.relabel(&label.with_content(Content::Formatting))?,
            (Content::Unused, Some(found)) => bail!("{} was never used, yet it has {found}", pinned.device),
            (Content::Formatting, _) => {}
            (Content::Formatted(_) | Content::Raw, _) => bail!("{} has been used", pinned.device),
        }
        let zeroed = label.content == Content::Unused && matches!(self.job.order.home, Home::Pool(_));
        self.host.make_filesystem(pinned.device, kind, zeroed)?;
        self.relabel(&label.with_content(Content::Formatted(kind)))
    }

    fn destroy(&self) -> HostResult<()> {
        let Some((disk, label)) = self.disk(OpenMode::Exclusive)? else {
            return self.host.remove_image(self.job.order.id);
        };
        let was_used = self.label()?.content != Content::Unused;
        disk.write_label(&label.with_state(if was_used {
            Tenancy::Wiping { done: Bytes::ZERO }
        } else {
            Tenancy::Free
        }))
    }
}
