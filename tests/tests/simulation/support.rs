//! Short ways to say and see things.

use std::time::Duration;

use anyhow::Result;
use keelstone_controller::cluster::Kind;
use keelstone_tests::manifest::{Claim, DRIVER};
use keelstone_tests::sim::World;
use serde_json::{Value, json};

pub const MINUTE: Duration = Duration::from_secs(60);

/// Of the class `immediate`, as Kubernetes hands it over.
pub fn claim(name: &str, size: &str) -> Claim {
    keelstone_tests::claim(name, size).class("immediate").annotation("volume.kubernetes.io/storage-provisioner", DRIVER)
}

pub fn claims(size: &str) -> Value {
    json!([{"name": "data", "storageClassName": "waiting", "size": size}])
}

/// Changes the spec of the set `db`.
pub fn edit(world: &mut World, spec: Value) -> Result<()> {
    world.apply(Kind::Set, "db", json!({"spec": spec}))
}

/// With the set `db` of one shard, whose three members are on n1, n2 and n3.
pub fn world_with_set() -> Result<World> {
    let mut world = World::calm()?;
    edit(&mut world, json!({"members": 3, "claims": claims("8Mi")}))?;
    assert_eq!(ready(&world), "Ready");
    Ok(world)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The reason of the condition Ready of the set `db`.
pub fn ready(world: &World) -> &str {
    condition(world.get(Kind::Set, "db"), "Ready")["reason"].as_str().unwrap_or_default()
}

pub fn node_of<'a>(world: &'a World, claim: &str) -> &'a str {
    world.volume_of(claim)["spec"]["config"]["replicas"][0]["hostname"].as_str().unwrap_or_default()
}

pub fn volume_name(world: &World, claim: &str) -> String {
    world.volume_of(claim)["metadata"]["name"].as_str().unwrap_or_default().into()
}

/// A field of the VolumeConfig of each of the three members.
pub fn configs(world: &World, field: &str) -> Value {
    (0..3).map(|member| world.volume_of(&format!("data-db-0-{member}"))["spec"]["config"][field].clone()).collect()
}

pub fn switch_off(world: &mut World, node: usize) {
    world.nodes[node].is_off = true;
    world.nodes[node].crash();
}
