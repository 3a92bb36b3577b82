//! Whether a CSI call fits with the mounts that a volume already has.

use std::path::PathBuf;

use keelstone_model::{Access, VolumeOrder, limits};
use keelstone_proto::csi::{CsiError, MountRequest, PASSPHRASE_KEY, SINGLE_WRITER};

use crate::ledger::{Intent, Intents};

/// The mounts that answer the call. A publish includes its stage, so it can never bind a bare folder.
pub fn admit(request: &MountRequest, order: &VolumeOrder, made: &Intents) -> Result<Vec<(PathBuf, Intent)>, CsiError> {
    if order.delete {
        return Err(CsiError::NotFound(format!("volume {} is being deleted", order.name)));
    }
    if order.encrypted && request.passphrase.is_none() {
        let why = format!("volume {} is encrypted, and its Secret has no entry {PASSPHRASE_KEY:?}", order.name);
        return Err(CsiError::InvalidArgument(why));
    }
    let mut asked = Vec::new();
    if let Access::Filesystem(filesystem) = &request.access {
        let staged = made.get(&request.staging).filter(|_| request.target.is_some());
        asked.push((request.staging.clone(), staged.cloned().unwrap_or_else(|| Intent::Stage(filesystem.clone()))));
    }
    if let Some(target) = &request.target {
        let (staging, access) = (request.staging.clone(), request.access.clone());
        let read_only = target.read_only || matches!(&access, Access::Filesystem(it) if it.read_only());
        let publish = Intent::Publish { staging, access, read_only, access_mode: target.access_mode };
        asked.push((target.path.clone(), publish));
    }
    for (path, intent) in &asked {
        for (other_path, other) in made {
            if other_path == path && other != intent {
                return Err(CsiError::MountedDifferently(format!("{} is mounted in another way", path.display())));
            }
            if other_path != path
                && let Some(why) = clash(intent, other)
            {
                return Err(CsiError::Refused(format!("{why}, and it is in use at {}", other_path.display())));
            }
        }
    }
    if made.len() + asked.iter().filter(|(path, _)| !made.contains_key(path)).count() > limits::MOUNTS_PER_VOLUME {
        return Err(CsiError::Refused(format!("a volume has at most {} mounts", limits::MOUNTS_PER_VOLUME)));
    }
    Ok(asked)
}

fn clash(a: &Intent, b: &Intent) -> Option<&'static str> {
    let block = |intent: &Intent| match intent {
        Intent::Publish { access: Access::Block, read_only, .. } => Some(*read_only),
        _ => None,
    };
    let is_sole = |intent: &Intent| matches!(intent, Intent::Publish { access_mode: SINGLE_WRITER, .. });
    let is_user = |intent: &Intent| !matches!(intent, Intent::Stage(_));
    match (block(a), block(b)) {
        _ if (is_sole(a) || is_sole(b)) && is_user(a) && is_user(b) => Some("the volume is ReadWriteOncePod"),
        (Some(_), None) | (None, Some(_)) => Some("a volume cannot be a filesystem and a block device at once"),
        (Some(a), Some(b)) if a != b => Some("a block volume cannot be read-only and writable at once"),
        _ => None,
    }
}
