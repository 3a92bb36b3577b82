//! The agent: finds a node's disks, keeps its volumes as ordered, and mounts them for kubelet.
//!
//! [`reconcile::Agent`] decides, without I/O or a clock. The jobs that it hands out reach the
//! machine only through [`host::Host`]. This library is internal to Keelstone.

mod csi;
pub mod daemon;
mod disks;
mod executor;
mod figures;
pub mod host;
pub mod labels;
pub mod ledger;
mod lending;
mod linux;
pub mod mirror;
pub mod options;
mod page_cache;
mod plan;
pub mod pools;
pub mod reconcile;
mod report;
mod transfer;
