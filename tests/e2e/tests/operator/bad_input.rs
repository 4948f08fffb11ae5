//! Bad policies, unreadable objects, and a cluster that is not set up.

use taintgate_testbed::{ports::Port, repository};

use crate::*;

#[tokio::test]
async fn kubectl_apply_refuses_a_bad_policy_and_names_the_field() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let expression = |expression: Value| json!({"nodeSelector": {"matchExpressions": [expression]}});
    let many: Value = (0..33).map(|number| json!(format!("example.com/r{number}"))).collect();
    let cases = [
        (json!({"taint": {"key": "not a key"}}), ["spec.taint.key", "example.com/network"]),
        (json!({"taint": {"key": "node.kubernetes.io/unschedulable"}}), ["spec.taint.key", "reserved"]),
        (json!({"retaint": {"key": "taintgate.dev/fencing"}}), ["spec.retaint.key", "reserved"]),
        (json!({"taint": {"value": "a/b"}}), ["spec.taint.value", "letters"]),
        (json!({"taint": {"effect": "NoShedule"}}), ["spec.taint.effect", "NoSchedule"]),
        (json!({"releaseDelay": "30"}), ["spec.releaseDelay", "90s"]),
        (json!({"timeout": {"after": "-1m"}}), ["spec.timeout.after", "90s"]),
        (json!({"retaint": {"max": "150%"}}), ["spec.retaint.max", "100%"]),
        (json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "1m"}}), ["NoExecute", "retaint.max"]),
        (json!({"mode": "Always"}), ["Always", "nodeSelector"]),
        (
            json!({"mode": "Always", "nodeSelector": {"matchLabels": {"a": "b"}}, "resources": ["x"]}),
            ["Always", "remove"],
        ),
        (json!({"nodeSelector": {"matchLabels": {"bad key": "v"}}}), ["spec.nodeSelector.matchLabels", "label key"]),
        (expression(json!({"key": "a", "operator": "In"})), ["spec.nodeSelector.matchExpressions[0]", "give values"]),
        (
            expression(json!({"key": "a", "operator": "Gt", "values": ["1"]})),
            ["matchExpressions[0].operator", "DoesNotExist"],
        ),
        (
            json!({"daemonSets": [{"namespace": "kube-system", "name": "kube-system/x"}]}),
            ["spec.daemonSets[0].name", "namespace"],
        ),
        (json!({"conditions": [{"type": "Ready"}]}), ["spec.conditions[0]", "messageExcludes"]),
        (json!({"resources": many}), ["spec.resources", "32"]),
        (json!({"relaseDelay": "1s"}), ["unknown field", "spec.relaseDelay"]),
    ];
    let apply = async |policy: Value| cluster.kubectl_with_input(&["apply", "-f", "-"], &policy.to_string()).await;
    for (spec, parts) in cases {
        assert_says(&apply(policy("gate", &[]).spec(spec)).await.err(), &parts);
    }
    assert_says(&apply(policy(&"n".repeat(64), &[])).await.err(), &["spec.taint.key", "63"]);
    for key in
        ["dedicated", "readiness.k8s.io/x", "startup-taint.cluster-autoscaler.kubernetes.io/x", "notkubernetes.io/x"]
    {
        apply(policy("gate", &[]).spec(json!({"taint": {"key": key}}))).await.ok();
    }
    let mut bare = policy("bare", &[]);
    bare.as_object_mut().unwrap().remove("spec");
    apply(bare).await.ok();
    let manual = async || cluster.kubectl(&["explain", "ntp.spec"]).await.stdout.contains("unbroken");
    eventually("kubectl explain", true, manual).await;
}

#[tokio::test]
async fn a_policy_that_gets_past_the_schema_is_frozen_and_harms_no_other() {
    let mut world = World::idle(Options { install: false, ..Options::api_only() }).await;
    let mut crd =
        api::documents(&std::fs::read_to_string(repository("crds/nodetaintpolicies.yaml")).unwrap()).remove(0);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    world.apply([crd]).await;
    world.apply_file("crds/nodetaintoverrides.yaml").await;
    world.apply_file("deploy/base/namespace.yaml").await;
    world.apply_file("deploy/base/rbac.yaml").await;
    world.start_operator(&[]).await;
    world.enforce([health_policy("gate", json!({})), health_policy("good", json!({})), policy("empty", &[])]).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_taints("n1", [T, "taintgate.dev/good"]).await;
    world.expect_condition("empty", "Ready", "False", "NoRequirements").await;

    world
        .enforce([health_policy("gate", json!({"releaseDelay": "soon"})), health_policy("odd", json!({"mode": 7}))])
        .await;
    assert_says(&world.expect_condition("gate", "Ready", "False", "Invalid").await, &["spec.releaseDelay", "90s"]);
    assert_says(&world.expect_condition("odd", "Ready", "False", "Invalid").await, &["spec.mode"]);
    kubelet.set_condition("Healthy", "True", "").await;
    world.join(node("n2")).await;
    world.expect_taints("n1", [T]).await;
    world.expect_taints("n2", ["taintgate.dev/good"]).await;
}

#[tokio::test]
async fn an_undecodable_object_stops_neither_a_list_nor_a_watch() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({}))]).await;
    world.join(node("odd-listed").labelled("odd", "yes")).await;
    world.join(node("listed")).await;
    world.proxy.inject(|_| Fault::Replace(r#""odd":"yes""#, r#""odd":7"#));
    world.start_operator(&[]).await;
    world.join(node("odd-watched").labelled("odd", "yes")).await;
    world.join(node("watched")).await;

    eventually("the held nodes", ["listed", "watched"], async || world.carrying(T).await).await;
    world.operator().logs("cannot decode nodes odd-listed").await;
    world.operator().logs("cannot decode nodes odd-watched").await;
    assert_eq!(world.proxy.count(|call| call.is_list_of("nodes")), 1);
}

#[tokio::test]
async fn a_missing_crd_missing_rights_and_a_dead_server_each_give_one_line_and_a_retry() {
    let cluster = Cluster::shared(Options { install: false, ..Options::api_only() }).await;
    cluster.apply_file("deploy/base/namespace.yaml").await;
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "taintgate", "namespace": "taintgate"}})).await;
    let proxy = Proxy::start(&cluster).await;
    let operator = Operator::spawn(&cluster, &cluster.operator_kubeconfig(&proxy.url).await, &[]);
    let once = async |text: &str, resource: &'static str| {
        operator.logs(text).await;
        let tries = || proxy.count(|call| call.is_list_of(resource));
        let before = tries();
        eventually("two more tries", true, async || tries() >= before + 2).await;
        assert_eq!(operator.log().matches(text).count(), 1, "{}", operator.log());
    };

    once("the CRD nodetaintpolicies.taintgate.dev is not installed", "taintgate.dev/v1alpha1").await;
    let crds = Output::of(
        {
            let mut command = cluster.command(binary("taintgate"));
            command.arg("crds");
            command
        },
        "",
    )
    .await
    .ok();
    cluster.kubectl_with_input(&["apply", "--server-side", "-f", "-"], &crds).await.ok();
    once(
        r#"add this RBAC rule: {apiGroups: ["apps"], resources: ["daemonsets"], verbs: ["list", "watch"]}"#,
        "daemonsets",
    )
    .await;
    cluster.apply_file("deploy/base/rbac.yaml").await;
    drop(operator.ready().await);

    let closed = Port::reserve();
    let lost = Operator::spawn(&cluster, &cluster.kubeconfig, &["--master", &format!("https://{}", closed.address())]);
    let line = format!("cannot start: cannot reach the API server at https://{}", closed.address());
    assert_says(&lost.logs(&line).await, &["refused", "retrying"]);
    stays("the number of such lines", 1, QUIET, async || lost.log().matches(&line).count()).await;
    assert!(lost.stop().await.success());
}

#[tokio::test]
async fn a_replica_whose_crd_is_out_of_date_does_nothing_until_it_is_applied() {
    let world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    let mut crd =
        api::documents(&std::fs::read_to_string(repository("crds/nodetaintpolicies.yaml")).unwrap()).remove(0);
    let mut publish = async |field: &str, schema: Value| {
        let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let fields = spec["properties"].as_object_mut().unwrap();
        fields.remove("dryRun");
        fields.insert(field.to_owned(), schema);
        world.api.apply(&crd).await;
    };
    publish("ofAnotherRelease", json!({"type": "string"})).await;
    let served = async || world.api.get("/openapi/v3/apis/taintgate.dev/v1alpha1").await.to_string();
    eventually("the old schema", true, async || served().await.contains("ofAnotherRelease")).await;

    let kubeconfig = world.operator_kubeconfig(&world.proxy.url).await;
    let operator = Operator::spawn(&world, &kubeconfig, &["--leader-election"]);
    let said = ["nodetaintpolicies.taintgate.dev lacks .spec.dryRun", "taintgate crds | kubectl apply"];
    assert_says(&operator.logs("cannot start").await, &said);
    let others = async || world.proxy.count(|call| !call.path.starts_with("/openapi/"));
    stays("its other requests", 0, QUIET, others).await;
    let (status, why) = operator.http("/readyz").await;
    assert_eq!(status, 503);
    assert_says(&why, &said);

    publish("dryRun", json!({"type": "boolean"})).await;
    let _operator = operator.ready().await;
    world.expect_taints("n1", [T]).await;
}

#[tokio::test]
async fn a_taint_goes_although_the_node_has_no_room_for_the_record() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    let padding = "x".repeat(256 * 1024 - "padding".len() - 150);
    let kubelet = world.join(node("n1").tainted(&[T]).annotated("padding", &padding)).await;
    world.expect_event("n1", "WriteDenied", "Too long").await;
    assert_eq!(world.taints("n1").await, [T]);
    kubelet.set_condition("Healthy", "True", "").await;
    world.expect_taints("n1", NONE).await;
}
