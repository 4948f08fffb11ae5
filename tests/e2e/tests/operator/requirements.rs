//! Waiting for conditions, pods, CSI drivers and resources, and publishing a condition.

use crate::*;

#[tokio::test]
async fn conditions_combine_by_all_of_or_any_of_and_read_messages() {
    let world = World::with(Options::api_only()).await;
    let conditions = json!([
        {"type": "KernelDeadlock", "status": "False", "ifAbsent": "Pass"},
        {"type": "Ready", "messageExcludes": "NetworkReady=false"},
    ]);
    let spec = |combine: &str| json!({"conditions": conditions, "conditionPolicy": combine, "retaint": {"after": "0s", "max": "100%"}});
    world.enforce([policy("all", &[]).spec(spec("AllOf")), policy("any", &[]).spec(spec("AnyOf"))]).await;
    let no_network = condition("Ready", "False", "runtime not ready: NetworkReady=false\u{1b}[2J");
    let kubelet = world.join(node("n1").merged(json!({"status": {"conditions": [no_network]}}))).await;
    world.expect_taints("n1", ["taintgate.dev/all"]).await;
    let waiting = world.expect_waiting("all", "n1", "ConditionNotMet").await;
    assert_eq!(waiting["message"], "condition Ready still says: runtime not ready: NetworkReady=false [2J");

    kubelet.set_condition("KernelDeadlock", "True", "").await;
    world.expect_taints("n1", ["taintgate.dev/all", "taintgate.dev/any"]).await;
    kubelet.set_condition("Ready", "False", "the disk is slow").await;
    world.expect_taints("n1", ["taintgate.dev/all"]).await;
    kubelet.set_condition("KernelDeadlock", "False", "").await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(world.proxy.count(|call| call.path.ends_with("/pods") || call.path.ends_with("/csinodes")), 0);
}

#[tokio::test]
async fn any_ready_pod_with_the_labels_counts_and_only_its_namespace_is_watched() {
    let world = World::with(Options::api_only()).await;
    let spec = json!({"pods": [{"namespace": "default", "selector": {"matchLabels": {"app": "static"}}}]});
    world.enforce([policy("gate", &[]).spec(spec)]).await;
    let (kubelet, other) = (world.join(node("n1")).await, world.join(node("n2")).await);
    world.expect_waiting("gate", "n1", "PodMissing").await;
    world.api.create(&pod("static").spec(json!({"nodeName": "n1"}))).await;
    world.api.create(&pod("unrelated").spec(json!({"nodeName": "n2"}))).await;

    other.start("unrelated").await;
    kubelet.start("static").await;
    eventually("the held nodes", ["n2"], async || world.carrying(T).await).await;
    let pods = |call: &taintgate_testbed::proxy::Call| call.path.ends_with("/pods");
    assert_eq!(
        world.proxy.count(pods),
        world.proxy.count(|call| pods(call) && call.path.contains("/default/") && call.query.contains("app%3Dstatic"))
    );
}

#[tokio::test]
async fn a_csi_gate_opens_at_the_last_step_and_only_where_the_driver_runs() {
    let world = World::start().await;
    let driver = daemon_set("csi").tolerating_all().pod_spec(json!({"nodeSelector": {"disks": "yes"}}));
    world.enforce([driver, policy("gate", &["csi"]).spec(json!({"csiDrivers": ["disk.example.com"]}))]).await;
    world.join(node("diskless")).await;
    let kubelet = world.join(node("n1").labelled("disks", "yes")).await;
    let csi_node = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "n1"}, "spec": {"drivers": []}});
    kubelet.api.create(&csi_node).await;

    kubelet.start("csi").await;
    world.expect_waiting("gate", "n1", "CSIDriverMissing").await;
    kubelet
        .api
        .patch(&api::path_of(&csi_node), &json!({"spec": {"drivers": [{"name": "disk.example.com", "nodeID": "n1"}]}}))
        .await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);
    assert_eq!(world.taint_history("diskless").await, [""]);
}

#[tokio::test]
async fn everywhere_holds_a_gpu_node_before_its_daemon_set_exists_and_while_its_label_is_late() {
    let world = World::start().await;
    let entry = json!([{"namespace": "kube-system", "name": "driver", "everywhere": true}]);
    world.enforce([policy("gate", &[]).spec(json!({"daemonSets": entry, "resources": ["example.com/gpu"]}))]).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    world.expect_waiting("gate", "n1", "DaemonSetNotFound").await;

    world.apply([daemon_set("driver").tolerating_all().pod_spec(json!({"nodeSelector": {"gpu": "present"}}))]).await;
    assert_says(text(&world.expect_waiting("gate", "n1", "NotTargeted").await["message"]), &["gpu=present"]);
    world.label("n1", "gpu", Some("present")).await;
    kubelet.post_status(json!({"allocatable": {"example.com/gpu": "0"}})).await;
    kubelet.start("driver").await;
    world.expect_waiting("gate", "n1", "ResourceMissing").await;
    assert_eq!(world.taint_history("n1").await, [T]);
    kubelet.post_status(json!({"allocatable": {"example.com/gpu": "8"}})).await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn a_node_whose_labels_may_still_arrive_is_held_as_if_it_matched() {
    let world = World::start().await;
    world.enforce(gate(json!({"mode": "Startup", "nodeSelector": {"matchLabels": {"pool": "a"}}}))).await;
    let uninitialized = "node.cloudprovider.kubernetes.io/uninitialized=true";
    for (name, pool) in [("inside", "a"), ("outside", "b")] {
        world.join(node(name).tainted(&[uninitialized])).await;
        world.expect_waiting("gate", name, "LabelsPending").await;
        world.api.patch(&format!("{NODES}/{name}"), &json!({}).labelled("pool", pool).tainted(&[T])).await;
    }

    world.expect_taints("outside", NONE).await;
    assert_eq!(world.taint_history("inside").await, [uninitialized, &format!("{uninitialized},{T}"), T]);
    world.label("outside", "pool", Some("a")).await;
    world.expect_taints("outside", [T]).await;
}

#[tokio::test]
async fn a_published_condition_follows_the_gate_and_goes_with_its_policy() {
    let mut world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"publishCondition": true}))]).await;
    let kubelet = world.join(node("n1")).await;
    kubelet.set_condition("taintgate.dev/not-ours", "True", "").await;
    let published = async |world: &World| condition_of(&world.node("n1").await, T).clone();
    eventually("the condition", "False", async || published(&world).await["status"].take()).await;
    assert_eq!(published(&world).await["message"], "waiting for condition Healthy=True");

    kubelet.set_condition("Healthy", "True", "").await;
    eventually("the condition", "True", async || published(&world).await["status"].take()).await;
    world.expect_no_node_writes(QUIET).await;
    world.kill_operator();
    world.delete_policy("gate").await;
    world.start_operator(&[]).await;
    eventually("the condition", Value::Null, async || published(&world).await).await;
    assert_eq!(items(&world.node("n1").await["status"]["conditions"]).len(), 3);
}

#[tokio::test]
async fn selected_daemon_sets_and_a_conditions_age_count_for_the_operator_and_the_plugin() {
    let world = World::start().await;
    let selectors =
        json!([{"namespace": "kube-system", "selector": {"matchLabels": {"driver": "yes"}}, "everywhere": true}]);
    let conditions = json!([{"type": "Healthy", "status": "True", "maxAge": "1h"}]);
    let gate = policy("gate", &[]).prompt().spec(json!({"daemonSetSelectors": selectors, "conditions": conditions}));
    let refused = async |spec: Value| world.api.dry_run(&gate.clone().spec(spec)).await.unwrap_err().message;
    assert_says(&refused(json!({"daemonSetSelectors": [{}]})).await, &["namespace: Required"]);
    assert_says(
        &refused(json!({"conditions": [{"type": "A", "status": "True", "maxAge": "0s"}]})).await,
        &["above zero"],
    );
    let driver = daemon_set("driver")
        .labelled("driver", "yes")
        .tolerating_all()
        .pod_spec(json!({"nodeSelector": {"kernel": "6"}}));
    world.enforce([driver, daemon_set("other").tolerating_all(), gate]).await;

    let kubelet = world.join(healthy(node("n1"))).await;
    world.expect_waiting("gate", "n1", "NotTargeted").await;
    assert_says(&ntp(&world, &["why"]).await.stdout, &["a DaemonSet in kube-system with driver=yes", "kernel=6"]);
    world.label("n1", "kernel", Some("6")).await;
    kubelet.start("driver").await;
    world.expect_taints("n1", NONE).await;
    let counts = json!([{"namespace": "kube-system", "name": "driver", "matched": 1, "ready": 1}]);
    eventually("the counts", counts, async || world.policy("gate").await["status"]["daemonSets"].take()).await;
    assert_says(&ntp(&world, &["timeline", "n1"]).await.ok(), &["DaemonSet kube-system/driver"]);

    // Nothing but the time changes after this. The operator blames no silence that began before it ran.
    kubelet.set_condition("Healthy", "True", "").await;
    world.edit_policy("gate", json!({"conditions": [{"type": "Healthy", "status": "True", "maxAge": "5s"}]})).await;
    world.expect_taints("n1", [T]).await;
    assert_says(&ntp(&world, &["why", "n1"]).await.stdout, &["was last reported at", "over 5s ago"]);
    let reported = async || {
        kubelet.set_condition("Healthy", "True", "").await;
        world.taints("n1").await
    };
    eventually("the taints while it reports", NONE, reported).await;
}

#[tokio::test]
async fn the_entries_of_a_namespace_share_one_watch_and_each_counts_only_its_own_pods() {
    let world = World::start().await;
    let awaiting = |app| {
        policy(app, &[])
            .spec(json!({"pods": [{"namespace": "kube-system", "selector": {"matchLabels": {"app": app}}}]}))
    };
    world.enforce([daemon_set("cni").tolerating_all(), policy("cni", &["cni"])]).await;
    world.enforce(["a", "b", "c"].map(awaiting)).await;
    let kubelet = world.join(node("n1")).await;
    kubelet.start("cni").await;
    let bound = pod("b").in_namespace("kube-system").labelled("app", "b").spec(json!({"nodeName": "n1"}));
    world.api.create(&bound).await;
    kubelet.start("b").await;
    world.expect_taints("n1", ["taintgate.dev/a", "taintgate.dev/c"]).await;

    let cut = Instant::now();
    let watches = || world.proxy.count(|call| call.at > cut && call.is_watch() && call.path.ends_with("/pods"));
    world.proxy.cut();
    eventually("a new watch", 1, async || watches()).await;
    stays("the watches", 1, QUIET, async || watches()).await;
}
