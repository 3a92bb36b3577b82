//! LVM pools, through the `lvm` program. It is shown only the devices of the pool's setup.

mod adopt;
mod chores;
mod moves;
mod report;
mod tags;
mod volumes;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::command::{self, Arguments, TIMEOUT};
use super::devices;
use super::mapper::Mapper;
use crate::host::{Attached, HostResult, OpenMode};
use crate::pools::{Group, PoolSetup};

/// The root filesystem is read-only, and no daemon of LVM's runs beside the agent.
/// Debian's LVM lets `thin_check` mend nothing, so blocks leaked by a power cut in a discard would keep a pool shut.
const CONFIG: &str = "backup{backup=0 archive=0} devices{hints=\"none\" obtain_device_list_from_udev=0} \
    activation{monitoring=0 udev_sync=0 udev_rules=0} \
    global{use_lvmpolld=0 notify_dbus=0 thin_check_options=[\"-q\",\"--clear-needs-check-flag\"]}";
/// Changes take turns so that each allocates on current figures. LVM's own lock keeps them safe, so a queue that
/// has stood still for this long is passed.
const LONGEST_TURN: Duration = Duration::from_secs(10);

/// What was last read of one class's groups. Reading them costs as much as changing them.
#[derive(Default)]
pub(super) struct Memory {
    turn: Mutex<()>,
    turns_taken: AtomicU64,
    /// Shared by the commands that are running, any of which may have devices suspended on purpose.
    running: RwLock<()>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Rises with each change, so that a reading that overlaps one is not kept.
    changes: u64,
    groups: Option<(PoolSetup, Arc<Vec<Group>>)>,
    /// Until then a survey need not read them again.
    fresh_until: Option<Instant>,
    /// No command has failed since devices were last checked for having been left suspended.
    is_settled: bool,
    /// The logical volumes that a drain could not read, each with the time at which it tries again.
    unreadable: HashMap<String, Instant>,
}

pub(super) struct LvmPool<'a> {
    pub setup: &'a PoolSetup,
    pub memory: &'a Memory,
    pub mapper: &'a Mapper,
}

impl LvmPool<'_> {
    fn lvm(&self, command: &str, arguments: Arguments, limit: Option<Duration>) -> HostResult<String> {
        let devices: Vec<String> = self.setup.devices().map(ToString::to_string).collect();
        // With an empty list it would look at every device.
        anyhow::ensure!(!devices.is_empty(), "the {} pool has no disk", self.setup.class);
        let first: [&dyn AsRef<OsStr>; 5] = [&command, &"--devices", &devices.join(","), &"--config", &CONFIG];
        let _running = self.memory.running.read();
        let output = command::output_with("lvm", &[&first, arguments].concat(), &[], limit);
        command::check(command, output.map_err(|error| error.context(command.to_owned()))?)
    }

    fn groups(&self) -> HostResult<Arc<Vec<Group>>> {
        let changes = match &*self.memory.seen.lock() {
            Seen { groups: Some((setup, groups)), .. } if setup == self.setup => return Ok(groups.clone()),
            seen => seen.changes,
        };
        let groups = Arc::new(self.read()?);
        let mut seen = self.memory.seen.lock();
        if seen.changes == changes {
            seen.groups = Some((self.setup.clone(), groups.clone()));
        }
        Ok(groups)
    }

    fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let Memory { turn, turns_taken, .. } = self.memory;
        loop {
            let before = turns_taken.load(Ordering::Relaxed);
            if let Some(guard) = turn.try_lock_for(LONGEST_TURN) {
                turns_taken.fetch_add(1, Ordering::Relaxed);
                return Some(guard);
            }
            if turns_taken.load(Ordering::Relaxed) == before {
                return None;
            }
        }
    }

    fn forget(&self) {
        let mut seen = self.memory.seen.lock();
        (seen.groups, seen.changes) = (None, seen.changes + 1);
    }

    /// Runs a command that changes a group, which is then read again when it is next needed.
    fn change(&self, command: &str, arguments: Arguments) -> HostResult<()> {
        self.change_as(command, arguments, |_| false)
    }

    /// Spares that reading if `edit` can make what is remembered say what the command has done.
    fn change_as(
        &self,
        command: &str,
        arguments: Arguments,
        edit: impl FnOnce(&mut Vec<Group>) -> bool,
    ) -> HostResult<()> {
        let before = self.memory.seen.lock().groups.clone();
        let result = self.lvm(command, arguments, TIMEOUT.get().copied()).and_then(|_| self.flush_disks());
        let mut seen = self.memory.seen.lock();
        let is_same = seen.groups.as_ref().zip(before).is_some_and(|(now, before)| Arc::ptr_eq(&now.1, &before.1));
        let remembered = seen.groups.as_mut().filter(|_| is_same && result.is_ok());
        if !remembered.is_some_and(|(_, groups)| edit(Arc::make_mut(groups))) {
            seen.groups = None;
        }
        seen.changes += 1;
        seen.is_settled &= result.is_ok();
        result
    }

    /// LVM writes past the page cache, but never flushes the disks' own. A disk that has gone cannot be opened.
    fn flush_disks(&self) -> HostResult<()> {
        for device in self.setup.writable_devices() {
            if let Ok(disk) = devices::open(device, OpenMode::Read) {
                disk.sync_data().with_context(|| format!("cannot flush {device}"))?;
            }
        }
        Ok(())
    }

    /// `None` while the logical volume is not active.
    fn device_of(&self, group: &Group, volume: &str) -> HostResult<Option<Attached>> {
        self.mapper.find(&mapped_name(group, volume))
    }
}

fn mapped_name(group: &Group, volume: &str) -> String {
    format!("{}-{}", group.name.replace('-', "--"), volume.replace('-', "--"))
}

fn path_of(group: &Group, volume: &str) -> String {
    format!("{}/{volume}", group.name)
}

/// `arguments`, then the physical volumes to allocate on.
fn onto<'a>(arguments: Arguments<'a>, disks: &'a [PathBuf]) -> Vec<&'a dyn AsRef<OsStr>> {
    arguments.iter().copied().chain(disks.iter().map(|disk| disk as _)).collect()
}
