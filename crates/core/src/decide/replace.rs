//! `timeout.action: Replace`: whether a node is at fault, whether it may be deleted, and the count that stops that.
//!
//! It deletes machines, so every doubt keeps the node.

use std::fmt;

use taintgate_api::{
    keys,
    status::{NodeTaintPolicyStatus, Replaced},
};
use taintgate_base::{Key, Text, Time};

use super::{Decision, Hold, State, Verdict, onset::is_young};
use crate::{
    facts::{Node, jobs::Stage, pod::WorkloadPod},
    rules::{
        Gate, Requirement,
        need::{Reason, Shortfall},
    },
};

/// After so many replacements with no new node passing in between, the fault is taken not to be the machines'.
pub const MOST_IN_A_ROW: u32 = 3;
/// How many replacements a status lists.
const LISTED: usize = 10;

/// What a gate's unmet requirements say about the machine. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    /// It is at fault if this lasts for the timeout.
    Lasting,
    /// A Job has failed for good.
    Proven,
    /// Nothing can be said for the moment. The timeout runs on.
    Unknown,
    /// The node is not to be replaced, or another would fare no better. The timeout starts again.
    None,
}

impl Blame {
    fn of(reason: &Reason) -> Self {
        match reason {
            Reason::NodeUnreachable(Some(last)) => Self::of(last),
            Reason::NotListed(_) | Reason::PodStale { .. } => Self::Unknown,
            Reason::Job(job) => match job.run.stage {
                Stage::Failed => Self::Proven,
                Stage::Running => Self::Lasting,
                _ => Self::None,
            },
            Reason::DaemonSetNotFound { .. }
            | Reason::TaintNotTolerated { .. }
            | Reason::LabelsPending { .. }
            | Reason::Devices(Shortfall::NoCount { .. } | Shortfall::Unserved { .. }) => Self::None,
            Reason::DaemonSetPodMissing { .. }
            | Reason::PodMissing { .. }
            | Reason::PodNotReady { .. }
            | Reason::PodMarkedNotReady(_)
            | Reason::NodeUnreachable(None)
            | Reason::NotTargeted { .. }
            | Reason::NoneTargeted { .. }
            | Reason::ConditionNotMet(_)
            | Reason::CsiDriverMissing(_)
            | Reason::ResourceMissing(_)
            | Reason::Devices(Shortfall::TooFew { .. })
            | Reason::LabelMismatch { .. } => Self::Lasting,
        }
    }
}

/// Whether a misspelt name in the policy, or an agent that its gate keeps out, would give this reason on a healthy node.
pub fn may_be_a_mistake(reason: &Reason) -> bool {
    match reason {
        Reason::NodeUnreachable(last) => last.as_deref().is_some_and(may_be_a_mistake),
        Reason::Devices(Shortfall::TooFew { found, .. }) => *found == 0,
        Reason::PodNotReady { .. } | Reason::PodMarkedNotReady(_) | Reason::Job(_) => false,
        _ => true,
    }
}

/// Whether the gate has held the node ever since it joined.
fn was_never_released(verdict: &Verdict<'_>, node: &Node) -> bool {
    let State::Held(Hold::First, times) = verdict.state else { return false };
    // A reboot begins the hold afresh. Karpenter sets this label once the node's startup taints have gone.
    let is_first_hold = is_young(node, times.since) || node.labels.get("karpenter.sh/initialized").is_none();
    is_first_hold && verdict.tainted && (node.first_released().is_none() || !verdict.is_live())
}

/// Whether another closed gate may be what keeps this one's agents from starting, through no fault of the machine.
fn is_hindered_by(other: &Verdict<'_>, verdict: &Verdict<'_>, node: &Node) -> bool {
    let keeps_out = |gate: &Gate, requirement: &Requirement| {
        requirement.blockers_on(node).any(|blocker| gate.has(&blocker.taint.id()))
    };
    let is_in_doubt = |(requirement, reason)| {
        !keeps_out(verdict.gate, requirement) && (may_be_a_mistake(reason) || Blame::of(reason) == Blame::None)
    };
    other.gate.name != verdict.gate.name
        && other.stops_scheduling()
        && (other.gate.flaw().is_some()
            || other.unmet().all(is_in_doubt)
            || verdict.unmet().any(|(requirement, _)| keeps_out(other.gate, requirement)))
}

pub fn blame(verdict: &Verdict<'_>, decision: &Decision<'_>, node: &Node) -> Blame {
    let is_bypassed = || decision.verdicts.iter().any(|verdict| verdict.bypass.opens());
    if !verdict.selected || !was_never_released(verdict, node) || is_bypassed() {
        return Blame::None;
    }
    plant!(ReplacesForAFaultInThePolicy, return verdict.unmet().next().map_or(Blame::None, |_| Blame::Lasting));
    // A Job that waits for its turn is not what holds the node.
    let is_waiting = |reason: &Reason| {
        match reason {
            Reason::NodeUnreachable(Some(last)) => last.job(),
            other => other.job(),
        }
        .is_some_and(|job| job.run.stage == Stage::Due)
    };
    let causes = verdict.unmet().map(|(_, reason)| reason).filter(|reason| !is_waiting(reason));
    match causes.map(Blame::of).max() {
        _ if verdict.gate.flaw().is_some() => Blame::None,
        _ if decision.verdicts.iter().any(|other| is_hindered_by(other, verdict, node)) => Blame::None,
        Some(blame) => blame,
        // Only `releaseDelay` is left, which a requirement that keeps flapping never outlasts.
        None if verdict.unmet().next().is_none() => Blame::Unknown,
        None => Blame::None,
    }
}

/// When the node passed as a new one, if it did.
pub fn passed(verdict: &Verdict<'_>, node: &Node) -> Option<Time> {
    let has_passed = |template: &Text| node.runs().any(|(own, run)| own == template && run.stage == Stage::Passed);
    let is_proven = verdict.state == State::Ready && verdict.gate.jobs().all(|need| has_passed(&need.template));
    node.first_released().filter(|_| is_proven)
}

/// What is read afresh before a node is replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inspection {
    /// The Node's resourceVersion.
    pub version: String,
    /// The one that owns the Node, and names it in turn.
    pub claim: Option<NodeClaim>,
    /// Whether the Node or its NodeClaim is being deleted.
    pub is_leaving: bool,
    /// Whether either has the annotation `karpenter.sh/do-not-disrupt`.
    pub is_protected: bool,
    pub pods: Vec<WorkloadPod>,
    /// Whether a Job has failed there whose PodTemplate has since been edited or deleted.
    pub has_outdated_failure: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeClaim {
    pub name: Text,
    pub uid: Text,
}

/// Why a node that is at fault stays.
#[derive(Clone, Debug, PartialEq)]
pub enum Spared {
    DryRun,
    NoNodeClaim,
    Leaving,
    Protected,
    TemplateChanged,
    Runs(Key),
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DryRun => f.write_str("the policy is a dry run"),
            Self::NoNodeClaim => f.write_str("it has no Karpenter NodeClaim"),
            Self::Leaving => f.write_str("it is being deleted already"),
            Self::Protected => f.write_str("it is marked karpenter.sh/do-not-disrupt"),
            Self::TemplateChanged => f.write_str("the PodTemplate has changed since the Job failed"),
            Self::Runs(pod) => write!(f, "it runs the pod {pod}"),
        }
    }
}

impl Inspection {
    /// The NodeClaim to delete.
    pub fn verdict(&self, jobs_namespace: Option<&Text>) -> Result<&NodeClaim, Spared> {
        let is_workload = |pod: &&WorkloadPod| {
            plant!(ReplacesBesideWorkloads, return false);
            let kind = pod.controller.as_ref().map_or("", |(kind, _)| kind);
            let is_test =
                kind == "Job" && Some(&pod.key.namespace) == jobs_namespace && pod.labels.get(keys::NODE_JOB).is_some();
            pod.is_workload() && !is_test
        };
        match &self.claim {
            _ if self.is_leaving => Err(Spared::Leaving),
            None => Err(Spared::NoNodeClaim),
            _ if self.is_protected => Err(Spared::Protected),
            _ if self.has_outdated_failure => Err(Spared::TemplateChanged),
            _ if let Some(pod) = self.pods.iter().find(is_workload) => Err(Spared::Runs(pod.key.clone())),
            Some(claim) => Ok(claim),
        }
    }
}

/// The part of a policy's status that counts its replacements.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replacements {
    pub listed: Vec<Replaced>,
    pub in_a_row: u32,
}

impl Replacements {
    /// The stored ones. Those from before the spec's `generation`, or before a new node last `passed`, are no longer in
    /// the row.
    pub fn of(status: &NodeTaintPolicyStatus, generation: i64, passed: Time) -> Self {
        let row = status.replaced.iter().rev().take(status.replaced_in_a_row as usize);
        let in_a_row = row.filter(|entry| entry.generation == generation && Time::from(entry.at.0) >= passed).count();
        Self { listed: status.replaced.clone(), in_a_row: in_a_row as u32 }
    }

    pub fn is_braked(&self) -> bool {
        plant!(ReplacesWithoutABrake, return false);
        self.in_a_row >= MOST_IN_A_ROW
    }

    pub fn has(&self, uid: &str) -> bool {
        self.listed.iter().any(|entry| entry.uid == uid)
    }

    pub fn add(&mut self, entry: &Replaced) {
        if !self.has(&entry.uid) {
            self.listed.drain(..self.listed.len().saturating_sub(LISTED - 1));
            self.listed.push(entry.clone());
            self.in_a_row += 1;
        }
    }

    /// Takes back the last one, whose node was not deleted after all.
    pub fn withdraw(&mut self, uid: &str) {
        if self.listed.pop_if(|entry| entry.uid == uid).is_some() {
            self.in_a_row = self.in_a_row.saturating_sub(1);
        }
    }
}
