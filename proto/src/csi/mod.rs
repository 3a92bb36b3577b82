//! The CSI Identity and Node services, and registration with kubelet, over a typed interface.

mod node;
mod registration;
mod requests;

use std::path::{Path, PathBuf};

use keelstone_model::{Access, Bytes, Usage};
pub use node::serve_node;
pub use registration::serve_registration;

mod pb {
    tonic::include_proto!("csi.v1");
}

/// What kubelet can ask of a node's volumes. A `volume` is kubelet's text and may name nothing.
pub trait NodeVolumes: Send + Sync + 'static {
    fn mount(&self, request: MountRequest) -> impl Future<Output = Result<(), CsiError>> + Send;
    /// Undoes a stage, or with `remove`, a publish, whose path is ours to remove.
    fn unmount(&self, volume: &str, path: &Path, remove: bool) -> impl Future<Output = Result<(), CsiError>> + Send;
    fn stats(&self, volume: &str, path: &Path) -> impl Future<Output = Result<Stats, CsiError>> + Send;
    /// Waits until the mounted volume has at least this size, and returns its size.
    fn expand(&self, volume: &str, size: Bytes) -> impl Future<Output = Result<Bytes, CsiError>> + Send;
}

/// The entry of a node secret that holds the passphrase.
pub const PASSPHRASE_KEY: &str = "key";

/// It is never shown, so it cannot reach a log by mistake.
#[derive(Clone, PartialEq, Eq)]
pub struct Passphrase(pub Vec<u8>);

impl std::fmt::Debug for Passphrase {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("(hidden)")
    }
}

/// A stage, or with a `target`, a publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountRequest {
    pub volume: String,
    pub staging: PathBuf,
    pub access: Access,
    pub target: Option<Target>,
    pub passphrase: Option<Passphrase>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub path: PathBuf,
    pub read_only: bool,
    /// The CSI number of the access mode.
    pub access_mode: i32,
}

/// The access mode of ReadWriteOncePod.
pub const SINGLE_WRITER: i32 = pb::volume_capability::access_mode::Mode::SingleNodeSingleWriter as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stats {
    Filesystem(Usage),
    Block(Bytes),
}

/// Kubelet takes `Unavailable` to mean that work may be under way, and all others to mean that none is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CsiError {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    MountedDifferently(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<CsiError> for tonic::Status {
    fn from(error: CsiError) -> Self {
        match error {
            CsiError::InvalidArgument(message) => Self::invalid_argument(message),
            CsiError::NotFound(message) => Self::not_found(message),
            CsiError::MountedDifferently(message) => Self::already_exists(message),
            CsiError::Refused(message) => Self::failed_precondition(message),
            CsiError::Unavailable(message) => Self::unavailable(message),
            CsiError::Failed(message) => Self::internal(message),
        }
    }
}

/// Binds a Unix socket in place of any that an earlier run left.
fn listen(path: &Path) -> std::io::Result<impl futures::Stream<Item = std::io::Result<tokio::net::UnixStream>>> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::remove_file(path).ok();
    tokio::net::UnixListener::bind(path).map(tokio_stream::wrappers::UnixListenerStream::new)
}
