//! What goes wrong with processes and machines, and their coming back.

use anyhow::Result;
use keelstone_controller::cluster::Kind;

use super::World;

impl World {
    pub(super) fn inject_faults(&mut self) {
        let is_writing = self.controller.as_ref().is_some_and(|running| !running.writes.is_empty());
        if self.unlucky(if is_writing { 0.02 } else { 0.002 }) && self.controller.take().is_some() {
            self.count("controller crash");
        }
        if self.unlucky(if is_writing { 0.02 } else { 0.002 }) && self.sleeper.is_none() {
            self.pause_leader();
        }
        if self.unlucky(if self.is_bus_up { 0.003 } else { 0.05 }) {
            self.set_bus(!self.is_bus_up);
        }
        let node = self.rng.usize(..self.nodes.len());
        if self.unlucky(0.04) {
            let writes = self.rng.u32(..8);
            self.nodes[node].host.with(|machine| machine.writes_until_crash = Some(writes));
        }
        if self.unlucky(0.02) {
            let operations = self.rng.u32(..12);
            self.nodes[node].host.with(|machine| machine.operations_until_shift = Some(operations));
        }
        if self.unlucky(0.005) {
            self.count_on(node, "lost ledger");
            self.nodes[node].crash();
            self.nodes[node].host.with(|machine| machine.ledger.clear());
        }
        if self.unlucky(0.006) {
            self.count_on(node, "reboot");
            self.nodes[node].reboot();
        }
        if self.unlucky(0.0008) {
            self.count_on(node, "rebuilt node");
            self.nodes[node].rebuild();
        }
    }

    /// Past its Lease, and before its last step's writes have arrived.
    pub fn pause_leader(&mut self) {
        self.sleeper = self.controller.take();
    }

    /// Worse than a real one, it not only finishes its requests but takes one more step before it notices.
    pub fn wake_sleeper(&mut self) -> Result<()> {
        let Some(mut sleeper) = self.sleeper.take() else { return Ok(()) };
        self.count("deposed leader");
        let output = sleeper.controller.step(self.now);
        for write in sleeper.writes.iter().chain(&output.writes) {
            let volumes = self.api.volumes().count();
            self.api.write(write)?;
            self.has_stale_volume |= self.api.volumes().count() > volumes;
        }
        self.send_down(output.messages)
    }

    pub fn set_bus(&mut self, is_up: bool) {
        self.is_bus_up = is_up;
        if let Some(running) = &mut self.controller {
            running.controller.bus_changed(is_up, self.now);
        }
    }

    pub(super) fn restart_what_is_down(&mut self) -> Result<()> {
        if self.controller.is_none() && !self.unlucky(0.8) {
            self.start_controller()?;
        }
        for node in 0..self.nodes.len() {
            if self.nodes[node].agent.is_none() && !self.nodes[node].is_off && !self.unlucky(0.9) {
                self.count_on(node, "agent start");
                self.nodes[node].start(self.now)?;
            }
        }
        Ok(())
    }

    pub(super) fn calm_down(&mut self) {
        self.is_chaotic = false;
        self.set_bus(true);
        self.resume_sets();
        for node in &self.nodes {
            node.host.with(|machine| (machine.writes_until_crash, machine.operations_until_shift) = (None, None));
        }
    }

    /// What an administrator does about the disks of a rebuilt node.
    pub(super) fn forget_missing_disks(&mut self) {
        let disks = self.api.all(Kind::Disk).filter(|(_, disk)| disk["spec"]["state"] == "Inactive");
        for key in disks.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.api.delete(&key);
        }
    }
}
