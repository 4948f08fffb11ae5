//! An engine and its cluster, moved on by the second.

use serde_json::{Value, json};
use taintgate_base::{Key, Time, taint::Taint};
use taintgate_core::{
    decide::{Decision, Patch, Verdict},
    engine::{Change, Engine, Input},
    facts::{
        Node, StoredPolicy,
        index::{Feed, Object},
    },
    rules::Settings,
};

use crate::model::{self, Cluster, seconds};

pub const T: &str = "taintgate.dev/gate";

pub struct Scene {
    pub cluster: Cluster,
    pub engine: Engine,
}

impl Scene {
    /// The policy `gate` over the DaemonSet `agent`, and nodes that it has released long ago.
    pub fn new(mut spec: Value, nodes: &[&str]) -> Self {
        spec["daemonSets"] = json!([{"namespace": "ns", "name": "agent"}]);
        let mut cluster = Cluster::default();
        cluster.put(Object::DaemonSet(model::daemon_set("agent", &[""]).into()));
        cluster.put(Object::Policy(model::policy("gate", prompt(spec)).into()));
        for name in nodes {
            cluster.put(Object::Node(model::node(name, seconds(-900)).into()));
            cluster.put(Object::Pod(model::pod("agent", name, Some(seconds(-800)))));
        }
        let mut scene = Self { engine: cluster.fresh_engine(seconds(-1)), cluster };
        scene.cluster.run(&mut scene.engine, seconds(-1));
        scene
    }

    pub fn put(&mut self, object: Object, now: Time) {
        let (feed, event) = self.cluster.put(object);
        self.engine.handle(Input::Watched(feed.clone(), event), now);
        self.cluster.sync(&mut self.engine, now);
    }

    pub fn edit(&mut self, name: &str, now: Time, change: impl Fn(&mut Node)) {
        let mut node = self.cluster.node(name).unwrap();
        change(&mut node);
        self.put(Object::Node(node.into()), now);
    }

    pub fn pod(&mut self, node: &str, ready: bool, second: i64) {
        self.put(Object::Pod(model::pod("agent", node, ready.then_some(seconds(second)))), seconds(second));
    }

    pub fn taints(&mut self, name: &str, second: i64) -> Vec<String> {
        self.cluster.run(&mut self.engine, seconds(second));
        self.cluster.node(name).unwrap().taints.iter().map(|taint| taint.key.to_string()).collect()
    }

    /// Runs as Nidhogg, with the prefix `nid.example.com` and the DaemonSet `agent`.
    pub fn of_nidhogg() -> Self {
        let config = "taintNamePrefix: nid.example.com\ndaemonsets: [{namespace: ns, name: agent}]";
        let nidhogg = Some(taintgate_core::rules::nidhogg::Config::read(config).unwrap().0);
        let mut scene =
            Self { cluster: Cluster::default(), engine: Engine::new(Settings { nidhogg, ..Settings::default() }) };
        scene.engine.handle(Input::Leading(true), seconds(0));
        scene.daemon_set("agent", &[""]);
        scene
    }

    /// Creates or replaces a policy that waits for these DaemonSets. All but `gate` are younger than it.
    pub fn policy(&mut self, name: &str, agents: &[&str], mut spec: Value, second: i64) {
        spec["daemonSets"] = agents.iter().map(|name| json!({"namespace": "ns", "name": name})).collect();
        let created = seconds(if name == "gate" { -3600 } else { -3000 });
        self.put(Object::Policy(StoredPolicy { created, ..model::policy(name, prompt(spec)) }.into()), seconds(second));
    }

    /// The same for a policy that an invalid `releaseDelay` freezes.
    pub fn frozen_policy(&mut self, name: &str, mut spec: Value, second: i64) {
        spec["releaseDelay"] = json!("soon");
        self.policy(name, &["agent"], spec, second);
    }

    pub fn delete_policy(&mut self, name: &str, second: i64) {
        let (feed, event) = self.cluster.delete(Feed::Policies, Key::new("", name));
        self.engine.handle(Input::Watched(feed.clone(), event), seconds(second));
        self.cluster.sync(&mut self.engine, seconds(second));
    }

    pub fn daemon_set(&mut self, name: &str, tolerated: &[&str]) {
        self.put(Object::DaemonSet(model::daemon_set(name, tolerated).into()), seconds(0));
    }

    /// The node n1 joins with these taints.
    pub fn join(&mut self, taints: &[&str]) {
        let node = Node { taints: taints.iter().copied().map(taint).collect(), ..model::node("n1", seconds(0)) };
        self.put(Object::Node(node.into()), seconds(0));
    }

    pub fn label(&mut self, labels: &[(&str, &str)], second: i64) {
        let labels = || labels.iter().copied().collect();
        self.edit("n1", seconds(second), |node| node.labels = labels());
    }

    pub fn restart(&mut self, second: i64) {
        self.engine = self.cluster.fresh_engine(seconds(second));
    }

    /// A new leader that has listed the nodes and nothing else. The next `put` lists the rest.
    pub fn start_with_nodes_alone(&mut self, second: i64) {
        self.engine = Engine::new(Settings::default());
        self.engine.handle(Input::Leading(true), seconds(0));
        for event in self.cluster.list(&Feed::Nodes) {
            self.engine.handle(Input::Watched(Feed::Nodes, event), seconds(second));
        }
    }

    pub fn reboot(&mut self, second: i64) {
        self.edit("n1", seconds(second), |node| node.boot_id = format!("boot-{second}").into());
    }

    pub fn delete_pod(&mut self, second: i64) {
        let (feed, event) = self.cluster.delete(model::pods(), Key::new("ns", "agent-n1"));
        self.engine.handle(Input::Watched(feed.clone(), event), seconds(second));
    }

    pub fn n1(&self) -> Node {
        self.cluster.node("n1").unwrap()
    }

    pub fn decision(&self, second: i64) -> Decision<'_> {
        self.engine.decision(&"n1".into(), seconds(second)).unwrap()
    }

    /// A policy's verdict on n1, once every write is made.
    pub fn verdict(&mut self, policy: &str, second: i64) -> Verdict<'_> {
        self.taints("n1", second);
        self.decision(second).verdicts.into_iter().find(|verdict| verdict.gate.name == policy).expect("a verdict")
    }

    /// Makes the writes that are due, and gives those that are not to a status.
    pub fn patches(&mut self, second: i64) -> Vec<Patch> {
        let writes = self.cluster.run(&mut self.engine, seconds(second)).into_iter();
        writes
            .filter_map(|(_, write)| if let Change::Node(patch) = write.change { Some(patch) } else { None })
            .collect()
    }
}

/// The spec with limits on tainting running nodes that seldom get in a test's way, unless it has its own. A `retaint`
/// of null asks for the defaults.
fn prompt(mut spec: Value) -> Value {
    if spec.get("retaint") == Some(&Value::Null) {
        spec["retaint"] = json!({});
    } else if spec["taint"]["effect"] != "NoExecute" {
        for (field, value) in [("after", "0s"), ("max", "50%")] {
            spec["retaint"][field] = spec["retaint"].get(field).cloned().unwrap_or(json!(value));
        }
    }
    spec
}

/// Reads `KEY[=VALUE][:EFFECT]`, with any key.
pub fn taint(text: &str) -> Taint {
    let (key, rest) = text.split_at(text.find(['=', ':']).unwrap_or(text.len()));
    Taint { key: key.into(), ..format!("key{rest}").parse().unwrap() }
}

pub fn shown<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub const BYPASSED: &[(&str, &str)] = &[(taintgate_api::keys::BYPASS, "true")];
pub const IN_POOL: &[(&str, &str)] = &[("pool", "a")];

/// A spec with these fields that selects [`IN_POOL`].
pub fn for_pool(mut spec: Value) -> Value {
    spec["nodeSelector"] = json!({"matchLabels": {"pool": "a"}});
    spec
}

/// Mode `Always` takes no empty selector.
pub fn any_node() -> Value {
    json!({"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]})
}
