//! Serves LocalVolumes and their snapshots as a CSI Controller, so that conformance tools can drive the Node service.
//! Keelstone itself has no such service: its controller provisions straight from claims.

mod controller;
mod identity;
mod objects;
mod snapshots;
mod volumes;

mod csi {
    tonic::include_proto!("csi.v1");
}

use std::{os::unix::fs::FileTypeExt, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use csi::{controller_server::ControllerServer, identity_server::IdentityServer};
use kube::{Api, Client};
use objects::Objects;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;

/// Serves CSI Identity and Controller over LocalVolumes, in the cluster that KUBECONFIG names.
#[derive(Parser)]
struct Options {
    /// The Unix socket to listen on.
    #[arg(long)]
    socket: PathBuf,
    /// The node that holds every volume.
    #[arg(long)]
    node: String,
    #[arg(long, default_value = "LocalStorage_PoolFile")]
    pool: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { socket, node, pool } = Options::parse();
    let client = Client::try_default().await?;
    let volumes = Objects { api: Api::all(client.clone()), prefix: "csi-" };
    let snapshots = Objects { api: Api::all(client), prefix: "csi-snap-" };
    if socket.metadata().is_ok_and(|left| left.file_type().is_socket()) {
        std::fs::remove_file(&socket)?;
    }
    let listener = UnixListener::bind(&socket).with_context(|| format!("listening on {}", socket.display()))?;
    Server::builder()
        .add_service(IdentityServer::new(identity::Adapter))
        .add_service(ControllerServer::new(controller::Adapter { volumes, snapshots, node, pool }))
        .serve_with_incoming(UnixListenerStream::new(listener))
        .await?;
    Ok(())
}
