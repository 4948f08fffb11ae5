//! `spec.injectTolerations`: the taints that a DaemonSet must tolerate as it is being written.
//!
//! The DaemonSet may be new, or have new labels, so the specs are asked and not the compiled requirements.

use taintgate_base::taint::Taint;

use crate::{
    facts::{DaemonSet, index::Index},
    rules::{Gate, Rules, annotation, may_annotate, may_join, need},
};

/// The gates that inject tolerations and would await this DaemonSet, by name.
pub fn gates<'r>(rules: &'r Rules, index: &Index, daemon_set: &DaemonSet) -> Vec<&'r Gate> {
    let joins = annotation::read(daemon_set, may_annotate(&daemon_set.key.namespace, index)).joins;
    let injects = |gate: &&Gate| {
        let spec = index.policy(&gate.name).and_then(|stored| stored.spec.as_ref().ok());
        spec.filter(|spec| spec.inject_tolerations).is_some_and(|spec| {
            need::entries(spec).iter().any(|entries| entries.awaits(daemon_set))
                || (may_join(spec) && joins.contains(&gate.name))
        })
    };
    rules.gates.iter().filter(injects).collect()
}

/// The taints of those gates that would keep it out, each with its gate.
pub fn missing<'r>(rules: &'r Rules, index: &Index, daemon_set: &DaemonSet) -> Vec<(&'r Gate, &'r Taint)> {
    let taints = gates(rules, index, daemon_set)
        .into_iter()
        .flat_map(|gate| gate.taints_in_use().map(move |taint| (gate, taint)));
    taints.filter(|(_, taint)| daemon_set.placement.is_kept_out_by(taint)).collect()
}
