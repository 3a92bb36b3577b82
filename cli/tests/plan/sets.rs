//! VolumeSets.

use serde_json::{Value, json};

use crate::support::*;

/// Each node set selects a node of its own, `n1` for the first, so a member's node tells its set.
fn divided(members: i64, counts: &[Value]) -> Value {
    let node_set = |(at, count): (i32, &Value)| json!({"name": format!("s{at}"), "count": count, "nodes": {"matchLabels": {"for": at.to_string()}}});
    set(1, members, json!({"defaultRules": false, "nodeSets": (1..).zip(counts).map(node_set).collect::<Value>()}))
}

fn numbered() -> Cluster {
    Cluster::labelled((1..=10).map(|at| json!({"for": at.to_string()})))
}

fn with_rule(shards: i64, members: i64, rule: Value) -> Value {
    set(shards, members, json!({"template": {"rules": [rule]}}))
}

#[test]
fn case_11_counts_round_and_one_set_takes_the_rest() {
    let plan = numbered().plan([divided(10, &[json!(3), json!("25%"), Value::Null, json!("25%+")])]);
    assert_eq!(plan.nodes(), "n1 n1 n1 n2 n2 n3 n3 n4 n4 n4");
}

#[test]
fn case_12_bad_counts_refuse_the_whole_set() {
    for (counts, reason, field) in [
        (vec![json!(3), json!("1/2")], "CountsExceedTotal", "spec.nodeSets: "),
        (vec![Value::Null, Value::Null], "InvalidSpec", "spec.nodeSets[1].count: "),
        (vec![json!("120%")], "InvalidSpec", "spec.nodeSets[0].count: "),
        (vec![json!("1/0")], "InvalidSpec", "spec.nodeSets[0].count: "),
        (vec![json!(-1)], "InvalidSpec", "spec.nodeSets[0].count: "),
    ] {
        let plan = numbered().plan([divided(4, &counts)]);
        assert_eq!((plan.error(), plan.claims().len()), (reason, 0));
        assert!(plan.message().starts_with(field), "{plan:?}");
    }
}

#[test]
fn case_13_members_keep_their_node_set_when_the_set_grows() {
    let halves = [json!("50%"), json!("50%")];
    assert_eq!(numbered().plan([divided(2, &halves), divided(4, &halves)]).nodes(), "n1 n2 n1 n2");
    assert_eq!(numbered().plan([divided(4, &halves)]).nodes(), "n1 n1 n2 n2");
    // The third of three is in neither, and stays so.
    assert_eq!(numbered().plan([divided(3, &halves), divided(4, &halves)]).nodes(), "n1 n2 n10 n1");
}

#[test]
fn case_14_a_shard_needs_a_candidate_and_an_odd_number_of_votes() {
    for (roles, reason) in [
        ("Candidate Candidate Voter Learner", ""),
        ("Learner Learner", ""),
        (" ", ""),
        ("Candidate Voter", "EvenVoters"),
        ("Voter Voter Voter", "NoCandidate"),
        ("Voter Voter", "NoCandidate"),
    ] {
        let sets =
            (0..).zip(roles.split(' ')).map(|(at, role)| json!({"name": format!("s{at}"), "count": 1, "role": role}));
        let sets: Vec<Value> = sets.collect();
        let plan = Cluster::flat(4).plan([set(1, sets.len() as i64, json!({"nodeSets": sets}))]);
        assert_eq!((plan.error(), plan.claims().len()), (reason, if reason.is_empty() { sets.len() } else { 0 }));
    }
}

#[test]
fn case_15_the_default_rules_spread_each_shard_and_the_set() {
    let plan = Cluster::zoned().plan([set(2, 3, json!({}))]);
    assert_eq!(plan.nodes(), "n1 n3 n5 n2 n4 n6");
    assert_eq!(plan.claims()[5]["name"], "data-db-1-2");
    assert_eq!(plan.0["sets"], json!([{"namespace": "default", "name": "db", "error": null}]));
}

#[test]
fn case_16_rolling_pins_each_member_to_its_slot() {
    assert_eq!(Cluster::flat(4).plan([set(4, 2, json!({"layout": "Rolling"}))]).nodes(), "n1 n2 n2 n3 n3 n4 n4 n1");
    let plan = Cluster::flat(2).plan([set(1, 3, json!({"layout": "Rolling"}))]);
    assert_eq!((plan.error(), plan.claims().len()), ("Unplaceable", 0));
    let message = plan.message();
    assert!(message.starts_with("shard 0, member 2: node n1 ") && message.contains("RuleViolated(shard-host)"));
    assert_eq!(
        Cluster::flat(2).plan([set(1, 3, json!({"layout": "Rolling", "defaultRules": false}))]).nodes(),
        "n1 n2 n1"
    );
}

#[test]
fn case_17_apart_admits_max_units_and_a_failed_shard_leaves_the_others() {
    let plan = Cluster::flat(2).plan([with_rule(5, 1, json!({"type": "Apart", "max": 2}))]);
    assert_eq!((plan.nodes().as_str(), plan.error()), ("n1 n2 n1 n2", "Unplaceable"));
    assert!(plan.message().starts_with("shard 4, "));
}

#[test]
fn case_18_together_keeps_members_in_one_zone() {
    let near = json!({"name": "near", "type": "Together", "over": "zone"});
    let plan = Cluster::zoned().plan([with_rule(1, 2, near.clone())]);
    assert_eq!((plan.nodes().as_str(), &plan.rejected()["n3"]), ("n1 n2", &json!("RuleViolated(near)")));
    let plan = Cluster::zoned().plan([with_rule(1, 3, near)]);
    assert_eq!((plan.error(), plan.claims().len()), ("Unplaceable", 0));
    assert!(["4 RuleViolated(near)", "2 RuleViolated(shard-host)"].iter().all(|it| plan.message().contains(it)));
}

#[test]
fn case_20_a_member_fits_in_all_its_pools_and_within_its_quota() {
    let cluster = Cluster::flat(2).and([
        pools("n1", &[("SSD", 500 * GIB), ("NVMe", 4 * GIB)]),
        pools("n2", &[("SSD", 30 * GIB), ("NVMe", 5 * GIB)]),
        class("ssd", json!({"poolClass": "SSD"})),
        class("nvme", json!({"poolClass": "NVMe"})),
    ]);
    let claims = json!([
        {"name": "data", "storageClassName": "ssd", "size": "30Gi"},
        {"name": "log", "storageClassName": "nvme", "size": "5Gi"},
    ]);
    let two = set(1, 1, json!({"claims": claims}));
    let plan = cluster.plan([two.clone()]);
    assert_eq!((plan.nodes().as_str(), plan.rejected()), ("n2 n2", &json!({"n1": "NoSpace"})));
    let limited = with(two, "/spec/quota", json!("34Gi"));
    assert_eq!(cluster.plan([limited.clone()]).error(), "QuotaExceeded");
    let overrides = json!([{"match": {"member": 0}, "sizes": {"data": "29Gi"}}]);
    assert_eq!(cluster.plan([with(limited, "/spec/overrides", overrides)]).nodes(), "n2 n2");
}

#[test]
fn case_24_removed_members_keep_their_room_unless_they_are_deleted() {
    let cluster = Cluster::flat(3).and(["n1", "n2", "n3"].map(|name| pools(name, &[("SSD", 10 * GIB)])));
    let cut = |more| cluster.and([set(1, 3, json!({})), set(1, 2, more)]);
    assert_eq!(cut(json!({})).plan([claim("other", "")]).nodes(), "n1 n2 Unplaceable");
    assert_eq!(cut(json!({})).plan([set(1, 3, json!({}))]).nodes(), "n1 n2 n3");
    assert_eq!(cut(json!({"cleanup": {"removed": "Delete"}})).plan([claim("other", "")]).nodes(), "n1 n2 n3");
    let held = cut(json!({"cleanup": {"removed": "Delete"}, "troubleshoot": true}));
    assert_eq!(held.plan([claim("other", "")]).nodes(), "n1 n2 n3 Unplaceable");
    assert_eq!(cluster.plan([set(1, 3, json!({"stop": true}))]).nodes(), "");
}

#[test]
fn a_claim_in_the_way_blocks_its_shard_until_it_is_labelled() {
    let (cluster, old) = (Cluster::flat(3), claim("data-db-0-1", ""));
    let plan = cluster.plan([old.clone(), set(2, 2, json!({}))]);
    assert_eq!((plan.nodes().as_str(), plan.error()), ("n1 n2 n3", "ClaimConflict"));
    let plan = cluster.plan([with(old, "/metadata/labels/keelstone.io~set", json!("db")), set(1, 2, json!({}))]);
    assert_eq!((plan.nodes().as_str(), plan.error()), ("n1 n2", ""));
}

#[test]
fn a_refused_change_leaves_the_members_and_a_larger_size_takes_room() {
    let (cluster, sized) = (Cluster::flat(1).and([set(1, 1, json!({}))]), |size| {
        set(1, 1, json!({"claims": [{"name": "data", "storageClassName": "local", "size": size}]}))
    });
    let plan = cluster.plan([set(2, 1, json!({"policies": ["none"]}))]);
    assert_eq!((plan.nodes().as_str(), plan.error()), ("n1", "UnknownReference"));
    assert_eq!(cluster.plan([sized("95Gi"), claim("other", "")]).nodes(), "n1 Unplaceable");
    assert_eq!(cluster.plan([sized("101Gi")]).error(), "Unplaceable");
    // It never shrinks, so a smaller size does not bring it within a quota.
    assert_eq!(cluster.plan([with(sized("1Gi"), "/spec/quota", json!("5Gi"))]).error(), "QuotaExceeded");
    assert_eq!(
        cluster.plan([sized("20Gi"), with(sized("10Gi"), "/spec/quota", json!("15Gi"))]).error(),
        "QuotaExceeded"
    );
}

#[test]
fn every_error_names_its_field_and_the_first_listed_wins() {
    let data = |class| json!({"name": "data", "storageClassName": class, "size": "1Gi"});
    let log = json!({"name": "log", "storageClassName": "two", "size": "1Gi"});
    let rule = |rule| json!({"template": {"rules": [rule]}});
    let bad_term = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Is"}]}]});
    let cluster = Cluster::flat(3).and([class("two", json!({"replicaNumber": "2"}))]);
    for (spec, reason, field) in [
        (json!({"template": {"nodes": bad_term}}), "InvalidSpec", "nodeSelectorTerms[0].matchExpressions[0]: operator"),
        (json!({"claims": [data("local"), data("local")]}), "InvalidSpec", "spec.claims[1].name"),
        (json!({"nodeSets": [{"name": "a", "count": 0}, {"name": "a"}]}), "InvalidSpec", "spec.nodeSets[1].name"),
        (json!({"members": 2, "claimName": "{claim}-{shard}"}), "InvalidSpec", "spec.claimName"),
        (json!({"template": {"copies": 5}}), "InvalidSpec", "spec.template.copies"),
        (json!({"claims": [data("local"), log]}), "InvalidSpec", "spec.claims: "),
        (rule(json!({"type": "Apart", "max": 0})), "InvalidSpec", "spec.template.rules[0].max"),
        (rule(json!({"type": "Apart", "max": 2, "required": false})), "InvalidSpec", "spec.template.rules[0].max"),
        (rule(json!({"type": "Exclusive"})), "InvalidSpec", "spec.template.rules[0].same"),
        (json!({"shards": 1024, "members": 256, "claims": []}), "InvalidSpec", "spec.claims: give at least one"),
        (json!({"shards": 1025}), "InvalidSpec", "spec.shards"),
        (json!({"members": i64::MAX}), "InvalidSpec", "spec.members"),
        (json!({"shards": 1024, "members": 256}), "InvalidSpec", "at most 2048 claims"),
        (json!({"template": {"rules": vec![json!({"type": "Apart"}); 65]}}), "InvalidSpec", "the limit is 64"),
        (json!({"policies": ["none"], "layout": "Round"}), "InvalidSpec", "spec.layout"),
        (json!({"policies": ["none"], "quota": 1}), "UnknownReference", "spec.policies[0]"),
        (json!({"claims": [data("none")]}), "UnknownReference", "spec.claims[0].storageClassName"),
        (json!({"nodeSets": [{"name": "a", "count": 2}], "quota": 1}), "CountsExceedTotal", "spec.nodeSets"),
        (json!({"members": 9, "quota": 1}), "QuotaExceeded", "spec.quota"),
    ] {
        let plan = cluster.plan([set(1, 1, spec)]);
        assert!(plan.error() == reason && plan.message().contains(field) && plan.claims().is_empty(), "{plan:?}");
    }
}
