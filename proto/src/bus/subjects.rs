//! Subjects are `keelstone.v1.<direction>.<node>.<topic>`.

use keelstone_model::{Down, Invalid, NodeName, Up};

use super::Message;

pub(super) fn subject<M: Message>(node_token: &str, topic: &str) -> String {
    format!("keelstone.v1.{}.{node_token}.{topic}", M::DIRECTION)
}

pub fn down_subject(node: &NodeName, topic: &str) -> String {
    subject::<Down>(&node.token(), topic)
}

pub fn up_subject(node: &NodeName, topic: &str) -> String {
    subject::<Up>(&node.token(), topic)
}

/// A sender's identity comes from the subject, which the server can restrict, never from the payload.
pub(super) fn node_of(subject: &str) -> Result<NodeName, Invalid> {
    NodeName::from_token(subject.split('.').nth(3).unwrap_or_default())
}
