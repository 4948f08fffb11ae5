//! Whether one requirement holds on one node, and if not, why.

use taintgate_api::policy::{ConditionRef, ConditionStatus, IfAbsent};

use super::{Clock, GRACE, history::History, scope::Applying};
use crate::{
    Text, Time,
    facts::{Node, Pod, PodState},
    index::Index,
    rules::{Blocker, Need, Requirement},
    text::one_line,
};

#[derive(Debug)]
pub struct Check<'r> {
    pub requirement: &'r Requirement,
    pub outcome: Outcome,
    /// Set when the requirement is not awaited, because this taint would keep its pod out.
    pub deadlock: Option<&'r Blocker>,
}

impl<'r> Check<'r> {
    /// The taints to tolerate to end the deadlock: all of the blocking gate's, so that one edit is enough.
    pub fn missing_tolerations(&self) -> impl Iterator<Item = &'r Blocker> {
        let cause = |blocker: &'r Blocker| (blocker.gate, &blocker.daemon_set);
        let deadlock = self.deadlock.map(cause);
        self.requirement.blockers.iter().filter(move |blocker| Some(cause(blocker)) == deadlock)
    }
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// It holds, since this time where the object tells one.
    Met(Time),
    Unmet(Wait),
    /// The watch that would tell has not listed, or is broken.
    Unknown(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
}

fn unmet(reason: &'static str, message: String) -> Outcome {
    Outcome::Unmet(Wait { reason, message })
}

/// `unproven` is set while the gate has not opened in this boot: reports from before the boot are then distrusted.
pub(super) fn check<'r>(
    applying: &Applying<'r>,
    node: &Node,
    index: &Index,
    unproven: Option<&History<'_>>,
    clock: &mut Clock,
) -> Check<'r> {
    let epoch = unproven.map(|history| history.epoch);
    let Requirement { label, need, .. } = applying.requirement;
    let outcome = match (need, need.feed().filter(|feed| !index.is_current(feed))) {
        (Need::DaemonSet { placement: None, .. }, _) => {
            unmet("DaemonSetNotFound", format!("{label} does not exist yet"))
        }
        (_, Some(feed)) => {
            Outcome::Unknown(Wait { reason: "NotListed", message: format!("the operator cannot see {feed} yet") })
        }
        (Need::DaemonSet { key, feed, placement: Some(placement), .. }, None) => {
            let pods = index.pods(feed, &node.name).filter(|pod| pod.daemon_set.as_ref() == Some(&key.name));
            check_pods(pods, &key.namespace, node, epoch, clock).unwrap_or_else(|| match placement.mismatch(node) {
                Some(why) => unmet("NotTargeted", format!("{label} does not run here yet: {why}")),
                None => unmet("PodMissing", format!("{label} has no pod on the node")),
            })
        }
        (Need::Pods { feed, namespace, .. }, None) => {
            check_pods(index.pods(feed, &node.name), namespace, node, epoch, clock)
                .unwrap_or_else(|| unmet("PodMissing", format!("the node lacks {label}")))
        }
        (Need::Conditions(tests), None) => {
            check_conditions(tests, node, unproven.and_then(|history| history.rebooted), clock)
        }
        (Need::CsiDriver(driver), None) => {
            let own = index.csi_node(&node.name).filter(|csi| csi.owner.as_ref().is_none_or(|uid| *uid == node.uid));
            match own.is_some_and(|csi| csi.drivers.contains(driver)) {
                true => Outcome::Met(Time::default()),
                false => unmet("CSIDriverMissing", format!("the node's CSINode does not list {driver}")),
            }
        }
        (Need::Resource(resource), None) => match node.resources.contains(resource) {
            true => Outcome::Met(Time::default()),
            false => unmet("ResourceMissing", format!("the node has no allocatable {resource}")),
        },
    };
    let outcome = match outcome {
        Outcome::Unmet(_) if applying.guessed => {
            unmet("LabelsPending", format!("the node's labels may still arrive and bring it under {label}"))
        }
        outcome => outcome,
    };
    Check { requirement: applying.requirement, outcome, deadlock: applying.deadlock }
}

/// Whether a report of this time describes the machine as it has been since `epoch`.
fn is_trusted(reported: Time, epoch: Option<Time>, node: &Node, clock: &mut Clock) -> bool {
    let Some(epoch) = epoch.filter(|epoch| reported < epoch.second()) else { return true };
    // A kubelet that never stopped keeps its pods and never reports them anew.
    let ready = node.condition("Ready").filter(|ready| ready.status == ConditionStatus::True);
    ready.is_some_and(|ready| clock.reached(epoch.max(ready.since) + GRACE))
}

/// The best that any of the pods shows, or nothing if there is none.
fn check_pods<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    namespace: &Text,
    node: &Node,
    epoch: Option<Time>,
    clock: &mut Clock,
) -> Option<Outcome> {
    let mut ready_since: Option<Time> = None;
    let mut waiting: Option<&Pod> = None;
    for pod in pods {
        match pod.state {
            PodState::Ready { since, started } if is_trusted(since.max(started), epoch, node, clock) => {
                ready_since = Some(ready_since.map_or(since, |other| other.min(since)));
            }
            _ => waiting = waiting.filter(|other| other.name < pod.name).or(Some(pod)),
        }
    }
    ready_since.map(Outcome::Met).or_else(|| {
        waiting.map(|Pod { name, state, .. }| match state {
            PodState::NotReady(why) => unmet("PodNotReady", format!("{namespace}/{name}: {why}")),
            PodState::Ready { .. } => unmet(
                "PodStale",
                format!("{namespace}/{name}: its Ready status is older than the node or its last boot"),
            ),
        })
    })
}

/// The conditions that a kubelet writes together with the boot ID, so that they are never of another boot.
const KUBELET_CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

fn check_conditions(tests: &[ConditionRef], node: &Node, rebooted: Option<Time>, clock: &mut Clock) -> Outcome {
    let mut failures = Vec::new();
    for test in tests {
        let kind = &test.kind;
        let Some(condition) = node.condition(kind) else {
            if test.if_absent == IfAbsent::Pass {
                return Outcome::Met(Time::default());
            }
            failures.push(format!("the node has no condition {kind}"));
            continue;
        };
        let said = || {
            if condition.message.is_empty() {
                String::new()
            } else {
                format!(": {}", one_line(&condition.message, 200))
            }
        };
        match (test.status, &test.message_excludes) {
            (Some(wanted), _) if wanted != condition.status => {
                failures.push(format!("condition {kind} is {}, not {wanted}{}", condition.status, said()));
            }
            (_, Some(text)) if condition.message.contains(text) => {
                failures.push(format!("condition {kind} still says{}", said()))
            }
            _ if !KUBELET_CONDITIONS.contains(&kind.as_str())
                && !is_trusted(condition.since.max(condition.reported), rebooted, node, clock) =>
            {
                failures.push(format!("condition {kind} has not been reported since the node rebooted"));
            }
            // A change of status is no flap for a test that reads only the message.
            (status, _) => return Outcome::Met(status.map(|_| condition.since).unwrap_or_default()),
        }
    }
    unmet("ConditionNotMet", failures.join(", and "))
}
