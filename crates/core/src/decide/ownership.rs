//! Whose a taint is. The operator and `kubectl ntp cleanup` remove no other.

use ahash::HashMap;
use taintgate_base::taint::{Effect, Taint, TaintId};

use crate::{
    facts::{
        Node,
        record::{Entry, Record},
    },
    rules::{Gate, GateId, Rules},
};

/// The node's taints that are the operator's, whatever state its policies are in.
pub fn own_taints(rules: &Rules, node: &Node) -> Vec<TaintId> {
    let carried = Carried::by(node, node.record_at(&rules.settings.record_key()).valid());
    let owns = |_, gate: &Gate| (!gate.policy.dry_run).then(|| gate.selects(node));
    let is_own = |taint: &&Taint| {
        rules.settings.sweeps(&taint.key)
            || carried.is_claimed(taint, rules, owns)
            || (rules.settings.nidhogg.is_none() && node.was_admitted_with(taint))
    };
    node.taints.iter().filter(is_own).map(Taint::id).collect()
}

/// A node's taints by key and effect.
pub(super) struct Carried<'a> {
    /// Each with the first entry of the record that names it.
    taints: HashMap<TaintId, (&'a Taint, Option<&'a Entry>)>,
}

impl<'a> Carried<'a> {
    pub fn by(node: &'a Node, record: Option<&'a Record>) -> Self {
        let mut taints: HashMap<_, _> = node.taints.iter().map(|taint| (taint.id(), (taint, None))).collect();
        for entry in record.iter().flat_map(|record| &record.gates) {
            for id in &entry.taints {
                if let Some((_, first @ None)) = taints.get_mut(id) {
                    *first = Some(entry);
                }
            }
        }
        Self { taints }
    }

    pub fn get(&self, id: &TaintId) -> Option<&'a Taint> {
        self.taints.get(id).map(|(taint, _)| *taint)
    }

    pub fn has(&self, id: &TaintId) -> bool {
        self.taints.contains_key(id)
    }

    /// The entry by which the record names one of the node's taints as the operator's.
    pub fn recorded_for(&self, id: &TaintId) -> Option<&'a Entry> {
        self.taints.get(id)?.1
    }

    /// Whether the record names the taint, the webhook has set it, or it is that of a gate which `owns` its taints
    /// here. A gate for which `owns` has no answer does not count.
    pub fn is_claimed(&self, taint: &Taint, rules: &Rules, owns: impl Fn(GateId, &Gate) -> Option<bool>) -> bool {
        let claims = |(id, gate): (GateId, &Gate)| {
            owns(id, gate).is_some_and(|owns| owns || (gate.fault.is_none() && is_admitted(gate, taint)))
        };
        self.recorded_for(&taint.id()).is_some() || rules.claimants(taint).any(claims)
    }
}

/// Whether a webhook has set the taint for this gate, by any date. Other controllers date their `NoExecute` taints, and no others.
pub(super) fn is_admitted(gate: &Gate, taint: &Taint) -> bool {
    let is_own = || gate.taints().any(|own| own.is(&taint.id()) && own.value == taint.value);
    taint.time_added.is_some() && taint.effect != Effect::NoExecute && is_own()
}
