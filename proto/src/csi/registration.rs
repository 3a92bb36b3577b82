//! Registering the driver with kubelet.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelstone_model::DRIVER;
use tokio::sync::{mpsc, watch};
use tonic::{Request, Response, Status};

use super::listen;

mod pb {
    tonic::include_proto!("pluginregistration");
}

const RETRY: Duration = Duration::from_secs(5);
/// A kubelet that watches the folder calls within a second or two.
const PATIENCE: Duration = Duration::from_secs(10);

/// Offers the driver at `csi_socket` to kubelet, and keeps `problem` current. Dropping the future withdraws it.
pub async fn serve_registration(
    kubelet_root: &Path,
    csi_socket: &Path,
    problem: watch::Sender<Option<String>>,
) -> std::io::Error {
    // Kubelet sends the socket's percent-encoded path as the authority, which h2 accepts only before an `@`.
    let socket = Socket(kubelet_root.join("plugins_registry").join(format!("{DRIVER}@reg.sock")));
    loop {
        let (verdicts, heard) = mpsc::unbounded_channel();
        let service = Registration { endpoint: csi_socket.to_string_lossy().into_owned(), verdicts };
        let incoming = match listen(&socket.0) {
            Ok(incoming) => incoming,
            Err(error) => return error,
        };
        let server = tonic::transport::Server::builder()
            .serve_with_incoming(pb::registration_server::RegistrationServer::new(service), incoming);
        problem.send_replace(Some(tokio::select! {
            result = server => format!("the registration socket stopped: {result:?}"),
            why = refusal(heard, kubelet_root, &problem) => format!("kubelet refused the driver: {why}"),
        }));
        // A new socket makes kubelet start over.
        tokio::time::sleep(RETRY).await;
    }
}

async fn refusal(
    mut verdicts: mpsc::UnboundedReceiver<pb::RegistrationStatus>,
    kubelet_root: &Path,
    problem: &watch::Sender<Option<String>>,
) -> String {
    let mut is_overdue_next = true;
    loop {
        tokio::select! {
            Some(verdict) = verdicts.recv() => {
                if !verdict.plugin_registered {
                    return verdict.error;
                }
                tracing::info!("registered with kubelet");
                problem.send_replace(None);
            }
            () = tokio::time::sleep(PATIENCE), if is_overdue_next => {
                let root = kubelet_root.display();
                problem.send_replace(Some(format!("kubelet is down, or {root} is not kubelet's root directory")));
            }
            else => return std::future::pending().await,
        }
        is_overdue_next = false;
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
    verdicts: mpsc::UnboundedSender<pb::RegistrationStatus>,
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
        self.verdicts.send(request.into_inner()).ok();
        Ok(Response::new(pb::Empty {}))
    }
}
