//! Whose a taint is. The operator and `kubectl ntp cleanup` remove no other.

use crate::{
    facts::Node,
    record::Record,
    rules::{Gate, Rules},
    taint::{Effect, Taint, TaintId},
};

/// The node's taints that are the operator's, whatever state its policies are in.
pub fn own_taints(rules: &Rules, node: &Node) -> Vec<TaintId> {
    let record = node.record_at(&rules.settings.record_key()).valid();
    let live = || rules.gates.iter().filter(|gate| !gate.policy.dry_run).map(|gate| (gate, gate.selects(node)));
    let is_own = |taint: &&Taint| rules.settings.sweeps(&taint.key) || is_claimed(taint, record, live());
    node.taints.iter().filter(is_own).map(Taint::id).collect()
}

/// Whether the record names the taint, the webhook has set it, or it is that of a gate which owns its taints here.
pub(super) fn is_claimed<'a>(
    taint: &Taint,
    record: Option<&Record>,
    mut live: impl Iterator<Item = (&'a Gate, bool)>,
) -> bool {
    let id = taint.id();
    records(record, &id)
        || live.any(|(gate, owns)| (owns && gate.has(&id)) || (gate.fault.is_none() && is_admitted(gate, taint)))
}

/// Whether the record names the taint as the operator's.
pub(super) fn records(record: Option<&Record>, id: &TaintId) -> bool {
    record.is_some_and(|record| record.gates.iter().any(|entry| entry.taints.contains(id)))
}

/// Whether the webhook has set the taint for this gate. Other controllers date their `NoExecute` taints, and no others.
pub(super) fn is_admitted(gate: &Gate, taint: &Taint) -> bool {
    let is_own = || gate.taints().any(|own| own.is(&taint.id()) && own.value == taint.value);
    taint.time_added.is_some() && taint.effect != Effect::NoExecute && is_own()
}
