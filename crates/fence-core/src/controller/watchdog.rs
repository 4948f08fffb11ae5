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
    step::{Case, names},
};

/// By how much the kubelet's last sign of life may follow the arming's last renewal. It spans two greetings, and is
/// less than a machine takes from a reset to its kubelet's first write.
const SLACK: Duration = Duration::from_secs(10);

/// How long after the acknowledgements the watchdog has surely fired, where R is the time from a feed to the reset.
///
/// A permit granted just before them lasts P. The agent may stall for up to R between checking it and feeding. If it is
/// killed up to R after that the kernel feeds once more, and the reset comes R later. Clocks may differ by a hundredth.
fn time_to_reset(arming: &Arming) -> Duration {
    let reset = arming.reset_seconds.unwrap_or_default().max(arming.timeout_seconds);
    Duration::from_millis((u64::from(arming.permit_seconds) + 3 * u64::from(reset)) * 1010)
}

/// How long a greeting may take to show: the time between two, a witness's round, and its write.
fn time_to_report(arming: &Arming) -> Duration {
    let permit = Duration::from_secs(arming.permit_seconds.into());
    crate::agent::beat(permit) + crate::agent::round(permit) + Duration::from_secs(1)
}

impl Case<'_> {
    /// The node's agent, if it runs in the boot that the Node reports.
    fn agent(&self) -> Option<&NodeFenceAgentSpec> {
        let node = self.node;
        self.view.evidence.agent.as_ref().filter(|agent| agent.node_uid == *node.uid && agent.boot_id == *node.boot_id)
    }

    /// The agent, if it can carry out a reset, whether or not that will prove anything.
    pub fn able_agent(&self) -> Option<&NodeFenceAgentSpec> {
        let is_allowed = self.rules().watchdog && !crate::is_excluded(&self.node.labels);
        self.agent().filter(|agent| is_allowed && (agent.armed.is_some() || agent.software_reboot))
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
        let Ok(arming) = self.arming(status) else { return };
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

    /// The last time, on its own clock, at which a witness has heard from the boot that is to end.
    pub fn last_greeting(&self, status: &NodeFenceStatus) -> Option<Time> {
        let heard = self.view.evidence.witnesses.iter().flat_map(|(_, agent)| &agent.heard);
        let heard = heard.filter(|heard| heard.episode == status.episode);
        heard.flat_map(|heard| [&heard.at, &heard.greeted]).filter_map(|at| time(at)).max()
    }

    /// Voids the timer's proof if the boot has greeted a witness since it held.
    pub fn watch_for_greetings(&self, status: &mut NodeFenceStatus) {
        let Some(proof) = Proof::named(&status.proof).filter(|proof| proof.is_by_timer()) else { return };
        let known = status.reset.as_ref().and_then(|order| time(&order.greeted));
        if known.is_some() && self.last_greeting(status) > known && !status.is_void(proof) {
            status.voided.push(proof.to_string());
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
            return Err("the node showed life after the watchdog should have fired");
        }
        match self.agent().and_then(|agent| agent.armed.as_ref()) {
            None => Err("no agent is armed in this boot"),
            Some(arming)
                if arming.reset_seconds.is_none()
                    || arming.timeout_seconds == 0
                    || arming.permit_seconds == 0
                    || arming.witnesses.is_empty() =>
            {
                Err("the agent's registration lacks resetSeconds, a timeout, a permit or a witness")
            }
            Some(arming) if arming.watchdog == WatchdogKind::Softdog && !self.rules().softdog => {
                Err("the agent has softdog, which counts only with proofs.softdog")
            }
            Some(arming) => Ok(arming),
        }
    }

    fn acknowledgement(&self, witness: &Witness, status: &NodeFenceStatus) -> Option<&NodeFenceAgentSpec> {
        let (_, agent) = self.view.evidence.witnesses.iter().find(|(node, _)| *node == witness.node)?;
        // Without a renewal it may have released the node, which then counts on it to stay up.
        let has_renewal = agent.heard.iter().any(|heard| heard.episode == status.episode);
        (agent.node_uid == witness.node_uid && agent.acknowledged.contains(&status.episode) && has_renewal)
            .then_some(agent)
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
            let silent = silent.map(|witness| &witness.node).filter(|node| ***node != *self.node.name);
            let silent = names(silent).unwrap_or_default();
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
        if order.is_some_and(|order| !order.renewed) {
            let stale = "no witness heard the agent hold its watchdog up to the kubelet's last sign of life";
            return self.eviction_pending().map_or(ProofState::Absent(stale.to_owned()), ProofState::Pending);
        }
        let proof = if arming.watchdog == WatchdogKind::Softdog { Proof::Softdog } else { Proof::Watchdog };
        let silence = self.rules().margin.max(time_to_report(arming));
        self.listen(proof, status, silence, old.watchdog.take(), &mut timers.watchdog)
    }
}

fn time(text: &str) -> Option<Time> {
    serde_json::from_value(text.into()).ok()
}
