//! The product under test: a leader and a standby that learn of the world through an API server in memory.

use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_base::{
    Key, Time,
    selector::{Labels, Selector},
    taint::Taint,
};
use taintgate_core::{
    decide::{admit, early},
    engine::{Answer, Change, Engine, Input, Write},
    facts::{
        Condition, CsiNode, Namespace, Node, Slice, StoredPolicy,
        index::{Event, Feed, Object},
        overrides::Override,
        pod::{Pod, WorkloadPod},
    },
};

use super::{
    acts::Act,
    driver::Driver,
    history::Taints,
    model::{self, Cluster, seconds},
    world::{self, AGENTS, CONDITIONS, Max, NODES, OVERRIDES, PODS, POLICIES, TIMEOUT, World},
};

const NODE: [&str; NODES] = ["n0", "n1", "n2"];
/// Each pod's label `app`, which is also the name of its DaemonSet if it has one.
const APP: [&str; PODS] = ["d0", "d1", "static"];
const CONDITION: [&str; CONDITIONS] = ["Healthy", "Tuned"];
const POLICY: [&str; POLICIES] = ["p0", "p1"];
const OVERRIDE: [&str; OVERRIDES] = ["o0", "o1"];
/// How often a kubelet writes a Node that has not changed, in seconds.
const HEARTBEAT: i64 = 300;
/// Each policy's `taint.key` and `retaint.key`.
const KEYS: [[&str; 2]; POLICIES] =
    [["readiness.k8s.io/p0", "readiness.k8s.io/p0-again"], ["readiness.k8s.io/p1", "readiness.k8s.io/p1-again"]];
const PARKED: &str = "example.com/parked";
const STARTING: &str = "agent.example.com/not-ready";
const DRIVER: &str = "csi.example.com";
const RESOURCE: &str = "example.com/gpu";

/// A bug, planted by falsifying what the operator reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misreading {
    PodsLookReady,
    PodsNeverReady,
    RebootsUnseen,
    UnreachableUnseen,
    NoCap,
    NoDelay,
    NoRetaintAfter,
    SandboxesLookOlder,
    RestartsUnseen,
    NoEarlyPods,
}

pub struct System {
    cluster: Cluster,
    leader: Engine,
    standby: Engine,
    misreading: Option<Misreading>,
    admits_updates: bool,
}

impl System {
    pub fn new(world: &World, misreading: Option<Misreading>, admits_updates: bool) -> Self {
        let mut system =
            Self { cluster: Cluster::default(), leader: idle(), standby: idle(), misreading, admits_updates };
        let namespace = Namespace { name: "ns".into(), allows_annotations: true, ..Namespace::default() };
        system.cluster.put(Object::Namespace(namespace));
        // With it, a pool's taint that has no policy still counts as passing, whatever the gates keep out.
        let remover = model::daemon_set("remover", &[&[""], KEYS.as_flattened()].concat());
        system.cluster.put(Object::DaemonSet(remover.into()));
        for act in (0..AGENTS).map(Act::Agent).chain((0..POLICIES).map(Act::Policy)) {
            system.play(world, act);
        }
        list_overrides(world, &mut system.leader);
        sync(&system.cluster, &mut system.leader, seconds(0));
        system
    }

    pub fn taints(&self) -> Taints {
        NODE.map(|name| {
            let taints = self.cluster.nodes().find(|node| node.name == name).map_or(&[][..], |node| &node.taints);
            KEYS.map(|keys| taints.iter().any(|taint| keys.contains(&&*taint.key)))
        })
    }

    /// What the leader makes of each node, for whoever has to explain a violation.
    pub fn verdicts(&self, world: &World) -> String {
        let of_node = |node: &Node| {
            let decision = self.leader.decision(&node.name, seconds(world.now));
            let verdicts = decision.iter().flat_map(|decision| &decision.verdicts);
            let states: Vec<_> = verdicts.map(|verdict| (verdict.state, verdict.waits_for())).collect();
            format!("{}: {states:?} with {:?}\n", node.name, node.record)
        };
        self.cluster.nodes().map(of_node).collect()
    }

    /// Of workloads whose sandboxes began at these true times, those that each policy takes to be early.
    pub fn early(&self, world: &World, node: usize, started: &[i64]) -> [Vec<i64>; POLICIES] {
        let (index, name) = (self.leader.index(), NODE[node].into());
        let decision = self.leader.decision(&name, seconds(world.now)).unwrap();
        let verdicts = POLICY.map(|policy| {
            decision.verdicts.iter().find(|verdict| verdict.gate.name == policy && verdict.window.is_some())
        });
        if verdicts.iter().all(Option::is_none) {
            return Default::default();
        }
        let real = world.node(node);
        let dated = |at: i64| seconds(at + real.clock);
        let awaited = |pod: usize| {
            let report = real.pods[pod]?;
            Some(WorkloadPod {
                key: Key::new("ns", APP[pod]),
                labels: pod_labels(pod),
                controller: (pod < AGENTS).then(|| ("DaemonSet".into(), APP[pod].into())),
                created: seconds(report.first),
                accepted: Some(dated(report.first)),
                started: report.good.then(|| dated(report.at)),
                earlier_run: report.earlier.filter(|_| !self.has(Misreading::RestartsUnseen)).map(dated),
                ..WorkloadPod::default()
            })
        };
        let workload = |started: &i64| WorkloadPod {
            uid: started.to_string().into(),
            created: seconds(real.registered),
            sandbox: Some(dated(started - i64::from(self.has(Misreading::SandboxesLookOlder)))),
            has_started: true,
            ..WorkloadPod::default()
        };
        // Every node has some DaemonSet's pod from its start, as kube-proxy's.
        let controller = Some(("DaemonSet".into(), "proxy".into()));
        let proxy = WorkloadPod { controller, created: seconds(real.registered), ..WorkloadPod::default() };
        let pods = (0..PODS).filter_map(awaited).chain([proxy]).chain(started.iter().map(workload));
        let pods: Vec<WorkloadPod> = pods.collect();
        verdicts.map(|verdict| {
            let judged = verdict.map(|verdict| early::judge(verdict, &index.node(&name).unwrap().node, &pods, index));
            judged.unwrap_or_default().early.iter().map(|early| early.pod.uid.parse().unwrap()).collect()
        })
    }

    /// Writes what the act has changed to the API server, whose watches tell the replicas that run.
    pub fn play(&mut self, world: &World, act: Act) {
        let now = seconds(world.now);
        let events = match act {
            Act::Join { node, webhook, pre_set } => {
                let old =
                    self.cluster.node(NODE[node]).map(|_| self.cluster.delete(Feed::Nodes, Key::new("", NODE[node])));
                old.into_iter().chain([self.join(world, node, webhook, pre_set)]).collect()
            }
            // The CSINode stays, and must not vouch for the next Node of that name.
            Act::Leave(node) => {
                let pods = (0..PODS).map(|pod| (model::pods(), pod_key(node, pod)));
                let all = [(Feed::Nodes, Key::new("", NODE[node]))].into_iter().chain(pods);
                all.map(|(feed, key)| self.cluster.delete(feed, key)).collect()
            }
            Act::Reboot(node) | Act::Node(node) => {
                let old = self.cluster.node(NODE[node]).unwrap();
                let mut new = self.node(world, node, old.clone());
                if self.admits_updates && world.led.is_some() && act == Act::Node(node) {
                    new.taints = self.standby.admit_update(&old, new.clone(), now).into();
                }
                vec![self.cluster.put(Object::Node(new.into()))]
            }
            Act::CsiNode(node) => {
                let owner = self.cluster.node(NODE[node]).map(|node| node.uid);
                let drivers = world.node(node).driver.then(|| DRIVER.into()).into_iter().collect();
                vec![self.cluster.put(Object::CsiNode(CsiNode { name: NODE[node].into(), owner, drivers }))]
            }
            Act::Slice(node) => {
                let (owner, name) = (self.cluster.node(NODE[node]).map(|node| node.uid), NODE[node].into());
                let (devices, is_whole) = world.node(node).slice;
                let slice = Slice {
                    node: name,
                    owner,
                    driver: DRIVER.into(),
                    pool: NODE[node].into(),
                    generation: 1,
                    pool_size: 2 - u32::from(is_whole),
                    devices,
                };
                vec![self.cluster.put(Object::Slice(slice))]
            }
            Act::Pod { node, pod } => self.report(world, node, pod),
            Act::Rollout(pod) => {
                let is_reached = |node: &usize| world.nodes[*node].as_ref().is_some_and(|node| node.ready.is_some());
                (0..NODES).filter(is_reached).flat_map(|node| self.report(world, node, pod)).collect()
            }
            Act::Agent(agent) => vec![self.agent(world, agent)],
            Act::Policy(policy) => vec![self.policy(world, policy)],
            Act::Override(at) if world.led.is_some() => {
                self.standby.handle(Input::Override(override_event(world, at)), now);
                self.leader.handle(Input::Override(override_event(world, at)), now);
                Vec::new()
            }
            Act::Start | Act::Failover => {
                let standby = std::mem::replace(&mut self.standby, idle());
                self.leader = if act == Act::Failover { standby } else { idle() };
                self.leader.handle(Input::Leading(true), now);
                list_overrides(world, &mut self.standby);
                list_overrides(world, &mut self.leader);
                Vec::new()
            }
            Act::Override(_) | Act::Stop | Act::Wait => Vec::new(),
        };
        for (feed, event) in events.into_iter().filter(|_| world.led.is_some()) {
            deliver(&mut self.standby, &feed, event.clone(), now);
            deliver(&mut self.leader, &feed, event, now);
        }
    }

    /// Lets the leader do all that is due. As in the operator, it starts every write that it can before any is answered.
    pub fn run(&mut self, world: &World) {
        let now = seconds(world.now);
        sync(&self.cluster, &mut self.standby, now);
        sync(&self.cluster, &mut self.leader, now);
        for boot in self.leader.undated_boots() {
            let node = NODE.iter().position(|name| boot.node == *name).and_then(|at| world.nodes[at].as_ref());
            self.leader.handle(Input::BootDated(boot.clone(), node.map(|node| seconds(node.booted + node.clock))), now);
        }
        for _ in 0..100 {
            while !self.leader.catch_up(now) {}
            let in_flight: Vec<Write> = std::iter::from_fn(|| self.leader.next_write(now)).collect();
            if in_flight.is_empty() {
                return;
            }
            for write in in_flight {
                self.answer(write, now);
            }
        }
        panic!("the engine never stops writing in {world:?}");
    }

    fn answer(&mut self, write: Write, now: Time) {
        let before = self.cluster.node(&write.node).unwrap();
        assert!(matches!(write.change, Change::Node(_)) && write.version == before.version, "{write:?}");
        let (feed, event) = self.cluster.put(Object::Node(write.change.applied_to(&before).into()));
        let after = self.cluster.node(&write.node).unwrap();
        let theirs = |node: &Node| node.taints.iter().filter(|taint| is_foreign(taint)).count();
        assert_eq!(theirs(&before), theirs(&after), "{write:?}");
        self.leader.handle(Input::NodeWritten(write, Answer::Written(after.into())), now);
        self.standby.handle(Input::Watched(feed.clone(), event), now);
    }

    fn has(&self, misreading: Misreading) -> bool {
        self.misreading == Some(misreading)
    }

    fn join(&mut self, world: &World, node: usize, webhook: bool, pre_set: [bool; POLICIES]) -> (Feed, Event) {
        let now = seconds(world.now);
        let first_taint = |policy: usize| format!("{}:{}", KEYS[policy][0], effect(world, policy)).parse().unwrap();
        let taints = (0..POLICIES).filter(|policy| pre_set[*policy]).map(first_taint).collect();
        let mut new = self.node(world, node, Node { taints, ..model::node(NODE[node], now) });
        if webhook {
            // While no operator leads, some replica may still answer with the rules that it last saw.
            let admitted = admit(self.leader.rules(), self.leader.overrides().clone(), new.clone(), now);
            for added in admitted.strip_prefix(&new.taints[..]).expect("the node's own taints") {
                let is_first_taint = (0..POLICIES).map(first_taint).any(|taint: Taint| taint.id() == added.id());
                assert!(is_first_taint && !new.carries(&added.id()), "the webhook adds {added} in {world:?}");
            }
            new.taints = admitted.into();
        }
        self.cluster.put(Object::Node(new.into()))
    }

    fn node(&self, world: &World, at: usize, mut node: Node) -> Node {
        let real = world.node(at);
        let condition = |kind: &str, status: &str, since: i64, reported: i64| {
            let [since, reported]: [Time; 2] = [since, reported].map(|at| seconds(at + real.clock));
            Condition { kind: kind.into(), status: status.parse().unwrap(), since, reported, ..Condition::default() }
        };
        let ready = real.ready.or(self.has(Misreading::UnreachableUnseen).then_some(real.created));
        let first = real.ready.unwrap_or_default().max(real.booted);
        let heartbeat = real.ready.map_or(first, |_| world.now - (world.now - first) % HEARTBEAT);
        node.conditions = vec![
            condition("Ready", if ready.is_some() { "True" } else { "Unknown" }, ready.unwrap_or(heartbeat), heartbeat),
            condition("DiskPressure", "False", real.registered, heartbeat),
        ];
        for (kind, reported) in CONDITION.into_iter().zip(real.conditions) {
            node.conditions.extend(reported.map(|reported| Condition {
                message: if reported.complains { "the disk is broken again" } else { "the disk is fine" }.into(),
                ..condition(kind, status(reported.status), reported.since, reported.at)
            }));
        }
        node.resources = (real.resource > 0).then(|| (RESOURCE.into(), real.resource)).into_iter().collect();
        node.boot_id =
            if self.has(Misreading::RebootsUnseen) { real.registered } else { real.booted }.to_string().into();
        let labels =
            [("pool", if real.pooled { "a" } else { "b" }), (keys::BYPASS, if real.bypassed { "true" } else { "" })];
        let count = real.count.map_or("many".to_owned(), |count| count.to_string());
        node.labels = labels.into_iter().chain([("count", &*count), ("tuned", status(real.tuned))]).collect();
        node.taints.retain(|taint| !is_foreign(taint));
        let foreign = [(PARKED, real.parked), (STARTING, real.starting)].into_iter().filter(|(_, has)| *has);
        node.taints.extend(foreign.map(|(key, _)| key.parse::<Taint>().unwrap()));
        node
    }

    /// The pod's status, after the kubelet's heartbeat if one is due.
    fn report(&mut self, world: &World, node: usize, pod: usize) -> Vec<(Feed, Event)> {
        let old = self.cluster.node(NODE[node]).unwrap();
        let beating = Some(self.node(world, node, old.clone())).filter(|new| new.conditions != old.conditions);
        let heartbeat = beating.map(|new| self.cluster.put(Object::Node(new.into())));
        heartbeat.into_iter().chain([self.pod(world, node, pod)]).collect()
    }

    fn pod(&mut self, world: &World, node: usize, pod: usize) -> (Feed, Event) {
        let real = world.node(node);
        let Some(report) = real.pods[pod] else { return self.cluster.delete(model::pods(), pod_key(node, pod)) };
        let good = (report.good || self.has(Misreading::PodsLookReady)) && !self.has(Misreading::PodsNeverReady);
        self.cluster.put(Object::Pod(Pod {
            daemon_set: (pod < AGENTS).then(|| APP[pod].into()),
            labels: pod_labels(pod).into(),
            ..model::pod(APP[pod], NODE[node], good.then(|| seconds(report.at + real.clock)))
        }))
    }

    fn agent(&mut self, world: &World, at: usize) -> (Feed, Event) {
        let Some(agent) = world.agents[at] else {
            return self.cluster.delete(Feed::DaemonSets, Key::new("ns", APP[at]));
        };
        let tolerated = (0..POLICIES).filter(|policy| agent.tolerates[*policy]).flat_map(|policy| KEYS[policy]);
        let tolerated: Vec<&str> = tolerated.chain(agent.tolerates_parking.then_some(PARKED)).collect();
        let mut daemon_set = model::daemon_set(APP[at], &tolerated);
        daemon_set.placement.selector = if agent.pooled { "pool=a".parse().unwrap() } else { Selector::default() };
        daemon_set.labels = [("tier", if agent.labelled { "node" } else { "other" })].into_iter().collect();
        daemon_set.pod_labels = [("app", APP[at])].into_iter().collect();
        let joined: Vec<&str> =
            (0..POLICIES).filter(|policy| agent.joins[*policy]).map(|policy| POLICY[policy]).collect();
        if !joined.is_empty() {
            daemon_set.annotations.insert(keys::POLICY.to_owned(), joined.join(","));
        }
        self.cluster.put(Object::DaemonSet(daemon_set.into()))
    }

    fn policy(&mut self, world: &World, at: usize) -> (Feed, Event) {
        let Some(policy) = world.policies[at] else {
            return self.cluster.delete(Feed::Policies, Key::new("", POLICY[at]));
        };
        let time = |seconds: i64, misreading| format!("{}s", if self.has(misreading) { 0 } else { seconds });
        let max = match policy.max {
            _ if self.has(Misreading::NoCap) => json!(99),
            Max::Count(count) => json!(count),
            Max::Percent(percent) => json!(format!("{percent}%")),
            // A policy that evicts is invalid without it.
            Max::LeftOut if world.evicts[at] => json!("20%"),
            Max::LeftOut => Value::Null,
        };
        let mut spec = json!({
            "taint": {"key": KEYS[at][0], "effect": effect(world, at)},
            "nodeSelector": node_selector(policy.pooled),
            "mode": if policy.startup { "Startup" } else { "Continuous" },
            "releaseDelay": time(policy.delay, Misreading::NoDelay),
            "retaint": {"after": time(policy.after, Misreading::NoRetaintAfter), "max": max, "key": KEYS[at][1]},
            "timeout": {"after": format!("{TIMEOUT}s"), "action": if policy.gives_up { "Release" } else { "Hold" }},
            "dryRun": policy.dry_run,
            "earlyPods": (!self.has(Misreading::NoEarlyPods)).then(|| json!({"action": "Evict"})),
        });
        add_requirements(&policy, &mut spec);
        self.cluster.put(Object::Policy(
            StoredPolicy { created: seconds(policy.created), ..model::policy(POLICY[at], spec) }.into(),
        ))
    }
}

fn add_requirements(policy: &world::Policy, spec: &mut Value) {
    let agents = APP.into_iter().zip(policy.agents).filter_map(|(name, entry)| {
        Some(json!({"namespace": "ns", "name": name, "optional": entry?.optional, "everywhere": entry?.everywhere}))
    });
    let selectors = policy.agent_selector.iter().map(|entry| {
        json!({"namespace": "ns", "selector": {"matchLabels": {"tier": "node"}}, "everywhere": entry.everywhere})
    });
    let pods = policy.pod.iter().map(|pod| json!({"namespace": "ns", "selector": {"matchLabels": {"app": APP[*pod]}}}));
    let conditions = CONDITION.into_iter().zip(policy.conditions).filter_map(|(kind, test)| {
        let test = test?;
        Some(json!({
            "type": kind,
            "status": test.status.map(status),
            "messageExcludes": test.excludes_complaint.then_some("broken"),
            "maxAge": test.max_age.map(|age| format!("{age}s")),
            "ifAbsent": if test.passes_if_absent { "Pass" } else { "Hold" },
        }))
    });
    spec["daemonSets"] = agents.collect();
    spec["daemonSetSelectors"] = selectors.collect();
    spec["pods"] = pods.collect();
    spec["conditions"] = conditions.collect();
    spec["conditionPolicy"] = json!(if policy.any_of { "AnyOf" } else { "AllOf" });
    spec["csiDrivers"] = policy.driver.then_some(DRIVER).into_iter().collect();
    let devices = policy.devices.iter().map(|entry| {
        let (resource, driver) = (entry.by_resource.then_some(RESOURCE), entry.by_driver.then_some(DRIVER));
        json!({"resource": resource, "driver": driver, "atLeast": entry.at_least, "atLeastFromLabel": entry.at_least.is_none().then_some("count")})
    });
    spec["devices"] = devices.collect();
    spec["nodeLabels"] = if policy.tuned { json!({"matchLabels": {"tuned": "True"}}) } else { json!({}) };
    spec["resources"] = policy.resource.then_some(RESOURCE).into_iter().collect();
}

fn override_event(world: &World, at: usize) -> Event<Override> {
    let key = Key::new("", OVERRIDE[at]);
    let Some(opener) = world.overrides[at] else { return Event::Delete(key) };
    let mut spec = json!({"until": seconds(opener.until), "reason": "a test"});
    if let Some(policy) = opener.policy {
        spec["policies"] = json!([POLICY[policy]]);
    }
    if let Some(node) = opener.node {
        spec["nodes"] = json!([NODE[node]]);
    }
    if opener.pooled {
        spec["nodeSelector"] = node_selector(true);
    }
    Event::Put(key, Override::read(OVERRIDE[at], &serde_json::from_value(spec).unwrap()).unwrap())
}

fn list_overrides(world: &World, engine: &mut Engine) {
    let stored = (0..OVERRIDES).filter(|at| world.overrides[*at].is_some()).map(|at| override_event(world, at));
    for event in [Event::Listing].into_iter().chain(stored).chain([Event::Listed]) {
        engine.handle(Input::Override(event), seconds(world.now));
    }
}

fn idle() -> Engine {
    Engine::new(Default::default())
}

/// Lists every feed that the engine follows and that is not current. The cluster keeps all pods under one feed, and the
/// engine's own selectors choose among them.
fn sync(cluster: &Cluster, engine: &mut Engine, now: Time) {
    loop {
        while !engine.catch_up(now) {}
        let Some(feed) = engine.index().feeds().find(|feed| !engine.index().is_current(feed)).cloned() else { return };
        let stored = if matches!(feed, Feed::Pods { .. }) { cluster.list(&model::pods()) } else { cluster.list(&feed) };
        for event in stored.into_iter().filter(|event| is_shown(&feed, event)) {
            engine.handle(Input::Watched(feed.clone(), event), now);
        }
    }
}

/// Passes a change to each of the engine's watches that would show it.
fn deliver(engine: &mut Engine, stored: &Feed, event: Event, now: Time) {
    if !matches!(stored, Feed::Pods { .. }) {
        return engine.handle(Input::Watched(stored.clone(), event), now);
    }
    let watches = engine.index().feeds().filter(|feed| matches!(feed, Feed::Pods { .. }) && is_shown(feed, &event));
    for feed in watches.cloned().collect::<Vec<_>>() {
        engine.handle(Input::Watched(feed.clone(), event.clone()), now);
    }
}

fn is_shown(feed: &Feed, event: &Event) -> bool {
    let (Feed::Pods { selector, .. }, Event::Put(_, Object::Pod(pod))) = (feed, event) else { return true };
    selector.parse::<Selector>().unwrap().matches(&pod.labels)
}

fn pod_key(node: usize, pod: usize) -> Key {
    Key::new("ns", &format!("{}-{}", APP[pod], NODE[node]))
}

fn pod_labels(pod: usize) -> Labels {
    [("app", APP[pod])].into_iter().chain((pod < AGENTS).then_some(("controller-revision-hash", "1"))).collect()
}

fn node_selector(pooled: bool) -> Value {
    json!({"matchLabels": if pooled { json!({"pool": "a"}) } else { json!({}) }})
}

fn is_foreign(taint: &Taint) -> bool {
    taint.key == PARKED || taint.key == STARTING
}

fn status(is_true: bool) -> &'static str {
    if is_true { "True" } else { "False" }
}

fn effect(world: &World, policy: usize) -> &'static str {
    if world.evicts[policy] { "NoExecute" } else { "NoSchedule" }
}
