//! `make bench ONLY=planner`: how the cost of a placement grows with the nodes, and with the volumes already placed.

mod cluster;

use std::fs;
use std::path::Path;
use std::time::Instant;

use cluster::{Cluster, VOLUMES_PER_BATCH};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Odd, so that the median is a sample.
const ROUNDS: usize = 101;
const BATCHES_PER_ROUND: usize = 3;
/// Nodes and volumes. The middle one differs from each of the others in one of the two.
const SIZES: [(usize, usize); 3] = [(500, 10_000), (5000, 10_000), (5000, 100_000)];

fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).ok_or("there is no VmHWM")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// How long this thread has waited for a core, in microseconds.
fn waited() -> Result<f64> {
    let figures = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(figures.split(' ').nth(1).ok_or("schedstat has no waiting time")?.parse::<f64>()? / 1e3)
}

/// Microseconds for each placement.
fn sample(cluster: &mut Cluster) -> Result<f64> {
    let batches = (0..BATCHES_PER_ROUND).map(|_| cluster.next_batch()).collect::<Result<Vec<_>>>()?;
    // On a busy machine, a long sample is interrupted more often than a short one, so the waits are left out.
    let (start, before) = (Instant::now(), waited()?);
    let units = batches.iter().map(|batch| cluster.place(batch)).collect::<Result<Vec<_>>>()?;
    let (after, elapsed) = (waited()?, start.elapsed().as_secs_f64() * 1e6);
    cluster.forget(&units.concat());
    Ok((elapsed - (after - before)) / (BATCHES_PER_ROUND * VOLUMES_PER_BATCH) as f64)
}

fn median(mut samples: Vec<f64>) -> f64 {
    *samples.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

fn main() -> Result<()> {
    let mut sides = Vec::new();
    for (nodes, volumes) in SIZES {
        eprintln!("Placing {volumes} volumes on {nodes} nodes");
        sides.push((Cluster::new(nodes)?.fill(volumes)?, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (cluster, samples) in &mut sides {
            samples.push(sample(cluster)?);
        }
    }
    let [small, wide, full] = [0, 1, 2].map(|side| median(sides[side].1.clone()));
    let figures = [
        ("cost_10x_nodes", wide / small, Some(12.0), format!("{wide:.0} us against {small:.0} us")),
        ("cost_10x_volumes", full / wide, Some(1.5), format!("{full:.0} us against {wide:.0} us")),
        ("rss_mib", peak_mib()?, Some(300.0), "the peak, with all three clusters".into()),
        ("placements_per_second", 1e6 / full, None, "5,000 nodes, 100,000 volumes".into()),
        ("placements_per_second_500_nodes", 1e6 / small, None, "500 nodes, 10,000 volumes".into()),
    ];
    println!("| {:31} | {:>8} | {:19} | From", "Figure", "Value", "Target");
    for (name, value, at_most, from) in &figures {
        let target = at_most.map(|most| format!("at most {most}: {}", if *value > most { "MISSED" } else { "met" }));
        println!("| {name:31} | {value:8.2} | {:19} | {from}", target.unwrap_or_default());
    }

    let figures: Value = figures.iter().map(|(name, value, ..)| (*name, *value)).collect();
    let name = |(nodes, volumes)| format!("{nodes}_nodes_{volumes}_volumes_us");
    let samples: Value = SIZES.into_iter().map(name).zip(sides.into_iter().map(|(_, samples)| samples)).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/bench");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("planner.json"), format!("{:#}\n", json!({"figures": figures, "samples": samples})))?;
    println!("Wrote {}", folder.join("planner.json").display());
    Ok(())
}
