//! What a node has left to give.

use std::collections::BTreeMap;
use std::fmt;

use keelstone_model::{Bytes, Home, PoolClass, ThinLimits, Uuid, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Pool(PoolClass, Bytes),
    /// In a file pool it is the same as a thick one.
    Thin(PoolClass, Bytes),
    Disk(PoolClass, Bytes),
}

impl Need {
    pub fn in_pool(class: PoolClass, thin: bool, size: Bytes) -> Self {
        if thin { Self::Thin(class, size) } else { Self::Pool(class, size) }
    }

    pub fn size(self) -> Bytes {
        let (Self::Pool(_, size) | Self::Thin(_, size) | Self::Disk(_, size)) = self;
        size
    }
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(class, size) => write!(out, "{} in the {class} pool", size.whole_extents()),
            Self::Thin(class, size) => write!(out, "a thin {} in the {class} pool", size.whole_extents()),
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

/// What an LVM pool has for thin volumes, beside its free bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThinRoom {
    pub limits: ThinLimits,
    /// In the thin pool already, and not promised.
    pub spare: Bytes,
    pub is_closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// Bytes not promised to any volume.
    pub pools: BTreeMap<PoolClass, Bytes>,
    pub thin: BTreeMap<PoolClass, ThinRoom>,
    pub disks: Vec<FreeDisk>,
    pub volumes: usize,
}

impl Space {
    /// Counts a volume that is placed, about to be, or found on disk.
    pub fn charge(&mut self, home: Home, thin: bool, size: Bytes) {
        self.volumes += 1;
        match home {
            Home::Pool(class) => self.promise(class, thin, size),
            Home::Disk(id) => self.disks.retain(|disk| disk.id != id),
        }
    }

    /// Takes bytes of a pool, for a new volume or for one that grows.
    pub fn promise(&mut self, class: PoolClass, thin: bool, size: Bytes) {
        let mut cost = size;
        if let Some(room) = self.thin.get_mut(&class).filter(|_| thin) {
            cost = room.limits.cost(size);
            (room.spare, cost) = (room.spare - cost, cost - room.spare);
        }
        self.pools.entry(class).and_modify(|free| *free = *free - cost);
    }

    /// Gives back a deleted volume's bytes. A thin pool never shrinks, so what a thin volume had stays in it.
    pub fn release(&mut self, class: PoolClass, thin: bool, size: Bytes) {
        match self.thin.get_mut(&class).filter(|_| thin) {
            Some(room) => room.spare = room.spare + room.limits.cost(size),
            None => drop(self.pools.entry(class).and_modify(|free| *free = *free + size)),
        }
    }

    /// Takes the room for one volume. A whole disk is the smallest that fits, then the first by name.
    pub fn take(&mut self, need: Need) -> Option<Grant> {
        let grant = match need {
            _ if self.volumes >= limits::VOLUMES_PER_NODE => None,
            Need::Pool(class, size) | Need::Thin(class, size) => {
                let fits = self.pools.contains_key(&class) && self.free(need) >= size.whole_extents();
                fits.then(|| Grant { home: Home::Pool(class), size: size.whole_extents(), disk: None })
            }
            Need::Disk(_, size) => {
                let disk = self.disks_for(need).filter(|disk| disk.size >= size).min_by_key(|it| (it.size, &it.name));
                disk.map(|disk| Grant { home: Home::Disk(disk.id), size: disk.size, disk: Some(disk.name.clone()) })
            }
        }?;
        self.charge(grant.home, matches!(need, Need::Thin(..)), grant.size);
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
            Need::Thin(class, _) if left.thin.contains_key(&class) => (2, class),
            Need::Pool(class, _) | Need::Thin(class, _) => (0, class),
            Need::Disk(class, _) => (1, class),
        };
        Some(needs.iter().map(|&need| (kind(need), left.free(need))).collect::<BTreeMap<_, _>>().into_values().sum())
    }

    /// All that is left of the kind that `need` asks for.
    pub fn free(&self, need: Need) -> Bytes {
        match need {
            Need::Thin(class, _) if self.thin.get(&class).is_some_and(|room| room.is_closed) => Bytes::ZERO,
            _ => self.free_to_grow(need),
        }
    }

    /// A thin pool that takes no new volumes still lets its own grow.
    pub fn free_to_grow(&self, need: Need) -> Bytes {
        let free = |class| self.pools.get(&class).copied().unwrap_or_default();
        match need {
            Need::Pool(class, _) => free(class),
            Need::Thin(class, _) => {
                self.thin.get(&class).map_or(free(class), |room| room.limits.affords(free(class) + room.spare))
            }
            Need::Disk(..) => self.disks_for(need).map(|disk| disk.size).sum(),
        }
    }

    /// The largest single volume of that kind that fits.
    pub fn largest(&self, need: Need) -> Bytes {
        match need {
            _ if self.volumes >= limits::VOLUMES_PER_NODE => Bytes::ZERO,
            Need::Pool(..) | Need::Thin(..) => self.free(need).round_down(limits::EXTENT),
            Need::Disk(..) => self.disks_for(need).map(|disk| disk.size).max().unwrap_or_default(),
        }
    }

    fn disks_for(&self, need: Need) -> impl Iterator<Item = &FreeDisk> {
        self.disks.iter().filter(move |disk| matches!(need, Need::Disk(class, _) if class == disk.class))
    }
}
