//! A cluster as a list of objects, and each command's analysis of it.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use taintgate_base::{
    Cap, Key, Text, Time,
    yaml::{self, Booleans, Limits},
};
use taintgate_cluster::watch::Slim;
use taintgate_core::{
    decide::Obstacles,
    engine::{Engine, Input},
    facts::{
        Node, Slice,
        index::{Event, Feed, Object},
        overrides::Override,
    },
    rules::{Rules, Settings},
};
use taintgate_gate_client::slim;

use super::*;
use crate::{
    analyse::{
        self, Findings, Manifest, Snapshot, Step, Surroundings, Workloads,
        check::operator::Lease,
        init::{Agents, Init},
        plan::{Before, Plan},
    },
    render::{self, Page, Report},
    workload::{Id, Kind, Profile, wire},
};

pub const HOUR: u64 = 3600;
const START: Time = Time(1_800_000_000_000);

#[derive(Clone, Default)]
pub struct Cluster {
    /// Workloads, Services and policies.
    pub objects: Vec<Value>,
    pub nodes: Vec<Node>,
    /// By DaemonSet and node, why a pod is not ready. Any other is, wherever its DaemonSet can run.
    pub troubles: BTreeMap<(String, String), &'static str>,
    /// Each is registered wherever its DaemonSet is ready.
    pub drivers: Vec<(Key, Text)>,
    pub slices: Vec<Slice>,
    pub joins_with: BTreeMap<Text, bool>,
    pub overrides: Vec<Override>,
    elapsed: Duration,
}

/// A result as it is printed, both ways, and whether the command exits with 0.
pub struct Answer {
    pub screen: String,
    pub json: Value,
    pub is_clear: bool,
}

impl Answer {
    fn of(report: &impl Report, is_clear: bool) -> Self {
        Self { screen: anstream::adapter::strip_str(&Page::of(report)).to_string(), json: json!(report), is_clear }
    }
}

pub fn objects(text: &str) -> Vec<Value> {
    yaml::documents(text, Booleans::Yaml11).unwrap()
}

pub fn manifest(objects: &[Value]) -> Manifest {
    let mut manifest = Manifest::default();
    manifest.add(&objects.iter().map(|object| format!("{object}\n")).collect::<String>(), Limits::SMALL).unwrap();
    assert!(
        manifest.invalid.is_empty() && manifest.skipped.is_empty(),
        "{:?} {:?}",
        manifest.invalid,
        manifest.skipped
    );
    manifest
}

fn shrunk<W: Slim>(object: &Value) -> W::Fact {
    W::deserialize(object).unwrap().shrink()
}

impl Cluster {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        Self { objects: objects.into_iter().collect(), ..Self::default() }
    }

    pub fn now(&self) -> Time {
        START + self.elapsed
    }

    /// A Ready Linux node, so many seconds old.
    pub fn join(&mut self, name: &str, age: u64, mut labels: Value) -> &mut Node {
        let created = Time(self.now().0 - 1000 * age as i64);
        for (key, value) in
            [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64"), ("kubernetes.io/hostname", name)]
        {
            labels[key] = json!(value);
        }
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": created});
        let metadata = json!({"name": name, "uid": name, "creationTimestamp": created, "labels": labels});
        self.nodes.push(shrunk::<slim::Node>(&json!({"metadata": metadata, "status": {"conditions": [ready]}})));
        self.nodes.last_mut().unwrap()
    }

    /// With so many old nodes, from `n0` on.
    pub fn with_nodes(mut self, count: usize) -> Self {
        (0..count).for_each(|at| _ = self.join(&format!("n{at}"), HOUR, json!({})));
        self
    }

    pub fn fail(&mut self, agent: &str, nodes: &[&str], trouble: &'static str) {
        self.troubles.extend(nodes.iter().map(|node| ((agent.to_owned(), (*node).to_owned()), trouble)));
    }

    pub fn profiles(&self) -> Vec<Profile> {
        let kinds = [Kind::DaemonSet, Kind::Deployment, Kind::StatefulSet];
        let profile = |object: &Value| {
            let kind = kinds.into_iter().find(|kind| object["kind"] == format!("{kind:?}"))?;
            let mut object = object.clone();
            crate::read::manifest::strict::drop_nulls(&mut object);
            Some(wire::Workload::deserialize(&object).unwrap().profile(kind))
        };
        self.objects.iter().filter_map(profile).collect()
    }

    fn pods(&self) -> Vec<(Key, &Node, Option<&'static str>)> {
        let mut pods = Vec::new();
        for Profile { id, placement, .. } in self.profiles().iter().filter(|profile| profile.id.is_daemon_set()) {
            let rules = Rules::default();
            let runs = |node: &&Node| {
                let is_kept_out = node.taints.iter().any(|taint| placement.is_kept_out_by(taint))
                    && self.now().since(node.created).as_secs() < HOUR;
                placement.targets(node)
                    && Obstacles::of(&rules, node)
                        .against(placement)
                        .is_none_or(|taint| taint.key.starts_with("taintgate.dev/"))
                    && !is_kept_out
            };
            let trouble = |node: &Node| self.troubles.get(&(id.key.name.to_string(), node.name.to_string())).copied();
            pods.extend(self.nodes.iter().filter(runs).map(|node| (id.key.clone(), node, trouble(node))));
        }
        pods
    }

    fn list(&self, feed: &Feed) -> Vec<Event> {
        let objects: Vec<(Key, Object)> = match feed {
            Feed::Nodes => {
                self.nodes.iter().map(|node| (node.name.clone().into(), Object::Node(node.clone().into()))).collect()
            }
            Feed::CsiNodes => {
                let pods = self.pods();
                let of_node = |node: &Node| {
                    let is_ready = |key: &Key| {
                        pods.iter().any(|(own, on, trouble)| own == key && on.name == node.name && trouble.is_none())
                    };
                    let drivers =
                        self.drivers.iter().filter(|(key, _)| is_ready(key)).map(|(_, name)| json!({"name": name}));
                    let csi = json!({"metadata": {"name": node.name}, "spec": {"drivers": Value::from_iter(drivers)}});
                    (node.name.clone().into(), Object::CsiNode(shrunk::<slim::CsiNode>(&csi)))
                };
                self.nodes.iter().map(of_node).collect()
            }
            Feed::Pods { namespace, .. } => {
                let pod = |(owner, node, trouble): (Key, &Node, Option<&str>)| {
                    let key = Key::new(namespace, &format!("{}-{}", owner.name, node.name));
                    let ready = json!({"type": "Ready", "status": if trouble.is_some() { "False" } else { "True" }, "reason": trouble.unwrap_or_default(), "lastTransitionTime": node.created});
                    let owners = json!([{"kind": "DaemonSet", "name": owner.name, "controller": true}]);
                    let pod = json!({"metadata": {"name": key.name, "ownerReferences": owners}, "spec": {"nodeName": node.name}, "status": {"phase": "Running", "conditions": [ready]}});
                    (key, Object::Pod(shrunk::<slim::Pod>(&pod)))
                };
                self.pods().into_iter().filter(|(owner, ..)| owner.namespace == *namespace).map(pod).collect()
            }
            Feed::Slices(driver) => {
                let slices =
                    self.slices.iter().filter(|slice| driver.as_ref().is_none_or(|driver| slice.driver == *driver));
                slices.map(|slice| (Key::new(&slice.driver, &slice.node), Object::Slice(slice.clone()))).collect()
            }
            _ => Vec::new(),
        };
        [Event::Listing]
            .into_iter()
            .chain(objects.into_iter().map(|(key, object)| Event::Put(key, object)))
            .chain([Event::Listed])
            .collect()
    }

    /// Lists whatever the engine has come to need.
    fn complete(&self, engine: &mut Engine) {
        let missing: Vec<Feed> =
            engine.index().feeds().filter(|feed| !engine.index().is_current(feed)).cloned().collect();
        for feed in missing {
            self.list(&feed)
                .into_iter()
                .for_each(|event| engine.handle(Input::Watched(feed.clone(), event), self.now()));
        }
        while !engine.catch_up(self.now()) {}
    }

    pub fn read(&self) -> (Engine, Surroundings) {
        let (mut engine, mut stored) = (Engine::new(Settings::default()), manifest(&self.objects));
        // It stands for a leader that has long seen the nodes report.
        engine.handle(Input::Leading(true), taintgate_base::Time::default());
        let overrides = self.overrides.iter().map(|one| Event::Put(one.name.clone().into(), one.clone()));
        for event in [Event::Listing].into_iter().chain(overrides).chain([Event::Listed]) {
            engine.handle(Input::Override(event), self.now());
        }
        self.complete(&mut engine);
        let workloads = Workloads::new(self.profiles(), stored.services.drain(..));
        stored.put(&mut engine, |_| false, Time(START.0 - 2000 * HOUR as i64));
        self.complete(&mut engine);
        (engine, Surroundings { workloads, joins_with: self.joins_with.clone(), ..Surroundings::default() })
    }

    /// Lets an operator run for so many seconds, and keeps what it writes.
    pub fn run(&mut self, seconds: u64) {
        let (mut engine, _) = self.read();
        engine.rehearse(self.now());
        self.elapsed += Duration::from_secs(seconds);
        engine.rehearse(self.now());
        self.nodes.iter_mut().for_each(|node| *node = engine.index().node(&node.name).unwrap().node.clone());
    }

    pub fn ask<T>(&self, question: impl for<'a> FnOnce(&'a Snapshot<'a>) -> T) -> T {
        let (engine, around) = self.read();
        question(&Snapshot::new(&engine, &around, self.now()))
    }

    pub fn why(&self, policy: Option<&str>) -> Answer {
        let policy = policy.map(Text::from);
        self.ask(|snapshot| {
            let why = analyse::why::Why::of(snapshot, &Lease::Absent, policy.as_ref());
            let is_clear = why.is_clear();
            Answer::of(&render::why::Why::new(snapshot, why, policy.as_ref()), is_clear)
        })
    }

    pub fn why_node(&self, name: &str) -> Answer {
        self.ask(|snapshot| {
            let why = render::why::node::Why::new(
                snapshot,
                snapshot.decision(&name.into()).unwrap(),
                &[].into(),
                None,
                Vec::new(),
            );
            Answer::of(&why, !why.held && !why.is_unenforced)
        })
    }

    pub fn why_pod(&self, spec: Value) -> Answer {
        let fit =
            self.ask(|snapshot| analyse::why::pod::fit(snapshot, &slim::PodSpec::deserialize(spec).unwrap().into()));
        let is_clear = fit.gates.is_empty();
        Answer::of(&render::why::pod::Why { pod: "shop/web".into(), node: None, scheduler: None, fit }, is_clear)
    }

    pub fn check(&self) -> Answer {
        let findings = self.ask(|snapshot| analyse::check::of_gates(snapshot, &analyse::kept_out::find(snapshot)));
        let is_clear = findings.is_empty();
        Answer::of(&Findings { findings, skipped: Vec::new() }, is_clear)
    }

    /// With `--strict`.
    pub fn plan(&self, file: &[Value], max_tainted: Option<Cap>) -> Answer {
        let (mut engine, mut around) = self.read();
        let before = Before::of(&engine, self.now());
        around.in_file = manifest(file).put(&mut engine, |_| true, self.now());
        self.complete(&mut engine);
        let changes = before.play(&mut engine, &around.in_file, self.now());
        let plan = Plan::of(&Snapshot::new(&engine, &around, self.now()), changes, max_tainted);
        Answer::of(&plan, plan.passes(true))
    }

    pub fn init(&self) -> (Init, String) {
        let init = self.ask(|snapshot| {
            let mut agents =
                Agents { drivers: self.drivers.iter().map(|(_, name)| name.clone()).collect(), ..Agents::default() };
            let feeds = analyse::init::namespaces(&snapshot.around.workloads)
                .into_iter()
                .map(|name| Feed::daemon_set_pods(&name));
            agents.index.follow(feeds.chain([Feed::CsiNodes, Feed::Slices(None)]).collect());
            for feed in agents.index.feeds().cloned().collect::<Vec<_>>() {
                self.list(&feed).into_iter().for_each(|event| drop(agents.index.apply(&feed, event, self.now())));
            }
            Init::of(snapshot, &agents)
        });
        let file = init.file().yaml().unwrap();
        (init, file)
    }

    pub fn apply(&mut self, file: impl IntoIterator<Item = Value>) {
        for object in file {
            let identity =
                |object: &Value| json!([object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]]);
            self.objects.retain(|other| identity(other) != identity(&object));
            self.objects.push(object);
        }
    }

    /// Does what a fix's commands would.
    pub fn follow(&mut self, steps: &[Step]) {
        for step in steps {
            let Step::Tolerate { workload: Id { kind, key }, taints, .. } = step else {
                panic!("the step is no toleration")
            };
            let is_it = |object: &&mut Value| {
                object["kind"] == format!("{kind:?}")
                    && Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"])) == *key
            };
            let list = &mut self.objects.iter_mut().find(is_it).unwrap()["spec"]["template"]["spec"]["tolerations"];
            *list = items(list).iter().cloned().chain(taints.iter().map(|taint| taint.toleration())).collect();
        }
    }
}
