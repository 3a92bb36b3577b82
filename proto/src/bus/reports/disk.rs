//! Reports on disks and on the orders for them.

use keelstone_model::{
    Bytes, ClaimReport, DiskReport, DiskState, DiskUse, Hardware, Health, Invalid, Version, VolumeName,
};

use crate::bus::pb;
use crate::bus::values::{problem_in, problem_out, required, uuid};

pub(super) fn disk_out(disk: DiskReport) -> pb::DiskReport {
    use pb::claimed_disk::Usage;
    use pb::disk_report::State;
    let DiskReport { name, path, links, major, minor, hardware, state, health } = disk;
    let health = health.map(|Health { failure, celsius, worn_percent, defects }| pb::Health {
        failure,
        celsius,
        worn_percent,
        defects,
    });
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
                DiskUse::Pooled(class) => Usage::Pooled(class.to_string()),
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
        health,
    }
}

pub(super) fn disk_in(disk: pb::DiskReport) -> Result<DiskReport, Invalid> {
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
                Usage::Pooled(class) => DiskUse::Pooled(class.parse()?),
            },
        },
    };
    let (size, class) = (Bytes(disk.size), disk.class.parse()?);
    let hardware = Hardware { size, class, serial, wwn, location, vendor, model, protocol };
    let health = disk.health.map(|pb::Health { failure, celsius, worn_percent, defects }| Health {
        failure,
        celsius,
        worn_percent,
        defects,
    });
    Ok(DiskReport { name, path, links, major, minor, hardware, state, health })
}

pub(super) fn claim_out(claim: &ClaimReport) -> pb::ClaimReport {
    pb::ClaimReport {
        id: claim.id.into(),
        version: claim.version.0,
        problem: claim.problem.as_ref().map(problem_out),
        name: claim.name.clone(),
        pool: claim.pooled.map(|(class, _)| class.to_string()),
        used: claim.pooled.map_or(0, |(_, used)| used.0),
    }
}

pub(super) fn claim_in(claim: pb::ClaimReport) -> Result<ClaimReport, Invalid> {
    let pool = claim.pool.map(|class| claim.name.parse::<VolumeName>().and(class.parse())).transpose()?;
    Ok(ClaimReport {
        id: uuid(claim.id)?,
        version: Version(claim.version),
        problem: claim.problem.map(problem_in),
        name: claim.name,
        pooled: pool.map(|class| (class, Bytes(claim.used))),
    })
}
