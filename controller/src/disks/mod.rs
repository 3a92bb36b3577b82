//! LocalDisks, and the claims that give them owners.

mod claims;
mod groups;
mod inventory;
mod matching;
mod status;
