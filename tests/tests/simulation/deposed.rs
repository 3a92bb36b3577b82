//! A leader that was paused past its Lease, and whose last writes arrive late.

use anyhow::Result;
use keelstone_controller::cluster::Kind;
use keelstone_tests::class;
use keelstone_tests::sim::World;
use keelstone_tests::sim::host::POOL;

use crate::support::*;

#[test]
fn a_volume_placed_in_room_that_was_given_away_since_is_placed_again() -> Result<()> {
    let whole_pool = POOL.to_quantity();
    for (parameters, size) in [(&[][..], whole_pool.as_str()), (&[("diskType", "SSD")][..], "8Mi")] {
        let mut world = World::calm()?;
        for name in ["late", "rival"] {
            world.apply(Kind::Class, name, class("", parameters).0)?;
        }
        world.submit(Kind::Claim, "late", claim("late", size).class("late").on("n1").0);
        world.step()?;
        world.pause_leader();
        // Without its class, the successor passes the claim over.
        world.delete(Kind::Class, "late")?;
        world.apply(Kind::Claim, "rival", claim("rival", size).class("rival").on("n1").0)?;
        let rival = world.volume_of("rival")["spec"].clone();
        world.wake_sleeper()?;
        assert_eq!([node_of(&world, "late"), node_of(&world, "rival")], ["n1", "n1"]);

        world.apply(Kind::Class, "late", class("", parameters).0)?;
        world.wait_until(|world| world.volume_of("late")["status"]["state"] == "Ready")?;
        assert_ne!(node_of(&world, "late"), "n1");
        assert_eq!(world.volume_of("rival")["spec"], rival);
    }
    Ok(())
}
