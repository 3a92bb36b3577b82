//! What an LVM pool can give, and from which disks.

use std::cmp::Reverse;
use std::path::PathBuf;

use keelstone_model::{Bytes, PoolReport, Problem, ThinReport};

use super::thin::{RESERVE, why_closed};
use super::{Group, Logical, Member, PoolSetup, Role};

pub(super) fn open_members<'a>(group: &'a Group, setup: &PoolSetup) -> impl Iterator<Item = &'a Member> {
    group.members.iter().filter(|member| group.is_whole() && setup.is_open(member))
}

pub(super) fn open_space(group: &Group, setup: &PoolSetup) -> Bytes {
    open_members(group, setup).map(|member| member.free).sum()
}

/// What draining disks still have to be given elsewhere.
pub(super) fn awaiting_room(group: &Group, setup: &PoolSetup) -> Bytes {
    let draining = group.members.iter().filter(|member| !member.is_missing && setup.is_draining(member));
    draining.map(Member::used).sum::<Bytes>() - group.moving().map_or(Bytes::ZERO, |(volume, _)| volume.size)
}

/// What is left once they have it.
pub(super) fn free_space(group: &Group, setup: &PoolSetup) -> Bytes {
    open_space(group, setup) - awaiting_room(group, setup)
}

/// The group that takes new volumes. A pool has several only if disks came from elsewhere, or groups are shared.
pub fn primary<'a>(groups: &'a [Group], setup: &PoolSetup) -> Option<&'a Group> {
    let unpromised = |group: &Group| group.size_of(&Role::ThinData) - setup.thin.data_for(group.size_of(&Role::Thin));
    let ours = groups.iter().filter(|group| group.belongs_to(setup));
    ours.max_by_key(|group| (group.is_whole(), free_space(group, setup) + unpromised(group)))
}

/// One disk if one has the room, and first a disk that `beside` is on. Otherwise all, the roomiest first.
pub fn choose_disks(
    group: &Group,
    setup: &PoolSetup,
    size: Bytes,
    beside: Option<&Logical>,
) -> Result<Vec<PathBuf>, Problem> {
    let (size, mut open) = (group.round_up(size), open_members(group, setup).collect::<Vec<_>>());
    let free = open_space(group, setup);
    if free < size {
        let why = match group.is_whole() {
            true => format!("has {free} free on disks that take new data, and {size} is needed; add a disk"),
            false => "lacks a disk, and until that is back or drained LVM allocates nothing".into(),
        };
        return Err(Problem::new("NoSpace", format!("the {} pool {why}", setup.class)));
    }
    open.sort_by_key(|it| Reverse((it.free >= size, beside.is_some_and(|volume| volume.is_on(it)), it.free)));
    let count = if open.first().is_some_and(|member| member.free >= size) { 1 } else { open.len() };
    Ok(open.into_iter().take(count).filter_map(|member| member.path.clone()).collect())
}

/// The total is what the volumes that can be reached are charged, and what new ones can be given.
pub(super) fn report(groups: &[Group], setup: &PoolSetup) -> Option<PoolReport> {
    let primary = primary(groups, setup)?;
    let ours = || groups.iter().filter(|group| group.belongs_to(setup));
    let charge = |group: &Group, volume: &Logical| match (&volume.role, volume.label()) {
        (_, None) => Bytes::ZERO,
        _ if volume.is_partial || volume.is_scrub() => Bytes::ZERO,
        (Role::Thin, _) if group.name == primary.name => Bytes::ZERO,
        (Role::Thin, Some(label)) => setup.thin.cost(label.room()),
        (_, Some(label)) => label.room(),
    };
    let charged: Bytes = ours().flat_map(|group| group.volumes.iter().map(|volume| charge(group, volume))).sum();
    let thin_pool: Bytes = primary.thin_parts().filter(|part| !part.is_partial).map(|part| part.size).sum();
    let thin_use = primary.thin_use.unwrap_or_default();
    let scrubs = ours().flat_map(|group| &group.volumes).filter(|volume| volume.is_scrub());
    let missing = ours().flat_map(|group| &group.members).filter(|member| member.is_missing).count();
    let why =
        format!("the {} pool lacks {missing} of its disks; bring them back, or drain their LocalDisks", setup.class);
    Some(PoolReport {
        class: setup.class,
        path: ours().map(|group| group.name.as_str()).collect::<Vec<_>>().join(","),
        total: charged + (free_space(primary, setup) + thin_pool - RESERVE),
        problem: (missing > 0).then(|| Problem::new("DiskMissing", why)),
        thin: Some(ThinReport {
            held: thin_pool - RESERVE,
            data: primary.size_of(&Role::ThinData),
            metadata: primary.size_of(&Role::ThinMetadata),
            data_percent: thin_use.data_percent,
            metadata_percent: thin_use.metadata_percent,
            closed: why_closed(primary, setup),
        }),
        wiping: scrubs.map(|it| it.size - it.label().and_then(|label| label.wiped).unwrap_or_default()).sum(),
    })
}
