//! The summary as a screen of text, whose length does not grow with the cluster.

use std::fmt::{self, Display, Formatter};

use super::problems::Problem;
use super::summary::{Counts, Node, Summary};
use crate::terminal::{plain, table};

/// Of one kind and reason.
const MOST_ALIKE: usize = 3;
const MOST_NODES: usize = 12;

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write_problems(out, &self.problems)?;
        let leader = self.leader.as_ref().map_or("none".into(), |leader| {
            let expired = if leader.fresh { "" } else { " (expired)" };
            format!("{}, renewed {} s ago{expired}", plain(&leader.name), leader.renewed_seconds_ago)
        });
        writeln!(out, "\nLeader:   {leader}")?;
        writeln!(out, "Volumes:  {}", tally(&self.volumes))?;
        writeln!(out, "Disks:    {}", tally(&self.disks))?;
        let unknown: usize = self.nodes.iter().map(|node| node.unknown_volumes).sum();
        if unknown > 0 {
            writeln!(
                out,
                "Unknown:  {unknown} kept without an object; see unknownVolumes in `kubectl get lsn -o yaml`"
            )?;
        }
        write_nodes(out, &self.nodes)
    }
}

fn write_problems(out: &mut Formatter<'_>, problems: &[Problem]) -> fmt::Result {
    match problems.len() {
        0 => writeln!(out, "No problems.")?,
        1 => writeln!(out, "1 problem:")?,
        count => writeln!(out, "{count} problems:")?,
    }
    for alike in problems.chunk_by(|a, b| (a.kind, &a.reason) == (b.kind, &b.reason)) {
        for Problem { kind, name, claim, reason, message } in alike.iter().take(MOST_ALIKE) {
            let claim = if claim.is_empty() || claim == name { String::new() } else { format!(" (claim {claim})") };
            let subject = format!("{kind} {name}{claim}");
            writeln!(out, "  {}", plain(&format!("{reason}: {}: {message}", subject.trim_end())))?;
        }
        if let Some(next) = alike.get(MOST_ALIKE) {
            writeln!(out, "  {}: and {} more; -o json lists all", plain(&next.reason), alike.len() - MOST_ALIKE)?;
        }
    }
    Ok(())
}

fn tally(counts: &Counts) -> String {
    let parts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {}", plain(name))).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}

fn write_nodes(out: &mut Formatter<'_>, nodes: &[Node]) -> fmt::Result {
    if nodes.is_empty() {
        return Ok(());
    }
    // Where not all fit, those that need attention stay: the ones that are not Ready, then the fullest.
    let mut shown: Vec<&Node> = nodes.iter().collect();
    let least_free = |node: &Node| node.pools.iter().map(|pool| pool.free_bytes.0).min().unwrap_or(u64::MAX);
    shown.sort_by_key(|node| (node.state == "Ready", least_free(node)));
    shown.truncate(MOST_NODES);
    shown.sort_by_key(|node| &node.name);

    let mut table = table(&["NODE", "STATE", "DISKS", "POOL", "SIZE", "FREE", "VOLUMES"]);
    for node in shown {
        let mut head = [plain(&node.name), node.state.clone(), node.disks.to_string()];
        if node.pools.is_empty() {
            table.add_row(head.iter().map(String::as_str).chain(["none"]));
        }
        for pool in &node.pools {
            let sizes = [pool.capacity_bytes, pool.free_bytes].map(|size| size.to_string());
            let cells = std::mem::take(&mut head).into_iter().chain([plain(&pool.name)]).chain(sizes);
            table.add_row(cells.chain([pool.volumes.to_string()]));
        }
    }
    writeln!(out, "\n{}", table.trim_fmt())?;
    if nodes.len() > MOST_NODES {
        writeln!(out, "and {} more; -o json lists all", nodes.len() - MOST_NODES)?;
    }
    Ok(())
}
