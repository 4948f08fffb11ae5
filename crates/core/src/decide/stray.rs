//! Taints that look like a gate's and that nothing will remove, and whose each of a node's taints is.

use taintgate_api::{Problem, keys};
use taintgate_base::taint::{Taint, is_prefixed};

use super::{Context, Decision, Verdict, taints::Fates};
use crate::{
    facts::{Node, record::Stored},
    rules::{Gate, Rules, nidhogg},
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

/// Whose one of a node's taints is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner<'r> {
    /// The operator keeps it for a policy, or is about to remove it.
    Operator,
    /// It has this policy's key, and the policy will not remove it.
    Stranded(&'r Gate),
    /// It closes a gate that the rules lack, as one of an operator with `--config-file`.
    UnknownGate,
    /// It is under `taintgate.dev/`, and no policy has its key.
    Orphan,
    Fencing,
    Foreign,
}

impl Owner<'_> {
    /// Whether it keeps a node held that no policy will release.
    pub fn is_left_over(self) -> bool {
        matches!(self, Self::Stranded(_) | Self::UnknownGate | Self::Orphan)
    }
}

impl<'r> Decision<'r> {
    /// Each of the taints of the node that was decided, with its owner.
    pub fn owners<'a>(&'a self, rules: &'a Rules, node: &'a Node) -> impl Iterator<Item = (&'a Taint, Owner<'r>)> {
        node.taints.iter().map(|taint| (taint, self.owner(taint, rules, node)))
    }

    fn owner(&self, taint: &Taint, rules: &Rules, node: &Node) -> Owner<'r> {
        let id = taint.id();
        let mut entries = node.record.valid().into_iter().flat_map(|record| &record.gates);
        let recorded = entries.find(|entry| entry.taints.contains(&id));
        // Under a Nidhogg config the policies are not read, and another operator may be enforcing them.
        let knows_policies = rules.settings.nidhogg.is_none();
        let is_nidhoggs = || {
            taint.key.split_once('/').is_some_and(|(prefix, _)| {
                prefix == nidhogg::DEFAULT_PREFIX
                    || *node.record_at(&format!("{prefix}{}", keys::NIDHOGG_STATE)) != Stored::Absent
            })
        };
        let is_unknown = knows_policies
            && rules.claimants(taint).all(|(_, gate)| gate.policy.dry_run)
            && (is_nidhoggs()
                || recorded.is_some_and(|entry| entry.phase.is_held() && rules.gate(&entry.policy).is_none()));
        let is_managed = || {
            recorded.is_some()
                || taint.is_marker()
                || node.was_admitted_with(taint)
                || self.changes().iter().any(|change| change.taint.is(&id))
                || self.verdicts.iter().any(|verdict| verdict.gate.has(&id))
        };
        match self.verdicts.iter().find(|verdict| verdict.strays.contains(taint)) {
            _ if is_unknown => Owner::UnknownGate,
            Some(verdict) => Owner::Stranded(verdict.gate),
            None if is_managed() => Owner::Operator,
            None if taint.key == keys::FENCING => Owner::Fencing,
            None if knows_policies && is_prefixed(&taint.key) && rules.with_key(&taint.key).next().is_none() => {
                Owner::Orphan
            }
            None => Owner::Foreign,
        }
    }
}
