//! fio's arguments and results.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::report::{Report, Target, median};

const PATTERNS: [(&str, &str); 4] = [("randread", "4k"), ("randwrite", "4k"), ("read", "1m"), ("write", "1m")];
const ROUNDS: usize = 3;
const COMMON: [&str; 6] =
    ["fio", "--output-format=json", "--direct=1", "--ioengine=libaio", "--iodepth=16", "--size=128m"];

fn job(path: &str, (mode, size): (&str, &str)) -> [String; 5] {
    [
        format!("--name={mode}"),
        format!("--filename={path}"),
        format!("--rw={mode}"),
        format!("--bs={size}"),
        "--stonewall".into(),
    ]
}

/// Runs the jobs one after another, and returns the bytes a second of each.
async fn rates(
    run: &impl AsyncFn(&[&str]) -> Result<String>,
    options: &[&str],
    jobs: &[[String; 5]],
) -> Result<Vec<f64>> {
    let jobs: Vec<&str> = jobs.iter().flatten().map(String::as_str).collect();
    let said: Value = serde_json::from_str(&run(&[&COMMON, options, &jobs].concat()).await?)?;
    let rate = |job: &Value| Some(job["read"]["bw_bytes"].as_f64()? + job["write"]["bw_bytes"].as_f64()?);
    said["jobs"].as_array().and_then(|jobs| jobs.iter().map(rate).collect()).context("fio gave no rates")
}

/// The bytes a second of one pattern, after the first burst that a limit allows.
pub async fn steady_rate(
    run: impl AsyncFn(&[&str]) -> Result<String>,
    path: &str,
    pattern: (&str, &str),
) -> Result<f64> {
    Ok(rates(&run, &["--time_based", "--ramp_time=2", "--runtime=8"], &[job(path, pattern)]).await?[0])
}

/// Adds the worst ratio of medians over the patterns. The two sides take turns.
pub async fn compare(
    report: &mut Report,
    (name, at_least): (&'static str, f64),
    run: impl AsyncFn(&[&str]) -> Result<String>,
    paths: [&str; 2],
) -> Result<()> {
    // Reading what was never written costs nothing.
    rates(&run, &[], &paths.map(|path| job(path, ("write", "1m")))).await?;
    let (mut worst, mut details) = (f64::MAX, Vec::new());
    for pattern in PATTERNS {
        let jobs: Vec<_> = paths.iter().cycle().take(2 * ROUNDS).map(|path| job(path, pattern)).collect();
        let all = rates(&run, &["--time_based", "--runtime=2"], &jobs).await?;
        let [ours, raw] = [0, 1].map(|side| all.iter().skip(side).step_by(2).copied().collect::<Vec<_>>());
        let ratio = median(&ours) / median(&raw);
        worst = worst.min(ratio);
        details.push(format!("{} {ratio:.2}", pattern.0));
        report.samples(&format!("{name}_{}", pattern.0), json!({"keelstone": ours, "raw": raw}));
    }
    report.figure(name, worst, Some(Target::AtLeast(at_least)), details.join(", "));
    Ok(())
}
