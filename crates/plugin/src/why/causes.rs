//! Groups the held and stranded nodes by what holds them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use taintgate_api::{Problem, keys};
use taintgate_base::{Text, taint::TaintId};
use taintgate_core::{
    decide::{Decision, Stranding, Verdict},
    facts::Node,
    rules::{Requirement, Rules, need::Reason},
};

use super::is_unknown_gate;
use crate::kept_out::closed_gates;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause<'a> {
    /// A requirement with this label, the reason's name, and what its pod says.
    Unmet(&'a Text, &'static str, Option<Text>),
    Unreachable,
    /// This policy is frozen, for this reason.
    Frozen(&'a Text, &'static str, Problem),
    ReleaseDelay,
    /// The gate is open, and the taint is still there.
    Unreleased,
    Stranded(TaintId, Problem),
    Orphan(TaintId),
    UnknownGate(TaintId),
    Fencing,
}

pub struct Group<'a> {
    pub cause: Cause<'a>,
    /// By name.
    pub nodes: Vec<&'a Text>,
    /// How many of them no operator has tainted yet.
    pub untainted: usize,
    pub policies: BTreeSet<&'a Text>,
    /// The gates' taints on those nodes.
    pub taints: BTreeSet<TaintId>,
    /// What the first node shows.
    pub example: Option<(&'a Requirement, &'a Reason)>,
}

/// One thing that holds one node.
struct Hold<'a> {
    cause: Cause<'a>,
    policy: Option<&'a Text>,
    finding: Option<(&'a Requirement, &'a Reason)>,
}

/// The largest comes first. A node is in one group for each cause that does not follow from another.
pub fn groups<'a>(rules: &Rules, decisions: &'a [(&'a Node, Decision<'a>)]) -> Vec<Group<'a>> {
    let mut groups: BTreeMap<Cause<'a>, Group<'a>> = BTreeMap::new();
    for (node, decision) in decisions {
        let holds = roots(gates(decision).flat_map(holds).collect(), node, decision);
        for Hold { cause, policy, finding } in holds.into_iter().chain(leftovers(rules, node, decision)) {
            let (nodes, untainted, policies, taints) = Default::default();
            let group = groups.entry(cause.clone()).or_insert(Group {
                cause,
                nodes,
                untainted,
                policies,
                taints,
                example: finding,
            });
            group.policies.extend(policy);
            if group.nodes.last() != Some(&&node.name) {
                group.nodes.push(&node.name);
                let lacks_it = |verdict: &Verdict<'_>| {
                    Some(&verdict.gate.name) == policy && verdict.held_since().is_some() && !verdict.tainted
                };
                group.untainted += usize::from(gates(decision).any(lacks_it));
                group.taints.extend(closed_gates(node, decision).iter().map(|taint| taint.id()));
            }
        }
    }
    let mut groups: Vec<Group<'a>> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.nodes.len()));
    groups
}

fn gates<'a>(decision: &'a Decision<'a>) -> impl Iterator<Item = &'a Verdict<'a>> {
    decision.verdicts.iter().filter(|verdict| !verdict.gate.policy.dry_run && !verdict.gate.dedicates())
}

fn holds<'a>(verdict: &'a Verdict<'a>) -> Vec<Hold<'a>> {
    let hold = |cause, finding| Hold { cause, policy: Some(&verdict.gate.name), finding };
    let unmet = verdict.unmet().map(|(requirement, reason)| match reason.is_unreachable() {
        true => hold(Cause::Unreachable, Some((requirement, reason))),
        false => hold(Cause::Unmet(&requirement.label, reason.name(), reason.gist()), Some((requirement, reason))),
    });
    match (verdict.held_since(), &verdict.gate.fault) {
        (None, _) => Vec::from_iter(verdict.tainted.then(|| hold(Cause::Unreleased, None))),
        (Some(_), Some(fault)) => vec![hold(Cause::Frozen(&verdict.gate.name, fault.reason(), fault.problem()), None)],
        (Some(_), None) if verdict.unmet().next().is_none() => vec![hold(Cause::ReleaseDelay, None)],
        (Some(_), None) => unmet.collect(),
    }
}

/// Leaves out what follows from another hold of the node.
fn roots<'a>(holds: Vec<Hold<'a>>, node: &Node, decision: &Decision<'_>) -> Vec<Hold<'a>> {
    let is_of_pods = |hold: &Hold<'_>| hold.finding.is_some_and(|(requirement, _)| requirement.need.waits_for_pods());
    let closed = closed_gates(node, decision);
    let waits_its_turn = |hold: &Hold<'_>| {
        let Some((requirement, Reason::DaemonSetPodMissing { .. })) = hold.finding else { return false };
        let placement = requirement.need.daemon_set().and_then(|need| need.placement.as_ref());
        placement.is_some_and(|placement| closed.iter().any(|taint| placement.is_kept_out_by(taint)))
    };
    // No sandbox starts before the node has its network.
    let waits_for_the_node = |hold: &Hold<'_>| {
        matches!(&hold.cause, Cause::Unmet(_, _, Some(gist)) if matches!(&**gist, "Pending" | "ContainerCreating"))
            && node.condition("Ready").is_some_and(|ready| ready.status != taintgate_api::policy::ConditionStatus::True)
    };
    let with_pods: BTreeSet<Option<&Text>> =
        holds.iter().filter(|hold| is_of_pods(hold)).map(|hold| hold.policy).collect();
    let rank = |hold: &Hold<'_>| match hold.cause {
        Cause::Unreachable => 0,
        _ if waits_its_turn(hold) => 3,
        // Its policy's pods are what brings it.
        Cause::Unmet(..) if !is_of_pods(hold) && with_pods.contains(&hold.policy) => 3,
        _ if waits_for_the_node(hold) => 2,
        _ => 1,
    };
    let first = holds.iter().map(rank).min();
    let is_root = |hold: &Hold<'_>| Some(rank(hold)) == first || hold.finding.is_none();
    holds.into_iter().filter(is_root).collect()
}

/// The taints that no gate of the rules will remove.
fn leftovers<'a>(rules: &Rules, node: &Node, decision: &'a Decision<'a>) -> Vec<Hold<'a>> {
    let orphans = decision.orphans(rules, node);
    let hold = |taint| {
        let stranding =
            decision.verdicts.iter().find(|verdict| verdict.strays.contains(taint)).map(|verdict| verdict.gate);
        let cause = match stranding {
            _ if is_unknown_gate(taint, node, rules) => Cause::UnknownGate(taint.id()),
            Some(gate) => Cause::Stranded(taint.id(), Stranding::of(gate, taint).explain(gate)),
            None if orphans.contains(&taint) => Cause::Orphan(taint.id()),
            None if taint.key == keys::FENCING => Cause::Fencing,
            None => return None,
        };
        Some(Hold { cause, policy: stranding.map(|gate| &gate.name), finding: None })
    };
    node.taints.iter().filter_map(hold).collect()
}
