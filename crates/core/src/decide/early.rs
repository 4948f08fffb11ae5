//! Which of a node's pods started before a gate first opened in this boot. In doubt, a pod did not.
//!
//! A sandbox's start and an agent's Ready are both dated by the kubelet, so the node's clock need not be right. They
//! are whole seconds, so a pod is early only if its second is an earlier one.

use std::{fmt, time::Duration};

use serde::{Serialize, Serializer};
use taintgate_api::policy::EarlyPodAction;
use taintgate_base::Time;

use super::{State, Verdict};
use crate::{
    facts::{Node, clock::GRACE, index::Index, pod::WorkloadPod, record::Span},
    rules::{need::Need, policy::EarlyPodSettings},
};

/// An agent's pod that is created later than this after its node may have replaced one that was ready.
const WITH_THE_NODE: Duration = Duration::from_secs(1);

/// Why an early pod is not evicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exemption {
    MirrorPod,
    NoController,
    RunsToCompletion,
    HostNetwork,
    BeforeThePolicy,
    ActionIsReport,
    DryRun,
    Bypassed,
    GateNotReady,
    NoPermission,
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MirrorPod => "it is a mirror pod",
            Self::NoController => "no controller would replace it",
            Self::RunsToCompletion => "it runs to completion, and an eviction could fail its Job",
            Self::HostNetwork => "it is on the host's network, and earlyPods.hostNetwork is not set",
            Self::BeforeThePolicy => "it started before earlyPods was in force",
            Self::ActionIsReport => "the action is Report",
            Self::DryRun => "the policy is a dry run",
            Self::Bypassed => "the gate is bypassed or overridden",
            Self::GateNotReady => "the gate's requirements do not all hold now",
            Self::NoPermission => "the operator lacks the permission to evict",
        })
    }
}

impl Serialize for Exemption {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, PartialEq)]
pub struct Early<'a> {
    pub pod: &'a WorkloadPod,
    pub sandbox: Time,
    /// Why no eviction can ever fix it, if so.
    pub exempt: Option<Exemption>,
}

#[derive(Debug, Default)]
pub struct Judged<'a> {
    pub early: Vec<Early<'a>>,
    /// Whether a later look may find more: a status is from before the boot, or an early sandbox is still empty.
    pub is_open: bool,
    /// Whether a pod has no sandbox. The report of one may be a moment behind the agent's.
    pub may_lag: bool,
}

/// Judges all the pods of a node by one gate. Nothing is early for a policy without `earlyPods`.
pub fn judge<'a>(verdict: &Verdict<'_>, node: &Node, pods: &'a [WorkloadPod], index: &Index) -> Judged<'a> {
    let gate = verdict.gate;
    let (Some(span), Some(settings), Some(taint)) = (verdict.window, &gate.policy.early_pods, gate.taints().next())
    else {
        return Judged::default();
    };
    let mut judged = Judged::default();
    let until = if span.watched { Some(span.until) } else { borne_out(verdict, span, node, pods) };
    let Some(until) =
        until.filter(|_| verdict.has_rebooted || !had_a_predecessor(node, span, pods)).map(|until| span.delayed(until))
    else {
        return judged;
    };
    let is_concerned = |pod: &&WorkloadPod| {
        let namespace = index.namespace(&pod.key.namespace).map(|namespace| &namespace.labels);
        settings.pods.matches(&pod.labels)
            && (settings.namespaces.0.is_empty() || namespace.is_some_and(|labels| settings.namespaces.matches(labels)))
            && !pod.tolerations.iter().any(|toleration| toleration.tolerates(taint))
            && !gate.requirements.iter().any(|requirement| requirement.need.is_met_by(pod))
            // A clock that is stepped back can date a later pod into the window.
            && pod.created.max(pod.scheduled.unwrap_or_default()) <= span.delayed(span.seen)
    };
    for pod in pods.iter().filter(is_concerned) {
        match pod.sandbox {
            Some(sandbox) if sandbox < span.from => {
                judged.is_open |= node.record.valid().is_some_and(|record| record.rebooted.is_some())
            }
            Some(sandbox) if sandbox < until && pod.has_started => {
                judged.early.push(Early { pod, sandbox, exempt: exemption(pod, span, settings) })
            }
            Some(sandbox) => judged.is_open |= sandbox < until,
            None => judged.may_lag |= pod.is_live && pod.accepted.is_some(),
        }
    }
    judged
}

/// Why the gate evicts none of its early pods from this node now, if so.
pub fn restraint(verdict: &Verdict<'_>) -> Option<Exemption> {
    let policy = &verdict.gate.policy;
    match policy.early_pods.as_ref().map(|settings| settings.action) {
        None | Some(EarlyPodAction::Report) => Some(Exemption::ActionIsReport),
        _ if policy.dry_run => Some(Exemption::DryRun),
        _ if verdict.bypass.opens() => Some(Exemption::Bypassed),
        // Its replacement would start without the agent too.
        _ if verdict.state != State::Ready || !verdict.ready() => Some(Exemption::GateNotReady),
        Some(EarlyPodAction::Evict) => None,
    }
}

fn exemption(pod: &WorkloadPod, span: Span, settings: &EarlyPodSettings) -> Option<Exemption> {
    match pod.controller {
        _ if pod.is_mirror => Some(Exemption::MirrorPod),
        None => Some(Exemption::NoController),
        Some(_) if pod.runs_to_completion => Some(Exemption::RunsToCompletion),
        Some(_) if pod.is_on_host_network && !settings.host_network => Some(Exemption::HostNetwork),
        Some(_) => (!span.asked).then_some(Exemption::BeforeThePolicy),
    }
}

/// Whether, for the window of a join, the pods show that the machine ran under an earlier Node. Its agent may have
/// been ready then. A DaemonSet makes a pod only for a Node that exists, and only a static pod starts before there is one.
fn had_a_predecessor(node: &Node, span: Span, pods: &[WorkloadPod]) -> bool {
    let is_older = |pod: &WorkloadPod| {
        (pod.created < node.created && pod.controller.as_ref().is_some_and(|(kind, _)| *kind == "DaemonSet"))
            || (!pod.is_mirror && pod.accepted.is_some_and(|accepted| accepted < span.from))
    };
    pods.iter().any(is_older)
}

/// The end of a window that no one watched throughout, in which an agent may have been ready before.
///
/// It was not before its containers started, if they are in their first run in the boot's first pod. Its present Ready
/// may follow a mere flap, as at a kubelet's restart, so that counts only if it was seen to come, and came soon.
fn borne_out(verdict: &Verdict<'_>, span: Span, node: &Node, pods: &[WorkloadPod]) -> Option<Time> {
    let record = node.record.valid();
    // The span may have been cut from a late heartbeat, before the Event of the reboot was found.
    let began = record.and_then(|record| record.booted).map_or(span.from, |booted| booted.min(span.from));
    let is_first = |pod: &WorkloadPod| match record.and_then(|record| record.rebooted) {
        Some(_) => pod.accepted.unwrap_or(pod.created) <= began,
        None => pod.created <= node.created + WITH_THE_NODE,
    };
    let first_start = |pod: &WorkloadPod| {
        pod.started.filter(|_| is_first(pod) && pod.earlier_run.is_none_or(|started| started < began))
    };
    let awaited = verdict.awaited().map(|check| &check.requirement.need);
    let start_of = |need: &Need| pods.iter().filter(|pod| need.is_met_by(pod)).map(first_start).min().flatten();
    let starts: Vec<Option<Time>> = awaited.filter(|need| need.waits_for_pods()).map(start_of).collect();
    let latest = starts.iter().copied().max().flatten()?;
    let is_timed = span.timed && !starts.contains(&None) && span.until <= latest + GRACE;
    Some(if is_timed { span.until } else { latest.min(span.until) })
}
