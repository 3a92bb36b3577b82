//! The CSI Identity and Node services.

use std::path::Path;

use keelstone_model::{Bytes, DRIVER, NodeName, TOPOLOGY_KEY, limits};
use tonic::{Request, Response, Status};

use super::pb::identity_server::{Identity, IdentityServer};
use super::pb::node_server::{Node, NodeServer};
use super::pb::volume_usage::Unit;
use super::requests::{self, present};
use super::{NodeVolumes, Stats, listen, pb};

type Reply<T> = Result<Response<T>, Status>;

/// Binds the socket at once. The future serves it until it fails.
pub fn serve_node<V: NodeVolumes>(
    socket: &Path,
    node: NodeName,
    volumes: V,
) -> std::io::Result<impl Future<Output = Result<(), tonic::transport::Error>>> {
    let server = tonic::transport::Server::builder()
        .add_service(IdentityServer::new(Plugin))
        .add_service(NodeServer::new(NodeService { node, volumes }));
    Ok(server.serve_with_incoming(listen(socket)?))
}

struct Plugin;

#[tonic::async_trait]
impl Identity for Plugin {
    async fn get_plugin_info(&self, _: Request<pb::Empty>) -> Reply<pb::GetPluginInfoResponse> {
        Ok(pb::GetPluginInfoResponse { name: DRIVER.into(), vendor_version: env!("CARGO_PKG_VERSION").into() }.into())
    }

    async fn get_plugin_capabilities(&self, _: Request<pb::Empty>) -> Reply<pb::GetPluginCapabilitiesResponse> {
        use pb::plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion};
        // CSI has every instance describe the plugin as a whole.
        let capabilities = [
            Type::Service(Service { r#type: service::Type::ControllerService.into() }),
            Type::Service(Service { r#type: service::Type::VolumeAccessibilityConstraints.into() }),
            Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() }),
        ]
        .map(|kind| pb::PluginCapability { r#type: Some(kind) });
        Ok(pb::GetPluginCapabilitiesResponse { capabilities: capabilities.into() }.into())
    }

    async fn probe(&self, _: Request<pb::Empty>) -> Reply<pb::Empty> {
        Ok(pb::Empty {}.into())
    }
}

struct NodeService<V> {
    node: NodeName,
    volumes: V,
}

impl<V: NodeVolumes> NodeService<V> {
    async fn unmount(&self, request: pb::VolumePath, field: &str, remove: bool) -> Reply<pb::Empty> {
        let (volume, path) = (present(request.volume_id, "volume_id")?, requests::path(request.path, field)?);
        self.volumes.unmount(&volume, &path, remove).await?;
        Ok(pb::Empty {}.into())
    }
}

#[tonic::async_trait]
impl<V: NodeVolumes> Node for NodeService<V> {
    async fn node_stage_volume(&self, request: Request<pb::NodeStageVolumeRequest>) -> Reply<pb::Empty> {
        self.volumes.mount(requests::stage(request.into_inner())?).await?;
        Ok(pb::Empty {}.into())
    }

    async fn node_publish_volume(&self, request: Request<pb::NodePublishVolumeRequest>) -> Reply<pb::Empty> {
        self.volumes.mount(requests::publish(request.into_inner())?).await?;
        Ok(pb::Empty {}.into())
    }

    async fn node_unstage_volume(&self, request: Request<pb::VolumePath>) -> Reply<pb::Empty> {
        self.unmount(request.into_inner(), "staging_target_path", false).await
    }

    async fn node_unpublish_volume(&self, request: Request<pb::VolumePath>) -> Reply<pb::Empty> {
        self.unmount(request.into_inner(), "target_path", true).await
    }

    async fn node_get_volume_stats(&self, request: Request<pb::VolumePath>) -> Reply<pb::NodeGetVolumeStatsResponse> {
        let request = request.into_inner();
        let (volume, path) = (present(request.volume_id, "volume_id")?, present(request.path, "volume_path")?);
        let entry = |unit: Unit, counts: [u64; 3]| {
            let [total, used, available] = counts.map(|count| Bytes(count).to_api());
            pb::VolumeUsage { total, used, available, unit: unit.into() }
        };
        let usage = match self.volumes.stats(&volume, Path::new(&path)).await? {
            Stats::Block(size) => vec![entry(Unit::Bytes, [size.0, 0, 0])],
            Stats::Filesystem(it) => vec![
                entry(Unit::Bytes, [it.total.0, it.used.0, it.available.0]),
                entry(Unit::Inodes, [it.inodes, it.used_inodes, it.inodes.saturating_sub(it.used_inodes)]),
            ],
        };
        Ok(pb::NodeGetVolumeStatsResponse { usage }.into())
    }

    async fn node_expand_volume(
        &self,
        request: Request<pb::NodeExpandVolumeRequest>,
    ) -> Reply<pb::NodeExpandVolumeResponse> {
        let request = request.into_inner();
        let volume = present(request.volume_id, "volume_id")?;
        present(request.volume_path, "volume_path")?;
        let size = Bytes::from_api(request.capacity_range.unwrap_or_default().required_bytes);
        Ok(pb::NodeExpandVolumeResponse { capacity_bytes: self.volumes.expand(&volume, size).await?.to_api() }.into())
    }

    async fn node_get_capabilities(&self, _: Request<pb::Empty>) -> Reply<pb::NodeGetCapabilitiesResponse> {
        use pb::node_service_capability::Rpc;
        use pb::node_service_capability::rpc::Type;
        let capabilities =
            [Type::StageUnstageVolume, Type::GetVolumeStats, Type::ExpandVolume, Type::SingleNodeMultiWriter]
                .map(|kind| pb::NodeServiceCapability { rpc: Some(Rpc { r#type: kind.into() }) });
        Ok(pb::NodeGetCapabilitiesResponse { capabilities: capabilities.into() }.into())
    }

    async fn node_get_info(&self, _: Request<pb::Empty>) -> Reply<pb::NodeGetInfoResponse> {
        let info = pb::NodeGetInfoResponse {
            node_id: self.node.topology(),
            max_volumes_per_node: limits::VOLUMES_PER_NODE as i64,
            accessible_topology: Some(pb::Topology { segments: [(TOPOLOGY_KEY.into(), self.node.topology())].into() }),
        };
        Ok(info.into())
    }
}
