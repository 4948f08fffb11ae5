//! `kubectl ntp tolerate`, and `injectTolerations` against a manager that keeps applying its DaemonSet.

use taintgate_testbed::operator::Webhook;

use super::*;

/// Starts the operator, and sends DaemonSets to its webhook.
async fn injecting() -> (World, Webhook) {
    let mut world = World::idle(Options::default()).await;
    let webhook = Webhook::new(&world);
    world.start_operator(&webhook.flags()).await;
    let mut configuration = webhook.configuration();
    configuration["webhooks"][0] = configuration["webhooks"][0].take().merged(json!({
        "name": "daemonsets.taintgate.dev", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("{}/mutate-daemonset", webhook.url)},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["daemonsets"]}],
    }));
    world.apply([configuration]).await;
    let probing = policy("probe", &[]).spec(json!({"daemonSetSelectors": [{"namespace": "default"}]}));
    world.enforce([probing]).await;
    let probe = async || world.api.dry_run(&daemon_set("probe").in_namespace("default")).await.unwrap().to_string();
    eventually("the webhook", true, async || probe().await.contains("taintgate.dev/probe")).await;
    world.delete_policy("probe").await;
    (world, webhook)
}

async fn generation(world: &World, workload: &Value) -> Value {
    world.api.get(&api::path_of(workload)).await["metadata"]["generation"].take()
}

#[tokio::test]
async fn it_patches_what_the_policy_awaits_and_needs_once_and_a_dry_run_prints_the_same() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let [agent, operator] = cilium();
    let (agent, other) = (agent.tolerating(&["own"]), daemon_set("other"));
    let gate = policy("gate", &["cilium"]).spec(json!({"retaint": {"key": "example.com/again"}}));
    for object in [&agent, &operator, &other] {
        cluster.api.apply(object).await;
    }
    assert_says(&ntp(&cluster, &["tolerate", "gate"]).await.err(), &["there is no policy \"gate\"", "-f"]);
    let preview = ntp_with_input(&cluster, &["tolerate", "gate", "--dry-run", "-f", "-"], &gate.to_string()).await.ok();
    assert_eq!(tolerated(&cluster, &agent).await, ["own"]);
    for command in preview.lines().filter(|line| line.trim_start().starts_with("kubectl")) {
        shell(&cluster, command).await.ok();
    }
    let by_hand = (tolerated(&cluster, &agent).await, tolerated(&cluster, &operator).await);
    assert_eq!(by_hand.0, ["own", "example.com/again", T]);
    assert_eq!(by_hand.1[1..], by_hand.0[1..]);

    for object in [&agent, &operator, &gate] {
        cluster.api.apply(object).await;
    }
    assert_says(&ntp(&cluster, &["tolerate", "gate", "--yes"]).await.ok(), &["Patched 2 workloads."]);
    assert_eq!((tolerated(&cluster, &agent).await, tolerated(&cluster, &operator).await), by_hand);
    assert_eq!(tolerated(&cluster, &other).await, NONE);
    assert_eq!(ntp(&cluster, &["tolerate", "gate"]).await.ok(), "No toleration is missing for gate.\n");
}

#[tokio::test]
async fn a_manager_that_keeps_applying_causes_no_rollout_and_no_conflict() {
    let (mut world, _webhook) = injecting().await;
    let kubelet = world.join(node("n1")).await;
    let ways: [(&str, &[&str]); 3] =
        [("client", &["apply"]), ("server", &["apply", "--server-side"]), ("replaced", &["replace"])];
    let manifest = |name: &str| daemon_set(name).labelled("critical", "true").tolerating(&["own"]);
    let selectors = json!([{"namespace": "kube-system", "selector": {"matchLabels": {"critical": "true"}}}]);
    let manage = async |world: &World, name: &str, verb: &[&str]| {
        world.kubectl_with_input(&[verb, &["-f", "-"]].concat(), &manifest(name).to_string()).await.ok();
    };
    manage(&world, "client", ways[0].1).await;
    manage(&world, "server", ways[1].1).await;
    world.enforce([policy("gate", &[]).spec(json!({"daemonSetSelectors": selectors}))]).await;
    // One that is created gets it at once. The others wait for their next write, which `tolerate` makes.
    manage(&world, "replaced", &["create"]).await;
    let (names, all) = findings(&world).await;
    assert_eq!(
        names,
        ["TolerationMissing DaemonSet kube-system/client", "TolerationMissing DaemonSet kube-system/server"]
    );
    run_fix(&world, &all[0]).await;
    assert_eq!(findings(&world).await.0, NONE);
    world.expect_taints("n1", [T]).await;

    for (name, verb) in ways {
        let before = generation(&world, &manifest(name)).await;
        for _ in 0..3 {
            manage(&world, name, verb).await;
        }
        assert_eq!(
            (generation(&world, &manifest(name)).await, tolerated(&world, &manifest(name)).await),
            (before, vec!["own".into(), T.into()]),
            "{name}"
        );
    }
    // This is the comparison that Flux makes, and Argo CD with a server-side diff that includes webhooks.
    let diff = ["apply", "--server-side", "--dry-run=server", "-o", "json", "-f", "-"];
    let predicted: Value =
        serde_json::from_str(&world.kubectl_with_input(&diff, &manifest("server").to_string()).await.ok()).unwrap();
    assert_eq!(predicted["spec"], world.api.get(&api::path_of(&manifest("server"))).await["spec"]);
    let unrelated = world.api.create(&daemon_set("unrelated")).await;
    assert!(unrelated["spec"]["template"]["spec"]["tolerations"].is_null());
    kubelet.pod("replaced").await;

    // With no replica to answer, the manager has its way.
    world.kill_operator();
    manage(&world, "client", ways[0].1).await;
    assert_eq!(tolerated(&world, &manifest("client")).await, ["own"]);
    let failed = ntp(&world, &["tolerate", "gate", "--yes"]).await;
    assert_eq!(failed.code, Some(1));
    assert_says(&failed.stdout, &["the webhook did not add it"]);
}

#[tokio::test]
async fn a_toleration_that_the_add_on_manager_would_take_off_is_found_and_kept() {
    let (world, _webhook) = injecting().await;
    let shipped = reset(daemon_set("agent").tolerating(&["own"]));
    let gate = policy("gate", &["agent"]).spec(json!({"injectTolerations": false}));
    world.enforce([shipped.clone().tolerating(&["own", T]), gate.clone()]).await;
    assert_eq!(strict(&world, &[gate]).await.1, ["TolerationReverts NodeTaintPolicy gate"]);
    assert_eq!(findings(&world).await.1[0]["fix"], "remove injectTolerations: false from the policy");
    world.enforce([policy("gate", &["agent"])]).await;

    let before = generation(&world, &shipped).await;
    world.apply([shipped.clone()]).await;
    assert_eq!((generation(&world, &shipped).await, findings(&world).await.0), (before, vec![]));
}

#[tokio::test]
async fn a_plan_leaves_the_toleration_to_the_webhook_and_only_in_the_namespaces_that_it_is_called_for() {
    let (world, _webhook) = injecting().await;
    let agent = daemon_set("agent").tolerating(&["own"]);
    let gate = policy("gate", &["agent"]).spec(json!({"mode": "Startup"}));
    world.apply([agent.clone()]).await;
    let (plan, _) = strict(&world, std::slice::from_ref(&gate)).await;
    assert_says(text(&plan["findings"][0]["fix"]), &["apply the file, and then", "kubectl ntp tolerate gate"]);
    let both = [gate, agent];
    assert_eq!(strict(&world, &both).await.1, NONE);

    let only = json!([{"name": "namespaces", "expression": "request.namespace in [\"default\"]"}]);
    let patch = json!({"webhooks": [{"name": "daemonsets.taintgate.dev", "matchConditions": only}]}).to_string();
    world.kubectl(&["patch", "mutatingwebhookconfiguration", "taintgate", "-p", &patch]).await.ok();
    let (plan, names) = strict(&world, &both).await;
    assert_eq!(names, ["TolerationMissing DaemonSet kube-system/agent"]);
    assert_says(text(&plan["findings"][0]["fix"]), &["In the file, add this to the pod template"]);
}
