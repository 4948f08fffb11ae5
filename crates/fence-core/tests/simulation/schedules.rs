//! Seeded random schedules. A failure names its seed, and `schedule(seed)` plays it again.

use crate::{
    controller::MAX_CONCURRENT,
    world::{Fault, TICK, World, seconds},
};

/// Half of the faults strike one machine, because it takes several in one place to find a hole.
fn random_fault(world: &mut World) -> Fault {
    let rng = &mut world.rng;
    let at = if rng.bool() { 0 } else { rng.usize(..world.machines.len()) };
    match rng.u8(..26) {
        0..=2 => Fault::Partition(1 << at, rng.u8(..3)),
        3..=5 => Fault::Partition(rng.u8(..), rng.u8(..3)),
        6..=7 => Fault::CutApiLink(at),
        8 => Fault::ApiDown,
        9..=10 => Fault::ApiUp,
        11 => Fault::KillKubelet(at),
        12 => Fault::PowerOff(at),
        13 => Fault::PowerOn(at),
        14 => Fault::KillAgent(at, rng.u32(..12)),
        15 => Fault::CrashLoop(at),
        16..=17 => Fault::PauseAgent(at, rng.u32(1..24)),
        18 => Fault::UpgradeAgent(at),
        19 => Fault::KillController,
        20 => Fault::PauseController(rng.u32(1..60)),
        21 if rng.bool() => Fault::DeleteFence(at),
        21 => Fault::RemoveFenceByForce(at),
        22 => Fault::RecreateNode(at),
        23..=24 => Fault::Confirm,
        _ => Fault::Reconnect,
    }
}

/// Plays one schedule, checks it, and returns the proofs on which nodes were taken out of service.
fn schedule(seed: u64) -> Vec<String> {
    let control_plane = [0, 0, 0, 1, 3][seed as usize % 5];
    let mut world = World::with_control_plane(seed, 2 + seed as usize % 6, control_plane);
    world.flaky_writes = [0, 30][world.rng.usize(..2)];
    let mut faults = Vec::new();
    for _ in 0..world.rng.u8(2..12) {
        let (fault, wait) = (random_fault(&mut world), TICK * world.rng.u32(..20));
        faults.push((world.now, fault));
        world.strike(fault);
        world.run(wait);
        let admitted = world.api.fences.values().filter(|it| it.phase().uses_budget() && it.confirmation.is_none());
        assert!(admitted.count() <= MAX_CONCURRENT, "seed {seed} overspent the budget: {faults:?}");
        let mut statuses = world.api.fences.values().flat_map(|it| &it.status);
        assert!(!statuses.any(|it| it.budget_waived && it.reset.is_some()), "seed {seed} reset past the budget");
    }
    world.run(seconds(35));
    world.strike(Fault::Heal);
    // A reset that was already due may still take a machine down for 30 s.
    for _ in 0..12 {
        world.run(seconds(10));
        if world.api.fences.is_empty() {
            break;
        }
    }
    assert!(!world.two_copies, "seed {seed} ran a pod twice: {faults:?}");
    assert!(!world.tainted_alive, "seed {seed} took a live node out of service: {faults:?}");
    assert!(world.api.fences.is_empty(), "seed {seed} left {:?}: {faults:?}", world.api.fences);
    assert!(world.api.nodes.values().all(|node| node.facts.taints.is_empty()), "seed {seed} left a taint: {faults:?}");
    world.proofs
}

#[test]
fn ten_thousand_schedules_never_run_a_pod_twice_and_leave_no_taint() {
    let proofs: Vec<String> = (0..10_000).flat_map(schedule).collect();
    // A controller that never acted would be safe too.
    let by = |proof: &str| proofs.iter().filter(|it| *it == proof).count();
    assert!(by("Watchdog") > 2000 && by("Confirmation") > 200, "{} and {}", by("Watchdog"), by("Confirmation"));
}

#[test]
fn no_outage_of_the_control_plane_resets_or_fences_a_node() {
    for seed in 0..1000 {
        let mut world = World::new(seed, 2 + seed as usize % 6);
        for _ in 0..3 {
            let (outage, calm) = (TICK * world.rng.u32(1..80), TICK * world.rng.u32(1..12));
            world.strike(Fault::ApiDown);
            if world.rng.bool() {
                world.strike(Fault::KillController);
            }
            world.run(outage);
            world.strike(Fault::ApiUp);
            for _ in 0..calm.div_duration_f32(TICK) as u32 {
                world.run(TICK);
                assert!(world.api.fences.is_empty(), "seed {seed} fenced a node");
            }
        }
        world.run(seconds(15));
        assert!(world.resets().iter().all(|resets| *resets == 0), "seed {seed} reset a node");
        assert!(world.api.pods.iter().all(|pod| pod.generation == 0), "seed {seed} moved a pod");
    }
}

#[test]
fn losing_the_machines_of_the_control_plane_resets_no_other_node() {
    for (control_plane, workers, lost) in [(1, 2, 1), (3, 2, 2), (3, 3, 3), (5, 2, 5)] {
        for seed in 0..30 {
            let mut world = World::with_control_plane(seed, control_plane + workers, control_plane);
            world.run(seconds(10));
            (0..lost).for_each(|at| world.strike(Fault::PowerOff(at)));
            world.strike(Fault::ApiDown);
            world.run(seconds(60));
            assert_eq!(world.resets().iter().sum::<u32>(), 0, "{control_plane}+{workers}, seed {seed}");
        }
    }
}
