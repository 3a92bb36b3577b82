//! Counting the controller's API writes in the API server's audit log, which records nothing else.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use keelstone_tests::{service::Service, shell::Shell};
use serde_json::Value;

const LOG: &str = "/var/lib/etcd/audit.log";

/// A position in the log.
pub struct Mark(u64);

fn control_plane() -> Shell {
    Service::new("control-plane").shell()
}

impl Mark {
    pub async fn now() -> Result<Self> {
        Ok(Self(control_plane().run(&["stat", "--format=%s", LOG]).await?.parse()?))
    }

    /// Writes since the mark, by resource. Refused ones count too, since they cost a request.
    pub async fn writes_since(&self) -> Result<BTreeMap<String, u32>> {
        // A watcher can see a write before the log has it, so reading goes on until the log has been quiet.
        let mut end = Self::now().await?.0;
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if std::mem::replace(&mut end, Self::now().await?.0) == end {
                break;
            }
        }
        let (skip, count) = (format!("skip={}B", self.0), format!("count={}B", end - self.0));
        let lines = control_plane().run(&["dd", &format!("if={LOG}"), "bs=1M", &skip, &count, "status=none"]).await?;
        let mut writes = BTreeMap::new();
        for line in lines.lines() {
            let entry: Value = serde_json::from_str(line)?;
            let resource = entry["objectRef"]["resource"].as_str().context("an audit entry names no resource")?;
            *writes.entry(resource.to_owned()).or_default() += 1;
        }
        Ok(writes)
    }
}
