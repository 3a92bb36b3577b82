//! Making and growing LocalVolumes.

use keelstone_api::{DataSource, LocalVolume, ThinOrigin, VolumeState};
use keelstone_tests::manifest::TOPOLOGY_KEY;
use serde_json::json;
use tonic::{Result, Status};

use crate::controller::Adapter;
use crate::csi::{CapacityRange, Topology, Volume, VolumeContentSource, volume_content_source::Type};

const DEFAULT_SIZE: i64 = 1 << 30;
const SMALLEST_SIZE: i64 = 4 << 20;

fn is_usable(volume: &LocalVolume) -> bool {
    volume.spec.config.as_ref().is_some_and(|config| config.initialized)
        && volume.status.as_ref().is_some_and(|status| status.state == Some(VolumeState::Ready))
}

fn size_of(volume: &LocalVolume) -> i64 {
    volume.status.as_ref().and_then(|status| status.shared.allocated_capacity_bytes).unwrap_or(0)
}

impl CapacityRange {
    fn limit(self) -> i64 {
        if self.limit_bytes == 0 { i64::MAX } else { self.limit_bytes }
    }

    /// The size to ask for, which is `usual` if the range has no lower end.
    fn size(self, usual: i64) -> Result<i64> {
        let limit = self.limit();
        let size = if self.required_bytes == 0 { usual.min(limit) } else { self.required_bytes }.max(SMALLEST_SIZE);
        if size > limit {
            return Err(Status::out_of_range(format!("{size} bytes are needed, and the limit is {limit}")));
        }
        Ok(size)
    }
}

impl Adapter {
    /// With its size.
    async fn find_source(&self, source: &VolumeContentSource) -> Result<(DataSource, i64)> {
        match source.r#type.clone().ok_or_else(|| Status::invalid_argument("the content source is empty"))? {
            Type::Volume(it) => {
                let size = size_of(&self.volumes.get(&it.volume_id).await?);
                Ok((DataSource::Volume(it.volume_id), size))
            }
            Type::Snapshot(it) => {
                let status = self.snapshots.get(&it.snapshot_id).await?.status;
                Ok((
                    DataSource::Snapshot(it.snapshot_id),
                    status.and_then(|it| it.allocated_capacity_bytes).unwrap_or(0),
                ))
            }
        }
    }

    pub async fn make_volume(
        &self,
        name: &str,
        range: CapacityRange,
        content_source: Option<VolumeContentSource>,
    ) -> Result<Volume> {
        let (source, least) = match &content_source {
            Some(source) => Some(self.find_source(source).await?),
            None => None,
        }
        .unzip();
        let (size, origin) = (range.size(least.unwrap_or(DEFAULT_SIZE))?, source.as_ref().map(ThinOrigin::of));
        if let Some(least) = least.filter(|&least| least > size) {
            return Err(Status::out_of_range(format!("the source needs {least} bytes")));
        }
        let id = self.volumes.id_for(name);
        let spec = json!({
            "poolName": self.pool, "requiredCapacityBytes": size, "accessibility": {"nodes": [self.node]},
            "thinOrigin": origin,
        });
        let spec = serde_json::from_value(spec).map_err(|error| Status::internal(error.to_string()))?;
        if self.volumes.ensure(&LocalVolume::new(&id, spec)).await?.spec.thin_origin != origin {
            return Err(Status::already_exists(format!("{id} exists with another source")));
        }
        let capacity_bytes = size_of(&self.volumes.wait(&id, is_usable).await?);
        if !(range.required_bytes..=range.limit()).contains(&capacity_bytes) {
            return Err(Status::already_exists(format!("{id} exists with {capacity_bytes} bytes")));
        }
        let topology = Topology { segments: [(TOPOLOGY_KEY.into(), self.node.clone())].into() };
        Ok(Volume { capacity_bytes, volume_id: id, content_source, accessible_topology: vec![topology] })
    }

    /// Returns its size. One that is large enough already is left as it is.
    pub async fn grow_volume(&self, id: &str, range: CapacityRange) -> Result<i64> {
        let has = size_of(&self.volumes.get(id).await?);
        let size = range.size(has)?;
        if size <= has {
            return Ok(has);
        }
        self.volumes.set(id, json!({"requiredCapacityBytes": size})).await?;
        Ok(size_of(&self.volumes.wait(id, |volume| is_usable(volume) && size_of(volume) >= size).await?))
    }
}
