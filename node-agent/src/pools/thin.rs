//! How large a group's thin pool should be, and when it takes no more volumes.

use keelstone_model::{Bytes, Problem, ThinLimits};

use super::capacity::free_space;
use super::{Group, PoolSetup, Role};

const LEAST_METADATA: Bytes = Bytes::mib(8);
/// A little under the kernel's limit.
const MOST_METADATA: Bytes = Bytes::gib(15);
/// Kept out of every pool's total: the least metadata, and an extent of rounding for it and for the data.
pub(super) const RESERVE: Bytes = Bytes::mib(16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinSizes {
    pub data: Bytes,
    pub metadata: Bytes,
}

impl ThinSizes {
    pub fn of(group: &Group) -> Self {
        Self { data: group.size_of(&Role::ThinData), metadata: group.size_of(&Role::ThinMetadata) }
    }

    /// What it takes to promise `more`.
    pub fn to_promise(group: &Group, setup: &PoolSetup, more: Bytes) -> Result<Self, Problem> {
        let (now, free) = (Self::of(group), free_space(group, setup));
        let data = now.data.max(group.round_up(setup.thin.data_for(group.size_of(&Role::Thin) + more)));
        if data - now.data > free {
            let why = format!("the thin pool needs {} more, and its disks have {free}; add a disk", data - now.data);
            return Err(Problem::new("NoSpace", why));
        }
        // Metadata is sized generously, so a shortfall can be left to its threshold.
        let metadata = metadata_for(group, setup, data).min(now.metadata + free - (data - now.data));
        Ok(Self { data, metadata: metadata.max(now.metadata) })
    }

    /// What relieves it, as far as the disks allow, once it is over a threshold.
    pub(super) fn to_relieve(group: &Group, setup: &PoolSetup) -> Self {
        let (mut sizes, mut free) = (Self::of(group), free_space(group, setup));
        let (is_data_short, is_metadata_short) = shortages(group, setup);
        if is_metadata_short {
            let more = group.round_up(Bytes(sizes.metadata.0 / 2)).min(free).min(MOST_METADATA - sizes.metadata);
            (sizes.metadata, free) = (sizes.metadata + more, free - more);
        }
        if is_data_short {
            let wanted = Bytes(sizes.data.0 / 4).max(Bytes::mib(64)).min(group.size_of(&Role::Thin) - sizes.data);
            let possible = setup.thin.data_for(setup.thin.affords(free - group.extent)).round_down(group.extent);
            let more = group.round_up(wanted).min(possible);
            sizes.data = sizes.data + more;
            sizes.metadata = metadata_for(group, setup, sizes.data).clamp(sizes.metadata, sizes.metadata + free - more);
        }
        sizes
    }
}

fn metadata_for(group: &Group, setup: &PoolSetup, data: Bytes) -> Bytes {
    group.round_up(LEAST_METADATA + ThinLimits::metadata_for(setup.thin.promise_on(data))).min(MOST_METADATA)
}

/// Data space is never short while it covers all that is promised.
fn shortages(group: &Group, setup: &PoolSetup) -> (bool, bool) {
    let Some(used) = group.thin_use else { return (false, false) };
    let is_overcommitted = group.size_of(&Role::ThinData) < group.size_of(&Role::Thin);
    (
        is_overcommitted && used.data_percent >= setup.thin.data_threshold,
        used.metadata_percent >= setup.thin.metadata_threshold,
    )
}

pub(super) fn why_closed(group: &Group, setup: &PoolSetup) -> Option<Problem> {
    let is_on_failing_disk =
        || group.members.iter().any(|member| setup.is_failing(member) && group.thin_parts().any(|it| it.is_on(member)));
    let full = |what: &str, threshold: u32| {
        (
            "ThinPoolFull",
            format!("has used over {threshold}% of its {what} and cannot grow; add a disk or delete volumes"),
        )
    };
    let (reason, why) = match shortages(group, setup) {
        _ if !group.is_whole() => ("DiskMissing", "is in a volume group that lacks a disk".into()),
        _ if group.thin_use.is_some_and(|it| it.has_failed) => {
            ("ThinPoolFailed", "has failed; it is checked and started again once no pod uses it".into())
        }
        _ if is_on_failing_disk() => ("DiskFailing", "is on a failing disk; drain that".into()),
        _ if ThinSizes::to_relieve(group, setup) != ThinSizes::of(group) => return None,
        (true, _) => full("data space", setup.thin.data_threshold),
        (_, true) => full("metadata space", setup.thin.metadata_threshold),
        (false, false) => return None,
    };
    Some(Problem::new(reason, format!("the {} thin pool {why}", setup.class)))
}
