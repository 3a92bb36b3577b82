//! Moving extents off a disk. `pvmove` counts what it could not read as copied, so they are read first.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{LvmPool, onto, path_of};
use crate::host::HostResult;
use crate::linux::command::{Arguments, TIMEOUT};
use crate::page_cache::drop_cache;
use crate::pools::{Group, Move};

/// Each failed read wears a dying disk, and stalls its other volumes.
const SPARED_FOR: Duration = Duration::from_mins(10);
/// After this many extents the page cache is emptied.
const STRETCH: u64 = 16;

impl LvmPool<'_> {
    pub(super) fn move_extents(&self, group: &Group, Move { from, what }: &Move) -> HostResult<()> {
        self.memory.seen.lock().fresh_until = None;
        let result = match what {
            Some((volume, _)) if !self.is_readable(group, volume, from)? => {
                self.memory.seen.lock().unreadable.insert(path_of(group, volume), Instant::now() + SPARED_FOR);
                return Ok(());
            }
            Some((volume, to)) => {
                self.lvm("pvmove", &onto(&[&"--interval=+1", &"--name", &path_of(group, volume), from], to), None)
            }
            None => self.lvm("pvmove", &[&"--interval=+1", from], None),
        };
        self.forget();
        self.memory.seen.lock().is_settled &= result.is_ok();
        result.and_then(|_| self.flush_disks())
    }

    pub(super) fn add_unreadable(&self, group: &mut Group) {
        let unreadable = &mut self.memory.seen.lock().unreadable;
        unreadable.retain(|_, until| *until > Instant::now());
        let names = unreadable.keys().filter_map(|path| path.strip_prefix(&group.name)?.strip_prefix('/'));
        group.unreadable = names.map(Into::into).collect();
    }

    fn is_readable(&self, group: &Group, volume: &str, disk: &Path) -> HostResult<bool> {
        let columns = "--options=pe_start,pvseg_start,pvseg_size,lv_name";
        let arguments: Arguments = &[&"--segments", &"--noheadings", &"--units=b", &"--nosuffix", &columns, &disk];
        let segments = self.lvm("pvs", arguments, TIMEOUT.get().copied())?;
        let (file, mut buffer) = (File::open(disk)?, vec![0; usize::try_from(group.extent.0)?]);
        let mut extents_read = 0;
        for segment in segments.lines() {
            let [start, first, count, name] = segment.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            // A thin pool's extents belong to two hidden volumes, which are named after it.
            let count: u64 = if name.trim_start_matches('[').starts_with(volume) { count.parse()? } else { 0 };
            let (start, first): (u64, u64) = (start.parse()?, first.parse()?);
            for offset in (first..first + count).map(|extent| start + extent * group.extent.0) {
                if extents_read % STRETCH == 0 {
                    drop_cache(&file)?;
                }
                if let Err(error) = file.read_exact_at(&mut buffer, offset) {
                    tracing::warn!(
                        "{volume} cannot be read in the extent at byte {offset} of {}: {error}",
                        disk.display()
                    );
                    return Ok(false);
                }
                extents_read += 1;
            }
        }
        anyhow::ensure!(extents_read > 0, "{volume} is no longer on {}", disk.display());
        Ok(true)
    }
}
