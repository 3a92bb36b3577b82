//! Taking and listing LocalVolumeSnapshots.

use keelstone_api::{LocalVolumeSnapshot, LocalVolumeSnapshotSpec, VolumeState};
use kube::ResourceExt;
use tonic::{Result, Status};

use crate::controller::Adapter;
use crate::csi::{ListSnapshotsRequest, ListSnapshotsResponse, Snapshot, Timestamp, list_snapshots_response::Entry};

/// `None` until it has been taken.
fn described(snapshot: &LocalVolumeSnapshot) -> Option<Snapshot> {
    let status = snapshot.status.as_ref()?;
    Some(Snapshot {
        size_bytes: status.allocated_capacity_bytes?,
        snapshot_id: snapshot.name_any(),
        source_volume_id: snapshot.spec.source_volume.clone(),
        creation_time: Some(Timestamp { seconds: status.creation_time.as_ref()?.0.as_second() }),
        ready_to_use: status.state == Some(VolumeState::Ready),
    })
}

impl Adapter {
    pub async fn take_snapshot(&self, name: &str, volume: &str) -> Result<Option<Snapshot>> {
        let id = self.snapshots.id_for(name);
        // One that was taken earlier is still the answer once its volume is gone.
        let snapshot = match self.snapshots.get(&id).await {
            Ok(earlier) => earlier,
            Err(_) => {
                let source_volume = self.volumes.get(volume).await?.name_any();
                let spec = LocalVolumeSnapshotSpec { source_volume, ..Default::default() };
                self.snapshots.ensure(&LocalVolumeSnapshot::new(&id, spec)).await?
            }
        };
        if snapshot.spec.source_volume != volume {
            return Err(Status::already_exists(format!("{id} is of volume {}", snapshot.spec.source_volume)));
        }
        Ok(described(&self.snapshots.wait(&id, |snapshot| described(snapshot).is_some()).await?))
    }

    /// A page's token is the id of its first snapshot.
    pub async fn page_of_snapshots(&self, request: &ListSnapshotsRequest) -> Result<ListSnapshotsResponse> {
        let ListSnapshotsRequest { max_entries, starting_token, source_volume_id, snapshot_id } = request;
        let most = usize::try_from(*max_entries).map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        if !starting_token.is_empty() && !starting_token.starts_with(self.snapshots.prefix) {
            return Err(Status::aborted("starting_token is not one of ours"));
        }
        let (all, is) = (self.snapshots.list().await?, |wanted: &str, id: &str| wanted.is_empty() || wanted == id);
        let mut found = all.iter().filter_map(described).filter(|it| {
            is(snapshot_id, &it.snapshot_id)
                && is(source_volume_id, &it.source_volume_id)
                && it.snapshot_id >= *starting_token
        });
        let page = found.by_ref().take(if most == 0 { usize::MAX } else { most });
        let entries = page.map(|snapshot| Entry { snapshot: Some(snapshot) }).collect();
        Ok(ListSnapshotsResponse { entries, next_token: found.next().map(|it| it.snapshot_id).unwrap_or_default() })
    }
}
