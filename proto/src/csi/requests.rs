//! Checking what kubelet sends.

use std::collections::HashMap;
use std::path::{Component, PathBuf};

use keelstone_model::{Access, Filesystem, limits};

use super::pb::volume_capability::AccessType;
use super::pb::volume_capability::access_mode::Mode;
use super::{CsiError, MountRequest, PASSPHRASE_KEY, Passphrase, Target, pb};

pub(super) fn present(text: String, field: &str) -> Result<String, CsiError> {
    if text.is_empty() { Err(missing(field)) } else { Ok(text) }
}

fn missing(field: &str) -> CsiError {
    CsiError::InvalidArgument(format!("{field} is required"))
}

pub(super) fn path(text: String, field: &str) -> Result<PathBuf, CsiError> {
    let path = PathBuf::from(present(text, field)?);
    let is_plain =
        path.is_absolute() && path.file_name().is_some() && !path.components().any(|it| it == Component::ParentDir);
    if !is_plain || path.as_os_str().len() > limits::MOUNT_PATH_BYTES {
        let limit = limits::MOUNT_PATH_BYTES;
        return Err(CsiError::InvalidArgument(format!("{field} must be an absolute path of at most {limit} bytes")));
    }
    Ok(path)
}

fn capability(capability: Option<pb::VolumeCapability>) -> Result<(Access, Mode), CsiError> {
    let capability = capability.ok_or_else(|| missing("volume_capability"))?;
    let access = match capability.access_type.ok_or_else(|| missing("access_type"))? {
        AccessType::Block(_) => Access::Block,
        AccessType::Mount(mount) => Filesystem::new(&mount.fs_type, &mount.mount_flags)
            .map(Access::Filesystem)
            .map_err(|error| CsiError::Refused(error.0))?,
    };
    match capability.access_mode.unwrap_or_default().mode() {
        Mode::Unknown => Err(missing("access_mode")),
        Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter => {
            Err(CsiError::Refused("a volume is on one node; use ReadWriteOnce or ReadWriteOncePod".into()))
        }
        mode => Ok((access, mode)),
    }
}

fn passphrase(mut secrets: HashMap<String, Vec<u8>>) -> Result<Option<Passphrase>, CsiError> {
    match secrets.remove(PASSPHRASE_KEY).filter(|key| !key.is_empty()) {
        Some(key) if key.len() > limits::PASSPHRASE_BYTES => {
            Err(CsiError::InvalidArgument(format!("a passphrase has at most {} bytes", limits::PASSPHRASE_BYTES)))
        }
        key => Ok(key.map(Passphrase)),
    }
}

pub(super) fn stage(request: pb::NodeStageVolumeRequest) -> Result<MountRequest, CsiError> {
    Ok(MountRequest {
        volume: present(request.volume_id, "volume_id")?,
        staging: path(request.staging_target_path, "staging_target_path")?,
        access: capability(request.volume_capability)?.0,
        target: None,
        passphrase: passphrase(request.secrets)?,
    })
}

pub(super) fn publish(request: pb::NodePublishVolumeRequest) -> Result<MountRequest, CsiError> {
    let volume = present(request.volume_id, "volume_id")?;
    let target = path(request.target_path, "target_path")?;
    let (access, mode) = capability(request.volume_capability)?;
    if request.staging_target_path.is_empty() {
        return Err(CsiError::Refused("staging_target_path is required: stage the volume first".into()));
    }
    let read_only = request.readonly || mode == Mode::SingleNodeReaderOnly;
    Ok(MountRequest {
        volume,
        staging: path(request.staging_target_path, "staging_target_path")?,
        access,
        target: Some(Target { path: target, read_only, access_mode: mode.into() }),
        passphrase: passphrase(request.secrets)?,
    })
}
