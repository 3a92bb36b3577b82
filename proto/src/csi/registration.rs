//! Registering the driver with kubelet.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelstone_model::DRIVER;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use super::listen;

mod pb {
    tonic::include_proto!("pluginregistration");
}

const RETRY: Duration = Duration::from_secs(5);

/// Offers the driver at `csi_socket` to kubelet. Dropping the future withdraws it.
pub async fn serve_registration(kubelet_root: &Path, csi_socket: &Path) -> std::io::Error {
    // Kubelet sends the socket's percent-encoded path as the authority, which h2 accepts only before an `@`.
    let socket = Socket(kubelet_root.join("plugins_registry").join(format!("{DRIVER}@reg.sock")));
    loop {
        let (refusals, mut refused) = mpsc::unbounded_channel();
        let service = Registration { endpoint: csi_socket.to_string_lossy().into_owned(), refusals };
        let incoming = match listen(&socket.0) {
            Ok(incoming) => incoming,
            Err(error) => return error,
        };
        let server = tonic::transport::Server::builder()
            .serve_with_incoming(pb::registration_server::RegistrationServer::new(service), incoming);
        tokio::select! {
            result = server => tracing::warn!("the registration socket stopped: {result:?}"),
            Some(why) = refused.recv() => tracing::warn!("kubelet refused the driver: {why}"),
        }
        // A new socket makes kubelet start over.
        tokio::time::sleep(RETRY).await;
    }
}

struct Socket(PathBuf);

impl Drop for Socket {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

struct Registration {
    endpoint: String,
    refusals: mpsc::UnboundedSender<String>,
}

#[tonic::async_trait]
impl pb::registration_server::Registration for Registration {
    async fn get_info(&self, _: Request<pb::Empty>) -> Result<Response<pb::PluginInfo>, Status> {
        Ok(Response::new(pb::PluginInfo {
            r#type: "CSIPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<pb::RegistrationStatus>,
    ) -> Result<Response<pb::Empty>, Status> {
        let status = request.into_inner();
        if status.plugin_registered {
            tracing::info!("registered with kubelet");
        } else {
            self.refusals.send(status.error).ok();
        }
        Ok(Response::new(pb::Empty {}))
    }
}
