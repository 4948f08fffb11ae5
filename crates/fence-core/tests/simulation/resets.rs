//! Why each machine was reset, as the oracle sees it.

use std::time::Duration;

use crate::world::{World, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The controller had ordered it.
    Ordered,
    /// Its own agent was killed or frozen, which is what a watchdog is for.
    AgentFailed,
    /// It had neither the API server nor a majority of the fleet.
    CutOff,
    /// None of these.
    Needless,
}

/// What has befallen one boot.
#[derive(Default)]
pub struct Ordeal {
    was_ordered: bool,
    agent_failed: Option<Duration>,
    /// The last time at which it had been cut off for half a permit, and since when it has been.
    cut_off: (Option<Duration>, Option<Duration>),
}

impl World {
    /// Whether it reaches more than half of the fleet, itself included. The fleet is the workers, or for a sole worker the
    /// control plane. Without the API server an agent knows only those that it has registered, so it needs as much of them.
    fn has_majority(&self, at: usize) -> bool {
        let is_up = |other: usize, uid: &str| {
            let machine = &self.machines[other];
            let serves = machine.agent.as_ref().is_some_and(|agent| agent.can_serve(uid, self.now));
            other == at || (machine.side == self.machines[at].side && serves)
        };
        let is_most = |up: Vec<bool>| up.iter().filter(|is_up| **is_up).count() * 2 > up.len();
        let has_workers = (self.api.control_plane..self.machines.len()).any(|other| other != at);
        let is_member = |other: &usize| *other == at || !has_workers || *other >= self.api.control_plane;
        let fleet = (0..self.machines.len()).filter(is_member).map(|other| is_up(other, &self.api.node(other).uid));
        let mut registered = self.machines[at].agent.iter().flat_map(|agent| &agent.armings).map(|witnesses| {
            let others = witnesses.iter().filter(|witness| witness.node != *self.api.names[at]);
            others.map(|witness| is_up(witness.address.parse().unwrap(), &witness.node_uid)).chain([true]).collect()
        });
        is_most(fleet.collect()) && registered.all(is_most)
    }

    pub fn note_ordeal(&mut self, at: usize) {
        let (machine, now) = (&self.machines[at], self.now);
        let fence = self.api.fences.get(&self.api.names[at]);
        let order = fence.and_then(|fence| fence.status.as_ref()?.reset.as_ref());
        let was_ordered = order.is_some_and(|order| order.boot_id == machine.boot.to_string());
        let has_failed = machine.agent.as_ref().is_none_or(|agent| agent.is_frozen(now) || !agent.open);
        let has_api = self.reaches_api(at) && machine.agent.as_ref().is_some_and(|agent| !agent.is_refused);
        let is_cut_off = !has_api && !has_failed && !self.has_majority(at);
        let half = seconds(self.permit_seconds.into()) / 2;

        let ordeal = &mut self.machines[at].ordeal;
        ordeal.was_ordered |= was_ordered;
        ordeal.agent_failed = has_failed.then_some(now).or(ordeal.agent_failed);
        let since = is_cut_off.then(|| ordeal.cut_off.1.unwrap_or(now));
        ordeal.cut_off = (since.filter(|since| now >= *since + half).map(|_| now).or(ordeal.cut_off.0), since);
    }

    /// Of a reset that happens now.
    pub fn cause(&self, at: usize) -> Cause {
        let ordeal = &self.machines[at].ordeal;
        let is_recent = |time: Option<Duration>| time.is_some_and(|time| self.now <= time + self.fuse() + seconds(1));
        match () {
            () if ordeal.was_ordered => Cause::Ordered,
            () if is_recent(ordeal.agent_failed) => Cause::AgentFailed,
            () if is_recent(ordeal.cut_off.0) => Cause::CutOff,
            () => Cause::Needless,
        }
    }
}
