//! Turns each write into a log line, Events and counts.

use taintgate_api::fence::episode::{Blocker, NodeFenceStatus, Phase, Proof, Reason};
use taintgate_base::{Key, text::one_line};
use taintgate_cluster::{
    Error,
    events::{Recorder, Severity, Subject},
};
use taintgate_fence_core::controller::{Action, Fence, Node, power};

use super::metrics::Metrics;

pub struct Reporter<'a> {
    recorder: &'a Recorder,
    pub metrics: &'a Metrics,
}

impl<'a> Reporter<'a> {
    pub fn new(recorder: &'a Recorder, metrics: &'a Metrics) -> Self {
        Self { recorder, metrics }
    }

    /// `fence` is as it was before the action.
    pub fn done(&self, fence: &Fence, node: Option<&Node>, action: &Action) {
        let tell = |severity, reason, message: &str| {
            tracing::info!(node = &*fence.name, reason, "{}", one_line(message, 1000));
            // The Node outlives its NodeFence, so the story is told there while there is one.
            let subject = node.map_or_else(|| subject_of(fence), |node| Subject::node(&node.name, &node.uid));
            self.recorder.record(subject, severity, reason, message);
        };
        match action {
            Action::Guard | Action::DistrustSecret(_) => {}
            Action::Taints(change) => tell(Severity::Normal, "TaintsChanged", &change.summary),
            Action::Delete(why) => tell(Severity::Normal, "FenceEnding", why),
            Action::Finish => tell(Severity::Normal, "FenceEnded", "the node carries no taint of fencing"),
            Action::RunJob(job, _) => {
                tell(Severity::Normal, "PowerAction", &format!("the Job {} runs the action {}", job.name, job.verb))
            }
            Action::StopJob(job) => {
                tell(Severity::Normal, "PowerActionStopped", &format!("the Job {} is ended", job.name))
            }
            Action::Status(new) => {
                let old = fence.status.clone().unwrap_or_default();
                if new.phase != old.phase || new.episode != old.episode {
                    self.metrics.entered(new);
                    let (severity, reason, message) = announce(new);
                    tell(severity, reason, &message);
                }
                if let (None, Some(order)) = (&old.reset, &new.reset) {
                    tell(Severity::Warning, "ResetOrdered", &format!("the agent must end the boot {}", order.boot_id));
                }
                if !new.refusal.is_empty() && new.refusal != old.refusal {
                    tell(Severity::Warning, "ConfirmationRefused", &new.refusal);
                }
                for claim in new.voided.iter().filter(|claim| !old.voided.contains(claim)) {
                    tell(Severity::Warning, "ProofVoided", &format!("the node has shown life despite: {claim}"));
                }
                if new.is_void(Proof::PowerOff) && !old.is_void(Proof::PowerOff) {
                    self.metrics.wrong_machines.inc();
                    tell(Severity::Warning, "WrongMachine", &power::wrong_machine(&fence.name, new));
                }
                let failure = |status: &NodeFenceStatus| status.power.clone().filter(|power| !power.message.is_empty());
                if let Some(power) = failure(new).filter(|power| failure(&old).as_ref() != Some(power)) {
                    tell(Severity::Warning, "PowerActionFailed", &power.message);
                }
                let stuck = |status: &NodeFenceStatus| status.blocker.clone().filter(needs_a_person);
                if let Some(blocker) = stuck(new).filter(|blocker| stuck(&old).as_ref() != Some(blocker)) {
                    tell(Severity::Warning, "FenceBlocked", &blocker.message);
                }
            }
        }
    }

    /// Counts a failure, and tells it on the node, if one is given.
    pub fn failed(&self, action: &str, error: &Error, node: Option<&Node>) {
        self.metrics.fence_failures.inc();
        if let Some(node) = node {
            let message = format!("cannot {action}: {error}");
            self.recorder.record(Subject::node(&node.name, &node.uid), Severity::Warning, "FenceFailed", &message);
        }
    }
}

fn needs_a_person(blocker: &Blocker) -> bool {
    use Reason::*;
    matches!(
        blocker.reason,
        NoProof | TooFewHealthy | ControlPlane | PolicyInvalid | NodeReady | NodeReturned | TaintRemoved | UnknownProof
    )
}

fn subject_of(fence: &Fence) -> Subject {
    let key = Key::new("", &fence.name);
    Subject { api_version: "taintgate.dev/v1alpha1", kind: "NodeFence", key, uid: fence.uid.clone() }
}

fn announce(status: &NodeFenceStatus) -> (Severity, &'static str, String) {
    let (severity, reason, message) = match status.phase {
        Phase::Suspect => (Severity::Warning, "FenceSuspect", "the node may have failed"),
        Phase::Admitted => (Severity::Normal, "FenceAdmitted", "the node is admitted to fencing"),
        Phase::Fencing => (Severity::Warning, "FenceQuarantined", "waiting for proof that the node has stopped"),
        Phase::OutOfService => (Severity::Warning, "FenceOutOfService", "the node has stopped, as proven by "),
        Phase::Drained => (Severity::Normal, "FenceDrained", "its pods and volumes are free"),
        Phase::Recovering => {
            (Severity::Normal, "FenceRecovering", "the node is back, and is released once it has stayed healthy")
        }
    };
    (severity, reason, format!("{message}{}", if status.phase == Phase::OutOfService { &status.proof } else { "" }))
}
