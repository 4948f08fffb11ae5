//! Seeded random schedules. A failure names its seed, and `schedule(seed)` plays it again.

use std::{collections::BTreeMap, time::Duration};

use taintgate_api::fence::episode::{NodeFenceStatus, Phase};

use crate::{
    controller::MAX_CONCURRENT,
    resets::Cause,
    world::{Fault, Machine, TICK, World, seconds},
};

/// Seven nodes, two at a time, of which each may first wait twice its timer for its witnesses, and be awaited afterwards.
const PROGRESS: Duration = seconds(420);

/// Half of the faults strike one machine, because it takes several in one place to find a hole.
fn random_fault(world: &mut World, may_suspend: bool) -> Fault {
    let rng = &mut world.rng;
    let at = if rng.bool() { 0 } else { rng.usize(..world.machines.len()) };
    match rng.u8(..34) {
        0..=2 => Fault::Partition(1 << at, rng.u8(..3)),
        3..=5 => Fault::Partition(rng.u8(..), rng.u8(..3)),
        6..=7 => Fault::CutApiLink(at),
        8 => Fault::ApiDown,
        9..=10 => Fault::ApiUp,
        11 => Fault::KillKubelet(at),
        12 => Fault::PowerOff(at),
        // Whoever resumes a machine that was called off gives its pods a second copy, whatever the proof.
        13 if world.machines[at].memory.is_none() => Fault::PowerOn(at),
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
        25 => Fault::FailNodeWrites(at),
        26 => Fault::BreakRuntime(at),
        27 => Fault::Deadlock(at),
        28 => Fault::Pause(rng.u8(..3) == 0),
        29 => Fault::RevokeTokens(rng.u8(..)),
        30 => Fault::StopAgent(at, rng.u32(..60)),
        31 => Fault::Drain(at),
        32 if may_suspend => Fault::Suspend(at),
        _ => Fault::Reconnect,
    }
}

/// Whether all is there that the docs ask for to fence a failed node by its watchdog.
fn can_be_fenced(world: &World, at: usize) -> bool {
    let (api, node) = (&world.api, world.api.node(at));
    let agent = api.agents[at].as_ref().filter(|agent| agent.node_uid == *node.uid && agent.boot_id == *node.boot_id);
    let Some(arming) = agent.and_then(|agent| agent.armed.as_ref()) else { return false };
    let serving = arming.witnesses.iter().filter_map(|witness| {
        let there: usize = witness.node.parse().unwrap();
        let is_sound = world.reaches_api(there) && api.is_ready(there) && world.crash_looping != Some(there);
        let agent = world.machines[there].agent.as_ref().filter(|agent| !agent.is_refused);
        agent.filter(|_| is_sound && *api.node(there).uid == witness.node_uid)
    });
    let heard: Vec<_> = serving.filter_map(|process| process.heard.get(&at)).collect();
    let control_plane = api.control_plane.min(world.machines.len());
    let healthy = (0..control_plane).filter(|at| world.phase(*at).is_none() && api.is_ready(*at)).count();
    let status = api.fences.get(&node.name).and_then(|fence| fence.status.as_ref());
    !api.down
        && api.policies[0].rules.as_ref().is_ok_and(|rules| !rules.paused && rules.watchdog)
        && !node.is_cordoned
        && (!world.reaches_api(at) || world.machines[at].kubelet_dead)
        && !api.is_ready(at)
        && (at >= control_plane || healthy * 2 > control_plane)
        && heard.len() * 2 >= arming.witnesses.len()
        && heard.iter().any(|heard| api.leases[at].0 <= **heard + seconds(10))
        && status.is_none_or(|status| {
            status.voided.is_empty() && status.reset.iter().all(|reset| reset.boot_id == *node.boot_id)
        })
}

/// Plays one schedule and checks it. Returns the proofs on which nodes were taken out of service, and the cause of each
/// reset. One in seven has power fencing beside the watchdog, and one in place of it, on machines that can be suspended.
fn schedule(seed: u64) -> (Vec<String>, Vec<Cause>) {
    let control_plane = [0, 0, 0, 1, 3][seed as usize % 5];
    let mut world = World::with_control_plane(seed, 2 + seed as usize % 6, control_plane);
    if seed % 7 < 2 {
        world.api.use_power(seed % 7 == 1);
        world.run(seconds(5));
        (world.job_delay, world.deaf_kubelets) = (seconds([0, 0, 20, 45][world.rng.usize(..4)]), world.rng.bool());
    }
    world.flaky_writes = [0, 30][world.rng.usize(..2)];
    let mut faults = Vec::new();
    for _ in 0..world.rng.u8(2..12) {
        let (fault, wait) = (random_fault(&mut world, seed.is_multiple_of(7)), TICK * world.rng.u32(..20));
        faults.push((world.now, fault));
        world.strike(fault);
        world.run(wait);
        let admitted = world.api.fences.values().filter(|fence| fence.confirmation.is_none());
        // One that has taken over the taint of a NodeFence which was removed by force has admitted nothing.
        let is_own = |status: &&NodeFenceStatus| status.phase < Phase::OutOfService || status.stopped.is_some();
        let admitted = admitted.flat_map(|fence| &fence.status).filter(is_own).filter(|status| status.holds_a_place());
        assert!(admitted.count() <= MAX_CONCURRENT, "seed {seed} overspent the budget: {faults:?}");
        let mut statuses = world.api.fences.values().flat_map(|fence| &fence.status);
        assert!(
            !statuses.any(|status| status.budget_waived && status.reset.is_some()),
            "seed {seed} reset past the budget"
        );
    }
    world.run(seconds(35));
    let waiting = |world: &World| {
        let is_waiting = |at: &usize| can_be_fenced(world, *at) && world.phase(*at) != Some(Phase::Drained);
        (0..world.machines.len()).find(is_waiting)
    };
    let deadline = world.now + PROGRESS;
    while let Some(at) = waiting(&world) {
        assert!(world.now < deadline, "seed {seed} never fenced {at}: {:?} after {faults:?}", world.api.fences);
        world.run(seconds(10));
    }
    world.strike(Fault::Heal);
    // A reset that was already due may still take a machine down for 30 s, and a condition whose reporter was evicted
    // counts for six minutes if the controller did not see the reboot.
    for _ in 0..if faults.iter().any(|(_, fault)| matches!(fault, Fault::Deadlock(_))) { 48 } else { 12 } {
        world.run(seconds(10));
        // A person switches on what an order that was under way has left off.
        let left_off = |machine: &Machine| machine.off && machine.boots_at.is_none();
        let left: Vec<usize> = (0..world.machines.len()).filter(|at| left_off(&world.machines[*at])).collect();
        left.into_iter().for_each(|at| world.strike(Fault::PowerOn(at)));
        if world.api.fences.is_empty() {
            break;
        }
    }
    assert!(!world.two_copies, "seed {seed} ran a pod twice: {faults:?}");
    assert!(!world.tainted_alive, "seed {seed} took a live node out of service: {faults:?}");
    assert!(world.api.fences.is_empty(), "seed {seed} left {:?}: {faults:?}", world.api.fences);
    assert!(world.api.nodes.values().all(|node| node.taints.is_empty()), "seed {seed} left a taint: {faults:?}");
    assert!(!world.causes.contains(&Cause::Needless), "seed {seed} reset a machine for nothing: {faults:?}");
    (world.proofs, world.causes)
}

#[test]
fn ten_thousand_schedules_never_run_a_pod_twice_reset_nothing_needlessly_fence_what_can_be_fenced_and_leave_no_taint() {
    let (mut proofs, mut causes) = (BTreeMap::new(), BTreeMap::new());
    for (used, resets) in (0..10_000).map(schedule) {
        used.into_iter().for_each(|proof| *proofs.entry(proof).or_insert(0) += 1);
        resets.into_iter().for_each(|cause| *causes.entry(cause).or_insert(0) += 1);
    }
    println!("proofs: {proofs:?}; resets: {causes:?}");
    // A controller that never acted would be safe too.
    assert!(proofs["Watchdog"] > 2000 && proofs["Confirmation"] > 200 && proofs["PowerOff"] > 500, "{proofs:?}");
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

/// An agent that read in every round would make 100 requests a second here.
#[test]
fn at_rest_most_permits_come_from_the_witnesses_reads() {
    let mut world = World::cold(0, 1000, 0);
    world.permit_seconds = 60;
    world.run(seconds(70));
    let before = world.reads;
    world.run(seconds(60));
    let rate = (world.reads - before) as f64 / 60.0;
    println!("{rate:.1} reads a second");
    assert!(rate < 14.0 && world.resets().iter().all(|resets| *resets == 0), "{rate}");
    assert!(world.api.agents.iter().flatten().all(|agent| agent.armed.is_some()));
}
