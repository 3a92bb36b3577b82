//! The real controller and agents in a simulated world.

mod chaos;
mod deletion;
mod growth;
mod lost;
mod prediction;
mod sets;
mod settings;
mod support;
