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
    proof::{Standing, Timers},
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
        self.view.evidence.agent.as_ref().filter(|it| it.node_uid == *node.uid && it.boot_id == *node.boot_id)
    }

    /// The agent, if it can carry out a reset, whether or not that will prove anything.
    pub fn able_agent(&self) -> Option<&NodeFenceAgentSpec> {
        self.agent().filter(|agent| self.rules().watchdog && (agent.armed.is_some() || agent.software_reboot))
    }

    pub fn order_reset(&self, status: &mut NodeFenceStatus) {
        let Some(agent) = self.able_agent() else { return };
        let order = status.reset.get_or_insert_with(|| Reset { boot_id: agent.boot_id.clone(), ..Reset::default() });
        if order.boot_id == agent.boot_id {
            order.witnesses = agent.armed.iter().flat_map(|it| &it.witnesses).map(|it| it.node.clone()).collect();
        }
    }

    /// Notes that the armed boot was the last to fetch the node's pods before they were evicted.
    ///
    /// A kubelet can start pods before it reports its new boot ID, and an agent can lose its watchdog while its
    /// registration stands. Either way the kubelet's signs of life go on after the arming's renewals have ended.
    pub fn seal(&self, status: &mut NodeFenceStatus) {
        let Some(arming) = self.arming(status).ok().filter(|it| it.reset_seconds.is_some()) else { return };
        let renewals = self.acknowledging(arming, status).flat_map(|it| &it.heard);
        let renewed = renewals.filter(|it| it.episode == status.episode).filter_map(|it| time(&it.at)).max();
        let signs = [&self.view.evidence.lease, &self.node.heartbeat].map(|it| time(it));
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
            Some(it) if it.timeout_seconds == 0 || it.permit_seconds == 0 || it.witnesses.is_empty() => {
                Err("the agent's registration lacks a timeout, a permit or a witness")
            }
            Some(it) if it.watchdog == WatchdogKind::Softdog && !self.rules().softdog => {
                Err("the agent has softdog, which counts only with proofs.softdog")
            }
            Some(arming) => Ok(arming),
        }
    }

    fn acknowledgement(&self, witness: &Witness, status: &NodeFenceStatus) -> Option<&NodeFenceAgentSpec> {
        let (_, it) = self.view.evidence.witnesses.iter().find(|(node, _)| *node == witness.node)?;
        (it.node_uid == witness.node_uid && it.acknowledged.contains(&status.episode)).then_some(it)
    }

    fn acknowledging(&self, arming: &Arming, status: &NodeFenceStatus) -> impl Iterator<Item = &NodeFenceAgentSpec> {
        arming.witnesses.iter().filter_map(|it| self.acknowledgement(it, status))
    }

    pub fn by_watchdog(&self, status: &NodeFenceStatus, old: &mut Timers, timers: &mut Timers) -> Standing {
        let (order, boot) = (status.reset.as_ref(), &*self.node.boot_id);
        if order.is_some_and(|order| order.contained && !boot.is_empty() && order.boot_id != boot) {
            return Standing::Proven(Proof::NewBoot);
        }
        timers.ordered = order.map(|_| old.ordered.unwrap_or(self.view.ended));
        let arming = match self.arming(status) {
            Ok(arming) => arming,
            Err(why) => return Standing::Absent(why.to_owned()),
        };
        // With this many, the rest are no majority that could renew a permit.
        let needed = arming.witnesses.len().div_ceil(2);
        if order.is_none() || self.acknowledging(arming, status).count() < needed {
            let silent = arming.witnesses.iter().filter(|it| self.acknowledgement(it, status).is_none());
            let silent = silent.map(|it| &*it.node).collect::<Vec<_>>().join(", ");
            let message = format!("{needed} of its witnesses must acknowledge the reset; {silent} did not");
            // By then the order has done all that it can, and the node need keep no other waiting.
            let is_overdue = |since| self.view.began >= since + time_to_reset(arming) * 2 || self.lacked_proof();
            return match timers.ordered.is_some_and(is_overdue) {
                true => Standing::Absent(message),
                false => Standing::Pending(Reason::WitnessesPending.because(message)),
            };
        }
        let known = old.acknowledged.take().filter(|(id, _)| *id == arming.id);
        let since = known.map_or(self.view.ended, |(_, since)| since);
        timers.acknowledged = Some((arming.id.clone(), since));
        if self.view.began < since + time_to_reset(arming) {
            let message = format!("the watchdog resets the node within {}", duration::format(time_to_reset(arming)));
            return Standing::Pending(Reason::WatchdogTimer.because(message));
        }
        if arming.reset_seconds.is_some() && order.is_some_and(|order| !order.renewed) {
            let stale = "no witness heard the agent hold its watchdog up to the kubelet's last sign of life";
            return self.eviction_pending().map_or(Standing::Absent(stale.to_owned()), Standing::Pending);
        }
        let proof = if arming.watchdog == WatchdogKind::Softdog { Proof::Softdog } else { Proof::Watchdog };
        self.listen(proof, proof.to_string(), self.rules().margin, old.watchdog.take(), &mut timers.watchdog)
    }
}

fn time(text: &str) -> Option<Time> {
    serde_json::from_value(text.into()).ok()
}
