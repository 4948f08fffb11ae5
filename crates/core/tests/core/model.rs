//! A cluster in memory, and the ways in which an engine can learn of it.

use std::collections::BTreeMap;

use serde_json::Value;
use taintgate_base::{Key, Time, taint::Toleration};
use taintgate_core::{
    engine::{Engine, Input, Write},
    facts::{
        Condition, DaemonSet, Node, StoredPolicy,
        index::{Event, Feed, Object},
        placement::Placement,
        pod::{Pod, PodState},
    },
    rules::Settings,
};

use super::driver::Driver;

pub const START: Time = Time(1_700_000_000_000);

pub fn seconds(count: i64) -> Time {
    Time(START.0 + count * 1000)
}

pub fn node(name: &str, created: Time) -> Node {
    let ready =
        Condition { kind: "Ready".into(), status: "True".parse().unwrap(), since: created, ..Condition::default() };
    Node {
        name: name.into(),
        uid: format!("{name}-{}", created.0).into(),
        created,
        boot_id: "first".into(),
        conditions: vec![ready],
        ..Node::default()
    }
}

/// A DaemonSet in the namespace `ns` that tolerates these keys. The empty key stands for all.
pub fn daemon_set(name: &str, tolerated: &[&str]) -> DaemonSet {
    let toleration = |key: &&str| Toleration { key: (*key).into(), operator: "Exists".into(), ..Toleration::default() };
    let placement = Placement { tolerations: tolerated.iter().map(toleration).collect(), ..Placement::default() };
    DaemonSet { key: Key::new("ns", name), placement, ..DaemonSet::default() }
}

/// The pod of a DaemonSet on a node, Ready since a time or not ready.
pub fn pod(daemon_set: &str, node: &str, ready: Option<Time>) -> Pod {
    let state = ready.map_or_else(PodState::default, |since| PodState::Ready { since, started: since });
    Pod {
        name: format!("{daemon_set}-{node}").into(),
        node: Some(node.into()),
        daemon_set: Some(daemon_set.into()),
        state,
        ..Pod::default()
    }
}

pub fn policy(name: &str, spec: Value) -> StoredPolicy {
    StoredPolicy::unsaved(name, serde_json::from_value(spec).unwrap(), seconds(-3600))
}

pub fn pods() -> Feed {
    Feed::daemon_set_pods(&"ns".into())
}

/// What the API server holds.
#[derive(Clone, Default)]
pub struct Cluster {
    objects: BTreeMap<(Feed, Key), Object>,
    version: u64,
}

impl Cluster {
    /// Stores an object, and returns the event that a watch would give.
    pub fn put(&mut self, mut object: Object) -> (Feed, Event) {
        self.version += 1000;
        let (feed, key) = match &mut object {
            Object::Node(node) => {
                node.version = self.version.to_string();
                (Feed::Nodes, Key::new("", &node.name))
            }
            Object::Policy(policy) => (Feed::Policies, Key::new("", &policy.name)),
            Object::DaemonSet(daemon_set) => (Feed::DaemonSets, daemon_set.key.clone()),
            Object::Pod(pod) => (pods(), Key::new("ns", &pod.name)),
            Object::Namespace(namespace) => (Feed::Namespaces, Key::new("", &namespace.name)),
            Object::CsiNode(csi_node) => (Feed::CsiNodes, Key::new("", &csi_node.name)),
            Object::Slice(slice) => (Feed::Slices(Some(slice.driver.clone())), Key::new("", &slice.pool)),
            other => unreachable!("{other:?} is not modelled"),
        };
        self.objects.insert((feed.clone(), key.clone()), object.clone());
        (feed, Event::Put(key, object))
    }

    pub fn delete(&mut self, feed: Feed, key: Key) -> (Feed, Event) {
        self.objects.remove(&(feed.clone(), key.clone()));
        (feed, Event::Delete(key))
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.nodes().find(|node| node.name == name).cloned()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects.values().filter_map(|object| if let Object::Node(node) = object { Some(&**node) } else { None })
    }

    /// A whole list of a feed.
    pub fn list(&self, feed: &Feed) -> Vec<Event> {
        let own = self
            .objects
            .iter()
            .filter(|((of, _), _)| of == feed)
            .map(|((_, key), object)| Event::Put(key.clone(), object.clone()));
        [Event::Listing].into_iter().chain(own).chain([Event::Listed]).collect()
    }

    /// Lists every feed that the engine follows and that is not current.
    pub fn sync(&self, engine: &mut Engine, now: Time) {
        loop {
            while !engine.catch_up(now) {}
            let Some(feed) = engine.index().feeds().find(|feed| !engine.index().is_current(feed)).cloned() else {
                return;
            };
            self.list(&feed).into_iter().for_each(|event| engine.handle(Input::Watched(feed.clone(), event), now));
        }
    }

    /// An operator that has just started, leads, and has listed everything.
    pub fn fresh_engine(&self, now: Time) -> Engine {
        let mut engine = Engine::new(Settings::default());
        engine.handle(Input::Leading(true), seconds(0));
        self.sync(&mut engine, now);
        engine
    }

    /// Makes the engine's writes, each against the version it names, and returns them with the node before.
    pub fn run(&mut self, engine: &mut Engine, now: Time) -> Vec<(Node, Write)> {
        use taintgate_core::engine::Answer;

        let mut made = Vec::new();
        for _ in 0..1000 {
            while !engine.catch_up(now) {}
            let Some(write) = engine.next_write(now) else { return made };
            let answer = match self.node(&write.node) {
                Some(node) if node.version == write.version => {
                    self.put(Object::Node(write.change.applied_to(&node).into()));
                    made.push((node, write.clone()));
                    Answer::Written(self.node(&write.node).unwrap().into())
                }
                other => Answer::Conflict(other.map(Box::new)),
            };
            engine.handle(Input::NodeWritten(write, answer), now);
        }
        panic!("the engine never stops writing: {:#?}", made.last());
    }
}
