//! The real controller and agents in a simulated world.

mod chaos;
mod claiming;
mod deletion;
mod deposed;
mod growth;
mod lost;
mod mirrors;
mod moves;
mod prediction;
mod scale;
mod sets;
mod settings;
mod snapshots;
mod steering;
mod support;
