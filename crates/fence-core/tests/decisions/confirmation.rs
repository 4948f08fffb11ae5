//! When a confirmation counts, and what it buys.

use serde_json::json;
use taintgate_api::{
    fence::episode::{NodeFenceStatus, Phase, Reason},
    policy::{ConditionStatus, Effect},
};
use taintgate_fence_core::controller::{Controller, taints};

use crate::bench::{Bench, SIGNS_OF_LIFE};

#[test]
fn a_sign_of_life_voids_a_confirmation_even_if_no_controller_was_looking() {
    for (live, paused) in SIGNS_OF_LIFE.into_iter().flat_map(|live| [(live, false), (live, true)]) {
        let mut bench = Bench::new().with("paused", json!(paused));
        bench.confirm();
        live(&mut bench);
        (bench.controller, bench.spec["paused"]) = (Controller::default(), json!(false));
        bench.run(30);
        assert!(!bench.is_out_of_service() && bench.status().refusal.contains("the machine was on"));
        assert_eq!((bench.phase_and_reason(), bench.status().voided.len()), ((Phase::Admitted, Reason::NoProof), 1));

        bench.confirm();
        bench.run(30);
        assert!(bench.is_out_of_service());
    }
}

#[test]
fn a_short_margin_still_outlasts_the_time_between_two_renewals() {
    let cases =
        [(ConditionStatus::False, 0, 11), (ConditionStatus::Unknown, 40, 11), (ConditionStatus::False, 120, 32)];
    for (ready, lease_seconds, interval) in cases {
        let mut bench = Bench::new();
        bench.set_ready(ready);
        bench.evidence.lease_seconds = lease_seconds;
        bench.confirm();
        bench.run(interval);
        assert_eq!(bench.phase_and_reason(), (Phase::Fencing, Reason::Settling));
        bench.run(5);
        assert!(bench.is_out_of_service());
    }
}

#[test]
fn a_confirmation_buys_no_reset_past_the_budget_and_its_admission_ends_with_it() {
    let cases = [
        ("maxConcurrent", json!(0), Reason::MaxConcurrent),
        ("minHealthy", json!(1), Reason::TooFewHealthy),
        ("controlPlane", json!(false), Reason::ControlPlane),
    ];
    let endings: [fn(&mut Bench); 2] = [SIGNS_OF_LIFE[0], |bench| bench.fence.confirmation = None];
    for ((field, value, reason), end) in cases.iter().flat_map(|case| endings.map(|end| (case, end))) {
        let mut bench = Bench::new().with(field, value.clone());
        if *field == "controlPlane" {
            bench.node.labels = serde_json::from_value(json!({"node-role.kubernetes.io/control-plane": ""})).unwrap();
        }
        bench.confirm();
        bench.run(1);
        assert_eq!((bench.phase_and_reason(), &bench.status().reset), ((Phase::Fencing, Reason::Settling), &None));
        end(&mut bench);
        bench.run(30);
        assert_eq!((bench.phase_and_reason(), &bench.status().reset), ((Phase::Suspect, reason.clone()), &None));
        assert_eq!(bench.node.taints, [taints::fencing(Effect::NoSchedule)]);

        bench.spec = json!({"minHealthy": 0, "controlPlane": true});
        bench.run(1);
        // The only control-plane node is never reset.
        assert_eq!(bench.status().reset.is_some(), *field != "controlPlane");
    }
}

#[test]
fn an_episode_that_confirm_off_opened_resets_nothing_until_the_policy_would() {
    let mut bench = Bench::new();
    bench.fence.for_confirmation = true;
    bench.confirm();
    assert_eq!(bench.phase_and_reason(), (Phase::Suspect, Reason::NotConfirmed));
    bench.run(1);
    SIGNS_OF_LIFE[0](&mut bench);
    bench.run(290);
    assert_eq!((bench.phase_and_reason(), &bench.status().reset), ((Phase::Suspect, Reason::NotConfirmed), &None));
    bench.run(10);
    assert!(bench.status().reset.is_some());
}

#[test]
fn the_label_of_exclusion_lifts_no_pause_and_brings_no_reset() {
    let excluded = |paused: bool| {
        let mut bench = Bench::new().with("paused", json!(paused));
        bench.node.labels = [("remediation.medik8s.io/exclude-from-remediation", "true")].into_iter().collect();
        bench.fence.by_hand = true;
        bench
    };
    let mut bench = excluded(true);
    bench.confirm();
    bench.run(30);
    assert_eq!(bench.phase_and_reason(), (Phase::Suspect, Reason::Paused));

    let mut bench = excluded(false);
    bench.fence.status = Some(NodeFenceStatus { node_uid: "n0".into(), phase: Phase::Admitted, ..Default::default() });
    bench.run(30);
    assert_eq!((bench.phase_and_reason().1, &bench.status().reset), (Reason::NoProof, &None));
}
