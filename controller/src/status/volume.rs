//! A volume's status.

use std::collections::BTreeMap;
use std::time::Duration;

use keelstone_api::{
    AccessType, AnyVolume, CopyStatus, DiskVolumeState, LocalDiskVolumeStatus, LocalVolumeStatus, MountPhase,
    MountPoint, SharedStatus, VolumeCapability, VolumeState,
};
use keelstone_model::{Access, Bytes, Content, CopyState, Invalid, MountReport, Problem, Usage};

use super::mirror::{degradation, unreadiness};
use super::{Conditions, offline};
use crate::Controller;
use crate::cluster::Object;
use crate::fleet::Presence;
use crate::volumes::{Placed, source_snapshot};

/// A wait for the agent is shown only once it is this long, which spares each new volume a write.
const ORDINARY_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
enum Status {
    Pool(LocalVolumeStatus),
    Disk(LocalDiskVolumeStatus),
}

impl Status {
    fn of(volume: AnyVolume) -> Self {
        match volume {
            AnyVolume::Pool(volume) => Self::Pool(volume.status.clone().unwrap_or_default()),
            AnyVolume::Disk(volume) => Self::Disk(volume.status.clone().unwrap_or_default()),
        }
    }

    fn shared(&mut self) -> &mut SharedStatus {
        let (Self::Pool(LocalVolumeStatus { shared, .. }) | Self::Disk(LocalDiskVolumeStatus { shared, .. })) = self;
        shared
    }

    fn set_state(&mut self, state: VolumeState) {
        match self {
            Self::Pool(status) => status.state = Some(state),
            Self::Disk(status) => {
                status.state = Some(match state {
                    VolumeState::Creating => DiskVolumeState::Creating,
                    VolumeState::NotReady => DiskVolumeState::NotReady,
                    VolumeState::Ready => DiskVolumeState::Ready,
                    VolumeState::ToBeDeleted => DiskVolumeState::ToBeDeleted,
                    VolumeState::Deleted => DiskVolumeState::Deleted,
                });
            }
        }
    }

    fn figures(&mut self) -> Vec<&mut Option<i64>> {
        let (shared, copies) = match self {
            Self::Pool(status) => (&mut status.shared, status.copies.as_mut_slice()),
            Self::Disk(status) => (&mut status.shared, Default::default()),
        };
        let own = [
            &mut shared.used_capacity_bytes,
            &mut shared.used_inode,
            &mut shared.total_inode,
            &mut shared.wiping_bytes,
            &mut shared.copied_bytes,
        ];
        own.into_iter().chain(copies.iter_mut().flat_map(|it| [&mut it.sync_percent, &mut it.sent_bytes])).collect()
    }
}

/// How a volume stands.
struct Verdict {
    state: VolumeState,
    problem: Option<Problem>,
    /// Nothing is wrong; the agent has just not answered yet.
    is_ordinary_wait: bool,
}

impl Controller {
    pub(crate) fn show_unplaced(&mut self, object: &Object, problem: &Problem) {
        let Some(volume) = object.volume() else { return };
        let mut status = Status::of(volume);
        status.set_state(VolumeState::Creating);
        status.shared().conditions = self
            .conditions_of(volume)
            .good_unless("Ready", Some(problem))
            .good_unless("Accepted", Some(problem).filter(|problem| problem.reason == "InvalidSpec"))
            .all;
        self.warn(object, &problem.reason, &problem.message);
        self.write_status(volume, status);
    }

    pub(crate) fn show_placed(&mut self, placed: &Placed, refusal: Option<Invalid>, with_usage: bool) {
        let (Some(volume), key) = (placed.object.volume(), placed.object.key()) else { return };
        if placed.parts().iter().any(|part| part.presence == Presence::Unknown) && volume.status().is_some() {
            return;
        }
        let Verdict { state, problem, is_ordinary_wait } = self.verdict(volume, placed);
        if !is_ordinary_wait {
            self.stop_waiting(&key);
        } else if !self.has_waited(&key, ORDINARY_WAIT) {
            return;
        }
        let refusal = refusal.map(|why| Problem::new("InvalidSpec", why));
        let unit = volume.unit().map_or_else(|| format!("volume/{}", volume.name()), |unit| unit.name.clone());
        let misplaced = self.planning.misplaced.get(&unit).map(|why| Problem::new("Misplaced", why));
        let is_silent =
            placed.presence == Presence::Offline && !placed.is_forgotten() && !self.has_departed(&placed.node);
        let is_gone = placed.is_unreachable() && !is_silent;
        let asked = volume.request().ok().filter(|_| state == VolumeState::Ready).map(|request| request.size);
        let hindrance = placed.hindrance(|part| part.report.as_ref());
        let hindrance = hindrance.or_else(|| self.growth_obstacle(placed, asked?));
        let hindrance = hindrance.or_else(|| self.notes.get(&key)?.mirror.as_ref()?.shortfall.clone());
        let degraded = degradation(placed);
        let (mut old, mut status) = (Status::of(volume), self.mirrored(volume, placed, state));
        status.shared().conditions = self
            .conditions_of(volume)
            .good_unless("Ready", problem.as_ref())
            .good_unless("Accepted", refusal.as_ref())
            .bad_if("Degraded", degraded.as_ref())
            .bad_if("Lost", problem.as_ref().filter(|_| is_gone))
            .bad_if("Diverged", problem.as_ref().filter(|_| placed.is_diverged()))
            .bad_if("Misplaced", misplaced.as_ref())
            .bad_if("Unenforced", hindrance.as_ref())
            .all;
        misplaced.iter().for_each(|problem| self.warn(&placed.object, &problem.reason, &problem.message));
        let trouble = problem.or(degraded).filter(|problem| !problem.is_progress());
        for Problem { reason, message } in trouble.iter().chain(&refusal).chain(&hindrance) {
            self.warn(&placed.object, reason, message);
            self.pass_on_warning(placed, reason, message);
        }

        let figures: Vec<_> = old
            .figures()
            .into_iter()
            .zip(status.figures())
            .map(|(old, new)| (std::mem::replace(old, *new), *new))
            .collect();
        let only_figures_differ = old == status && figures.iter().any(|(old, new)| old != new);
        let notes = self.notes.entry(key.clone()).or_default();
        if only_figures_differ && !with_usage {
            return self.budget.request(key, &figures, notes.usage_written, self.now);
        }
        if only_figures_differ {
            notes.usage_written = Some(self.now);
        }
        if state != VolumeState::Creating {
            notes.trace = None;
        }
        self.budget.cancel(&key);
        self.write_status(volume, status);
    }

    pub(crate) fn queue_usage(&mut self, object: &Object, usage: Usage) {
        let (Some(shown), key) = (object.volume().and_then(AnyVolume::status), object.key()) else { return };
        let old = [shown.used_capacity_bytes, shown.used_inode, shown.total_inode];
        let figures: Vec<_> = old.into_iter().zip(counts(usage)).collect();
        let written = self.notes.get(&key).and_then(|notes| notes.usage_written);
        self.budget.request(key, &figures, written, self.now);
    }

    fn verdict(&self, volume: AnyVolume, placed: &Placed) -> Verdict {
        let Placed { order, node, report, .. } = placed;
        let troubled = match (volume.delete(), placed.config.initialized) {
            (true, _) => VolumeState::ToBeDeleted,
            (false, true) => VolumeState::NotReady,
            (false, false) => VolumeState::Creating,
        };
        let verdict = |state, problem| Verdict { state, problem, is_ordinary_wait: false };
        let reported =
            placed.answer().or(report.as_ref().filter(|_| !volume.delete())).and_then(|it| it.problem.clone());
        // A host mount is part of being ready, so for one the answer to the current order counts.
        let current = if order.host_mount.is_some() { placed.answer() } else { report.as_ref() };
        let diverged = placed.parts().iter().find(|part| part.is_diverged());
        if self.is_destroyed(placed) {
            verdict(
                VolumeState::Deleted,
                Some(Problem::new("Deleting", "the data is gone; a PersistentVolume still names it")),
            )
        } else if let Some(Placed { node, .. }) = diverged {
            let why = format!(
                "node {node} holds a later order than this object, as after a restore of etcd; the volume keeps running and gets no orders"
            );
            // Another controller may have marked a copy stale, and its order can outrun our watch.
            Verdict {
                is_ordinary_wait: placed.record.is_some(),
                ..verdict(troubled, Some(Problem::new("Diverged", why)))
            }
        } else if placed.record.is_some() {
            match unreadiness(placed) {
                Ok(None) => verdict(VolumeState::Ready, None),
                Ok(problem) => verdict(troubled, problem),
                Err(wait) => Verdict { is_ordinary_wait: true, ..verdict(troubled, Some(wait)) },
            }
        } else if placed.presence == Presence::Offline {
            verdict(troubled, Some(offline(node)))
        } else if let Some(name) = source_snapshot(&placed.object).filter(|_| placed.config.awaits_source) {
            let problem = self.source_for(&name, placed).err();
            // A clone's snapshot takes a moment.
            let is_ordinary_wait = problem.as_ref().is_none_or(|problem| problem.reason == "SourceUnavailable");
            Verdict { is_ordinary_wait, ..verdict(troubled, problem.or(Some(Problem::copying()))) }
        } else if reported.is_some() {
            verdict(troubled, reported)
        } else if volume.delete() {
            verdict(troubled, Some(Problem::new("Deleting", format!("node {node} is destroying the data"))))
        } else if current
            .is_some_and(|it| it.state == CopyState::Ready && order.copy.is_some() && it.copy == order.copy)
        {
            verdict(VolumeState::Ready, None)
        } else {
            let why = Problem::new("WaitingForAgent", format!("waiting for the agent on node {node}"));
            Verdict { is_ordinary_wait: true, ..verdict(troubled, Some(why)) }
        }
    }

    /// The status with all that the report says. Without a report, what was last known stands.
    fn mirrored(&self, volume: AnyVolume, placed: &Placed, state: VolumeState) -> Status {
        let mut status = Status::of(volume);
        status.set_state(state);
        status.shared().allocated_capacity_bytes = Some(placed.order.size.to_api());
        let report = placed.user().report.as_ref();
        let content =
            placed.record.as_ref().map(|record| record.layout.content).or(report.map(|report| report.content));
        if let Some(report) = report {
            status.shared().mount_points =
                report.mounts.iter().map(|mount| mount_point(mount, content.unwrap_or_default())).collect();
            status.shared().wiping_bytes = Some(report.wiping.to_api()).filter(|&left| left > 0);
            status.shared().copied_bytes = report.copied.map(Bytes::to_api);
        }
        if let Some(usage) = report.and_then(|report| report.usage) {
            status.figures().into_iter().zip(counts(usage)).for_each(|(figure, count)| *figure = count);
        }
        let device = report.map(|report| report.device.clone()).unwrap_or_default();
        match &mut status {
            Status::Pool(status) => {
                let (user, name) = (placed.user(), volume.name());
                // What a head that cannot be heard had mounted says nothing about the next one.
                if placed.record.is_some() && report.is_none() && status.published_node != user.node.as_str() {
                    status.shared.mount_points.clear();
                }
                let is_mounted = status.shared.mount_points.iter().any(|it| it.phase == Some(MountPhase::Mounted));
                status.published_node = if is_mounted { user.node.to_string() } else { String::new() };
                if placed.record.is_some() {
                    self.show_copies(placed, state, status);
                } else {
                    let id = placed.config.replicas.first().map_or(0, |replica| replica.id);
                    let (name, node_name) = (format!("{name}-{id}"), placed.node.to_string());
                    let (standing, sync_percent, sent_bytes) = Default::default();
                    status.replicas = vec![name.clone()];
                    status.copies = vec![CopyStatus {
                        name,
                        node_name,
                        state,
                        dev_path: device,
                        standing,
                        sync_percent,
                        sent_bytes,
                    }];
                }
                match content {
                    Some(Content::Formatted(kind)) => status.fs_type = kind.to_string(),
                    Some(Content::Raw) => status.rawblock = true,
                    Some(Content::Unused | Content::Formatting) | None => {}
                }
            }
            Status::Disk(status) => {
                status.local_disk_name = placed.config.local_disk_name.clone();
                if let Some(reported) = self.fleet.live(&placed.node) {
                    let is_there = report.is_some_and(|report| report.state != CopyState::Missing);
                    let disk = reported.disk(&status.local_disk_name).filter(|_| is_there);
                    status.dev_path = disk.map(|disk| disk.path.clone()).unwrap_or_default();
                    status.dev_links = disk.map(|disk| links_by_kind(&disk.links)).unwrap_or_default();
                    status.volume_path = device;
                }
            }
        }
        status
    }

    fn conditions_of<'a>(&self, volume: AnyVolume<'a>) -> Conditions<'a> {
        Conditions::new(volume.metadata(), volume.status().map(|status| &status.conditions), self.date())
    }

    fn write_status(&mut self, volume: AnyVolume, status: Status) {
        match (volume, status) {
            (AnyVolume::Pool(volume), Status::Pool(status)) => {
                self.update_status(volume, |it| it.status = Some(status))
            }
            (AnyVolume::Disk(volume), Status::Disk(status)) => {
                self.update_status(volume, |it| it.status = Some(status))
            }
            _ => true,
        };
    }
}

/// In the order of [`Status::figures`].
fn counts(usage: Usage) -> [Option<i64>; 3] {
    [usage.used.0, usage.used_inodes, usage.inodes].map(|count| Some(Bytes(count).to_api()))
}

fn mount_point(mount: &MountReport, content: Content) -> MountPoint {
    let (access_type, fs_tye, mount_options) = match &mount.access {
        Access::Block => (AccessType::Block, String::new(), Vec::new()),
        Access::Filesystem(asked) => {
            let kind = if let Content::Formatted(kind) = content { kind } else { asked.kind.unwrap_or_default() };
            (AccessType::Mount, kind.to_string(), asked.options.clone())
        }
    };
    MountPoint {
        target_path: mount.path.clone(),
        fs_tye,
        mount_options,
        volume_cap: Some(VolumeCapability { access_mode: mount.access_mode, access_type: Some(access_type) }),
        phase: Some(if mount.mounted { MountPhase::Mounted } else { MountPhase::NotReady }),
    }
}

fn links_by_kind(links: &[String]) -> BTreeMap<String, Vec<String>> {
    let of_kind = |kind: &str| {
        let folder = format!("/dev/disk/{kind}/");
        (kind.to_owned(), links.iter().filter(|link| link.starts_with(&folder)).cloned().collect::<Vec<_>>())
    };
    ["by-id", "by-path", "by-uuid"].map(of_kind).into_iter().filter(|(_, links)| !links.is_empty()).collect()
}
