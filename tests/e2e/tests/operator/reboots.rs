//! A Ready status from before a reboot, or from an earlier Node of the same name, opens no gate, and one from after it
//! does at once. That holds in every order in which a kubelet reports, and whatever its clock says.

use futures::future::join_all;
use taintgate_testbed::boot::{Order, new_boot_id};

use crate::*;

/// How many seconds a node's clock is ahead.
const CLOCKS: [i64; 3] = [0, 3600, -300];

/// Registers a node with this clock, and takes it through its hold to its release.
async fn running(world: &World, name: &str, clock: i64) -> Kubelet {
    let kubelet = world.kubelet(name).with_clock(clock);
    kubelet.register(node(name)).await;
    world.expect_taints(name, [T]).await;
    kubelet.start("agent").await;
    world.expect_taints(name, NONE).await;
    kubelet
}

async fn expect_phase(world: &World, name: &str, phase: &str) {
    let recorded = async || {
        let node = world.node(name).await;
        let record: Value = serde_json::from_str(text(&node["metadata"]["annotations"][STATE])).unwrap_or_default();
        (record["boot"] == node["status"]["nodeInfo"]["bootID"]).then(|| text(&record["gates"][0]["phase"]).to_owned())
    };
    eventually(&format!("the phase of {name} in this boot"), Some(phase.to_owned()), recorded).await;
}

#[tokio::test]
async fn a_reboot_closes_the_gate_until_the_agent_is_back_in_every_order_and_on_every_clock() {
    let world = World::start().await;
    world.enforce(gate(json!({"retaint": {"after": "1h"}}))).await;
    let play = async |order: Order, clock: i64| {
        let (name, boot) = (format!("{order:?}{}", clock.abs()).to_lowercase(), new_boot_id());
        let kubelet = running(&world, &name, clock).await;
        next_second().await;
        kubelet.api.create(&kubelet.announcement(&boot)).await;
        if order != Order::BootIdFirst {
            kubelet.lose("agent").await;
        }
        if order == Order::PodsReadyFirst {
            kubelet.start("agent").await;
            next_second().await;
        }
        kubelet.try_post_boot(&boot).await.unwrap();
        if order == Order::BootIdFirst {
            let waiting = world.expect_waiting("gate", &name, "PodStale").await;
            assert_says(text(&waiting["message"]), &["its Ready status predates the node's new boot ID"]);
            kubelet.lose("agent").await;
        }
        if order != Order::PodsReadyFirst {
            world.expect_waiting("gate", &name, "PodNotReady").await;
            assert_eq!(world.taint_history(&name).await, ["", T, "", T]);
            kubelet.start("agent").await;
        }
        expect_phase(&world, &name, "Released").await;
        assert_eq!(world.taints(&name).await, NONE);
    };
    let orders = [Order::BootIdFirst, Order::PodsLostFirst, Order::PodsReadyFirst];
    join_all(orders.into_iter().flat_map(|order| CLOCKS.map(|clock| play(order, clock)))).await;
}

#[tokio::test]
async fn an_operator_that_missed_the_reboots_taints_only_the_nodes_that_have_not_recovered() {
    let mut world = World::start().await;
    world.enforce(gate(json!({"mode": "Startup", "releaseDelay": "1s"}))).await;
    let fleet = async |state: &str| {
        join_all(CLOCKS.map(async |clock| running(&world, &format!("{state}{}", clock.abs()), clock).await)).await
    };
    let (recovered, lost, stale) = tokio::join!(fleet("recovered"), fleet("lost"), fleet("stale"));
    world.kill_operator();
    next_second().await;
    join_all([&recovered, &lost, &stale].into_iter().flatten().map(Kubelet::reboot)).await;
    join_all(recovered.iter().chain(&lost).map(|kubelet| kubelet.lose("agent"))).await;
    join_all(recovered.iter().map(|kubelet| kubelet.start("agent"))).await;
    // With a later heartbeat, only the Event tells when the boot began.
    next_second().await;
    join_all(recovered.iter().chain(&stale).map(|kubelet| kubelet.post_status(kubelet.heartbeat()))).await;
    assert_says(&ntp(&world, &["why", "recovered300"]).await.ok(), &["Released"]);
    assert_says(&ntp(&world, &["why", "stale3600"]).await.stdout, &["Held", "predates the node's new boot ID"]);

    world.start_operator(&[]).await;
    for (kubelets, reason) in [(&lost, "PodNotReady"), (&stale, "PodStale")] {
        join_all(kubelets.iter().map(|kubelet| world.expect_waiting("gate", &kubelet.name, reason))).await;
    }
    for Kubelet { name, .. } in &recovered {
        expect_phase(&world, name, "Released").await;
        assert_eq!(world.taint_history(name).await, ["", T, ""]);
    }
}

#[tokio::test]
async fn without_the_right_to_list_events_a_missed_reboot_taints_nothing_until_the_kubelet_reports_a_failure() {
    let mut world = World::start().await;
    world.enforce(gate(json!({"mode": "Startup"}))).await;
    let kubelet = running(&world, "n1", 0).await;
    world.kill_operator();
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/taintgate";
    let mut rules = world.api.get(role).await["rules"].take();
    let events = rules.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"] == json!(["events"]));
    events.unwrap()["verbs"] = json!(["create"]);
    world.api.patch(role, &json!({"rules": rules})).await;
    next_second().await;
    kubelet.reboot().await;

    // Not through the proxy, which takes a refusal for a fault.
    let operator = Operator::start(&world, &world.url, &[]).await;
    assert_says(&operator.logs("cannot list Events").await, &[r#"resources: ["events"], verbs: ["list"]"#]);
    expect_phase(&world, "n1", "Pending").await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);
    kubelet.lose("agent").await;
    world.expect_taints("n1", [T]).await;
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
}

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
    let is_recorded = async || world.node("n1").await["metadata"]["annotations"][STATE].is_string();
    eventually("the record", true, is_recorded).await;
    stays("the taint", [T], QUIET, async || world.taints("n1").await).await;
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
}
