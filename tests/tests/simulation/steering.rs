//! A pod's claims stay one unit, wherever the scheduler or the controller is interrupted.

use std::time::Duration;

use anyhow::Result;
use keelstone_api::STEERED_ANNOTATION;
use keelstone_controller::cluster::Kind;
use keelstone_tests::pod;
use keelstone_tests::sim::World;
use serde_json::{Value, json};

use crate::support::*;

fn with_two_claims() -> Result<World> {
    let mut world = World::calm()?;
    for name in ["a", "b"] {
        world.apply(Kind::Claim, name, claim(name, "8Mi").class("waiting").0)?;
    }
    Ok(world)
}

fn pod_of_both() -> Value {
    pod("db").mount("a", "/a").mount("b", "/b").0
}

fn steered(name: &str, node: &str) -> Value {
    claim(name, "8Mi").class("waiting").on(node).annotation(STEERED_ANNOTATION, node).0
}

fn assert_are_one_unit_on(world: &World, node: &str) {
    assert_eq!([node_of(world, "a"), node_of(world, "b")], [node, node]);
    assert_eq!(world.volume_of("a")["spec"]["unit"], world.volume_of("b")["spec"]["unit"]);
}

/// As the scheduler does, to one claim at a time.
fn select(world: &mut World, name: &str, node: Option<&str>) -> Result<()> {
    let annotations = json!({"volume.kubernetes.io/selected-node": node});
    let metadata = json!({"annotations": annotations, "managedFields": [{"manager": "kube-scheduler"}]});
    world.submit(Kind::Claim, name, json!({"metadata": metadata}));
    world.run_for(Duration::from_secs(1))
}

#[test]
fn steering_that_a_crash_left_half_written_is_finished() -> Result<()> {
    let mut world = with_two_claims()?;
    world.apply(Kind::Pod, "db", pod_of_both())?;
    world.crash_controller();
    world.submit(Kind::Claim, "a", steered("a", "n2"));

    // A scheduler that does not want the pod on that node writes nothing more.
    world.wait_until(|world| [node_of(world, "a"), node_of(world, "b")] == ["n2", "n2"])?;
    for name in ["a", "b"] {
        assert_eq!(world.volume_of(name)["metadata"]["annotations"][STEERED_ANNOTATION], "n2", "{name} can move on");
    }
    Ok(())
}

#[test]
fn a_claim_waits_anew_for_a_pod_that_is_replaced() -> Result<()> {
    for is_selected_throughout in [true, false] {
        let mut world = with_two_claims()?;
        select(&mut world, "a", Some("n2"))?;
        if is_selected_throughout {
            world.apply(Kind::Pod, "db", pod_of_both())?;
            world.run_for(MINUTE)?;
            world.delete(Kind::Pod, "db")?;
        } else {
            select(&mut world, "a", None)?;
            world.run_for(MINUTE)?;
            select(&mut world, "a", Some("n2"))?;
        }
        assert_eq!(node_of(&world, "a"), "", "it is placed without the pod's other claim");

        world.submit(Kind::Pod, "db", pod_of_both());
        select(&mut world, "b", Some("n2"))?;
        assert_are_one_unit_on(&world, "n2");
    }
    Ok(())
}

#[test]
fn a_steered_claim_waits_for_its_pod_though_the_scheduler_has_not_written_it() -> Result<()> {
    let mut world = with_two_claims()?;
    world.apply(Kind::Claim, "a", steered("a", "n2"))?;
    assert_eq!(node_of(&world, "a"), "", "it is placed without the pod's other claim");
    world.apply(Kind::Pod, "db", pod_of_both())?;
    assert_are_one_unit_on(&world, "n2");

    world.submit(Kind::Claim, "alone", steered("alone", "n2"));
    world.wait_until(|world| node_of(world, "alone") == "n2")?;
    Ok(())
}

#[test]
fn time_in_which_the_leader_was_paused_is_no_wait_for_a_pod() -> Result<()> {
    let mut world = with_two_claims()?;
    select(&mut world, "a", Some("n2"))?;
    world.skip(Duration::from_secs(6));
    world.run_for(Duration::from_secs(1))?;
    assert_eq!(node_of(&world, "a"), "", "it is placed without the pod's other claim");
    world.wait_until(|world| node_of(world, "a") == "n2")?;
    Ok(())
}
