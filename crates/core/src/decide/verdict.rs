//! A gate's ruling as users are told it, once the other gates have had their say.

use super::{Cause, Check, Outcome, Wait, gate::Ruling, patch::Fates, state::State};
use crate::{
    Text, Time,
    facts::Node,
    need::Reason,
    record::{Entry, Phase},
    rules::Gate,
    taint::{Taint, TaintId},
};

/// Where the node stands with one gate.
///
/// [`Self::state`] is the whole answer. The fields from `cause` to `limited` are worked out from it in one place.
#[derive(Debug)]
pub struct Verdict<'r> {
    pub gate: &'r Gate,
    pub selected: bool,
    pub matched: bool,
    /// The requirements that apply to the node.
    pub checks: Vec<Check<'r>>,
    /// The record's entry once the decision is written. Under `dryRun`, what it would be.
    pub entry: Option<Entry>,
    /// Whether the node carries the taint for this gate. Under `dryRun`, whether it would.
    pub tainted: bool,
    /// The node carries this taint of the gate, and no policy will remove it.
    pub stranded: Option<&'r Taint>,
    pub cause: Cause,
    /// Since when the gate has been closed.
    pub held_since: Option<Time>,
    /// When `releaseDelay` ends, if the node waits for nothing else.
    pub release_at: Option<Time>,
    pub stalled: bool,
    /// Whether only `retaint.max` spares the node.
    pub limited: bool,
    state: State,
    reasons: Vec<Option<Reason>>,
}

impl<'r> Verdict<'r> {
    /// `selecting` are the gates that select the node.
    pub(super) fn of(ruling: Ruling<'r>, selecting: &[&Gate], fates: &Fates, node: &Node, just_rebooted: bool) -> Self {
        let Ruling { gate, selected, unlabelled, checks, reasons, state, entry } = ruling;
        let carried = || gate.taints().filter(|taint| node.carries(&taint.id()));
        let state = match state {
            // A pre-set taint that another gate has taken over is no hold of this one.
            State::Frozen(phase, _)
                if !phase.is_some_and(Phase::is_held) && carried().all(|taint| fates.is_settled(&taint.id())) =>
            {
                State::Frozen(phase, None)
            }
            state => state,
        };
        let waiting = state.waiting();
        let tainted = match gate.policy.dry_run {
            true => waiting.is_some() || state == State::Dedicated,
            false => {
                entry.iter().flat_map(|entry| &entry.taints).any(|id| node.carries(id))
                    || (selected && carried().any(|taint| !fates.needed.contains(&taint.id())))
            }
        };
        let is_owned =
            |id: &TaintId| selecting.iter().any(|other| gate.sees(other) && other.taints().any(|taint| taint.is(id)));
        // Policies for separate pools may share a key and differ in value.
        let same = |taint: &Taint| {
            node.taints.iter().any(|it| it.is(&taint.id()) && (it.value == taint.value || !gate.dedicates()))
        };
        let strands = |taint: &&Taint| !is_owned(&taint.id()) && !fates.is_settled(&taint.id()) && same(taint);
        Self {
            gate,
            selected,
            matched: !checks.is_empty() || (selected && gate.dedicates()),
            checks,
            entry,
            tainted,
            stranded: carried().find(strands).filter(|_| !unlabelled),
            cause: state.cause(just_rebooted),
            held_since: waiting.map(|it| it.since),
            release_at: waiting.and_then(|it| it.release_at),
            stalled: waiting.is_some_and(|it| it.stalled),
            limited: state.is_capped(),
            state,
            reasons,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn phase(&self) -> Option<Phase> {
        self.state.phase()
    }

    pub fn ready(&self) -> bool {
        self.matched && self.checks.iter().all(|check| matches!(check.outcome, Outcome::Met(_)))
    }

    /// Each check, with the reason why it does not hold.
    pub fn findings(&self) -> impl Iterator<Item = (&Check<'r>, Option<&Reason>)> {
        self.checks.iter().zip(self.reasons.iter().map(Option::as_ref))
    }

    /// The awaited requirements that do not hold.
    pub fn unmet(&self) -> impl Iterator<Item = (&Text, &Wait)> {
        unmet(&self.checks)
    }

    /// Why a held node is held: the first reason, and every message.
    pub fn waits_for(&self) -> Wait {
        waits_for(self.gate, &self.checks, self.state)
    }
}

pub(super) fn unmet<'a>(checks: &'a [Check<'_>]) -> impl Iterator<Item = (&'a Text, &'a Wait)> {
    checks.iter().filter(|it| it.deadlock.is_none()).filter_map(|check| Some((&check.requirement.label, check.wait()?)))
}

pub(super) fn waits_for(gate: &Gate, checks: &[Check<'_>], state: State) -> Wait {
    if let Some(fault) = &gate.fault {
        return Wait { reason: fault.kind.reason(), message: fault.message.clone() };
    }
    let Some((_, first)) = unmet(checks).next() else {
        let release_at = state.waiting().and_then(|waiting| waiting.release_at);
        let until = release_at.map(|at| format!(" at {}", at.second())).unwrap_or_default();
        return Wait { reason: "ReleaseDelay", message: format!("every requirement holds; releaseDelay ends{until}") };
    };
    let messages: Vec<&str> = unmet(checks).map(|(_, wait)| wait.message.as_str()).collect();
    Wait { reason: first.reason, message: messages.join("; ") }
}
