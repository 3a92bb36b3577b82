//! The examples of the placement guide do what they say.

use crate::support::*;

/// On the examples' own cluster, with whatever `between` adds to it.
fn plan(between: &str, examples: &[&str]) -> Plan {
    let file = |name: &&str| format!("--filename=../deploy/examples/{name}.yaml");
    let files: Vec<_> =
        [file(&"cluster"), "--filename=-".into()].into_iter().chain(examples.iter().map(file)).collect();
    let arguments: Vec<_> = files.iter().map(String::as_str).chain(["-o", "json"]).collect();
    Plan::of(&run(&arguments, between.as_bytes()))
}

/// With so much room on n1 that every claim would go there but for a rule.
fn lopsided() -> String {
    pools("n1", &[("SSD", 9000 * GIB)]).to_string()
}

#[test]
fn each_paxos_shard_has_a_member_in_each_zone() {
    assert_eq!(
        plan(&pools("n1", &[("SSD", 1024 * GIB)]).to_string(), &["paxos"]).nodes(),
        "n1 n1 n3 n3 n5 n5 n2 n2 n4 n4 n6 n6"
    );
}

#[test]
fn clickhouse_rolls_over_nodes_that_it_keeps_to_itself() {
    let plan = plan(&lopsided(), &["clickhouse", "claims/strimzi"]);
    assert_eq!(plan.nodes(), "n1 n2 n2 n3 n3 n4 n5 n6 n5");
}

#[test]
fn a_stretched_set_has_a_member_in_each_zone_and_none_at_the_witness() {
    let witness = |name| node(name, serde_json::json!({ZONE: "c", "site": "witness"}));
    let nodes = serde_json::json!([witness("n5"), witness("n6"), pools("n5", &[("SSD", 9000 * GIB)])]);
    assert_eq!(plan(&nodes.to_string(), &["arbiter"]).nodes(), "n1 n3");
}

#[test]
fn each_operators_policy_matches_its_claims_and_spreads_them() {
    for (name, expected) in [("cloudnative-pg", "n1 n3 n5"), ("strimzi", "n1 n3 n5"), ("altinity", "n1 n3 n2 n4")] {
        let claims = format!("claims/{name}");
        assert_eq!(plan(&lopsided(), &[name, &claims]).nodes(), expected, "{name}");
        assert!(plan(&lopsided(), &[&claims]).nodes().split(' ').all(|node| node == "n1"), "{name}");
    }
}
