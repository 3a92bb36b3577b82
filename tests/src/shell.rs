//! Running programs on the machine, in a container or in a pod.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

use crate::{PATIENCE, target_path};

/// A place to run commands. Arguments are passed as they are; no shell reads them.
#[derive(Clone, Debug)]
pub struct Shell {
    program: String,
    prefix: Vec<String>,
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    pub fn docker() -> Self {
        Self { program: "docker".into(), prefix: Vec::new() }
    }

    pub fn kubectl(namespace: &str) -> Self {
        let kubeconfig = target_path("dev/kubeconfig").display().to_string();
        let program = target_path("dev/bin/kubectl").display().to_string();
        Self { program, prefix: Vec::new() }.with(&["--kubeconfig", &kubeconfig, "--namespace", namespace])
    }

    /// The same place, with these arguments ahead of every command.
    pub fn with(mut self, arguments: &[&str]) -> Self {
        self.prefix.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// Runs a command that may fail.
    pub async fn output(&self, argv: &[&str]) -> Result<Output> {
        let mut command = Command::new(&self.program);
        command.args(&self.prefix).args(argv).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(PATIENCE, command.output())
            .await
            .with_context(|| format!("`{}` hangs", self.describe(argv)))?
            .with_context(|| format!("cannot start {}", self.program))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    /// Runs a command that must succeed, and returns its output without the final newline.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let Output { code, stdout, stderr } = self.output(argv).await?;
        let ending = code.map_or("a signal".into(), |code| format!("status {code}"));
        ensure!(code == Some(0), "`{}` ended with {ending}: {stderr}\n{stdout}", self.describe(argv));
        Ok(stdout)
    }

    /// Runs a fixed script under `bash -euo pipefail`, with `arguments` as `$1`, `$2` and so on.
    pub async fn sh(&self, script: &'static str, arguments: &[&str]) -> Result<String> {
        self.run(&[&["bash", "-euo", "pipefail", "-c", script, "script"], arguments].concat()).await
    }

    fn describe(&self, argv: &[&str]) -> String {
        format!("{} {} {}", self.program, self.prefix.join(" "), argv.join(" "))
    }
}
