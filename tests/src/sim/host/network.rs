//! The machines of a simulated world, and I/O through their device-mapper tables and NVMe/TCP connections.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use keelstone_agent::host::{Attached, Device, DeviceState, LayerHealth, Link, Part, REGION, Shape, Table};
use keelstone_agent::labels::VolumeLabel;
use keelstone_model::{Bytes, Secret, Uuid};

use super::machine::{LOOP, MAPPER, device};
use super::{Machine, Medium};

#[derive(Default)]
pub struct Network(pub(super) Vec<Machine>);

/// What a restart of the machine loses.
#[derive(Default)]
pub struct Kernel {
    pub exports: BTreeMap<Uuid, Export>,
    pub connections: Vec<Connection>,
    pub nodes: BTreeMap<Part, Mapped>,
    /// What the disk has of each copy whose cache has something newer.
    pub(super) unflushed: BTreeMap<Uuid, Medium>,
}

pub struct Export {
    pub(super) link: Link,
    pub(super) secret: Secret,
    pub(super) of: Device,
    pub(super) size: Bytes,
}

pub struct Connection {
    pub(super) link: Link,
    pub(super) to: usize,
    pub(super) is_lost: bool,
}

pub struct Mapped {
    pub(super) minor: u32,
    pub(super) size: Bytes,
    pub(super) is_read_only: bool,
    pub(super) target: Target,
}

pub(super) enum Target {
    Layer(Table, LayerHealth),
    Remote(Link),
    /// With how much is still to be copied.
    Log(Bytes),
}

/// Why I/O has not succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    Held,
    Failed,
}

impl From<Unanswered> for anyhow::Error {
    fn from(why: Unanswered) -> Self {
        anyhow::anyhow!("the I/O is {why:?}")
    }
}

/// From a range that is set aside for benchmarks. Nothing is ever sent there.
pub fn address(machine: usize) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + machine as u32).into()
}

/// The parts that a table has open.
pub(super) fn parts(table: &Table) -> Vec<Part> {
    match table.shape.clone() {
        Shape::Mirror(parts) => parts,
        Shape::Copying { from, to, log } => vec![from, to, log],
        Shape::Split { reads, writes } => vec![reads, writes],
        Shape::Error => Vec::new(),
    }
}

impl Machine {
    pub(super) fn part_at(&self, device: &Device) -> Part {
        let mapped = self.kernel.nodes.iter().find(|(_, node)| (MAPPER, node.minor) == (device.major, device.minor));
        mapped.map_or_else(|| Part::Local(device.clone()), |(part, _)| part.clone())
    }

    pub(super) fn find(&self, part: &Part) -> Option<Attached> {
        let (device, size, read_only) = match part {
            Part::Local(device) => {
                (device.clone(), self.loops.get(&device.minor).and(self.loop_sizes.get(&device.minor)).copied()?, false)
            }
            _ => self.kernel.nodes.get(part).map(|it| (device(MAPPER, it.minor), it.size, it.is_read_only))?,
        };
        Some(Attached { device, size, read_only, state: DeviceState::Live })
    }

    /// Whether a table or an export has it open.
    pub(super) fn is_mapped(&self, device: &Device) -> bool {
        let part = self.part_at(device);
        let is_over = |node: &Mapped| matches!(&node.target, Target::Layer(table, _) if parts(table).contains(&part));
        self.kernel.nodes.values().any(is_over) || self.kernel.exports.values().any(|export| export.of == *device)
    }

    pub(super) fn layer(&mut self, part: &Part) -> Option<(&Table, &mut LayerHealth)> {
        match &mut self.kernel.nodes.get_mut(part)?.target {
            Target::Layer(table, health) => Some((table, health)),
            _ => None,
        }
    }

    pub(super) fn left_to_copy(&mut self, log: &Part) -> Option<&mut Bytes> {
        match &mut self.kernel.nodes.get_mut(log)?.target {
            Target::Log(left) => Some(left),
            _ => None,
        }
    }

    fn note_failure(&mut self, layer: &Part, place: usize) {
        if let Some((_, health)) = self.layer(layer).filter(|(_, health)| !health.failed.contains(&place)) {
            health.failed.push(place);
            health.events += 1;
        }
    }
}

impl Network {
    /// A copy that an agent offers to the others just now.
    pub(super) fn served(&self, copy: Uuid) -> Option<(VolumeLabel, Medium)> {
        let serving = self.0.iter().filter(|machine| !machine.is_agent_dead && !machine.is_unreachable());
        serving.flat_map(|machine| machine.images.values()).find(|(label, _)| label.copy == copy).cloned()
    }

    pub(super) fn reaches(&self, from: usize, to: usize) -> bool {
        from == to || [from, to].iter().all(|&end| !self.0[end].is_unreachable())
    }

    pub(super) fn machine_at(&self, ip: IpAddr) -> Option<usize> {
        (0..self.0.len()).find(|&machine| address(machine) == ip)
    }

    pub(super) fn drop_connections(&mut self, is_hit: impl Fn(usize, &Connection) -> bool) {
        for (from, machine) in self.0.iter_mut().enumerate() {
            machine.kernel.connections.iter_mut().for_each(|it| it.is_lost |= is_hit(from, it));
        }
    }

    pub(super) fn export_behind(&self, from: usize, link: Link) -> Option<(usize, &Export)> {
        let connection = self.0[from].kernel.connections.iter().find(|it| it.link == link && !it.is_lost)?;
        Some((connection.to, self.0[connection.to].kernel.exports.get(&link.id).filter(|it| it.link == link)?))
    }

    /// The machine and the device of a part that is a whole copy.
    pub(super) fn copy_behind(&self, at: usize, part: &Part) -> Result<(usize, Device), Unanswered> {
        let found = match (part, self.0[at].kernel.nodes.get(part).map(|node| &node.target)) {
            (Part::Local(device), _) => Some((at, device.clone())),
            (_, Some(Target::Remote(link))) => self.export_behind(at, *link).map(|(to, it)| (to, it.of.clone())),
            _ => None,
        };
        found.filter(|&(machine, _)| !self.0[machine].is_disk_failing).ok_or(Unanswered::Failed)
    }

    fn is_paused(&mut self, at: usize, part: &Part) -> bool {
        let Some((table, health)) = self.0[at].layer(part) else { return false };
        health.is_paused || parts(table).iter().any(|part| self.is_paused(at, part))
    }

    pub(super) fn read(&mut self, at: usize, part: &Part) -> Result<Medium, Unanswered> {
        let Some((table, health)) = self.0[at].layer(part) else {
            let (machine, device) = self.copy_behind(at, part)?;
            return self.0[machine].medium(&device).map(|it| *it).map_err(|_| Unanswered::Failed);
        };
        let sources = match table.shape.clone() {
            _ if health.is_paused => return Err(Unanswered::Held),
            Shape::Mirror(parts) => parts,
            Shape::Copying { from: only, .. } | Shape::Split { reads: only, .. } => vec![only],
            Shape::Error => Vec::new(),
        };
        let mut answers = sources.iter().map(|source| self.read(at, source));
        answers.find(|answer| !matches!(answer, Err(Unanswered::Failed))).unwrap_or(Err(Unanswered::Failed))
    }

    /// A write and a flush. One that is held may have reached some copies, and its writer gives it up.
    pub(super) fn write(&mut self, at: usize, part: &Part, medium: Medium) -> Result<(), Unanswered> {
        if self.is_paused(at, part) {
            return Err(Unanswered::Held);
        }
        let Some(shape) = self.0[at].layer(part).map(|(table, _)| table.shape.clone()) else {
            let writes = self.read(at, part)?.writes + 1;
            self.store(at, part, Medium { writes, ..medium })?;
            return self.flush(at, part);
        };
        let legs = match shape {
            Shape::Copying { from, log, .. } if self.0[at].left_to_copy(&log).is_some_and(|it| *it > Bytes::ZERO) => {
                vec![from]
            }
            Shape::Copying { from, to, .. } => vec![from, to],
            Shape::Mirror(parts) => parts,
            Shape::Split { writes, .. } => vec![writes],
            Shape::Error => return Err(Unanswered::Failed),
        };
        let answers: Vec<_> = legs.iter().map(|leg| self.write(at, leg, medium)).collect();
        if let [only] = answers[..] {
            return only;
        }
        let failed: Vec<usize> = (0..legs.len()).filter(|&place| answers[place] == Err(Unanswered::Failed)).collect();
        failed.iter().for_each(|&place| self.0[at].note_failure(part, place));
        match answers.iter().all(Result::is_ok) {
            true => Ok(()),
            false if failed.len() == legs.len() => Err(Unanswered::Failed),
            false => Err(Unanswered::Held),
        }
    }

    /// Into a copy's cache.
    fn store(&mut self, at: usize, part: &Part, new: Medium) -> Result<(), Unanswered> {
        let (machine, device) = self.copy_behind(at, part)?;
        let machine = &mut self.0[machine];
        let medium = machine.medium(&device).map_err(|_| Unanswered::Failed)?;
        let old = std::mem::replace(medium, Medium { read_only: medium.read_only, ..new });
        if let Some(&copy) = machine.loops.get(&device.minor).filter(|_| device.major == LOOP) {
            machine.kernel.unflushed.entry(copy).or_insert(old);
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, at: usize, part: &Part) -> Result<(), Unanswered> {
        let (machine, device) = self.copy_behind(at, part)?;
        let Machine { kernel, loops, .. } = &mut self.0[machine];
        kernel.unflushed.retain(|copy, _| device.major != LOOP || loops.get(&device.minor) != Some(copy));
        Ok(())
    }

    /// Each mirror of a machine that is filling a copy sends one region. The user's data is in the last.
    pub(super) fn copy_a_region(&mut self, at: usize) {
        for layer in self.0[at].kernel.nodes.keys().cloned().collect::<Vec<_>>() {
            let Some((table, health)) = self.0[at].layer(&layer) else { continue };
            let (Shape::Copying { from, to, log }, true) = (table.shape.clone(), health.failed.is_empty()) else {
                continue;
            };
            let left = self.0[at].left_to_copy(&log).map_or(Bytes::ZERO, |left| *left);
            if left == Bytes::ZERO || self.0[at].is_copying_stalled || self.is_paused(at, &layer) {
                continue;
            }
            let sent = self.read(at, &from).map_err(|_| 0).and_then(|medium| {
                let medium = if left == REGION { medium } else { Medium::default() };
                self.store(at, &to, medium).map_err(|_| 1)
            });
            let machine = &mut self.0[at];
            match sent {
                Ok(()) => machine.left_to_copy(&log).into_iter().for_each(|it| *it = left - REGION),
                Err(place) => machine.note_failure(&layer, place),
            }
            if let Some((_, health)) = machine.layer(&layer).filter(|_| sent.is_ok() && left == REGION) {
                health.events += 1;
            }
        }
    }
}
