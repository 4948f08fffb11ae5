//! The taints that admission writes, so that no workload is quicker than the operator.

use std::sync::Arc;

use taintgate_base::{
    Time,
    selector::Selector,
    taint::{Effect, Taint},
};

use super::{Decision, Facts, Memory, decide, onset::is_young, scope::may_await};
use crate::{
    facts::{
        Node,
        index::{Index, Seen},
        overrides::Overrides,
    },
    rules::Rules,
};

/// The decision on a node that is being created now, and that the index does not hold.
pub fn decide_joining<'r>(rules: &'r Rules, index: &Index, node: Node, now: Time) -> Decision<'r> {
    let node = Node { created: now, ..node };
    let seen = Seen { node, boot_seen: now, boot_changed: false, arrived: Some(now), before: None };
    decide(rules, Facts { seen: &seen, index, memory: &Memory::default(), has_room: &|_| false, pinned: &[] }, now)
}

/// The whole list of taints with which to create a Node: its own, and those that [`decide`] would add.
///
/// No pod or CSINode can vouch for a Node that does not exist yet, so the rules alone give the answer. The
/// MutatingAdmissionPolicy has run before and knows only the selectors, so what it has added for known policies is
/// decided anew.
pub fn admit(rules: &Rules, overrides: Arc<Overrides>, node: Node, now: Time) -> Vec<Taint> {
    plant!(AdmitAddsNothing, return node.taints.to_vec());
    plant! { AdmitIgnoresOverrides, if !overrides.0.is_empty() { return admit(rules, Arc::default(), node, now) } }
    let is_for_unknown =
        |taint: &Taint| taint.is_signed() && !taint.is_marker() && rules.claimants(taint).next().is_none();
    let keeps_marker = node.taints.iter().any(is_for_unknown);
    let stays = |taint: &&Taint| !taint.is_signed() || is_for_unknown(taint) || (taint.is_marker() && keeps_marker);
    let node = Node { taints: node.taints.iter().filter(stays).cloned().collect(), record: Default::default(), ..node };
    let decision = decide_joining(rules, &Index::of(overrides), node.clone(), now);
    completed(rules, &node, &decision, |_| true, true, now)
}

/// The same for a Node that is being updated from `old`. `facts` are of its new form.
///
/// A taint that this very write removes is left to the operator, so that it can be removed by hand. So is one that
/// evicts.
pub(crate) fn readmit(rules: &Rules, facts: Facts<'_>, old: &Node, now: Time) -> Vec<Taint> {
    let (node, decision) = (&facts.seen.node, decide(rules, facts, now));
    let may_add = |taint: &Taint| taint.effect != Effect::NoExecute && !old.carries(&taint.id());
    let has_run = facts.seen.boot_changed
        || (node.record.valid())
            .is_some_and(|record| record.rebooted.is_some() || record.gates.iter().any(|entry| entry.phase.is_open()));
    let adds = decision.changes().iter().any(|change| change.added && may_add(&change.taint));
    completed(rules, node, &decision, may_add, adds && is_young(node, now) && !has_run, now)
}

fn completed(
    rules: &Rules,
    node: &Node,
    decision: &Decision<'_>,
    may_add: impl Fn(&Taint) -> bool,
    is_starting: bool,
    now: Time,
) -> Vec<Taint> {
    let is_nidhogg = rules.settings.nidhogg.is_some();
    let added = decision.changes().iter().filter(|change| change.added).map(|change| &change.taint);
    // Another operator beside this one would take a signed taint for its own.
    let dated = |taint: &Taint| {
        if is_nidhogg { Taint { time_added: Some(now.second()), ..taint.clone() } } else { taint.signed() }
    };
    let mut taints = node.taints.to_vec();
    taints.extend(added.filter(|taint| may_add(taint) && !node.carries(&taint.id())).map(dated));
    // Karpenter counts an unknown PreferNoSchedule taint against a pod.
    let is_marked = rules.settings.marks_for_autoscaler && is_starting && !is_nidhogg && !node.is_karpenters();
    if is_marked && decision.verdicts.iter().any(|verdict| verdict.stops_scheduling()) {
        taints.extend((!taints.iter().any(Taint::is_marker)).then(Taint::marker));
    }
    taints
}

/// The taints to add to the `startupTaints` of a new NodeClaim, whose node will have labels that fit `labels`, and
/// these lasting taints. A NodeClaim does not name every label, so its node may turn out not to need some.
pub fn startup_taints(rules: &Rules, labels: &Selector, lasting: &[Taint]) -> Vec<Taint> {
    let may_match = |selector: &Selector| !labels.is_disjoint(selector);
    let mut taints: Vec<Taint> = Vec::new();
    for gate in rules.gates.iter().filter(|gate| gate.closes() && rules.settings.nidhogg.is_none()) {
        let Some(claim) = gate.policy.claim.as_ref().filter(|claim| may_match(&claim.selector)) else { continue };
        if !taints.iter().any(|taint| taint.is(&claim.taint.id())) && may_await(rules, gate, lasting, &may_match) {
            taints.push(claim.taint.clone());
        }
    }
    taints
}
