//! `kubectl ntp why`, `plan`, `wait` and `cleanup`.

use crate::*;

fn node_fence(node: &str) -> Value {
    json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "metadata": {"name": node}, "spec": {}})
}

#[tokio::test]
async fn why_gives_the_schedulers_message_for_an_unschedulable_agent_and_runs_under_kubectl() {
    let world = World::start().await;
    let [agent, policy] = gate(json!({}));
    let greedy = json!({"containers": [{"name": "main", "image": "agent", "resources": {"requests": {"cpu": "64"}}}]});
    world.enforce([agent.pod_spec(greedy), policy]).await;
    world.join(node("n1")).await;
    let told =
        async || text(&world.policy("gate").await["status"]["waiting"][0]["message"]).contains("Insufficient cpu");
    eventually("the scheduler's verdict", true, told).await;

    let mut kubectl = world.command(taintgate_testbed::tools::Kit::kubernetes().program("kubectl"));
    kubectl.env("PATH", binary("")).args(["ntp", "why", "node/n1", "--context", "bed"]);
    let why = Output::of(kubectl, "").await;
    assert_eq!(why.code, Some(1), "{why:?}");
    assert_says(
        &why.stdout,
        &["n1 is held.", "Held since 20", "Insufficient cpu", "kubectl -n kube-system describe pod agent-", BYPASS],
    );
    assert!(!why.stdout.contains('\u{1b}'));
    let data = api::documents(&ntp(&world, &["why", "n1", "-o", "yaml"]).await.stdout).remove(0);
    assert_eq!(data["gates"][0]["requirements"][0]["reason"], "PodNotReady");

    let missing = ntp(&world, &["why", "n2"]).await;
    assert_eq!((missing.code, missing.stdout.as_str()), (Some(2), ""));
    assert_says(&missing.stderr, &["there is no node \"n2\""]);
    world.label("n1", BYPASS, Some("true")).await;
    world.expect_taints("n1", NONE).await;
    assert_says(&ntp(&world, &["why", "n1"]).await.ok(), &["n1 is not held.", "Bypassed"]);
}

#[tokio::test]
async fn plan_check_and_why_list_the_daemon_set_that_only_our_taint_keeps_off() {
    let world = World::start().await;
    let driver = daemon_set("driver").tolerating_all().pod_spec(json!({"nodeSelector": {"feature/gpu": "true"}}));
    let policy = policy("gate", &[])
        .spec(json!({"daemonSets": [{"namespace": "kube-system", "name": "driver", "everywhere": true}]}));
    world
        .apply([
            driver,
            daemon_set("discovery"),
            daemon_set("windows").pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})),
        ])
        .await;
    world.join(node("n1").tainted(&[T])).await;

    let plan = ntp_with_input(&world, &["plan", "-f", "-"], &policy.to_string()).await.ok();
    world.enforce([policy]).await;
    let (check, why) = (ntp(&world, &["check"]).await.stdout, ntp(&world, &["why", "n1"]).await.stdout);
    for output in [&plan, &check, &why] {
        assert_says(output, &["kube-system/discovery", "patch daemonset discovery"]);
        assert!(!output.contains("windows"), "{output}");
    }
    assert_says(&why, &["needs the node label feature/gpu=true"]);
}

#[tokio::test]
async fn plan_writes_nothing_and_foretells_what_applying_does() {
    let world = World::with(Options::api_only()).await;
    world.join(node("failing")).await;
    world.join(healthy(node("preset")).tainted(&[T])).await;
    world.join(healthy(node("healthy"))).await;
    let annotated = daemon_set("agent")
        .tolerating_all()
        .annotated("taintgate.dev/taint", "k")
        .pod_spec(json!({"nodeName": "healthy"}));
    let objects = [health_policy("gate", json!({"releaseDelay": "1s"})), annotated];

    let plan: Value =
        serde_json::from_str(&ntp_with_input(&world, &["plan", "-f", "-", "-o", "json"], &stream(&objects)).await.ok())
            .unwrap();
    let changes = |list: &str| {
        items(&plan[list])
            .iter()
            .map(|change| format!("{} {}", text(&change["node"]), text(&change["taint"])))
            .collect::<Vec<_>>()
    };
    assert_eq!(changes("taint"), ["failing taintgate.dev/gate:NoSchedule", "healthy k:NoSchedule"]);
    assert_eq!(changes("release"), ["preset taintgate.dev/gate:NoSchedule"]);
    assert_eq!(world.nodes.all().await.len(), 3);
    world.apply(objects).await;
    eventually("the counts", plan["policies"][0]["nodes"].clone(), async || {
        world.policy("gate").await["status"]["nodes"].take()
    })
    .await;
    world.expect_taints("healthy", ["k"]).await;
    world.expect_taints("failing", [T]).await;
    world.expect_taints("preset", NONE).await;

    let plan = async |policy: Value| ntp_with_input(&world, &["plan", "-f", "-"], &policy.to_string()).await;
    assert_says(
        &plan(health_policy("gate", json!({"dryRun": true}))).await.ok(),
        &["Would release 1 node:", "failing"],
    );
    // The nodes are young, so they count as new.
    let misspelt = plan(policy("new", &["absent"])).await;
    assert_eq!(misspelt.code, Some(1));
    assert_says(&misspelt.stdout, &["DaemonSetNotFound", "Would taint 3 nodes:"]);
    assert_says(
        &plan(health_policy("gate", json!({"retaint": {"mx": 1}}))).await.err(),
        &["unknown field spec.retaint.mx"],
    );
    assert_says(&plan(health_policy("gate", json!({"releaseDelay": "5"}))).await.err(), &["spec.releaseDelay", "90s"]);
}

#[tokio::test]
async fn plan_shows_what_its_input_changes_and_why_points_at_a_nidhogg_config() {
    const KEY: &str = "nidhogg.uswitch.com/kube-system.agent";
    let world = World::idle(Options::api_only()).await;
    let pooled = |name: &str| node(name).labelled("pool", "a");
    world.apply([daemon_set("agent").tolerating(&[T, KEY]), policy("gate", &["agent"])]).await;
    world.join(pooled("fresh")).await;
    let plan = async |args: &[&str], input: &str| {
        let output = ntp_with_input(&world, &[&["plan", "-o", "json"], args].concat(), input).await;
        let plan: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let line =
            |change: &Value| format!("{} {}", text(&change["node"]), text(&change["taint"]).replace(":NoSchedule", ""));
        let names = items(&plan["policies"]).iter().map(|policy| text(&policy["name"]).to_owned()).collect::<Vec<_>>();
        let [taint, release] = ["taint", "release"].map(|list| items(&plan[list]).iter().map(line).collect::<Vec<_>>());
        [names, taint, release].map(|list| list.join(", "))
    };

    // The agent waits its turn behind the new gate, which changes nothing for the gate that awaits it.
    let unrelated = health_policy("new", json!({})).to_string();
    assert_eq!(plan(&["-f", "-"], &unrelated).await, ["new", "fresh taintgate.dev/new", ""]);
    world.apply([daemon_set("second").tolerating(&["taintgate.dev/new"])]).await;
    assert_eq!(plan(&["-f", "-"], &policy("new", &["second"]).to_string()).await[0], "new");

    world.delete_policy("gate").await;
    world.join(pooled("dropped").tainted(&[KEY, "nidhogg.uswitch.com/old.entry"])).await;
    world.join(node("outside").tainted(&[KEY])).await;
    let config = "daemonsets: [{name: agent, namespace: kube-system}]\nnodeSelector: [pool=a]\n";
    let released = format!("dropped nidhogg.uswitch.com/old.entry, outside {KEY}");
    assert_eq!(plan(&["--config-file", "-"], config).await, ["kube-system.agent", &format!("fresh {KEY}"), &released]);

    world.join(node("custom").tainted(&["example.com/a.b"]).annotated("example.com/taintgate-state", "{}")).await;
    for name in ["dropped", "custom"] {
        let why = ntp(&world, &["why", name]).await;
        assert_eq!(why.code, Some(1), "{why:?}");
        assert_says(&why.stdout, &["is held.", "--config-file"]);
    }
    let why = ntp_with_input(&world, &["why", "dropped", "--config-file", "-"], config).await.stdout;
    assert!(why.contains("DaemonSet kube-system/agent") && !why.contains("--config-file"), "{why}");
}

#[tokio::test]
async fn wait_returns_on_the_release_and_fails_on_its_timeout() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    let first = world.join(node("n1")).await;
    let late = ntp(&world, &["wait", "policy/gate", "--timeout", "1s"]).await;
    assert_eq!(late.code, Some(1));
    assert_says(&late.stdout, &["0 of 1 open", "n1: the node has no condition Healthy"]);
    assert_eq!(ntp(&world, &["wait", "policy/absent"]).await.code, Some(2));

    let release = async {
        let second = world.join(node("n2")).await;
        world.expect_counts("gate", [2, 0, 2, 0]).await;
        second.set_condition("Healthy", "True", "").await;
        first.set_condition("Healthy", "True", "").await;
    };
    let node = async { (ntp(&world, &["wait", "n2", "--timeout", "1m"]).await.ok(), world.taints("n2").await) };
    let policy = async { (ntp(&world, &["wait", "gate", "--timeout", "1m"]).await.ok(), world.carrying(T).await) };
    let (node, policy, ()) = tokio::join!(node, policy, release);
    assert_eq!(node, ("node/n2 is released.\n".to_owned(), vec![]));
    assert_eq!(policy, ("policy/gate is released.\n".to_owned(), vec![]));
}

#[tokio::test]
async fn cleanup_removes_all_that_the_operator_put_on_nodes_and_nothing_else() {
    let mut world = World::idle(Options::api_only()).await;
    world.start_operator(&["--leader-election"]).await;
    world.enforce([health_policy("gate", json!({"publishCondition": true}))]).await;
    world.join(node("held").tainted(&["other"]).annotated("example.com/ready-since", "theirs")).await;
    world.join(healthy(node("open"))).await;
    eventually("the conditions", 2, async || {
        world.api.list(NODES).await.iter().filter(|node| !condition_of(node, T).is_null()).count()
    })
    .await;
    assert_says(&ntp_with_input(&world, &["cleanup"], "n\n").await.err(), &["nothing was changed", "pass --yes"]);
    assert_says(&ntp(&world, &["cleanup", "--yes"]).await.err(), &["would put it all back"]);
    let typo = ntp(&world, &["cleanup", "--yes", "--stop-operator", "taintgate/taintgat"]).await.err();
    assert_says(&typo, &["there is no Deployment taintgate/taintgat", "would put it all back"]);
    assert!(world.taint_history("held").await.iter().skip(1).all(|taints| taints.contains(T)));
    world.operator().stop().await;

    world.start_operator(&[]).await;
    let undone = ntp(&world, &["cleanup", "--yes", "--delete-policies"]).await;
    assert_eq!(undone.code, Some(1), "{undone:?}");
    assert_says(&undone.stdout, &["held: cannot remove", "an operator still runs", "Cleaned 0 nodes."]);
    world.operator().stop().await;

    world.apply([node_fence("held")]).await;
    assert_says(
        &ntp(&world, &["cleanup", "--yes"]).await.err(),
        &["NodeFences for held", "kubectl delete nodefences --all"],
    );
    world.api.delete("/apis/taintgate.dev/v1alpha1/nodefences/held").await;
    world.join(node("unadopted").tainted(&[T])).await;

    assert_says(
        &ntp(&world, &["cleanup", "--dry-run"]).await.ok(),
        &["held: would remove taint taintgate.dev/gate:NoSchedule"],
    );
    assert_eq!(world.carrying(T).await, ["held", "unadopted"]);
    assert_says(
        &ntp(&world, &["cleanup", "--yes", "--delete-policies"]).await.ok(),
        &["Cleaned 3 nodes.", "Deleted the policy gate."],
    );
    let nodes = json!(world.api.list(NODES).await).to_string();
    assert!(!nodes.contains("taintgate.dev") && nodes.contains("theirs"), "{nodes}");
    assert_eq!(world.taints("held").await, ["other"]);
    assert_eq!(ntp(&world, &["cleanup", "--yes"]).await.ok(), "Cleaned 0 nodes.\n");
}

#[tokio::test]
async fn why_and_check_tell_of_a_failing_node_that_the_cap_spares() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"retaint": {"max": 1}}))]).await;
    let (first, second) = (world.join(healthy(node("n1"))).await, world.join(healthy(node("n2"))).await);
    eventually("the releases", true, async || world.node("n2").await.to_string().contains("Released")).await;
    first.set_condition("Healthy", "False", "").await;
    world.expect_taints("n1", [T]).await;
    second.set_condition("Healthy", "False", "").await;
    world.expect_condition("gate", "Limited", "True", "RetaintMaxReached").await;

    assert_says(&ntp(&world, &["why", "n2"]).await.ok(), &["n2 is not held.", "because retaint.max is reached"]);
    assert_eq!(ntp(&world, &["why", "n1"]).await.code, Some(1));
    assert_says(&ntp(&world, &["check"]).await.stdout, &["Limited", "1 node failing", "kubectl ntp why n2"]);

    world.join(node("fenced").tainted(&["taintgate.dev/fencing", "other"])).await;
    world.apply([node_fence("fenced")]).await;
    let why = ntp(&world, &["why", "nodes/fenced"]).await.stdout;
    assert_says(&why, &["fenced is held.", "): Held", "Other taints: other:NoSchedule\n"]);
    assert!(!why.contains(BYPASS) && !why.contains("taintgate.dev/fencing"), "{why}");
}

#[tokio::test]
async fn kubectl_completes_commands_flags_and_node_names_through_the_documented_script() {
    let cluster = Cluster::shared(Options::api_only()).await;
    for name in ["n1", "n2", "other"] {
        cluster.join(node(name)).await;
    }
    let docs = include_str!("../../../../docs/reference/kubectl-ntp.md");
    let script =
        docs.split("```").find_map(|block| block.strip_prefix("sh\n").filter(|script| script.starts_with("#!")));
    let path = cluster.scratch("bin").join("kubectl_complete-ntp");
    // Another process writes it: a file that this one has open for writing as a test forks cannot be run.
    let mut install = cluster.command("install");
    install.args(["-D", "/dev/stdin"]).arg(&path);
    Output::of(install, script.unwrap()).await.ok();

    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig.display());
    let cases: [(&[&str], &str); 6] = [
        (&["w"], "why wait :4"),
        (&["why", &kubeconfig, "n"], "n1 n2 :4"),
        (&["wait", &kubeconfig, "--timeout", "1m", "o"], "other :4"),
        (&["cleanup", "--dr"], "--dry-run :4"),
        (&["check", "-o", ""], "json yaml :4"),
        (&["plan", "-f", ""], ":0"),
    ];
    for (words, expected) in cases {
        let mut kubectl = cluster.command(taintgate_testbed::tools::Kit::kubernetes().program("kubectl"));
        kubectl.env("PATH", std::env::join_paths([binary(""), path.with_file_name("")]).unwrap());
        kubectl.args(["__complete", "ntp"]).args(words);
        assert_eq!(Output::of(kubectl, "").await.ok().lines().collect::<Vec<_>>().join(" "), expected, "{words:?}");
    }
}
