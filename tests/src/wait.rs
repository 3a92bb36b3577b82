//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};

/// How long the harness waits for something that should happen. Generous, because tests share a small machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const PAUSE: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds. After `limit`, fails with the last error it gave.
pub async fn eventually<T>(what: &str, limit: Duration, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut last = anyhow!("the first check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(PAUSE).await;
    }
    Err(last.context(format!("waited {limit:?} for {what}")))
}

/// Waits until `list` gives nothing, for as long as it keeps giving less. Large lists are asked for less often.
pub async fn drained(what: &str, mut list: impl AsyncFnMut() -> Result<Vec<String>>) -> Result<()> {
    let (mut fewest, mut deadline) = (usize::MAX, Instant::now() + 2 * PATIENCE);
    loop {
        let start = Instant::now();
        let left = list().await;
        match left.as_ref().map(Vec::len) {
            Ok(0) => return Ok(()),
            Ok(count) if count < fewest => (fewest, deadline) = (count, start + 2 * PATIENCE),
            _ if start >= deadline => bail!("waited for {what}, but these are left: {left:?}"),
            _ => {}
        }
        sleep((5 * start.elapsed()).clamp(PAUSE, 20 * PAUSE)).await;
    }
}

/// Repeats `check` for the whole of `period`, and fails as soon as it does.
pub async fn consistently(what: &str, period: Duration, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        check().await.with_context(|| format!("expected {what} for {period:?}, but after {:.1?}", start.elapsed()))?;
        if start.elapsed() >= period {
            return Ok(());
        }
        sleep(PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    #[tokio::test]
    async fn a_timeout_names_the_wait_and_the_last_error() {
        let error = eventually::<()>("rain", Duration::from_millis(10), async || bail!("still dry")).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 10ms for rain: still dry");
    }

    #[tokio::test]
    async fn consistently_notices_a_late_failure() {
        let mut checks = 0;
        let result = consistently("calm", PATIENCE, async || {
            checks += 1;
            ensure!(checks < 2, "storm");
            Ok(())
        });
        assert!(result.await.is_err());
    }
}
