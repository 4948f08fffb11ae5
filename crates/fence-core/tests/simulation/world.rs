//! Machines, the network between them, the faults that strike them, and the oracle.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use taintgate_api::fence::EXCLUDED;
use taintgate_base::Time;

use crate::{
    agent::Process,
    controller::Leader,
    kubernetes::Api,
    power::PowerJob,
    resets::{Cause, Ordeal},
};

pub const TICK: Duration = Duration::from_millis(500);
pub const PERMIT_SECONDS: u32 = 6;
/// The least time from the end of one boot to the next kubelet's first request.
const START_UP: Duration = seconds(11);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Default)]
pub struct Machine {
    pub off: bool,
    /// When it boots by itself after a reset.
    pub boots_at: Option<Duration>,
    pub boot: u32,
    pub kubelet_dead: bool,
    pub kubelet_starts: Duration,
    /// Whether its kubelet has fetched its pods in this boot.
    pub has_pods: bool,
    /// Its kubelet's writes to the Node fail, and all else works.
    pub node_writes_fail: bool,
    /// From this boot on its container runtime does not start.
    pub runtime_fails_from: Option<u32>,
    /// The boot whose kernel has deadlocked. A reporter on the node says so, unless it has been evicted.
    pub deadlocked_in: Option<u32>,
    /// Machines on one side reach each other. The API server is on side 0.
    pub side: u8,
    pub api_cut: bool,
    pub watchdog_fires: Option<Duration>,
    pub watchdog_broken: bool,
    pub agent: Option<Process>,
    pub agent_starts: Duration,
    /// The pods whose containers run, each with its generation.
    pub running: Vec<(usize, u32)>,
    pub resets: u32,
    pub ordeal: Ordeal,
    /// While it is suspended: the pods that it has in memory.
    pub memory: Option<Vec<(usize, u32)>>,
    /// How many seconds its wall clock is ahead.
    pub clock: i64,
}

impl Machine {
    pub fn wall_clock(&self, now: Duration) -> Time {
        Time(1_700_000_000_000 + self.clock * 1000) + now
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Moves the machines of this bit mask to a side.
    Partition(u8, u8),
    CutApiLink(usize),
    ApiDown,
    ApiUp,
    KillKubelet(usize),
    FailNodeWrites(usize),
    /// The machine comes back NotReady from its next boot.
    BreakRuntime(usize),
    Deadlock(usize),
    /// The agent goes for good, and someone else stops the watchdog.
    TakeWatchdog(usize),
    Pause(bool),
    PowerOff(usize),
    PowerOn(usize),
    /// The agent dies, and is started again after this many ticks.
    KillAgent(usize, u32),
    /// The agent dies again and again.
    CrashLoop(usize),
    PauseAgent(usize, u32),
    UpgradeAgent(usize),
    /// The API server refuses the tokens of the agents of this bit mask. Their successors have new ones.
    RevokeTokens(u8),
    /// Its kubelet stops the agent, kills it when the grace period is over, and starts none for this many ticks.
    StopAgent(usize, u32),
    Suspend(usize),
    /// It is cordoned, and its pods are moved.
    Drain(usize),
    Exclude(usize),
    KillController,
    PauseController(u32),
    DeleteFence(usize),
    RemoveFenceByForce(usize),
    RecreateNode(usize),
    /// Someone confirms, truthfully, each machine that is off.
    Confirm,
    /// The network works again.
    Reconnect,
    /// So does everything else.
    Heal,
}

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub api: Api,
    pub machines: Vec<Machine>,
    pub leader: Leader,
    pub timeout_seconds: u32,
    /// At which expiry its watchdogs reset: the first, or as Intel's TCO may, the second.
    pub expiries: u32,
    pub permit_seconds: u32,
    /// Out of 100 writes of an agent, how many lose their answer or land late.
    pub flaky_writes: u8,
    pub crash_looping: Option<usize>,
    /// How many lists of NodeFences the agents have asked for, besides those for another's question.
    pub reads: usize,
    pub two_copies: bool,
    pub tainted_alive: bool,
    /// The proof behind each out-of-service taint so far.
    pub proofs: Vec<String>,
    /// The cause of each reset so far. Only small clusters' are known.
    pub causes: Vec<Cause>,
    pub jobs: Vec<PowerJob>,
    /// How much later than usual a Job's pod starts.
    pub job_delay: Duration,
    /// Whether the kubelets that run Jobs miss their deletion.
    pub deaf_kubelets: bool,
    pub wrong_passwords: bool,
    /// The machines that Jobs have switched off.
    pub switched_off: Vec<usize>,
    /// Whether one of them had no NodeFence then.
    pub switched_off_in_service: bool,
}

impl World {
    /// A cluster in which every agent has armed.
    pub fn new(seed: u64, size: usize) -> Self {
        Self::with_control_plane(seed, size, 0)
    }

    /// The same, with this many of the first machines as control-plane nodes.
    pub fn with_control_plane(seed: u64, size: usize, control_plane: usize) -> Self {
        let mut world = Self::cold(seed, size, control_plane);
        world.run(seconds(5));
        assert!(
            world.api.agents.iter().all(|agent| agent.as_ref().is_some_and(|agent| agent.armed.is_some())),
            "seed {seed}"
        );
        world
    }

    /// Before anything has run.
    pub fn cold(seed: u64, size: usize, control_plane: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: Duration::ZERO,
            api: Api::new(size, control_plane),
            machines: (0..size).map(|_| Machine { clock: rng.i64(-3600..3600), ..Machine::default() }).collect(),
            leader: Leader::default(),
            timeout_seconds: rng.u32(2..=6),
            expiries: 1 + u32::from(seed % 3 == 2),
            permit_seconds: PERMIT_SECONDS,
            flaky_writes: 0,
            crash_looping: None,
            reads: 0,
            two_copies: false,
            tainted_alive: false,
            proofs: Vec::new(),
            causes: Vec::new(),
            jobs: Vec::new(),
            job_delay: Duration::ZERO,
            deaf_kubelets: false,
            wrong_passwords: false,
            switched_off: Vec::new(),
            switched_off_in_service: false,
            rng,
        }
    }

    /// The longest time from a feed to the reset.
    pub fn fuse(&self) -> Duration {
        seconds((self.timeout_seconds * self.expiries).into())
    }

    pub fn feed(&mut self, at: usize) {
        self.machines[at].watchdog_fires = Some(self.now + self.fuse());
    }

    /// A process that ends while it holds the watchdog makes the kernel feed that once more.
    pub fn end_agent(&mut self, at: usize, process: Option<Process>, restart: Duration) {
        if process.is_some_and(|process| process.open) {
            self.feed(at);
        }
        self.machines[at].agent_starts = self.now + restart;
    }

    pub fn reaches_api(&self, at: usize) -> bool {
        let machine = &self.machines[at];
        !self.api.down && !machine.off && machine.side == 0 && !machine.api_cut
    }

    pub fn resets(&self) -> Vec<u32> {
        self.machines.iter().map(|machine| machine.resets).collect()
    }

    pub fn run(&mut self, time: Duration) {
        let (end, is_small) = (self.now + time, self.machines.len() <= 8);
        while self.now < end {
            self.now += TICK;
            if let Some(at) = self.crash_looping.filter(|_| self.rng.u8(..3) == 0) {
                self.strike(Fault::KillAgent(at, 0));
            }
            for at in 0..self.machines.len() {
                self.hardware(at);
                self.kubelet(at);
                self.agent(at);
            }
            (0..self.machines.len()).filter(|_| is_small).for_each(|at| self.note_ordeal(at));
            self.run_jobs();
            self.controller();
            self.api.run_controllers(self.now);
            let mut seen = vec![false; self.machines.len()];
            for (pod, _) in self.machines.iter().flat_map(|machine| &machine.running) {
                self.two_copies |= std::mem::replace(&mut seen[*pod], true);
            }
        }
    }

    fn hardware(&mut self, at: usize) {
        let machine = &self.machines[at];
        if machine.watchdog_fires.is_some_and(|time| self.now >= time) && !machine.watchdog_broken {
            self.causes.push(self.cause(at));
            self.strike(Fault::PowerOff(at));
            self.machines[at].resets += 1;
            self.machines[at].boots_at = Some(self.now + TICK * self.rng.u32(2..60));
        } else if machine.boots_at.is_some_and(|time| self.now >= time) {
            self.strike(Fault::PowerOn(at));
        }
    }

    pub fn strike(&mut self, fault: Fault) {
        let (now, machines) = (self.now, &mut self.machines);
        match fault {
            Fault::Partition(mask, side) => {
                machines
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| *at < 8 && mask >> at & 1 == 1)
                    .for_each(|(_, machine)| machine.side = side);
            }
            Fault::CutApiLink(at) => machines[at].api_cut = true,
            Fault::ApiDown => self.api.down = true,
            Fault::ApiUp => self.api.down = false,
            Fault::KillKubelet(at) => machines[at].kubelet_dead = true,
            Fault::PowerOff(at) => {
                let machine = &mut machines[at];
                (machine.off, machine.agent, machine.watchdog_fires, machine.boots_at) = (true, None, None, None);
                (machine.kubelet_starts, machine.has_pods) = (now + START_UP, false);
                (machine.running, machine.memory, machine.ordeal) = Default::default();
            }
            Fault::Suspend(at) if !machines[at].off => {
                let machine = &mut machines[at];
                (machine.off, machine.memory) = (true, Some(std::mem::take(&mut machine.running)));
            }
            Fault::Suspend(_) => {}
            Fault::PowerOn(at) if machines[at].memory.is_some() => {
                let machine = &mut machines[at];
                (machine.off, machine.running) = (false, machine.memory.take().unwrap());
                // Its workloads run again before its kubelet can stop them.
                machine.kubelet_starts = now + seconds(2);
            }
            Fault::PowerOn(at) if machines[at].off => {
                let machine = &mut machines[at];
                (machine.off, machine.boots_at, machine.boot) = (false, None, machine.boot + 1);
            }
            Fault::PowerOn(_) => {}
            Fault::KillAgent(at, ticks) => {
                let process = machines[at].agent.take();
                self.end_agent(at, process, TICK * ticks);
            }
            Fault::TakeWatchdog(at) => {
                self.strike(Fault::KillAgent(at, u32::MAX));
                self.machines[at].watchdog_fires = None;
            }
            Fault::FailNodeWrites(at) => machines[at].node_writes_fail = true,
            Fault::BreakRuntime(at) => machines[at].runtime_fails_from = Some(machines[at].boot + 1),
            Fault::Deadlock(at) => machines[at].deadlocked_in = Some(machines[at].boot),
            Fault::Pause(paused) => self.api.set_policy(json!({"paused": paused})),
            Fault::CrashLoop(at) => self.crash_looping = Some(at),
            Fault::PauseAgent(at, ticks) => {
                machines[at].agent.iter_mut().for_each(|agent| agent.pause(now, TICK * ticks))
            }
            Fault::UpgradeAgent(at) => machines[at].agent.iter_mut().for_each(Process::terminate),
            Fault::RevokeTokens(mask) => {
                let struck = machines.iter_mut().enumerate().filter(|(at, _)| mask >> (at % 8) & 1 == 1);
                struck.flat_map(|(_, machine)| &mut machine.agent).for_each(|agent| agent.is_refused = true);
            }
            Fault::StopAgent(at, ticks) => {
                machines[at].agent.iter_mut().for_each(|agent| agent.evict(now, TICK * ticks))
            }
            Fault::Drain(at) => {
                self.api.edit_node(at, |node| node.is_cordoned = true);
                self.api.pods.iter_mut().filter(|pod| pod.node == Some(at)).for_each(|pod| pod.terminating = true);
            }
            Fault::Exclude(at) => {
                self.api.edit_node(at, |node| node.labels = serde_json::from_value(json!({EXCLUDED: "true"})).unwrap())
            }
            Fault::KillController => self.leader.restart(),
            Fault::PauseController(ticks) => self.leader.pause_at_next_write = Some(TICK * ticks),
            Fault::DeleteFence(at) => self.api.edit_fence(at, |fence| fence.deleting = true),
            Fault::RemoveFenceByForce(at) => _ = self.api.fences.remove(&self.api.names[at]),
            Fault::RecreateNode(at) => self.api.create_node(at),
            Fault::Confirm => (0..machines.len()).filter(|at| machines[*at].off).for_each(|at| self.api.confirm(at)),
            Fault::Reconnect => machines.iter_mut().for_each(|machine| (machine.side, machine.api_cut) = (0, false)),
            Fault::Heal => {
                for machine in machines.iter_mut() {
                    (machine.kubelet_dead, machine.node_writes_fail, machine.agent_starts) = (false, false, now);
                    (machine.runtime_fails_from, machine.deadlocked_in) = (None, None);
                    machine.agent.iter_mut().for_each(|agent| agent.is_refused = false);
                }
                // A person boots a suspended machine afresh.
                let suspended: Vec<usize> = (0..machines.len()).filter(|at| machines[*at].memory.is_some()).collect();
                suspended.into_iter().for_each(|at| self.strike(Fault::PowerOff(at)));
                (self.crash_looping, self.flaky_writes, self.leader.pause_at_next_write) = (None, 0, None);
                self.job_delay = Duration::ZERO;
                let all = (0..self.machines.len()).map(Fault::PowerOn).chain([
                    Fault::Reconnect,
                    Fault::ApiUp,
                    Fault::Pause(false),
                ]);
                all.for_each(|fault| self.strike(fault));
            }
        }
    }
}
