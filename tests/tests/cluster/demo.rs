//! `make demo` passes.

use anyhow::{Result, ensure};
use keelstone_tests::Cluster;
use tokio::process::Command;

#[tokio::test]
async fn the_demo_passes_all_seven_steps() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let output = Command::new(env!("CARGO_BIN_EXE_demo")).kill_on_drop(true).output().await?;
    let shown = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    ensure!(shown.matches("done in").count() == 7, "{shown}");
    cluster.finish().await
}
