//! `make bench ONLY=scale`: the real controller, NATS and API server with many agents, first at a tenth of the size.

mod controller;
mod estate;
mod moves;
mod swarm;
mod trials;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use estate::{Estate, VOLUMES_PER_NODE};
use keelstone_tests::{Cluster, PATIENCE, eventually};
use serde::Serialize;
use serde_json::json;
use trials::Provisioning;

use crate::report::{Report, Target::AtMost, Timings, median};

/// The default of `--usage-writes-per-second`.
const USAGE_BUDGET: f64 = 20.0;

/// What was measured at one size. Times are in milliseconds.
#[derive(Debug, Default, Serialize)]
struct Sample {
    nodes: usize,
    provisioning: Provisioning,
    /// Of the controller's seconds while growing, those that idling for as long would have taken.
    standing_cpu: f64,
    list: f64,
    takeover: f64,
    bus_restart: f64,
    idle_writes: usize,
    usage_writes_per_second: f64,
    usage_volumes_written: usize,
    usage_starved: usize,
    peak_rss_mib: f64,
    /// The controller's seconds, by what it was doing.
    cpu: BTreeMap<&'static str, f64>,
}

pub async fn run(nodes: usize) -> Result<Report> {
    let cluster = Cluster::of_guests().await?;
    let mut estate = Estate::new(&cluster).await?;
    estate.add_nodes(3).await?;
    let empty = Sample { provisioning: estate.provisioning().await?, ..Sample::default() };
    let tenth = measure(&mut estate, nodes / 10, &empty).await?;
    let whole = measure(&mut estate, nodes, &tenth).await?;
    let mut report = compare(&empty, &tenth, &whole)?;
    eprintln!("{report}");
    phase("moves", estate.moves(&mut report)).await?;

    let [offline, failed] = controller::verdicts().await?;
    report.figure("false_failovers", failed as f64, Some(AtMost(0.0)), "nodes that were called failed".into());
    report.figure("false_offline", offline as f64, Some(AtMost(0.0)), "nodes that were called offline".into());
    estate.swarm.members[0].power_off();
    eventually("a true failure to be counted", PATIENCE, async || {
        let [now_offline, now_failed] = controller::verdicts().await?;
        ensure!(now_offline > offline && now_failed > failed, "it is not");
        Ok(())
    })
    .await?;
    report.samples("sizes", json!([empty, tenth, whole]));
    Ok(report)
}

/// Returns the controller's seconds of CPU too.
async fn phase<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
    let (start, before) = (Instant::now(), controller::cpu_seconds().await?);
    let result = work.await.with_context(|| name.to_owned())?;
    let (cpu, rss) = (controller::cpu_seconds().await? - before, controller::peak_rss_mib().await?);
    eprintln!("{name}: {:.0?}; the controller took {cpu:.1} s and at most {rss:.0} MiB", start.elapsed());
    Ok((result, cpu))
}

async fn measure(estate: &mut Estate<'_>, nodes: usize, smaller: &Sample) -> Result<Sample> {
    let volumes = nodes * VOLUMES_PER_NODE;
    eprintln!("Growing to {nodes} nodes and {volumes} volumes");
    let grow = async {
        estate.add_nodes(nodes).await?;
        estate.fill().await?;
        estate.settle().await
    };
    let start = Instant::now();
    let growing = phase("growing", grow).await?.1 + smaller.cpu.get("growing").unwrap_or(&0.0);
    let (minutes, provisioning) = (start.elapsed().as_secs_f64() / 60.0, estate.provisioning().await?);
    estate.settle().await?;

    let (mut lists, mut takeovers, mut takeover_cpu, mut peak) = (Vec::new(), Vec::new(), Vec::new(), 0.0_f64);
    for _ in 0..3 {
        peak = peak.max(controller::peak_rss_mib().await?);
        lists.push(estate.list().await?);
        takeovers.push(estate.takeover().await?);
        takeover_cpu.push(controller::cpu_seconds().await?);
    }
    eprintln!("takeovers: {takeovers:.0?} ms, with {takeover_cpu:.1?} s of CPU; lists: {lists:.0?} ms");
    estate.settle().await?;
    let (idle_writes, idle) = phase("idle", estate.idle_writes()).await?;
    let (bus_restart, _) = phase("bus restart", estate.bus_restart()).await?;
    // Long enough for each volume's turn at the smaller default size.
    let period = Duration::from_secs(if nodes < 100 { 30 } else { 110 });
    estate.settle().await?;
    let (usage, changing) = phase("changing usage", estate.changing_usage(period)).await?;
    Ok(Sample {
        nodes,
        provisioning,
        standing_cpu: idle * minutes + smaller.standing_cpu,
        list: median(&lists),
        takeover: median(&takeovers),
        bus_restart,
        idle_writes,
        usage_writes_per_second: usage.per_second,
        usage_volumes_written: usage.volumes_written,
        usage_starved: usage.starved,
        peak_rss_mib: peak.max(controller::peak_rss_mib().await?),
        cpu: [("growing", growing), ("takeover", median(&takeover_cpu)), ("idle", idle), ("usage", changing)].into(),
    })
}

fn compare(empty: &Sample, tenth: &Sample, whole: &Sample) -> Result<Report> {
    let mut report = Report::default();
    let timings = |of: fn(&Provisioning) -> &Vec<f64>| Timings {
        floor: of(&empty.provisioning).clone(),
        keelstone: of(&whole.provisioning).clone(),
    };
    let [bare, loaded] = [empty, whole].map(|it| median(&it.provisioning.claim_stored));
    report.figure("claim_stored_vs_empty", loaded / bare, None, format!("{loaded:.1} ms against {bare:.1} ms"));
    let [less, more] = [tenth, whole].map(|it| it.cpu.get("growing").unwrap_or(&0.0) - it.standing_cpu);
    report.figure("growing_cpu_above_idle_10x", more / less, None, format!("{more:.1} s against {less:.1} s"));
    report.ratio("provision_vs_empty", &timings(|it| &it.scheduled), 1.5);
    report.ratio("provision_vs_empty_without_pod", &timings(|it| &it.immediate), 1.5);
    let mut figure = |name, value, most, detail| report.figure(name, value, Some(AtMost(most)), detail);
    for (name, time, most) in
        [("takeover_vs_list", whole.takeover, 3.0), ("bus_restart_vs_list", whole.bus_restart, 5.0)]
    {
        figure(name, time / whole.list, most, format!("{time:.0} ms against {:.0} ms", whole.list));
    }
    let (rss, less) = (whole.peak_rss_mib, tenth.peak_rss_mib);
    figure("controller_rss_mib", rss, 500.0, format!("with {} nodes", whole.nodes));
    figure("rss_10x", rss / less, 11.0, format!("against {less:.0} MiB"));
    let cpu = || whole.cpu.iter().zip(tenth.cpu.values());
    let worst = cpu().map(|((_, more), less)| more / less).reduce(f64::max).context("no CPU was measured")?;
    let each: Vec<_> = cpu().map(|((what, more), less)| format!("{what} {more:.1} s against {less:.2}")).collect();
    figure("cpu_10x", worst, 11.0, format!("the worst of: {}", each.join(", ")));
    figure("idle_writes_per_minute", whole.idle_writes.max(tenth.idle_writes) as f64, 0.0, "at either size".into());
    let rate = whole.usage_writes_per_second.max(tenth.usage_writes_per_second);
    figure("usage_writes_per_second", rate, USAGE_BUDGET, "at either size".into());
    let detail = format!("{} and {} had a turn", tenth.usage_volumes_written, whole.usage_volumes_written);
    figure("usage_starved", (tenth.usage_starved + whole.usage_starved) as f64, 0.0, detail);
    Ok(report)
}
