//! docs/runbook.md, followed to the letter: from an alert to the cause, and on to a running workload, in two commands.

use crate::*;

const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");
const ALERTS: &str = include_str!("../../../../deploy/helm/taintgate/files/alerts.yaml");

/// The commands of the section that the alert links to.
fn commands(alert: &str) -> Vec<&'static str> {
    let rules = api::documents(ALERTS).remove(0)["groups"][0]["rules"].take();
    let link = text(&items(&rules).iter().find(|rule| rule["alert"] == alert).unwrap()["annotations"]["runbook_url"]);
    let is_linked = |section: &&str| {
        link.ends_with(&format!("#{}", section.lines().next().unwrap().to_lowercase().replace(' ', "-")))
    };
    let section = RUNBOOK.split("\n## ").find(is_linked).unwrap();
    section.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()).collect()
}

/// Runs the first command until it names the cause, and gives what it printed.
async fn diagnose(world: &World, alert: &str, cause: &str) -> String {
    let says = |output: &String| output.split_whitespace().collect::<Vec<_>>().join(" ").contains(cause);
    let screen = found(cause, async || Some(shell(world, commands(alert)[0]).await.stdout).filter(says)).await;
    println!("{screen}");
    assert!(!is_running(world).await);
    screen
}

/// The command under the last `fix:`.
fn printed_fix(screen: &str) -> &str {
    screen.rsplit_once("fix:").unwrap().1.lines().map(str::trim).find(|line| line.starts_with("kubectl")).unwrap()
}

async fn is_running(world: &World) -> bool {
    world.api.get(&api::path_of(&pod("workload"))).await["status"]["phase"] == "Running"
}

async fn expect_running_after(world: &World, command: &str) {
    shell(world, command).await.ok();
    eventually("the workload to run", true, async || is_running(world).await).await;
}

/// Three pre-tainted nodes, and a workload that waits.
async fn pool(world: &World) -> Vec<Kubelet> {
    let mut kubelets = Vec::new();
    for name in ["n1", "n2", "n3"] {
        kubelets.push(world.join(node(name).tainted(&[T])).await);
    }
    world.api.create(&pod("workload")).await;
    kubelets
}

async fn expect_metric(world: &World, series: &str, value: f64) {
    eventually(series, Some(value), async || world.operator().metric(series).await).await;
}

async fn expect_most_nodes_held(world: &World) {
    for (state, nodes) in [("tainted", 3.0), ("matched", 3.0), ("ready", 0.0)] {
        expect_metric(world, &format!("taintgate_policy_nodes{{policy=\"gate\",state=\"{state}\"}}"), nodes).await;
    }
}

#[tokio::test]
async fn a_bad_agent_release() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let revisions = "/apis/apps/v1/namespaces/kube-system/controllerrevisions";
    eventually("the first release", 1, async || world.api.list(revisions).await.len()).await;
    world
        .kubectl(&["-n", "kube-system", "set", "image", "daemonset/agent", "main=example.invalid/agent:bad"])
        .await
        .ok();
    let _kubelets = world.run_kubelets(|pod| {
        (!text(&pod["spec"]["containers"][0]["image"]).ends_with(":bad")).then_some(Duration::ZERO)
    });
    for kubelet in pool(&world).await {
        kubelet.report(&kubelet.pod("agent").await, Some("ImagePullBackOff")).await.unwrap();
    }
    expect_most_nodes_held(&world).await;
    let screen = diagnose(&world, "TaintgateMostNodesHeld", "cannot pull the image example.invalid/agent:bad").await;
    expect_running_after(&world, printed_fix(&screen)).await;
}

#[tokio::test]
async fn a_missing_toleration() {
    let world = World::with(with_deployments()).await;
    world.enforce([daemon_set("cilium").tolerating_all(), policy("gate", &["cilium"])]).await;
    let _kubelets = world.run_kubelets(|pod| (pod["metadata"]["labels"]["app"] != "cilium").then_some(Duration::ZERO));
    let kubelets = pool(&world).await;
    world
        .apply(
            ["aaa-operator", "cilium-operator", "coredns"]
                .map(|name| daemon_set(name).merged(json!({"kind": "Deployment"}))),
        )
        .await;
    for kubelet in &kubelets {
        kubelet.fail("cilium").await;
    }
    expect_most_nodes_held(&world).await;
    let cause = format!("Deployment kube-system/cilium-operator, which does not tolerate {T}:NoSchedule");
    let screen = diagnose(&world, "TaintgateMostNodesHeld", &cause).await;
    let agents = async {
        let operators = format!("{PODS}?labelSelector=app%3Dcilium-operator&fieldSelector=status.phase%3DRunning");
        eventually("the CNI's operator", false, async || world.api.list(&operators).await.is_empty()).await;
        kubelets[0].start("cilium").await;
    };
    tokio::join!(expect_running_after(&world, printed_fix(&screen)), agents);
}

#[tokio::test]
async fn a_dead_operator_with_pre_tainted_pools() {
    let mut world = World::idle(Options::default()).await;
    world.start_operator(&["--leader-election"]).await;
    world.enforce(gate(json!({}))).await;
    world.operator().stop().await;
    let _kubelets = world.run_kubelets(|_| Some(Duration::ZERO));
    pool(&world).await;
    diagnose(&world, "TaintgateDown", "3 nodes: OperatorNotRunning").await;
    expect_running_after(&world, &format!("{} --yes", commands("TaintgateDown")[1])).await;
}

#[tokio::test]
async fn a_deleted_daemon_set() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    world.api.delete(&api::path_of(&daemon_set("agent"))).await;
    expect_metric(&world, "taintgate_policy_condition{policy=\"gate\",type=\"Ready\"}", 0.0).await;
    let _kubelets = world.run_kubelets(|_| Some(Duration::ZERO));
    pool(&world).await;
    diagnose(&world, "TaintgatePolicyNotReady", "DaemonSet kube-system/agent does not exist").await;
    expect_running_after(&world, &commands("TaintgatePolicyNotReady")[1].replace("POLICY", "gate --yes")).await;
    ntp(&world, &["close", "--all"]).await.ok();
    world.expect_taints("n1", [T]).await;
}
