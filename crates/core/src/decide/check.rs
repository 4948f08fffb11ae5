//! Whether one requirement holds on one node, and if not, why.

use taintgate_api::policy::{ConditionRef, IfAbsent};

use super::{
    Clock,
    freshness::{Age, Freshness},
    scope::Applying,
};
use crate::{
    Text, Time,
    facts::{Node, Pod, PodState},
    index::{Era, Index},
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
    /// The watch that would tell has not listed or is broken, or the report may be from before a reboot.
    Unknown(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
}

/// An outcome, and the age of the report behind it. Unless that is fresh, the report's age is all that is wrong.
struct Finding(Outcome, Age);

fn met(since: Time) -> Finding {
    Finding(Outcome::Met(since), Age::Fresh)
}

fn unmet(reason: &'static str, message: String) -> Finding {
    aged(Age::Fresh, reason, message)
}

fn aged(age: Age, reason: &'static str, message: String) -> Finding {
    let wait = Wait { reason, message };
    Finding(if age == Age::Unsure { Outcome::Unknown(wait) } else { Outcome::Unmet(wait) }, age)
}

/// `freshness` is set while the gate has not opened in this boot. Also returns the age of the report that was judged.
pub(super) fn check<'r>(
    applying: &Applying<'r>,
    node: &Node,
    index: &Index,
    freshness: Option<&Freshness<'_>>,
    clock: &mut Clock,
) -> (Check<'r>, Age) {
    let Requirement { label, need, .. } = applying.requirement;
    let finding = match (need, need.feed().filter(|feed| !index.is_current(feed))) {
        (Need::DaemonSet { placement: None, .. }, _) => {
            unmet("DaemonSetNotFound", format!("{label} does not exist yet"))
        }
        (_, Some(feed)) => {
            let wait = Wait { reason: "NotListed", message: format!("the operator cannot see {feed} yet") };
            Finding(Outcome::Unknown(wait), Age::Fresh)
        }
        (Need::DaemonSet { key, feed, placement: Some(placement), .. }, None) => {
            let own = |(_, pod): &&(Era, Pod)| pod.daemon_set.as_ref() == Some(&key.name);
            let pods = index.stamped_pods(feed, &node.name).filter(own);
            check_pods(pods, &key.namespace, freshness, clock).unwrap_or_else(|| match placement.mismatch(node) {
                Some(why) => unmet("NotTargeted", format!("{label} does not run here yet: {why}")),
                None => unmet("PodMissing", format!("{label} has no pod on the node")),
            })
        }
        (Need::Pods { feed, namespace, .. }, None) => {
            check_pods(index.stamped_pods(feed, &node.name), namespace, freshness, clock)
                .unwrap_or_else(|| unmet("PodMissing", format!("the node lacks {label}")))
        }
        (Need::Conditions(tests), None) => check_conditions(tests, node, freshness, clock),
        (Need::CsiDriver(driver), None) => {
            let own = index.csi_node(&node.name).filter(|csi| csi.owner.as_ref().is_none_or(|uid| *uid == node.uid));
            match own.is_some_and(|csi| csi.drivers.contains(driver)) {
                true => met(Time::default()),
                false => unmet("CSIDriverMissing", format!("the node's CSINode does not list {driver}")),
            }
        }
        (Need::Resource(resource), None) => match node.resources.contains(resource) {
            true => met(Time::default()),
            false => unmet("ResourceMissing", format!("the node has no allocatable {resource}")),
        },
    };
    let Finding(outcome, age) = match finding {
        Finding(Outcome::Unmet(_), _) if applying.guessed => {
            unmet("LabelsPending", format!("the node's labels may still arrive and bring it under {label}"))
        }
        finding => finding,
    };
    (Check { requirement: applying.requirement, outcome, deadlock: applying.deadlock }, age)
}

/// The best that any of the pods shows, or nothing if there is none.
fn check_pods<'a>(
    pods: impl Iterator<Item = &'a (Era, Pod)>,
    namespace: &Text,
    freshness: Option<&Freshness<'_>>,
    clock: &mut Clock,
) -> Option<Finding> {
    /// The best comes first.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Showing<'a> {
        Ready(Time),
        Old(Age, &'a Text),
        NotReady(&'a Text, &'a Text),
    }
    let showing = pods.map(|(changed, Pod { name, state, .. })| match state {
        PodState::NotReady(why) => Showing::NotReady(name, why),
        PodState::Ready { since, started } => {
            match freshness.map_or(Age::Fresh, |it| it.of_pod(*since.max(started), *changed, clock)) {
                Age::Fresh => Showing::Ready(*since),
                age => Showing::Old(age, name),
            }
        }
    });
    Some(match showing.min()? {
        Showing::Ready(since) => met(since),
        Showing::NotReady(name, why) => unmet("PodNotReady", format!("{namespace}/{name}: {why}")),
        Showing::Old(age, name) => {
            let event = if freshness.is_some_and(|it| it.rebooted) { "new boot ID" } else { "registration" };
            let relation = if age == Age::Unsure { "may predate" } else { "predates" };
            aged(age, "PodStale", format!("{namespace}/{name}: its Ready status {relation} the node's {event}"))
        }
    })
}

fn check_conditions(
    tests: &[ConditionRef],
    node: &Node,
    freshness: Option<&Freshness<'_>>,
    clock: &mut Clock,
) -> Finding {
    let (mut failures, mut youngest) = (Vec::new(), None);
    for test in tests {
        let kind = &test.kind;
        let Some(condition) = node.condition(kind) else {
            if test.if_absent == IfAbsent::Pass {
                return met(Time::default());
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
            (status, _) => match freshness.map_or(Age::Fresh, |it| it.of_condition(condition, clock)) {
                // A change of status is no flap for a test that reads only the message.
                Age::Fresh => return met(status.map(|_| condition.since).unwrap_or_default()),
                age => {
                    let verb = if age == Age::Unsure { "may not have" } else { "has not" };
                    failures.push(format!("condition {kind} {verb} been reported since the node's boot ID changed"));
                    youngest = Some(youngest.map_or(age, |other: Age| other.min(age)));
                }
            },
        }
    }
    aged(youngest.unwrap_or(Age::Fresh), "ConditionNotMet", failures.join(", and "))
}
