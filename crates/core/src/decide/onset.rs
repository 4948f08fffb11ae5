//! How a node comes to face a gate that it does not meet. That decides whether the gate closes at once.
//!
//! What happens to one node closes its gate at once. What can hit every node together waits for the limits of `retaint`.

use std::time::Duration;

use taintgate_base::{Text, Time};

use super::{
    Check, Context,
    history::{Notes, of_policy},
    scope::{self, Scope},
};
use crate::{
    facts::{Node, record::Phase},
    rules::{Gate, GateId, Requirement},
};

/// How long a policy that arrives takes a node to be still starting.
const YOUTH: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Onset {
    /// The node may have workloads, and nothing has happened to it.
    Running,
    /// The gate has no record of the node, which is young.
    Young,
    /// An event of the node's own has brought it under a requirement that it does not meet.
    Exposed,
}

/// An onset that the record does not reflect yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pending {
    policy: Text,
    onset: Onset,
}

impl Pending {
    pub fn is_exposed(&self) -> bool {
        self.onset == Onset::Exposed
    }
}

pub(super) struct Onsets<'r> {
    is_young: bool,
    has_rebooted: bool,
    /// Each gate's scope before the node's last event, if that is news.
    before: Option<Vec<Scope<'r>>>,
}

impl<'r> Onsets<'r> {
    pub fn of(context: &Context<'_, 'r>, notes: &mut Notes) -> Self {
        let Context { rules, facts, node, history, now, .. } = context;
        let earlier = facts.seen.before.as_deref();
        let has_rebooted =
            history.just_rebooted || earlier.is_some_and(|before| node.has_rebooted_since(&before.boot_id));
        let before = earlier.filter(|_| !has_rebooted).map(|before| {
            let node = Node { labels: before.labels.clone(), taints: before.taints.clone(), ..(*node).clone() };
            let mut scratch = Notes::after(facts.memory, history, *now);
            scope::scopes(&Context::of(rules, *facts, &node, history, &mut scratch.clock), &mut scratch)
        });
        let is_young = is_young(node, *now);
        if is_young && !has_rebooted {
            let gone =
                history.entries().filter(|entry| entry.phase.was_released() && rules.gate(&entry.policy).is_none());
            let mut all = Vec::from_iter(gone.map(|entry| &entry.policy).chain(&facts.memory.released_by).cloned());
            all.sort();
            all.dedup();
            notes.memory.released_by = all.into();
        }
        Self { is_young, has_rebooted, before }
    }

    /// The gate's, given the checks of all that applies to the node.
    pub fn of_gate(&self, id: GateId, checks: &[Check<'_>], context: &Context<'_, 'r>, notes: &mut Notes) -> Onset {
        let (gate, memory) = (&context.rules.gates[id], context.facts.memory);
        let recorded = context.history.recorded(id).map(|entry| entry.phase);
        let mut unmet = checks.iter().filter(|check| check.is_awaited() && !check.outcome.is_met()).peekable();
        // Nidhogg taints every node at once.
        if context.rules.settings.nidhogg.is_some() {
            return Onset::Young;
        }
        // A dry run has no record, and tells what would be if it had been live from its start.
        if gate.policy.dry_run {
            let was_young = is_young(context.node, gate.created.unwrap_or(gate.seen));
            return if was_young { Onset::Young } else { Onset::Running };
        }
        if unmet.peek().is_none() || recorded.is_some_and(|phase| phase.is_held() || phase == Phase::Pending) {
            return Onset::Running;
        }
        let is_new =
            |check: &Check<'_>| self.before.as_ref().is_some_and(|all| !was_awaited(check.requirement, &all[id]));
        let onset = if self.has_rebooted || was_closed_at_admission(gate, context) || unmet.any(is_new) {
            Onset::Exposed
        } else if self.is_young && !(gate.annotated && notes.memory.released_by.contains(&gate.name)) {
            if recorded.is_none_or(|phase| phase == Phase::Dedicated) { Onset::Young } else { Onset::Running }
        } else {
            Onset::Running
        };
        let remembered = memory.onsets.as_ref().and_then(|all| of_policy(all, gate, |pending| &pending.policy));
        let onset = remembered.map_or(onset, |pending| pending.onset.max(onset));
        if onset != Onset::Running {
            notes.onsets.push(Pending { policy: gate.name.clone(), onset });
        }
        onset
    }
}

/// Whether the requirement was awaited in this scope. A selector with `everywhere` is one requirement, whichever of its
/// DaemonSets runs on the node.
fn was_awaited(requirement: &Requirement, scope: &Scope<'_>) -> bool {
    let stood_in = |earlier: &Requirement| {
        let members = earlier.need.stands_in_for().unwrap_or_default();
        requirement.need.daemon_set().is_some_and(|need| members.iter().any(|(key, _)| *key == need.key))
    };
    let mut awaited = scope.applying.iter().filter(|applying| applying.is_firm()).map(|applying| applying.requirement);
    (scope.selected && requirement.need.stands_in_for().is_some())
        || awaited.any(|earlier| std::ptr::eq(earlier, requirement) || stood_in(earlier))
}

/// Whether the node is under five minutes old, and so taken to be still starting.
pub fn is_young(node: &Node, now: Time) -> bool {
    now < node.created + YOUTH
}

/// Whether the webhook has answered an event that no leader may have seen.
fn was_closed_at_admission(gate: &Gate, context: &Context<'_, '_>) -> bool {
    let mut carried = gate.taints().filter_map(|own| context.carried.get(&own.id()));
    carried.any(|taint| taint.is_signed() && context.carried.recorded_for(&taint.id()).is_none())
}
