//! Running the storage tools. Arguments are passed as they are, never through a shell.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::host::HostResult;

const PROGRAMS: [&str; 14] = [
    "blkid",
    "blockdev",
    "cryptsetup",
    "dmsetup",
    "e2fsck",
    "losetup",
    "lvm",
    "mkfs.ext4",
    "mkfs.xfs",
    "mount",
    "partx",
    "resize2fs",
    "smartctl",
    "xfs_growfs",
];
/// The node's own LVM settings do not apply. Waiting for udev would need the node's IPC namespace.
const ENVIRONMENT: [(&str, &str); 4] =
    [("LC_ALL", "C"), ("DM_DISABLE_UDEV", "1"), ("LVM_SYSTEM_DIR", ""), ("LVM_SUPPRESS_FD_WARNINGS", "1")];
/// What those settings make the tools say on every run.
const NOISE: [&str; 3] = ["NOT be backed up", "NOT backed up", "DM_DISABLE_UDEV"];
/// How long a tool that was killed has to end. One that waits for a dead device may never.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(super) static TIMEOUT: OnceLock<Duration> = OnceLock::new();

pub(super) type Arguments<'a> = &'a [&'a dyn AsRef<OsStr>];

pub(super) fn missing() -> impl Iterator<Item = &'static str> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    PROGRAMS
        .into_iter()
        .filter(move |program| !std::env::split_paths(&path).any(|folder| folder.join(program).exists()))
}

pub(super) fn output(program: &str, arguments: Arguments) -> HostResult<Output> {
    output_with(program, arguments, &[], TIMEOUT.get().copied())
}

/// `input` is for secrets, and must fit in a pipe.
pub(super) fn output_with(
    program: &str,
    arguments: Arguments,
    input: &[u8],
    limit: Option<Duration>,
) -> HostResult<Output> {
    // Only as part of a traced operation: timed scans would each start a trace.
    let is_traced = !tracing::Span::current().is_none();
    let _span = is_traced.then(|| tracing::info_span!("command", otel.name = program).entered());
    let mut command = Command::new(program);
    command.args(arguments.iter().map(AsRef::as_ref)).envs(ENVIRONMENT);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().with_context(|| format!("cannot run {program}; is it installed beside the agent?"))?;
    // A tool that ends without reading says why itself.
    child.stdin.take().map(|mut pipe| pipe.write_all(input));
    let Some(limit) = limit else { return Ok(child.wait_with_output()?) };

    let (id, (sender, ended)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
    if let Ok(output) = ended.recv_timeout(limit) {
        return Ok(output?);
    }
    kill_process(id, Signal::KILL).ok();
    let said = ended.recv_timeout(LAST_WORDS).ok().and_then(Result::ok).map(|output| said(&output));
    bail!("{program} did not finish in {limit:?}, and was stopped. {}", said.unwrap_or_default())
}

fn said(output: &Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    let lines = errors.lines().filter(|line| !NOISE.iter().any(|it| line.contains(it)));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

pub(super) fn check(program: &str, output: Output) -> HostResult<String> {
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, said(&output));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Asked about all devices, `dmsetup` fails if one goes meanwhile, and still lists the others.
pub(super) fn dmsetup_listing(arguments: Arguments) -> HostResult<String> {
    let output = output("dmsetup", arguments)?;
    if output.stdout.is_empty() { check("dmsetup", output) } else { Ok(String::from_utf8_lossy(&output.stdout).into()) }
}

pub(super) fn run(program: &str, arguments: Arguments) -> HostResult<()> {
    check(program, output(program, arguments)?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_hangs_is_stopped_and_one_that_fails_is_quoted() {
        let hang = output_with("sh", &[&"-c", &"exec sleep 600"], &[], Some(Duration::from_secs(1)));
        assert!(hang.unwrap_err().to_string().starts_with("sh did not finish in 1s, and was stopped."));
        let failed = output_with("sh", &[&"-c", &"cat >&2; exit 3"], b"no\n  room", None).unwrap();
        assert_eq!(check("sh", failed).unwrap_err().to_string(), "sh failed (exit status: 3): no room");
    }
}
