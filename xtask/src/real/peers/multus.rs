//! Multus on a real node: a workload gets its second interface, also after a hard reset that started it without one.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{
    guest::{Guest, Machine, SHARED, network::HOST},
    process::Process,
    tools::Kit,
};

use super::{Flags, account, example, node_agent};
use crate::real::lab::{Lab, WORKER, chart, container, is_ready, is_running, is_unschedulable, on_worker};

pub const PROGRAMS: [&str; 2] = ["multus", "thin_entrypoint"];
const AGENT: &str = "kube-multus-ds";
const APP: &str = "two-legged";
const PROXY_PORT: &str = "8001";

/// Its init container installs the plugin once the scene lets it, and Multus' own entry point writes the config.
fn agent() -> Value {
    let mut agent = node_agent(
        AGENT,
        "exec /host/opt/thin_entrypoint --skip-multus-binary-copy --multus-bin-file=/host/opt/multus --cni-bin-dir=/host/usr/lib/cni",
    );
    let spec = &mut agent["spec"]["template"]["spec"];
    let server = [("PROTOCOL", "http"), ("HOST", HOST), ("PORT", PROXY_PORT)];
    spec["containers"][0]["env"] =
        json!(server.map(|(part, value)| json!({"name": format!("KUBERNETES_SERVICE_{part}"), "value": value})));
    let install = format!("until [ -e /host{SHARED}/go ]; do sleep 1; done; ln -sf /opt/multus /host/usr/lib/cni/");
    spec["initContainers"] =
        json!([spec["containers"][0].clone().merged(json!({"name": "install", "command": ["sh", "-c", install]}))]);
    agent
}

/// Multus gives a request 250 ms, and an emulated guest needs more for a TLS handshake. So it gets plain HTTP, on the
/// scene's own network and under its own account.
async fn proxy(lab: &Lab) -> Process {
    let kubeconfig = lab.write_kubeconfig(&lab.url, &lab.token("kube-system", AGENT).await, "kube-system");
    let mut kubectl = lab.command(Kit::kubernetes().program("kubectl"));
    kubectl
        .args(["proxy", "--address", HOST, "--port", PROXY_PORT, "--accept-hosts=.*", "--kubeconfig"])
        .arg(kubeconfig);
    Process::spawn(&mut kubectl, &lab.scratch("proxy.log"))
}

fn second_network() -> [Value; 2] {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let (kind, plural) = ("NetworkAttachmentDefinition", "network-attachment-definitions");
    let bridge = json!({"cniVersion": "0.4.0", "type": "bridge", "bridge": "second", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}});
    [
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.k8s.cni.cncf.io")},
            "spec": {
                "group": "k8s.cni.cncf.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }),
        json!({"apiVersion": "k8s.cni.cncf.io/v1", "kind": kind, "metadata": {"name": "second"}, "spec": {"config": bridge.to_string()}}),
    ]
}

/// It notes its interfaces in the shared folder, under its pod's name.
fn workload() -> Value {
    let pods = on_worker("ls /sys/class/net > /shared/$HOSTNAME; exec idle", json!({}));
    let template = json!({}).annotated("k8s.v1.cni.cncf.io/networks", "second");
    let deployment = daemon_set(APP).in_namespace("default").merged(json!({"kind": "Deployment"})).pod_spec(pods);
    deployment.spec(json!({"template": template}))
}

async fn expect_interfaces(worker: &Guest, pod: &Value, expected: &str) {
    let noted = async || worker.run(&format!("cat {SHARED}/{} | xargs", api::name(pod))).await.trim().to_owned();
    eventually("the workload's interfaces", expected, noted).await;
}

pub async fn play(lab: &Lab, flags: &Flags) {
    lab.install_on(&lab.machine("system"), &chart(), &["--set=earlyPods.evict.enabled=true"]).await;
    let [crd, network] = second_network();
    let rules = json!([
        {"apiGroups": ["k8s.cni.cncf.io"], "resources": ["*"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods", "pods/status", "events"], "verbs": ["get", "create", "update", "patch"]},
    ]);
    // An emulated guest takes longer than the example allows.
    let policy = example("multus").spec(json!({"releaseDelay": "15s", "earlyPods": {"action": "Evict"}}));
    lab.enforce(account(AGENT, rules).into_iter().chain([crd, agent(), policy, workload()])).await;
    lab.kubectl_with_input(&["apply", "-f", "-"], &network.to_string()).await.ok();
    let _proxy = proxy(lab).await;
    lab.expect_pod(APP, "to wait", is_unschedulable).await;

    let folder = flags.multus.as_ref().expect("the flag of Multus");
    let programs = PROGRAMS.map(|name| (name, folder.join(name))).into();
    let worker = lab.power_on(&Machine { programs, images: Vec::new(), ..lab.machine(WORKER) });
    lab.expect_waiting("multus", WORKER, "PodNotReady").await;
    worker.run(&format!("touch {SHARED}/go")).await;
    let first = lab.expect_pod(APP, "to be Ready", is_ready).await;
    expect_interfaces(&worker, &first, "eth0 lo net1").await;
    lab.say("a workload that waited for the node got its second interface");

    worker.reset().await;
    let is_restarted =
        |pod: &Value| is_running(pod) && container(pod)["containerID"] != container(&first)["containerID"];
    expect_interfaces(&worker, &lab.expect_pod(APP, "to run again", is_restarted).await, "eth0 lo").await;
    lab.say("after a hard reset it started without it");

    worker.run(&format!("touch {SHARED}/go")).await;
    lab.expect_event(api::name(&first), "StartedEarly", "multus").await;
    let second =
        lab.expect_pod(APP, "to be replaced", |pod| is_ready(pod) && api::name(pod) != api::name(&first)).await;
    expect_interfaces(&worker, &second, "eth0 lo net1").await;
    lab.say("it was found and evicted, and its replacement has both interfaces");
}
