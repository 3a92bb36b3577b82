//! The seeded simulation. The `simulate` program runs more seeds.

use std::collections::BTreeSet;

use anyhow::Result;
use keelstone_tests::sim::{Tally, run_all, run_mirrored, run_plain};

#[test]
fn it_converges_never_overcommits_and_never_destroys_or_recreates_data_without_an_order() -> Result<()> {
    let reached = [
        "agent start",
        "controller crash",
        "data destroyed",
        "data found again",
        "deposed leader",
        "first mount",
        "lost ledger",
        "reboot",
        "rebuilt node",
        "relocation",
        "set deleted",
        "set is ready",
        "stale message",
    ];
    run_seeds(run_plain, 12, &reached)
}

#[test]
fn repl_1_mirrored_volumes_lose_no_acknowledged_write_and_never_have_two_writers() -> Result<()> {
    let reached = [
        "conversion",
        "controller crash",
        "deposed leader",
        "failed write",
        "failing disk",
        "failover",
        "held write",
        "lost ledger",
        "partition",
        "power cut",
        "rebuilt node",
        "sync",
    ];
    run_seeds(run_mirrored, 6, &reached)
}

fn run_seeds(run: fn(u64) -> Result<Tally>, at_least: u64, reached: &[&str]) -> Result<()> {
    // Any change of the code changes each seed's story, so seeds are added until the rare things have happened too.
    let mut met = BTreeSet::new();
    for seed in 0..100 {
        met.extend(run(seed)?.into_keys().filter(|what| reached.contains(what)));
        if seed + 1 >= at_least && met.len() == reached.len() {
            break;
        }
    }
    assert_eq!(met, reached.iter().copied().collect(), "the seeds do not reach everything");
    Ok(())
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for run in [run_plain, run_mirrored] {
        assert_eq!(run_all(7..8, run).0, run_all(7..8, run).0);
    }
}
