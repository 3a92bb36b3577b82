//! Seeded properties of the planner, over random clusters, policies, claims and sets.

mod dice;
mod oracle;
#[path = "../support/mod.rs"]
mod support;
mod world;

use std::collections::BTreeSet;

use keelstone_api::VolumeSetStatus;
use keelstone_placement::{Candidate, Design, Kind, Need, Planner, Unit};
use world::World;

/// Each test has seeds of its own. `SEEDS=10000` makes a longer run.
fn worlds(test: u64, count: u64) -> impl Iterator<Item = World> {
    let count = std::env::var("SEEDS").map_or(count, |text| text.parse().expect("SEEDS is a number"));
    (0..count).map(move |number| World::new(test * 1_000_000 + number))
}

fn nodes(world: &World) -> Vec<Candidate> {
    world.oracle.nodes.keys().filter_map(|name| world.planner.node(name)).cloned().collect()
}

fn statuses(design: &Design) -> Vec<keelstone_api::MemberStatus> {
    design.members.iter().map(|member| member.status.clone()).collect()
}

#[test]
fn every_verdict_score_and_misplaced_unit_is_the_oracles_while_the_cluster_changes() {
    let (mut reasons, mut faults, mut copies) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut has_penalty = false;
    for mut world in worlds(1, 60) {
        for step in 0..30 {
            world.grow_or_change();
            assert!(nodes(&world).iter().eq(world.oracle.nodes.values()), "the nodes' room differs");
            if step % 3 == 2 {
                let mut found = world.planner.misplaced();
                found.values_mut().for_each(|why| why.truncate(why.find(';').unwrap()));
                assert_eq!(found, world.oracle.misplaced());
                faults.extend(found.values().map(|why| why.split(' ').nth(2).unwrap().to_owned()));
            }
        }
        copies.extend(world.oracle.placed.values().map(|placed| placed.nodes.len()));
        for (_, verdict) in world.placements.iter().flat_map(|it| &it.attempts).flat_map(|it| &it.verdicts) {
            match verdict {
                Ok(score) => has_penalty |= score.penalties.iter().any(|&penalty| penalty > 1),
                // Random rules are named after their type, with a number.
                Err(why) => drop(reasons.insert(why.to_string().split('-').next().unwrap().to_owned())),
            }
        }
    }
    // Agreement would mean little if the dice never got this far.
    let all = "NotStorageNode SelectorMismatch NotReady Cordoned Tainted HasCopy MissingTopology DomainFull \
               RuleViolated(Apart RuleViolated(Together RuleViolated(Exclusive RuleViolated(shard Unsupported NoSpace";
    assert_eq!(reasons, all.split(' ').map(String::from).collect());
    assert_eq!(faults, ["is", "no", "lacks", "breaks"].map(String::from).into());
    assert_eq!((copies, has_penalty), ([1, 2, 3, 4].into(), true));
}

#[test]
fn the_order_and_the_history_of_the_inputs_never_matter() {
    for mut world in worlds(2, 30) {
        (0..20).for_each(|_| world.grow_or_change());
        let mut twin = world.twin();
        let (claims, set) = (["a", "b", "c", "d"].map(|name| world.dice.claim(name)), world.new_set());
        let answers = |planner: &mut Planner| {
            let resolved = claims.each_ref().map(|claim| planner.resolve_claim(claim).unwrap());
            let mut placements: Vec<_> = resolved
                .iter()
                .flatten()
                .map(|(wish, profile)| planner.place(&Unit::of_claims([(wish, profile)])))
                .collect();
            let mut design = planner.design(&set, |_| None).unwrap();
            let failures = planner.plan_set(&mut design, |_, placement| placements.push(placement.clone()));
            (planner.failure_domain(), resolved, placements, failures, statuses(&design), planner.misplaced())
        };
        assert_eq!(answers(&mut twin), answers(&mut world.planner));
    }
}

#[test]
fn no_required_rule_selector_domain_share_or_capacity_is_ever_broken() {
    for mut world in worlds(3, 40) {
        let empty = nodes(&world);
        (0..20).for_each(|_| world.grow());
        // Nothing is taken away, so whatever was broken on the way still is.
        let (oracle, mut used) = (&world.oracle, Vec::new());
        for (source, unit) in &world.units {
            let (profile, nodes) = (&unit.profile, &world.planner.recorded(source).unwrap().nodes);
            assert_eq!(nodes.iter().collect::<BTreeSet<_>>().len(), unit.copies());
            for (copy, node) in oracle.present(nodes).enumerate() {
                assert_eq!(oracle.ineligible(profile, node), None);
                assert!(oracle.copies_near(nodes, node) <= oracle.share(profile, nodes.len()));
                for rule in oracle::rules(profile, true) {
                    assert!(oracle.domain(&rule.shape.over, node).is_some());
                    // Together binds only the unit itself, when it is placed.
                    assert!(rule.kind == Kind::Together || !oracle.breaks(profile, rule, node), "{source}: {rule:?}");
                }
                used.extend(unit.needs(copy).into_iter().map(|need| (&node.name, need)));
            }
        }
        for node in &empty {
            let (mut pools, mut disks) = (node.space.pools.clone(), node.space.disks.len());
            for (_, need) in used.iter().filter(|(name, _)| **name == node.name) {
                match *need {
                    Need::Pool(class, size) | Need::Thin(class, size) => {
                        let free = &mut pools.get_mut(&class).unwrap().0;
                        *free = free.checked_sub(size.whole_extents().0).expect("the pool has room");
                    }
                    Need::Disk(..) => disks = disks.checked_sub(1).expect("there is a disk"),
                }
            }
            let space = &world.planner.node(&node.name).unwrap().space;
            assert_eq!((&space.pools, space.disks.len()), (&pools, disks));
        }
    }
}

#[test]
fn planning_a_planned_set_again_changes_nothing() {
    let mut whole = 0;
    for mut world in worlds(4, 80) {
        (0..4).for_each(|_| world.grow());
        let mut set = world.new_set();
        let (first, _) = world.plan(&set);
        let mut members = statuses(&first);
        members.retain(|member| !member.nodes.is_empty());
        set.status = Some(VolumeSetStatus { members: members.clone(), ..VolumeSetStatus::default() });
        let (before, tried) = (nodes(&world), world.placements.len());

        let again = statuses(&world.plan(&set).0);
        // A shard that failed is tried again, and later shards may have changed its scores.
        assert!(members.iter().all(|member| again.contains(member)));
        if members.len() == again.len() {
            whole += 1;
            assert_eq!((nodes(&world), world.placements.len()), (before, tried));
        }
    }
    assert!(whole >= 10, "only {whole} sets were planned whole");
}

#[test]
fn a_failed_shard_leaves_no_trace() {
    let mut undone = 0;
    for mut world in worlds(5, 80) {
        (0..3).for_each(|_| world.grow());
        let (mut set, mut untouched) = (world.new_set(), world.twin());
        (set.spec.shards, set.spec.members) = (1, 5);
        let before = nodes(&world);
        let (design, failed_late) = world.plan(&set);
        if design.members.iter().any(|member| member.is_planned()) {
            continue;
        }
        undone += failed_late;
        assert_eq!(nodes(&world), before);
        let again = Unit::new(design.members[4].profile.clone(), [&design.members[4].claims[0].wish]);
        for unit in [again, world.new_unit(), world.new_unit()] {
            assert_eq!(world.planner.place(&unit), untouched.place(&unit));
        }
    }
    assert!(undone >= 10, "only {undone} shards failed after their first member");
}
