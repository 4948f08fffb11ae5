//! What counts as proof, and what voids it.

use taintgate_e2e::prelude::*;

use crate::{
    lab::*,
    machine::{Machine, renew_lease},
};

async fn expect_refusal(lab: &Lab, node: &str, reason: &str) {
    let refusal = async || Some(text(&lab.fence(node).await["status"]["refusal"]).to_owned());
    found(&format!("the refusal {reason:?}"), async || refusal().await.filter(|refusal| refusal.contains(reason)))
        .await;
    lab.expect_event(node, "ConfirmationRefused", reason).await;
    assert!(
        lab.phase_and_reason(node).await[1] == "NoProof"
            || lab.expect_fence(node, "Admitted", "NoProof").await.contains(reason)
    );
}

#[tokio::test]
async fn a_confirmation_for_another_node_episode_or_boot_is_refused() {
    let lab = Lab::bare(fence_policy().spec(json!({"releaseAfter": "1h"}))).await;
    lab.dead_node(node("n0")).await;
    let of_the_first_node = lab.confirmation("n0").await;

    // The controller sees the Node only when it is there again.
    lab.controller.signal(taintgate_testbed::process::Signal::STOP);
    lab.api.delete(&format!("{NODES}/n0")).await;
    lab.dead_node(node("n0")).await;
    lab.confirm("n0", &of_the_first_node).await;
    lab.controller.signal(taintgate_testbed::process::Signal::CONT);
    lab.expect_event("n0", "FenceEnding", "created again").await;
    let uid = lab.node("n0").await["metadata"]["uid"].take();
    eventually("a new episode", uid, async || lab.fence("n0").await["status"]["nodeUID"].take()).await;
    lab.confirm("n0", &of_the_first_node).await;
    expect_refusal(&lab, "n0", "for the Node UID").await;

    let of_the_first_failure = lab.confirmation("n0").await;
    lab.set_ready("n0", "True").await;
    lab.expect_fence("n0", "Recovering", "Holding").await;
    lab.confirm("n0", &of_the_first_failure).await;
    lab.set_ready("n0", "Unknown").await;
    expect_refusal(&lab, "n0", "for the episode").await;

    let of_the_first_boot = lab.confirmation("n0").await;
    lab.kubelet("n0").reboot().await;
    lab.confirm("n0", &of_the_first_boot).await;
    expect_refusal(&lab, "n0", "for the boot").await;

    let _kubelet = lab.site.run_kubelet(&lab, "n0");
    lab.edit_fence_policy(json!({"proofs": {"margin": "30s"}})).await;
    lab.confirm_off("n0").await;
    expect_refusal(&lab, "n0", "the machine was on").await;
    assert_eq!(lab.out_of_service_at("n0").await, None);
}

#[tokio::test]
async fn the_clouds_shutdown_taint_counts_only_by_opt_in_and_under_a_silent_kubelet() {
    let lab = Lab::bare(fence_policy()).await;
    for name in ["off", "restarted", "reporting"] {
        lab.dead_node(node(name).tainted(&["node.cloudprovider.kubernetes.io/shutdown"])).await;
    }
    lab.set_ready("reporting", "False").await;
    assert!(lab.expect_fence("off", "Admitted", "NoProof").await.contains("only with proofs.cloudShutdown"));

    lab.edit_fence_policy(json!({"proofs": {"cloudShutdown": true, "cloudSettle": "10s"}})).await;
    let allowed_at = Instant::now();
    lab.expect_fence("restarted", "Fencing", "Settling").await;
    renew_lease(&lab.kubelet("restarted")).await;
    lab.expect_fence("off", "Drained", "NodeUnhealthy").await;
    assert_eq!(lab.fence("off").await["status"]["proof"], "CloudShutdown");
    assert!(lab.out_of_service_at("off").await.unwrap() > allowed_at + Duration::from_secs(9));
    assert!(lab.expect_fence("restarted", "Fencing", "NoProof").await.contains("renewed its Lease"));
    assert!(lab.expect_fence("reporting", "Admitted", "NoProof").await.contains("while Ready is Unknown"));
    assert_eq!((lab.out_of_service_at("restarted").await, lab.out_of_service_at("reporting").await), (None, None));
}

#[tokio::test]
async fn a_kubelet_that_outlives_the_watchdog_voids_the_timer_and_a_new_boot_counts_only_if_it_starts_no_old_pod() {
    let mut lab = Lab::bare(fence_policy().spec(json!({"proofs": {"margin": "30s"}}))).await;
    let machines = Machine::armed::<5>(&lab).await;
    lab.site.facts().broken_watchdogs = true;
    // No controller evicts it, so the next boot would start it again.
    lab.api.create(&pod("db").spec(json!({"nodeName": "n1"}))).await;
    lab.site.silence_kubelet("n2");
    // An agent that is fenced itself acknowledges nothing more.
    for (name, field) in [("n0", "contained"), ("n2", "contained"), ("n1", "bootID"), ("n3", "bootID")] {
        lab.set_ready(name, "False").await;
        eventually("the order", false, async || lab.fence(name).await["status"]["reset"][field].is_null()).await;
    }
    tokio::join!(async { lab.kubelet("n1").reboot().await }, async { lab.kubelet("n2").reboot().await });
    // This one's kubelet cannot report the new boot, in which it has started its pods.
    let boot_id = machines[3].key_file.with_extension("second-boot");
    std::fs::write(&boot_id, "second-boot").unwrap();
    machines[3].agent().kill();
    machines[3].start_agent(&lab, &[&format!("--boot-id-file={}", boot_id.display())]).logs("check --node-name").await;
    assert!(lab.expect_fence("n3", "Fencing", "NoProof").await.contains("no agent is armed in this boot"));
    assert!(lab.expect_fence("n1", "Fencing", "NoProof").await.contains("has booted since"));
    assert_eq!(lab.fence("n1").await["status"]["reset"]["bootID"], "first-boot");
    eventually("the proof", "NewBoot", async || lab.fence("n2").await["status"]["proof"].take()).await;

    lab.expect_event("n0", "ProofVoided", "Watchdog").await;
    lab.restart_controller().await;
    stays("the fence", ["Fencing", "NoProof"], QUIET, async || {
        assert!(lab.expect_fence("n0", "Fencing", "NoProof").await.contains("should have fired"));
        lab.phase_and_reason("n0").await
    })
    .await;
    assert_eq!(lab.fencing("n0").await, [SUSPECT, QUARANTINE]);
}

#[tokio::test]
async fn a_node_that_returns_just_before_the_taint_is_not_taken_out_of_service() {
    let lab = Lab::bare(fence_policy()).await;
    lab.dead_node(node("n0")).await;
    let is_the_taint = |body: &[u8]| String::from_utf8_lossy(body).contains("nodeshutdown");
    lab.proxy
        .inject(move |call| if is_the_taint(&call.body) { Fault::Delay(Duration::from_secs(4)) } else { Fault::None });
    lab.confirm_off("n0").await;
    eventually("the write to be under way", 1, async || lab.proxy.count(|call| is_the_taint(&call.body))).await;
    lab.set_ready("n0", "True").await;
    lab.expect_released("n0").await;
    assert_eq!(lab.out_of_service_at("n0").await, None);
}

#[tokio::test]
async fn an_agent_that_greets_after_its_reset_was_due_voids_the_timer() {
    let lab = Lab::bare(fence_policy()).await;
    let _machines = Machine::armed::<3>(&lab).await;
    lab.site.facts().broken_watchdogs = true;
    lab.site.silence_kubelet("n0");
    lab.set_ready("n0", "Unknown").await;
    lab.expect_event("n0", "ProofVoided", "Watchdog").await;
    assert!(lab.expect_fence("n0", "Fencing", "NoProof").await.contains("should have fired"));
    assert_eq!(lab.out_of_service_at("n0").await, None);
}
