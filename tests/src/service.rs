//! The containers of `docker-compose.yml`.

use anyhow::Result;

use crate::shell::Shell;

pub const CONTROLLERS: [&str; 2] = ["controller", "controller-2"];
pub const NATS_SERVERS: [&str; 2] = ["nats", "nats-2"];

/// One container, or replicas that are treated alike. Where there can be only one answer, it is the first's.
#[derive(Clone, Debug)]
pub struct Service {
    containers: Vec<String>,
}

impl Service {
    pub fn new(name: &str) -> Self {
        Self::replicas(&[name])
    }

    pub fn replicas(names: &[&str]) -> Self {
        Self { containers: names.iter().map(|name| format!("keelstone-{name}")).collect() }
    }

    /// Runs commands inside the container.
    pub fn shell(&self) -> Shell {
        Shell::docker().with(&["exec", &self.containers[0]])
    }

    /// Ends it with SIGKILL. It stays down until [`Self::start`].
    pub async fn kill(&self) -> Result<()> {
        self.docker(&["kill"]).await?;
        self.docker(&["wait"]).await.map(drop)
    }

    /// Ends it with SIGTERM and returns its exit status, which is 137 if it had to be killed.
    pub async fn stop(&self) -> Result<i32> {
        self.docker(&["stop"]).await?;
        self.docker(&["wait"]).await?.lines().try_fold(0, |worst, status| Ok(worst.max(status.parse()?)))
    }

    /// Freezes or thaws all its processes, which notice nothing.
    pub async fn set_paused(&self, is_paused: bool) -> Result<()> {
        self.docker(&[if is_paused { "pause" } else { "unpause" }]).await.map(drop)
    }

    /// Thaws it too.
    pub async fn start(&self) -> Result<()> {
        self.set_paused(false).await.ok();
        self.docker(&["start"]).await.map(drop)
    }

    /// The process id on the machine, or `None` while it is down.
    pub async fn pid(&self) -> Result<Option<u32>> {
        let pid = self.docker(&["inspect", "--format", "{{.State.Pid}}"]).await?;
        let pid = pid.lines().next().unwrap_or_default().parse()?;
        Ok(Some(pid).filter(|&pid| pid != 0))
    }

    /// All that it has logged. For a node, that is its agent's log.
    pub async fn log(&self) -> Result<String> {
        let mut log = String::new();
        for container in &self.containers {
            let output = Shell::docker().output(&["logs", container]).await?;
            anyhow::ensure!(output.code == Some(0), "no log of {container}: {}", output.stderr);
            log.extend([output.stdout, output.stderr, "\n".into()]);
        }
        Ok(log)
    }

    async fn docker(&self, argv: &[&str]) -> Result<String> {
        Shell::docker().with(argv).run(&self.containers.iter().map(String::as_str).collect::<Vec<_>>()).await
    }
}
