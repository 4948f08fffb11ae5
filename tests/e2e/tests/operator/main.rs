//! The operator and `kubectl ntp`, through the shipped binaries on a real control plane.

mod accelerators;
mod admission;
mod annotations;
mod bad_input;
mod deadlock;
mod early;
mod eligibility;
mod examples;
mod faults;
mod first_day;
mod foreign;
mod holding;
mod lease;
mod limits;
mod nidhogg;
mod overrides;
mod ownership;
mod plugin_admission;
mod plugin_check;
mod plugin_connection;
mod plugin_open;
mod plugin_others;
mod plugin_timeline;
mod plugin_why;
mod reboots;
mod requirements;
mod runbook;
mod unknown;

use taintgate_e2e::{assert_says, ntp, ntp_with_input, prelude::*};
use taintgate_testbed::{kubelet::Kubelet, operator::binary, process::Output};

/// The default taint of the policy `gate`.
const T: &str = "taintgate.dev/gate";
const STATE: &str = "taintgate.dev/state";
const BYPASS: &str = "node-restriction.kubernetes.io/taintgate-bypass";

/// The DaemonSet `agent`, and a [prompt](Fixture::prompt) policy `gate` that waits for it, with more of a spec.
fn gate(spec: Value) -> [Value; 2] {
    [daemon_set("agent").tolerating_all(), policy("gate", &["agent"]).prompt().spec(spec)]
}

/// A prompt policy that waits for the Node condition `Healthy`, and so needs no controller and no pod.
fn health_policy(name: &str, spec: Value) -> Value {
    policy(name, &[]).spec(json!({"conditions": [{"type": "Healthy", "status": "True"}]})).prompt().spec(spec)
}

/// A policy that is frozen, because the prefix of a label in it is longer than the CRD can tell.
fn frozen_policy(name: &str, spec: Value) -> Value {
    let selector = json!({"matchExpressions": [{"key": format!("{}/a", "a".repeat(254)), "operator": "Exists"}]});
    policy(name, &[]).spec(json!({"pods": [{"namespace": "kube-system", "selector": selector}]})).spec(spec)
}

fn healthy(node: Value) -> Value {
    node.merged(json!({"status": {"conditions": [condition("Ready", "True", ""), condition("Healthy", "True", "")]}}))
}

/// Joins a node under [`gate`], and takes it through its hold to its release.
async fn released(world: &World, name: &str) -> Kubelet {
    let kubelet = world.join(node(name)).await;
    world.expect_taints(name, [T]).await;
    kubelet.start("agent").await;
    world.expect_taints(name, NONE).await;
    kubelet
}

/// Waits for the next second. Kubernetes' timestamps are no finer, so only then is "now" later than what came before.
async fn next_second() {
    let before = timestamp();
    eventually("the next second", true, async || timestamp() > before).await;
}

/// `check`'s findings, each as its reason and object, and the whole of them.
async fn findings(cluster: &Cluster) -> (Vec<String>, Value) {
    let output = ntp(cluster, &["check", "--pre-tainted", "-o", "json"]).await;
    let all = serde_json::from_str::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))["findings"].take();
    assert_eq!(output.code, Some(i32::from(!items(&all).is_empty())));
    (
        items(&all)
            .iter()
            .map(|finding| format!("{} {}", text(&finding["reason"]), text(&finding["object"])))
            .collect(),
        all,
    )
}

/// Runs the kubectl command with which a finding's fix ends.
async fn run_fix(cluster: &Cluster, finding: &Value) {
    shell(cluster, text(&finding["fix"]).lines().last().unwrap()).await.ok();
}

/// Runs a line as a user would, with kubectl and the plugin on the PATH.
async fn shell(cluster: &Cluster, line: &str) -> Output {
    let folders = [taintgate_testbed::tools::Kit::kubernetes().program(""), binary("")];
    let mut shell = cluster.command("/bin/sh");
    shell.env("PATH", std::env::join_paths(folders).unwrap()).args(["-c", line]);
    Output::of(shell, "").await
}

/// A command's result as JSON, and its exit code.
async fn ntp_json(cluster: &Cluster, args: &[&str]) -> (Value, i32) {
    let output = ntp(cluster, &[args, &["-o", "json"]].concat()).await;
    (serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")), output.code.unwrap())
}

fn with_deployments() -> Options {
    let mut options = Options::default();
    options.controllers.extend(["deployment-controller", "replicaset-controller"]);
    options
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

async fn install_node_pools(cluster: &Cluster) {
    taintgate_e2e::install_karpenter_kind(cluster, "NodePool").await;
}

fn node_pool(name: &str, team: &str, spec: Value) -> Value {
    let template = json!({}).labelled("team", team).spec(spec);
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": {"template": template}})
}
