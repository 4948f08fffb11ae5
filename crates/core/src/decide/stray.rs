//! Taints that look like a gate's, and that nothing will remove.

use taintgate_api::keys;

use super::{Decision, patch::Fates};
use crate::{
    facts::Node,
    rules::{Gate, Rules},
    taint::{Taint, is_prefixed},
};

/// Why a policy leaves a taint with its key on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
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

    /// The cause and the fix, in words.
    pub fn explain(self, gate: &Gate) -> (String, String) {
        let (policy, effect) = (&gate.name, gate.taints().next().map(|taint| taint.effect).unwrap_or_default());
        match self {
            Self::Unselected => {
                (format!("the policy {policy} does not select the node"), "widen the policy's nodeSelector".to_owned())
            }
            Self::DryRun => (format!("the policy {policy} is in dryRun"), "turn dryRun off".to_owned()),
            Self::OtherEffect => (
                format!("the policy {policy} has that key with the effect {effect}"),
                format!("have the node's pool set the effect {effect}"),
            ),
        }
    }
}

/// The node's taints that have one of the gate's keys and will stay. `selecting` are the gates that select the node.
pub(super) fn of(gate: &Gate, selecting: &[&Gate], fates: &Fates, node: &Node) -> Vec<Taint> {
    let is_like = |taint: &Taint, own: &Taint| match gate.dedicates() {
        // Policies for separate pools may share a key and differ in value.
        true if !own.key.starts_with(keys::PREFIX) => own.is(&taint.id()) && own.value == taint.value,
        true => own.key == taint.key && own.value == taint.value,
        false => own.key == taint.key,
    };
    // A dedication is meant to stay, so a dry run of one explains it as well as a live policy.
    let answers = |other: &Gate| !other.policy.dry_run || (other.dedicates() && gate.sees(other));
    let is_owned = |taint: &Taint| selecting.iter().any(|it| answers(it) && it.has(&taint.id()));
    let alike = node.taints.iter().filter(|taint| gate.taints().any(|own| is_like(taint, own)));
    alike.filter(|taint| !is_owned(taint) && !fates.is_settled(&taint.id())).cloned().collect()
}

impl Decision<'_> {
    /// The node's taints under `taintgate.dev/` whose key no policy has, and that the operator will not remove.
    pub fn orphans<'n>(&self, rules: &Rules, node: &'n Node) -> Vec<&'n Taint> {
        // Under a Nidhogg config the policies are not read, and another operator may be enforcing them.
        if rules.settings.nidhogg.is_some() {
            return Vec::new();
        }
        let recorded = |taint: &Taint| super::records(node.record.valid(), &taint.id());
        let is_known = |taint: &Taint| rules.gates.iter().flat_map(Gate::taints).any(|own| own.key == taint.key);
        let changes = |taint: &Taint| self.patch.iter().flat_map(|it| &it.changes).any(|it| it.taint.is(&taint.id()));
        let ours = node.taints.iter().filter(|taint| is_prefixed(&taint.key));
        ours.filter(|taint| !is_known(taint) && !recorded(taint) && !changes(taint)).collect()
    }
}
