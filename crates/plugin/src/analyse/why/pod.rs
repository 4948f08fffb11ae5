//! Which gates keep a Pending pod off which nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use taintgate_base::{
    Text,
    taint::{Taint, TaintId},
};
use taintgate_core::{decide::Owner, facts::placement::Placement};

use crate::analyse::Snapshot;

/// Every node is counted once, or is in one barrier at least.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub gates: Vec<Barrier>,
    /// The nodes that no taint or selector keeps it off.
    pub open: usize,
    /// The nodes that its node selector or affinity rules out.
    pub unselected: usize,
    /// The nodes with a taint of someone else's that it does not tolerate.
    pub otherwise_tainted: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Barrier {
    /// Absent for a taint that no policy will remove.
    pub policy: Option<Text>,
    pub taint: TaintId,
    pub dedicates: bool,
    pub waits_for: BTreeSet<Text>,
    pub nodes: Vec<Text>,
}

pub fn fit(snapshot: &Snapshot<'_>, pod: &Placement) -> Fit {
    let (mut fit, mut barriers) = (Fit::default(), BTreeMap::new());
    for (node, decision) in &snapshot.decisions {
        let against = decision.owners(snapshot.rules, node).filter(|(taint, _)| pod.is_repelled_by(taint));
        let (theirs, ours): (Vec<_>, Vec<_>) =
            against.partition(|(_, owner)| matches!(owner, Owner::Foreign | Owner::Fencing));
        // A starting node has other taints too, which go by themselves.
        let lasts = |(taint, _): &(&Taint, _)| ours.is_empty() || !snapshot.rules.settings.is_transient(&taint.key);
        if !pod.targets(node) {
            fit.unselected += 1;
        } else if theirs.iter().any(lasts) {
            fit.otherwise_tainted += 1;
        } else if ours.is_empty() {
            fit.open += 1;
        } else {
            for (taint, owner) in ours {
                let mut gates = decision
                    .verdicts
                    .iter()
                    .filter(|verdict| owner == Owner::Operator && verdict.is_live() && verdict.gate.has(&taint.id()));
                let verdict = gates.clone().find(|verdict| verdict.holds_node()).or(gates.next());
                let (policy, dedicates) = (
                    verdict.map(|verdict| verdict.gate.name.clone()),
                    verdict.is_some_and(|verdict| verdict.gate.dedicates()),
                );
                let new = Barrier {
                    policy: policy.clone(),
                    taint: taint.id(),
                    dedicates,
                    waits_for: BTreeSet::new(),
                    nodes: Vec::new(),
                };
                let barrier = barriers.entry((policy, taint.id())).or_insert(new);
                barrier.waits_for.extend(
                    verdict
                        .into_iter()
                        .flat_map(|verdict| verdict.unmet())
                        .map(|(requirement, _)| requirement.label.clone()),
                );
                barrier.nodes.push(node.name.clone());
            }
        }
    }
    Fit { gates: barriers.into_values().collect(), ..fit }
}
