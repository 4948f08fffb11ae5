//! The things that a gate waits for, and the gates whose taints would keep each from happening.

use std::collections::HashSet;

use taintgate_api::NodeTaintPolicySpec;
use taintgate_base::{Key, Text, taint::Taint};

use super::{Gate, GateId};
use crate::{
    facts::{DaemonSet, Node, index::Index, placement::Placement},
    rules::need::{self, Listing, Need},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// How messages name it: `DaemonSet kube-system/cilium`.
    pub label: Text,
    pub need: Need,
    pub blockers: Vec<Blocker>,
}

impl Requirement {
    /// The blockers that leave this node with no DaemonSet that could meet the requirement.
    pub fn blockers_on(&self, node: &Node) -> impl Iterator<Item = &Blocker> {
        self.blockers.iter().filter(|blocker| {
            blocker.variants.as_ref().is_none_or(|Variants { blocked, free }| {
                blocked.targets(node) && !free.iter().any(|placement| placement.targets(node))
            })
        })
    }
}

/// A gate's taint that an awaited DaemonSet does not tolerate.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub gate: GateId,
    pub taint: Taint,
    pub daemon_set: Key,
    /// Present if other DaemonSets can meet the requirement too, such as one for each operating system.
    variants: Option<Variants>,
}

#[derive(Clone, Debug, PartialEq)]
struct Variants {
    blocked: Placement,
    /// Those that tolerate the taint.
    free: Vec<Placement>,
}

/// A valid spec's requirements, and the DaemonSets that it needs and the cluster lacks.
pub(super) fn list(spec: &NodeTaintPolicySpec, joined: &[Key], index: &Index) -> (Vec<Requirement>, Vec<Key>) {
    let mut listing = Listing { index, needs: Vec::new(), missing: Vec::new() };
    need::entries(spec).iter().for_each(|entries| entries.list(&mut listing));
    // They follow the DaemonSets of the spec, whose entry counts if one is both.
    let at = listing.needs.iter().rposition(|(_, need)| need.daemon_set().is_some()).map_or(0, |last| last + 1);
    let joined =
        joined.iter().filter_map(|key| index.daemon_set(key)).map(|daemon_set| need::joined(daemon_set, index));
    listing.needs.splice(at..at, joined);
    let mut labels = HashSet::new();
    let needs =
        listing.needs.into_iter().map(|(label, need)| Requirement { label: label.into(), need, blockers: Vec::new() });
    (needs.filter(|requirement| labels.insert(requirement.label.clone())).collect(), listing.missing)
}

/// Fills in every requirement's blockers. Whether a blocker makes a deadlock depends on the node.
pub(super) fn find_blockers(gates: &mut [Gate], index: &Index) {
    for at in 0..gates.len() {
        for position in 0..gates[at].requirements.len() {
            let mut providers = gates[at].requirements[position].need.providers(index);
            providers.sort_by_key(|daemon_set| &daemon_set.key);
            let others = (gates.iter().enumerate()).filter(|(gate, other)| {
                *gate == at || (gates[at].sees(other) && other.fault.is_none() && !other.dedicates())
            });
            let blockers = others
                .flat_map(|(gate, other)| other.taints_in_use().map(move |taint| (gate, taint)))
                .flat_map(|(gate, taint)| blockers_of(gate, taint, &providers))
                .collect();
            gates[at].requirements[position].blockers = blockers;
        }
    }
}

fn blockers_of(gate: GateId, taint: &Taint, providers: &[&DaemonSet]) -> Vec<Blocker> {
    let (blocked, free): (Vec<&DaemonSet>, Vec<_>) =
        providers.iter().partition(|provider| provider.placement.is_kept_out_by(taint));
    let blocker = |daemon_set: &&DaemonSet| Blocker {
        gate,
        taint: taint.clone(),
        daemon_set: daemon_set.key.clone(),
        variants: (providers.len() > 1).then(|| Variants {
            blocked: daemon_set.placement.clone(),
            free: free.iter().map(|provider| provider.placement.clone()).collect(),
        }),
    };
    blocked.iter().map(blocker).collect()
}

/// Whether one gate waits for another, if `edges` has the gates that keep out each one's agents. What a search has
/// `visited` in vain does not lead to the same gate in the next one either.
pub(crate) fn reaches(edges: &[Vec<GateId>], from: GateId, to: GateId, visited: &mut [bool]) -> bool {
    let mut stack = vec![from];
    while let Some(at) = stack.pop() {
        if at == to {
            visited.fill(false);
            return true;
        }
        if !std::mem::replace(&mut visited[at], true) {
            stack.extend(&edges[at]);
        }
    }
    false
}

/// The blockers of one of this gate's DaemonSets that close a cycle, because this gate keeps out another agent
/// that the blocking gate waits for.
pub(super) fn in_cycles<'g>(gates: &'g [Gate], id: GateId, subject: &DaemonSet, index: &Index) -> Vec<&'g Blocker> {
    let own = gates[id].policy.claim.as_ref().map(|claim| &claim.selector);
    let may_share_a_node = |gate: &Gate, blocker: &Blocker| {
        let placed_apart = |other: &DaemonSet| other.placement.selector.is_disjoint(&subject.placement.selector);
        !index.daemon_set(&blocker.daemon_set).is_some_and(placed_apart)
            && gate.policy.claim.as_ref().zip(own).is_some_and(|(claim, own)| !claim.selector.is_disjoint(own))
    };
    let waits_on = |gate: &Gate| -> Vec<GateId> {
        let of_others = gate.blockers().filter(|blocker| blocker.daemon_set != subject.key);
        of_others.filter(|blocker| may_share_a_node(gate, blocker)).map(|blocker| blocker.gate).collect()
    };
    let (edges, mut dead_ends): (Vec<_>, _) = (gates.iter().map(waits_on).collect(), vec![false; gates.len()]);
    let by_others = gates[id].blockers().filter(|blocker| blocker.gate != id && blocker.daemon_set == subject.key);
    by_others.filter(|blocker| reaches(&edges, blocker.gate, id, &mut dead_ends)).collect()
}
