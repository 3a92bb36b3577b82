//! Lone claims. Case 9 is with the chart's tests, 22 with the planner's, and 23 and 24 with the controller's.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn case_01_auto_takes_the_widest_domain_that_all_storage_nodes_have() {
    let racks =
        [("a", "r1"), ("a", "r2"), ("b", "r3"), ("b", "r3")].map(|(zone, rack)| json!({ZONE: zone, RACK: rack}));
    for (cluster, expected) in [
        (Cluster::zoned(), "zone"),
        (Cluster::stretch(), "zone"),
        (Cluster::in_zones("aabb"), "host"),
        (Cluster::labelled(racks), "rack"),
        (Cluster::zoned().and([node("n6", json!({}))]), "host"),
    ] {
        assert_eq!(cluster.plan([]).0, json!({"failureDomain": expected, "sets": [], "claims": []}));
    }
}

#[test]
fn case_02_the_first_volume_fixes_the_domain_and_only_an_explicit_value_changes_it() {
    let labelled = [("n1", "a"), ("n2", "b"), ("n3", "c")].map(|(name, zone)| node(name, json!({ZONE: zone})));
    assert_eq!(Cluster::flat(3).plan(labelled.clone()).0["failureDomain"], "zone");
    let used = Cluster::flat(3).and([claim("data", "")]).and(labelled);
    assert_eq!(used.plan([]).0["failureDomain"], "host");
    assert_eq!(used.plan([config(json!({}))]).0["failureDomain"], "host");
    let explicit = used.and([config(json!({"failureDomain": "zone"}))]);
    assert_eq!(explicit.plan([config(json!({"failureDomain": "Auto"}))]).0["failureDomain"], "zone");
}

#[test]
fn case_03_the_most_bytes_left_win_in_any_order() {
    let free = [("n1", 50), ("n2", 80), ("n3", 80)].map(|(name, free)| pools(name, &[("SSD", free * GIB)]));
    let mut cluster = Cluster(["n1", "n2", "n3"].map(|name| node(name, json!({}))).into()).and(free);
    cluster.0.push(class("local", json!({})));
    let row = json!({
        "namespace": "default", "name": "data", "pool": "SSD", "copies": 1, "nodes": ["n2"], "error": null,
        "rejected": {},
    });
    for _ in 0..2 {
        assert_eq!(cluster.plan([claim("data", "")]).0, json!({"failureDomain": "host", "sets": [], "claims": [row]}));
        cluster.0.reverse();
    }
}

#[test]
fn case_04_each_node_has_its_first_reason() {
    let storage = || json!({"role": "storage"});
    let plan = Cluster::labelled([json!({}), storage(), storage(), storage(), storage()]).plan([
        config(json!({"storageNodes": {"matchLabels": storage()}})),
        with(node("n2", storage()), "/spec/unschedulable", json!(true)),
        pools("n2", &[("SSD", 0)]),
        with(node("n3", storage()), "/spec/taints", json!([{"key": "k", "effect": "NoSchedule"}])),
        pools("n4", &[("SSD", 10236 << 20)]),
        pools("n5", &[("SSD", 10 * GIB)]),
        claim("data", ""),
    ]);
    assert_eq!(plan.nodes(), "n5");
    assert_eq!(*plan.rejected(), json!({"n1": "NotStorageNode", "n2": "Cordoned", "n3": "Tainted", "n4": "NoSpace"}));
}

#[test]
fn case_05_copies_spread_over_the_failure_domain() {
    assert_eq!(Cluster::zoned().place(json!({"copies": 3})).nodes(), "n1+n3+n5");
    assert_eq!(Cluster::zoned().place(json!({"copies": 4})).nodes(), "n1+n3+n5+n2");
}

#[test]
fn case_06_an_outage_does_not_put_two_copies_in_one_zone_and_reserves_nothing() {
    let not_ready = json!([{"type": "Ready", "status": "False"}]);
    let down = |(name, zone)| with(node(name, json!({ZONE: zone})), "/status/conditions", not_ready.clone());
    let offline = |name| with(pools(name, &[("SSD", 100 * GIB)]), "/status/state", json!("Offline"));
    let cluster = Cluster::zoned().and([("n3", "b"), ("n4", "b")].map(down)).and(["n5", "n6"].map(offline));
    let plan = cluster.plan([policy("p", json!({"copies": 2})), claim("two", "p"), claim("one", "")]);
    assert_eq!(plan.nodes(), "Unplaceable n1");
    let rest = ["n3", "n4", "n5", "n6"].map(|name| (name, "NotReady"));
    let expected: Value = [("n1", "HasCopy"), ("n2", "DomainFull")].into_iter().chain(rest).collect();
    assert_eq!(plan.claims()[0]["rejected"], expected);
    assert_eq!(cluster.place(json!({"copies": 2, "nodes": {"matchLabels": {ZONE: "a"}}})).nodes(), "n1+n2");
}

#[test]
fn case_07_an_arbiter_never_holds_data() {
    for (copies, expected) in [(2, "n1+n3"), (3, "n1+n3+n2"), (4, "n1+n3+n2+n4")] {
        let plan = Cluster::stretch().place(json!({"copies": copies}));
        assert_eq!((plan.nodes().as_str(), &plan.rejected()["x1"]), (expected, &json!("NotStorageNode")));
    }
}

#[test]
fn case_08_a_named_selector_is_anded_with_the_rest() {
    let west =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a", "b"]}]}]});
    let cluster = Cluster::zoned()
        .and([("n4", "b"), ("n5", "c")].map(|(name, zone)| node(name, json!({ZONE: zone, "gen": "2"}))))
        .and([config(json!({"selectors": {"west": west}}))]);
    assert_eq!(cluster.place(json!({"nodes": {"ref": "west", "matchLabels": {"gen": "2"}}})).nodes(), "n4");
    let plan = cluster.place(json!({"nodes": {"ref": "east"}}));
    assert_eq!(plan.nodes(), "UnknownReference");
    assert!(plan.message().starts_with("spec.template.nodes.ref: "), "{plan:?}");
}

#[test]
fn case_10_layers_merge_in_order_and_zero_is_a_value() {
    // No node can limit I/O, so the claim is placed only if its iops end up as 0.
    let unlimited = |name| with(pools(name, &[("SSD", 100 * GIB)]), "/status/missingFeatures", json!(["IOLimits"]));
    let cluster = Cluster::flat(3).and(["n1", "n2", "n3"].map(unlimited)).and([
        config(json!({"defaults": {"pool": "NVMe"}})),
        with(policy("auto", json!({"copies": 2, "iops": 100})), "/spec/autoApply", json!({})),
        class("local", json!({"replicaNumber": "3"})),
        with(policy("fill", json!({"copies": 1, "pool": "SSD"})), "/spec/merge", json!("FillEmpty")),
        policy("free", json!({"iops": 0})),
    ]);
    let plan = cluster.plan([claim("data", "fill,free")]);
    assert_eq!((plan.nodes().as_str(), &plan.claims()[0]["pool"]), ("n1+n2+n3", &json!("SSD")));
    assert_eq!(cluster.plan([claim("data", "fill")]).rejected()["n1"], "Unsupported");
    // Named again, the automatic policy counts only there.
    assert_eq!(cluster.plan([claim("data", "fill,auto,free")]).nodes(), "n1+n2");
}

#[test]
fn case_19_exclusive_binds_those_who_come_later() {
    let rules = json!([{"type": "Exclusive", "same": ["namespace"], "scope": "Global"}]);
    let of = |namespace, name, policies| with(claim(name, policies), "/metadata/namespace", json!(namespace));
    let plan = Cluster::flat(2).plan([
        pools("n1", &[("SSD", 200 * GIB)]),
        policy("own", json!({"rules": rules})),
        of("p", "a", "own"),
        of("q", "b", ""),
        of("p", "c", ""),
    ]);
    assert_eq!(plan.nodes(), "n1 n2 n1");
    assert_eq!(plan.claims()[1]["rejected"], json!({"n1": "RuleViolated(Exclusive)"}));
}

#[test]
fn case_21_the_schedulers_node_is_a_pin_and_a_refusal_steers() {
    let on = |name, policies, node| {
        with(claim(name, policies), "/metadata/annotations/volume.kubernetes.io~selected-node", json!(node))
    };
    let immediate = Cluster::flat(3).and([
        policy("apart", json!({"rules": [{"type": "Apart"}]})),
        policy("two", json!({"copies": 2})),
        on("peer", "apart", "n1"),
    ]);
    let waiting = immediate.and([with(class("local", json!({})), "/volumeBindingMode", json!("WaitForFirstConsumer"))]);
    assert_eq!(waiting.plan([on("data", "apart", "n1")]).nodes(), "n1 n2");
    assert_eq!(waiting.plan([on("data", "apart", "n3")]).nodes(), "n1 n3");
    assert_eq!(waiting.plan([on("data", "apart,two", "n3")]).nodes(), "n1 n3+n2");
    assert_eq!(immediate.plan([on("data", "apart", "n1")]).nodes(), "n1 Unplaceable");
}

#[test]
fn what_failed_is_tried_again_after_later_nodes_and_settings() {
    let late = Cluster(vec![claim("data", "p")]).and(Cluster::flat(2).0).and([pools("n2", &[("SSD", 200 * GIB)])]);
    assert_eq!(late.plan([]).nodes(), "UnknownReference");
    assert_eq!(late.plan([policy("p", json!({}))]).nodes(), "n2");
}

#[test]
fn a_repeated_document_is_an_update_and_planned_room_stays_taken() {
    let small = pools("n1", &[("SSD", 15 * GIB)]);
    let plan = Cluster::flat(1).plan([small.clone(), claim("a", ""), claim("a", ""), small, claim("b", "")]);
    assert_eq!(plan.nodes(), "n1 Unplaceable");
}

#[test]
fn a_whole_disk_is_given_once() {
    let disks = json!([
        {"devPath": "/dev/sdb", "capacityBytes": 20 * GIB, "state": "Available"},
        {"devPath": "/dev/sdc", "capacityBytes": 20 * GIB, "state": "InUse"},
    ]);
    let storage = with(pools("n2", &[]), "/status/pools/LocalDisk_PoolHDD/disks", disks);
    let plan =
        Cluster::flat(2).plan([storage, class("local", json!({"diskType": "HDD"})), claim("a", ""), claim("b", "")]);
    assert_eq!(plan.nodes(), "n2 Unplaceable");
}

#[test]
fn a_claim_without_a_class_gets_the_default_and_other_provisioners_claims_are_left_out() {
    let default = "/metadata/annotations/storageclass.kubernetes.io~is-default-class";
    let plan = Cluster::flat(1).plan([
        with(class("local", json!({})), default, json!("true")),
        with(class("other", json!({})), "/provisioner", json!("example.com/other")),
        with(claim("a", ""), "/spec/storageClassName", Value::Null),
        with(claim("b", ""), "/spec/storageClassName", json!("other")),
        with(claim("c", ""), "/spec/storageClassName", json!("")),
    ]);
    assert_eq!((plan.nodes().as_str(), &plan.claims()[0]["name"]), ("n1", &json!("a")));
}

#[test]
fn cap_8_and_9_thin_claims_go_by_the_thin_pool_its_ratio_and_its_thresholds() {
    let thin = |pool| with(pools("n1", &[("SSD", 0)]), "/status/pools/LocalStorage_PoolSSD/thinPool", pool);
    let roomy = thin(json!({"spareBytes": 11 * GIB}));
    let cluster = Cluster::flat(1).and([roomy.clone(), class("local", json!({"thin": "true"}))]);
    // Described again, the node keeps what the plan has put there.
    assert_eq!(cluster.plan([claim("a", ""), roomy.clone(), claim("b", "")]).nodes(), "n1 Unplaceable");
    assert_eq!(cluster.plan([class("local", json!({})), claim("a", "")]).nodes(), "Unplaceable");
    let doubled = with(roomy, "/spec/thinPool/overProvisionRatio", json!("2"));
    assert_eq!(cluster.plan([doubled, claim("a", ""), claim("b", ""), claim("c", "")]).nodes(), "n1 n1 Unplaceable");
    let closed = thin(json!({"spareBytes": 11 * GIB, "closed": "it is 90% full"}));
    assert_eq!(cluster.plan([closed, claim("a", "")]).rejected()["n1"], "NoSpace");

    let sized = |size| set(1, 1, json!({"claims": [{"name": "data", "storageClassName": "local", "size": size}]}));
    assert_eq!(cluster.plan([sized("5Gi"), sized("10Gi")]).error(), "");
    assert_eq!(cluster.plan([sized("5Gi"), sized("12Gi")]).error(), "Unplaceable");
}

#[test]
fn a_draining_node_gets_no_claim() {
    let draining = with(pools("n1", &[("SSD", 200 * GIB)]), "/spec/drain", json!(true));
    let plan = Cluster::flat(2).plan([draining, claim("data", "")]);
    assert_eq!((plan.nodes().as_str(), &plan.rejected()["n1"]), ("n2", &json!("Draining")));
}
