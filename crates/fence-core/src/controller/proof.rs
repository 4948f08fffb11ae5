//! What proves that a node's workloads have stopped.
//!
//! Each proof is a claim that the machine is off, followed by a time in which the kubelet must not renew its Lease.
//! Silence alone proves nothing, but a renewal refutes the claim for the rest of the episode.

use std::time::Duration;

use taintgate_api::{
    duration,
    fence::{
        CLOUD_SHUTDOWN,
        agent::{Arming, NodeFenceAgentSpec, WatchdogKind, Witness},
        episode::{Blocker, NodeFenceStatus},
    },
    policy::ConditionStatus,
};

use super::{
    confirmation::{self, claim_of},
    step::{Case, blocker},
    taints,
};
use crate::Moment;

pub const CLOUD: &str = "CloudShutdown";
/// The kubelet's default leaseDurationSeconds.
const LEASE_SECONDS: u32 = 40;

/// Where one kind of proof stands, from worst to best.
pub enum Standing {
    /// It cannot come, for this reason.
    Absent(String),
    /// The kubelet has just refuted the claim of this name.
    Refuted(String),
    /// It is in reach.
    Pending(Blocker),
    Proven(&'static str),
}

/// The waits of one episode.
#[derive(Default)]
pub struct Timers {
    episode: String,
    /// The arming, and when enough of its witnesses were first seen to have acknowledged the order.
    acknowledged: Option<(String, Moment)>,
    confirmation: Option<Silence>,
    cloud: Option<Silence>,
    watchdog: Option<Silence>,
}

struct Silence {
    claim: String,
    lease: String,
    since: Moment,
}

/// How long after the acknowledgements the watchdog has surely fired. A permit granted just before them lasts P. The
/// agent may stall for up to W between checking it and feeding, and the watchdog fires W after that. Clocks may differ
/// by a hundredth.
fn time_to_reset(arming: &Arming) -> Duration {
    Duration::from_millis((u64::from(arming.permit_seconds) + 2 * u64::from(arming.timeout_seconds)) * 1010)
}

impl Case<'_> {
    /// The node's agent, if it runs in the boot that the Node reports.
    pub fn agent(&self) -> Option<&NodeFenceAgentSpec> {
        let node = &self.node.facts;
        self.view.evidence.agent.as_ref().filter(|it| it.node_uid == *node.uid && it.boot_id == *node.boot_id)
    }

    pub fn standings(&self, status: &NodeFenceStatus, timers: &mut Timers) -> [Standing; 3] {
        // Each proof hands back the waits that still run, so one whose grounds have lapsed starts over.
        let old = Some(std::mem::take(timers)).filter(|old| old.episode == status.episode).unwrap_or_default();
        timers.episode.clone_from(&status.episode);
        [
            self.by_confirmation(status, old.confirmation, &mut timers.confirmation),
            self.by_cloud(status, old.cloud, &mut timers.cloud),
            self.by_watchdog(status, old.acknowledged, old.watchdog, timers),
        ]
    }

    fn by_confirmation(&self, status: &NodeFenceStatus, old: Option<Silence>, new: &mut Option<Silence>) -> Standing {
        match &self.fence.confirmation {
            None => Standing::Absent("nobody has confirmed that the machine is off".to_owned()),
            Some(_) if !status.refusal.is_empty() => Standing::Absent(status.refusal.clone()),
            Some(given) => {
                self.listen(confirmation::PROOF, claim_of(given), self.past_a_renewal(self.rules().margin), old, new)
            }
        }
    }

    fn by_cloud(&self, status: &NodeFenceStatus, old: Option<Silence>, new: &mut Option<Silence>) -> Standing {
        let absent = |why: &str| Standing::Absent(why.to_owned());
        match (taints::has(self.node, CLOUD_SHUTDOWN), self.rules().cloud_shutdown) {
            (false, None) => absent(""),
            (false, Some(_)) => absent("the cloud has not marked it shut down"),
            (true, None) => absent("the cloud's shutdown taint counts only with proofs.cloudShutdown"),
            _ if status.voided.iter().any(|it| it == CLOUD) => {
                absent("the kubelet renewed its Lease under the cloud's shutdown taint")
            }
            _ if self.node.ready() != Some(ConditionStatus::Unknown) => {
                absent("the cloud's shutdown taint counts only while Ready is Unknown")
            }
            (true, Some(settle)) => self.listen(CLOUD, CLOUD.to_owned(), self.past_a_renewal(settle), old, new),
        }
    }

    /// Lengthens a silence so that a running kubelet must break it. One renews its Lease after a quarter of the Lease's
    /// duration, plus jitter. A node that has no Lease, and that Kubernetes has given up on, has no renewal to wait for.
    fn past_a_renewal(&self, time: Duration) -> Duration {
        let evidence = self.view.evidence;
        if evidence.lease.is_empty() && self.node.ready() == Some(ConditionStatus::Unknown) {
            return time;
        }
        time.max(Duration::from_millis(u64::from(evidence.lease_seconds.max(LEASE_SECONDS)) * 300))
    }

    /// The arming whose timer would count.
    fn arming(&self, status: &NodeFenceStatus) -> Result<&Arming, &'static str> {
        if !self.rules().watchdog {
            return Err("proofs.watchdog is off");
        }
        if status.reset.as_ref().is_some_and(|order| order.boot_id != *self.node.facts.boot_id) {
            return Err("the node has booted since its reset, and an episode has only one");
        }
        if status.voided.iter().any(|it| it == "Watchdog" || it == "Softdog") {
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

    fn by_watchdog(
        &self,
        status: &NodeFenceStatus,
        acknowledged: Option<(String, Moment)>,
        silence: Option<Silence>,
        timers: &mut Timers,
    ) -> Standing {
        let arming = match self.arming(status) {
            Ok(arming) => arming,
            Err(why) => return Standing::Absent(why.to_owned()),
        };
        let has_acknowledged = |witness: &&Witness| {
            self.view.evidence.witnesses.iter().any(|(node, it)| {
                *node == witness.node && it.node_uid == witness.node_uid && it.acknowledged.contains(&status.episode)
            })
        };
        // With this many, the rest are no majority that could renew a permit.
        let needed = arming.witnesses.len().div_ceil(2);
        if status.reset.is_none() || arming.witnesses.iter().filter(has_acknowledged).count() < needed {
            let silent: Vec<&str> =
                arming.witnesses.iter().filter(|it| !has_acknowledged(it)).map(|it| &*it.node).collect();
            let message =
                format!("{needed} of its witnesses must acknowledge the reset; {} did not", silent.join(", "));
            return Standing::Pending(blocker("WitnessesPending", message));
        }
        let since = acknowledged.filter(|(id, _)| *id == arming.id).map_or(self.view.ended, |(_, since)| since);
        timers.acknowledged = Some((arming.id.clone(), since));
        if self.view.began < since + time_to_reset(arming) {
            let message = format!("the watchdog resets the node within {}", duration::format(time_to_reset(arming)));
            return Standing::Pending(blocker("WatchdogTimer", message));
        }
        let name = if arming.watchdog == WatchdogKind::Softdog { "Softdog" } else { "Watchdog" };
        self.listen(name, name.to_owned(), self.rules().margin, silence, &mut timers.watchdog)
    }

    /// Upholds a claim once the kubelet has been silent for `time` since it was first seen.
    fn listen(
        &self,
        proof: &'static str,
        claim: String,
        time: Duration,
        old: Option<Silence>,
        new: &mut Option<Silence>,
    ) -> Standing {
        let lease = &self.view.evidence.lease;
        let fresh = || Silence { claim: claim.clone(), lease: lease.clone(), since: self.view.ended };
        let silence = new.insert(old.filter(|old| old.claim == claim).unwrap_or_else(fresh));
        if silence.lease != *lease {
            Standing::Refuted(claim)
        } else if self.view.began >= silence.since.saturating_add(time) {
            Standing::Proven(proof)
        } else {
            let message = format!("{proof} counts once the kubelet has stayed silent for {}", duration::format(time));
            Standing::Pending(blocker("Settling", message))
        }
    }
}
