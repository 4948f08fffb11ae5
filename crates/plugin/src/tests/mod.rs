//! The analysis, on clusters that are only data.

mod accelerators;
mod check;
mod cluster;
mod files;
mod guesses;
mod init;
mod replacement;
mod why;

use serde_json::{Value, json};

use self::cluster::{Cluster, objects};

const T: &str = "taintgate.dev/gate";
const NONE: [&str; 0] = [];

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |items| items)
}

/// `pod` is its pod spec, with `writes` for the host's paths and `container` for its one container.
fn workload(kind: &str, key: &str, mut pod: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("kube-system", key));
    let paths = pod["writes"].take();
    pod["volumes"] = items(&paths).iter().map(|path| json!({"name": path, "hostPath": {"path": path}})).collect();
    pod["containers"] = json!([pod["container"].take().as_object().cloned().unwrap_or_default()]);
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name},
        "spec": {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}})
}

/// It tolerates everything.
fn agent(name: &str, mut pod: Value) -> Value {
    pod["tolerations"] = json!([{"operator": "Exists"}]);
    workload("DaemonSet", name, pod)
}

fn cni(name: &str) -> Value {
    agent(name, json!({"hostNetwork": true, "writes": ["/etc/cni/net.d"], "container": {"readinessProbe": {}}}))
}

fn policy(name: &str, agents: &[&str], mut spec: Value) -> Value {
    spec["daemonSets"] = agents.iter().map(|name| json!({"namespace": "kube-system", "name": name})).collect();
    json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintPolicy", "metadata": {"name": name}, "spec": spec})
}

/// Each as its reason and object.
fn findings(result: &Value) -> Vec<String> {
    items(&result["findings"])
        .iter()
        .map(|found| format!("{} {}", text(&found["reason"]), text(&found["object"])))
        .collect()
}

/// Whatever the line breaks. Only a command or YAML may be wider than the terminal.
#[track_caller]
fn assert_says(screen: &str, parts: &[&str]) {
    let flat = screen.replace("\n#", " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = flat.as_str();
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or out of order in:\n{screen}")).1;
    }
    let is_pasted =
        |line: &str| ["kubectl ", "- {"].iter().any(|start| line.trim_start_matches([' ', '#']).starts_with(start));
    assert!(screen.lines().all(|line| line.len() <= 80 || is_pasted(line)), "{screen}");
}
