//! Messages from an agent, to and from protobuf.

use keelstone_model::{
    Access, Bytes, ClaimReport, Content, CopyState, Digest, DiskReport, DiskState, DiskUse, FsKind, Hardware, Invalid,
    MountReport, NodeReport, Page, PoolReport, Problem, Report, Revised, Session, Up, UpBody, Usage, Version,
    VolumeName, VolumeReport, limits,
};

use super::values::{filesystem_in, filesystem_out, home_in, home_out, key_in, key_out, parse, required, uuid};
use super::{Message, pb};

impl Message for Up {
    const DIRECTION: &str = "up";

    fn topic(&self) -> &'static str {
        match self.body {
            UpBody::Heartbeat(_) => "heartbeat",
            UpBody::Changed(_) | UpBody::Removed(_) => "report",
            UpBody::Page(_) => "page",
        }
    }

    fn encode(&self) -> Vec<u8> {
        use pb::up::Body;
        let body = match &self.body {
            UpBody::Heartbeat(digest) => Body::HeartbeatDigest(digest.0),
            UpBody::Changed(revised) => Body::Changed(report_out(revised)),
            UpBody::Removed(key) => Body::Removed(key_out(key)),
            UpBody::Page(Page { nonce, reports, last }) => {
                Body::Page(pb::Page { nonce: *nonce, reports: reports.iter().map(report_out).collect(), last: *last })
            }
        };
        prost::Message::encode_to_vec(&pb::Up { session: self.session.0, sequence: self.sequence, body: Some(body) })
    }

    fn decode_unchecked(bytes: &[u8]) -> Result<Self, Invalid> {
        use pb::up::Body;
        let up: pb::Up = parse(bytes)?;
        let body = match required(up.body, "body")? {
            Body::HeartbeatDigest(digest) => UpBody::Heartbeat(Digest(digest)),
            Body::Changed(report) => UpBody::Changed(Box::new(report_in(report)?)),
            Body::Removed(key) => UpBody::Removed(key_in(key)?),
            Body::Page(pb::Page { nonce, reports, last }) => {
                UpBody::Page(Page { nonce, reports: each(reports, report_in)?, last })
            }
        };
        Ok(Self { session: Session(up.session), sequence: up.sequence, body })
    }
}

fn each<T, U>(items: Vec<T>, read: impl Fn(T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    items.into_iter().map(read).collect()
}

fn problem_out(problem: &Problem) -> pb::Problem {
    pb::Problem { reason: problem.reason.clone(), message: problem.message.clone() }
}

fn problem_in(problem: pb::Problem) -> Problem {
    Problem::new(&format!("{:.64}", problem.reason), problem.message)
}

fn report_out(revised: &Revised) -> pb::Report {
    use pb::report::Kind;
    let pool_out = |pool: &PoolReport| pb::PoolReport {
        class: pool.class.to_string(),
        path: pool.path.clone(),
        total: pool.total.0,
        problem: pool.problem.as_ref().map(problem_out),
    };
    let kind = match &revised.report {
        Report::Node(node) => Kind::Node(pb::NodeReport {
            address: node.address.clone(),
            pools: node.pools.iter().map(pool_out).collect(),
        }),
        Report::Disk(disk) => Kind::Disk(disk_out(disk.clone())),
        Report::Claim(claim) => Kind::Claim(pb::ClaimReport {
            id: claim.id.into(),
            version: claim.version.0,
            problem: claim.problem.as_ref().map(problem_out),
        }),
        Report::Volume(volume) => Kind::Volume(volume_out(volume)),
    };
    pb::Report { revision: revised.revision, kind: Some(kind) }
}

fn report_in(report: pb::Report) -> Result<Revised, Invalid> {
    use pb::report::Kind;
    let pool_in = |pool: pb::PoolReport| {
        let problem = pool.problem.map(problem_in);
        Ok(PoolReport { class: pool.class.parse()?, path: pool.path, total: Bytes(pool.total), problem })
    };
    let kind = required(report.kind, "report")?;
    let is_too_large = match &kind {
        Kind::Volume(volume) => {
            let mut paths = volume.mounts.iter().map(|mount| &mount.path).chain([&volume.device]);
            volume.mounts.len() > limits::MOUNTS_PER_VOLUME || paths.any(|path| path.len() > limits::MOUNT_PATH_BYTES)
        }
        other => other.encoded_len() > limits::REPORT_BYTES,
    };
    if is_too_large {
        return Err(Invalid("a report is larger than any agent would make it".into()));
    }
    let read = match kind {
        Kind::Node(node) => Report::Node(NodeReport { address: node.address, pools: each(node.pools, pool_in)? }),
        Kind::Disk(disk) => Report::Disk(disk_in(disk)?),
        Kind::Claim(claim) => Report::Claim(ClaimReport {
            id: uuid(claim.id)?,
            version: Version(claim.version),
            problem: claim.problem.map(problem_in),
        }),
        Kind::Volume(volume) => Report::Volume(volume_in(volume)?),
    };
    Ok(Revised { revision: report.revision, report: read })
}

fn disk_out(disk: DiskReport) -> pb::DiskReport {
    use pb::claimed_disk::Usage;
    use pb::disk_report::State;
    let DiskReport { name, path, links, major, minor, hardware, state } = disk;
    let Hardware { size, class, serial, wwn, location, vendor, model, protocol } = hardware;
    let state = match state {
        DiskState::Blank => State::Blank(true),
        DiskState::Unusable { problem, partitioned } => {
            State::Unusable(pb::UnusableDisk { problem: Some(problem_out(&problem)), partitioned })
        }
        DiskState::Claimed { id, cluster, usable, usage } => {
            let usage = Some(match usage {
                DiskUse::Free => Usage::Free(true),
                DiskUse::Volume { id, name } => Usage::Volume(pb::DiskVolume { id: id.into(), name: name.to_string() }),
                DiskUse::Wiping { left } => Usage::WipingLeft(left.0),
            });
            State::Claimed(pb::ClaimedDisk { id: id.into(), cluster: cluster.into(), usable: usable.0, usage })
        }
    };
    let (size, class, state) = (size.0, class.to_string(), Some(state));
    pb::DiskReport {
        name,
        path,
        links,
        major,
        minor,
        size,
        class,
        serial,
        wwn,
        location,
        vendor,
        model,
        protocol,
        state,
    }
}

fn disk_in(disk: pb::DiskReport) -> Result<DiskReport, Invalid> {
    use pb::claimed_disk::Usage;
    use pb::disk_report::State;
    let pb::DiskReport { name, path, links, major, minor, serial, wwn, location, vendor, model, protocol, .. } = disk;
    // It becomes an object's name, for which the rules are the same.
    name.parse::<VolumeName>()?;
    let state = match required(disk.state, "disk state")? {
        State::Blank(_) => DiskState::Blank,
        State::Unusable(pb::UnusableDisk { problem, partitioned }) => {
            DiskState::Unusable { problem: problem_in(required(problem, "problem")?), partitioned }
        }
        State::Claimed(claimed) => DiskState::Claimed {
            id: uuid(claimed.id)?,
            cluster: uuid(claimed.cluster)?,
            usable: Bytes(claimed.usable),
            usage: match required(claimed.usage, "disk usage")? {
                Usage::Free(_) => DiskUse::Free,
                Usage::Volume(volume) => DiskUse::Volume { id: uuid(volume.id)?, name: volume.name.try_into()? },
                Usage::WipingLeft(left) => DiskUse::Wiping { left: Bytes(left) },
            },
        },
    };
    let (size, class) = (Bytes(disk.size), disk.class.parse()?);
    let hardware = Hardware { size, class, serial, wwn, location, vendor, model, protocol };
    Ok(DiskReport { name, path, links, major, minor, hardware, state })
}

fn volume_out(volume: &VolumeReport) -> pb::VolumeReport {
    use pb::volume_report as wire;
    let mount_out = |mount: &MountReport| pb::Mount {
        path: mount.path.clone(),
        filesystem: match &mount.access {
            Access::Block => None,
            Access::Filesystem(filesystem) => Some(filesystem_out(filesystem)),
        },
        access_mode: mount.access_mode,
        mounted: mount.mounted,
    };
    let state = match volume.state {
        CopyState::Pending => wire::State::Pending,
        CopyState::Ready => wire::State::Ready,
        CopyState::Missing => wire::State::Missing,
        CopyState::Lost => wire::State::Lost,
        CopyState::Deleted => wire::State::Deleted,
    };
    let content = match volume.content {
        Content::Unused => wire::Content::Unused,
        Content::Formatting => wire::Content::Formatting,
        Content::Formatted(FsKind::Ext4) => wire::Content::Ext4,
        Content::Formatted(FsKind::Xfs) => wire::Content::Xfs,
        Content::Raw => wire::Content::Raw,
    };
    pb::VolumeReport {
        id: volume.id.into(),
        name: volume.name.to_string(),
        version: volume.version.map(|version| version.0),
        state: state.into(),
        problem: volume.problem.as_ref().map(problem_out),
        home: home_out(volume.home),
        size: volume.size.0,
        copy: volume.copy.map(Into::into),
        cluster: volume.cluster.map(Into::into),
        content: content.into(),
        device: volume.device.clone(),
        mounts: volume.mounts.iter().map(mount_out).collect(),
        usage: volume.usage.map(|Usage { total, used, available, inodes, used_inodes }| pb::Usage {
            total: total.0,
            used: used.0,
            available: available.0,
            inodes,
            used_inodes,
        }),
    }
}

fn volume_in(volume: pb::VolumeReport) -> Result<VolumeReport, Invalid> {
    use pb::volume_report as wire;
    let mount_in = |mount: pb::Mount| {
        let access = mount.filesystem.map(filesystem_in).transpose()?.map_or(Access::Block, Access::Filesystem);
        Ok(MountReport { path: mount.path, access, access_mode: mount.access_mode, mounted: mount.mounted })
    };
    // A state from a later release reads as Pending, on which nothing is decided.
    let state = match volume.state() {
        wire::State::Pending => CopyState::Pending,
        wire::State::Ready => CopyState::Ready,
        wire::State::Missing => CopyState::Missing,
        wire::State::Lost => CopyState::Lost,
        wire::State::Deleted => CopyState::Deleted,
    };
    let content = match volume.content() {
        wire::Content::Unused => Content::Unused,
        wire::Content::Formatting => Content::Formatting,
        wire::Content::Ext4 => Content::Formatted(FsKind::Ext4),
        wire::Content::Xfs => Content::Formatted(FsKind::Xfs),
        wire::Content::Raw => Content::Raw,
    };
    Ok(VolumeReport {
        id: uuid(volume.id)?,
        name: volume.name.try_into()?,
        version: volume.version.map(Version),
        state,
        problem: volume.problem.map(problem_in),
        home: home_in(volume.home)?,
        size: Bytes(volume.size),
        copy: volume.copy.map(uuid).transpose()?,
        cluster: volume.cluster.map(uuid).transpose()?,
        content,
        device: volume.device,
        mounts: each(volume.mounts, mount_in)?,
        usage: volume.usage.map(|pb::Usage { total, used, available, inodes, used_inodes }| Usage {
            total: Bytes(total),
            used: Bytes(used),
            available: Bytes(available),
            inodes,
            used_inodes,
        }),
    })
}
