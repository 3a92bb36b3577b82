//! Logs, traces, metrics and health for Keelstone's programs.
//!
//! Internal to Keelstone: nothing here is a public interface.

mod context;
mod endpoints;
mod figures;
mod health;
mod logs;
mod metrics;
mod setup;

pub use context::{adopt, link, show_trace_id, traceparent};
pub use figures::Figures;
pub use health::{Check, Health};
pub use metrics::{Metrics, Scrapes, Tally};
pub use setup::{Monitor, Options, run, terminated};
