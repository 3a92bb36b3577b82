//! Tests on the dev cluster. `make test` runs them; docs/development.md shows how to run one.

mod availability;
mod bad_input;
mod bus;
mod by_hand;
mod capacity;
mod cli;
mod deletion;
mod demo;
mod discovery;
mod identity;
mod monitoring;
mod mount_faults;
mod mounts;
mod outages;
mod placement;
mod provisioning;
mod readiness;
mod reboots;
mod security;
mod sets;
mod support;
