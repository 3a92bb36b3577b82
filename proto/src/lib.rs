//! Keelstone's wire formats: the bus, and the gRPC services that kubelet calls.
//!
//! Internal to Keelstone: the messages are a public interface, these Rust types are not.

pub mod bus;
pub mod csi;
