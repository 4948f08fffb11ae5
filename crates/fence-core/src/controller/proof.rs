//! What proves that a node's workloads have stopped.
//!
//! Each proof is a claim that the machine is off, followed by a time in which the kubelet must not renew its Lease.
//! Silence alone proves nothing, but a renewal refutes the claim for the rest of the episode.

use std::time::Duration;

use taintgate_api::{
    duration,
    fence::{
        CLOUD_SHUTDOWN,
        episode::{Blocker, NodeFenceStatus, Proof, Reason},
        power::PowerStep,
    },
    policy::ConditionStatus,
};
use taintgate_base::Time;

use super::{confirmation::claim_of, step::Case, taints};
use crate::Moment;

/// The kubelet's default leaseDurationSeconds.
const LEASE_SECONDS: u32 = 40;

/// Where one kind of proof stands, from worst to best.
pub enum ProofState {
    /// It cannot come, for this reason.
    Absent(String),
    /// The node has just refuted the claim of this name.
    Refuted(String),
    /// It is being tried, and nothing shows yet that it can come.
    Tried(Blocker),
    /// It is in reach.
    Pending(Blocker),
    Proven(Proof),
}

/// The waits of one episode.
#[derive(Default)]
pub struct Timers {
    episode: String,
    /// When the order to reset was first seen.
    pub ordered: Option<Moment>,
    /// The arming, and when enough of its witnesses were first seen to have acknowledged the order.
    pub acknowledged: Option<(String, Moment)>,
    /// The attempt and the step of power fencing, and when they were first seen.
    pub power: Option<((u32, PowerStep), Moment)>,
    /// When the node was first seen Drained.
    pub drained: Option<Moment>,
    confirmation: Option<Silence>,
    cloud: Option<Silence>,
    pub switched: Option<Silence>,
    pub watchdog: Option<Silence>,
}

pub struct Silence {
    claim: String,
    lease: String,
    /// The last greeting of the node's agent.
    greeted: Option<Time>,
    since: Moment,
}

impl Case<'_> {
    pub fn proof_states(&self, status: &NodeFenceStatus, timers: &mut Timers) -> [ProofState; 4] {
        // Each proof hands back the waits that still run, so one whose grounds have lapsed starts over.
        let mut old = Some(std::mem::take(timers)).filter(|old| old.episode == status.episode).unwrap_or_default();
        timers.episode.clone_from(&status.episode);
        [
            self.by_confirmation(status, old.confirmation.take(), &mut timers.confirmation),
            self.by_cloud(status, old.cloud.take(), &mut timers.cloud),
            self.by_power(status, &mut old, timers),
            self.by_watchdog(status, &mut old, timers),
        ]
    }

    fn by_confirmation(&self, status: &NodeFenceStatus, old: Option<Silence>, new: &mut Option<Silence>) -> ProofState {
        match &self.fence.confirmation {
            None => ProofState::Absent("nobody has confirmed that the machine is off".to_owned()),
            Some(_) if !status.refusal.is_empty() => ProofState::Absent(status.refusal.clone()),
            Some(_) => self.listen(Proof::Confirmation, status, self.past_a_renewal(self.rules().margin), old, new),
        }
    }

    fn by_cloud(&self, status: &NodeFenceStatus, old: Option<Silence>, new: &mut Option<Silence>) -> ProofState {
        let (proof, absent) = (Proof::CloudShutdown, |why: &str| ProofState::Absent(why.to_owned()));
        match (taints::has(self.node, CLOUD_SHUTDOWN), self.rules().cloud_shutdown) {
            (false, None) => absent(""),
            (false, Some(_)) => absent("the cloud has not marked it shut down"),
            (true, None) => absent("the cloud's shutdown taint counts only with proofs.cloudShutdown"),
            _ if status.is_void(proof) => absent("the kubelet renewed its Lease under the cloud's shutdown taint"),
            _ if self.node.ready() != Some(ConditionStatus::Unknown) => {
                absent("the cloud's shutdown taint counts only while Ready is Unknown")
            }
            (true, Some(settle)) => self.listen(proof, status, self.past_a_renewal(settle), old, new),
        }
    }

    /// Lengthens a silence so that a running kubelet must break it. One renews its Lease after a quarter of the Lease's
    /// duration, plus jitter. A node that has no Lease, and that Kubernetes has given up on, has no renewal to wait for.
    pub fn past_a_renewal(&self, time: Duration) -> Duration {
        let evidence = self.view.evidence;
        if evidence.lease.is_empty() && self.node.ready() == Some(ConditionStatus::Unknown) {
            return time;
        }
        time.max(Duration::from_millis(u64::from(evidence.lease_seconds.max(LEASE_SECONDS)) * 300))
    }

    /// Upholds a claim once the kubelet and the agent have been silent for `time` since it was first seen.
    pub fn listen(
        &self,
        proof: Proof,
        status: &NodeFenceStatus,
        time: Duration,
        old: Option<Silence>,
        new: &mut Option<Silence>,
    ) -> ProofState {
        let given = self.fence.confirmation.as_ref().filter(|_| proof == Proof::Confirmation);
        let claim = given.map_or_else(|| proof.to_string(), claim_of);
        // Witnesses report a greeting late, which only the timer's proof has waited out.
        let greeted = self.last_greeting(status).filter(|_| proof.is_by_timer());
        let lease = &self.view.evidence.lease;
        let fresh = || Silence { claim: claim.clone(), lease: lease.clone(), greeted, since: self.view.ended };
        let silence = new.insert(old.filter(|old| old.claim == claim).unwrap_or_else(fresh));
        if silence.lease != *lease || greeted > silence.greeted {
            ProofState::Refuted(claim)
        } else if self.view.began >= silence.since.saturating_add(time) {
            ProofState::Proven(proof)
        } else {
            let message = format!("{proof} counts once the node has stayed silent for {}", duration::format(time));
            ProofState::Pending(Reason::Settling.because(message))
        }
    }
}
