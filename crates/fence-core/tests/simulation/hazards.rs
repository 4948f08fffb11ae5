//! Ways to two live copies, to needless resets and to fences that never end.

use serde_json::json;
use taintgate_api::fence::episode::Phase;

use crate::world::{Fault, TICK, World, seconds};

impl World {
    /// Strikes each fault, and then lets its time pass.
    pub fn play(&mut self, script: &[(Fault, u64)]) {
        for (fault, time) in script {
            self.strike(*fault);
            self.run(seconds(*time));
        }
    }

    pub fn is_safe(&self) -> bool {
        !self.two_copies && !self.tainted_alive
    }

    pub fn phase(&self, at: usize) -> Option<Phase> {
        self.api.fences.get(&self.api.names[at]).map(|fence| fence.phase())
    }
}

/// The order reaches the witnesses in the last moment of a permit. The agent then stalls just before a feed, and is
/// killed just before the reset. A third of the seeds have watchdogs that fire at the second expiry.
#[test]
fn the_timer_outlasts_a_late_permit_a_stalled_feed_and_the_kernels_last_one() {
    for (seed, (cut, stall)) in (0..).zip((8..24).flat_map(|cut| (0..14).flat_map(move |stall| [(cut, stall); 3]))) {
        let mut world = World::new(seed, 3);
        let nearly = world.fuse() - TICK;
        world.strike(Fault::KillKubelet(0));
        world.run(TICK * cut);
        world.strike(Fault::Partition(0b1, 1));
        world.run(TICK * stall);
        world.strike(Fault::PauseAgent(0, nearly.div_duration_f32(TICK) as u32));
        world.run(nearly * 2);
        world.play(&[(Fault::KillAgent(0, 0), 70)]);
        assert!(world.proofs == ["Watchdog"] && world.is_safe(), "seed {seed}");
    }
}

#[test]
fn a_kubelet_that_starts_its_pods_under_the_old_boot_id_is_not_taken_for_reset() {
    for (seed, contact) in (0..).zip((12..20).flat_map(|contact| [contact; 5])) {
        let mut world = World::new(seed, 3);
        world.play(&[(Fault::PauseController(60), 0), (Fault::FailNodeWrites(0), 0), (Fault::PowerOff(0), 0)]);
        world.play(&[(Fault::PowerOn(0), contact), (Fault::Partition(0b1, 1), 120)]);
        assert!(world.is_safe(), "seed {seed}");
    }
}

#[test]
fn an_arming_whose_agent_has_lost_the_watchdog_counts_for_nothing() {
    for seed in 0..10 {
        let mut world = World::new(seed, 3);
        world.play(&[(Fault::TakeWatchdog(0), 15), (Fault::Partition(0b1, 1), 120)]);
        assert!(world.is_safe() && world.proofs.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_greeting_after_the_reset_was_due_voids_the_proof() {
    for seed in 0..30 {
        let mut world = World::new(seed, 3);
        world.machines[0].watchdog_broken = true;
        world.play(&[(Fault::KillKubelet(0), 120)]);
        assert!(world.is_safe() && world.proofs.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_suspended_machine_is_not_resumed() {
    let mut world = World::powered(0, 3);
    world.play(&[(Fault::Suspend(0), 120)]);
    assert!(world.is_safe() && world.proofs == ["PowerOff"] && world.machines[0].off);
}

/// The agent stops its watchdog on its witnesses' word, they all forget that, and its kubelet dies in that moment.
#[test]
fn an_agent_that_was_released_is_never_proven_off() {
    for seed in 0..60 {
        let mut world = World::new(seed, 4 + seed as usize % 2);
        world.play(&[(Fault::Partition(0b10, 1), 0), (Fault::RevokeTokens(0b1), 0), (Fault::StopAgent(0, 1000), 2)]);
        world.play(&[(Fault::KillKubelet(0), 0), (Fault::Reconnect, 0)]);
        (2..world.machines.len()).for_each(|at| world.strike(Fault::KillAgent(at, 0)));
        world.run(seconds(120));
        assert!(world.is_safe() && world.machines[0].resets == 0, "seed {seed}");
    }
}

#[test]
fn a_node_that_no_policy_can_fence_is_not_reset_and_is_armed_again_once_one_can() {
    let cases = [json!({"paused": true}), json!({"controlPlane": false}), json!({"proofs": {"watchdog": false}})];
    for (seed, fields) in (0..).zip(cases) {
        let mut world = World::with_control_plane(seed, 4, 1);
        world.api.set_policy(fields);
        world.run(seconds(5));
        world.play(&[(Fault::Partition(0b1, 1), 30), (Fault::KillAgent(0, 60), 30), (Fault::Heal, 30)]);
        assert_eq!(world.resets(), [0; 4], "seed {seed}");
        assert!(world.api.agents.iter().flatten().all(|agent| agent.armed.is_some()), "seed {seed}");
    }
}

#[test]
fn a_control_plane_node_is_reset_only_while_a_majority_of_them_is_healthy() {
    for (control_plane, expected) in [(3, [1, 0]), (5, [1, 1]), (2, [0, 0])] {
        let mut world = World::with_control_plane(0, control_plane + 2, control_plane);
        world.play(&[(Fault::KillKubelet(0), 60), (Fault::KillKubelet(1), 60)]);
        assert_eq!(world.resets()[..2], expected, "of {control_plane}");
    }
}

#[test]
fn nodes_without_a_proof_or_without_witnesses_block_no_other() {
    let mut world = World::new(0, 6);
    world.api.set_policy(json!({"maxConcurrent": 1}));
    world.play(&[(Fault::UpgradeAgent(0), 1), (Fault::PowerOff(0), 20), (Fault::PowerOff(1), 60)]);
    assert_eq!([world.phase(0), world.phase(1)], [Some(Phase::Admitted), Some(Phase::Drained)]);

    let mut world = World::new(0, 6);
    world.api.set_policy(json!({"maxConcurrent": 1}));
    world.play(&[(Fault::Partition(0b1111, 1), 20), (Fault::PowerOff(4), 400)]);
    assert_eq!([world.phase(0), world.phase(4)], [Some(Phase::Fencing), Some(Phase::Drained)]);
}

#[test]
fn a_node_that_comes_back_not_ready_from_its_reset_loses_its_pods() {
    for seed in 0..30 {
        let mut world = World::new(seed, 3);
        world.play(&[(Fault::BreakRuntime(0), 0), (Fault::CutApiLink(0), 0)]);
        while world.resets()[0] == 0 {
            world.run(TICK);
        }
        world.play(&[(Fault::Reconnect, 90)]);
        assert!(world.is_safe() && world.phase(0) == Some(Phase::Drained), "seed {seed}");
    }
}

#[test]
fn a_node_recovers_although_the_quarantine_evicted_what_reported_its_fault() {
    for seed in 0..10 {
        let mut world = World::new(seed, 3);
        world.play(&[(Fault::Deadlock(0), 120)]);
        assert!(world.is_safe() && world.api.fences.is_empty() && world.resets() == [1, 0, 0], "seed {seed}");
    }
}

#[test]
fn witnesses_that_die_are_replaced_within_a_permit_and_a_half() {
    for seed in 0..5 {
        let mut world = World::new(seed, 40);
        world.api.set_policy(json!({"maxConcurrent": 40}));
        world.run(seconds(10));
        let arming = world.api.agents[0].clone().and_then(|agent| agent.armed).unwrap();
        arming.witnesses.iter().for_each(|witness| world.strike(Fault::PowerOff(witness.node.parse().unwrap())));
        world.run(seconds(9));
        world.play(&[(Fault::PowerOff(0), 70)]);
        assert_eq!(world.phase(0), Some(Phase::Drained), "seed {seed}");
    }
}
