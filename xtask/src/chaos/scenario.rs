//! The policies under test, and the checker's own reading of what they mean.

use std::time::Duration;

use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster,
    api::{items, text},
    fixtures::{Fixture, condition_of, daemon_set, pod, policy},
};

/// The taint that half of the nodes join with, and that workloads wait behind.
pub const PRE_SET: &str = "chaos.test/cni";
/// The label that tells a Node from earlier ones of its name.
pub const MACHINE: &str = "chaos.test/machine";
pub const RETAINT: &str = "chaos.test/cni-again";
pub const RETAINT_MAX: usize = 3;
pub const RIVAL: &str = "rival-";
pub const BYPASS: &str = "node-restriction.kubernetes.io/taintgate-bypass";
/// The app of the pods that are bound to a node as it boots.
pub const WORKLOAD_APP: &str = "resident";
pub const AGENTS: [&str; 2] = ["cni", "logs"];

pub struct Gate {
    pub name: &'static str,
    /// The DaemonSet it waits for. Without one it waits for the condition Healthy.
    pub agent: Option<&'static str>,
    /// Whether it selects only the nodes of pool a.
    pub pooled: bool,
    /// After this it releases a held node. Such a gate is also in mode Startup.
    pub timeout: Option<Duration>,
}

pub const GATES: [Gate; 3] = [
    Gate { name: "cni", agent: Some("cni"), pooled: false, timeout: None },
    Gate { name: "logs", agent: Some("logs"), pooled: true, timeout: Some(Duration::from_secs(10)) },
    Gate { name: "health", agent: None, pooled: false, timeout: None },
];

pub async fn install(cluster: &Cluster) {
    let rolling = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "30%"}}});
    let specs = [
        json!({"retaint": {"key": RETAINT, "after": "0s", "max": RETAINT_MAX}, "earlyPods": {"action": "Evict", "maxPerMinute": 600}}),
        json!({"mode": "Startup", "nodeSelector": {"matchLabels": {"pool": "a"}}, "timeout": {"after": "10s", "action": "Release"}}),
        json!({"conditions": [{"type": "Healthy", "status": "True"}], "retaint": {"after": "0s", "max": "100%"}, "publishCondition": true}),
    ];
    cluster.allow_eviction().await;
    for agent in AGENTS {
        cluster.api.create(&daemon_set(agent).tolerating_all().spec(rolling.clone())).await;
    }
    for (gate, spec) in GATES.iter().zip(specs) {
        let key = json!({"taint": {"key": format!("chaos.test/{}", gate.name)}});
        cluster.api.create(&policy(gate.name, gate.agent.as_slice()).spec(key).spec(spec)).await;
    }
}

/// A pod for one machine, which only the gate `cni` can keep off it.
pub fn workload(machine: &str) -> Value {
    let gates = ["health", "logs", "logs-0", "logs-1", "logs-2"].map(|name| format!("chaos.test/{name}"));
    let keys = gates.into_iter().chain(["a", "b"].map(|name| format!("{RIVAL}{name}")));
    let tolerations: Value = keys.map(|key| json!({"key": key, "operator": "Exists"})).collect();
    pod(&format!("work-{machine}")).spec(json!({"nodeSelector": {MACHINE: machine}, "tolerations": tolerations}))
}

/// A node's taints whose keys start so.
pub fn taints_under<'a>(node: &'a Value, prefix: &str) -> Vec<&'a Value> {
    items(&node["spec"]["taints"]).iter().filter(|taint| text(&taint["key"]).starts_with(prefix)).collect()
}

/// The second in which the machine last booted. The actors write it into the boot ID.
pub fn machine_booted(node: &Value) -> &str {
    text(&node["status"]["nodeInfo"]["bootID"]).split_once('/').map_or("", |(second, _)| second)
}

/// The same, or the second in which the Node was created if that is later. Pods can outlive a Node.
pub fn booted(node: &Value) -> &str {
    machine_booted(node).max(text(&node["metadata"]["creationTimestamp"]))
}

/// The operator's record on a node, or nothing.
pub fn record(node: &Value) -> &str {
    text(&node["metadata"]["annotations"]["taintgate.dev/state"])
}

/// Since when a pod has been Ready, if it is and is not terminating.
pub fn ready_since(pod: &Value) -> Option<&str> {
    let ready = condition_of(pod, "Ready");
    (ready["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null())
        .then(|| text(&ready["lastTransitionTime"]))
}

impl Gate {
    /// Its taints on the node, under any of the keys that it has had.
    pub fn taints<'a>(&self, node: &'a Value) -> Vec<&'a Value> {
        taints_under(node, &format!("chaos.test/{}", self.name))
    }

    pub fn concerns(&self, node: &Value) -> bool {
        let labels = &node["metadata"]["labels"];
        labels[BYPASS] != "true" && (!self.pooled || labels["pool"] == "a")
    }
}

/// Since when the node has been reported Healthy, if it is.
pub fn healthy_since(node: &Value) -> Option<&str> {
    let healthy = condition_of(node, "Healthy");
    (healthy["status"] == "True").then(|| text(&healthy["lastTransitionTime"]))
}
