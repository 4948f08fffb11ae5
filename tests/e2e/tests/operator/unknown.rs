//! What the operator cannot see: watches that keep failing, a server that has gone back in time, and unreachable nodes.

use crate::*;

fn refuse(world: &World, resource: &'static str) {
    world.proxy.inject(move |call| if call.path.ends_with(resource) { Fault::Refuse(500) } else { Fault::None });
    world.proxy.cut();
}

#[tokio::test]
async fn while_its_rules_cannot_be_read_the_operator_says_so_and_honours_the_bypass_label() {
    let mut world = World::with(Options::api_only()).await;
    let dedicated = json!({"mode": "Always", "nodeSelector": {"matchLabels": {"pool": "a"}}});
    world.enforce([health_policy("gate", json!({})), policy("pool", &[]).spec(dedicated)]).await;
    for name in ["n1", "n2"] {
        world.join(node(name).labelled("pool", "a")).await;
    }
    world.expect_counts("gate", [2, 0, 2, 0]).await;

    refuse(&world, "/runtimeclasses");
    assert_says(&world.expect_condition("gate", "Ready", "Unknown", "WatchFailing").await, &["RuntimeClasses"]);
    assert_eq!(world.policy("gate").await["status"]["summary"], "WatchFailing");
    assert_says(&ntp(&world, &["check"]).await.stdout, &["WatchFailing NodeTaintPolicy gate", "RuntimeClasses"]);
    world.join(healthy(node("preset")).tainted(&[T])).await;
    for name in ["n1", "preset"] {
        world.label(name, BYPASS, Some("true")).await;
    }
    eventually("the held nodes", ["n2"], async || world.carrying(T).await).await;

    // A new process knows the policies only from the nodes' records.
    refuse(&world, "/nodetaintpolicies");
    world.spawn_operator(&[]).await;
    world.join(node("unrecorded").tainted(&[T])).await;
    for name in ["n2", "unrecorded"] {
        world.label(name, BYPASS, Some("true")).await;
    }
    eventually("the held nodes", NONE, async || world.carrying(T).await).await;
    assert_eq!(world.carrying("taintgate.dev/pool").await, ["n1", "n2"]);

    world.proxy.heal();
    world.expect_condition("gate", "Ready", "True", "Enforced").await;
    world.label("n2", BYPASS, None).await;
    eventually("the held nodes", ["n2"], async || world.carrying(T).await).await;
}

#[tokio::test]
async fn a_broken_watch_of_pods_is_reported_as_unknown_and_not_as_no_ready_node() {
    let world = World::start().await;
    world.enforce(gate(json!({})).into_iter().chain([health_policy("other", json!({"dryRun": true}))])).await;
    released(&world, "n1").await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    let statuses = History::record(&world.api, POLICIES).await;

    refuse(&world, "/pods");
    assert_says(&world.expect_condition("gate", "Ready", "Unknown", "WatchFailing").await, &["pods in kube-system"]);
    assert_eq!(world.operator().metric(r#"taintgate_policy_nodes{policy="gate",state="ready"}"#).await, None);
    world.expect_condition("other", "Ready", "True", "DryRun").await;
    world.proxy.heal();
    world.expect_condition("gate", "Ready", "True", "Enforced").await;
    assert!(statuses.of("gate").await.iter().all(|policy| policy["status"]["nodes"]["ready"] == 1));
}

#[tokio::test]
async fn a_watch_from_a_version_that_the_server_has_not_reached_is_given_up_for_a_new_list() {
    let mut world = World::idle(Options::api_only()).await;
    world.join(node("n1")).await;
    let ahead = Fault::Replace(r#""resourceVersion":""#, r#""resourceVersion":"9000"#);
    world.proxy.inject(move |call| if call.is_list_of("nodetaintpolicies") { ahead.clone() } else { Fault::None });
    world.start_operator(&[]).await;
    let watches =
        async || world.proxy.count(|call| call.query.contains("resourceVersion=9000") && call.status == Some(200));
    eventually("the server to accept the watch", 1, watches).await;

    // A restore of etcd ends every connection.
    world.proxy.heal();
    world.proxy.cut();
    world.apply([health_policy("gate", json!({}))]).await;
    world.expect_taints("n1", [T]).await;
    world.operator().logs("has gone back from version").await;
}

#[tokio::test]
async fn an_unreachable_node_is_not_tainted_again_and_takes_no_place_under_the_cap() {
    let world = World::start().await;
    world.enforce(gate(json!({"retaint": {"max": 1}}))).await;
    let [dead, failed, live] =
        [released(&world, "dead").await, released(&world, "failed").await, released(&world, "live").await];
    failed.fail("agent").await;
    world.expect_taints("failed", [T]).await;

    for kubelet in [&dead, &failed] {
        kubelet.set_condition("Ready", "Unknown", "Kubelet stopped posting node status.").await;
    }
    // As the node lifecycle controller marks them, when it is the one to notice.
    let marked =
        json!({"status": {"conditions": [condition("Ready", "False", ""), condition("ContainersReady", "True", "")]}});
    world.api.patch(&format!("{}/status", api::pod_path(&dead.pod("agent").await)), &marked).await;
    live.fail("agent").await;
    eventually("the held nodes", ["failed", "live"], async || world.carrying(T).await).await;
    world.expect_waiting("gate", "failed", "NodeUnreachable").await;

    // The node is back before its kubelet has corrected the pod.
    world.enforce(gate(json!({"retaint": {"max": 3}}))).await;
    dead.set_condition("Ready", "True", "").await;
    stays("the held nodes", ["failed", "live"], QUIET, async || world.carrying(T).await).await;
    assert_eq!(world.taint_history("dead").await.iter().filter(|taints| taints.contains(T)).count(), 1);
}

#[tokio::test]
async fn cleanup_stops_when_a_guard_cannot_read() {
    let mut world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    world.kill_operator();
    let proxy = Proxy::before(world.api.clone()).await;

    for (resource, code) in [("leases", 500), ("leases", 403), ("nodefences", 500), ("nodefences", 403)] {
        proxy.inject(move |call| if call.is_list_of(resource) { Fault::Refuse(code) } else { Fault::None });
        let cleanup = ntp(&world, &["cleanup", "--yes", "--server", &proxy.url]).await;
        assert!(cleanup.code == Some(2) && cleanup.stderr.contains(&format!("HTTP {code}")), "{cleanup:?}");
    }
    assert_eq!(proxy.node_writes(), 0);
}

#[tokio::test]
async fn check_names_a_leader_that_cannot_list_the_policies() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({}))]).await;
    world.join(node("n1").tainted(&[T])).await;
    refuse(&world, "/nodetaintpolicies");
    world.spawn_operator(&["--leader-election"]).await;
    eventually("the lease", true, async || world.operator().is_leader().await).await;
    assert_says(&ntp(&world, &["check"]).await.stdout, &["OperatorStuck", "node/n1", "policy/gate"]);

    world.proxy.heal();
    world.observed("gate").await;
    ntp(&world, &["check", "--pre-tainted"]).await.ok();
}
