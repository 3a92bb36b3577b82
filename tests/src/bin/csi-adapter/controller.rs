//! The CSI Controller service.

use keelstone_api::{LocalVolume, VolumeState};
use keelstone_tests::{PATIENCE, manifest::TOPOLOGY_KEY};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    runtime::wait::await_condition,
};
use serde_json::json;
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Result, Status};

use crate::csi::{
    controller_server::Controller,
    controller_service_capability::{Rpc, rpc},
    validate_volume_capabilities_response::Confirmed,
    volume_capability::access_mode::Mode,
    *,
};

const DEFAULT_SIZE: i64 = 1 << 30;
const SMALLEST_SIZE: i64 = 4 << 20;

pub struct Adapter {
    pub volumes: Api<LocalVolume>,
    pub node: String,
    pub pool: String,
}

/// A CSI name is up to 128 arbitrary bytes, and a volume's name is a DNS label.
fn volume_name(name: &str) -> String {
    format!("csi-{:.40}", format!("{:x}", Sha256::digest(name)))
}

/// An id that this adapter cannot have issued names no volume, and must not reach a URL.
fn issued(id: &str) -> bool {
    id.strip_prefix("csi-").is_some_and(|hash| hash.len() == 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn require(present: bool, field: &str) -> Result<()> {
    if present { Ok(()) } else { Err(Status::invalid_argument(format!("{field} is required"))) }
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

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

/// Treats one HTTP status as success.
fn tolerate<T>(code: u16, result: kube::Result<T>) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop).map_err(unavailable),
    }
}

impl Adapter {
    async fn wait(&self, name: &str, until: fn(Option<&LocalVolume>) -> bool) -> Result<Option<LocalVolume>> {
        tokio::time::timeout(PATIENCE, await_condition(self.volumes.clone(), name, until))
            .await
            .map_err(|_| Status::deadline_exceeded(format!("see `kubectl describe lv {name}`")))?
            .map_err(unavailable)
    }
}

fn usable(volume: Option<&LocalVolume>) -> bool {
    volume.is_some_and(|volume| {
        volume.spec.config.as_ref().is_some_and(|config| config.initialized)
            && volume.status.as_ref().is_some_and(|status| status.state == Some(VolumeState::Ready))
    })
}

#[tonic::async_trait]
impl Controller for Adapter {
    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Result<Response<CreateVolumeResponse>> {
        let request = request.into_inner();
        require(!request.name.is_empty(), "name")?;
        require(!request.volume_capabilities.is_empty(), "volume_capabilities")?;
        require(request.volume_capabilities.iter().all(supported), "a single-node access mode")?;
        if request.volume_content_source.is_some() || !request.parameters.is_empty() {
            return Err(Status::invalid_argument("the adapter takes no content source and no parameters"));
        }
        let range = request.capacity_range.unwrap_or_default();
        let limit = if range.limit_bytes == 0 { i64::MAX } else { range.limit_bytes };
        let wanted = if range.required_bytes == 0 { DEFAULT_SIZE.min(limit) } else { range.required_bytes };
        let size = wanted.max(SMALLEST_SIZE);
        if size > limit {
            return Err(Status::out_of_range(format!("{size} bytes are needed, and the limit is {limit}")));
        }

        let name = volume_name(&request.name);
        let spec =
            json!({"poolName": self.pool, "requiredCapacityBytes": size, "accessibility": {"nodes": [self.node]}});
        let spec = serde_json::from_value(spec).map_err(|error| Status::internal(error.to_string()))?;
        tolerate(409, self.volumes.create(&PostParams::default(), &LocalVolume::new(&name, spec)).await)?;
        let config = self.wait(&name, usable).await?.and_then(|volume| volume.spec.config);
        let capacity_bytes = config.ok_or_else(|| unavailable("the volume vanished"))?.required_capacity_bytes;
        if !(range.required_bytes..=limit).contains(&capacity_bytes) {
            return Err(Status::already_exists(format!("{name} exists with {capacity_bytes} bytes")));
        }
        let topology = Topology { segments: [(TOPOLOGY_KEY.into(), self.node.clone())].into() };
        let volume = Volume { capacity_bytes, volume_id: name, accessible_topology: vec![topology] };
        Ok(Response::new(CreateVolumeResponse { volume: Some(volume) }))
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Result<Response<DeleteVolumeResponse>> {
        let id = request.into_inner().volume_id;
        require(!id.is_empty(), "volume_id")?;
        if issued(&id) {
            let order = Patch::Merge(json!({"spec": {"delete": true}}));
            tolerate(404, self.volumes.patch(&id, &PatchParams::default(), &order).await)?;
            self.wait(&id, |volume| volume.is_none()).await?;
        }
        Ok(Response::new(DeleteVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Result<Response<ValidateVolumeCapabilitiesResponse>> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities } = request.into_inner();
        require(!volume_id.is_empty(), "volume_id")?;
        require(!volume_capabilities.is_empty(), "volume_capabilities")?;
        if !issued(&volume_id) || self.volumes.get_opt(&volume_id).await.map_err(unavailable)?.is_none() {
            return Err(Status::not_found(format!("there is no volume {volume_id}")));
        }
        let (confirmed, message) = if volume_capabilities.iter().all(supported) {
            (Some(Confirmed { volume_capabilities }), "")
        } else {
            (None, "only single-node access modes are supported")
        };
        Ok(Response::new(ValidateVolumeCapabilitiesResponse { confirmed, message: message.into() }))
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Result<Response<ControllerGetCapabilitiesResponse>> {
        let capabilities = [rpc::Type::CreateDeleteVolume, rpc::Type::SingleNodeMultiWriter]
            .map(|kind| ControllerServiceCapability { rpc: Some(Rpc { r#type: kind.into() }) });
        Ok(Response::new(ControllerGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }
}
