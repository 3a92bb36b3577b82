//! A supervised process on a node.

use anyhow::Result;

use super::Node;

#[derive(Clone, Debug)]
pub struct Daemon {
    node: Node,
    name: &'static str,
}

impl Daemon {
    pub(super) fn new(node: &Node, name: &'static str) -> Self {
        Self { node: node.clone(), name }
    }

    /// The process id inside the node. Fails while it is down.
    pub async fn pid(&self) -> Result<u32> {
        Ok(self.node.run(&["daemon", "pid", self.name]).await?.parse()?)
    }

    /// Ends it with SIGKILL. It stays down until [`Self::start`].
    pub async fn kill(&self) -> Result<()> {
        self.node.run(&["daemon", "stop", self.name, "KILL"]).await.map(drop)
    }

    /// Ends it with SIGTERM and returns its exit status. It stays down until [`Self::start`].
    pub async fn stop(&self) -> Result<i32> {
        Ok(self.node.run(&["daemon", "stop", self.name, "TERM"]).await?.parse()?)
    }

    pub async fn start(&self) -> Result<()> {
        self.node.run(&["daemon", "start", self.name]).await.map(drop)
    }

    /// Sends a signal such as `STOP`. If that ends the process, it starts again by itself.
    pub async fn signal(&self, signal: &str) -> Result<()> {
        self.node.run(&["daemon", "signal", self.name, signal]).await.map(drop)
    }

    /// Restarts it with extra environment (`KEY=VALUE`) and arguments, which last until the next boot.
    pub async fn restart_with(&self, environment: &[&str], arguments: &[&str]) -> Result<()> {
        self.stop().await?;
        for (suffix, lines) in [("env", environment), ("args", arguments)] {
            let file = format!("/run/daemons/{}.{suffix}", self.name);
            let script = r#"rm -f "$1"; for line in "${@:2}"; do printf '%s\n' "$line" >>"$1"; done"#;
            self.node.sh(script, &[&[file.as_str()], lines].concat()).await?;
        }
        self.start().await
    }
}
