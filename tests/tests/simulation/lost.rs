//! Volumes whose node is rebuilt or leaves, and `onLost`.

use anyhow::Result;
use keelstone_api::FORGOTTEN_ANNOTATION;
use keelstone_controller::cluster::Kind;
use keelstone_tests::sim::World;
use keelstone_tests::{class, pod};
use serde_json::{Value, json};

use crate::support::*;

/// With the class `rebuilt`, and a claim of it for each name and node.
fn world_with(claims: &[(&str, &str)]) -> Result<World> {
    let mut world = World::calm()?;
    world.apply(Kind::Class, "rebuilt", class("", &[("onLost", "DeleteClaim")]).0)?;
    for (name, node) in claims {
        world.apply(Kind::Claim, name, claim(name, "8Mi").class("rebuilt").on(node).0)?;
    }
    Ok(world)
}

/// What `keelstone node forget` writes.
fn forget(world: &mut World, claim: &str) -> Result<()> {
    let annotations = json!({FORGOTTEN_ANNOTATION: "true"});
    world.apply(Kind::Volume, &volume_name(world, claim), json!({"metadata": {"annotations": annotations}}))
}

fn is_lost(world: &World, claim: &str) -> bool {
    condition(world.volume_of(claim), "Lost")["status"] == "True"
}

#[test]
fn disk_11_a_rebuilt_nodes_volumes_are_lost_are_not_made_anew_and_go_only_once_forgotten() -> Result<()> {
    let mut world = world_with(&[("member", "n1")])?;
    world.apply(Kind::Claim, "kept", claim("kept", "8Mi").on("n1").0)?;
    world.nodes[0].rebuild();
    world.run_for(35 * MINUTE)?;
    assert!(is_lost(&world, "member") && is_lost(&world, "kept"));
    assert_eq!(world.nodes[0].host.with(|machine| machine.images.len()), 0);

    forget(&mut world, "kept")?;
    forget(&mut world, "member")?;
    world.run_for(MINUTE)?;
    assert_eq!((world.names(Kind::Claim), world.names(Kind::Volume).len()), (vec!["kept"], 1));
    assert!(is_lost(&world, "kept"));
    Ok(())
}

#[test]
fn a_lost_unit_loses_all_its_claims_and_then_its_pod() -> Result<()> {
    let mut world = world_with(&[])?;
    world.apply(Kind::Pod, "db", pod("db").mount("data", "/data").mount("log", "/log").0)?;
    for name in ["data", "log"] {
        let mut claim = claim(name, "8Mi").class("rebuilt").on("n1").0;
        claim["metadata"]["finalizers"] = json!(["kubernetes.io/pvc-protection"]);
        world.apply(Kind::Claim, name, claim)?;
    }
    switch_off(&mut world, 0);
    world.run_for(2 * MINUTE)?;
    assert!(world.evicted.is_empty() && !is_lost(&world, "data"), "it may yet come back");
    forget(&mut world, "data")?;
    world.run_for(MINUTE / 4)?;
    for name in ["data", "log"] {
        assert!(world.get(Kind::Claim, name)["metadata"]["deletionTimestamp"].is_string(), "{name}");
        assert!(world.evicted.contains(name), "{name}");
    }
    Ok(())
}

#[test]
fn lost_peers_are_given_up_one_at_a_time() -> Result<()> {
    let mut world = world_with(&[("a", "n1"), ("b", "n2")])?;
    (0..2).for_each(|node| switch_off(&mut world, node));
    world.run_for(2 * MINUTE)?;
    forget(&mut world, "a")?;
    forget(&mut world, "b")?;
    world.run_for(2 * MINUTE)?;
    assert_eq!(world.names(Kind::Claim), ["b"]);
    world.apply(Kind::Claim, "a", claim("a", "8Mi").class("rebuilt").on("n3").0)?;
    world.run_for(MINUTE / 4)?;
    assert_eq!((world.names(Kind::Claim), world.names(Kind::Volume).len()), (vec!["a"], 1));
    Ok(())
}

#[test]
fn del_4_a_departed_nodes_claims_go_when_deleted_or_with_on_lost_after_half_an_hour() -> Result<()> {
    let mut world = world_with(&[("member", "n1")])?;
    for name in ["deleted", "kept"] {
        world.apply(Kind::Claim, name, claim(name, "8Mi").on("n1").0)?;
    }
    switch_off(&mut world, 0);
    world.delete(Kind::Node, "n1")?;
    world.run_for(2 * MINUTE)?;
    world.delete(Kind::Claim, "deleted")?;
    assert_eq!([Kind::Volume, Kind::PersistentVolume].map(|kind| world.names(kind).len()), [2, 2]);
    world.run_for(26 * MINUTE)?;
    assert!(is_lost(&world, "member"));
    world.run_for(5 * MINUTE)?;
    assert_eq!((world.names(Kind::Claim), world.names(Kind::Volume).len()), (vec!["kept"], 1));
    Ok(())
}

#[test]
fn a_silent_node_holds_up_a_deletion_until_it_is_forgotten_and_what_returns_is_no_longer_forgotten() -> Result<()> {
    let mut world = World::calm()?;
    for name in ["deleted", "kept"] {
        world.apply(Kind::Claim, name, claim(name, "8Mi").on("n1").0)?;
    }
    let deleted = volume_name(&world, "deleted");
    switch_off(&mut world, 0);
    world.run_for(2 * MINUTE)?;
    world.delete(Kind::Claim, "deleted")?;
    assert_eq!(world.get(Kind::Volume, &deleted)["spec"]["delete"], true);
    world.apply(Kind::Volume, &deleted, json!({"metadata": {"annotations": {FORGOTTEN_ANNOTATION: "true"}}}))?;
    assert_eq!(world.get(Kind::Volume, &deleted), &Value::Null);

    forget(&mut world, "kept")?;
    assert!(is_lost(&world, "kept"));
    world.nodes[0].is_off = false;
    world.run_for(MINUTE)?;
    let kept = world.volume_of("kept");
    assert_eq!(
        (&kept["status"]["state"], kept["metadata"]["annotations"].get(FORGOTTEN_ANNOTATION)),
        (&json!("Ready"), None)
    );
    assert_eq!(world.get(Kind::StorageNode, "n1")["status"]["unknownVolumes"][0]["name"], deleted);
    Ok(())
}

#[test]
fn a_forgotten_snapshot_can_be_deleted_and_one_that_returns_is_no_longer_forgotten() -> Result<()> {
    let mut world = World::calm()?;
    world.apply(Kind::Volume, "v", json!({"spec": {"requiredCapacityBytes": 8 << 20}}))?;
    for name in ["deleted", "kept"] {
        world.apply(Kind::Snapshot, name, json!({"spec": {"sourceVolume": "v"}}))?;
        assert_eq!(world.get(Kind::Snapshot, name)["status"]["state"], "Ready");
    }
    switch_off(&mut world, 0);
    world.run_for(2 * MINUTE)?;
    for (name, delete) in [("deleted", true), ("kept", false)] {
        let metadata = json!({"annotations": {FORGOTTEN_ANNOTATION: "true"}});
        world.apply(Kind::Snapshot, name, json!({"metadata": metadata, "spec": {"delete": delete}}))?;
    }
    assert_eq!(world.names(Kind::Snapshot), ["kept"]);
    world.nodes[0].is_off = false;
    world.run_for(MINUTE)?;
    let kept = world.get(Kind::Snapshot, "kept");
    assert_eq!(kept["status"]["state"], "Ready");
    assert_eq!(kept["metadata"]["annotations"].get(FORGOTTEN_ANNOTATION), None);
    Ok(())
}
