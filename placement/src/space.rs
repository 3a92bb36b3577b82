//! What a node has left to give.

use std::collections::BTreeMap;
use std::fmt;

use keelstone_model::{Bytes, Home, PoolClass, Uuid, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Pool(PoolClass, Bytes),
    Disk(PoolClass, Bytes),
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(class, size) => write!(out, "{} in the {class} pool", size.whole_extents()),
            Self::Disk(class, size) => write!(out, "a free {class} disk of at least {size}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FreeDisk {
    pub name: String,
    pub id: Uuid,
    pub class: PoolClass,
    pub size: Bytes,
}

/// What one need gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub home: Home,
    pub size: Bytes,
    /// The LocalDisk, for a whole disk.
    pub disk: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// Bytes not promised to any volume.
    pub pools: BTreeMap<PoolClass, Bytes>,
    pub disks: Vec<FreeDisk>,
    pub volumes: usize,
}

impl Space {
    /// Counts a volume that is placed, about to be, or found on disk.
    pub fn charge(&mut self, home: Home, size: Bytes) {
        self.volumes += 1;
        match home {
            Home::Pool(class) => drop(self.pools.entry(class).and_modify(|free| *free = *free - size)),
            Home::Disk(id) => self.disks.retain(|disk| disk.id != id),
        }
    }

    /// Takes the room for one volume. A whole disk is the smallest that fits, then the first by name.
    pub fn take(&mut self, need: Need) -> Option<Grant> {
        let grant = match need {
            _ if self.volumes >= limits::VOLUMES_PER_NODE => None,
            Need::Pool(class, size) => (*self.pools.get(&class)? >= size.whole_extents()).then(|| Grant {
                home: Home::Pool(class),
                size: size.whole_extents(),
                disk: None,
            }),
            Need::Disk(_, size) => {
                let disk = self.disks_for(need).filter(|disk| disk.size >= size).min_by_key(|it| (it.size, &it.name));
                disk.map(|disk| Grant { home: Home::Disk(disk.id), size: disk.size, disk: Some(disk.name.clone()) })
            }
        }?;
        self.charge(grant.home, grant.size);
        Some(grant)
    }

    /// What would be left of the kinds that `needs` ask for, or `None` if they do not all fit.
    pub(crate) fn left_after(&self, needs: &[Need]) -> Option<Bytes> {
        // The usual case, without a copy for each node.
        if let &[Need::Pool(class, size)] = needs {
            let (&free, size) = (self.pools.get(&class)?, size.whole_extents());
            return (free >= size && self.volumes < limits::VOLUMES_PER_NODE).then(|| free - size);
        }
        let mut left = self.clone();
        needs.iter().try_for_each(|&need| left.take(need).map(drop))?;
        let kind = |need: Need| match need {
            Need::Pool(class, _) => (false, class),
            Need::Disk(class, _) => (true, class),
        };
        Some(needs.iter().map(|&need| (kind(need), left.free(need))).collect::<BTreeMap<_, _>>().into_values().sum())
    }

    /// All that is left of the kind that `need` asks for.
    pub fn free(&self, need: Need) -> Bytes {
        match need {
            Need::Pool(class, _) => self.pools.get(&class).copied().unwrap_or_default(),
            Need::Disk(..) => self.disks_for(need).map(|disk| disk.size).sum(),
        }
    }

    /// The largest single volume of that kind that fits.
    pub fn largest(&self, need: Need) -> Bytes {
        match need {
            _ if self.volumes >= limits::VOLUMES_PER_NODE => Bytes::ZERO,
            Need::Pool(..) => self.free(need).round_down(limits::EXTENT),
            Need::Disk(..) => self.disks_for(need).map(|disk| disk.size).max().unwrap_or_default(),
        }
    }

    fn disks_for(&self, need: Need) -> impl Iterator<Item = &FreeDisk> {
        self.disks.iter().filter(move |disk| matches!(need, Need::Disk(class, _) if class == disk.class))
    }
}
