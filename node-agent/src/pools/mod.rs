//! LVM pools: what they are made of, what they can give, and what has to be done to them. Only `work` acts.

mod capacity;
mod chores;
mod group;
mod setup;
#[cfg(test)]
mod tests;
mod thin;
mod work;

pub use capacity::{choose_disks, primary};
pub use chores::{Chore, Move};
pub use group::{Group, Logical, Member, Role, ThinUse};
pub use setup::{FoundDisk, PoolDisk, PoolSetup};
pub use thin::ThinSizes;
pub(crate) use work::{Surveyed, labour, survey};
