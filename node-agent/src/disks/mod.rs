//! Which disk is which, whether it is blank, and the work that is done on whole disks.

mod blank;
mod identity;
mod work;

pub use blank::{Finding, open_claimed};
pub use identity::{Inspected, NamedDisk, name_disks};
pub use work::{claim, inspect, wipe_some, zero_some};
