//! Changing the number of copies.

use super::*;

#[test]
fn copies_are_added_and_dropped_under_a_running_pod() -> Result<()> {
    let (mut world, copies) = writing(4, &[("replicaNumber", "2")])?;
    for count in [4, 3, 1] {
        edit_volume(&mut world, json!({"replicaNumber": count}))?;
        let held = |world: &World| (0..4).filter(|&node| !images(world, node).is_empty()).collect::<Vec<_>>();
        world.wait_until(|world| world.copies(DATA, "InSync").len() == count && held(world).len() == count)?;
        world.settle()?;
        assert!(held(&world).contains(&copies[0]), "the pod's own copy has gone");
        assert_eq!(world.nodes_for(DATA), held(&world));
        world.await_write(DATA, copies[0])?;
    }
    assert_eq!((world.journal(DATA).pods_started, world.journal(DATA).io_errors), (1, 0));
    Ok(())
}

#[test]
fn a_plain_volume_in_a_file_pool_is_converted_once_its_pod_has_ended() -> Result<()> {
    let (mut world, copies) = writing(2, &[("convertible", "true")])?;
    edit_volume(&mut world, json!({"replicaNumber": 2}))?;
    world.run_for(MINUTE)?;
    world.await_write(DATA, copies[0])?;
    assert_eq!(world.phase(DATA), "");
    stop(&mut world, copies[0])?;
    await_copies(&mut world, "InSync", &[0, 1])?;
    world.start_pod(DATA, 1 - copies[0])?;
    world.await_write(DATA, 1 - copies[0]).map(drop)
}

#[test]
fn a_pod_that_restarts_at_once_is_not_kept_out_by_a_conversion() -> Result<()> {
    let (mut world, copies) = writing(2, &[("convertible", "true")])?;
    edit_volume(&mut world, json!({"replicaNumber": 2}))?;
    world.stop_pod(DATA, copies[0]);
    world.start_pod(DATA, copies[0])?;
    assert!(world.wait_until(|world| world.journal(DATA).pods_started == 2)? < 15 * SECOND);
    world.await_write(DATA, copies[0]).map(drop)
}

#[test]
fn a_volume_that_is_back_to_one_copy_mounts_without_the_controller() -> Result<()> {
    for kept in 0..2 {
        let (mut world, _) = writing(2, &[("replicaNumber", "2")])?;
        world.stop_pod(DATA, 0);
        world.start_pod(DATA, kept)?;
        world.wait_until(|world| world.journal(DATA).pods_started == 2)?;
        edit_volume(&mut world, json!({"replicaNumber": 1}))?;
        stop(&mut world, kept)?;
        await_phase(&mut world, "")?;
        world.settle()?;
        world.set_bus(false);
        world.nodes[kept].reboot();
        world.start_pod(DATA, kept)?;
        world.await_write(DATA, kept)?;
        assert_eq!(images(&world, 1 - kept), []);
    }
    Ok(())
}

#[test]
fn repl_5_going_down_to_one_copy_keeps_the_one_that_is_in_sync() -> Result<()> {
    let (mut world, [head, other, _]) = writing_two()?;
    stall_copying(&world, true);
    world.nodes[head].host.with(|machine| machine.is_disk_failing = true);
    world.await_write(DATA, head)?;
    edit_volume(&mut world, json!({"replicaNumber": 1}))?;
    world.wait_until(|world| images(world, head).is_empty())?;
    world.await_write(DATA, head)?;
    assert_eq!(world.copies(DATA, "InSync"), [other]);
    Ok(())
}

#[test]
fn repl_5_a_stale_copy_is_never_mounted_as_a_plain_volume_if_its_agent_crashes_while_it_is_dropped() -> Result<()> {
    for writes in 0.. {
        let (mut world, copies) = writing(2, &[("replicaNumber", "2"), ("remoteAccess", "true")])?;
        let (head, stale) = (copies[0], copies[1]);
        stall_copying(&world, true);
        world.nodes[stale].reboot();
        await_copies(&mut world, "Syncing", &[stale])?;
        world.await_write(DATA, head)?;
        stop(&mut world, head)?;
        world.settle()?;

        world.nodes[stale].is_off = true;
        world.nodes[stale].host.with(|machine| machine.writes_until_crash = Some(writes));
        world.submit(Kind::Volume, &volume_name(&world, DATA), json!({"spec": {"replicaNumber": 1}}));
        world.wait_until(|world| world.nodes[stale].agent.is_none() || images(world, stale).is_empty())?;
        if images(&world, stale).is_empty() {
            assert!(writes > 1);
            break;
        }
        world.set_bus(false);
        world.nodes[stale].is_off = false;
        world.start_pod(DATA, stale)?;
        world.run_for(15 * SECOND)?;
        assert_eq!(world.journal(DATA).pods_started, 1, "with a crash after {writes} writes");
        world.set_bus(true);
        world.await_write(DATA, stale)?;
    }
    Ok(())
}
