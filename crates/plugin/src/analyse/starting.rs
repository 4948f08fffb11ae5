//! Tells a node that is merely starting from one on which something has failed.

use std::time::Duration;

use taintgate_api::policy::ConditionStatus;
use taintgate_base::Time;
use taintgate_core::{
    decide::{Hold, State, Verdict},
    facts::{
        Node,
        jobs::Stage,
        pod::{JOB_RUNS, Trouble},
    },
    rules::need::{Reason, Shortfall},
};

/// How long after a join or a reboot a requirement may simply not be met yet.
const START: Duration = Duration::from_secs(5 * 60);

/// What an unmet requirement shows. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    /// Something is absent or not ready, which it may yet become.
    Absence,
    /// The kubelet is at work on it.
    Progress,
    Failure,
}

impl Symptom {
    pub fn of(reason: &Reason) -> Self {
        match reason {
            Reason::PodNotReady { trouble: Trouble::Reported(said), .. } => match &**said {
                "Pending" | "ContainerCreating" | "PodInitializing" => Self::Progress,
                "ContainersNotReady" | "ContainersNotInitialized" | "not Ready" | JOB_RUNS | "" => Self::Absence,
                _ => Self::Failure,
            },
            Reason::PodNotReady { trouble: Trouble::Unscheduled(None) | Trouble::Terminating, .. }
            | Reason::DaemonSetPodMissing { behind: Some(_), .. }
            | Reason::LabelsPending { .. } => Self::Progress,
            Reason::Job(job) => match (job.run.stage, &*job.run.message) {
                (Stage::Due | Stage::Running, _) => Self::Progress,
                (Stage::Pending, "not scheduled" | "Pending" | "ContainerCreating" | "PodInitializing") => {
                    Self::Progress
                }
                _ => Self::Failure,
            },
            Reason::Devices(Shortfall::NoCount { value: Some(_), .. } | Shortfall::Unserved { .. })
            | Reason::PodNotReady { .. }
            | Reason::DaemonSetNotFound { .. }
            | Reason::TaintNotTolerated { .. }
            | Reason::NodeUnreachable(_)
            | Reason::PodMarkedNotReady(_) => Self::Failure,
            _ => Self::Absence,
        }
    }

    /// What these reasons come to on the node. Once its start is over, each is a failure.
    pub fn on<'r>(node: &Node, reasons: impl IntoIterator<Item = &'r Reason>, now: Time) -> Self {
        let booted = node.record.valid().and_then(|record| record.rebooted).unwrap_or(node.created);
        let own = match node.condition("Ready").map(|ready| ready.status) {
            _ if now.since(booted) >= START => Self::Failure,
            Some(ConditionStatus::False) => Self::Progress,
            _ => Self::Absence,
        };
        reasons.into_iter().map(Self::of).fold(own, Self::max)
    }
}

/// Whether the gate holds the node only because it has just joined or rebooted.
pub fn is_starting(node: &Node, verdict: &Verdict<'_>, now: Time) -> bool {
    matches!(verdict.state, State::Held(Hold::First, times) if !times.stalled)
        && Symptom::on(node, verdict.unmet().map(|(_, reason)| reason), now) != Symptom::Failure
}
