//! The seeded acts that make a world and change it. It uses nothing of the product.

use fastrand::Rng;

use super::world::{
    AGENTS, Agent, AgentEntry, AgentSelector, CONDITIONS, Condition, ConditionTest, Devices, Max, NODES, Node,
    OVERRIDES, Override, PODS, POLICIES, Policy, Report, World,
};

/// What an act has changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// A machine joins, or the Node of one that runs is made again.
    Join {
        node: usize,
        webhook: bool,
        pre_set: [bool; POLICIES],
    },
    Leave(usize),
    Reboot(usize),
    Node(usize),
    CsiNode(usize),
    Slice(usize),
    Pod {
        node: usize,
        pod: usize,
    },
    /// This pod, on every node that can be reached. So several nodes ask for a place under `retaint.max` at once.
    Rollout(usize),
    Agent(usize),
    Policy(usize),
    Override(usize),
    Stop,
    /// A new process leads.
    Start,
    /// The standby leads.
    Failover,
    Wait,
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Report {
    fn after(old: Option<Self>, good: bool, at: i64) -> Self {
        let earlier = old.and_then(|old| if old.good { Some(old.at) } else { old.earlier });
        Self { good, at, first: old.map_or(at, |old| old.first), earlier }
    }
}

impl Condition {
    fn random(rng: &mut Rng, old: Option<Self>, at: i64) -> Self {
        let status = chance(rng, 80);
        let since = old.filter(|old| old.status == status).map_or(at, |old| old.since);
        Self { status, complains: chance(rng, 25), since, at }
    }
}

impl Node {
    fn random(rng: &mut Rng, now: i64) -> Self {
        Self {
            created: now,
            booted: now,
            registered: now,
            clock: one_of(rng, &[0, 0, 3600, -3600]),
            ready: Some(now),
            pooled: chance(rng, 70),
            parked: chance(rng, 10),
            starting: chance(rng, 20),
            conditions: [(); CONDITIONS].map(|()| chance(rng, 50).then(|| Condition::random(rng, None, now))),
            resource: rng.u32(..3),
            tuned: chance(rng, 50),
            count: one_of(rng, &[None, Some(1), Some(2), Some(2)]),
            ..Self::default()
        }
    }
}

impl Agent {
    fn random(rng: &mut Rng) -> Self {
        Self {
            pooled: chance(rng, 15),
            tolerates: [(); POLICIES].map(|()| chance(rng, 75)),
            tolerates_parking: chance(rng, 15),
            labelled: chance(rng, 60),
            joins: [(); POLICIES].map(|()| chance(rng, 12)),
        }
    }
}

impl ConditionTest {
    fn random(rng: &mut Rng) -> Self {
        let status = one_of(rng, &[Some(true), Some(true), Some(true), Some(false), None]);
        Self {
            status,
            excludes_complaint: status.is_none() || chance(rng, 25),
            max_age: chance(rng, 30).then(|| one_of(rng, &[20, 200])),
            passes_if_absent: chance(rng, 35),
        }
    }
}

impl Policy {
    /// It has few requirements, so that nodes often meet them all and are then tainted again.
    fn random(rng: &mut Rng, created: i64) -> Self {
        let (yes, no) = (true, false);
        let listed = one_of(rng, &[[yes, no], [yes, no], [no, yes], [no, yes], [yes, yes], [no, no], [no, no]]);
        let others = if listed == [no, no] { 30 } else { 6 };
        let entry = |rng: &mut Rng| AgentEntry { optional: chance(rng, 25), everywhere: chance(rng, 20) };
        let tested = if chance(rng, others + 10) { one_of(rng, &[[yes, no], [yes, yes]]) } else { [no, no] };
        let percent = Max::Percent(one_of(rng, &[0, 10, 33, 34, 67, 100]));
        let count = Max::Count(one_of(rng, &[0, 1, 1, NODES]));
        Self {
            created,
            agents: listed.map(|is_listed| is_listed.then(|| entry(rng))),
            agent_selector: chance(rng, others).then(|| AgentSelector { everywhere: chance(rng, 40) }),
            pod: chance(rng, others).then(|| rng.usize(..PODS)),
            conditions: tested.map(|is_tested| is_tested.then(|| ConditionTest::random(rng))),
            any_of: chance(rng, 50),
            driver: chance(rng, others / 2 + 3),
            resource: chance(rng, others / 3 + 2),
            devices: chance(rng, others / 2 + 2).then(|| {
                let (by_resource, by_driver) = one_of(rng, &[(yes, no), (no, yes), (yes, yes)]);
                Devices { by_resource, by_driver, at_least: one_of(rng, &[None, Some(1), Some(2)]) }
            }),
            tuned: chance(rng, others / 4 + 1),
            pooled: chance(rng, 25),
            startup: chance(rng, 20),
            delay: one_of(rng, &[0, 0, 10]),
            after: one_of(rng, &[0, 10]),
            max: one_of(rng, &[count, percent, Max::LeftOut]),
            gives_up: chance(rng, 20),
            dry_run: chance(rng, 5),
        }
    }
}

impl Override {
    fn random(rng: &mut Rng, now: i64) -> Self {
        Self {
            policy: chance(rng, 50).then(|| rng.usize(..POLICIES)),
            node: chance(rng, 40).then(|| rng.usize(..NODES)),
            pooled: chance(rng, 30),
            until: now + one_of(rng, &[0, 2, 10, 60, 200]),
        }
    }
}

impl World {
    /// Agents, policies and perhaps an override, with no node and no operator yet.
    pub fn random(rng: &mut Rng) -> Self {
        let mut ages = [-2000, -1000];
        rng.shuffle(&mut ages);
        Self {
            agents: [(); AGENTS].map(|()| chance(rng, 95).then(|| Agent::random(rng))),
            policies: ages.map(|created| chance(rng, 85).then(|| Policy::random(rng, created))),
            overrides: [(); OVERRIDES].map(|()| chance(rng, 15).then(|| Override::random(rng, 0))),
            evicts: [(); POLICIES].map(|()| chance(rng, 25)),
            ..Self::default()
        }
    }

    /// Lets some time pass, and changes one thing.
    pub fn act(&mut self, rng: &mut Rng) -> Act {
        let act = self.change(rng);
        self.reachable = self.led.unwrap_or(self.reachable);
        self.nodes.iter_mut().flatten().for_each(|node| node.reachable = self.reachable);
        act
    }

    fn change(&mut self, rng: &mut Rng) -> Act {
        self.now += one_of(rng, &[1, 1, 1, 1, 1, 4, 9, 10, 10, 50, 120, 180]);
        if self.led.is_none() && chance(rng, 35) {
            self.led = Some(self.now);
            return Act::Start;
        }
        let node = rng.usize(..NODES);
        if self.nodes[node].is_none() {
            self.nodes[node] = Some(Node::random(rng, self.now));
            return Act::Join { node, webhook: chance(rng, 50), pre_set: [(); POLICIES].map(|()| chance(rng, 15)) };
        }
        match rng.u8(..100) {
            0..44 => self.report(rng, node),
            44..60 => self.edit_node(rng, node),
            _ => self.change_cluster(rng),
        }
    }

    /// The node's kubelet, or an agent on it, says something.
    fn report(&mut self, rng: &mut Rng, at: usize) -> Act {
        let (now, node) = (self.now, self.nodes[at].as_mut().unwrap());
        match rng.u8(..100) {
            // A kubelet that cannot be reached reports nothing.
            _ if node.ready.is_none() => node.ready = Some(now),
            0..55 => {
                let pod = random_pod(rng);
                node.pods[pod] = chance(rng, 92).then(|| Report::after(node.pods[pod], chance(rng, 70), now));
                return Act::Pod { node: at, pod };
            }
            55..72 => {
                let condition = &mut node.conditions[rng.usize(..CONDITIONS)];
                *condition = chance(rng, 90).then(|| Condition::random(rng, *condition, now));
            }
            72..77 => {
                node.driver = !node.driver;
                return Act::CsiNode(at);
            }
            77..81 => {
                node.slice = (one_of(rng, &[0, 1, 2, 2]), chance(rng, 80));
                return Act::Slice(at);
            }
            81..84 => node.resource = (node.resource + rng.u32(1..3)) % 3,
            84..86 => node.tuned = !node.tuned,
            _ => {
                node.booted = now;
                return Act::Reboot(at);
            }
        }
        Act::Node(at)
    }

    /// Someone else changes the Node.
    fn edit_node(&mut self, rng: &mut Rng, at: usize) -> Act {
        // A frozen policy records no hold, so whether parking came during one depends on which replica looks.
        let may_park = (0..POLICIES).all(|policy| !self.is_frozen(policy));
        let (now, node) = (self.now, self.nodes[at].as_mut().unwrap());
        match rng.u8(..100) {
            0..15 => node.ready = None,
            15..50 => node.parked = may_park && !node.parked,
            50..60 => node.starting = false,
            60..75 => node.pooled = !node.pooled,
            75..88 => node.bypassed = !node.bypassed,
            88..92 if node.ready.is_some() => {
                (node.created, node.driver, node.slice) = (now, false, (0, false));
                return Act::Join { node: at, webhook: false, pre_set: [false; POLICIES] };
            }
            _ => {
                self.nodes[at] = None;
                return Act::Leave(at);
            }
        }
        Act::Node(at)
    }

    fn change_cluster(&mut self, rng: &mut Rng) -> Act {
        let now = self.now;
        match rng.u8(..100) {
            0..30 => {
                let (pod, good) = (random_pod(rng), chance(rng, 60));
                for node in self.nodes.iter_mut().flatten().filter(|node| node.ready.is_some()) {
                    node.pods[pod] = Some(Report::after(node.pods[pod], good, now));
                }
                Act::Rollout(pod)
            }
            30..38 => {
                let agent = rng.usize(..AGENTS);
                self.agents[agent] = chance(rng, 70).then(|| Agent::random(rng));
                Act::Agent(agent)
            }
            38..52 => {
                let policy = rng.usize(..POLICIES);
                let created = self.policies[policy].map_or(now, |old| old.created);
                self.policies[policy] = chance(rng, 85).then(|| Policy::random(rng, created));
                Act::Policy(policy)
            }
            52..64 => {
                let at = rng.usize(..OVERRIDES);
                let is_deleted = self.overrides[at].is_some_and(|old| now < old.until) && chance(rng, 60);
                self.overrides[at] = (!is_deleted).then(|| Override::random(rng, now));
                Act::Override(at)
            }
            64..75 => {
                self.led = None;
                Act::Stop
            }
            75..85 if self.led.is_some() => {
                self.led = Some(now);
                if chance(rng, 50) { Act::Failover } else { Act::Start }
            }
            _ => Act::Wait,
        }
    }
}

/// Mostly an agent's, since few policies wait for the other.
fn random_pod(rng: &mut Rng) -> usize {
    if chance(rng, 10) { AGENTS } else { rng.usize(..AGENTS) }
}
