//! Which machines a broken network resets, and which it must not.

use taintgate_e2e::prelude::*;

use crate::{
    lab::*,
    machine::{Machine, OUTLAST},
};

#[tokio::test]
async fn an_isolated_node_resets_itself_strictly_before_the_taint() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;

    machines[0].cut_off();
    lab.set_ready("n0", "Unknown").await;
    lab.expect_fence("n0", "Drained", "NodeUnhealthy").await;
    assert_eq!(lab.site.resets(), ["n0"]);
    let reset_at = lab.site.facts().resets[0].1;
    assert!(reset_at < lab.out_of_service_at("n0").await.unwrap());
    assert!(machines[0].agent().log().contains("the permit has run out"));
}

#[tokio::test]
async fn a_node_that_loses_only_its_api_link_is_not_reset_until_there_is_a_fence() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;

    machines[0].cut_api_link();
    stays("the resets", NONE, OUTLAST, async || lab.site.resets()).await;

    lab.set_ready("n0", "Unknown").await;
    eventually("the reset", ["n0"], async || lab.site.resets()).await;
    assert!(machines[0].agent().log().contains("this node is fenced"));
}

#[tokio::test]
async fn an_outage_of_the_control_plane_resets_nothing_and_is_followed_by_no_fence() {
    let unhealthy = json!([{"type": "Ready", "status": "Unknown", "after": "10s"}]);
    let lab = Lab::bare(fence_policy().spec(json!({"unhealthy": unhealthy}))).await;
    let machines = Machine::armed::<3>(&lab).await;
    let fences = History::record(&lab.api, FENCES).await;

    // The API server fails by degrees: first the heartbeats are lost, then everything.
    for machine in &machines {
        lab.set_ready(&machine.name, "Unknown").await;
    }
    let healthy = async || lab.api.get(&format!("{FENCE_POLICIES}/all")).await["status"]["nodes"]["healthy"].take();
    eventually("the controller to notice", 0, healthy).await;
    let links = || machines.iter().map(|machine| &machine.link).chain([&lab.proxy]);
    // A server can fail in each of these ways.
    for (link, fault) in links().zip([Fault::Hang, Fault::Refuse(503), Fault::Drop, Fault::Drop]) {
        link.inject(move |_| fault.clone());
        link.cut();
    }
    stays("the resets", NONE, OUTLAST, async || lab.site.resets()).await;

    links().for_each(Proxy::heal);
    for resource in ["nodes", "nodefencepolicies", "nodefences"] {
        lab.controller.logs(&format!("can watch {resource} again")).await;
    }
    stays("the fences", 0, QUIET, async || fences.all().await.len()).await;
    assert_eq!(lab.site.resets(), NONE);
}

#[tokio::test]
async fn a_majority_that_is_cut_off_stays_up_and_is_not_taken_out_of_service() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<4>(&lab).await;

    machines[..3].iter().for_each(Machine::cut_off);
    for machine in &machines[..3] {
        lab.set_ready(&machine.name, "Unknown").await;
    }
    eventually("the one acknowledgement", 3, async || {
        items(&machines[3].registration(&lab).await["acknowledged"]).len()
    })
    .await;
    // As long as the whole timer would take.
    let all =
        async || [lab.phase_and_reason("n0").await, lab.phase_and_reason("n1").await, lab.phase_and_reason("n2").await];
    stays("the fences", [["Fencing", "WitnessesPending"]; 3], Duration::from_secs(15), all).await;
    assert_eq!(lab.site.resets(), NONE);
    assert!(lab.expect_fence("n0", "Fencing", "WitnessesPending").await.contains("n1, n2 did not"));
    assert_eq!(lab.fencing("n0").await, [SUSPECT, QUARANTINE]);
}

#[tokio::test]
async fn in_an_outage_an_agent_that_restarts_costs_no_other_machine() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;
    machines.iter().for_each(|machine| machine.link.inject(|_| Fault::Refuse(503)));
    machines[0].agent().kill();
    machines[0].start_agent(&lab, &[]);
    eventually("the resets", ["n0"], async || lab.site.resets()).await;
    stays("the resets", ["n0"], OUTLAST, async || lab.site.resets()).await;
}
