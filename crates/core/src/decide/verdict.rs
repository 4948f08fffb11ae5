//! Where a node stands with one gate. Whatever follows from the state and the checks is a method, and never stored.

use taintgate_base::{
    Time,
    taint::{Effect, Taint},
};

use super::{Bypass, Context, Hold, State, WaitsFor, ownership::is_admitted, taints::Fates};
use crate::{
    facts::record::{Entry, Phase, Span},
    rules::{
        Blocker, Fault, Gate, Requirement,
        need::{Outcome, Reason},
    },
};

#[derive(Debug)]
pub struct Verdict<'r> {
    pub gate: &'r Gate,
    pub selected: bool,
    /// The requirements that apply to the node.
    pub checks: Vec<Check<'r>>,
    pub state: State,
    pub bypass: Bypass,
    /// The record's entry once the decision is written. Under `dryRun`, what it would be.
    pub entry: Option<Entry>,
    /// The time in this boot in which a pod could start early, once the gate has opened.
    pub window: Option<Span>,
    /// Whether the node is known to have rebooted since it joined.
    pub has_rebooted: bool,
    /// Whether the node carries the taint for this gate. Under `dryRun`, whether it would.
    pub tainted: bool,
    /// The node's taints that have a key of the gate, and that no policy will remove.
    pub strays: Vec<Taint>,
}

/// One requirement on one node.
#[derive(Debug)]
pub struct Check<'r> {
    pub requirement: &'r Requirement,
    pub outcome: Outcome,
    /// Set when the requirement is not awaited, because this taint would keep its pod out.
    pub deadlock: Option<&'r Blocker>,
}

impl<'r> Check<'r> {
    pub fn is_awaited(&self) -> bool {
        self.deadlock.is_none()
    }

    /// The taints to tolerate to end the deadlock: all of the blocking gate's, so that one edit is enough.
    pub fn missing_tolerations(&self) -> impl Iterator<Item = &'r Blocker> {
        let requirement = self.requirement;
        self.deadlock.into_iter().flat_map(|deadlock| {
            let is_same = |other: &&Blocker| other.gate == deadlock.gate && other.daemon_set == deadlock.daemon_set;
            requirement.blockers.iter().filter(is_same)
        })
    }
}

impl<'r> Verdict<'r> {
    /// Whether the policy asks anything of the node.
    pub fn matched(&self) -> bool {
        !self.checks.is_empty() || (self.selected && self.gate.dedicates())
    }

    pub fn ready(&self) -> bool {
        self.matched() && self.checks.iter().all(|check| check.outcome.is_met())
    }

    /// Whether its policy is no dry run.
    pub fn is_live(&self) -> bool {
        !self.gate.policy.dry_run
    }

    /// Since when the gate has been closed.
    pub fn held_since(&self) -> Option<Time> {
        self.state.hold_times().map(|times| times.since)
    }

    /// Whether the gate is closed, and not merely in a dry run.
    pub fn holds_node(&self) -> bool {
        self.is_live() && self.state.hold_times().is_some()
    }

    /// Whether it holds the node with a taint that keeps pods off.
    pub(super) fn stops_scheduling(&self) -> bool {
        self.holds_node() && self.gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule)
    }

    /// The checks that the gate waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &Check<'r>> {
        self.checks.iter().filter(|check| check.is_awaited())
    }

    /// Those of them that are not met.
    pub fn unmet(&self) -> impl Iterator<Item = (&'r Requirement, &Reason)> {
        self.awaited().filter_map(|check| Some((check.requirement, check.outcome.reason()?)))
    }

    /// Why a held node is held.
    pub fn waits_for(&self) -> WaitsFor {
        let reasons: Vec<Reason> = self.unmet().map(|(_, reason)| reason.clone()).collect();
        match &self.gate.fault {
            Some(fault) => WaitsFor::Policy(fault.clone()),
            None if reasons.is_empty() => {
                WaitsFor::ReleaseDelay(self.state.hold_times().and_then(|times| times.release_at))
            }
            None => WaitsFor::Requirements(reasons),
        }
    }

    /// Whether a node in this phase counts for `retaint.max`. It does not if all that is wrong is that it cannot be reached.
    pub(crate) fn takes_a_place(&self, phase: Option<Phase>) -> bool {
        let is_unreachable = || self.unmet().next().is_some() && self.unmet().all(|(_, why)| why.is_unreachable());
        phase.is_some_and(Phase::uses_budget) && !is_unreachable()
    }

    pub(super) fn concerns_node(&self) -> bool {
        self.selected || self.matched() || self.entry.is_some() || !self.strays.is_empty()
    }

    /// The taint to put on the node, or keep there.
    pub(super) fn wants(&self) -> Option<&'r Taint> {
        let claim = self.gate.policy.claim.as_ref()?;
        match self.state {
            State::Dedicated | State::Held(Hold::First | Hold::Evicting, _) => Some(&claim.taint),
            State::Held(Hold::Again, _) => Some(&claim.retaint),
            State::Held(Hold::Milder { .. }, _) => None,
            State::Outside | State::Ready | State::Open(..) | State::Frozen(..) => None,
        }
    }

    /// Whether the gate's taints go unless a gate wants them, whoever set them.
    pub(super) fn owns(&self) -> bool {
        self.selected && !matches!(self.state, State::Frozen(..))
    }

    /// Whether this taint of the gate's goes although the gate does not own it: the webhook's under a frozen policy, or
    /// a pool's under a dry run. The label leaves that one, since a dry run touches no node by itself.
    pub(super) fn lifts(&self, taint: &Taint) -> bool {
        match (self.gate.dedicates(), self.is_live()) {
            (true, _) => false,
            (false, false) => self.bypass.is_override() && self.selected,
            (false, true) => self.bypass.opens() && (taint.is_signed() || is_admitted(self.gate, taint)),
        }
    }

    /// Whether the gate's taint holds the node for a policy that is frozen, and will again have something to wait for.
    pub(super) fn preserves(&self) -> bool {
        self.selected && !matches!(self.gate.fault, None | Some(Fault::NoRequirements { .. }))
    }

    /// Takes in what the other gates do with its taints.
    pub(super) fn settle(&mut self, fates: &Fates, context: &Context<'_, '_>) {
        let carried = || self.gate.taints().map(Taint::id).filter(|id| context.carried.has(id));
        // A pre-set taint that another gate has taken over is no hold of this one.
        if let State::Frozen(phase, times) = &mut self.state
            && !phase.is_some_and(Phase::is_held)
            && carried().all(|id| fates.is_settled(&id))
        {
            *times = None;
        }
        self.tainted = match self.gate.policy.dry_run {
            true => self.state.hold_times().is_some() || self.state == State::Dedicated,
            false => {
                self.entry.iter().flat_map(|entry| &entry.taints).any(|id| context.carried.has(id))
                    || (self.selected && carried().any(|id| !fates.is_needed(&id)))
            }
        };
    }
}
