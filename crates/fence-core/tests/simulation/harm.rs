//! Ways to reset, switch off or empty a node for nothing.

use serde_json::json;
use taintgate_api::fence::episode::Phase;

use crate::{
    power::Secret,
    world::{Fault, World, seconds},
};

impl World {
    /// A cluster that is fenced by power alone.
    pub fn powered(seed: u64, size: usize) -> Self {
        let mut world = Self::new(seed, size);
        world.api.use_power(false);
        world.run(seconds(5));
        world
    }
}

/// How many running machines are reset by an outage that finds so many down.
fn resets_in_an_outage(seed: u64, size: usize, down: usize) -> u32 {
    let mut world = World::new(seed, size);
    world.run(seconds(3));
    let mut order: Vec<usize> = (0..size).collect();
    world.rng.shuffle(&mut order);
    order[..down].iter().for_each(|at| world.strike(Fault::PowerOff(*at)));
    world.play(&[(Fault::ApiDown, 90)]);
    let resets = world.resets().iter().sum();
    println!("{down} of {size} down, seed {seed}: {resets} resets");
    resets
}

#[test]
fn an_outage_resets_no_node_of_a_majority_and_all_of_a_minority() {
    for (size, down) in [(3, 1), (4, 1), (5, 2), (7, 3), (31, 15)] {
        assert!((0..5).all(|seed| resets_in_an_outage(seed, size, down) == 0), "{down} of {size}");
    }
    assert_eq!([(2, 1), (4, 2), (5, 3)].map(|(size, down)| resets_in_an_outage(0, size, down)), [1, 2, 2]);
}

#[test]
fn resets_do_not_spread_through_a_large_fleet_in_an_outage() {
    // `DOWN=40` measures where they begin to.
    let down = std::env::var("DOWN").map_or(30, |down| down.parse().unwrap());
    let resets: Vec<u32> = (0..6).map(|seed| resets_in_an_outage(seed, 100, down)).collect();
    assert!(resets.iter().all(|resets| *resets <= 2), "{resets:?}");
    assert!(resets_in_an_outage(0, 1000, 200) <= 2);
}

#[test]
fn an_agent_that_restarts_in_an_outage_resets_no_other_machine() {
    for seed in 0..30 {
        let mut world = World::new(seed, 3);
        world.play(&[(Fault::ApiDown, 10), (Fault::KillAgent(0, 2), 90)]);
        assert_eq!(world.resets(), [1, 0, 0], "seed {seed}");
    }
}

#[test]
fn agents_that_cannot_write_and_are_stopped_together_or_in_turn_reset_nothing() {
    for (seed, (size, gap)) in
        (0..).zip([2, 3, 4, 7, 40].into_iter().flat_map(|size| [0, 1, 20].map(|gap| (size, gap))))
    {
        let mut world = World::new(seed, size);
        world.play(&[(Fault::RevokeTokens(u8::MAX), 20)]);
        (0..size).for_each(|at| world.play(&[(Fault::StopAgent(at, 10_000), gap)]));
        world.run(seconds(60));
        assert!(world.resets().iter().all(|resets| *resets == 0), "{size} nodes, {gap} s apart: {:?}", world.resets());
        assert!(world.machines.iter().all(|machine| machine.agent.is_none()));
    }
}

#[test]
fn a_node_in_maintenance_is_left_alone_and_a_cordoned_one_with_a_pod_is_not() {
    for maintenance in [Fault::Drain(0), Fault::Exclude(0)] {
        for silence in [Fault::KillKubelet(0), Fault::PowerOff(0)] {
            let mut world = World::new(0, 3);
            world.api.use_power(true);
            world.play(&[(maintenance, 5), (silence, 120)]);
            assert!(world.switched_off.is_empty() && world.resets() == [0; 3] && world.proofs.is_empty());
            assert_eq!((world.phase(0), world.machines[0].boot), (None, 0));
        }
    }
    let mut world = World::powered(0, 3);
    world.play(&[(Fault::KillKubelet(0), 0), (Fault::Drain(0), 60)]);
    assert_eq!(world.proofs, ["PowerOff"]);
}

#[test]
fn a_node_that_is_drained_after_a_failed_attempt_is_not_switched_off_by_the_next() {
    let mut world = World::powered(0, 3);
    world.wrong_passwords = true;
    world.play(&[(Fault::KillKubelet(0), 60)]);
    assert_eq!(world.phase(0), Some(Phase::Admitted));
    world.api.pods.iter_mut().filter(|pod| pod.node == Some(0)).for_each(|pod| pod.node = None);
    world.wrong_passwords = false;
    world.play(&[(Fault::Drain(0), 600)]);
    assert!(world.switched_off.is_empty() && world.phase(0).is_none());
}

#[test]
fn nothing_is_evicted_while_no_machine_can_be_switched_off() {
    let faults: [fn(&mut World); 2] = [|world| world.api.secrets[0] = None, |world| world.wrong_passwords = true];
    for fault in faults {
        let mut world = World::powered(0, 3);
        fault(&mut world);
        world.play(&[(Fault::KillKubelet(0), 400)]);
        assert!(world.phase(0) == Some(Phase::Admitted) && !world.api.pods[0].terminating);
    }
}

#[test]
fn a_secret_that_has_switched_off_another_machine_is_not_used_until_it_changes() {
    let mut world = World::powered(0, 4);
    world.api.set_policy(json!({"maxConcurrent": 1, "minHealthy": 3}));
    world.api.secrets[0] = Some(Secret { machine: 3, version: 1 });
    world.play(&[
        (Fault::Deadlock(0), 30),
        (Fault::DeleteFence(0), 0),
        (Fault::PowerOn(3), 0),
        (Fault::KillController, 120),
    ]);
    assert_eq!(world.switched_off, [3]);
    world.api.secrets[0] = Some(Secret { machine: 0, version: 2 });
    world.play(&[(Fault::KillKubelet(0), 60)]);
    assert_eq!(world.switched_off, [3, 0]);
}

#[test]
fn a_pod_that_starts_late_switches_off_no_node_that_is_back_in_service() {
    for delay in (10..120).step_by(5) {
        let mut world = World::powered(0, 3);
        (world.job_delay, world.deaf_kubelets) = (seconds(delay), true);
        world.play(&[(Fault::CutApiLink(0), 14), (Fault::Reconnect, 200)]);
        assert!(!world.switched_off_in_service, "{delay} s late");
    }
}

#[test]
fn an_order_that_has_lapsed_is_given_again() {
    let mut world = World::powered(0, 3);
    world.job_delay = seconds(30);
    world.play(&[(Fault::KillKubelet(0), 20)]);
    world.job_delay = seconds(0);
    world.run(seconds(60));
    assert_eq!(world.proofs, ["PowerOff"]);
}

#[test]
fn a_node_uses_the_budget_until_it_is_back_or_its_time_is_over() {
    for (comes_back, after_three_minutes) in [(false, 1), (true, 4)] {
        let mut world = World::powered(0, 9);
        world.api.set_policy(json!({"maxConcurrent": 1, "returnTimeout": "3m"}));
        (0..4).for_each(|at| world.strike(Fault::KillKubelet(at)));
        for _ in 0..180 {
            world.run(seconds(1));
            world
                .machines
                .iter_mut()
                .filter(|machine| comes_back && machine.off)
                .for_each(|machine| machine.kubelet_dead = false);
        }
        assert_eq!(world.switched_off.len(), after_three_minutes);
        world.run(seconds(600));
        assert_eq!(world.switched_off.len(), 4);
    }
}
