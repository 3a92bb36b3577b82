//! Where volumes go. No I/O, clock or randomness, and the order of the inputs does not matter.
//!
//! A [`Planner`] is told about the cluster's objects. It resolves claims and sets into units, and places those.
//! Internal to Keelstone: nothing here is a public interface.

mod audit;
mod claims;
mod explain;
mod filters;
mod merge;
mod node;
mod occupancy;
mod place;
mod planner;
mod read;
mod refusal;
mod resource_ids;
mod rule;
mod selector;
mod sets;
mod space;
mod unit;

pub use claims::{
    ClaimSource, Wish, bound_to, check_claim, claims_of_pod, class_name, data_source, read_selected_node,
    requested_size, volume_handle, volume_name, waits_for_pod,
};
pub use filters::Rejection;
pub use merge::Settings;
pub use node::Candidate;
pub use place::{Attempt, Choice, Placement, Score};
pub use planner::Planner;
pub use refusal::{Reason, Refusal};
pub use resource_ids::ResourceIds;
pub use rule::{Kind, Over, Rule, Scope, Shape};
pub use selector::Selector;
pub use sets::{Design, Existing, Failure, Held, Member, MemberClaim, Terms, was_member_of};
pub use space::{FreeDisk, Grant, Need, Space, ThinRoom};
pub use unit::{Demand, Labels, Pin, Placed, PodFit, Profile, Unit};
