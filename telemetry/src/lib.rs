//! Logs, traces and metrics for Keelstone's programs.
//!
//! Internal to Keelstone: nothing here is a public interface.

mod context;
mod metrics;
mod setup;

pub use context::{adopt, link, show_trace_id, traceparent};
pub use metrics::Metrics;
pub use setup::{run, terminated};
