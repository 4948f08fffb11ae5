//! A Ready status from before a reboot, or from an earlier Node of the same name, opens no gate.

use crate::*;

#[tokio::test]
async fn a_new_boot_id_closes_the_gate_outside_the_cap_until_the_kubelet_reports_anew() {
    let mut world = World::start().await;
    world
        .enforce(gate(json!({"mode": "Startup", "retaint": {"max": 0, "after": "1h", "key": "example.com/again"}})))
        .await;
    let kubelet = released(&world, "n1").await;
    next_second().await;

    kubelet.reboot().await;
    world.expect_taints("n1", [T]).await;
    world.expect_waiting("gate", "n1", "PodStale").await;
    world.expect_event("n1", "TaintsChanged", "the node rebooted").await;
    world.start_operator(&[]).await;
    world.expect_no_node_writes(QUIET).await;

    // A kubelet may leave the condition as it is, and report only that the container has started.
    let pod = kubelet.pod("agent").await;
    let containers = taintgate_testbed::kubelet::pod_status(&pod, None)["containerStatuses"].take();
    kubelet
        .api
        .patch(&format!("{}/status", api::pod_path(&pod)), &json!({"status": {"containerStatuses": containers}}))
        .await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(world.taint_history("n1").await, ["", T, "", T, ""]);
}

#[tokio::test]
async fn a_node_created_again_does_not_inherit_its_namesakes_ready_pod() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = released(&world, "n1").await;
    let pod = kubelet.pod("agent").await;
    next_second().await;

    world.api.delete(&format!("{NODES}/n1")).await;
    world.join(node("n1")).await;
    world.expect_waiting("gate", "n1", "PodStale").await;
    assert_eq!(kubelet.start("agent").await["metadata"]["uid"], pod["metadata"]["uid"]);
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn a_reboot_counts_although_the_node_has_no_record_yet() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    world.proxy.inject(|call| if call.is_node_write() { Fault::Refuse(500) } else { Fault::None });
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    eventually("the operator to see the first boot", true, async || world.proxy.node_writes() > 0).await;
    kubelet.start("agent").await;
    next_second().await;

    kubelet.reboot().await;
    world.proxy.heal();
    world.expect_waiting("gate", "n1", "PodStale").await;
    let is_recorded = async || world.node("n1").await["metadata"]["annotations"]["taintgate.dev/state"].is_string();
    eventually("the record", true, is_recorded).await;
    stays("the taint", [T], QUIET, async || world.taints("n1").await).await;
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
}
