//! The containers of `docker-compose.yml`.

use anyhow::Result;

use crate::shell::Shell;

#[derive(Clone, Debug)]
pub struct Service {
    container: String,
}

impl Service {
    pub fn new(name: &str) -> Self {
        Self { container: format!("keelstone-{name}") }
    }

    /// Runs commands inside the container.
    pub fn shell(&self) -> Shell {
        Shell::docker().with(&["exec", &self.container])
    }

    /// Ends it with SIGKILL. It stays down until [`Self::start`].
    pub async fn kill(&self) -> Result<()> {
        self.docker(&["kill"]).await?;
        self.docker(&["wait"]).await.map(drop)
    }

    /// Ends it with SIGTERM and returns its exit status, which is 137 if it had to be killed.
    pub async fn stop(&self) -> Result<i32> {
        self.docker(&["stop"]).await?;
        Ok(self.docker(&["wait"]).await?.parse()?)
    }

    pub async fn start(&self) -> Result<()> {
        self.docker(&["start"]).await.map(drop)
    }

    /// The process id on the machine, or `None` while it is down.
    pub async fn pid(&self) -> Result<Option<u32>> {
        let pid = self.docker(&["inspect", "--format", "{{.State.Pid}}"]).await?.parse()?;
        Ok(Some(pid).filter(|&pid| pid != 0))
    }

    /// All that it has logged. For a node, that is its agent's log.
    pub async fn log(&self) -> Result<String> {
        let output = Shell::docker().output(&["logs", &self.container]).await?;
        anyhow::ensure!(output.code == Some(0), "no log of {}: {}", self.container, output.stderr);
        Ok(output.stdout + &output.stderr)
    }

    async fn docker(&self, argv: &[&str]) -> Result<String> {
        Shell::docker().with(argv).run(&[&self.container]).await
    }
}
