//! Findings in the nodes' taints: those that nothing removes, and those that keep coming back.

use std::collections::BTreeMap;

use taintgate_api::Problem;
use taintgate_base::{
    Text,
    taint::{TaintId, is_prefixed, is_startup, says_it_passes},
};
use taintgate_core::decide::{Owner, Stranding};

use crate::analyse::{Cause, Finding, Snapshot, Step, rehearsal::pools::SETTLED};

/// Whether the taint looks like a startup taint that only a policy would remove.
pub(super) fn expects_a_policy(key: &str) -> bool {
    is_prefixed(key) || (is_startup(key) && !says_it_passes(key))
}

pub fn stranded(snapshot: &Snapshot<'_>) -> impl Iterator<Item = Finding> {
    let mut found: BTreeMap<(TaintId, Option<Problem>), Vec<Text>> = BTreeMap::new();
    for (node, decision) in &snapshot.decisions {
        for (taint, owner) in decision.owners(snapshot.rules, node).filter(|(taint, _)| !node.was_admitted_with(taint))
        {
            // Another agent has had its time to remove a startup taint of its own.
            let is_overdue = || is_startup(&taint.key) && snapshot.now.since(node.created) > SETTLED;
            let why = match owner {
                Owner::Stranded(gate) => Some(Stranding::of(gate, taint).explain(gate)),
                Owner::Orphan => None,
                Owner::Foreign if expects_a_policy(&taint.key) || is_overdue() => None,
                Owner::Foreign | Owner::Operator | Owner::UnknownGate | Owner::Fencing => continue,
            };
            found.entry((taint.id(), why)).or_default().push(node.name.clone());
        }
    }
    found.into_iter().map(|((taint, why), nodes)| {
        Finding::new(
            format!("Taint {taint}"),
            Cause::TaintStranded { nodes: nodes.clone(), why },
            [Step::Untaint { nodes, taint }],
        )
    })
}

/// The taints that the operator has recorded as changed and that are as before, each with whether it is wanted and
/// with its nodes. `counts` says on which nodes the operator has seen that happen again and again.
pub fn undone(snapshot: &Snapshot<'_>, counts: impl Fn(&Text) -> bool) -> BTreeMap<(TaintId, bool), Vec<Text>> {
    let mut found: BTreeMap<_, Vec<Text>> = BTreeMap::new();
    for (node, decision) in &snapshot.decisions {
        let repeated = decision.patch.iter().filter(|patch| patch.annotations.is_empty() && counts(&node.name));
        for change in repeated.flat_map(|patch| &patch.changes) {
            found.entry((change.taint.id(), change.added)).or_default().push(node.name.clone());
        }
    }
    found
}
