//! Objects of a realistic size.

use serde_json::{Value, json};
use taintgate_testbed::fixtures::{self, Fixture, condition};

/// The number of gated DaemonSets.
pub const AGENTS: usize = 4;

pub fn node_name(number: usize) -> String {
    format!("ip-10-{}-{}-{}.eu-west-1.compute.internal", number >> 16, (number >> 8) & 255, number & 255)
}

pub fn agent_name(agent: usize) -> String {
    format!("agent-{agent}")
}

/// A cloud node with 20 images.
pub fn node(number: usize) -> Value {
    let name = node_name(number);
    let zone = format!("eu-west-1{}", ["a", "b", "c"][number % 3]);
    let image = |image: usize| {
        let repository = format!("registry.example.com/platform/service-{image}");
        json!({"names": [format!("{repository}@sha256:{:064x}", image * 7919), format!("{repository}:v1.{image}.0")], "sizeBytes": 40_000_000 + image})
    };
    let conditions = [
        condition("MemoryPressure", "False", "kubelet has sufficient memory available"),
        condition("DiskPressure", "False", "kubelet has no disk pressure"),
        condition("PIDPressure", "False", "kubelet has sufficient PID available"),
        condition("Ready", "True", "kubelet is posting ready status"),
    ];
    let id = |salt: usize| format!("{:08x}-0000-4000-8000-{salt:012x}", number);
    fixtures::node(&name).merged(json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                "node.kubernetes.io/instance-type": "m7i.4xlarge", "topology.kubernetes.io/region": "eu-west-1",
                "topology.kubernetes.io/zone": zone, "example.com/pool": format!("pool-{}", number % 20),
                "example.com/capacity-type": "on-demand",
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true",
                "csi.volume.kubernetes.io/nodeid": json!({"disk.example.com": format!("i-{number:017x}")}).to_string(),
            },
        },
        "spec": {"providerID": format!("cloud:///{zone}/i-{number:017x}")},
        "status": {
            "conditions": conditions,
            "addresses": [{"type": "Hostname", "address": name}, {"type": "InternalDNS", "address": name}],
            "images": (0..20).map(image).collect::<Value>(),
            "nodeInfo": {
                "bootID": id(1), "machineID": id(2), "systemUUID": id(3), "kernelVersion": "6.12.0", "osImage": "Linux",
                "containerRuntimeVersion": "containerd://2.1.0", "kubeletVersion": "v1.34.3", "architecture": "amd64",
            },
        },
    }))
}

/// A pod with 15 environment variables, bound to a node.
fn pod(name: &str, node: usize) -> Value {
    let variable = |number: usize| json!({"name": format!("SERVICE_SETTING_{number}"), "value": format!("value-of-setting-number-{number}")});
    let container = json!({
        "name": "main", "image": "registry.example.com/platform/service-1:v1.1.0", "env": (0..15).map(variable).collect::<Value>(),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
    });
    fixtures::pod(&format!("{name}-{node:05x}"))
        .labelled("app", name)
        .spec(json!({"nodeName": node_name(node), "containers": [container]}))
}

pub fn agent_pod(agent: usize, uid: &Value, node: usize) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": agent_name(agent), "uid": uid, "controller": true});
    let pod = pod(&agent_name(agent), node)
        .in_namespace("kube-system")
        .merged(json!({"metadata": {"ownerReferences": [owner]}}));
    pod.labelled("controller-revision-hash", "5d9f8c7b6").labelled("pod-template-generation", "1")
}

pub fn other_pod(app: usize, node: usize) -> Value {
    pod(&format!("app-{app}"), node)
}
