//! taintgate in Nidhogg's place: its flags, config and rights, with no CRD.

use crate::*;

const KEY: &str = "nidhogg.uswitch.com/kube-system.agent";
const CONFIG: &str = r#"{"daemonsets": [{"name": "agent", "namespace": "kube-system"}], "nodeSelector": ["!excluded", "pool in (a, b)"]}"#;

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

fn role(rules: &[Value]) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "nidhogg"}, "rules": rules})
}

fn original_rules() -> Vec<Value> {
    vec![
        rule("", "nodes", &["get", "list", "watch", "patch"]),
        rule("", "pods", &["get", "list", "watch"]),
        rule("", "events", &["create"]),
    ]
}

fn fork_rules() -> Vec<Value> {
    let more = [
        rule("apps", "daemonsets", &["get", "list", "watch"]),
        rule("coordination.k8s.io", "leases", &["get", "create", "update"]),
    ];
    [original_rules(), more.into()].concat()
}

/// A cluster with Nidhogg's ServiceAccount and the agent, and none of taintgate's objects.
async fn nidhogg_world(rules: &[Value]) -> World {
    let world = World::idle(Options { install: false, ..Options::default() }).await;
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nidhogg", "namespace": "default"}});
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "nidhogg"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "nidhogg"},
        "subjects": [{"kind": "ServiceAccount", "name": "nidhogg", "namespace": "default"}]});
    world.apply([account, role(rules), binding, daemon_set("agent").tolerating_all()]).await;
    world
}

async fn swap_in(world: &World, server: &str, config: &str) -> Operator {
    let (file, manager) = (world.scratch("config.json"), world.scratch("bin").join("manager"));
    std::fs::write(&file, config).unwrap();
    std::fs::create_dir(manager.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(binary("taintgate"), &manager).unwrap();
    let config = format!("--config-file={}", file.display());
    let election = ["--leader-election", "-leader-namespace=default", "-leader-configmap", "nidhogg-election"];
    let client = ["-kube-api-qps=20", "-kube-api-burst", "30", "-disable-compression=false"];
    let kubeconfig = world.write_kubeconfig(server, &world.token("default", "nidhogg").await, "default");
    Operator::spawn_program(world, &manager, &kubeconfig, &[&[config.as_str()], &election[..], &client].concat())
}

#[tokio::test]
async fn swapping_the_image_changes_no_node_wrongly_and_so_does_moving_on_to_policies() {
    let mut world = nidhogg_world(&fork_rules()).await;
    let pooled = |name: &str| node(name).labelled("pool", "a");
    let since = "nidhogg.uswitch.com/ready-since";
    let ready = world.join(pooled("ready").annotated(since, "2020-01-01T00:00:00Z")).await;
    ready.start("agent").await;
    let held = world.join(pooled("held").tainted(&[KEY])).await;
    let dropped = world.join(pooled("dropped").tainted(&["nidhogg.uswitch.com/old.entry", "other"])).await;
    dropped.start("agent").await;
    world.join(pooled("excluded").labelled("excluded", "")).await;

    let operator = swap_in(&world, &world.proxy.url, CONFIG).await.ready().await;
    world.expect_taints("dropped", ["other"]).await;
    held.start("agent").await;
    world.expect_event("held", "TaintsChanged", KEY).await;
    assert_eq!(world.taint_history("held").await, [KEY, ""]);
    assert_eq!([world.taint_history("ready").await, world.taint_history("excluded").await], [[""], [""]]);
    let annotations = world.node("held").await["metadata"]["annotations"].take();
    assert!(annotations[since].is_string() && annotations["nidhogg.uswitch.com/first-time-ready"].is_string());

    for kubelet in [&ready, &held, &dropped] {
        kubelet.fail("agent").await;
    }
    eventually("every node, with no cap", 3, async || world.carrying(KEY).await.len()).await;
    assert_eq!(world.node("ready").await["metadata"]["annotations"][since], "2020-01-01T00:00:00Z");
    let added = format!(r#"taint_operations{{operation="added",taint="{KEY}"}}"#);
    eventually("Nidhogg's counter", Some(3.0), async || operator.metric(&added).await).await;
    assert_eq!(operator.metric(r#"taint_operation_errors{operation="nodeUpdate"}"#).await, Some(0.0));
    assert!(!world.api.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/nidhogg-election").await.is_null());

    assert!(operator.stop().await.success());
    world.install_crds().await;
    world.apply_file("deploy/base/namespace.yaml").await;
    world.apply_file("deploy/base/rbac.yaml").await;
    let policies = ntp_with_input(&world, &["import", "-"], CONFIG).await.ok();
    world.kubectl_with_input(&["apply", "-f", "-"], &policies).await.ok();
    world.start_operator(&[]).await;
    world.expect_counts("kube-system.agent", [3, 0, 3, 0]).await;
    assert_eq!(
        [world.taint_history("held").await, world.taint_history("excluded").await],
        [vec![KEY, "", KEY], vec![""]]
    );
}

#[tokio::test]
async fn installs_with_different_prefixes_leave_each_other_alone() {
    let world = nidhogg_world(&fork_rules()).await;
    let kubelet = world.join(node("n1")).await;
    let config = |prefix| {
        json!({"daemonsets": [{"name": "agent", "namespace": "kube-system"}], "taintNamePrefix": prefix}).to_string()
    };
    let mut operators = Vec::new();
    for prefix in ["a.example.com", "b.example.com"] {
        let file = world.scratch("config.json");
        std::fs::write(&file, config(prefix)).unwrap();
        let kubeconfig = world.write_kubeconfig(&world.proxy.url, &world.token("default", "nidhogg").await, "default");
        operators
            .push(Operator::spawn(&world, &kubeconfig, &[&format!("--config-file={}", file.display())]).ready().await);
    }

    world.expect_taints("n1", ["a.example.com/kube-system.agent", "b.example.com/kube-system.agent"]).await;
    world.expect_no_node_writes(QUIET).await;

    drop(operators.remove(0));
    ntp_with_input(&world, &["cleanup", "--yes", "--config-file", "-"], &config("a.example.com")).await.ok();
    let annotations = world.node("n1").await["metadata"]["annotations"].take();
    assert_eq!(annotations.as_object().unwrap().keys().collect::<Vec<_>>(), ["b.example.com/taintgate-state"]);
    assert_eq!(world.taints("n1").await, ["b.example.com/kube-system.agent"]);
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn under_the_originals_rights_it_prints_the_rules_to_add() {
    let world = nidhogg_world(&original_rules()).await;
    world.join(node("n1")).await;
    let config =
        "daemonsets:\n- {name: agent, namespace: kube-system}\ntaintNamePrefix: example.com\ntaintEffect: NoExecute\n";
    let operator = swap_in(&world, &world.url, config).await;

    let mut rules = original_rules();
    for resource in ["daemonsets", "leases"] {
        let line = operator.logs(&format!("resources: [\"{resource}\"]")).await;
        let printed = line.split_once("add this RBAC rule: ").unwrap().1.rsplit_once("; ").unwrap().0;
        rules.extend(api::documents(printed));
    }
    assert_eq!(world.taints("n1").await, NONE);
    world.apply([role(&rules)]).await;
    world.expect_taints("n1", ["example.com/kube-system.agent:NoExecute"]).await;
}

#[tokio::test]
async fn the_swap_takes_unknown_keys_leaves_a_pools_value_alone_and_is_previewed_under_nidhoggs_rights() {
    let world = nidhogg_world(&original_rules()).await;
    let config = r#"{"daemonsets": [{"apiVersion": "apps/v1", "name": "agent", "namespace": "kube-system"}]}"#;
    let pods = json!({"serviceAccountName": "nidhogg", "containers": [{"name": "a", "image": "a", "args": ["--leader-election"]}]});
    let preview = async |command| ntp_with_input(&world, &[command, "--config-file", "-"], config).await;
    assert_says(&preview("check").await.stdout, &["Not checked: Nidhogg's permissions: no Deployment"]);
    world
        .apply([daemon_set("nidhogg").in_namespace("default").pod_spec(pods).merged(json!({"kind": "Deployment"}))])
        .await;
    for command in ["plan", "check"] {
        let output = preview(command).await;
        assert_eq!(output.code, Some(1));
        assert_says(
            &output.stdout,
            &["ServiceAccount default/nidhogg", r#"resources: ["daemonsets"]"#, r#"resources: ["leases"]"#],
        );
        assert_says(&output.stderr, &["warning:", "unknown key \"apiVersion\""]);
    }
    world.apply([role(&fork_rules())]).await;
    eventually("the preview", Some(0), async || preview("plan").await.code).await;

    let valued = format!("{KEY}=true");
    let kubelet = world.join(node("n1").tainted(&[&valued])).await;
    let operator = swap_in(&world, &world.url, config).await.ready().await;
    operator.logs("unknown key").await;
    let record = async || world.node("n1").await["metadata"]["annotations"].to_string().contains("Held");
    eventually("the adoption", true, record).await;
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(world.taint_history("n1").await, [&valued, ""]);
}
