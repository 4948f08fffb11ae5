//! What held nodes wait for, and how long each requirement took.

use taintgate_base::{Text, Time};

use super::{
    Model,
    tally::{Contributions, Mark},
};
use crate::{
    decide::{Decision, Verdict},
    engine::News,
    facts::Node,
};

/// One thing that keeps a node held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HoldReason {
    /// Its label. Absent if the policy is frozen, or only its `releaseDelay` runs.
    pub requirement: Option<Text>,
    /// As the status spells it.
    pub reason: &'static str,
    /// The pod's own reason, where there is one.
    pub gist: Option<Text>,
}

impl HoldReason {
    /// Nothing, unless the gate is closed.
    pub(super) fn of(verdict: &Verdict<'_>) -> impl Iterator<Item = Self> {
        let is_held = verdict.held_since().is_some();
        let mut unmet = verdict.unmet().filter(move |_| is_held && verdict.gate.fault.is_none()).peekable();
        let policy = (is_held && unmet.peek().is_none()).then(|| verdict.waits_for().name());
        let unmet = unmet.map(|(requirement, reason)| Self {
            requirement: Some(requirement.label.clone()),
            reason: reason.name(),
            gist: reason.gist(),
        });
        unmet.chain(policy.map(|reason| Self { requirement: None, reason, gist: None }))
    }
}

/// The requirements that the node waited for when it was last counted, and that this decision finds met.
pub(super) fn ended(
    before: &Contributions,
    decision: &Decision<'_>,
    node: &Node,
    now: Time,
) -> impl Iterator<Item = News> {
    let held = before.holds().iter().filter_map(|(policy, since)| Some((decision.verdict(policy)?, *since)));
    held.filter(|(verdict, _)| verdict.is_live()).flat_map(move |(verdict, since)| {
        let policy = &verdict.gate.name;
        let was_awaited = move |label: &&Text| {
            let is_it = |mark: &Mark| matches!(mark, Mark::Awaits(wait) if wait.requirement.as_ref() == Some(label));
            before.to(policy).is_some_and(|contribution| contribution.marks.iter().any(is_it))
        };
        let met = verdict.checks.iter().filter(|check| check.outcome.is_met()).map(|check| &check.requirement.label);
        met.filter(was_awaited).map(move |label| {
            let recorded = node.record.valid().and_then(|record| record.entry(policy));
            let since = recorded.filter(|entry| entry.phase.is_held()).map_or(since, |entry| entry.since);
            News::RequirementMet { policy: policy.clone(), requirement: label.clone(), after: now.since(since) }
        })
    })
}

impl Model {
    /// What the policy's held nodes wait for, and how many do.
    pub fn hold_reasons(&self, policy: &Text) -> impl DoubleEndedIterator<Item = (&HoldReason, u32)> {
        let marks = self.tallies.of(policy).marks.iter();
        marks.filter_map(|(mark, count)| if let Mark::Awaits(hold) = mark { Some((hold, *count)) } else { None })
    }

    /// The requirement that most of the policy's held nodes wait for, and how many do.
    pub(in crate::engine) fn most_awaited(&self, policy: &Text) -> Option<(&Text, u32)> {
        let all: Vec<_> =
            self.hold_reasons(policy).filter_map(|(wait, nodes)| Some((wait.requirement.as_ref()?, nodes))).collect();
        let sum = |causes: &[(_, u32)]| (causes[0].0, causes.iter().map(|(_, nodes)| nodes).sum());
        all.chunk_by(|a, b| a.0 == b.0).map(sum).rev().max_by_key(|(_, nodes)| *nodes)
    }
}
