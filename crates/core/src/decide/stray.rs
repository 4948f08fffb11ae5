//! Taints that look like a gate's, and that nothing will remove.

use taintgate_api::{Problem, keys};
use taintgate_base::taint::{Taint, is_prefixed};

use super::{Context, Decision, Verdict, taints::Fates};
use crate::{
    facts::Node,
    rules::{Gate, Rules},
};

/// Why a policy leaves a taint with its key on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stranding {
    Unselected,
    DryRun,
    OtherEffect,
}

impl Stranding {
    /// For a taint that the gate strands.
    pub fn of(gate: &Gate, taint: &Taint) -> Self {
        match gate.has(&taint.id()) {
            false => Self::OtherEffect,
            true if gate.policy.dry_run => Self::DryRun,
            true => Self::Unselected,
        }
    }

    pub fn explain(self, gate: &Gate) -> Problem {
        let (policy, effect) = (&gate.name, gate.taints().next().map(|taint| taint.effect).unwrap_or_default());
        match self {
            Self::Unselected => {
                Problem::new(format!("the policy {policy} does not select the node"), "widen the policy's nodeSelector")
            }
            Self::DryRun => Problem::new(format!("the policy {policy} is in dryRun"), "turn dryRun off"),
            Self::OtherEffect => Problem::new(
                format!("the policy {policy} has that key with the effect {effect}"),
                format!("have the node's pool set the effect {effect}"),
            ),
        }
    }
}

/// Gives each verdict the node's taints that have one of its gate's keys and will stay.
pub(super) fn mark(verdicts: &mut [Verdict<'_>], fates: &Fates, context: &Context<'_, '_>) {
    let Context { rules, node, is_unlabelled, .. } = context;
    for taint in node.taints.iter().filter(|taint| !is_unlabelled && !fates.is_settled(&taint.id())) {
        for (id, gate) in rules.with_key(&taint.key) {
            // Policies for separate pools may share a key and differ in value.
            let is_same_dedication = |own: &Taint| {
                own.value == taint.value && (own.effect == taint.effect || own.key.starts_with(keys::PREFIX))
            };
            let is_alike = !gate.dedicates() || gate.taints().any(is_same_dedication);
            // A dedication is meant to stay, so a dry run of one explains it as well as a live policy.
            let answers = |other: &Gate| !other.policy.dry_run || (other.dedicates() && gate.sees(other));
            if is_alike && !rules.claimants(taint).any(|(at, other)| verdicts[at].selected && answers(other)) {
                verdicts[id].strays.push(taint.clone());
            }
        }
    }
}

impl Decision<'_> {
    /// The node's taints under `taintgate.dev/` whose key no policy has, and that the operator will not remove.
    pub fn orphans<'n>(&self, rules: &Rules, node: &'n Node) -> Vec<&'n Taint> {
        // Under a Nidhogg config the policies are not read, and another operator may be enforcing them.
        if rules.settings.nidhogg.is_some() {
            return Vec::new();
        }
        let recorded = |taint: &Taint| {
            node.record
                .valid()
                .is_some_and(|record| record.gates.iter().any(|entry| entry.taints.contains(&taint.id())))
        };
        let is_known = |taint: &Taint| rules.with_key(&taint.key).next().is_some();
        let changes = |taint: &Taint| self.changes().iter().any(|change| change.taint.is(&taint.id()));
        let ours = node.taints.iter().filter(|taint| is_prefixed(&taint.key));
        ours.filter(|taint| !is_known(taint) && !recorded(taint) && !changes(taint)).collect()
    }
}
