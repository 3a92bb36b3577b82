//! The CSI Controller service.

use keelstone_api::{LocalVolume, LocalVolumeSnapshot};
use tonic::{Request, Response, Result, Status};

use crate::csi::{
    controller_server::Controller,
    controller_service_capability::{Rpc, rpc},
    validate_volume_capabilities_response::Confirmed,
    volume_capability::access_mode::Mode,
    *,
};
use crate::objects::{Objects, require};

pub struct Adapter {
    pub volumes: Objects<LocalVolume>,
    pub snapshots: Objects<LocalVolumeSnapshot>,
    pub node: String,
    pub pool: String,
}

fn supported(capability: &VolumeCapability) -> bool {
    let mode = capability.access_mode.unwrap_or_default().mode();
    capability.access_type.is_some()
        && matches!(
            mode,
            Mode::SingleNodeWriter
                | Mode::SingleNodeReaderOnly
                | Mode::SingleNodeSingleWriter
                | Mode::SingleNodeMultiWriter
        )
}

fn refuse_parameters(are_none: bool) -> Result<()> {
    if are_none { Ok(()) } else { Err(Status::invalid_argument("the adapter takes no parameters")) }
}

#[tonic::async_trait]
impl Controller for Adapter {
    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Result<Response<CreateVolumeResponse>> {
        let request = request.into_inner();
        require(!request.name.is_empty(), "name")?;
        require(!request.volume_capabilities.is_empty(), "volume_capabilities")?;
        require(request.volume_capabilities.iter().all(supported), "a single-node access mode")?;
        refuse_parameters(request.parameters.is_empty())?;
        let range = request.capacity_range.unwrap_or_default();
        let volume = self.make_volume(&request.name, range, request.volume_content_source).await?;
        Ok(Response::new(CreateVolumeResponse { volume: Some(volume) }))
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Result<Response<DeleteVolumeResponse>> {
        let id = request.into_inner().volume_id;
        require(!id.is_empty(), "volume_id")?;
        self.volumes.destroy(&id).await?;
        Ok(Response::new(DeleteVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Result<Response<ValidateVolumeCapabilitiesResponse>> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities } = request.into_inner();
        require(!volume_id.is_empty(), "volume_id")?;
        require(!volume_capabilities.is_empty(), "volume_capabilities")?;
        self.volumes.get(&volume_id).await?;
        let (confirmed, message) = if volume_capabilities.iter().all(supported) {
            (Some(Confirmed { volume_capabilities }), "")
        } else {
            (None, "only single-node access modes are supported")
        };
        Ok(Response::new(ValidateVolumeCapabilitiesResponse { confirmed, message: message.into() }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Result<Response<ControllerExpandVolumeResponse>> {
        let ControllerExpandVolumeRequest { volume_id, capacity_range } = request.into_inner();
        require(!volume_id.is_empty(), "volume_id")?;
        require(capacity_range.is_some(), "capacity_range")?;
        let capacity_bytes = self.grow_volume(&volume_id, capacity_range.unwrap_or_default()).await?;
        Ok(Response::new(ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required: true }))
    }

    async fn create_snapshot(
        &self,
        request: Request<CreateSnapshotRequest>,
    ) -> Result<Response<CreateSnapshotResponse>> {
        let CreateSnapshotRequest { source_volume_id, name, parameters } = request.into_inner();
        require(!name.is_empty(), "name")?;
        require(!source_volume_id.is_empty(), "source_volume_id")?;
        refuse_parameters(parameters.is_empty())?;
        Ok(Response::new(CreateSnapshotResponse { snapshot: self.take_snapshot(&name, &source_volume_id).await? }))
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Result<Response<DeleteSnapshotResponse>> {
        let id = request.into_inner().snapshot_id;
        require(!id.is_empty(), "snapshot_id")?;
        self.snapshots.destroy(&id).await?;
        Ok(Response::new(DeleteSnapshotResponse {}))
    }

    async fn list_snapshots(&self, request: Request<ListSnapshotsRequest>) -> Result<Response<ListSnapshotsResponse>> {
        self.page_of_snapshots(request.get_ref()).await.map(Response::new)
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Result<Response<ControllerGetCapabilitiesResponse>> {
        let capabilities = [
            rpc::Type::CreateDeleteVolume,
            rpc::Type::CreateDeleteSnapshot,
            rpc::Type::ListSnapshots,
            rpc::Type::CloneVolume,
            rpc::Type::ExpandVolume,
            rpc::Type::SingleNodeMultiWriter,
        ]
        .map(|kind| ControllerServiceCapability { rpc: Some(Rpc { r#type: kind.into() }) });
        Ok(Response::new(ControllerGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }
}
