//! Worked cases and seeded properties of `place`.

use std::cmp::Reverse;

use keelstone_api::Accessibility;
use keelstone_model::{Bytes, Home, NodeName, PoolClass, Uuid, limits};
use keelstone_placement::{Candidate, FreeDisk, Need, Pin, Rejection, Selector, Space, Unit, place};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn name(number: usize) -> NodeName {
    format!("n{number}").parse().expect("a good name")
}

fn flat(free: &[Bytes]) -> Vec<Candidate> {
    let node = |(index, &free): (usize, &Bytes)| Candidate {
        name: name(index + 1),
        labels: Default::default(),
        ready: true,
        cordoned: false,
        taints: Vec::new(),
        space: Space { pools: [(PoolClass::Ssd, free)].into(), ..Space::default() },
    };
    free.iter().enumerate().map(node).collect()
}

fn unit(sizes: &[Bytes]) -> Unit {
    Unit { needs: sizes.iter().map(|&size| Need::Pool(PoolClass::Ssd, size)).collect(), ..Unit::default() }
}

fn chosen(nodes: &[Candidate], unit: &Unit) -> Option<NodeName> {
    place(nodes, unit).choice.map(|choice| choice.node)
}

fn object<T: k8s_openapi::serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a good object")
}

#[test]
fn the_node_with_most_left_wins_and_then_the_first_name() {
    let placement = place(&flat(&[50, 80, 80].map(Bytes::gib)), &unit(&[Bytes::gib(10)]));
    assert_eq!(placement.choice.unwrap().node, name(2));
    let left: Vec<_> = placement.verdicts.values().map(|verdict| verdict.unwrap().bytes_left).collect();
    assert_eq!(left, [40, 70, 70].map(|size| Reverse(Bytes::gib(size))));
}

#[test]
fn each_node_is_rejected_by_its_first_failing_filter_and_an_exact_fit_passes() {
    let mut nodes = flat(&[Bytes::gib(100), Bytes::ZERO, Bytes::gib(100), Bytes::mib(10236), Bytes::gib(10)]);
    (nodes[0].ready, nodes[1].cordoned) = (false, true);
    nodes[2].taints = object(json!([{"key": "storage", "effect": "NoSchedule"}]));
    let mut unit = unit(&[Bytes::gib(10)]);
    let reasons: Vec<_> = place(&nodes, &unit).verdicts.values().map(|verdict| verdict.err()).collect();
    use Rejection::*;
    assert_eq!(reasons, [Some(NotReady), Some(Cordoned), Some(Tainted), Some(NoSpace), None]);

    assert_eq!(chosen(&nodes, &Unit { pin: Some(Pin::Named(name(3))), ..unit.clone() }), None);
    assert_eq!(chosen(&nodes, &Unit { pin: Some(Pin::Scheduled(name(3))), ..unit.clone() }), Some(name(3)));
    unit.tolerations = object(json!([{"key": "storage", "operator": "Exists"}]));
    assert_eq!(chosen(&nodes, &unit), Some(name(3)));
}

#[test]
fn cap_4_a_unit_fits_whole_or_not_at_all() {
    let (nodes, unit) = (flat(&[Bytes::gib(10), Bytes::gib(13)]), unit(&[Bytes::gib(6); 2]));
    assert_eq!(chosen(&nodes, &unit), Some(name(2)));
    let pinned = Unit { pin: Some(Pin::Scheduled(name(1))), ..unit };
    assert_eq!(
        place(&nodes, &pinned).explain(&pinned),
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
    unit.selectors.extend(Selector::of_accessibility(&Accessibility::default()));
    assert_eq!(chosen(&nodes, &unit), Some(name(1)));
    unit.selectors.extend(Selector::of_accessibility(&object(json!({"zones": [" b"]}))));
    assert_eq!(chosen(&nodes, &unit), Some(name(2)));
    let allowed: Vec<_> = object(json!([{"matchLabelExpressions": [{"key": "gen", "values": ["2", "3"]}]}]));
    unit.selectors.extend(Selector::of_topologies(&allowed));
    assert_eq!(chosen(&nodes, &unit), Some(name(3)));
    let terms = json!([{}, {"matchExpressions": [{"key": "gen", "operator": "Gt", "values": ["2"]}]}]);
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    unit.selectors.extend(Selector::of_pod(&object(json!({"containers": [], "affinity": affinity}))));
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
    (1..limits::VOLUMES_PER_NODE).for_each(|_| nodes[0].space.charge(Home::Pool(PoolClass::Ssd), limits::EXTENT));
    assert!(chosen(&nodes, &unit(&[limits::EXTENT])).is_some());
    assert!(chosen(&nodes, &unit(&[limits::EXTENT; 2])).is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn input_order_never_matters_and_capacity_is_never_broken(
        free in prop::collection::vec((0..6_u64).prop_map(|size| Bytes::mib(size * 8)), 1..12),
        sizes in prop::collection::vec((1..20_000_000_u64).prop_map(Bytes), 1..4),
    ) {
        let (nodes, unit) = (flat(&free), unit(&sizes));
        let placement = place(&nodes, &unit);
        prop_assert_eq!(&placement, &place(&nodes.iter().rev().cloned().collect::<Vec<_>>(), &unit));
        let needed: Bytes = sizes.iter().map(|size| size.whole_extents()).sum();
        let room = placement.choice.map(|choice| nodes.iter().find(|node| node.name == choice.node).unwrap().space.pools[&PoolClass::Ssd]);
        prop_assert_eq!(room, free.iter().copied().max().filter(|&most| most >= needed));
    }
}
