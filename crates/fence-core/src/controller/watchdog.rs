//! The proofs that rest on an order to the node's agent: its watchdog's timer, and the boot that follows the reset.

use std::time::Duration;

use taintgate_api::{
    duration,
    fence::{
        agent::{Arming, NodeFenceAgentSpec, WatchdogKind, Witness},
        episode::{NodeFenceStatus, Proof, Reason, Reset},
    },
};
use taintgate_base::Time;

use super::{
    proof::{ProofState, Timers},
    step::Case,
};

/// By how much the kubelet's last sign of life may follow the arming's last renewal. It spans two greetings, and is
/// less than a machine takes from a reset to its kubelet's first write.
const SLACK: Duration = Duration::from_secs(10);

/// How long after the acknowledgements the watchdog has surely fired, where R is the time from a feed to the reset.
///
/// A permit granted just before them lasts P. The agent may stall for up to R between checking it and feeding. If it is
/// killed up to R after that the kernel feeds once more, and the reset comes R later. Clocks may differ by a hundredth.
fn time_to_reset(arming: &Arming) -> Duration {
    // An agent that does not say may have a watchdog that resets at its second expiry.
    let reset = arming.reset_seconds.map_or(2 * u64::from(arming.timeout_seconds), u64::from);
    Duration::from_millis((u64::from(arming.permit_seconds) + 3 * reset.max(arming.timeout_seconds.into())) * 1010)
}

impl Case<'_> {
    /// The node's agent, if it runs in the boot that the Node reports.
    fn agent(&self) -> Option<&NodeFenceAgentSpec> {
        let node = self.node;
        self.view.evidence.agent.as_ref().filter(|agent| agent.node_uid == *node.uid && agent.boot_id == *node.boot_id)
    }

    /// The agent, if it can carry out a reset, whether or not that will prove anything.
    pub fn able_agent(&self) -> Option<&NodeFenceAgentSpec> {
        self.agent().filter(|agent| self.rules().watchdog && (agent.armed.is_some() || agent.software_reboot))
    }

    pub fn order_reset(&self, status: &mut NodeFenceStatus) {
        let Some(agent) = self.able_agent() else { return };
        let order = status.reset.get_or_insert_with(|| Reset { boot_id: agent.boot_id.clone(), ..Reset::default() });
        if order.boot_id == agent.boot_id {
            order.witnesses =
                agent.armed.iter().flat_map(|arming| &arming.witnesses).map(|witness| witness.node.clone()).collect();
        }
    }

    /// Notes that the armed boot was the last to fetch the node's pods before they were evicted.
    ///
    /// A kubelet can start pods before it reports its new boot ID, and an agent can lose its watchdog while its
    /// registration stands. Either way the kubelet's signs of life go on after the arming's renewals have ended.
    pub fn seal(&self, status: &mut NodeFenceStatus) {
        let Some(arming) = self.arming(status).ok().filter(|arming| arming.reset_seconds.is_some()) else { return };
        let renewals = self.acknowledging(arming, status).flat_map(|agent| &agent.heard);
        let renewed =
            renewals.filter(|renewal| renewal.episode == status.episode).filter_map(|renewal| time(&renewal.at)).max();
        let signs = [&self.view.evidence.lease, &self.node.heartbeat].map(|sign| time(sign));
        let is_renewed = renewed.is_some_and(|renewed| signs.iter().flatten().all(|sign| *sign <= renewed + SLACK));
        let is_evicted = self.quarantine().is_none() && self.eviction_pending().is_none();
        if let Some(order) = status.reset.as_mut().filter(|_| is_renewed && is_evicted) {
            order.renewed = true;
            order.contained |= self.view.evidence.pods.iter().all(|pod| pod.terminating || !pod.must_leave());
        }
    }

    /// The arming whose timer would count.
    fn arming(&self, status: &NodeFenceStatus) -> Result<&Arming, &'static str> {
        if !self.rules().watchdog {
            return Err("proofs.watchdog is off");
        }
        if status.reset.as_ref().is_some_and(|order| order.boot_id != *self.node.boot_id) {
            return Err("the node has booted since its reset, and may have started its pods again");
        }
        if [Proof::Watchdog, Proof::Softdog].iter().any(|proof| status.is_void(*proof)) {
            return Err("the kubelet renewed its Lease after the watchdog should have fired");
        }
        match self.agent().and_then(|agent| agent.armed.as_ref()) {
            None => Err("no agent is armed in this boot"),
            Some(arming)
                if arming.timeout_seconds == 0 || arming.permit_seconds == 0 || arming.witnesses.is_empty() =>
            {
                Err("the agent's registration lacks a timeout, a permit or a witness")
            }
            Some(arming) if arming.watchdog == WatchdogKind::Softdog && !self.rules().softdog => {
                Err("the agent has softdog, which counts only with proofs.softdog")
            }
            Some(arming) => Ok(arming),
        }
    }

    fn acknowledgement(&self, witness: &Witness, status: &NodeFenceStatus) -> Option<&NodeFenceAgentSpec> {
        let (_, agent) = self.view.evidence.witnesses.iter().find(|(node, _)| *node == witness.node)?;
        (agent.node_uid == witness.node_uid && agent.acknowledged.contains(&status.episode)).then_some(agent)
    }

    fn acknowledging(&self, arming: &Arming, status: &NodeFenceStatus) -> impl Iterator<Item = &NodeFenceAgentSpec> {
        arming.witnesses.iter().filter_map(|witness| self.acknowledgement(witness, status))
    }

    pub fn by_watchdog(&self, status: &NodeFenceStatus, old: &mut Timers, timers: &mut Timers) -> ProofState {
        let (order, boot) = (status.reset.as_ref(), &*self.node.boot_id);
        if order.is_some_and(|order| order.contained && !boot.is_empty() && order.boot_id != boot) {
            return ProofState::Proven(Proof::NewBoot);
        }
        timers.ordered = order.map(|_| old.ordered.unwrap_or(self.view.ended));
        let arming = match self.arming(status) {
            Ok(arming) => arming,
            Err(why) => return ProofState::Absent(why.to_owned()),
        };
        // With this many, the rest are no majority that could renew a permit.
        let needed = arming.witnesses.len().div_ceil(2);
        if order.is_none() || self.acknowledging(arming, status).count() < needed {
            let silent = arming.witnesses.iter().filter(|witness| self.acknowledgement(witness, status).is_none());
            let silent = silent.map(|witness| &*witness.node).collect::<Vec<_>>().join(", ");
            let message = format!("{needed} of its witnesses must acknowledge the reset; {silent} did not");
            // By then the order has done all that it can, and the node need keep no other waiting.
            let is_overdue = |since| self.view.began >= since + time_to_reset(arming) * 2 || self.lacked_proof();
            return match timers.ordered.is_some_and(is_overdue) {
                true => ProofState::Absent(message),
                false => ProofState::Pending(Reason::WitnessesPending.because(message)),
            };
        }
        let known = old.acknowledged.take().filter(|(id, _)| *id == arming.id);
        let since = known.map_or(self.view.ended, |(_, since)| since);
        timers.acknowledged = Some((arming.id.clone(), since));
        if self.view.began < since + time_to_reset(arming) {
            let message = format!("the watchdog resets the node within {}", duration::format(time_to_reset(arming)));
            return ProofState::Pending(Reason::WatchdogTimer.because(message));
        }
        if arming.reset_seconds.is_some() && order.is_some_and(|order| !order.renewed) {
            let stale = "no witness heard the agent hold its watchdog up to the kubelet's last sign of life";
            return self.eviction_pending().map_or(ProofState::Absent(stale.to_owned()), ProofState::Pending);
        }
        let proof = if arming.watchdog == WatchdogKind::Softdog { Proof::Softdog } else { Proof::Watchdog };
        self.listen(proof, proof.to_string(), self.rules().margin, old.watchdog.take(), &mut timers.watchdog)
    }
}

fn time(text: &str) -> Option<Time> {
    serde_json::from_value(text.into()).ok()
}
