//! A node that returns, and a taint that is removed, while the node is out of service.

use serde_json::json;
use taintgate_api::{
    fence::{
        OUT_OF_SERVICE,
        episode::{Phase, Reason},
    },
    policy::{ConditionStatus, Effect},
};
use taintgate_fence_core::controller::{Controller, taints};

use crate::bench::{Bench, SIGNS_OF_LIFE};

fn draining() -> Bench {
    let mut bench = Bench::new();
    bench.confirm();
    bench.run(15);
    assert_eq!(bench.phase_and_reason(), (Phase::OutOfService, Reason::VolumesRemain));
    bench
}

fn remove_the_taint(bench: &mut Bench) {
    bench.node.taints.retain(|taint| taint.key != OUT_OF_SERVICE);
    bench.controller = Controller::default();
    bench.run(1);
}

#[test]
fn a_node_that_is_ready_again_loses_the_taint_and_keeps_the_quarantine() {
    for (boot, voided) in [("second", 0), ("first", 1)] {
        let mut bench = draining();
        bench.node.boot_id = boot.into();
        bench.set_ready(ConditionStatus::True);
        bench.run(1);
        assert_eq!(
            (bench.phase_and_reason(), bench.status().voided.len()),
            ((Phase::Recovering, Reason::Holding), voided)
        );
        assert_eq!(bench.node.taints, [Effect::NoSchedule, Effect::NoExecute].map(taints::fencing));
    }
}

#[test]
fn a_node_that_runs_under_a_taint_that_stays_is_reported() {
    let mut not_ready = draining();
    not_ready.node.boot_id = "second".into();
    let mut not_ours = draining();
    not_ours.node.record = None;
    not_ours.set_ready(ConditionStatus::True);
    for mut bench in [not_ready, not_ours] {
        bench.run(1);
        assert_eq!(
            (bench.phase_and_reason(), bench.is_out_of_service()),
            ((Phase::OutOfService, Reason::NodeReturned), true)
        );
    }
}

#[test]
fn a_removed_taint_is_restored_while_the_proof_stands_and_is_still_ours() {
    let mut bench = draining();
    remove_the_taint(&mut bench);
    assert!(bench.is_out_of_service());
    bench.evidence.attachments.clear();
    bench.run(1);
    assert_eq!((bench.status().phase, bench.is_out_of_service()), (Phase::Drained, false));
}

#[test]
fn a_removed_taint_is_only_reported_once_the_proof_is_in_doubt() {
    let doubts: [fn(&mut Bench); 4] = [
        |bench| bench.node.boot_id = "second".into(),
        |bench| bench.fence.confirmation = None,
        |bench| bench.spec["paused"] = json!(true),
        // The NodeFence is removed by force, and another takes over.
        |bench| {
            bench.fence.status = None;
            bench.run(1);
        },
    ];
    for doubt in SIGNS_OF_LIFE.into_iter().chain(doubts) {
        let mut bench = draining();
        doubt(&mut bench);
        remove_the_taint(&mut bench);
        bench.run(30);
        assert_eq!(
            (bench.phase_and_reason(), bench.is_out_of_service()),
            ((Phase::OutOfService, Reason::TaintRemoved), false)
        );
    }
}
