//! The requirements that cannot be awaited, because the gates' own taints would keep their pods out.

use std::cmp::Reverse;

use super::scope::{Applying, Scope};
use crate::{
    facts::Node,
    rules::{Gate, reaches},
};

/// Marks the requirements whose pods their gate's taint keeps out, directly or through other gates.
///
/// Direct cases go first, since a requirement that is not awaited closes no cycle. Then the youngest gate of each cycle
/// yields, so that a gate that worked goes on working. Guesses stay out of cycles: two policies that never share a
/// node must not cancel each other, and a guess expires by itself.
pub(super) fn mark(gates: &[Gate], scopes: &mut [Scope<'_>], node: &Node) {
    if scopes.iter().flat_map(|scope| &scope.applying).all(|applying| applying.requirement.blockers.is_empty()) {
        return;
    }
    for (at, scope) in scopes.iter_mut().enumerate() {
        for applying in &mut scope.applying {
            applying.deadlock = applying.requirement.blockers_on(node).find(|blocker| blocker.gate == at);
        }
        drop_dependents(&gates[at], scope);
    }
    let waits_on = |scope: &Scope<'_>| -> Vec<usize> {
        let awaited = scope.applying.iter().filter(|applying| applying.is_firm());
        awaited.flat_map(|applying| applying.requirement.blockers_on(node)).map(|blocker| blocker.gate).collect()
    };
    let mut edges: Vec<Vec<usize>> = scopes.iter().map(waits_on).collect();
    let mut waiting: Vec<usize> = (0..gates.len()).filter(|at| !edges[*at].is_empty()).collect();
    waiting.sort_by_key(|at| Reverse(gates[*at].seniority()));
    for at in waiting {
        let mut dead_ends = vec![false; gates.len()];
        for applying in scopes[at].applying.iter_mut().filter(|applying| applying.is_firm()) {
            let mut blockers = applying.requirement.blockers_on(node);
            applying.deadlock = blockers.find(|blocker| reaches(&edges, blocker.gate, at, &mut dead_ends));
        }
        drop_dependents(&gates[at], &mut scopes[at]);
        edges[at] = waits_on(&scopes[at]);
    }
}

/// A policy that lists DaemonSets waits for the rest only where it waits for one of them, which may be what brings it.
/// If it lists none, its `pods` take their place.
fn drop_dependents(gate: &Gate, scope: &mut Scope<'_>) {
    let is_daemon_set = |applying: &Applying<'_>| {
        applying.requirement.need.daemon_set().is_some() || applying.requirement.need.stands_in_for().is_some()
    };
    let leads =
        |applying: &Applying<'_>| applying.requirement.need.lists_pods() && is_daemon_set(applying) == gate.scoped;
    let leading = || scope.applying.iter().filter(|applying| leads(applying));
    if leading().next().is_some() && leading().all(|applying| applying.deadlock.is_some()) {
        scope.applying.retain(|applying| is_daemon_set(applying) || leads(applying));
    }
}
