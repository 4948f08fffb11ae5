//! The agent's process: what `taintgate fence agent` does around [`Agent`], with every gap open to a fault.

use std::{collections::BTreeMap, time::Duration};

use taintgate_api::fence::agent::{NodeFenceAgentSpec, WatchdogKind, Witness};
use taintgate_fence_core::{
    agent::{
        Agent, Answer, Device, Duty, Order, Quirks, Settings,
        witnesses::{self, MOST, PAGE, Peer},
    },
    controller::standby,
};

use crate::world::{PERMIT_SECONDS, TICK, World, seconds};

/// What is on its way to the process, with the time of the question by the process's clock.
enum Reply {
    Read(Vec<Order>, Duration),
    Answers(Vec<(Witness, Answer)>, Duration),
}

pub struct Process {
    agent: Agent,
    /// Its clock runs at this many thousandths of the true rate.
    rate: u32,
    paused_until: Duration,
    /// For the oracle: when each machine's agent last greeted it while it held its watchdog.
    pub heard: BTreeMap<usize, Duration>,
    /// It was paused between deciding to feed and feeding.
    feed_pending: bool,
    reply: Option<Reply>,
    /// A write that it has given up, and the serial that it is conditional on.
    late_write: Option<(NodeFenceAgentSpec, i64)>,
    pub open: bool,
    stopping: bool,
    /// When its kubelet kills it, and how long it is then until the next one starts.
    doom: Option<(Duration, Duration)>,
    /// When it ends, having stopped its watchdog without a withdrawal.
    lingers: Option<Duration>,
    /// Whether the API server refuses its token.
    pub is_refused: bool,
    has_read: bool,
    /// For the oracle: the witnesses of each of its armings that may stand.
    pub armings: Vec<Vec<Witness>>,
    /// When it next reads, if it must, greets and looks after its registration, in true time.
    next_read: Duration,
    next_greeting: Duration,
    next_round: Duration,
    spread: f64,
    /// Whether a witness did not answer its last greeting.
    misses_one: bool,
    rounds: u32,
}

impl Process {
    fn clock(&self, now: Duration) -> Duration {
        now * self.rate / 1000
    }

    pub fn pause(&mut self, now: Duration, time: Duration) {
        if now >= self.paused_until {
            self.feed_pending = self.open && self.agent.duty(self.clock(now)) == Duty::Feed;
        }
        self.paused_until = now + time;
    }

    pub fn terminate(&mut self) {
        (self.stopping, self.next_round) = (true, Duration::ZERO);
        self.agent.stop();
    }

    /// The grace period is two permits, as in the chart.
    pub fn evict(&mut self, now: Duration, absence: Duration) {
        self.terminate();
        self.doom = self.doom.or(Some((now + seconds(2 * u64::from(PERMIT_SECONDS)), absence)));
    }

    pub fn is_frozen(&self, now: Duration) -> bool {
        now < self.paused_until
    }

    /// Whether it can answer as the witness on the Node with this UID.
    pub fn can_serve(&self, uid: &str, now: Duration) -> bool {
        self.has_read && !self.is_frozen(now) && self.agent.node_uid() == Some(uid)
    }
}

impl World {
    pub fn agent(&mut self, at: usize) {
        let Some(mut process) = self.machines[at].agent.take() else { return self.start_agent(at) };
        if let Some((_, absence)) = process.doom.filter(|(killed, _)| self.now >= *killed) {
            return self.end_agent(at, Some(process), absence);
        }
        if self.rng.u8(..8) == 0
            && let Some((registration, serial)) = process.late_write.take()
        {
            self.store(at, registration, serial);
        }
        if self.now >= process.paused_until {
            // A reply takes a tick, and the next question follows a tick later.
            match process.reply.take() {
                Some(Reply::Read(orders, asked)) => {
                    process.agent.read(orders, asked);
                    process.has_read = true;
                }
                Some(Reply::Answers(answers, asked)) => process.agent.heard(&answers, asked),
                None => process.reply = self.ask(at, &mut process),
            }
            self.greet(at, &mut process);
            self.register(at, &mut process);
            let duty = process.agent.duty(process.clock(self.now));
            if std::mem::take(&mut process.feed_pending) || (process.open && duty == Duty::Feed) {
                self.feed(at);
            }
            if process.agent.may_disarm() && process.open {
                (self.machines[at].watchdog_fires, process.open) = (None, false);
            }
            if process.stopping && (process.agent.may_disarm() || process.agent.is_fenced() || !process.open) {
                let linger =
                    process.agent.beat() * 3 * u32::from(process.agent.registered().is_none() && !process.open);
                if self.now >= *process.lingers.get_or_insert(self.now + linger) {
                    let restart = process.doom.map_or(TICK * self.rng.u32(..30), |(_, absence)| absence);
                    return self.end_agent(at, Some(process), restart);
                }
            }
        }
        self.machines[at].agent = Some(process);
    }

    /// A kubelet starts it, and needs the API only for the first time in a boot.
    fn start_agent(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        if machine.kubelet_dead || !machine.has_pods || self.now < machine.agent_starts {
            return;
        }
        let settings = Settings {
            node: at.to_string(),
            boot_id: machine.boot.to_string(),
            address: at.to_string(),
            instance: self.rng.u64(..),
            permit_seconds: self.permit_seconds,
            software_reboot: false,
        };
        machine.agent = Some(Process {
            agent: Agent::new(settings),
            rate: self.rng.u32(992..=1008),
            paused_until: Duration::ZERO,
            heard: BTreeMap::new(),
            feed_pending: false,
            reply: None,
            late_write: None,
            open: false,
            stopping: false,
            doom: None,
            lingers: None,
            is_refused: false,
            has_read: false,
            armings: Vec::new(),
            next_read: Duration::ZERO,
            next_greeting: Duration::ZERO,
            next_round: Duration::ZERO,
            spread: 0.0,
            misses_one: false,
            rounds: 0,
        });
    }

    fn orders(&self, at: usize) -> Option<Vec<Order>> {
        let orders = self.api.fences.values().filter_map(|fence| Order::of(&fence.name, fence.status.as_ref()?));
        self.reaches_api(at).then(|| orders.collect())
    }

    fn round(&self) -> Duration {
        seconds(self.permit_seconds.into()) / 6
    }

    /// The witness's process and the time on its clock, if it would answer.
    fn call(&mut self, from: usize, witness: &Witness) -> Option<(&mut Agent, Duration)> {
        let (at, now) = (witness.address.parse::<usize>().unwrap(), self.now);
        let reached = self.machines[at].side == self.machines[from].side;
        let process = self.machines[at].agent.as_mut().filter(|agent| now >= agent.paused_until)?;
        let clock = process.clock(now);
        (reached && process.agent.node_uid() == Some(&witness.node_uid)).then_some((&mut process.agent, clock))
    }

    fn ask(&mut self, at: usize, process: &mut Process) -> Option<Reply> {
        let asked = process.clock(self.now);
        if self.now < process.next_read || !process.agent.must_read(asked, process.spread) {
            return None;
        }
        (process.next_read, process.spread) = (self.now + self.round(), self.rng.f64());
        self.reads += 1;
        if let Some(orders) = self.orders(at).filter(|_| !process.is_refused) {
            return Some(Reply::Read(orders, asked));
        }
        process.agent.read_failed(asked);
        let (node, boot) = (at.to_string(), self.machines[at].boot.to_string());
        let answers = process.agent.witnesses().into_iter().filter_map(|witness| {
            let there: usize = witness.address.parse().unwrap();
            let read = self.orders(there).filter(|_| self.machines[there].agent.iter().all(|agent| !agent.is_refused));
            let (agent, now) = self.call(at, &witness)?;
            let answer = agent.answer(&node, &boot, read.filter(|_| !agent.lacks_api(now)).as_deref());
            Some((witness, answer))
        });
        Some(Reply::Answers(answers.collect(), asked))
    }

    /// Whether the witness answered.
    fn greet_one(&mut self, at: usize, process: &mut Process, witness: &Witness) -> bool {
        let greeting = process.agent.greeting(witness, process.clock(self.now), self.machines[at].wall_clock(self.now));
        let (node, boot) = (self.api.names[at].clone(), self.machines[at].boot.to_string());
        let Some((agent, now)) = self.call(at, witness) else { return false };
        process.agent.replied(witness, greeting, agent.greeted(&node, &boot, greeting, now));
        let (now, there) = (self.now, witness.address.parse::<usize>().unwrap());
        match self.machines[there].agent.as_mut() {
            Some(peer) if process.stopping || peer.stopping => _ = peer.heard.remove(&at),
            Some(peer) if process.open => _ = peer.heard.insert(at, now),
            _ => {}
        }
        true
    }

    fn greet(&mut self, at: usize, process: &mut Process) {
        if self.now >= process.next_greeting {
            process.next_greeting = self.now + process.agent.beat();
            let witnesses = process.agent.to_greet();
            process.misses_one = witnesses.iter().filter(|witness| !self.greet_one(at, process, witness)).count() > 0;
        }
    }

    fn register(&mut self, at: usize, process: &mut Process) {
        if !self.reaches_api(at) || process.is_refused {
            // A write that fails leaves the registration in doubt.
            process.stopping.then(|| process.agent.begin_write());
            return;
        } else if self.now < process.next_round {
            return;
        }
        (process.next_round, process.rounds) = (self.now + self.round(), process.rounds + 1);
        let node = self.api.node(at);
        process.agent.located(node, self.api.agents[at].as_ref());
        process.agent.stand_by(standby(&self.api.policies, &node.labels));
        let lacks = process.agent.chosen().len() < MOST.min(self.machines.len() - 1);
        if process.misses_one || (lacks && (process.rounds < 4 || process.rounds.is_multiple_of(3))) {
            let peers = |wanted: &dyn Fn(usize) -> bool| -> Vec<Peer> {
                let listed = (0..self.machines.len()).filter(|at| wanted(*at));
                listed.filter_map(|at| Peer::of(&self.api.names[at], self.api.agents[at].as_ref()?)).collect()
            };
            let mut known = peers(&|at| at < PAGE);
            if self.machines.len() > PAGE {
                known = witnesses::sample(peers(&|other| self.api.circles[other] == self.api.circles[at]), known);
            }
            let candidates = process.agent.candidates(known).into_iter();
            let called: Vec<_> =
                candidates.map(|peer| (peer.clone(), self.greet_one(at, process, &peer.witness))).collect();
            process.agent.called(&called);
        }
        self.write(at, process);
        if process.agent.may_open() {
            process.agent.opened(Device { kind: WatchdogKind::Hardware, timeout_seconds: self.timeout_seconds });
            process.agent.has_quirks(Quirks { second_expiry: self.expiries > 1, ..Quirks::default() });
            process.open = true;
            self.feed(at);
            process.next_greeting = self.now;
        } else if process.agent.may_close() {
            process.agent.closed();
            (self.machines[at].watchdog_fires, process.open) = (None, false);
        }
    }

    fn write(&mut self, at: usize, process: &mut Process) {
        let Some(wanted) = process.agent.begin_write().filter(|_| self.reaches_api(at)) else { return };
        let serial = self.api.agents[at].as_ref().map_or(0, |agent| agent.serial);
        let named = wanted.armed.iter().map(|arming| arming.witnesses.clone());
        process.armings.extend(named.clone());
        if self.rng.u8(..100) >= self.flaky_writes {
            process.armings = named.collect();
            self.store(at, wanted.clone(), serial);
            process.agent.written(wanted);
        } else if self.rng.bool() {
            self.store(at, wanted, serial);
        } else {
            process.late_write = Some((wanted, serial));
        }
    }

    fn store(&mut self, at: usize, registration: NodeFenceAgentSpec, serial: i64) {
        if self.api.agents[at].as_ref().map_or(0, |agent| agent.serial) == serial {
            self.api.agents[at] = Some(NodeFenceAgentSpec { serial: serial + 1, ..registration });
        }
    }
}
