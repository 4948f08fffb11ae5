//! Episodes that another version stored.

use serde_json::json;
use taintgate_api::fence::episode::{Phase, Reason};

use crate::bench::Bench;

/// As the controller and the agents of 9f24607 leave an episode whose timer runs.
fn stored() -> Bench {
    let mut bench = Bench::new();
    let status = json!({
        "phase": "Fencing", "episode": "e.1", "nodeUID": "n0", "policy": "all", "reset": {"bootID": "first", "witnesses": ["n1"]},
        "blocker": {"reason": "WatchdogTimer", "message": "the watchdog resets the node within 1m12s"},
    });
    let registration = |node: &str| json!({"nodeUID": node, "bootID": "first", "controlPlane": false, "softwareReboot": false, "serial": 3});
    let (mut agent, mut witness) = (registration("n0"), registration("n1"));
    let witnesses = json!([{"node": "n1", "nodeUID": "n1", "address": "192.0.2.1:9743"}]);
    agent["armed"] = json!({"id": "a.1.1", "watchdog": "Hardware", "timeoutSeconds": 30, "resetSeconds": 30, "permitSeconds": 12, "witnesses": witnesses});
    (witness["acknowledged"], witness["heard"]) =
        (json!(["e.1"]), json!([{"episode": "e.1", "at": "2026-01-01T00:00:00Z"}]));
    bench.fence.status = serde_json::from_value(status).unwrap();
    bench.evidence.agent = serde_json::from_value(agent).unwrap();
    bench.evidence.witnesses = vec![("n1".into(), serde_json::from_value(witness).unwrap())];
    bench
}

#[test]
fn an_episode_of_the_last_release_finishes() {
    let mut bench = stored();
    bench.run(12 + 3 * 30);
    assert_eq!(bench.phase_and_reason(), (Phase::Fencing, Reason::WatchdogTimer));
    bench.run(7);
    assert!(bench.is_out_of_service() && bench.status().proof == "Watchdog");
    bench.evidence.attachments.clear();
    bench.run(1);
    assert_eq!(bench.phase_and_reason(), (Phase::Drained, Reason::NodeUnhealthy));
}

#[test]
fn an_arming_without_reset_seconds_and_an_acknowledgement_without_a_renewal_prove_nothing() {
    let losses: [fn(&mut Bench); 2] = [
        |bench| bench.evidence.agent.as_mut().unwrap().armed.as_mut().unwrap().reset_seconds = None,
        |bench| bench.evidence.witnesses[0].1.heard.clear(),
    ];
    for lose in losses {
        let mut bench = stored();
        bench.run(1);
        lose(&mut bench);
        bench.run(600);
        assert_eq!((bench.phase_and_reason(), bench.is_out_of_service()), ((Phase::Fencing, Reason::NoProof), false));
    }
}

#[test]
fn a_greeting_during_the_drain_takes_the_taint_off() {
    let mut bench = stored();
    bench.run(200);
    assert!(bench.is_out_of_service());
    bench.evidence.witnesses[0].1.heard[0].greeted = "2026-01-01T00:03:00Z".to_owned();
    bench.run(1);
    assert_eq!(
        (bench.phase_and_reason(), bench.is_out_of_service()),
        ((Phase::OutOfService, Reason::NodeReturned), false)
    );
}

#[test]
fn a_proof_that_is_unknown_stops_the_drain() {
    let mut bench = stored();
    bench.run(200);
    bench.fence.status.as_mut().unwrap().proof = "Telepathy".to_owned();
    bench.evidence.attachments.clear();
    bench.run(10);
    assert_eq!(
        (bench.phase_and_reason(), bench.is_out_of_service()),
        ((Phase::OutOfService, Reason::UnknownProof), false)
    );
}

#[test]
fn a_reason_that_is_unknown_is_kept_as_it_is_written() {
    for (word, reason) in [("NoProof", Reason::NoProof), ("Weather", Reason::Other("Weather".into()))] {
        assert_eq!(serde_json::from_value::<Reason>(json!(word)).unwrap(), reason);
        assert_eq!((json!(reason), reason.to_string()), (json!(word), word.to_owned()));
    }
}
