//! LocalDisks, and the claims that give them owners.

mod claims;
mod inventory;
mod matching;
