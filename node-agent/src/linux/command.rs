//! Running the storage tools. Arguments are passed as they are, never through a shell.

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};

use crate::host::HostResult;

const PROGRAMS: [&str; 7] = ["blkid", "blockdev", "losetup", "mkfs.ext4", "mkfs.xfs", "mount", "partx"];

pub(super) fn missing() -> impl Iterator<Item = &'static str> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    PROGRAMS
        .into_iter()
        .filter(move |program| !std::env::split_paths(&path).any(|folder| folder.join(program).exists()))
}

pub(super) fn output(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> HostResult<Output> {
    // Only as part of a traced operation: timed scans would each start a trace.
    let is_traced = !tracing::Span::current().is_none();
    let _span = is_traced.then(|| tracing::info_span!("command", otel.name = program).entered());
    let mut command = Command::new(program);
    command.args(arguments.iter().map(AsRef::as_ref)).env("LC_ALL", "C").stdin(Stdio::null());
    command.output().with_context(|| format!("cannot run {program}; is it installed beside the agent?"))
}

pub(super) fn check(program: &str, output: Output) -> HostResult<String> {
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(output.status.success(), "{program} failed ({}): {said}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> HostResult<()> {
    check(program, output(program, arguments)?).map(drop)
}
