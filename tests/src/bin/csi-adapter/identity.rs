//! The CSI Identity service.

use keelstone_tests::manifest::DRIVER;
use tonic::{Request, Response, Result};

use crate::csi::{
    identity_server::Identity,
    plugin_capability::{Service, service::Type},
    *,
};

pub struct Adapter;

#[tonic::async_trait]
impl Identity for Adapter {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> Result<Response<GetPluginInfoResponse>> {
        let vendor_version = env!("CARGO_PKG_VERSION").into();
        Ok(Response::new(GetPluginInfoResponse { name: DRIVER.into(), vendor_version }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Result<Response<GetPluginCapabilitiesResponse>> {
        let capabilities = [Type::ControllerService, Type::VolumeAccessibilityConstraints]
            .map(|kind| PluginCapability { service: Some(Service { r#type: kind.into() }) });
        Ok(Response::new(GetPluginCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeResponse>> {
        Ok(Response::new(ProbeResponse {}))
    }
}
