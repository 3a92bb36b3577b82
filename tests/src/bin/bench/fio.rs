//! fio's arguments and results.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::report::{Report, Target, bounds_of_median, median};

const PATTERNS: &[(&str, &str)] = &[READS[0], WRITES[0], READS[1], WRITES[1]];
pub const READS: &[(&str, &str)] = &[("randread", "4k"), ("read", "1m")];
pub const WRITES: &[(&str, &str)] = &[("randwrite", "4k"), ("write", "1m")];
/// A shared machine changes its speed within seconds, so the sides take many short turns.
const ROUNDS: usize = 40;
const COMMON: [&str; 6] =
    ["fio", "--output-format=json", "--direct=1", "--ioengine=libaio", "--iodepth=16", "--size=128m"];

fn job((path, offset): (&str, u64), (mode, size): (&str, &str)) -> [String; 6] {
    [
        format!("--name={mode}"),
        format!("--filename={path}"),
        format!("--offset={offset}"),
        format!("--rw={mode}"),
        format!("--bs={size}"),
        "--stonewall".into(),
    ]
}

/// Runs the jobs one after another, and returns the bytes a second of each.
async fn rates(
    run: &impl AsyncFn(&[&str]) -> Result<String>,
    options: &[&str],
    jobs: &[[String; 6]],
) -> Result<Vec<f64>> {
    let jobs: Vec<&str> = jobs.iter().flatten().map(String::as_str).collect();
    let said: Value = serde_json::from_str(&run(&[&COMMON, options, &jobs].concat()).await?)?;
    let rate = |job: &Value| Some(job["read"]["bw_bytes"].as_f64()? + job["write"]["bw_bytes"].as_f64()?);
    said["jobs"].as_array().and_then(|jobs| jobs.iter().map(rate).collect()).context("fio gave no rates")
}

/// Each time that fio closes a device, udev and then the agent would probe it, during the next turn.
async fn without_udev<T>(
    run: &impl AsyncFn(&[&str]) -> Result<String>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    run(&["udevadm", "settle"]).await?;
    run(&["udevadm", "control", "--stop-exec-queue"]).await?;
    let outcome = work.await;
    run(&["udevadm", "control", "--start-exec-queue"]).await.and(outcome)
}

/// The bytes a second of one pattern, after the first burst that a limit allows.
pub async fn steady_rate(
    run: impl AsyncFn(&[&str]) -> Result<String>,
    path: &str,
    pattern: (&str, &str),
) -> Result<f64> {
    Ok(rates(&run, &["--time_based", "--ramp_time=2", "--runtime=8"], &[job((path, 0), pattern)]).await?[0])
}

/// Adds the worst over the patterns of the median ratio of two turns in a row. Each side is a path and an offset.
pub async fn compare(
    report: &mut Report,
    (name, at_least): (&'static str, f64),
    run: impl AsyncFn(&[&str]) -> Result<String>,
    sides: [(&str, u64); 2],
) -> Result<()> {
    compare_in(PATTERNS, report, (name, Some(at_least)), run, sides).await
}

pub async fn compare_in(
    patterns: &[(&str, &str)],
    report: &mut Report,
    (name, at_least): (&'static str, Option<f64>),
    run: impl AsyncFn(&[&str]) -> Result<String>,
    sides: [(&str, u64); 2],
) -> Result<()> {
    // Reading what was never written costs nothing.
    rates(&run, &[], &sides.map(|side| job(side, ("write", "1m")))).await?;
    let (mut worst, mut details) = (f64::MAX, Vec::new());
    for &pattern in patterns {
        // Each goes first as often as the other.
        let turns: Vec<usize> = [0, 1, 1, 0].into_iter().cycle().take(2 * ROUNDS).collect();
        let jobs: Vec<_> = turns.iter().map(|&side| job(sides[side], pattern)).collect();
        let all = without_udev(&run, rates(&run, &["--thread", "--time_based", "--runtime=250ms"], &jobs)).await?;
        let of = |side| turns.iter().zip(&all).filter(|(it, _)| **it == side).map(|(_, rate)| *rate).collect();
        let [ours, raw]: [Vec<f64>; 2] = [0, 1].map(of);
        let ratios: Vec<f64> = ours.iter().zip(&raw).map(|(ours, raw)| ours / raw).collect();
        let (ratio, [low, high]) = (median(&ratios), bounds_of_median(&ratios));
        worst = worst.min(ratio);
        details.push(format!("{} {ratio:.2} ({low:.2} to {high:.2})", pattern.0));
        report.samples(&format!("{name}_{}", pattern.0), json!({"keelstone": ours, "raw": raw}));
    }
    report.figure(name, worst, at_least.map(Target::AtLeast), details.join(", "));
    Ok(())
}
