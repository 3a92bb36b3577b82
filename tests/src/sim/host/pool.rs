//! A simulated file pool, on a filesystem with reflinks.

use anyhow::{Context, ensure};
use keelstone_agent::host::{
    Attached, Contents, Device, DeviceState, HostResult, Image, Pool, Progress, Target, Wiping,
};
use keelstone_agent::labels::VolumeLabel;
use keelstone_model::{Bytes, Uuid};

use super::machine::{LOOP, device};
use super::{Machine, Medium, SimHost};

pub(super) struct SimPool<'a>(pub &'a SimHost);

pub(super) struct Served<'a> {
    pub to: &'a SimHost,
    pub image: (VolumeLabel, Medium),
}

impl Contents for Served<'_> {
    fn label(&self) -> &VolumeLabel {
        &self.image.0
    }

    fn pour(self: Box<Self>, target: Target, _: &Progress) -> HostResult<()> {
        let copy = Medium { read_only: false, ..self.image.1 };
        self.to.write(|machine| machine.medium(target.device).map(|medium| *medium = copy))
    }
}

impl Machine {
    fn add_image(&mut self, label: &VolumeLabel, medium: Medium) -> HostResult<()> {
        ensure!(!self.images.contains_key(&label.id), "it exists");
        self.images.insert(label.id, (label.clone(), medium));
        self.check_room();
        Ok(())
    }

    fn check_room(&mut self) {
        let used: Bytes = self.images.values().map(|(label, _)| label.size).sum();
        self.forbid(used > self.pool_size, "the pool was overfilled");
    }
}

impl Pool for SimPool<'_> {
    fn find(&self, volume: Uuid) -> HostResult<Image> {
        self.0.read(|machine| Ok(machine.images.get(&volume).map_or(Image::Absent, |it| Image::Present(it.0.clone()))))
    }

    fn create(&self, label: &VolumeLabel) -> HostResult<()> {
        self.0.write(|machine| machine.add_image(label, Medium::default()))
    }

    fn cut(&self, label: &VolumeLabel, origin: &VolumeLabel) -> HostResult<bool> {
        self.0.write(|machine| {
            let medium = machine.images.get(&origin.id).context("no image")?.1;
            machine.add_image(label, Medium { read_only: false, ..medium }).map(|()| true)
        })
    }

    fn relabel(&self, label: &VolumeLabel) -> HostResult<()> {
        self.0.write(|machine| machine.images.get_mut(&label.id).map(|it| it.0 = label.clone()).context("no image"))
    }

    fn grow(&self, label: &VolumeLabel) -> HostResult<()> {
        self.0.write(|machine| {
            let old = std::mem::replace(&mut machine.images.get_mut(&label.id).context("no image")?.0, label.clone());
            machine.forbid(label.size < old.size, "an image was shrunk");
            machine.check_room();
            Ok(())
        })
    }

    fn remove(&self, volume: Uuid) -> HostResult<Option<Wiping>> {
        self.0.write(|machine| {
            if let Some((label, medium)) = machine.images.remove(&volume) {
                machine.destroyed.extend(medium.data);
                machine.forbid(machine.loops.values().any(|copy| *copy == label.copy), "an attached image was removed");
            }
            Ok(None)
        })
    }

    fn starts_zeroed(&self, _: &VolumeLabel) -> bool {
        true
    }

    fn find_device(&self, copy: Uuid) -> HostResult<Option<Attached>> {
        self.0.read(|machine| {
            let Some(device) = machine.loops.iter().find(|it| *it.1 == copy).map(|it| device(LOOP, *it.0)) else {
                return Ok(None);
            };
            let (size, read_only) = (machine.loop_sizes[&device.minor], machine.medium(&device)?.read_only);
            Ok(Some(Attached { device, size, read_only, state: DeviceState::Live }))
        })
    }

    fn attach(&self, label: &VolumeLabel) -> HostResult<()> {
        anyhow::ensure!(!self.0.with(|machine| machine.is_pool_shut), "the pool does not start");
        self.0.change(|machine| {
            machine.forbid(machine.loops.values().any(|copy| *copy == label.copy), "an image was attached twice");
            let free = (0..).find(|minor| !machine.loops.contains_key(minor));
            machine.loops.extend(free.zip(Some(label.copy)));
            machine.loop_sizes.extend(free.zip(Some(label.size)));
        })
    }

    fn stretch(&self, label: &VolumeLabel, device: &Device) -> HostResult<()> {
        self.0.change(|machine| machine.loop_sizes.extend([(device.minor, label.size)]))
    }

    fn detach(&self, device: &Device) -> HostResult<()> {
        self.0.change(|machine| {
            machine.forbid(machine.is_mounted(device), "a mounted loop was detached");
            machine.forbid(machine.is_mapped(device), "a loop was detached under a mirror or an export");
            machine.loops.remove(&device.minor);
        })
    }
}
