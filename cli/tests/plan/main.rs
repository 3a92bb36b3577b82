//! `keelstone plan --offline`, run as a program.

mod claims;
mod examples;
mod input;
mod sets;
mod support;
