//! The StorageConfig and policies, in the controller.

use anyhow::Result;
use keelstone_controller::cluster::Kind;
use keelstone_tests::pod;
use keelstone_tests::sim::World;
use serde_json::{Value, json};

use crate::support::*;

fn label(world: &mut World, node: &str, labels: Value) -> Result<()> {
    world.apply(Kind::Node, node, json!({"metadata": {"labels": labels}}))
}

#[test]
fn case_02_the_failure_domain_stays_once_a_volume_is_placed() -> Result<()> {
    for (is_used, expected) in [(false, "zone"), (true, "host")] {
        let mut world = World::calm()?;
        world.apply(Kind::Config, "default", json!({"spec": {}}))?;
        if is_used {
            world.apply(Kind::Claim, "data", claim("data", "8Mi").0)?;
            world.delete(Kind::Claim, "data")?;
            world.crash_controller();
        }
        for node in ["n1", "n2", "n3"] {
            label(&mut world, node, json!({"topology.kubernetes.io/zone": node}))?;
        }
        assert_eq!(world.get(Kind::Config, "default")["status"]["failureDomain"], expected);
    }
    Ok(())
}

#[test]
fn case_24_a_volume_without_an_object_is_kept_unless_the_config_says_otherwise() -> Result<()> {
    let mut world = World::calm()?;
    world.apply(Kind::Volume, "lost", json!({"spec": {"requiredCapacityBytes": 8 << 20}}))?;
    world.lose(Kind::Volume, "lost");
    let unknown = |world: &World| world.get(Kind::StorageNode, "n1")["status"]["unknownVolumes"][0]["name"].clone();
    world.run_for(11 * MINUTE)?;
    assert_eq!(unknown(&world), "lost");
    world.apply(Kind::Config, "default", json!({"spec": {"cleanup": {"unknown": "Delete"}}}))?;
    world.run_for(9 * MINUTE)?;
    assert_eq!(unknown(&world), "lost");
    world.run_for(2 * MINUTE)?;
    assert_eq!((unknown(&world), world.nodes[0].host.with(|machine| machine.images.len())), (Value::Null, 0));
    Ok(())
}

#[test]
fn a_volume_without_an_object_that_was_ever_mounted_is_always_kept() -> Result<()> {
    let mut world = World::calm()?;
    world.apply(Kind::Config, "default", json!({"spec": {"cleanup": {"unknown": "Delete"}}}))?;
    world.apply(Kind::Volume, "used", json!({"spec": {"requiredCapacityBytes": 8 << 20, "hostMount": {}}}))?;
    world.apply(Kind::Volume, "used", json!({"spec": {"hostMount": null}}))?;
    world.lose(Kind::Volume, "used");
    world.run_for(12 * MINUTE)?;
    assert_eq!(world.get(Kind::StorageNode, "n1")["status"]["unknownVolumes"][0]["name"], "used");
    Ok(())
}

#[test]
fn data_that_breaks_a_selector_or_a_rule_is_misplaced_and_stays() -> Result<()> {
    let mut world = World::calm()?;
    ["n1", "n2", "n3"].into_iter().try_for_each(|node| label(&mut world, node, json!({"row": node, "db": "yes"})))?;
    let template = json!({"nodes": {"matchLabels": {"db": "yes"}}, "rules": [{"type": "Apart", "over": "row"}]});
    edit(&mut world, json!({"members": 3, "claims": claims("8Mi"), "template": template}))?;
    let copies = configs(&world, "replicas");
    for (labels, words) in [
        (json!({"db": "no"}), Some("node n2 no longer matches its selectors")),
        (json!({"db": "yes", "row": "n3"}), Some("node n2 breaks the rule Apart")),
        (json!({"row": "n2"}), None),
    ] {
        label(&mut world, "n2", labels)?;
        for object in [world.get(Kind::Set, "db"), world.volume_of("data-db-0-1")] {
            let said = condition(object, "Misplaced")["message"].as_str();
            assert!(said.zip(words).map_or(said == words, |(said, words)| said.contains(words)), "{said:?}");
        }
        assert_eq!((ready(&world), &configs(&world, "replicas")), ("Ready", &copies));
    }
    Ok(())
}

#[test]
fn a_claim_waits_for_a_missing_or_mistaken_setting_and_is_placed_when_that_is_mended() -> Result<()> {
    let mut world = World::calm()?;
    world.apply(Kind::Claim, "data", claim("data", "8Mi").annotation("keelstone.io/policies", "p").0)?;
    world.apply(Kind::Policy, "p", json!({"spec": {"template": {"nodes": {"ref": "last"}}}}))?;
    assert_eq!(condition(world.get(Kind::Policy, "p"), "Ready")["reason"], "UnknownReference");
    let selectors = json!({"last": {"matchLabels": {"topology.keelstone.io/node": "n3"}}});
    world.apply(Kind::Config, "default", json!({"spec": {"selectors": selectors, "failureDomain": "a b"}}))?;
    assert_eq!(condition(world.get(Kind::Config, "default"), "Ready")["reason"], "InvalidSpec");
    assert_eq!(node_of(&world, "data"), "");
    world.apply(Kind::Config, "default", json!({"spec": {"failureDomain": null}}))?;
    assert_eq!(node_of(&world, "data"), "n3");
    Ok(())
}

#[test]
fn a_claim_that_is_added_to_a_pod_is_no_peer_of_the_pods_other_claims() -> Result<()> {
    let mut world = World::calm()?;
    world.apply(Kind::Policy, "p", json!({"spec": {"autoApply": {}, "template": {"rules": [{"type": "Apart"}]}}}))?;
    world.apply(Kind::Claim, "data", claim("data", "8Mi").class("waiting").on("n2").0)?;
    world.apply(Kind::Pod, "app", pod("app").mount("data", "/data").mount("log", "/log").0)?;
    world.apply(Kind::Claim, "log", claim("log", "8Mi").class("waiting").on("n2").0)?;
    world.apply(Kind::Claim, "other", claim("other", "8Mi").class("waiting").on("n2").0)?;
    assert_eq!(["data", "log", "other"].map(|claim| node_of(&world, claim)), ["n2", "n2", "n1"]);
    Ok(())
}

#[test]
fn a_volumegroup_shares_its_node() -> Result<()> {
    let mut world = World::calm()?;
    for (name, group, node) in [("a", "g", "n1"), ("b", "g", "n1"), ("c", "", "n2")] {
        world.apply(Kind::Volume, name, json!({"spec": {"requiredCapacityBytes": 8 << 20, "volumegroup": group}}))?;
        assert_eq!(world.get(Kind::Volume, name)["spec"]["accessibility"]["nodes"], json!([node]));
    }
    Ok(())
}
