//! The product under test: a leader and a standby that learn of the world through an API server in memory.

use serde_json::json;
use taintgate_base::{Key, Time, selector::Selector, taint::Taint};
use taintgate_core::{
    decide::admit,
    early::{self, Resident},
    engine::{Change, Engine},
    facts::{Condition, Node, StoredPolicy},
    index::{Event, Feed, Object},
};

use super::world::{self, AGENTS, Act, POLICIES, TIMEOUT, World};
use crate::model::{self, Cluster, seconds};

const NODE: [&str; 3] = ["n0", "n1", "n2"];
const AGENT: [&str; AGENTS] = ["d0", "d1"];
const POLICY: [&str; POLICIES] = ["p0", "p1"];
/// How often a kubelet writes a Node that has not changed, in seconds.
const HEARTBEAT: i64 = 300;
/// Each policy's `taint.key` and `retaint.key`.
const KEYS: [[&str; 2]; POLICIES] =
    [["readiness.k8s.io/p0", "readiness.k8s.io/p0-again"], ["readiness.k8s.io/p1", "readiness.k8s.io/p1-again"]];
const PARKED: &str = "example.com/parked";
const STARTING: &str = "agent.example.com/not-ready";

/// A bug, planted by falsifying what the operator reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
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
    plant: Option<Plant>,
}

impl System {
    pub fn new(world: &World, plant: Option<Plant>) -> Self {
        let idle = || Engine::new(Default::default());
        let mut system = Self { cluster: Cluster::default(), leader: idle(), standby: idle(), plant };
        for act in (0..AGENTS).map(Act::Agent).chain((0..POLICIES).map(Act::Policy)) {
            system.play(world, act);
        }
        system.leader = system.cluster.fresh_engine(seconds(0));
        system
    }

    pub fn is_tainted(&self, node: usize, policy: usize) -> bool {
        let nodes = self.cluster.nodes().filter(|it| it.name == NODE[node]);
        nodes.flat_map(|it| &it.taints).any(|taint| KEYS[policy].contains(&&*taint.key))
    }

    /// Of workloads whose sandboxes began at these true times, those that the policy takes to be early.
    pub fn early(&self, world: &World, node: usize, policy: usize, started: &[i64]) -> Vec<i64> {
        let (index, name) = (self.leader.index(), NODE[node].into());
        let decision = self.leader.decision(&name, seconds(world.now)).unwrap();
        let Some(verdict) = decision.verdicts.iter().find(|it| it.gate.name == POLICY[policy] && it.window().is_some())
        else {
            return Vec::new();
        };
        let it = world.nodes[node].as_ref().unwrap();
        let dated = |at: i64| seconds(at + it.clock);
        let agent = |(name, report): (&str, Option<world::Report>)| {
            let report = report?;
            Some(Resident {
                key: Key::new("ns", name),
                controller: Some(("DaemonSet".into(), name.into())),
                created: seconds(report.first),
                accepted: Some(dated(report.first)),
                started: report.good.then(|| dated(report.at)),
                earlier_run: report.earlier.filter(|_| !self.has(Plant::RestartsUnseen)).map(dated),
                ..Resident::default()
            })
        };
        let workload = |started: &i64| Resident {
            uid: started.to_string().into(),
            created: seconds(it.created),
            sandbox: Some(dated(started - i64::from(self.has(Plant::SandboxesLookOlder)))),
            has_started: true,
            ..Resident::default()
        };
        let agents = AGENT.into_iter().zip(it.pods).filter_map(agent);
        let pods: Vec<Resident> = agents.chain(started.iter().map(workload)).collect();
        let judged = early::judge(verdict, &index.node(&name).unwrap().node, &pods, index);
        judged.early.iter().map(|it| it.pod.uid.parse().unwrap()).collect()
    }

    /// Writes what the act has changed to the API server.
    pub fn play(&mut self, world: &World, act: Act) {
        let now = seconds(world.now);
        let events = match act {
            Act::Join { node, webhook, pre_set } => {
                let pre_set = (0..POLICIES).filter(|policy| pre_set[*policy]);
                let taints =
                    pre_set.map(|it| format!("{}:{}", KEYS[it][0], effect(world, it)).parse().unwrap()).collect();
                let mut new = self.node(world, node, Node { taints, ..model::node(NODE[node], now) });
                // While no operator leads, some replica may still answer with the rules that it last saw.
                new.taints.extend(if webhook { admit(self.leader.rules(), new.clone(), now) } else { Vec::new() });
                vec![self.cluster.put(Object::Node(new.into()))]
            }
            Act::Leave(node) => {
                let pods = AGENT.map(|agent| (model::pods(), Key::new("ns", &format!("{agent}-{}", NODE[node]))));
                let all = [(Feed::Nodes, Key::new("", NODE[node]))].into_iter().chain(pods);
                all.map(|(feed, key)| self.cluster.delete(feed, key)).collect()
            }
            Act::Reboot(node) | Act::Node(node) => {
                let new = self.node(world, node, self.cluster.node(NODE[node]).unwrap());
                vec![self.cluster.put(Object::Node(new.into()))]
            }
            Act::Pod { node, agent } => {
                let old = self.cluster.node(NODE[node]).unwrap();
                let beating = Some(self.node(world, node, old.clone())).filter(|new| new.conditions != old.conditions);
                let heartbeat = beating.map(|new| self.cluster.put(Object::Node(new.into())));
                heartbeat
                    .into_iter()
                    .chain([self.pod(world.nodes[node].as_ref().unwrap(), NODE[node], agent)])
                    .collect()
            }
            Act::Agent(agent) => vec![self.agent(world, agent)],
            Act::Policy(policy) => vec![self.policy(world, policy)],
            Act::Start | Act::Failover => {
                let standby = std::mem::replace(&mut self.standby, Engine::new(Default::default()));
                self.leader = if act == Act::Failover { standby } else { Engine::new(Default::default()) };
                self.leader.lead(true);
                Vec::new()
            }
            Act::Stop | Act::Wait => Vec::new(),
        };
        for (feed, event) in events.into_iter().filter(|_| world.led.is_some()) {
            self.standby.apply(&feed, event.clone(), now);
            self.leader.apply(&feed, event, now);
        }
    }

    /// Lets the leader do all that is due.
    pub fn run(&mut self, world: &World) {
        let now = seconds(world.now);
        self.cluster.sync(&mut self.standby, now);
        self.cluster.sync(&mut self.leader, now);
        for boot in self.leader.undated_boots() {
            let node = NODE.iter().position(|name| boot.node == *name).and_then(|at| world.nodes[at].as_ref());
            self.leader.date_boot(&boot, node.map(|it| seconds(it.booted + it.clock)), now);
        }
        for (before, write) in self.cluster.run(&mut self.leader, now) {
            let after = self.cluster.node(&write.node).unwrap();
            let theirs = |node: &Node| node.taints.iter().filter(|it| it.key == PARKED || it.key == STARTING).count();
            assert!(matches!(write.change, Change::Node(_)) && theirs(&before) == theirs(&after));
            self.standby.apply(&Feed::Nodes, Event::Put(Key::new("", &write.node), Object::Node(after.into())), now);
        }
    }

    fn has(&self, plant: Plant) -> bool {
        self.plant == Some(plant)
    }

    fn node(&self, world: &World, at: usize, mut node: Node) -> Node {
        let it = world.nodes[at].as_ref().unwrap();
        let condition = |kind: &str, status: &str, since: i64, reported: i64| {
            let [since, reported]: [Time; 2] = [since, reported].map(|at| seconds(at + it.clock));
            Condition { kind: kind.into(), status: status.parse().unwrap(), since, reported, ..Condition::default() }
        };
        let ready = it.ready.or(self.has(Plant::UnreachableUnseen).then_some(it.created));
        let first = it.ready.unwrap_or_default().max(it.booted);
        let heartbeat = it.ready.map_or(first, |_| world.now - (world.now - first) % HEARTBEAT);
        node.conditions = vec![
            condition("Ready", if ready.is_some() { "True" } else { "Unknown" }, ready.unwrap_or(heartbeat), heartbeat),
            condition("DiskPressure", "False", it.created, heartbeat),
        ];
        node.conditions
            .extend(it.health.map(|it| condition("Healthy", if it.good { "True" } else { "False" }, it.at, it.at)));
        node.boot_id = if self.has(Plant::RebootsUnseen) { it.created } else { it.booted }.to_string().into();
        let labels = [
            ("pool", if it.pooled { "a" } else { "b" }),
            (taintgate_api::keys::BYPASS, if it.bypassed { "true" } else { "" }),
        ];
        node.labels = labels.into_iter().collect();
        node.taints.retain(|taint| taint.key != PARKED && taint.key != STARTING);
        let foreign = [(PARKED, it.parked), (STARTING, it.starting)].into_iter().filter(|(_, has)| *has);
        node.taints.extend(foreign.map(|(key, _)| key.parse::<Taint>().unwrap()));
        node
    }

    fn pod(&mut self, it: &world::Node, node: &str, agent: usize) -> (Feed, Event) {
        let Some(report) = it.pods[agent] else {
            return self.cluster.delete(model::pods(), Key::new("ns", &format!("{}-{node}", AGENT[agent])));
        };
        let good = (report.good || self.has(Plant::PodsLookReady)) && !self.has(Plant::PodsNeverReady);
        self.cluster.put(Object::Pod(model::pod(AGENT[agent], node, good.then(|| seconds(report.at + it.clock)))))
    }

    fn agent(&mut self, world: &World, at: usize) -> (Feed, Event) {
        let Some(it) = world.agents[at] else {
            return self.cluster.delete(Feed::DaemonSets, Key::new("ns", AGENT[at]));
        };
        let keys = (0..POLICIES).filter(|policy| it.tolerates[*policy]).flat_map(|policy| KEYS[policy]);
        let keys: Vec<&str> = keys.chain(it.tolerates_parking.then_some(PARKED)).collect();
        let mut daemon_set = model::daemon_set(AGENT[at], &keys);
        daemon_set.placement.selector = if it.pooled { "pool=a".parse().unwrap() } else { Selector::default() };
        self.cluster.put(Object::DaemonSet(daemon_set.into()))
    }

    fn policy(&mut self, world: &World, at: usize) -> (Feed, Event) {
        let Some(it) = world.policies[at] else { return self.cluster.delete(Feed::Policies, Key::new("", POLICY[at])) };
        let time = |seconds: i64, plant| format!("{}s", if self.has(plant) { 0 } else { seconds });
        let agents =
            (0..AGENTS).filter(|agent| it.agents[*agent]).map(|it| json!({"namespace": "ns", "name": AGENT[it]}));
        let max = if self.has(Plant::NoCap) { 99 } else { it.max };
        let spec = json!({
            "taint": {"key": KEYS[at][0], "effect": effect(world, at)},
            "nodeSelector": {"matchLabels": if it.pooled { json!({"pool": "a"}) } else { json!({}) }},
            "daemonSets": agents.collect::<Vec<_>>(),
            "conditions": if it.wants_health { json!([{"type": "Healthy", "status": "True"}]) } else { json!([]) },
            "mode": if it.startup { "Startup" } else { "Continuous" },
            "releaseDelay": time(it.delay, Plant::NoDelay),
            "retaint": {"after": time(it.after, Plant::NoRetaintAfter), "max": max, "key": KEYS[at][1]},
            "timeout": {"after": format!("{TIMEOUT}s"), "action": if it.gives_up { "Release" } else { "Hold" }},
            "dryRun": it.dry_run,
            "earlyPods": (!self.has(Plant::NoEarlyPods)).then(|| json!({"action": "Evict"})),
        });
        self.cluster.put(Object::Policy(
            StoredPolicy { created: seconds(it.created), ..model::policy(POLICY[at], spec) }.into(),
        ))
    }
}

fn effect(world: &World, policy: usize) -> &'static str {
    if world.evicts[policy] { "NoExecute" } else { "NoSchedule" }
}
