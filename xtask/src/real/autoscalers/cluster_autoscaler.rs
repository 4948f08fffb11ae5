//! cluster-autoscaler's kwok provider, with one node group that has no node yet.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{ports::Port, process::Process};

use super::{Autoscaler::ClusterAutoscaler, Flags, Policy, Setup};

const GROUP: &str = "node.kubernetes.io/instance-type";
const UNKNOWN: Option<&str> = Some("StartupTaintUnknown");
const PLAIN: Setup =
    Setup { name: "", policy: Policy::Defaults, agent_needs: &[], autoscaler: ClusterAutoscaler(&[]), finding: None };

pub const SETUPS: &[Setup] = &[
    Setup { name: "recipe", policy: Policy::Example("examples/cluster-autoscaler.yaml"), ..PLAIN },
    Setup {
        name: "recipe-flag",
        policy: Policy::Example("examples/multus.yaml"),
        autoscaler: ClusterAutoscaler(&["--startup-taint=taintgate.dev/multus"]),
        ..PLAIN
    },
    Setup { name: "trap-readme", policy: Policy::Readme, finding: UNKNOWN, ..PLAIN },
    Setup { name: "trap-default-key", finding: UNKNOWN, ..PLAIN },
];

pub async fn start(world: &World, flags: &Flags, more: &[&str]) -> Process {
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
    // `check` reads flags from a Deployment. With none, it takes the autoscaler for a managed one.
    if !more.is_empty() {
        let container = json!({"name": "main", "image": "example.invalid/cluster-autoscaler", "args": more});
        let stand_in = daemon_set("cluster-autoscaler").pod_spec(json!({"containers": [container]}));
        world.api.create(&stand_in.merged(json!({"kind": "Deployment"}))).await;
    }

    let mut command = world.command(flags.cluster_autoscaler.as_ref().expect("cluster-autoscaler's flag"));
    command.env("KWOK_PROVIDER_MODE", "local").env("POD_NAMESPACE", "kube-system");
    command.args(["--cloud-provider=kwok", "--leader-elect=false", "--address", &Port::reserve().address()]);
    command.arg("--kubeconfig").arg(&world.kubeconfig).args(more);
    let autoscaler = Process::spawn(&mut command, &world.scratch("cluster-autoscaler.log"));
    let status = async || {
        assert!(autoscaler.status().is_none(), "cluster-autoscaler exited:\n{}", autoscaler.tail(20));
        world.api.try_get("/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status").await.ok()
    };
    found("cluster-autoscaler's status", status).await;
    autoscaler
}
