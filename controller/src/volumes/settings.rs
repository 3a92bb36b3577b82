//! The changes that a VolumeSet or a VolumeAttributesClass makes to a volume.

use keelstone_model::{Bytes, IoLimits};
use keelstone_placement::Profile;

use super::{Editable, Placed};
use crate::Controller;

impl Controller {
    /// Stores the unit as it is now, so that the volume still counts rightly if its set lets go of it.
    pub(crate) fn set_unit(&mut self, placed: &Placed, profile: &Profile) {
        let Some(volume) = placed.object.volume() else { return };
        let first = volume.unit().and_then(|unit| unit.failure_domain.parse().ok());
        let unit = profile.stored(&first.unwrap_or_else(|| self.planning.planner.failure_domain()));
        if volume.unit() != Some(&unit) {
            self.edit_volume(&placed.object, Editable { unit: Some(unit), ..Editable::of(volume) });
        }
    }

    /// The VolumeConfig follows once the agent can be heard.
    pub(crate) fn set_limits(&mut self, placed: &Placed, limits: IoLimits) {
        if let Some(volume) = placed.object.volume().filter(|it| it.request().is_ok_and(|it| it.limits != limits)) {
            self.edit_volume(&placed.object, Editable { limits: Some(limits), ..Editable::of(volume) });
        }
    }

    /// One write to the spec and the VolumeConfig, so that growth holds its room from the start. The agent must be live.
    pub(crate) fn set_settings(&mut self, placed: &Placed, limits: IoLimits, size: Option<Bytes>, task: &str) {
        let Some(volume) = placed.object.volume().filter(|_| !placed.is_diverged()) else { return };
        let (mut config, mut wanted) =
            (placed.config.clone(), Editable { limits: Some(limits), size, ..Editable::of(volume) });
        config.set_limits(limits);
        config.required_capacity_bytes = size.map_or(placed.order.size, |size| placed.grown_to(size)).to_api();
        config.task_id = task.into();
        wanted.set_config(config);
        self.edit_volume(&placed.object, wanted);
    }
}
