//! Holding a node until its agent is ready, and saying so.

use crate::*;

#[tokio::test]
async fn a_node_whose_agent_is_pending_carries_the_taint_in_every_revision() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    let pod = kubelet.pod("agent").await;
    assert!(pod["status"]["containerStatuses"].is_null());

    let waiting = world.expect_waiting("gate", "n1", "PodNotReady").await;
    assert_eq!(waiting["message"], format!("kube-system/{}: Pending", api::name(&pod)));
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    assert_eq!(world.taint_history("n1").await, [T]);
}

#[tokio::test]
async fn a_workload_waits_for_the_agent_and_kubectl_shows_each_step() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    world.api.create(&pod("web")).await;
    let scheduled = async || {
        condition_of(&world.api.get("/api/v1/namespaces/default/pods/web").await, "PodScheduled")["status"].clone()
    };
    eventually("the scheduler's refusal", "False", scheduled).await;
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    let table = world.kubectl(&["get", "ntp"]).await.ok();
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "TAINT", "MODE", "NODES", "READY", "TAINTED", "STATUS", "AGE", "WAITING-FOR"]);
    assert_eq!(rows[1][..7], ["gate", "taintgate.dev/gate:NoSchedule", "Continuous", "1", "0", "1", "Ready"]);

    kubelet.start("agent").await;
    kubelet.pod("web").await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    let counts = json!([{"namespace": "kube-system", "name": "agent", "matched": 1, "ready": 1}]);
    assert_eq!(world.policy("gate").await["status"]["daemonSets"], counts);
    world.expect_event("n1", "TaintsChanged", "removed taintgate.dev/gate:NoSchedule").await;
    assert_says(&world.kubectl(&["describe", "node", "n1"]).await.ok(), &["TaintsChanged", "added taintgate.dev/gate"]);
    let [first, since] = ["first-time-ready", "ready-since"].map(|key| format!("taintgate.dev/{key}"));
    let open = world.node("n1").await["metadata"]["annotations"].take();
    assert!(text(&open[&first]).ends_with('Z') && open[&since] == open[&first], "{open}");

    next_second().await;
    kubelet.fail("agent").await;
    world.expect_taints("n1", [T]).await;
    assert!(world.node("n1").await["metadata"]["annotations"][&since].is_null());
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    let reopened = world.node("n1").await["metadata"]["annotations"].take();
    assert_eq!(reopened[&first], open[&first]);
    assert!(text(&reopened[&since]) > text(&open[&since]));
}

#[tokio::test]
async fn four_gates_taint_a_joining_node_in_one_write() {
    let world = World::start().await;
    let names = ["a", "b", "c", "d"];
    world.enforce(names.iter().flat_map(|name| [daemon_set(name).tolerating_all(), policy(name, &[name])])).await;
    world.join(node("n1")).await;

    let all = ["taintgate.dev/a", "taintgate.dev/b", "taintgate.dev/c", "taintgate.dev/d"];
    world.expect_taints("n1", all).await;
    assert_eq!(world.taint_history("n1").await, [String::new(), all.join(",")]);
}

#[tokio::test]
async fn a_surge_rollout_does_not_taint_but_a_terminating_pod_does() {
    let world = World::start().await;
    let [agent, policy] = gate(json!({}));
    let agent = agent.spec(json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}));
    world.enforce([agent.clone(), policy]).await;
    let kubelet = released(&world, "n1").await;
    let old = kubelet.pod("agent").await;

    world.apply([agent.pod_spec(json!({"terminationGracePeriodSeconds": 31}))]).await;
    eventually("a second pod", 2, async || kubelet.pods("agent").await.len()).await;
    world.expect_no_node_writes(QUIET).await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);

    world.kubectl(&["-n", "kube-system", "delete", "pod", api::name(&old), "--wait=false"]).await.ok();
    world.expect_taints("n1", [T]).await;
    assert_eq!(condition_of(&world.api.get(&api::pod_path(&old)).await, "Ready")["status"], "True");
}

#[tokio::test]
async fn only_a_pod_that_the_daemon_set_controls_opens_the_gate() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    let impostor = pod("impostor")
        .in_namespace("kube-system")
        .labelled("controller-revision-hash", "x")
        .spec(json!({"nodeName": "n1"}));
    let owner = world.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "agent", "namespace": "kube-system"}})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "agent", "uid": owner["metadata"]["uid"], "controller": true});
    world.api.create(&impostor.merged(json!({"metadata": {"ownerReferences": [owner]}}))).await;
    kubelet.start("impostor").await;
    kubelet.fail("agent").await;

    let why =
        async || text(&world.policy("gate").await["status"]["waiting"][0]["message"]).ends_with("CrashLoopBackOff");
    eventually("the agent's own reason", true, why).await;
    assert_eq!(world.taint_history("n1").await, [T]);
}

#[tokio::test]
async fn an_idle_or_restarted_operator_writes_nothing_and_stops_cleanly() {
    let mut world = World::start().await;
    world.enforce(gate(json!({}))).await;
    released(&world, "open").await;
    world.join(node("held")).await.fail("agent").await;
    let why =
        async || text(&world.policy("gate").await["status"]["waiting"][0]["message"]).ends_with("CrashLoopBackOff");
    eventually("the status", true, why).await;
    world.expect_event("held", "TaintsChanged", "added").await;
    assert!(world.operator().stop().await.success());
    let writes = world.proxy.count(|call| call.is_write());

    world.start_operator(&["run", "-log-format", "json"]).await;
    stays("the number of writes", writes, QUIET * 2, async || world.proxy.count(|call| call.is_write())).await;
    assert_eq!(world.operator().http("/healthz").await.0, 200);
    let line: Value = serde_json::from_str(&world.operator().logs("synced").await).unwrap();
    assert_eq!((&line["level"], &line["nodes"]), (&json!("INFO"), &json!(2)));
}

#[tokio::test]
async fn the_bypass_label_releases_from_every_gate_and_no_kubelet_can_set_it() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"mode": "Startup"})), health_policy("other", json!({}))]).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_taints("n1", [T, "taintgate.dev/other"]).await;
    let forged = kubelet.api.try_patch(&format!("{NODES}/n1"), &json!({}).labelled(BYPASS, "true")).await;
    assert_eq!(forged.unwrap_err().code, 403);

    world.label("n1", BYPASS, Some("true")).await;
    world.expect_taints("n1", NONE).await;
    world.label("n1", BYPASS, None).await;
    world.expect_taints("n1", [T, "taintgate.dev/other"]).await;
}

#[tokio::test]
async fn metrics_count_nodes_operations_and_holds_and_end_with_their_subject() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    released(&world, "n1").await;
    let metric = async |series: &str| world.operator().metric(series).await;
    eventually("the removal", Some(1.0), async || {
        metric(r#"taintgate_taint_operations_total{policy="gate",operation="removed"}"#).await
    })
    .await;
    assert_eq!(metric(r#"taintgate_policy_nodes{policy="gate",state="ready"}"#).await, Some(1.0));
    assert_eq!(metric(r#"taintgate_policy_condition{policy="gate",type="Ready"}"#).await, Some(1.0));
    assert_eq!(metric(r#"taintgate_hold_duration_seconds_count{policy="gate"}"#).await, Some(1.0));
    let first_ready = r#"taintgate_node_first_ready_timestamp_seconds{node="n1"}"#;
    assert!(metric(first_ready).await.is_some_and(|seconds| seconds > 1.7e9));

    world.api.delete(&format!("{NODES}/n1")).await;
    world.delete_policy("gate").await;
    let left = async || {
        world
            .operator()
            .http("/metrics")
            .await
            .1
            .lines()
            .filter(|line| line.contains("\"gate\"") || line.contains("\"n1\""))
            .count()
    };
    eventually("the series to end", 0, left).await;
}
