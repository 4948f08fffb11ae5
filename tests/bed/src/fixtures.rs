//! Objects for tests, built by chained modifiers.

use serde_json::{Value, json};

use crate::api::{items, text};

/// Now, as Kubernetes writes it.
pub fn timestamp() -> String {
    timestamp_in(0)
}

/// This many seconds from now.
pub fn timestamp_in(seconds: i64) -> String {
    format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
}

/// The key of the taint that tells cluster-autoscaler that a node is starting.
pub const MARKER: &str = "startup-taint.cluster-autoscaler.kubernetes.io/taintgate";

/// A NodeTaintOverride of every gate on every node.
pub fn open_for_an_hour(name: &str) -> Value {
    let spec = json!({"allNodes": true, "until": timestamp_in(3600), "reason": "a test"});
    json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintOverride", "metadata": {"name": name}, "spec": spec})
}

/// A Ready Linux node with room for pods.
pub fn node(name: &str) -> Value {
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": room, "allocatable": room, "nodeInfo": {"bootID": "first-boot"}, "conditions": [condition("Ready", "True", "")]},
    })
}

/// A node's or pod's condition that has just turned.
pub fn condition(kind: &str, status: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "message": message, "lastTransitionTime": timestamp()})
}

/// A DaemonSet in kube-system whose pods are labelled `app=NAME`. It tolerates nothing of its own.
pub fn daemon_set(name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "example.invalid/agent"}]}},
        },
    })
}

/// An ordinary pod in the default namespace, labelled `app=NAME`.
pub fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "example.invalid/app"}]},
    })
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A NodeTaintPolicy that waits for these DaemonSets of kube-system.
pub fn policy(name: &str, daemon_sets: &[&str]) -> Value {
    let daemon_sets: Value = daemon_sets.iter().map(|name| json!({"namespace": "kube-system", "name": name})).collect();
    json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintPolicy", "metadata": {"name": name}, "spec": {"daemonSets": daemon_sets}})
}

/// Parses `KEY[=VALUE][:EFFECT]`. The effect defaults to NoSchedule.
pub fn taint(written: &str) -> Value {
    let (rest, effect) = written.split_once(':').unwrap_or((written, "NoSchedule"));
    match rest.split_once('=') {
        Some((key, value)) => json!({"key": key, "value": value, "effect": effect}),
        None => json!({"key": rest, "effect": effect}),
    }
}

/// A node's taints in the form that [`taint`] parses, sorted. Kubernetes' own for not-ready nodes is left out, and
/// so is the [`MARKER`].
pub fn taints(node: &Value) -> Vec<String> {
    let write = |taint: &Value| {
        let value = taint["value"].as_str().map(|value| format!("={value}")).unwrap_or_default();
        let effect =
            if taint["effect"] == "NoSchedule" { String::new() } else { format!(":{}", text(&taint["effect"])) };
        format!("{}{value}{effect}", text(&taint["key"]))
    };
    let mut all: Vec<String> = items(&node["spec"]["taints"])
        .iter()
        .filter(|taint| taint["key"] != "node.kubernetes.io/not-ready" && taint["key"] != MARKER)
        .map(write)
        .collect();
    all.sort();
    all
}

pub fn has_marker(node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == MARKER && taint["effect"] == "PreferNoSchedule")
}

/// The condition of this type in an object's status, or null.
pub fn condition_of<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Modifiers for the fixtures.
pub trait Fixture: Sized {
    /// Merges objects key by key, and replaces anything else.
    fn merged(self, more: Value) -> Value;

    fn spec(self, more: Value) -> Value {
        self.merged(json!({"spec": more}))
    }

    fn in_namespace(self, namespace: &str) -> Value {
        self.merged(json!({"metadata": {"namespace": namespace}}))
    }

    fn labelled(self, key: &str, value: &str) -> Value {
        self.merged(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotated(self, key: &str, value: &str) -> Value {
        self.merged(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// For a policy: taints a running node as soon as it fails, up to half of them.
    fn prompt(self) -> Value {
        self.spec(json!({"retaint": {"after": "0s", "max": "50%"}}))
    }

    /// For a node: registers with exactly these taints.
    fn tainted(self, written: &[&str]) -> Value {
        self.spec(json!({"taints": written.iter().map(|text| taint(text)).collect::<Value>()}))
    }

    /// For a DaemonSet: merges into its pod template's spec.
    fn pod_spec(self, more: Value) -> Value {
        self.spec(json!({"template": {"spec": more}}))
    }

    /// For a DaemonSet: tolerates exactly these keys.
    fn tolerating(self, keys: &[&str]) -> Value {
        self.pod_spec(
            json!({"tolerations": keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Value>()}),
        )
    }

    fn tolerating_all(self) -> Value {
        self.pod_spec(json!({"tolerations": [{"operator": "Exists"}]}))
    }
}

impl Fixture for Value {
    fn merged(self, more: Value) -> Value {
        match (self, more) {
            (Self::Object(mut fields), Self::Object(more)) => {
                for (key, value) in more {
                    let old = fields.remove(&key).unwrap_or_default();
                    fields.insert(key, old.merged(value));
                }
                Self::Object(fields)
            }
            (_, more) => more,
        }
    }
}
