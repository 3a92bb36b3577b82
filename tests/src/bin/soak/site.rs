//! Where a soak runs.

use std::time::Duration;

use anyhow::Result;
use keelstone_model::Bytes;
use keelstone_tests::service::Service;
use keelstone_tests::{Cluster, eventually};

/// This node's agent is never ended, so that what it leaks adds up.
pub const SPARED: usize = 0;
/// An attempt that hangs this long has met a fault.
const ATTEMPT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    ControllerKilled,
    ControllerPaused,
    BusKilled,
    ApiKilled,
    ApiPaused,
    AgentKilled,
    AgentPaused,
    NodeKilled,
    LinkCut,
    DiskFilled,
    DiskPulled,
}

impl Fault {
    pub fn ends_agent(self) -> bool {
        matches!(self, Self::AgentKilled | Self::NodeKilled)
    }
}

pub trait Site {
    const FAULTS: &[Fault];
    const HAS_LVM: bool;
    const FIRST_SIZE: Bytes;
    /// The most that a filesystem keeps for itself.
    const OVERHEAD: Bytes;

    fn cluster(&self) -> &Cluster;
    fn nodes(&self) -> &[String];
    fn classes(&self) -> &[String];
    /// A controller that is never ended, if there is one.
    fn spared_controller(&self) -> Option<Service>;
    async fn on_node(&self, node: usize, script: &'static str, arguments: &[&str]) -> Result<String>;
    /// Starts the claim's pod if it is not running. The script gets the volume's folder, and then the arguments.
    async fn in_pod(&self, claim: &str, node: usize, script: &'static str, arguments: &[&str]) -> Result<String>;
    /// Ends the claim's pod, if it has one.
    async fn stop_pod(&self, claim: &str, node: usize) -> Result<()>;
    async fn set_fault(&self, fault: Fault, node: usize, is_on: bool) -> Result<()>;
}

/// Repeats what a fault may have failed or hung, for far longer than any fault lasts.
pub async fn insist<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually(what, Duration::from_mins(10), async || tokio::time::timeout(ATTEMPT, attempt()).await?).await
}

pub async fn set_killed(service: &Service, is_killed: bool) -> Result<()> {
    if is_killed { service.kill().await } else { service.start().await }
}

/// The faults that any shell on a node can cause. `full` is the folder whose filesystem is filled.
pub async fn set_node_fault(site: &impl Site, fault: Fault, node: usize, is_on: bool, full: &str) -> Result<()> {
    let script = match (fault, is_on) {
        (Fault::AgentKilled, true) => "daemon stop agent KILL",
        (Fault::AgentKilled, false) => "daemon start agent",
        (Fault::AgentPaused, true) => "daemon signal agent STOP",
        (Fault::AgentPaused, false) => "daemon signal agent CONT",
        (Fault::DiskFilled, true) => {
            // An allocation that fails keeps what it got, so it must leave some room, which is then written.
            r#"most=$(($(stat --file-system --format '%a * %S' "$1") - (16 << 20)))
            if ((most > 0)); then fallocate --length $most "$1/filler"; fi
            ! cat /dev/zero >>"$1/filler""#
        }
        (Fault::DiskFilled, false) => r#"rm -f "$1/filler""#,
        _ => anyhow::bail!("{fault:?} is not for a shell"),
    };
    insist("a node's shell", async || site.on_node(node, script, &[full]).await).await.map(drop)
}
