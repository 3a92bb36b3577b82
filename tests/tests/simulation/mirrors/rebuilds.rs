//! Copies that catch up, and copies that are replaced.

use keelstone_tests::sim::host::CHANGED_REGIONS;

use super::*;

#[test]
fn a_copy_that_stays_away_is_replaced_and_is_removed_on_its_return() -> Result<()> {
    for (is_cordoned, minutes) in [(false, 10), (true, 60)] {
        let (mut world, [head, other, spare]) = writing_two()?;
        let name = world.nodes[other].name.to_string();
        world.apply(Kind::Node, &name, json!({"spec": {"unschedulable": is_cordoned}}))?;
        world.nodes[other].power_off();
        world.run_for((minutes - 1) * MINUTE)?;
        assert_eq!(images(&world, spare), []);
        world.run_for(MINUTE)?;
        await_copies(&mut world, "InSync", &[head, spare])?;
        world.nodes[other].power_on();
        world.wait_until(|world| images(world, other).is_empty())?;
        world.settle()?;
        assert!(world.nodes_for(DATA).contains(&spare) && !world.nodes_for(DATA).contains(&other));
        assert_eq!(world.journal(DATA).pods_started, 1);
    }
    Ok(())
}

#[test]
fn a_copy_that_went_with_its_disk_is_made_anew() -> Result<()> {
    for is_attached in [true, false] {
        let (mut world, copies) = writing(2, &[("replicaNumber", "2")])?;
        if !is_attached {
            stop(&mut world, 0)?;
            await_phase(&mut world, "Clean")?;
        }
        world.nodes[1].rebuild();
        world.wait_until(|world| world.copies(DATA, "InSync") == [0])?;
        await_copies(&mut world, "InSync", &copies)?;
        assert_eq!(images(&world, 1), [Bytes::mib(8)]);
    }
    Ok(())
}

#[test]
fn a_detached_volume_gets_a_head_for_as_long_as_a_copy_catches_up() -> Result<()> {
    let (mut world, [head, other, _]) = writing_two()?;
    world.nodes[other].power_off();
    world.await_write(DATA, head)?;
    stop(&mut world, head)?;
    await_phase(&mut world, "Clean")?;
    world.nodes[other].power_on();
    await_copies(&mut world, "InSync", &[head, other])?;
    await_phase(&mut world, "Clean")?;
    world.settle()?;
    assert_eq!(world.head(DATA), None);
    Ok(())
}

#[test]
fn a_copy_that_cannot_be_opened_is_tried_ever_less_often_and_then_replaced() -> Result<()> {
    for (is_attached, is_mended) in [(true, false), (false, false), (true, true), (false, true)] {
        let (mut world, [head, other, spare]) = writing_two()?;
        world.nodes[other].power_off();
        world.await_write(DATA, head)?;
        if !is_attached {
            stop(&mut world, head)?;
            await_phase(&mut world, "Clean")?;
        }
        world.nodes[other].host.with(|machine| machine.is_pool_shut = true);
        world.nodes[other].power_on();
        world.run_for(4 * MINUTE)?;
        let epoch = &world.volume_of(DATA)["spec"]["config"]["mirror"]["epoch"];
        assert!(epoch.as_u64().is_some_and(|it| it < 12), "{epoch}");
        assert_eq!((world.copies(DATA, "InSync"), images(&world, spare)), (vec![head], vec![]));
        world.nodes[other].host.with(|machine| machine.is_pool_shut = !is_mended);
        world.run_for(8 * MINUTE)?;
        await_copies(&mut world, "InSync", &[head, if is_mended { other } else { spare }])?;
    }
    Ok(())
}

#[test]
fn repl_5_a_replacement_is_filled_from_the_current_copy_while_another_is_stale() -> Result<()> {
    let (mut world, copies) = writing(4, &[("replicaNumber", "3"), ("rebuildAfter", "1m")])?;
    let [head, stale, gone] = copies[..] else { panic!("{copies:?}") };
    let spare = 6 - head - stale - gone;
    stall_copying(&world, true);
    world.nodes[stale].reboot();
    world.nodes[gone].power_off();
    world.wait_until(|world| !images(world, spare).is_empty())?;
    world.await_write(DATA, head)?;
    assert_eq!(world.copies(DATA, "InSync"), [head]);
    stall_copying(&world, false);
    await_copies(&mut world, "InSync", &[head, stale, spare]).map(drop)
}

#[test]
fn a_failure_of_either_side_in_the_middle_of_a_sync_loses_nothing() -> Result<()> {
    for is_head in [true, false] {
        let (mut world, [head, other, _]) = writing_two()?;
        stall_copying(&world, true);
        world.nodes[other].reboot();
        await_copies(&mut world, "Syncing", &[other])?;
        world.run_for(20 * SECOND)?;
        let status = copy_status(&world, DATA, other);
        assert!(
            status["standing"] == "Syncing" && status["syncPercent"].as_i64().is_some_and(|it| it < 100),
            "{status}"
        );
        let failed = if is_head { head } else { other };
        world.nodes[failed].power_off();
        world.run_for(MINUTE)?;
        assert_eq!((world.copies(DATA, "InSync"), world.pods_of(DATA)), (vec![head], vec![head]));
        stall_copying(&world, false);
        world.nodes[failed].power_on();
        await_copies(&mut world, "InSync", &[head, other])?;
        world.await_write(DATA, head)?;
    }
    Ok(())
}

#[test]
fn repl_7_the_copies_of_a_rebooted_node_get_only_their_changes_a_few_at_a_time() -> Result<()> {
    let mut world = world_of(2, &[("replicaNumber", "2")])?;
    let claims: Vec<String> = (0..12).map(|number| format!("data-{number}")).collect();
    for claim in &claims {
        provision(&mut world, claim, "8Mi")?;
        world.start_pod(claim, 0)?;
    }
    let count = |world: &World, state| claims.iter().filter(|claim| world.copies(claim, state).contains(&1)).count();
    let ids = |world: &World| world.nodes[1].host.with(|machine| machine.images.keys().copied().collect::<Vec<_>>());
    world.await_write("data-11", 0)?;
    let before = ids(&world);
    world.nodes[1].power_off();
    world.run_for(MINUTE)?;
    assert_eq!(count(&world, "Stale"), claims.len());

    stall_copying(&world, true);
    world.nodes[1].power_on();
    world.run_for(MINUTE / 2)?;
    assert!((1..=4).contains(&count(&world, "Syncing")), "{}", count(&world, "Syncing"));
    stall_copying(&world, false);
    world.wait_until(|world| count(world, "InSync") == claims.len())?;
    world.settle()?;
    assert_eq!(ids(&world), before);
    for claim in &claims {
        assert_eq!(copy_status(&world, claim, 1)["sentBytes"], Bytes::mib(CHANGED_REGIONS).0);
    }
    Ok(())
}

#[test]
fn nothing_is_rebuilt_while_several_nodes_are_away() -> Result<()> {
    let (mut world, copies) = writing(4, &[("replicaNumber", "2"), ("rebuildAfter", "1m")])?;
    let others: Vec<usize> = (0..4).filter(|node| !copies.contains(node)).collect();
    world.nodes[copies[1]].power_off();
    world.nodes[others[0]].power_off();
    world.run_for(3 * MINUTE)?;
    assert_eq!(images(&world, others[1]), []);
    world.nodes[others[0]].power_on();
    world.wait_until(|world| world.copies(DATA, "InSync").len() == 2).map(drop)
}
