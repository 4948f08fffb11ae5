//! `--decide`: what one decision costs with 4, 40 and 128 policies, in this process and with no server.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use serde_json::json;
use taintgate_base::{Key, Text, Time, taint::Toleration};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{
        DaemonSet, Node, StoredPolicy,
        index::{Event, Feed, Object},
        placement::Placement,
        pod::Pod,
    },
    rules::Settings,
};

use super::{
    objects::{AGENTS, agent_name},
    report::{Report, percentile},
};

const NOW: Time = Time(1_700_000_000_000);
const NAMESPACE: &str = "kube-system";

pub fn measure(report: &mut Report) {
    let node = Text::from("node");
    let engines = [4, 40, 128].map(|policies| (policies, holding(&node, policies)));
    let mut times = [const { Vec::new() }; 3];
    // In turns, so that whatever else the machine does slows each alike.
    for _ in 0..200 {
        for ((policies, engine), times) in engines.iter().zip(&mut times) {
            let (count, start) = (2560 / *policies as u32, Instant::now());
            (0..count).for_each(|_| drop(black_box(engine.decision(&node, NOW))));
            times.push(start.elapsed() / count);
        }
    }
    let medians: [Duration; 3] = times.map(|times| percentile(&times, 50));
    for ((policies, _), time) in engines.iter().zip(medians) {
        report.number(&format!("One decision with {policies} policies"), time.as_secs_f64() * 1e6, "µs");
    }
    report.number("128 policies to 4", medians[2].div_duration_f64(medians[0]), "times");
}

/// An engine with one node, which every policy holds because its agent's pod is not ready.
fn holding(node: &Text, policies: usize) -> Engine {
    let mut engine = Engine::new(Settings::default());
    engine.handle(Input::Leading(true), NOW);
    loop {
        while !engine.catch_up(NOW) {}
        let Some(feed) = engine.index().feeds().find(|feed| !engine.index().is_current(feed)).cloned() else { break };
        let objects = objects(&feed, node, policies).into_iter().map(|(key, object)| Event::Put(key, object));
        for event in [Event::Listing].into_iter().chain(objects).chain([Event::Listed]) {
            engine.handle(Input::Watched(feed.clone(), event), NOW);
        }
    }
    engine.rehearse(NOW);
    assert_eq!(engine.index().node(node).expect("the node").node.taints.len(), policies);
    engine
}

fn objects(feed: &Feed, node: &Text, policies: usize) -> Vec<(Key, Object)> {
    let agents = (0..AGENTS).map(|agent| Key::new(NAMESPACE, &agent_name(agent)));
    let daemon_set = |key: Key| {
        let tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }];
        let placement = Placement { tolerations, ..Placement::default() };
        (key.clone(), Object::DaemonSet(DaemonSet { key, placement, ..DaemonSet::default() }.into()))
    };
    let pod = |key: Key| {
        let (name, node, daemon_set) = (key.name.clone(), Some(node.clone()), Some(key.name.clone()));
        (key, Object::Pod(Pod { name, node, daemon_set, ..Pod::default() }))
    };
    let policy = |number: usize| {
        let spec = json!({"daemonSets": [{"namespace": NAMESPACE, "name": agent_name(number % AGENTS)}]});
        let (name, spec) = (format!("gate-{number}"), serde_json::from_value(spec).expect("a spec"));
        (Key::new("", &name), Object::Policy(StoredPolicy::unsaved(&name, spec, NOW).into()))
    };
    match feed {
        Feed::Nodes => {
            let stored = Node { name: node.clone(), version: "1".to_owned(), created: NOW, ..Node::default() };
            vec![(Key::new("", node), Object::Node(stored.into()))]
        }
        Feed::DaemonSets => agents.map(daemon_set).collect(),
        Feed::Pods { .. } => agents.map(pod).collect(),
        Feed::Policies => (0..policies).map(policy).collect(),
        Feed::Namespaces | Feed::RuntimeClasses | Feed::CsiNodes | Feed::Slices(_) | Feed::JobPods(_) => Vec::new(),
    }
}
