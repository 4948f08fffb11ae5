//! `plan`'s rehearsal: each trap shows before anything is applied, and goes with its fix.

use super::*;

#[tokio::test]
async fn the_smallest_policy_passes_beside_both_autoscalers_once_what_its_agent_needs_is_let_in() {
    let world = World::idle(Options::default()).await;
    let _kubelets = world.run_kubelets(|_| Some(Duration::ZERO));
    install_node_pools(&world).await;
    world.apply(cilium().into_iter().chain([autoscaler_status(), node_pool("default", "a", json!({}))])).await;
    let kubelet = world.join(node("n1").labelled("karpenter.sh/nodepool", "default")).await;
    kubelet.start("cilium").await;
    let mut policy = policy("cni", &["cilium"]);

    let (plan, names) = strict(&world, std::slice::from_ref(&policy)).await;
    assert_eq!(names, ["NeedKeptOut Deployment kube-system/cilium-operator"]);
    let hold =
        json!({"policy": "cni", "taint": "taintgate.dev/cni:NoSchedule", "waitsFor": ["DaemonSet kube-system/cilium"]});
    assert_eq!(plan["nextNodes"], json!([{"pool": "default", "heldBy": [hold], "heldLaterBy": [], "surplus": false}]));
    let lenient = ntp_with_input(&world, &["plan", "-f", "-"], &policy.to_string()).await.ok();
    assert_says(&lenient, &["default: held", "never opens once all nodes are new", "1 finding."]);
    follow(&world, &plan["findings"][0], &mut policy).await;
    assert_eq!(strict(&world, std::slice::from_ref(&policy)).await.1, NONE);

    let mut hasty = policy.prompt();
    let (plan, names) = strict(&world, std::slice::from_ref(&hasty)).await;
    assert_eq!(names, ["RolloutTaints NodeTaintPolicy cni"]);
    follow(&world, &plan["findings"][0], &mut hasty).await;
    assert_eq!(hasty["spec"]["retaint"]["after"], "2m");
}

#[tokio::test]
async fn what_the_rehearsal_calls_a_deadlock_is_one_for_the_real_scheduler_until_its_fix_is_pasted() {
    let world = World::with(with_deployments()).await;
    let mut policy = policy("cni", &["cilium"]).spec(json!({"mode": "Startup", "dryRun": true}));
    world.apply(cilium()).await;
    let (plan, names) = strict(&world, std::slice::from_ref(&policy)).await;
    assert_eq!(names, ["NeedKeptOut Deployment kube-system/cilium-operator"]);

    world.enforce([policy.clone().spec(json!({"dryRun": false}))]).await;
    let kubelet = world.join(node("first").tainted(&["taintgate.dev/cni"])).await;
    kubelet.pod("cilium").await;
    stays("the operator's pods", 0, QUIET, async || kubelet.pods("cilium-operator").await.len()).await;
    follow(&world, &plan["findings"][0], &mut policy).await;
    kubelet.pod("cilium-operator").await;
}

#[tokio::test]
async fn tainting_too_many_running_nodes_fails_a_guarded_plan_and_no_other() {
    let cluster = Cluster::shared(Options::api_only()).await;
    for number in 0..9 {
        let node = node(&format!("n{number}"));
        cluster.join(if number < 6 { healthy(node) } else { node }).await;
    }
    let code = async |policy: &Value, flags: &[&str]| {
        ntp_with_input(&cluster, &[&["plan", "-f", "-"], flags].concat(), &policy.to_string()).await.code.unwrap()
    };
    let (three, nine) =
        (health_policy("gate", json!({})), policy("gate", &[]).spec(json!({"resources": ["example.com/typo"]})));
    for (limit, expected) in [("3", 0), ("2", 1), ("34%", 0), ("33%", 1), ("101%", 2), ("-1", 2), ("some", 2)] {
        assert_eq!(code(&three, &[&format!("--max-tainted={limit}")]).await, expected, "{limit}");
    }
    assert_eq!([code(&three, &["--strict"]).await, code(&nine, &[]).await], [1, 0]);
    let (plan, names) = strict(&cluster, &[nine]).await;
    assert_eq!(
        names,
        ["RequirementNeverMet NodeTaintPolicy gate", "EveryNodeTainted the cluster", "TooManyTainted the cluster"]
    );
    assert_says(text(&plan["findings"][1]["message"]), &["9 of 9 nodes"]);
}

#[tokio::test]
async fn it_finds_the_daemon_sets_that_a_resource_or_a_label_comes_from_and_gates_that_wait_for_each_other() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let agent = |name: &str, spec: Value| workload("DaemonSet", &format!("kube-system/{name}"), spec);
    let tolerating = |key: &str| json!([{"key": key, "operator": "Exists"}]);
    let registrar = json!({"args": ["--kubelet-registration-path=/plugins/disk.example.com/csi.sock"]});
    let objects = [
        agent(
            "nvidia-plugin",
            json!({"hostPaths": ["/var/lib/kubelet/device-plugins"], "tolerations": tolerating("taintgate.dev/gpu")}),
        ),
        agent("disks", json!({"container": registrar, "tolerations": tolerating("taintgate.dev/disk")})),
        agent("node-feature-discovery", json!({})),
    ];
    for object in &objects {
        cluster.api.apply(object).await;
    }
    let gpu = policy("gpu", &[]).spec(json!({"resources": ["nvidia.com/gpu"]}));
    let disk = policy("disk", &[]).spec(json!({"csiDrivers": ["disk.example.com"]}));
    for alone in [&gpu, &disk] {
        assert_eq!(strict(&cluster, std::slice::from_ref(alone)).await.1, NONE);
    }
    let both = [gpu, disk];
    let (plan, names) = strict(&cluster, &both).await;
    assert_eq!(names, ["NeedKeptOut DaemonSet kube-system/disks"]);
    follow(&cluster, &plan["findings"][0], &mut Value::Null).await;
    assert_eq!(strict(&cluster, &both).await.1, NONE);

    let drivers =
        policy("drivers", &[]).spec(json!({"daemonSetSelectors": [{"namespace": "default", "everywhere": true}]}));
    let found = ["NothingSelected NodeTaintPolicy drivers", "NeedKeptOut DaemonSet kube-system/node-feature-discovery"];
    assert_eq!(strict(&cluster, &[drivers]).await.1, found);
}

#[tokio::test]
async fn a_live_reporter_stays_live_through_the_delays_and_a_selector_that_selects_nothing_is_found() {
    let cluster = Cluster::shared(Options::api_only()).await;
    for (name, age) in [("live", 0), ("silent", 90)] {
        let reported = json!({"lastHeartbeatTime": timestamp_in(-age)});
        let conditions = [condition("Ready", "True", ""), condition("Healthy", "True", "").merged(reported)];
        cluster.join(node(name).merged(json!({"status": {"conditions": conditions}}))).await;
    }
    let conditions = json!([{"type": "Healthy", "status": "True", "maxAge": "1m"}]);
    let gate = policy("gate", &[]).spec(json!({"conditions": conditions, "retaint": {"after": "2m"}}));
    let (plan, _) = strict(&cluster, &[gate]).await;
    assert_eq!(items(&plan["taint"]).iter().map(|change| text(&change["node"])).collect::<Vec<_>>(), ["silent"]);
    assert_eq!(plan["policies"][0]["nodes"]["ready"], 1);

    let selectors = json!([{"namespace": "kube-system", "selector": {"matchLabels": {"critcal": "true"}}}]);
    let misspelt = policy("gate", &[]).spec(json!({"daemonSetSelectors": selectors}));
    assert_eq!(strict(&cluster, &[misspelt]).await.1, ["NothingSelected NodeTaintPolicy gate"]);
}
