//! cluster-autoscaler's kwok provider, with one node group that has no node yet.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{ports::Port, process::Process};

use super::{Autoscaler::ClusterAutoscaler, Flags, Setup, Story};

const GROUP: &str = "node.kubernetes.io/instance-type";
/// It takes any Ready node as its group's template, with every taint but those under its own prefixes.
const STATUS_KEY: &str = r#"{"retaint": {"key": "status-taint.cluster-autoscaler.kubernetes.io/network"}}"#;
const PLAIN: Setup = Setup { name: "default-key", spec: "{}", autoscaler: ClusterAutoscaler, story: Story::ScaleUp };

pub const SETUPS: &[Setup] = &[
    Setup { name: "broken-agent", story: Story::BrokenAgent, ..PLAIN },
    Setup { name: "retainted", story: Story::Retainted, ..PLAIN },
    Setup { name: "retainted-alone", spec: STATUS_KEY, story: Story::RetaintedAlone, ..PLAIN },
    PLAIN,
    Setup { name: "own-key", spec: r#"{"taint": {"key": "example.com/own", "value": "a"}}"#, ..PLAIN },
    Setup { name: "trap-no-webhook", story: Story::Trap("StartupTaintUnknown", false), ..PLAIN },
];

pub(super) async fn start(world: &World, flags: &Flags, story: Story) -> Process {
    let mut template = node("template").labelled(GROUP, "small").annotated("example.com/needed", "by kwok");
    template["status"]["conditions"] = json!([condition("Ready", "False", "")]);
    let config = json!({
        "apiVersion": "v1alpha1", "readNodesFrom": "configmap", "configmap": {"name": "kwok-provider-templates"},
        "nodegroups": {"fromNodeLabelKey": GROUP}, "nodes": {"skipTaint": true},
    });
    let templates = json!({"apiVersion": "v1", "kind": "List", "items": [template]});
    let config_map = |name: &str, key: &str, contents: Value| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        object.in_namespace("kube-system").merged(json!({"data": {key: contents.to_string()}}))
    };
    world.api.create(&config_map("kwok-provider-config", "config", config)).await;
    world.api.create(&config_map("kwok-provider-templates", "templates", templates)).await;

    let mut command = world.command(flags.cluster_autoscaler.as_ref().expect("cluster-autoscaler's flag"));
    command.env("KWOK_PROVIDER_MODE", "local").env("POD_NAMESPACE", "kube-system");
    command.args(["--cloud-provider=kwok", "--leader-elect=false", "--address", &Port::reserve().address()]);
    // Each scan draws the template anew, and of two nodes it may take the tainted one seven times in eight.
    command.args((story == Story::Retainted).then_some("--scan-interval=2s"));
    command.arg("--kubeconfig").arg(&world.kubeconfig);
    let autoscaler = Process::spawn(&mut command, &world.scratch("cluster-autoscaler.log"));
    let status = async || {
        assert!(autoscaler.status().is_none(), "cluster-autoscaler exited:\n{}", autoscaler.tail(20));
        world.api.try_get("/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status").await.ok()
    };
    found("cluster-autoscaler's status", status).await;
    autoscaler
}
