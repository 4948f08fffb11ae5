//! Which of a gate's requirements apply to a node, and which of those cannot be awaited without a deadlock.

use super::{Clock, GRACE, history::History, records};
use crate::{
    facts::Node,
    index::Seen,
    need::DaemonSetNeed,
    placement::Placement,
    record::Phase,
    rules::{Blocker, Gate, Requirement, Rules},
    taint::{Effect, Taint, awaits_labels},
};

#[derive(Default)]
pub(super) struct Scope<'r> {
    pub selected: bool,
    /// Whether the node's labels may still arrive.
    pub unlabelled: bool,
    pub applying: Vec<Applying<'r>>,
}

#[derive(Clone, Copy)]
pub(super) struct Applying<'r> {
    pub requirement: &'r Requirement,
    /// It applies only on the guess that the node's labels are still to come.
    pub guessed: bool,
    pub deadlock: Option<&'r Blocker>,
}

/// The taints that will stay on a node, and so decide which DaemonSets run there.
pub struct Obstacles<'a>(Vec<&'a Taint>);

impl<'a> Obstacles<'a> {
    /// The obstacles as the live policies see them.
    pub fn of(rules: &'a Rules, node: &'a Node) -> Self {
        Self::among(rules, node, false)
    }

    fn among(rules: &'a Rules, node: &'a Node, dry_runs: bool) -> Self {
        let gates = || rules.gates.iter().filter(move |gate| dry_runs || !gate.policy.dry_run);
        let record = node.record.valid();
        let frozen_dedication = |taint: &Taint| {
            let entries = gates().filter(|gate| gate.fault.is_some()).filter_map(|gate| record?.entry(&gate.name));
            entries.filter(|entry| entry.phase == Phase::Dedicated).any(|entry| entry.taints.contains(&taint.id()))
        };
        let passes = |taint: &Taint| {
            let id = taint.id();
            rules.settings.is_transient(&taint.key)
                || rules.settings.sweeps(&taint.key)
                || records(record, &id)
                || gates().any(|gate| !gate.dedicates() && gate.taints().any(|own| own.is(&id)))
        };
        let dedications: Vec<&Taint> = (gates().filter(|gate| gate.dedicates() && gate.fault.is_none()))
            .filter_map(|gate| gate.policy.claim.as_ref())
            .filter(|claim| claim.selector.matches(&node.labels))
            .map(|claim| &claim.taint)
            .collect();
        let replaced = |taint: &Taint| dedications.iter().any(|dedication| dedication.is(&taint.id()));
        let staying =
            node.taints.iter().filter(|taint| !replaced(taint) && (!passes(taint) || frozen_dedication(taint)));
        Self(staying.chain(dedications.iter().copied()).collect())
    }

    /// One that keeps a DaemonSet off the node.
    pub fn against(&self, placement: &Placement) -> Option<&'a Taint> {
        self.0.iter().copied().find(|taint| placement.is_kept_out_by(taint))
    }
}

/// One scope for each gate of the rules, in their order.
pub(super) fn scopes<'r>(rules: &'r Rules, seen: &Seen, history: &History<'_>, clock: &mut Clock) -> Vec<Scope<'r>> {
    let node = &seen.node;
    let unlabelled = history.rebooted.is_none()
        && node.taints.iter().any(|taint| awaits_labels(&taint.key))
        && !clock.reached(node.created + GRACE);
    let live = Obstacles::among(rules, node, false);
    let dry = rules.gates.iter().any(|gate| gate.policy.dry_run).then(|| Obstacles::among(rules, node, true));
    let obstacles = |gate: &Gate| dry.as_ref().filter(|_| gate.policy.dry_run).unwrap_or(&live);
    let mut scopes: Vec<Scope<'r>> = rules
        .gates
        .iter()
        .map(|gate| {
            let guesses = unlabelled && !is_pre_set_outside(gate, rules, node);
            Scope { unlabelled, ..scope(gate, node, obstacles(gate), guesses) }
        })
        .collect();
    break_deadlocks(&mut scopes, node);
    scopes
}

/// Whether someone else has put the gate's taint on a node that no policy of that taint selects. A guess would adopt
/// it, and remove it when the guess ends. The webhook's guesses have a `timeAdded`.
fn is_pre_set_outside(gate: &Gate, rules: &Rules, node: &Node) -> bool {
    let claims = || rules.gates.iter().filter(|other| gate.sees(other)).filter_map(|other| other.policy.claim.as_ref());
    (node.taints.iter().filter(|taint| taint.time_added.is_none()).map(Taint::id))
        .filter(|id| gate.taints().any(|own| own.is(id)) && !records(node.record.valid(), id))
        .any(|id| !claims().any(|claim| claim.owns(&id) && claim.selector.matches(&node.labels)))
}

fn scope<'r>(gate: &'r Gate, node: &Node, obstacles: &Obstacles<'_>, guesses: bool) -> Scope<'r> {
    let Some(claim) = &gate.policy.claim else { return Scope::default() };
    let selected = claim.selector.matches(&node.labels);
    let guessing = guesses && claim.taint.effect == Effect::NoSchedule;
    if !node.runs_daemon_sets() || !(selected || guessing) {
        return Scope { selected, ..Scope::default() };
    }
    let runs = |need: DaemonSetNeed<'_>| {
        need.everywhere || need.placement.is_some_and(|it| it.targets(node) && obstacles.against(it).is_none())
    };
    let in_scope = !gate.scoped || gate.daemon_sets().any(|need| need.listed && runs(need));
    let applying = gate.requirements.iter().filter_map(|requirement| {
        let applies = selected && requirement.need.daemon_set().map_or(in_scope, runs);
        (applies || guessing).then_some(Applying { requirement, guessed: !applies, deadlock: None })
    });
    Scope { selected, applying: applying.collect(), ..Scope::default() }
}

/// Marks the requirements whose pods this gate's own taint keeps out, directly or through other gates.
///
/// Direct cases go first, since a requirement that is not awaited closes no cycle. Guesses stay out of cycles: two
/// policies that never share a node must not cancel each other, and a guess expires by itself.
fn break_deadlocks(scopes: &mut [Scope<'_>], node: &Node) {
    for (gate, scope) in scopes.iter_mut().enumerate() {
        for applying in &mut scope.applying {
            applying.deadlock = applying.requirement.blockers_on(node).find(|blocker| blocker.gate == gate);
        }
    }
    let awaited = |applying: &Applying<'_>| !applying.guessed && applying.deadlock.is_none();
    if !scopes.iter().flat_map(|scope| &scope.applying).any(|it| awaited(it) && !it.requirement.blockers.is_empty()) {
        return;
    }
    let waits_on: Vec<Vec<usize>> = (scopes.iter())
        .map(|scope| scope.applying.iter().filter(|it| awaited(it)).flat_map(|it| it.requirement.blockers_on(node)))
        .map(|blockers| blockers.map(|blocker| blocker.gate).collect())
        .collect();
    for (gate, scope) in scopes.iter_mut().enumerate() {
        for applying in scope.applying.iter_mut().filter(|it| awaited(it)) {
            applying.deadlock =
                applying.requirement.blockers_on(node).find(|blocker| reaches(&waits_on, blocker.gate, gate));
        }
    }
}

fn reaches(edges: &[Vec<usize>], from: usize, to: usize) -> bool {
    let mut visited = vec![false; edges.len()];
    let mut stack = vec![from];
    while let Some(at) = stack.pop() {
        if at == to {
            return true;
        }
        if !std::mem::replace(&mut visited[at], true) {
            stack.extend(&edges[at]);
        }
    }
    false
}
