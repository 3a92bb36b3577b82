//! Ordering a volume to grow. The order holds the room from the moment it is written.

use keelstone_model::{Bytes, Home, Problem, limits};
use keelstone_placement::Need;

use super::{Editable, Placed};
use crate::Controller;

impl Placed {
    /// The room that it takes once its user has at least this much.
    pub(crate) fn grown_to(&self, usable: Bytes) -> Bytes {
        let stored = usable + Bytes::header(self.order.encrypted);
        if stored <= self.order.size { self.order.size } else { stored.whole_extents() }
    }
}

impl Controller {
    /// What its node still has for it.
    pub(crate) fn room_to_grow(&self, placed: &Placed) -> Bytes {
        let Home::Pool(class) = placed.order.home else { return Bytes::ZERO };
        self.space(&placed.node).free_to_grow(Need::in_pool(class, placed.order.thin, Bytes::ZERO))
    }

    /// Why it cannot be given this size now. The reason is `OutOfRange` if it never can.
    pub(crate) fn growth_obstacle(&mut self, placed: &Placed, usable: Bytes) -> Option<Problem> {
        let (more, has) = (placed.grown_to(usable) - placed.order.size, placed.order.usable());
        let (reason, why) = match placed.obstacle() {
            _ if more == Bytes::ZERO => return None,
            _ if matches!(placed.order.home, Home::Disk(_)) => ("OutOfRange", "a whole disk cannot grow".into()),
            _ if placed.order.size + more > limits::VOLUME_BYTES => {
                ("OutOfRange", format!("the limit is {}", limits::VOLUME_BYTES))
            }
            Some(obstacle) => ("NotReady", obstacle.message),
            None if self.is_busy(placed) => ("Busy", "it grows once it is no longer being moved or restored".into()),
            None if self.room_to_grow(placed) >= more => return None,
            None => {
                ("NoSpace", format!("node {} has no room to grow volume {} by {more}", placed.node, placed.order.name))
            }
        };
        self.tasks.repeat_when_nodes_change();
        Some(Problem::new(reason, format!("{why}; it stays at {has}")))
    }

    /// Once [`Self::growth_obstacle`] has found none.
    pub(crate) fn grow(&mut self, placed: &Placed, usable: Bytes) {
        let Some(volume) = placed.object.volume() else { return };
        let (mut config, mut wanted) = (placed.config.clone(), Editable { size: Some(usable), ..Editable::of(volume) });
        config.required_capacity_bytes = placed.grown_to(usable).to_api();
        wanted.set_config(config);
        self.edit_volume(&placed.object, wanted);
    }
}
