//! Hands kubelet's calls to the agent, so that there is one path that mounts.

use std::path::{Path, PathBuf};

use keelstone_model::Bytes;
use keelstone_proto::csi::{CsiError, MountRequest, NodeVolumes, Stats};
use tokio::sync::{mpsc, oneshot};

use crate::reconcile::{Answer, Request};

pub struct Call {
    pub volume: String,
    pub request: Request,
    pub reply: oneshot::Sender<Answer>,
}

pub struct Calls(pub mpsc::Sender<Call>);

impl Calls {
    async fn ask(&self, volume: &str, request: Request) -> Answer {
        let stopping = || CsiError::Unavailable("the agent is stopping".into());
        let (reply, answer) = oneshot::channel();
        self.0.send(Call { volume: volume.to_owned(), request, reply }).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}

/// The path as the mount table shows it. Its last part is left alone, as it may be the mount of a dead disk.
async fn resolve(path: &Path) -> PathBuf {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return path.to_owned() };
    tokio::fs::canonicalize(parent).await.map_or_else(|_| path.to_owned(), |parent| parent.join(name))
}

impl NodeVolumes for Calls {
    async fn mount(&self, mut request: MountRequest) -> Result<(), CsiError> {
        request.staging = resolve(&request.staging).await;
        if let Some(target) = &mut request.target {
            target.path = resolve(&target.path).await;
        }
        self.ask(&request.volume.clone(), Request::Mount(request)).await.map(drop)
    }

    async fn unmount(&self, volume: &str, path: &Path, remove: bool) -> Result<(), CsiError> {
        self.ask(volume, Request::Unmount { path: resolve(path).await, remove }).await.map(drop)
    }

    async fn stats(&self, volume: &str, path: &Path) -> Result<Stats, CsiError> {
        let stats = self.ask(volume, Request::Stats(resolve(path).await)).await?;
        stats.ok_or_else(|| CsiError::Failed("the volume was not measured".into()))
    }

    async fn expand(&self, volume: &str, size: Bytes) -> Result<Bytes, CsiError> {
        match self.ask(volume, Request::Expand(size)).await? {
            Some(Stats::Block(size)) => Ok(size),
            _ => Err(CsiError::Failed("the volume was not measured".into())),
        }
    }
}
