//! `action: Report`, and what it costs.

use super::*;

#[tokio::test]
async fn an_early_pod_shows_everywhere_on_any_clock_and_a_restart_loses_none_and_repeats_none() {
    let mut world = world(json!({})).await;
    for (name, clock) in [("fast", 3600), ("slow", -300)] {
        let (kubelet, [early, late, tolerant]) =
            (running(&world, name, clock).await, ["early", "late", "tolerant"].map(|app| format!("{app}-{name}")));
        let tolerations = json!({"tolerations": [{"key": T, "operator": "Exists"}]});
        for pod in [pod(&early), pod(&late), pod(&tolerant).spec(tolerations)] {
            settle(&world, &kubelet, pod).await;
        }
        reboot(&world, &kubelet, &[&early, &tolerant]).await;
        kubelet.lose(&late).await;
        kubelet.start(&late).await;
    }
    expect_early(&world, 2, 0).await;
    assert_eq!(world.expect_event("early-slow", "StartedEarly", "the action is Report").await["type"], "Warning");
    let metric = async || world.operator().metric("taintgate_early_pods{policy=\"gate\"}").await;
    eventually("the metric", Some(2.0), metric).await;
    let why = ntp(&world, &["why", "fast"]).await.stdout;
    assert_says(&why, &["default/early-fast", "before gate was ready", "kubectl -n default delete pod early-fast"]);
    assert_says(&ntp(&world, &["timeline", "slow"]).await.ok(), &["early pod default/early-slow"]);

    world.start_operator(&[]).await;
    world.api.delete("/api/v1/namespaces/default/pods/early-fast").await;
    expect_early(&world, 1, 0).await;
    expect_no_eviction(&world).await;
    assert_eq!(told(&world).await, ["early-fast", "early-slow"]);
}

#[tokio::test]
async fn a_pod_that_was_bound_before_the_taint_arrived_is_early_if_the_selectors_take_it() {
    let selector = |key: &str| json!({"matchLabels": {key: "true"}});
    let world = world(json!({"selector": selector("mend"), "namespaceSelector": selector("meshed")})).await;
    world.apply([namespace("shop").labelled("meshed", "true")]).await;
    let kubelet = world.kubelet("n1");
    kubelet.register(node("n1")).await;
    let pods = [pod("chosen").in_namespace("shop"), pod("elsewhere")].map(|pod| pod.labelled("mend", "true"));
    for pod in pods.into_iter().chain([pod("unlabelled").in_namespace("shop")]) {
        settle(&world, &kubelet, pod).await;
    }
    next_second().await;
    kubelet.start("agent").await;
    expect_early(&world, 1, 0).await;
    eventually("the Events", ["chosen"], async || told(&world).await).await;
}

#[tokio::test]
async fn no_workload_is_read_unless_asked_and_then_a_node_is_read_once_as_its_gate_opens() {
    let world = world(Value::Null).await;
    let kubelet = running(&world, "n1", 0).await;
    reboot(&world, &kubelet, &[]).await;
    stays("the reads", 0, SETTLED, async || world.proxy.count(is_read)).await;
    assert!(world.policy("gate").await["status"]["earlyPods"].is_null());

    world.edit_policy("gate", json!({"earlyPods": {}})).await;
    eventually("the read for the last reboot", 1, async || world.proxy.count(is_read)).await;
    reboot(&world, &kubelet, &[]).await;
    eventually("the read for this one", 2, async || world.proxy.count(is_read)).await;
    kubelet.fail("agent").await;
    world.expect_taints("n1", [T]).await;
    kubelet.start("agent").await;
    stays("the reads", 2, SETTLED, async || world.proxy.count(is_read)).await;
    assert_eq!(world.proxy.count(|call| call.path == PODS && !is_read(call)), 0);
}

#[tokio::test]
async fn a_plan_says_what_turning_it_on_would_report_and_evict() {
    let world = world(Value::Null).await;
    let kubelet = running(&world, "n1", 0).await;
    settle(&world, &kubelet, pod("app")).await;
    let [_, evicting] = gate(json!({"earlyPods": evict(), "retaint": {"after": "2m"}}));
    let plan = async || ntp_with_input(&world, &["plan", "-f", "-"], &evicting.to_string()).await.ok();
    assert_says(&plan().await, &["Would evict 0 early pods.", "Would report 0 early pods."]);

    reboot(&world, &kubelet, &["app"]).await;
    let spared =
        ["Would evict 0 early pods.", "Would report 1 early pod:", "default/app", "before earlyPods was in force"];
    assert_says(&plan().await, &spared);

    world.edit_policy("gate", json!({"earlyPods": {}})).await;
    world.observed("gate").await;
    reboot(&world, &kubelet, &["app"]).await;
    assert_says(&plan().await, &["Would evict 1 early pod:", "Would report 0 early pods."]);
    world.apply([evicting.clone()]).await;
    eventually("the evictions", ["app"], async || evicted(&world.proxy)).await;
}

#[tokio::test]
async fn a_pod_is_found_although_its_status_comes_late_or_the_operator_restarts_and_the_agent_flaps() {
    let mut world = world(json!({})).await;
    let kubelet = running(&world, "n1", 0).await;
    settle(&world, &kubelet, pod("app")).await;
    reset(&kubelet, &[]).await;
    kubelet.lose("app").await;
    let agent = kubelet.pod("agent").await;
    let mut starting = kubelet.pod_status(&agent, None);
    for index in [0, 1] {
        starting["conditions"][index]["status"] = json!("False");
    }
    kubelet.api.patch(&format!("{}/status", api::pod_path(&agent)), &json!({"status": starting})).await;
    let app = kubelet.pod("app").await;
    let started = json!({"status": kubelet.pod_status(&app, None)});
    world.start_operator(&[]).await;
    world.expect_waiting("gate", "n1", "PodNotReady").await;
    next_second().await;
    let reads = world.proxy.count(is_read);
    kubelet.restart("agent").await;

    eventually("the first read", true, async || world.proxy.count(is_read) > reads).await;
    stays("the Events", NONE, Duration::from_millis(300), async || told(&world).await).await;
    kubelet.api.patch(&format!("{}/status", api::pod_path(&app)), &started).await;
    expect_early(&world, 1, 0).await;
    kubelet.restart("agent").await;
    assert_says(&ntp(&world, &["why", "n1"]).await.stdout, &["default/app"]);
}
