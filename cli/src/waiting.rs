//! Waiting for the cluster to act.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const POLL: Duration = Duration::from_millis(250);

/// `look` says what is still awaited, or `None` once nothing is.
pub async fn wait(patience: Duration, mut look: impl AsyncFnMut() -> Result<Option<String>>) -> Result<()> {
    let began = Instant::now();
    while let Some(awaited) = look().await? {
        ensure!(began.elapsed() < patience, "after {patience:?}, {awaited}");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
