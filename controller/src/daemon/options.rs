//! The controller's command line.

use std::path::PathBuf;

use keelstone_proto::bus::Server;

/// Turns claims into Keelstone volumes. It reaches Kubernetes as a pod does, or through KUBECONFIG.
#[derive(Debug, clap::Parser)]
#[command(name = "keelstone-controller", version)]
pub struct Options {
    /// The NATS servers, separated by commas. The certificate that is made for NATS is for these hosts
    #[arg(long, env = "NATS_URL", value_name = "URL", value_delimiter = ',')]
    #[arg(required_unless_present_any = ["probe", "uninstall"])]
    pub nats_url: Vec<Server>,

    /// The certificate authority of NATS servers that have certificates of their own [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub nats_ca: Option<PathBuf>,

    /// Holds the Secrets, the Lease and the capacity objects
    #[arg(long, env = "POD_NAMESPACE", default_value = "keelstone", value_parser = name)]
    pub namespace: String,

    /// This replica's name in the Lease, which no other running replica may have [default: random]
    #[arg(long, env = "POD_NAME", value_name = "NAME", value_parser = name)]
    pub replica_name: Option<String>,

    /// The ServiceAccount, in that namespace, whose pods may use the bus for their node
    #[arg(long, value_name = "NAME", default_value = "keelstone-agent", value_parser = name)]
    pub agent_service_account: String,

    /// The most status writes a second that changes of usage may cause
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub usage_writes_per_second: u32,

    /// Only remove Keelstone's finalizers, capacity objects and Lease, once no controller runs. Deletes no volume
    #[arg(long)]
    pub uninstall: bool,

    #[command(flatten)]
    pub telemetry: keelstone_telemetry::Options,
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_ascii_lowercase()).filter(|name| !name.is_empty()).ok_or("it is empty")
}
