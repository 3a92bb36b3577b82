//! Naming disks. A claimed one has its name written on it; any other is named after its hardware.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use keelstone_model::{DiskReport, DiskState, DiskUse, Hardware, Health, NodeName, plain_wwn, short_hash};

use super::Finding;
use crate::host::{Device, DiskDevice};
use crate::labels::{DiskLabel, Tenancy};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspected {
    pub listed: DiskDevice,
    pub finding: Finding,
    /// Its partition is mounted or mapped, so of several paths to the disk this is the one to keep using.
    pub mounted: bool,
    pub physical_volumes: Vec<Device>,
    pub health: Option<Health>,
}

impl Inspected {
    pub fn unreadable(listed: DiskDevice, why: impl std::fmt::Display) -> Self {
        let finding = Finding::unusable("Unreadable", why);
        Self { listed, finding, mounted: false, physical_volumes: Vec::new(), health: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedDisk {
    pub name: String,
    pub listed: DiskDevice,
    pub finding: Finding,
    pub physical_volumes: Vec<Device>,
    pub health: Option<Health>,
}

/// The most stable thing that the disk says about itself, and its size.
fn key(hardware: &Hardware) -> String {
    let texts = [hardware.serial.clone(), plain_wwn(&hardware.wwn), hardware.location.clone()];
    format!("{}/{}", texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default(), hardware.size.0)
}

pub(super) fn is_same_identity(a: &Hardware, b: &Hardware) -> bool {
    (key(a), plain_wwn(&a.wwn), &a.location) == (key(b), plain_wwn(&b.wwn), &b.location)
}

/// Two devices are one disk only if serial and WWN both say so: either alone may be a placeholder.
fn are_paths_to_one_disk(a: &Inspected, b: &Inspected) -> bool {
    let same_content = match (&a.finding, &b.finding) {
        (Finding::Ours(a), Finding::Ours(b)) => a.id == b.id,
        (a, b) => a == b,
    };
    let (a, b) = (&a.listed.hardware, &b.listed.hardware);
    let same_make =
        !a.serial.is_empty() && !a.wwn.is_empty() && (key(a), plain_wwn(&a.wwn)) == (key(b), plain_wwn(&b.wwn));
    same_content && (same_make || (!a.location.is_empty() && is_same_identity(a, b)))
}

/// Gives each disk one name. `before` is the last result; `claimed` has the names of all disks ever labelled here.
pub fn name_disks(
    node: &NodeName,
    mut devices: Vec<&Inspected>,
    before: &[NamedDisk],
    claimed: &BTreeSet<&str>,
) -> Vec<NamedDisk> {
    let was_chosen = |disk: &Inspected| before.iter().any(|named| named.listed.device == disk.listed.device);
    devices.sort_by_key(|disk| (Reverse((disk.mounted, was_chosen(disk))), &disk.listed.hardware.location));
    let mut disks: Vec<&Inspected> = Vec::new();
    for device in devices {
        if !disks.iter().any(|disk| are_paths_to_one_disk(disk, device)) {
            disks.push(device);
        }
    }

    let mut named: Vec<NamedDisk> = Vec::new();
    disks.sort_by_key(|disk| !matches!(disk.finding, Finding::Ours(_)));
    for &disk in &disks {
        let finding = without_clones(disk, &disks);
        let is_free = |name: &String| {
            // A blank disk in a claimed one's place is another disk.
            named.iter().all(|other| other.name != *name) && !(finding == Finding::Blank && claimed.contains(&**name))
        };
        let hardware = &disk.listed.hardware;
        let has_twin = disks.iter().filter(|other| key(&other.listed.hardware) == key(hardware)).count() > 1;
        let detail =
            if has_twin { format!("{}/{}", plain_wwn(&hardware.wwn), hardware.location) } else { String::new() };
        let by_hardware = (0_u32..).map(|attempt| {
            format!("localdisk-{}", short_hash(&[node.as_str(), &key(hardware), &detail, &attempt.to_string()]))
        });
        let written = match &finding {
            Finding::Ours(label) => Some(label.name.clone()),
            Finding::Blank | Finding::Unusable { .. } => None,
        };
        let name = written.into_iter().chain(by_hardware).find(is_free).unwrap_or_default();
        let Inspected { listed, mut physical_volumes, health, .. } = disk.clone();
        // LVM is never shown a disk that may be an old copy of another.
        physical_volumes.retain(|_| finding == disk.finding);
        named.push(NamedDisk { name, listed, finding, physical_volumes, health });
    }
    named
}

/// Of two disks with one label, either may be an old copy, so neither is used unless it is mounted already.
fn without_clones(disk: &Inspected, all: &[&Inspected]) -> Finding {
    let Finding::Ours(label) = &disk.finding else { return disk.finding.clone() };
    let is_clone = |other: &&&Inspected| {
        other.listed != disk.listed && matches!(&other.finding, Finding::Ours(its) if its.id == label.id)
    };
    match all.iter().find(is_clone) {
        Some(clone) if !disk.mounted => Finding::unusable(
            "Duplicate",
            format!("{} also carries the label of {}; remove the one that is a copy", clone.listed.device, label.name),
        ),
        _ => disk.finding.clone(),
    }
}

impl NamedDisk {
    pub fn label(&self) -> Option<&DiskLabel> {
        match &self.finding {
            Finding::Ours(label) => Some(label),
            Finding::Blank | Finding::Unusable { .. } => None,
        }
    }

    pub fn report(&self) -> DiskReport {
        let claimed = |label: &DiskLabel, usage| DiskState::Claimed {
            id: label.id,
            cluster: label.cluster,
            usable: label.usable,
            usage,
        };
        let state = match &self.finding {
            Finding::Blank => DiskState::Blank,
            Finding::Unusable { problem, partitioned } => {
                DiskState::Unusable { problem: problem.clone(), partitioned: *partitioned }
            }
            Finding::Ours(label) => match &label.state {
                Tenancy::Preparing => DiskState::Blank,
                Tenancy::Free => claimed(label, DiskUse::Free),
                Tenancy::Pool { class, .. } => claimed(label, DiskUse::Pooled(*class)),
                Tenancy::Wiping { done } => claimed(label, DiskUse::Wiping { left: label.usable - *done }),
                Tenancy::Volume(volume) => claimed(label, DiskUse::Volume { id: volume.id, name: volume.name.clone() }),
            },
        };
        let DiskDevice { device, links, hardware } = self.listed.clone();
        let (name, path) = (self.name.clone(), device.to_string());
        DiskReport {
            name,
            path,
            links,
            major: device.major,
            minor: device.minor,
            hardware,
            state,
            health: self.health.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use keelstone_model::{Bytes, PoolClass};

    use super::*;
    use crate::disks::blank::tests::label;

    fn disk(port: u32, serial: &str, wwn: &str, finding: Finding) -> Inspected {
        let hardware = Hardware {
            size: Bytes::gib(10),
            class: PoolClass::Ssd,
            serial: serial.into(),
            wwn: wwn.into(),
            location: format!("port-{port}"),
            vendor: String::new(),
            model: String::new(),
            protocol: String::new(),
        };
        let device = Device { path: format!("/dev/disk{port}").into(), major: 8, minor: port };
        Inspected {
            listed: DiskDevice { device, links: Vec::new(), hardware },
            finding,
            mounted: false,
            physical_volumes: Vec::new(),
            health: None,
        }
    }

    fn named(disks: &[Inspected], claimed: &[&str]) -> Vec<NamedDisk> {
        name_disks(&"n1".parse().unwrap(), disks.iter().collect(), &[], &claimed.iter().copied().collect())
    }

    fn ours(id: u128) -> Finding {
        Finding::Ours(label(id, Tenancy::Free))
    }

    #[test]
    fn disk_5_a_twin_keeps_its_name_when_the_other_is_claimed() {
        let blank = named(&[disk(1, "", "0x0", Finding::Blank), disk(2, "", "0x0", Finding::Blank)], &[]);
        let later = named(&[disk(1, "", "0x0", ours(1)), disk(2, "", "0x0", Finding::Blank)], &[]);
        assert_ne!(blank[0].name, blank[1].name);
        assert_eq!(later[1].name, blank[1].name);
    }

    #[test]
    fn disk_6_the_mounted_path_stands_for_a_dual_ported_disk() {
        let mounted = Inspected { mounted: true, ..disk(2, "S", "0x5", ours(1)) };
        let disks = named(&[disk(1, "S", "naa.5", ours(1)), mounted], &[]);
        assert_eq!(disks.iter().map(|disk| disk.listed.device.minor).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn disk_7_the_name_survives_another_spelling_of_the_wwn() {
        let name = |wwn| named(&[disk(1, "", wwn, Finding::Blank)], &[]).remove(0).name;
        assert_eq!(name("0x5000C500"), name("naa.5000c500"));
    }

    #[test]
    fn disk_11_a_blank_disk_never_takes_a_claimed_ones_name() {
        let blank = [disk(1, "S", "", Finding::Blank)];
        let first = named(&blank, &[]).remove(0).name;
        assert_ne!(named(&blank, &[&first])[0].name, first);
    }

    #[test]
    fn neither_a_disk_nor_its_clone_is_used() {
        let disks = named(&[disk(1, "A", "", ours(1)), disk(2, "B", "", ours(1))], &[]);
        assert_eq!(disks.len(), 2);
        assert!(disks.iter().all(|disk| disk.label().is_none()));
    }
}
