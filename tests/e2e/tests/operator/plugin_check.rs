//! `kubectl ntp check`.

use crate::*;

#[tokio::test]
async fn it_finds_deadlocks_ignored_annotations_and_stranded_taints_and_its_commands_fix_them() {
    let world = World::start().await;
    world.enforce([daemon_set("agent").tolerating(&["other"]), policy("gate", &["agent"])]).await;
    world
        .apply([daemon_set("annotated").in_namespace("default").tolerating_all().annotated("taintgate.dev/taint", "k")])
        .await;
    world.join(node("n1").tainted(&["taintgate.dev/forgotten"])).await;

    let (names, all) = findings(&world).await;
    let expected = [
        "TolerationMissing DaemonSet kube-system/agent",
        "AnnotationIgnored DaemonSet default/annotated",
        "TaintStranded Taint taintgate.dev/forgotten:NoSchedule",
    ];
    assert_eq!(names, expected);
    assert_says(
        &ntp(&world, &["check", "--pre-tainted"]).await.stdout,
        &["kubectl -n kube-system patch daemonset agent", "3 findings."],
    );
    run_fix(&world, &all[0]).await;
    run_fix(&world, &all[2]).await;
    world.api.delete("/apis/apps/v1/namespaces/default/daemonsets/annotated").await;
    world.expect_taints("n1", [T]).await;
    assert_eq!(ntp(&world, &["check", "--pre-tainted"]).await.ok(), "No findings.\n");
    let agent = world.api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/agent").await;
    assert_eq!(items(&agent["spec"]["template"]["spec"]["tolerations"]).len(), 2);

    // Behind another DaemonSet the agent waits its turn. A resource may never come without it.
    world.enforce([daemon_set("driver").tolerating_all(), policy("gpu", &["driver"])]).await;
    world.expect_taints("n1", [T, "taintgate.dev/gpu"]).await;
    assert_eq!(findings(&world).await.0, NONE);
    world.kubelet("n1").fail("driver").await;
    world.edit_policy("gpu", json!({"resources": ["nvidia.com/gpu"]})).await;
    world.observed("gpu").await;
    let (names, all) = findings(&world).await;
    assert_eq!(names, ["DaemonSetKeptOut DaemonSet kube-system/agent"]);
    assert_says(text(&all[0]["message"]), &["does not tolerate taintgate.dev/gpu:NoSchedule"]);
    run_fix(&world, &all[0]).await;
    assert_eq!(findings(&world).await.0, NONE);
}

#[tokio::test]
async fn it_names_the_deployment_that_the_taint_keeps_pending() {
    let world = World::with(with_deployments()).await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    kubelet.fail("agent").await;
    world.apply([daemon_set("cni-operator").merged(json!({"kind": "Deployment"})), pod("ordinary")]).await;

    eventually("the finding", ["PodKeptOut Deployment kube-system/cni-operator"], async || findings(&world).await.0)
        .await;
    run_fix(&world, &findings(&world).await.1[0]).await;
    kubelet.pod("cni-operator").await;
}

#[tokio::test]
async fn a_node_pool_must_list_the_taint_that_dedicates_its_nodes() {
    let world = World::with(Options::api_only()).await;
    let dedicated =
        |name, labels| policy(name, &[]).spec(json!({"mode": "Always", "nodeSelector": {"matchLabels": labels}}));
    let elsewhere = dedicated("control", json!({"node-role.kubernetes.io/control-plane": ""}));
    world.enforce([dedicated("team-a", json!({"team": "a"})), elsewhere]).await;
    install_node_pools(&world).await;
    world.apply([node_pool("a", "a", json!({})), node_pool("b", "b", json!({}))]).await;

    let (names, all) = findings(&world).await;
    assert_eq!(names, ["DedicationUnknown NodePool a"]);
    run_fix(&world, &all[0]).await;
    assert_eq!(findings(&world).await.0, NONE);
}

#[tokio::test]
async fn without_the_webhook_it_names_the_gate_whose_key_an_autoscaler_does_not_know() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"nodeSelector": {"matchLabels": {"team": "a"}}}))]).await;
    install_node_pools(&world).await;
    world
        .apply([
            node_pool("unaware", "a", json!({})),
            node_pool("elsewhere", "b", json!({})),
            node_pool("wedged", "b", json!({"startupTaints": [taint(T)]})),
        ])
        .await;

    let (names, all) = findings(&world).await;
    assert_eq!(names, ["TaintStranded NodePool wedged", "StartupTaintUnknown NodeTaintPolicy gate"]);
    assert_says(text(&all[1]["message"]), &["the autoscaler of unaware"]);
    run_fix(&world, &all[0]).await;
    world
        .apply([
            node_pool("unaware", "a", json!({"startupTaints": [taint(T)]})),
            node_pool("odd", "a", json!({"taints": 1})),
        ])
        .await;
    assert_eq!(findings(&world).await.0, NONE);
    assert_says(&ntp(&world, &["check"]).await.stdout, &["Not checked: NodePool odd: it cannot be decoded"]);
    world.join(node("held").labelled("team", "a")).await;
    world.expect_taints("held", [T]).await;

    let autoscaler = |args: &[&str]| {
        let container =
            json!({"name": "main", "image": "example.invalid/autoscaling/cluster-autoscaler:v1.34.0", "args": args});
        daemon_set("scaler").merged(json!({"kind": "Deployment"})).pod_spec(json!({"containers": [container]}))
    };
    world.apply([autoscaler(&[])]).await;
    assert_eq!(findings(&world).await.0, ["StartupTaintUnknown NodeTaintPolicy gate"]);
    world.apply([autoscaler(&["--startup-taint", T])]).await;
    assert_eq!(findings(&world).await.0, NONE);

    // A held node is starting while it is new. No client can set its age, so the proxy does.
    let created = text(&world.node("held").await["metadata"]["creationTimestamp"]).to_owned().leak();
    let aged = Fault::Replace(created, "2020-01-01T00:00:00Z");
    let proxy = Proxy::before(world.api.clone()).await;
    proxy.inject(move |call| if call.is_list_of("nodes") { aged.clone() } else { Fault::None });
    let said = ntp(&world, &["check", "--server", &proxy.url]).await.stdout;
    assert_says(&said, &["HeldAsUnready Deployment kube-system/scaler", "1 node: held", "kubectl ntp why held"]);
}

#[tokio::test]
async fn it_notices_an_operator_that_is_not_running_with_or_without_a_lease() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({}))]).await;
    assert_eq!(findings(&world).await.0, ["OperatorNotRunning taintgate"]);

    world.start_operator(&["--leader-election"]).await;
    world.observed("gate").await;
    assert_eq!(findings(&world).await.0, NONE);
    world.operator().stop().await;
    assert_says(text(&findings(&world).await.1[0]["message"]), &["Lease taintgate/taintgate"]);
}
