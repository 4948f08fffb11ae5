//! What held nodes wait for, and how long each requirement took.

use std::time::Duration;

use super::{Engine, tally::Mark};
use crate::{
    Text, Time,
    decide::{Outcome, Verdict},
    facts::Node,
    need::Reason,
    text::one_line,
};

/// One thing that keeps a node held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Awaiting {
    /// Its label. Absent if the policy is frozen, or only its `releaseDelay` runs.
    pub requirement: Option<Text>,
    /// As the status spells it.
    pub reason: Text,
    /// The pod's own reason where there is one, or else the same.
    pub cause: Text,
}

impl Awaiting {
    /// Nothing, unless the gate is closed.
    pub(super) fn of(verdict: &Verdict<'_>) -> Vec<Self> {
        if verdict.held_since.is_none() {
            return Vec::new();
        }
        let awaited = verdict.findings().filter(|(check, _)| check.deadlock.is_none() && verdict.gate.fault.is_none());
        let unmet = awaited.filter_map(|(check, reason)| {
            let (requirement, name) = (Some(check.requirement.label.clone()), Text::from(reason?.name()));
            Some(Self { requirement, cause: reason.and_then(Reason::gist).unwrap_or(name.clone()), reason: name })
        });
        let mut all: Vec<Self> = unmet.collect();
        if all.is_empty() {
            let reason = Text::from(verdict.waits_for().reason);
            all.push(Self { requirement: None, cause: reason.clone(), reason });
        }
        all
    }
}

/// A requirement that a held node waited for has been met.
#[derive(Clone, Debug, PartialEq)]
pub struct Waited {
    pub policy: Text,
    pub requirement: Text,
    /// From the start of the hold.
    pub time: Duration,
}

impl Waited {
    /// Those of the verdict's requirements that are met, and had these marks at the decision before.
    pub(super) fn since(marks: &[Mark], held: Time, verdict: &Verdict<'_>, node: &Node, now: Time) -> Vec<Self> {
        let recorded = node.record.valid().and_then(|it| it.entry(&verdict.gate.name)).filter(|it| it.phase.is_held());
        let was_awaited =
            |label: &Text| marks.iter().filter_map(Mark::awaiting).any(|it| it.requirement.as_ref() == Some(label));
        let met = verdict.checks.iter().filter(|check| matches!(check.outcome, Outcome::Met(_)));
        let waited = |label: &Text| Self {
            policy: verdict.gate.name.clone(),
            requirement: label.clone(),
            time: now.since(recorded.map_or(held, |entry| entry.since)),
        };
        met.map(|check| &check.requirement.label).filter(|label| was_awaited(label)).map(waited).collect()
    }
}

impl Engine {
    /// What the policy's held nodes wait for, and how many do.
    pub fn awaiting(&self, policy: &Text) -> impl DoubleEndedIterator<Item = (&Awaiting, u32)> {
        self.tally(policy).marks.iter().filter_map(|(mark, count)| Some((mark.awaiting()?, *count)))
    }

    /// The waits that the leader has seen end since the last call.
    pub fn take_waits(&mut self) -> Vec<Waited> {
        std::mem::take(&mut self.waits)
    }

    /// The requirement that most of the policy's held nodes wait for, and how many do.
    pub(super) fn most_awaited(&self, policy: &Text) -> Option<(&Text, u32)> {
        let all: Vec<_> =
            self.awaiting(policy).filter_map(|(it, nodes)| Some((it.requirement.as_ref()?, nodes))).collect();
        let sums = all.chunk_by(|a, b| a.0 == b.0).map(|causes| (causes[0].0, causes.iter().map(|it| it.1).sum()));
        sums.rev().max_by_key(|(_, nodes)| *nodes)
    }

    /// That requirement and its commonest cause, for `status.waitingFor`.
    pub(super) fn waiting_for(&self, policy: &Text) -> String {
        let requirement = self.most_awaited(policy).map(|(label, _)| label);
        let causes = self.awaiting(policy).filter(|(it, _)| it.requirement.as_ref() == requirement);
        let Some((Awaiting { cause, .. }, _)) = causes.rev().max_by_key(|(_, nodes)| *nodes) else {
            return String::new();
        };
        let fault = self.rules.gate(policy).and_then(|gate| gate.fault.as_ref());
        match (requirement, fault) {
            (Some(label), _) => format!("{}: {cause}", one_line(label, 120)),
            (None, Some(fault)) => one_line(fault.message.split("; ").next().unwrap_or_default(), 120),
            (None, None) => "releaseDelay".to_owned(),
        }
    }
}
