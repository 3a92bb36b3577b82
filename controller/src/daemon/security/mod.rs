//! Who may use the bus: the keys and certificates, and the check of each agent's token.

mod callout;
mod certificates;
mod keys;
mod tokens;

pub(super) use callout::Callout;
pub(super) use keys::Keys;
pub(super) use tokens::Tokens;
