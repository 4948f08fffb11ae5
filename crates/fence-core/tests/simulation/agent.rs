//! The agent's process: what `taintgate fence agent` does around [`Agent`], with every gap open to a fault.

use std::time::Duration;

use taintgate_api::fence::agent::{NodeFenceAgentSpec, WatchdogKind, Witness};
use taintgate_fence_core::agent::{Agent, Answer, Device, Duty, Order, Settings, witnesses::Peer};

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
    /// It was paused between deciding to feed and feeding.
    feed_pending: bool,
    reply: Option<Reply>,
    /// A write that it has given up, and the serial that it is conditional on.
    late_write: Option<(NodeFenceAgentSpec, i64)>,
    open: bool,
    stopping: bool,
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
        self.stopping = true;
        self.agent.stop();
    }
}

impl World {
    pub fn agent(&mut self, at: usize) {
        let Some(mut process) = self.machines[at].agent.take() else { return self.start_agent(at) };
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
                    self.register(at, &mut process);
                }
                Some(Reply::Answers(answers, asked)) => process.agent.heard(&answers, asked),
                None => process.reply = Some(self.ask(at, &process)),
            }
            let duty = process.agent.duty(process.clock(self.now));
            if std::mem::take(&mut process.feed_pending) || (process.open && duty == Duty::Feed) {
                self.feed(at);
            }
            if process.agent.may_disarm() && process.open {
                self.machines[at].watchdog_fires = None;
            }
            if process.stopping && (process.agent.may_disarm() || process.agent.is_fenced() || !process.open) {
                self.machines[at].agent_starts = self.now + TICK * self.rng.u32(..30);
                return;
            }
        }
        self.machines[at].agent = Some(process);
    }

    /// A kubelet starts it, and needs the API only for the first time in a boot.
    fn start_agent(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        if machine.off
            || machine.kubelet_dead
            || self.now < machine.agent_starts
            || self.api.boots[at] != Some(machine.boot)
        {
            return;
        }
        let settings = Settings {
            node: at.to_string(),
            boot_id: machine.boot.to_string(),
            address: at.to_string(),
            instance: self.rng.u64(..),
            permit_seconds: PERMIT_SECONDS,
            software_reboot: false,
        };
        machine.agent = Some(Process {
            agent: Agent::new(settings),
            rate: self.rng.u32(992..=1008),
            paused_until: Duration::ZERO,
            feed_pending: false,
            reply: None,
            late_write: None,
            open: false,
            stopping: false,
            rounds: 0,
        });
    }

    fn feed(&mut self, at: usize) {
        self.machines[at].watchdog_fires = Some(self.now + seconds(self.timeout_seconds.into()));
    }

    fn orders(&self, at: usize) -> Option<Vec<Order>> {
        let orders = self.api.fences.values().filter_map(|fence| Order::of(&fence.name, fence.status.as_ref()?));
        self.reaches_api(at).then(|| orders.collect())
    }

    /// The witness's process, if it would answer.
    fn call(&self, from: usize, witness: &Witness) -> Option<(usize, &Agent)> {
        let at: usize = witness.address.parse().unwrap();
        let process = self.machines[at].agent.as_ref().filter(|it| self.now >= it.paused_until)?;
        let reached = self.machines[at].side == self.machines[from].side;
        (reached && process.agent.node_uid() == Some(&witness.node_uid)).then_some((at, &process.agent))
    }

    fn ask(&self, at: usize, process: &Process) -> Reply {
        let asked = process.clock(self.now);
        if let Some(orders) = self.orders(at) {
            return Reply::Read(orders, asked);
        }
        let (node, boot) = (at.to_string(), self.machines[at].boot.to_string());
        let answers = process.agent.witnesses().into_iter().filter_map(|witness| {
            let (there, agent) = self.call(at, &witness)?;
            Some((witness, agent.answer(&node, &boot, self.orders(there).as_deref())))
        });
        Reply::Answers(answers.collect(), asked)
    }

    fn register(&mut self, at: usize, process: &mut Process) {
        process.rounds += 1;
        let surveys = process.rounds < 4 || process.rounds.is_multiple_of(6);
        if surveys && self.reaches_api(at) && self.api.boots[at] == Some(self.machines[at].boot) {
            process.agent.located(&self.api.node(at).facts, self.api.agents[at].as_ref());
            let peers =
                self.api.names.iter().zip(&self.api.agents).filter_map(|(name, it)| Peer::of(name, it.as_ref()?));
            let candidates = process.agent.candidates(peers.collect()).into_iter();
            let called: Vec<_> =
                candidates.map(|peer| (peer.clone(), self.call(at, &peer.witness).is_some())).collect();
            process.agent.called(&called);
        }
        self.write(at, process);
        if process.agent.may_open() {
            process.agent.opened(Device { kind: WatchdogKind::Hardware, timeout_seconds: self.timeout_seconds });
            process.open = true;
            self.feed(at);
        }
    }

    fn write(&mut self, at: usize, process: &mut Process) {
        let Some(wanted) = process.agent.begin_write().filter(|_| self.reaches_api(at)) else { return };
        let serial = self.api.agents[at].as_ref().map_or(0, |it| it.serial);
        if self.rng.u8(..100) >= self.flaky_writes {
            self.store(at, wanted.clone(), serial);
            process.agent.written(wanted);
        } else if self.rng.bool() {
            self.store(at, wanted, serial);
        } else {
            process.late_write = Some((wanted, serial));
        }
    }

    fn store(&mut self, at: usize, registration: NodeFenceAgentSpec, serial: i64) {
        if self.api.agents[at].as_ref().map_or(0, |it| it.serial) == serial {
            self.api.agents[at] = Some(NodeFenceAgentSpec { serial: serial + 1, ..registration });
        }
    }
}
