//! Machines, the network between them, the faults that strike them, and the oracle.

use std::time::Duration;

use fastrand::Rng;

use crate::{agent::Process, controller::Leader, kubernetes::Api};

pub const TICK: Duration = Duration::from_millis(500);
pub const PERMIT_SECONDS: u32 = 6;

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
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Moves the machines of this bit mask to a side.
    Partition(u8, u8),
    CutApiLink(usize),
    ApiDown,
    ApiUp,
    KillKubelet(usize),
    PowerOff(usize),
    PowerOn(usize),
    /// The agent dies, and is started again after this many ticks.
    KillAgent(usize, u32),
    /// The agent dies again and again.
    CrashLoop(usize),
    PauseAgent(usize, u32),
    UpgradeAgent(usize),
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
    /// Out of 100 writes of an agent, how many lose their answer or land late.
    pub flaky_writes: u8,
    pub crash_looping: Option<usize>,
    pub two_copies: bool,
    pub tainted_alive: bool,
    /// The proof behind each out-of-service taint so far.
    pub proofs: Vec<String>,
}

impl World {
    /// A cluster in which every agent has armed.
    pub fn new(seed: u64, size: usize) -> Self {
        Self::with_control_plane(seed, size, 0)
    }

    /// The same, with this many of the first machines as control-plane nodes.
    pub fn with_control_plane(seed: u64, size: usize, control_plane: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            now: Duration::ZERO,
            api: Api::new(size, control_plane),
            machines: (0..size).map(|_| Machine::default()).collect(),
            leader: Leader::default(),
            timeout_seconds: rng.u32(2..=8),
            flaky_writes: 0,
            crash_looping: None,
            two_copies: false,
            tainted_alive: false,
            proofs: Vec::new(),
            rng,
        };
        world.run(seconds(5));
        assert!(world.api.agents.iter().all(|it| it.as_ref().is_some_and(|it| it.armed.is_some())), "seed {seed}");
        world
    }

    pub fn reaches_api(&self, at: usize) -> bool {
        let machine = &self.machines[at];
        !self.api.down && !machine.off && machine.side == 0 && !machine.api_cut
    }

    pub fn resets(&self) -> Vec<u32> {
        self.machines.iter().map(|machine| machine.resets).collect()
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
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
            self.controller();
            self.api.run_controllers(self.now);
            let mut seen = 0_u32;
            for (pod, _) in self.machines.iter().flat_map(|machine| &machine.running) {
                self.two_copies |= seen & (1 << pod) != 0;
                seen |= 1 << pod;
            }
        }
    }

    fn hardware(&mut self, at: usize) {
        let machine = &self.machines[at];
        if machine.watchdog_fires.is_some_and(|time| self.now >= time) && !machine.watchdog_broken {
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
                    .filter(|(at, _)| mask >> at & 1 == 1)
                    .for_each(|(_, it)| it.side = side);
            }
            Fault::CutApiLink(at) => machines[at].api_cut = true,
            Fault::ApiDown => self.api.down = true,
            Fault::ApiUp => self.api.down = false,
            Fault::KillKubelet(at) => machines[at].kubelet_dead = true,
            Fault::PowerOff(at) => {
                let machine = &mut machines[at];
                (machine.off, machine.agent, machine.watchdog_fires, machine.boots_at) = (true, None, None, None);
                machine.running.clear();
            }
            Fault::PowerOn(at) if machines[at].off => {
                let machine = &mut machines[at];
                (machine.off, machine.boots_at, machine.boot) = (false, None, machine.boot + 1);
            }
            Fault::PowerOn(_) => {}
            Fault::KillAgent(at, ticks) => (machines[at].agent, machines[at].agent_starts) = (None, now + TICK * ticks),
            Fault::CrashLoop(at) => self.crash_looping = Some(at),
            Fault::PauseAgent(at, ticks) => machines[at].agent.iter_mut().for_each(|it| it.pause(now, TICK * ticks)),
            Fault::UpgradeAgent(at) => machines[at].agent.iter_mut().for_each(Process::terminate),
            Fault::KillController => self.leader.restart(),
            Fault::PauseController(ticks) => self.leader.pause_at_next_write = Some(TICK * ticks),
            Fault::DeleteFence(at) => self.api.edit_fence(at, |fence| fence.deleting = true),
            Fault::RemoveFenceByForce(at) => _ = self.api.fences.remove(&self.api.names[at]),
            Fault::RecreateNode(at) => self.api.create_node(at),
            Fault::Confirm => (0..machines.len()).filter(|at| machines[*at].off).for_each(|at| self.api.confirm(at)),
            Fault::Reconnect => machines.iter_mut().for_each(|it| (it.side, it.api_cut) = (0, false)),
            Fault::Heal => {
                machines.iter_mut().for_each(|it| (it.kubelet_dead, it.agent_starts) = (false, now));
                (self.crash_looping, self.flaky_writes, self.leader.pause_at_next_write) = (None, 0, None);
                let all = (0..machines.len()).map(Fault::PowerOn).chain([Fault::Reconnect, Fault::ApiUp]);
                all.for_each(|fault| self.strike(fault));
            }
        }
    }
}
