//! `action: Evict`, with the real disruption controller.

use futures::{StreamExt, stream};
use taintgate_testbed::history::version;

use super::*;

const WORKLOADS: &str = "/api/v1/namespaces/default/pods";

fn budget(app: &str, spec: Value) -> Value {
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "default", "name": app}});
    budget.spec(spec).spec(json!({"selector": {"matchLabels": {"app": app}}}))
}

fn with_budgets() -> Options {
    let mut options = Options::default();
    options.controllers.extend(["disruption-controller", "replicaset-controller"]);
    options
}

#[tokio::test]
async fn without_the_right_it_says_so_and_gates_and_a_budget_blocks_until_it_allows() {
    let world = World::with(with_budgets()).await;
    world.enforce(gate(json!({"earlyPods": evict()}))).await;
    let message = world.expect_condition("gate", "Ready", "False", "EvictionDenied").await;
    assert_says(&message, &["earlyPods.evict.enabled"]);
    assert_eq!(findings(&world).await.0, ["EvictionDenied NodeTaintPolicy gate"]);
    let kubelet = running(&world, "n1", 0).await;
    world.apply([budget("kept", json!({"minAvailable": 1}))]).await;
    for app in ["free", "kept"] {
        settle(&world, &kubelet, pod(app)).await;
    }
    reboot(&world, &kubelet, &["free", "kept"]).await;
    expect_early(&world, 2, 0).await;

    world.allow_eviction().await;
    expect_early(&world, 1, 1).await;
    assert_eq!(
        (evicted(&world.proxy), world.policy("gate").await["status"]["summary"].take()),
        (vec!["free".to_owned()], json!("Ready"))
    );
    world.apply([budget("kept", json!({"minAvailable": 0}))]).await;
    expect_early(&world, 0, 0).await;
    assert_eq!(evicted(&world.proxy), ["free", "kept"]);
    assert_eq!(world.operator().metric("taintgate_early_pod_evictions_total{policy=\"gate\"}").await, Some(2.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_nodes_reboot_and_the_leader_dies_and_no_budget_or_rate_is_broken() {
    const FLEET: usize = 200;
    const SPARE: usize = 10;
    let mut world = World::idle(with_budgets()).await;
    world.allow_eviction().await;
    world.start_operator(&["--leader-election"]).await;
    let second = Proxy::start(&world).await;
    let _standby = Operator::start(&world, &second.url, &["--leader-election"]).await;
    world.enforce(gate(json!({"earlyPods": {"action": "Evict", "maxPerMinute": 1200}}))).await;
    let _kubelets = world.run_kubelets(|pod| {
        Some(Duration::from_millis(if pod["metadata"]["namespace"] == "default" { 300 } else { 0 }))
    });
    let kubelets: Vec<Kubelet> = (0..FLEET).map(|number| world.kubelet(&format!("n{number}"))).collect();
    stream::iter(&kubelets).for_each_concurrent(8, |kubelet| kubelet.register(node(&kubelet.name))).await;
    world.expect_counts("gate", [FLEET as u32, FLEET as u32, 0, 0]).await;
    let replicas =
        daemon_set("app").in_namespace("default").merged(json!({"kind": "ReplicaSet", "spec": {"replicas": FLEET}}));
    world.apply([replicas, budget("app", json!({"minAvailable": FLEET - SPARE}))]).await;
    let is_up =
        |pod: &Value| condition_of(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null();
    let up = async || world.api.list(WORKLOADS).await.into_iter().filter(is_up).collect::<Vec<_>>();
    eventually("the workloads", FLEET, async || up().await.len()).await;

    let originals = up().await;
    next_second().await;
    stream::iter(&kubelets).for_each_concurrent(8, |kubelet| kubelet.reboot()).await;
    let restart = async |pod: &Value| {
        let kubelet = world.kubelet(text(&pod["spec"]["nodeName"]));
        kubelet.report(&kubelet.try_lose(pod).await.unwrap(), None).await.unwrap();
    };
    stream::iter(&originals).for_each_concurrent(8, restart).await;
    world.expect_counts("gate", [FLEET as u32, 0, FLEET as u32, 0]).await;
    next_second().await;
    let history = History::record(&world.api, WORKLOADS).await;
    stream::iter(&kubelets).for_each_concurrent(8, async |kubelet| drop(kubelet.start("agent").await)).await;
    eventually("a quarter to be evicted", true, async || evicted(&world.proxy).len() >= FLEET / 4).await;
    world.kill_operator();

    let names: Vec<&str> = originals.iter().map(api::name).collect();
    let left = async || world.api.list(WORKLOADS).await.iter().filter(|pod| names.contains(&api::name(pod))).count();
    eventually("half to be replaced", true, async || left().await <= FLEET / 2).await;
    eventually("all to be replaced", 0, left).await;
    expect_early(&world, 0, 0).await;
    let mut revisions = history.all().await;
    revisions.sort_by_key(|revision| version(&revision.object));
    let mut available: std::collections::HashSet<&str> = names.iter().copied().collect();
    for (name, pod) in revisions.iter().map(|revision| (api::name(&revision.object), &revision.object)) {
        assert!(pod["metadata"]["deletionTimestamp"].is_null() || names.contains(&name), "{name} was not early");
        _ = if is_up(pod) { available.insert(name) } else { available.remove(name) };
        assert!(available.len() >= FLEET - SPARE, "the budget is broken");
    }
    let calls = [world.proxy.calls(), second.calls()].concat();
    let done: Vec<&Call> = calls.iter().filter(|call| is_eviction(call) && call.status == Some(201)).collect();
    assert!(done.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_millis(49)), "the rate is broken");
    let distinct: std::collections::HashSet<&str> = done.iter().map(|call| &*call.path).collect();
    assert_eq!(distinct.len(), done.len());
}

#[tokio::test]
async fn a_slow_policy_holds_up_no_faster_one() {
    let only = |app: &str, rate: u32| json!({"action": "Evict", "maxPerMinute": rate, "selector": {"matchLabels": {"app": app}}});
    let world = world(only("fast", 600)).await;
    let slow = policy("slow", &["agent"]).spec(json!({"taint": {"key": T}, "earlyPods": only("slow", 1)}));
    world.enforce([slow]).await;
    for app in ["slow", "fast"] {
        let kubelet = running(&world, app, 0).await;
        settle(&world, &kubelet, pod(app)).await;
        reboot(&world, &kubelet, &[app]).await;
        world.expect_event(app, "StartedEarly", "").await;
    }
    eventually("the evictions", ["fast"], async || evicted(&world.proxy)).await;
}
