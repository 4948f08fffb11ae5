//! The replayed fleet. Each object is a few fields and a template, so that 100,000 nodes cost little to hold or to send.

use std::time::Instant;

use serde_json::{Map, Value, json};
use taintgate_testbed::{
    fixtures::{Fixture, daemon_set, policy, timestamp, timestamp_in},
    kubelet::pod_status,
};

use crate::bench::objects::{self, AGENTS, agent_name, node_name};

/// In seconds: old enough to have joined before the operator started, and young enough to be held at once.
const AGE: i64 = 125;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nodes,
    Pods,
    Policies,
    DaemonSets,
    /// Any collection that is empty.
    Other,
}

/// Text in which each `@` and the letter after it stand for a field.
struct Template(Vec<String>);

impl Template {
    fn of(mut object: Value, edit: impl FnOnce(String) -> String) -> Self {
        /// What the API server adds to each object, and a client has to read past.
        fn fields(value: &Value) -> Value {
            value.as_object().into_iter().flatten().map(|(key, value)| (format!("f:{key}"), fields(value))).collect()
        }
        object["metadata"]["managedFields"] =
            json!([{"manager": "kubelet", "operation": "Update", "fieldsV1": fields(&object)}]);
        let metadata = json!({"metadata": {"uid": "@x-0000-4000-8000-000000000000", "resourceVersion": "@v", "creationTimestamp": timestamp_in(-AGE)}});
        let text = object.merged(metadata).to_string().replace("@sha256", ":sha256").replace(&node_name(0), "@n");
        Self(edit(text).split('@').map(str::to_owned).collect())
    }

    fn write(&self, out: &mut String, fields: &[(u8, &str)]) {
        out.push_str(&self.0[0]);
        for part in &self.0[1..] {
            out.push_str(fields.iter().find(|(letter, _)| *letter == part.as_bytes()[0]).expect("a field").1);
            out.push_str(&part[1..]);
        }
    }
}

struct Node {
    version: u64,
    heartbeat: String,
    taints: String,
    taint_count: usize,
    annotations: Map<String, Value>,
    written: Instant,
}

pub struct Store {
    pub version: u64,
    nodes: Vec<Node>,
    /// Each one's version, and whether it is Ready. A node's pods are next to each other.
    pods: Vec<(u64, bool)>,
    policies: Vec<Value>,
    /// For each kind, the version of every change and its object.
    pub changes: [Vec<(u64, usize)>; 5],
    /// The taints of all nodes.
    pub taints: usize,
    node: Template,
    pod: [Template; 2],
}

impl Store {
    pub fn new(size: usize, policies: usize) -> Self {
        let mut node = objects::node(0).merged(json!({"spec": {"taints": "@t"}})).annotated("~", "@a");
        node["status"]["conditions"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|condition| condition["lastHeartbeatTime"] = json!("@h"));
        let node = Template::of(node, |text| {
            text.replace(r#""@t""#, "@t").replace(r#","~":"@a""#, "@a").replace("\"00000000-", "\"@x-")
        });
        let pod = [Some("ContainerCreating"), None].map(|failure| {
            let pod = objects::agent_pod(0, &json!("1"), 0).merged(json!({"metadata": {"name": "@d-@x"}}));
            let status = pod_status(&pod, failure);
            Template::of(pod.merged(json!({"status": status})), |text| text.replace(&agent_name(0), "@d"))
        });
        let gate = |number| stored(policy(&format!("gate-{number}"), &[&agent_name(number % AGENTS)]), number);
        let new = |_| Node {
            version: 1,
            heartbeat: timestamp(),
            taints: "[]".to_owned(),
            taint_count: 0,
            annotations: Map::new(),
            written: Instant::now(),
        };
        Self {
            version: 1,
            nodes: (0..size).map(new).collect(),
            pods: vec![(1, false); size * AGENTS],
            policies: (0..policies).map(gate).collect(),
            changes: Default::default(),
            taints: 0,
            node,
            pod,
        }
    }

    pub fn count(&self, kind: Kind) -> usize {
        [self.nodes.len(), self.pods.len(), self.policies.len(), AGENTS, 0][kind as usize]
    }

    /// Appends an object's JSON.
    pub fn write(&self, kind: Kind, at: usize, out: &mut String) {
        let id = format!("{at:08x}");
        match kind {
            Kind::Nodes => {
                let Node { version, heartbeat, taints, annotations, .. } = &self.nodes[at];
                let more: String = annotations.iter().map(|(key, value)| format!(",{key:?}:{value}")).collect();
                let (version, name) = (version.to_string(), node_name(at));
                self.node.write(
                    out,
                    &[(b'x', &id), (b'v', &version), (b'n', &name), (b'h', heartbeat), (b't', taints), (b'a', &more)],
                );
            }
            Kind::Pods => {
                let ((version, is_ready), node, agent) =
                    (self.pods[at], node_name(at / AGENTS), agent_name(at % AGENTS));
                self.pod[usize::from(is_ready)]
                    .write(out, &[(b'x', &id), (b'v', &version.to_string()), (b'n', &node), (b'd', &agent)]);
            }
            Kind::Policies => out.push_str(&self.policies[at].to_string()),
            Kind::DaemonSets => out.push_str(&stored(daemon_set(&agent_name(at)).tolerating_all(), at).to_string()),
            Kind::Other => {}
        }
    }

    fn change(&mut self, kind: Kind, at: usize) -> u64 {
        self.version += 1;
        self.changes[kind as usize].push((self.version, at));
        self.version
    }

    pub fn beat(&mut self, node: usize) {
        (self.nodes[node].version, self.nodes[node].heartbeat) = (self.change(Kind::Nodes, node), timestamp());
    }

    pub fn make_ready(&mut self, pod: usize) {
        self.pods[pod] = (self.change(Kind::Pods, pod), true);
    }

    /// How many taints it has, and when it was last written.
    pub fn node(&self, at: usize) -> (usize, Instant) {
        (self.nodes[at].taint_count, self.nodes[at].written)
    }

    /// Applies the operator's merge patch, unless it names another version.
    pub fn patch_node(&mut self, at: usize, patch: &Value) -> bool {
        if patch["metadata"]["resourceVersion"] != *self.nodes[at].version.to_string() {
            return false;
        }
        let version = self.change(Kind::Nodes, at);
        let node = &mut self.nodes[at];
        (node.version, node.written) = (version, Instant::now());
        if let Some(taints) = patch["spec"]["taints"].as_array() {
            self.taints = self.taints + taints.len() - node.taint_count;
            (node.taints, node.taint_count) = (json!(taints).to_string(), taints.len());
        }
        node.annotations.extend(patch["metadata"]["annotations"].as_object().cloned().unwrap_or_default());
        node.annotations.retain(|_, value| !value.is_null());
        true
    }

    pub fn set_status(&mut self, policy: usize, status: Value) {
        self.policies[policy]["metadata"]["resourceVersion"] = json!(self.change(Kind::Policies, policy).to_string());
        self.policies[policy]["status"] = status;
    }
}

fn stored(object: Value, number: usize) -> Value {
    let metadata = json!({"uid": number.to_string(), "resourceVersion": "1", "generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"});
    object.merged(json!({"metadata": metadata}))
}
