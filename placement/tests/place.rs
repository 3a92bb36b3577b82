//! Single placements, and what the scheduler is offered.

mod support;

use std::cmp::Reverse;

use keelstone_api::Accessibility;
use keelstone_model::{Bytes, Home, NodeName, PoolClass, ThinLimits, Uuid, limits};
use keelstone_placement::Rejection::*;
use keelstone_placement::{
    Candidate, Demand, FreeDisk, Need, Pin, Placement, Planner, PodFit, Rejection, ResourceIds, Selector, Space,
    ThinRoom, Unit,
};
use serde_json::json;
use support::{RACK, ZONE, claim, class, config, name, node, object, set};

fn flat(free: &[Bytes]) -> Vec<Candidate> {
    (1..).zip(free).map(|(number, &free)| node(number, json!({}), free)).collect()
}

/// Two nodes in each of three zones.
fn zoned() -> Vec<Candidate> {
    (1..).zip(["a", "a", "b", "b", "c", "c"]).map(|(at, zone)| node(at, json!({ZONE: zone}), Bytes::gib(100))).collect()
}

fn planner(nodes: &[Candidate]) -> Planner {
    let mut planner = Planner::default();
    for node in nodes {
        planner.set_node(&node.name, Some(node.clone()));
    }
    planner.set_class("ssd", Some(class(json!({"poolClass": "SSD"}))));
    planner
}

fn demand(size: Bytes, copies: usize) -> Demand {
    Demand { need: Need::Pool(PoolClass::Ssd, size), copies }
}

fn unit(sizes: &[Bytes]) -> Unit {
    Unit { demands: sizes.iter().map(|&size| demand(size, 1)).collect(), ..Unit::default() }
}

fn chosen(nodes: &[Candidate], unit: &Unit) -> Option<NodeName> {
    planner(nodes).place(unit).choice().map(|choice| choice.node.clone())
}

fn reasons(placement: &Placement, attempt: usize) -> Vec<Option<Rejection>> {
    placement.attempts[attempt].verdicts.iter().map(|(_, verdict)| verdict.clone().err()).collect()
}

fn free(planner: &Planner, number: usize) -> Bytes {
    planner.node(&name(number)).expect("the node exists").space.pools[&PoolClass::Ssd]
}

#[test]
fn the_node_with_most_left_wins_and_then_the_first_name() {
    let placement = planner(&flat(&[50, 80, 80].map(Bytes::gib))).place(&unit(&[Bytes::gib(10)]));
    assert_eq!(placement.nodes().unwrap(), [name(2)]);
    let left: Vec<_> = placement.attempts[0].verdicts.iter().map(|(_, it)| it.as_ref().unwrap().bytes_left).collect();
    assert_eq!(left, [40, 70, 70].map(|size| Reverse(Bytes::gib(size))));
}

#[test]
fn each_node_is_rejected_by_its_first_failing_filter_and_an_exact_fit_passes() {
    let mut nodes = flat(&[Bytes::gib(100), Bytes::ZERO, Bytes::gib(100), Bytes::mib(10236), Bytes::gib(10)]);
    (nodes[0].ready, nodes[1].cordoned) = (false, true);
    nodes[2].taints = object(json!([{"key": "storage", "effect": "NoSchedule"}]));
    let mut unit = unit(&[Bytes::gib(10)]);
    let expected = [Some(NotReady), Some(Cordoned), Some(Tainted), Some(NoSpace), None];
    assert_eq!(reasons(&planner(&nodes).place(&unit), 0), expected);

    assert_eq!(chosen(&nodes, &Unit { pins: vec![Pin::Named(name(3))], ..unit.clone() }), None);
    assert_eq!(chosen(&nodes, &Unit { pins: vec![Pin::Scheduled(name(3))], ..unit.clone() }), Some(name(3)));
    unit.profile.tolerations = object(json!([{"key": "storage", "operator": "Exists"}]));
    assert_eq!(chosen(&nodes, &unit), Some(name(3)));
}

#[test]
fn cap_4_a_unit_fits_whole_or_not_at_all() {
    let (nodes, unit) = (flat(&[Bytes::gib(10), Bytes::gib(13)]), unit(&[Bytes::gib(6); 2]));
    assert_eq!(chosen(&nodes, &unit), Some(name(2)));
    assert_eq!(
        planner(&nodes).place(&Unit { pins: vec![Pin::Scheduled(name(1))], ..unit }).refusal().message,
        "node n1 cannot give 6Gi in the SSD pool and 6Gi in the SSD pool: \
         1 NoSpace (ask for less, delete volumes or add capacity)"
    );
}

#[test]
fn selectors_from_every_source_are_all_required() {
    let mut nodes = flat(&[90, 80, 70, 60].map(Bytes::gib));
    for (node, (zone, generation)) in nodes.iter_mut().zip([("a", "1"), ("b", "1"), ("b", "2"), ("b", "3")]) {
        node.labels = [(Accessibility::ZONE_LABEL.into(), zone.into()), ("gen".into(), generation.into())].into();
    }
    let mut unit = unit(&[Bytes::gib(1)]);
    unit.profile.selectors.extend(Selector::of_accessibility(&Accessibility::default()));
    assert_eq!(chosen(&nodes, &unit), Some(name(1)));
    unit.profile.selectors.extend(Selector::of_accessibility(&object(json!({"zones": [" b"]}))));
    assert_eq!(chosen(&nodes, &unit), Some(name(2)));
    let allowed: Vec<_> = object(json!([{"matchLabelExpressions": [{"key": "gen", "values": ["2", "3"]}]}]));
    unit.profile.selectors.extend(Selector::of_topologies(&allowed));
    assert_eq!(chosen(&nodes, &unit), Some(name(3)));
    let terms = json!([{}, {"matchExpressions": [{"key": "gen", "operator": "Gt", "values": ["2"]}]}]);
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    unit.profile.selectors.extend(Selector::of_pod(&object(json!({"containers": [], "affinity": affinity}))));
    assert_eq!(chosen(&nodes, &unit), Some(name(4)));
}

#[test]
fn a_whole_disk_is_the_smallest_that_fits_and_then_the_first_by_name() {
    let disk = |(id, name, size): (u128, &str, u64)| FreeDisk {
        name: name.into(),
        id: Uuid::from_u128(id),
        class: PoolClass::Hdd,
        size: Bytes::gib(size),
    };
    let mut space =
        Space { disks: [(1, "d", 9), (2, "c", 4), (3, "b", 4), (4, "a", 1)].map(disk).into(), ..Space::default() };
    let mut take = |class| space.take(Need::Disk(class, Bytes::gib(2))).and_then(|grant| grant.disk);
    assert_eq!(take(PoolClass::Ssd), None);
    assert_eq!(
        [(); 4].map(|()| take(PoolClass::Hdd)),
        [Some("b"), Some("c"), Some("d"), None].map(|it| it.map(Into::into))
    );
}

#[test]
fn a_node_takes_no_more_than_the_limit_of_volumes() {
    let mut nodes = flat(&[Bytes::gib(100)]);
    (1..limits::VOLUMES_PER_NODE)
        .for_each(|_| nodes[0].space.charge(Home::Pool(PoolClass::Ssd), false, limits::EXTENT));
    assert!(chosen(&nodes, &unit(&[limits::EXTENT])).is_some());
    assert!(chosen(&nodes, &unit(&[limits::EXTENT; 2])).is_none());
}

#[test]
fn a_rebuild_places_and_charges_only_the_missing_copy() {
    let (mut nodes, mut planner) = (zoned(), planner(&zoned()));
    let rules = json!([{"type": "Apart", "over": "zone"}]);
    planner.set_config(Some(&config(json!({"defaults": {"copies": 3, "rules": rules}}))));
    let claim = claim(json!({"namespace": "shop", "name": "data"}), "ssd", "10Gi");
    let (wish, profile) = planner.resolve_claim(&claim).unwrap().unwrap();
    let mut unit = Unit::of_claims([(&wish, &profile)]);
    planner.commit("data", &unit, &[1, 3, 5].map(name));

    nodes[2].ready = false;
    planner.set_node(&name(3), Some(nodes.remove(2)));
    unit.held = vec![name(1), name(5)];
    let placement = planner.place(&unit);
    // The copy that is being replaced is no peer, or the rule would close its zone.
    let expected = [Some(HasCopy), Some(DomainFull), Some(NotReady), None, Some(HasCopy), Some(DomainFull)];
    assert_eq!(reasons(&placement, 0), expected);
    assert_eq!(placement.nodes().unwrap(), [name(4)]);
    planner.commit("data", &unit, &[1, 5, 4].map(name));
    assert_eq!([1, 4, 5].map(|number| free(&planner, number)), [Bytes::gib(90); 3]);
}

#[test]
fn a_pods_claim_with_fewer_copies_takes_the_first_node_only() {
    let mut planner = planner(&flat(&[10, 40, 90].map(Bytes::gib)));
    let demands = vec![demand(Bytes::gib(30), 1), demand(Bytes::gib(10), 3)];
    let pod = PodFit::of(&object(json!({"containers": [], "nodeSelector": {"gpu": "yes"}})));
    planner.set_node(&name(2), Some(node(2, json!({"gpu": "yes"}), Bytes::gib(40))));
    let unit = Unit { demands, pod: Some(pod), ..Unit::default() };
    let nodes = planner.place(&unit).nodes().unwrap();
    assert_eq!(nodes, [2, 3, 1].map(name));
    planner.commit("pod", &unit, &nodes);
    assert_eq!([1, 2, 3].map(|number| free(&planner, number)), [0, 0, 80].map(Bytes::gib));
}

#[test]
fn a_shard_that_fails_at_its_last_member_gives_back_its_room_and_its_rules() {
    let mut planner = planner(&[1, 2].map(|number| node(number, json!({RACK: "r"}), Bytes::gib(100))));
    let rules = json!([{"type": "Exclusive", "same": ["namespace"], "scope": "Global", "over": "rack"}]);
    let claims = json!([{"name": "data", "storageClassName": "ssd", "size": "10Gi"}]);
    let spec = json!({"members": 3, "claims": claims, "template": {"rules": rules}});
    let mut design = planner.design(&set(json!({"namespace": "shop", "name": "db"}), spec), |_| None).unwrap();
    let before = planner.place(&unit(&[Bytes::gib(1)]));
    let failures = planner.plan_set(&mut design, |_, _| {});
    assert_eq!(failures.iter().map(|it| (it.shard, it.member)).collect::<Vec<_>>(), [(0, 2)]);
    assert!(!planner.has_placed_anything());
    assert_eq!(planner.place(&unit(&[Bytes::gib(1)])), before);
}

#[test]
fn a_node_offers_nothing_only_if_it_fails_one_of_the_first_three_filters() {
    let mut nodes = zoned();
    (nodes[3].ready, nodes[4].cordoned) = (false, true);
    nodes[0].labels.insert("site".into(), "witness".into());
    nodes[1].labels.insert("old".into(), "yes".into());
    nodes[5].taints = object(json!([{"key": "storage", "effect": "NoSchedule"}]));
    let mut planner = planner(&nodes);
    planner.set_config(Some(&config(json!({"arbiter": {"nodes": {"matchLabels": {"site": "witness"}}}}))));
    let only = |key, operator| json!({"nodes": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator}]}]}});
    planner.set_policy("new", Some(&object(json!({"template": only("old", "DoesNotExist")}))));
    // It binds only some of the class's claims, so it must not hide nodes from the others.
    let some = json!({"autoApply": {"matchLabels": {"tier": "db"}}, "template": only("db", "Exists")});
    planner.set_policy("some", Some(&object(some)));

    let offers = [1, 2, 3, 4, 5, 6].map(|number| planner.offer(&class(json!({"policies": "new"})), &name(number)));
    assert_eq!(offers, [0, 0, 100, 0, 100, 100].map(|size| Some((Bytes::gib(size), Bytes::gib(size)))));
    assert_eq!(planner.offer(&class(json!({"policies": "missing"})), &name(3)), None);
    assert_eq!(planner.offer(&class(json!({})), &name(7)), None);
}

#[test]
fn the_largest_volume_on_offer_is_whole_extents_or_one_disk() {
    let mut nodes = flat(&[Bytes::mib(11)]);
    let disk = |size: u64| FreeDisk {
        name: size.to_string(),
        id: Uuid::from_u128(size.into()),
        class: PoolClass::Hdd,
        size: Bytes::gib(size),
    };
    nodes[0].space.disks = vec![disk(4), disk(9)];
    let offer = |parameters| planner(&nodes).offer(&class(parameters), &name(1));
    assert_eq!(offer(json!({"poolClass": "SSD"})), Some((Bytes::mib(11), Bytes::mib(8))));
    assert_eq!(offer(json!({"diskType": "HDD"})), Some((Bytes::gib(13), Bytes::gib(9))));
    assert_eq!(offer(json!({"poolClass": "NVMe"})), Some((Bytes::ZERO, Bytes::ZERO)));
}

#[test]
fn case_22_a_mirrored_volume_takes_the_lowest_free_resource_id() {
    let settings = |parameters| {
        let mut planner = planner(&zoned());
        planner.set_class("ssd", Some(class(parameters)));
        planner.resolve_claim(&claim(json!({"name": "data"}), "ssd", "10Gi")).unwrap().unwrap().0.settings
    };
    let (mirrored, mut ids) = (settings(json!({"replicaNumber": "2"})), ResourceIds::default());
    assert_eq!([ids.take(&mirrored), ids.take(&mirrored)], [0, 1]);
    ids.0.remove(&0);
    assert_eq!(ids.take(&settings(json!({}))), -1);
    assert_eq!([ids.take(&mirrored), ids.take(&settings(json!({"convertible": "true"})))], [0, 2]);
}

fn thin(size: Bytes) -> Unit {
    Unit { demands: vec![Demand { need: Need::Thin(PoolClass::Ssd, size), copies: 1 }], ..Unit::default() }
}

/// A node whose volume group has `free` in extents, and whose thin pool has `room`.
fn lvm(number: usize, free: Bytes, room: ThinRoom) -> Candidate {
    let mut node = node(number, json!({}), free);
    node.space.thin.insert(PoolClass::Ssd, room);
    node
}

fn offered(nodes: &[Candidate], parameters: serde_json::Value) -> Bytes {
    planner(nodes).offer(&class(parameters), &name(1)).expect("the class is good").1
}

#[test]
fn cap_8_an_empty_thin_pool_that_fills_its_group_takes_thin_volumes_and_no_thick_ones() {
    let nodes = [lvm(1, Bytes::ZERO, ThinRoom { spare: Bytes::gib(101), ..ThinRoom::default() })];
    assert_eq!(chosen(&nodes, &unit(&[limits::EXTENT])), None);
    assert_eq!(offered(&nodes, json!({"poolClass": "SSD"})), Bytes::ZERO);
    let largest = offered(&nodes, json!({"poolClass": "SSD", "thin": "true"}));
    assert!(largest > Bytes::gib(100) && largest < Bytes::gib(101), "{largest}");
    assert_eq!(chosen(&nodes, &thin(largest)), Some(name(1)));
    assert_eq!(chosen(&nodes, &thin(largest + limits::EXTENT)), None);
}

#[test]
fn a_thin_volume_costs_its_share_and_takes_the_spare_room_before_free_extents() {
    let limits = ThinLimits { overcommit: 200, ..ThinLimits::default() };
    let mut planner = planner(&[lvm(1, Bytes::gib(10), ThinRoom { limits, spare: Bytes::gib(5), is_closed: false })]);
    planner.commit("a", &thin(Bytes::gib(8)), &[name(1)]);
    assert_eq!(free(&planner, 1), Bytes::gib(10));
    planner.commit("b", &thin(Bytes::gib(8)), &[name(1)]);
    // Half of 16Gi for data and 16Mi for metadata, of which 5Gi were there.
    assert_eq!(free(&planner, 1), Bytes::gib(7) - Bytes::mib(16));
    assert_eq!(reasons(&planner.place(&thin(Bytes::gib(13))), 0), [None]);
    assert_eq!(reasons(&planner.place(&thin(Bytes::gib(14))), 0), [Some(NoSpace)]);
}

#[test]
fn cap_9_a_thin_pool_past_its_threshold_takes_no_new_volumes_but_lets_its_own_grow() {
    let closed = ThinRoom { spare: Bytes::gib(100), is_closed: true, ..ThinRoom::default() };
    let nodes = [lvm(1, Bytes::gib(2), closed), lvm(2, Bytes::gib(2), ThinRoom::default())];
    assert_eq!(reasons(&planner(&nodes).place(&thin(Bytes::gib(1))), 0), [Some(NoSpace), None]);
    assert_eq!(offered(&nodes, json!({"poolClass": "SSD", "thin": "true"})), Bytes::ZERO);
    assert_eq!(chosen(&nodes[..1], &unit(&[Bytes::gib(1)])), Some(name(1)));
    assert!(nodes[0].space.free_to_grow(Need::Thin(PoolClass::Ssd, Bytes::ZERO)) > Bytes::gib(100));
}

#[test]
fn a_draining_node_takes_nothing_even_when_it_is_chosen_and_offers_nothing() {
    let (mut nodes, mut unit) = (flat(&[100, 10].map(Bytes::gib)), unit(&[Bytes::gib(1)]));
    nodes[0].is_draining = true;
    assert_eq!(reasons(&planner(&nodes).place(&unit), 0), [Some(Draining), None]);
    assert_eq!(offered(&nodes, json!({"poolClass": "SSD"})), Bytes::ZERO);
    for pin in [Pin::Named, Pin::Scheduled] {
        unit.pins = vec![pin(name(1))];
        assert_eq!(chosen(&nodes, &unit), None);
    }
}
