//! Never waiting for a pod that our own taint keeps out, and freezing when a DaemonSet is missing.

use crate::*;

#[tokio::test]
async fn a_daemon_set_that_does_not_tolerate_the_taint_is_not_awaited() {
    let world = World::start().await;
    world.enforce([daemon_set("agent"), policy("gate", &["agent"])]).await;
    world.join(node("n1")).await;

    let message = world.expect_condition("gate", "Ready", "False", "TolerationMissing").await;
    assert_says(
        &message,
        &["kube-system/agent", r#"{"effect":"NoSchedule","key":"taintgate.dev/gate","operator":"Exists"}"#],
    );
    assert_eq!(world.proxy.node_writes(), 0);

    world.enforce([daemon_set("agent").tolerating(&[T])]).await;
    world.expect_taints("n1", [T]).await;
    world.edit_policy("gate", json!({"retaint": {"key": "example.com/again"}})).await;
    world.observed("gate").await;
    assert_says(&world.expect_condition("gate", "Ready", "False", "TolerationMissing").await, &["example.com/again"]);
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn the_youngest_policy_of_a_cycle_yields_and_waiting_in_order_is_fine() {
    let world = World::start().await;
    let (a, b) = ("taintgate.dev/a", "taintgate.dev/b");
    world.enforce([daemon_set("b").tolerating(&[b]), policy("b", &["b"])]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [b]).await;
    next_second().await;
    world.enforce([daemon_set("a").tolerating(&[a]), policy("a", &["a"])]).await;
    assert_says(&world.expect_condition("a", "Ready", "False", "TolerationMissing").await, &["kube-system/a", b]);
    world.expect_condition("b", "Ready", "True", "Enforced").await;
    assert_eq!(world.taint_history("n1").await, ["", b]);
    world.api.delete(&format!("{NODES}/n1")).await;

    world.apply([daemon_set("a").tolerating(&[a, b])]).await;
    world.expect_condition("a", "Ready", "True", "Enforced").await;
    let second = world.join(node("n2").tainted(&[a, b])).await;
    second.start("a").await;
    world.expect_taints("n2", [b]).await;
    second.start("b").await;
    world.expect_taints("n2", NONE).await;
}

#[tokio::test]
async fn a_pre_tainted_pool_is_released_without_the_add_on_that_cannot_start_there() {
    let world = World::start().await;
    world
        .enforce([daemon_set("agent").tolerating(&[T]), daemon_set("add-on"), policy("gate", &["agent", "add-on"])])
        .await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    world.expect_waiting("gate", "n1", "PodNotReady").await;

    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    assert_says(&world.expect_condition("gate", "Ready", "False", "TolerationMissing").await, &["kube-system/add-on"]);
    kubelet.pod("add-on").await;
}

#[tokio::test]
async fn a_driver_is_not_awaited_where_the_plugin_that_would_bring_it_is_not() {
    let world = World::start().await;
    world
        .enforce([daemon_set("plugin"), policy("gate", &["plugin"]).spec(json!({"csiDrivers": ["a.example.com"]}))])
        .await;
    world.join(node("n1").tainted(&[T])).await;

    world.expect_taints("n1", NONE).await;
    world.expect_condition("gate", "Ready", "False", "TolerationMissing").await;
}

#[tokio::test]
async fn a_missing_daemon_set_holds_new_nodes_unless_it_is_optional() {
    let world = World::start().await;
    world
        .enforce([
            daemon_set("agent").tolerating_all(),
            policy("gate", &["agent", "absent"]),
            health_policy("other", json!({})),
        ])
        .await;
    assert_says(
        &world.expect_condition("gate", "Ready", "False", "DaemonSetNotFound").await,
        &["kube-system/absent", "optional"],
    );
    world.join(node("bare")).await;
    world.join(healthy(node("preset")).tainted(&[T])).await.start("agent").await;
    world.expect_taints("bare", [T, "taintgate.dev/other"]).await;
    let waiting = world.expect_waiting("gate", "preset", "DaemonSetNotFound").await;
    assert_eq!(waiting["message"], "DaemonSet kube-system/absent does not exist");
    world.expect_counts("gate", [2, 0, 2, 0]).await;

    let entries = json!([{"namespace": "kube-system", "name": "agent"}, {"namespace": "kube-system", "name": "absent", "optional": true}]);
    world.edit_policy("gate", json!({"daemonSets": entries})).await;
    eventually("the held nodes", ["bare"], async || world.carrying(T).await).await;
    world.expect_condition("gate", "Ready", "True", "Enforced").await;

    world.edit_policy("gate", json!({"daemonSets": [entries[1]], "csiDrivers": ["absent.example.com"]})).await;
    world.expect_taints("bare", ["taintgate.dev/other"]).await;
    world.observed("gate").await;
    assert_says(&world.expect_condition("gate", "Ready", "True", "Enforced").await, &["applies to no node"]);
}

#[tokio::test]
async fn deleting_the_agents_namespace_leaves_no_running_node_tainted() {
    let mut options = Options::default();
    options.controllers.push("namespace-controller");
    let world = World::with(options).await;
    let awaited = json!({"daemonSets": [{"namespace": "agents", "name": "agent"}]});
    world.apply([namespace("agents"), daemon_set("agent").in_namespace("agents").tolerating_all()]).await;
    world.enforce([policy("gate", &[]).prompt().spec(awaited)]).await;
    released(&world, "n1").await;
    // The pods go first, which Kubernetes ensures only from 1.33 on. This one is slow to end.
    world.kubectl(&["delete", "pods", "--all", "--namespace=agents", "--wait=false"]).await.ok();
    world.expect_taints("n1", [T]).await;
    world.kubectl(&["delete", "namespace", "agents", "--wait=false"]).await.ok();
    let _kubelets = world.run_kubelets(|_| None);
    world.expect_condition("gate", "Ready", "False", "DaemonSetNotFound").await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn deleting_a_daemon_set_in_the_foreground_taints_no_node() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    released(&world, "n1").await;

    let delete = ["-n", "kube-system", "delete", "daemonset", "agent", "--cascade=foreground", "--wait=false"];
    world.kubectl(&delete).await.ok();
    let pods = async || world.api.list("/api/v1/namespaces/kube-system/pods").await;
    eventually("the pod to go", true, async || {
        pods().await.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    })
    .await;
    world.expect_no_node_writes(QUIET).await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);
    world.expect_condition("gate", "Ready", "False", "DaemonSetNotFound").await;
}

#[tokio::test]
async fn a_policy_whose_daemon_set_is_missing_still_releases_by_bypass_timeout_and_deletion() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    for name in ["bypassed", "deleted"] {
        world.join(node(name)).await;
    }
    world.expect_counts("gate", [2, 0, 2, 0]).await;
    world.api.delete("/apis/apps/v1/namespaces/kube-system/daemonsets/agent").await;
    world.expect_condition("gate", "Ready", "False", "DaemonSetNotFound").await;
    assert_eq!(world.carrying(T).await, ["bypassed", "deleted"]);

    world.label("bypassed", BYPASS, Some("true")).await;
    world.expect_taints("bypassed", NONE).await;
    world.delete_policy("gate").await;
    world.expect_taints("deleted", NONE).await;
    world.join(node("timed-out").tainted(&[T])).await;
    world.apply([policy("gate", &["agent"]).spec(json!({"timeout": {"after": "2s", "action": "Release"}}))]).await;
    world.expect_taints("timed-out", NONE).await;
}
