//! The cases that the protocol is made for, each under many seeds.

use crate::world::{Fault, TICK, World, seconds};

/// Five machines, 90 s after these faults.
fn after(faults: &[Fault]) -> impl Iterator<Item = World> {
    (0..30).map(move |seed| {
        let mut world = World::new(seed, 5);
        faults.iter().for_each(|fault| world.strike(*fault));
        world.run(seconds(90));
        assert!(!world.two_copies && !world.tainted_alive, "seed {seed}");
        world
    })
}

fn moves(world: &World) -> Vec<u32> {
    world.api.pods.iter().map(|pod| pod.generation).collect()
}

#[test]
fn a_node_with_a_dead_kubelet_or_no_api_link_or_no_network_is_reset_once_and_its_pod_moves_once() {
    for fault in [Fault::KillKubelet(0), Fault::CutApiLink(0), Fault::Partition(0b1, 1)] {
        for world in after(&[fault]) {
            assert_eq!((world.resets(), moves(&world)), (vec![1, 0, 0, 0, 0], vec![1, 0, 0, 0, 0]), "{fault:?}");
            assert_eq!(world.proofs, ["Watchdog"]);
        }
    }
}

#[test]
fn a_cut_api_link_resets_nothing_while_there_is_no_fence() {
    after(&[Fault::PauseController(1000), Fault::CutApiLink(0)]).for_each(|world| assert_eq!(world.resets(), [0; 5]));
}

#[test]
fn two_of_five_that_are_cut_off_together_do_not_keep_each_other_alive() {
    after(&[Fault::Partition(0b11, 1)]).for_each(|world| assert_eq!(world.resets(), [1, 1, 0, 0, 0]));
}

#[test]
fn three_or_four_of_five_that_are_cut_off_together_stay_up_and_in_service() {
    for mask in [0b111, 0b1111] {
        after(&[Fault::Partition(mask, 1)])
            .for_each(|world| assert!(world.resets() == [0; 5] && world.proofs.is_empty()));
    }
}

#[test]
fn a_paused_or_killed_agent_resets_its_node_and_an_upgraded_one_does_not() {
    for world in after(&[Fault::PauseAgent(0, 1000), Fault::KillAgent(1, 30), Fault::UpgradeAgent(2)]) {
        assert_eq!(world.resets(), [1, 1, 0, 0, 0]);
        assert!(world.api.agents[2].as_ref().is_some_and(|agent| agent.armed.is_some()));
    }
}

#[test]
fn an_agent_that_keeps_crashing_does_not_keep_an_isolated_node_alive() {
    after(&[Fault::Partition(0b1, 1), Fault::CrashLoop(0)]).for_each(|world| assert_eq!(world.resets()[0], 1));
}

#[test]
fn a_controller_that_is_killed_at_any_moment_resumes() {
    for ticks in 0..100 {
        let mut world = World::new(ticks.into(), 3);
        world.strike(Fault::Partition(0b1, 1));
        world.run(TICK * ticks);
        world.strike(Fault::KillController);
        world.run(seconds(80));
        assert!(world.proofs == ["Watchdog"] && !world.tainted_alive && moves(&world) == [1, 0, 0], "at {ticks}");
    }
}

#[test]
fn the_oracle_sees_two_copies_when_the_watchdog_never_fires() {
    let mut world = World::new(0, 5);
    world.machines[0].watchdog_broken = true;
    world.strike(Fault::Partition(0b1, 1));
    world.run(seconds(90));
    assert!(world.two_copies && world.tainted_alive);
}

#[test]
fn a_worker_is_fenced_whether_its_witness_is_the_other_worker_or_the_control_plane() {
    for seed in 0..30 {
        let mut world = World::with_control_plane(seed, 3, 1);
        for at in [1, 2] {
            world.run(seconds(30));
            world.strike(Fault::Partition(1 << at, at));
            world.run(seconds(90));
        }
        assert!(world.proofs == ["Watchdog"; 2] && !world.tainted_alive && !world.two_copies, "seed {seed}");
    }
}
