//! A leader that was paused past its Lease, and whose last writes arrive late.

use anyhow::Result;
use keelstone_controller::cluster::Kind;
use keelstone_model::Bytes;
use keelstone_tests::sim::World;
use keelstone_tests::sim::host::POOL;
use keelstone_tests::{class, pod};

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

#[test]
fn a_deleted_mirror_that_is_made_again_goes_though_only_one_node_remembers_it() -> Result<()> {
    for is_heard_late in [true, false] {
        let mut world = World::calm()?;
        world.apply(Kind::Class, "three", class("", &[("replicaNumber", "3")]).immediate().0)?;
        world.submit(Kind::Claim, "data", claim("data", "8Mi").class("three").0);
        world.wait_until(|world| !world.volume_of("data").is_null())?;
        let (name, late_write) = (volume_name(&world, "data"), world.volume_of("data").clone());
        assert_eq!(late_write["spec"]["config"]["initialized"], false);
        world.wait_until(|world| world.volume_of("data")["status"]["state"] == "Ready")?;
        world.delete(Kind::Claim, "data")?;
        world.wait_until(|world| world.names(Kind::Volume).is_empty())?;

        for node in [0, 2] {
            world.nodes[node].crash();
            world.nodes[node].host.with(|machine| machine.ledger.clear());
        }
        if is_heard_late {
            switch_off(&mut world, 1);
        }
        world.run_for(MINUTE)?;
        world.apply(Kind::Volume, &name, late_write)?;
        world.nodes[1].is_off = false;
        world.wait_until(|world| world.names(Kind::Volume).is_empty())?;
        assert!(world.nodes.iter().all(|node| node.host.with(|machine| machine.images.is_empty())));
    }
    Ok(())
}

/// A limit that the manual names, with its remedy.
#[test]
fn a_pod_with_room_left_for_one_of_its_claims_is_placed_whole_once_the_bound_one_is_made_anew() -> Result<()> {
    let mut world = World::calm()?;
    let late = |name| claim(name, "16Mi").class("late").on("n1").0;
    world.apply(Kind::Class, "late", class("", &[]).0)?;
    world.apply(Kind::Pod, "db", pod("db").mount("a", "/a").mount("b", "/b").0)?;
    ["a", "b"].into_iter().for_each(|name| world.submit(Kind::Claim, name, late(name)));
    world.step()?;
    world.pause_leader();
    world.delete(Kind::Class, "late")?;
    world.apply(Kind::Claim, "rival", claim("rival", &(POOL - Bytes::mib(16)).to_quantity()).on("n1").0)?;
    let rival = world.volume_of("rival")["spec"].clone();
    world.wake_sleeper()?;
    world.apply(Kind::Class, "late", class("", &[]).0)?;
    world.run_for(MINUTE)?;
    let (bound, waiting) = if node_of(&world, "a") == "n1" { ("a", "b") } else { ("b", "a") };
    assert_eq!([bound, waiting, "rival"].map(|name| node_of(&world, name)), ["n1", "", "n1"]);

    world.delete(Kind::Claim, bound)?;
    world.apply(Kind::Claim, bound, late(bound))?;
    world.wait_until(|world| ["a", "b"].iter().all(|name| world.volume_of(name)["status"]["state"] == "Ready"))?;
    assert_eq!(node_of(&world, "a"), node_of(&world, "b"));
    assert_eq!(world.volume_of("rival")["spec"], rival);
    Ok(())
}
