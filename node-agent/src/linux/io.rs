//! The kernel's I/O counters, which are there for raw block volumes too. Reading them never waits for the device.

use std::path::Path;
use std::time::Duration;

use keelstone_model::Bytes;

use super::devices::{SECTOR, attribute};

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub operations: u64,
    pub bytes: Bytes,
    pub time: Duration,
}

/// Reads, then writes.
pub fn traffic(device: &Path) -> Option<[Traffic; 2]> {
    let line = attribute(&Path::new("/sys/class/block").join(device.file_name()?), "stat")?;
    let fields: Vec<u64> = line.split_whitespace().map_while(|field| field.parse().ok()).collect();
    let from = |first: usize| {
        let &[operations, _merged, sectors, milliseconds] = fields.get(first..)?.first_chunk()?;
        let (bytes, time) = (Bytes(sectors.saturating_mul(SECTOR)), Duration::from_millis(milliseconds));
        Some(Traffic { operations, bytes, time })
    };
    Some([from(0)?, from(4)?])
}
