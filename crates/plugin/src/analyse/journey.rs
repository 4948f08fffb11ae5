//! One node's way from its join, or its last reboot, to its open gates.
//!
//! Kubernetes keeps only the last time of each change. One that lies after a gate's opening, or before the start, is
//! not the time that is asked for, and counts as unknown.

use std::{collections::HashMap, time::Duration};

use serde::Serialize;
use taintgate_api::{keys, policy::ConditionStatus};
use taintgate_base::{Text, Time};
use taintgate_core::{
    decide::{Check, Decision, Verdict},
    facts::{Node, index::Feed, record::Phase},
    rules::need::Outcome,
};

use crate::workload::pod::Pod;

/// The awaited pods, by their watch and their node.
pub type Pods = HashMap<(Feed, Text), Vec<Pod>>;

/// Kubernetes' times are whole seconds, from more than one clock.
const SLACK: Duration = Duration::from_secs(2);
/// Where no gate's opening is on record, a later time is taken for a later change.
const LONGEST_START: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "state")]
pub enum Mark {
    Done { at: Time, seconds: u64 },
    Waiting,
    Unknown { why: &'static str },
}

impl Mark {
    pub fn seconds(self) -> Option<u64> {
        if let Self::Done { seconds, .. } = self { Some(seconds) } else { None }
    }
}

const UNTIMED: Mark = Mark::Unknown { why: "Kubernetes keeps no time for it" };

#[derive(Serialize)]
pub struct Step {
    pub name: Text,
    #[serde(flatten)]
    pub mark: Mark,
}

#[derive(Serialize)]
pub struct Leg {
    pub requirement: Text,
    /// The last is the requirement's being met.
    pub steps: Vec<Step>,
    /// Whether the node waited for it longest. Within one second, several can be.
    pub last: bool,
}

impl Leg {
    pub fn end(&self) -> Mark {
        self.steps.last().map_or(UNTIMED, |step| step.mark)
    }
}

#[derive(Serialize)]
pub struct Journey {
    pub node: Text,
    pub start: Time,
    /// Whether the start is a reboot, and not the node's creation.
    pub rebooted: bool,
    pub ready: Mark,
    pub requirements: Vec<Leg>,
    /// Each is named after its policy.
    pub gates: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Start {
    at: Time,
    rebooted: bool,
}

impl Start {
    /// For a time that is of this start only if it is no later than `bound`.
    fn mark(self, at: Option<Time>, bound: Time) -> Mark {
        let why = match at {
            None => return Mark::Waiting,
            Some(at) if at + SLACK < self.at && self.rebooted => "before the reboot",
            Some(at) if at + SLACK < self.at => "before the join, by the node's clock",
            Some(at) if at > bound + SLACK => "changed since, or on a fast clock",
            Some(at) => return Mark::Done { at: at.second(), seconds: at.second().since(self.at).as_secs() },
        };
        Mark::Unknown { why }
    }
}

impl Journey {
    pub fn of(node: &Node, decision: &Decision<'_>, pods: &Pods) -> Self {
        let record = node.record.valid();
        let rebooted = record.and_then(|record| record.booted.or(record.rebooted));
        let start = Start { at: rebooted.unwrap_or(node.created).second(), rebooted: rebooted.is_some() };
        let verdicts: Vec<&Verdict<'_>> =
            decision.verdicts.iter().filter(|verdict| verdict.matched() && !verdict.gate.dedicates()).collect();
        let openings: Vec<(Mark, Option<Time>)> =
            verdicts.iter().map(|verdict| opening(verdict, node, start)).collect();
        let usual = start.at + LONGEST_START;
        let mut legs: Vec<Leg> = Vec::new();
        for check in verdicts.iter().flat_map(|verdict| verdict.awaited()) {
            let label = &check.requirement.label;
            if legs.iter().all(|leg| leg.requirement != *label) {
                let awaits =
                    |verdict: &Verdict<'_>| verdict.checks.iter().any(|check| check.requirement.label == *label);
                let bounds = verdicts
                    .iter()
                    .zip(&openings)
                    .filter(|(verdict, _)| awaits(verdict))
                    .filter_map(|(_, opening)| opening.1);
                let steps = steps(check, node, pods, start, bounds.max().unwrap_or(usual));
                legs.push(Leg { requirement: label.clone(), steps, last: false });
            }
        }
        let met = verdicts.iter().zip(&openings).filter_map(|(verdict, (mark, _))| {
            Some(mark.seconds()?.saturating_sub(verdict.gate.policy.release_delay.as_secs()))
        });
        mark_the_last(&mut legs, met.max());
        let ready =
            node.condition("Ready").filter(|ready| ready.status == ConditionStatus::True).map(|ready| ready.since);
        Self {
            node: node.name.clone(),
            start: start.at,
            rebooted: start.rebooted,
            ready: start.mark(ready, openings.iter().filter_map(|opening| opening.1).fold(usual, Time::max)),
            requirements: legs,
            gates: verdicts
                .iter()
                .zip(openings)
                .map(|(verdict, (mark, _))| Step { name: verdict.gate.name.clone(), mark })
                .collect(),
        }
    }

    /// When the last gate opened.
    pub fn end(&self) -> Mark {
        let marks = || self.gates.iter().map(|gate| gate.mark);
        let unsettled = marks().find(|mark| *mark == Mark::Waiting).or(marks().find(|mark| mark.seconds().is_none()));
        unsettled.or(marks().max_by_key(|mark| mark.seconds())).unwrap_or(Mark::Unknown { why: "no gate applies" })
    }
}

/// When the gate first opened after the start, and the latest time at which its requirements can have first held.
fn opening(verdict: &Verdict<'_>, node: &Node, start: Start) -> (Mark, Option<Time>) {
    let (gate, unknown) = (verdict.gate, |why| Mark::Unknown { why });
    let record = node.record.valid().filter(|record| record.boot == node.boot_id || node.boot_id.is_empty());
    let is_first = |key: &Text| key.ends_with(&keys::FIRST_TIME_READY[keys::PREFIX.len()..]) && !start.rebooted;
    let first = node.stamps.iter().filter(|(key, _)| is_first(key)).filter_map(|(_, at)| *at).min();
    let is_newer = gate.created.is_some_and(|created| created > start.at + SLACK);
    let entry = record.and_then(|record| record.entry(&gate.name)).filter(|_| !gate.policy.dry_run);
    match entry.map(|entry| (entry.phase, entry.since)) {
        _ if gate.policy.dry_run => (unknown("the policy is a dry run"), None),
        Some((Phase::Retainted, since)) => (unknown("it has closed again since"), first.or(Some(since))),
        _ if verdict.held_since().is_some() || verdict.tainted => {
            (Mark::Waiting, (!is_newer).then_some(Time(i64::MAX)))
        }
        _ if is_newer => (unknown("the policy came later"), None),
        Some((Phase::Released, since)) if first.is_some_and(|first| since > first + SLACK) => {
            (unknown("it has closed and opened again since"), first)
        }
        Some((Phase::Released, since)) => (start.mark(Some(since), since), Some(since)),
        Some((Phase::TimedOut, _)) => (unknown("the timeout let the node go"), None),
        Some(_) => (unknown("the node is spared"), None),
        None => (unknown("no operator has recorded it"), None),
    }
}

fn steps(check: &Check<'_>, node: &Node, pods: &Pods, start: Start, bound: Time) -> Vec<Step> {
    let (need, step) = (&check.requirement.need, |name: &str, mark| Step { name: name.into(), mark });
    let Some(feed) = need.feed().filter(|_| need.waits_for_pods()) else {
        let mark = match check.outcome {
            Outcome::Met(since) if since == Time::default() => UNTIMED,
            Outcome::Met(since) => start.mark(Some(since), bound),
            Outcome::Failing(_) | Outcome::Stale(_) | Outcome::Unsure(_) | Outcome::Unknown(_) => Mark::Waiting,
        };
        return vec![step("met", mark)];
    };
    let own = pods
        .get(&(feed.clone(), node.name.clone()))
        .into_iter()
        .flatten()
        .filter(|pod| need.counts(pod.metadata.daemon_set(), &pod.metadata.labels));
    let pod = own.min_by_key(|pod| (pod.ready().is_none(), pod.ready(), pod.metadata.deletion_timestamp));
    let is_replacement = pod.and_then(Pod::scheduled).is_some_and(|at| at > bound + SLACK);
    let mark = |at: fn(&Pod) -> Option<Time>| match is_replacement {
        true => Mark::Unknown { why: "the pod has been replaced since" },
        false => start.mark(pod.and_then(at), bound),
    };
    let ready = match check.outcome {
        // A Job's pod is no longer Ready once it has succeeded.
        Outcome::Met(ended) if pod.is_some_and(|pod| pod.status.phase == "Succeeded") => start.mark(Some(ended), bound),
        Outcome::Met(_) => mark(Pod::ready),
        _ => Mark::Waiting,
    };
    vec![step("scheduled", mark(Pod::scheduled)), step("started", mark(Pod::started)), step("ready", ready)]
}

/// `met` is when, by the gates' openings, the last requirement came to hold.
fn mark_the_last(legs: &mut [Leg], met: Option<u64>) {
    let untimed = legs.iter().filter(|leg| leg.end() == UNTIMED).count();
    let Some(times) =
        legs.iter().map(Leg::end).filter(|times| *times != UNTIMED).map(Mark::seconds).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let latest = times.into_iter().max();
    let is_explained = untimed == 0 || met.zip(latest).is_some_and(|(met, latest)| met <= latest + SLACK.as_secs());
    for leg in legs {
        leg.last = match is_explained {
            true => leg.end().seconds() == latest,
            false => untimed == 1 && met.is_some() && leg.end() == UNTIMED,
        };
    }
}
