//! Where a unit of volumes goes. No I/O, clock or randomness, and the order of the inputs does not matter.
//!
//! Internal to Keelstone: nothing here is a public interface.

mod filters;
mod place;
mod selector;
mod space;

pub use filters::Rejection;
pub use place::{Candidate, Choice, Pin, Placement, Score, Unit, place};
pub use selector::Selector;
pub use space::{FreeDisk, Grant, Need, Space};
