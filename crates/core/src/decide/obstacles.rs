//! The taints that will stay on a node, and so decide which DaemonSets run there.

use taintgate_base::taint::{Effect, Taint, TaintId};

use super::ownership::Carried;
use crate::{
    facts::{Node, placement::Placement, record::Phase},
    rules::{Gate, Rules},
};

pub struct Obstacles<'a> {
    /// Those of mode `Always`.
    dedications: Vec<&'a Taint>,
    /// Other people's, of the kind that can keep a DaemonSet out.
    foreign: Vec<&'a Taint>,
    /// Those of them that would pass, if a closed gate did not keep out what removes them.
    pub(super) outlasting: Vec<&'a Taint>,
}

impl<'a> Obstacles<'a> {
    /// The obstacles as the live policies see them.
    pub fn of(rules: &'a Rules, node: &'a Node) -> Self {
        Self::among(rules, node, &Carried::by(node, node.record.valid()), false)
    }

    pub(super) fn among(rules: &'a Rules, node: &'a Node, carried: &Carried<'_>, dry_runs: bool) -> Self {
        let counts = |gate: &Gate| dry_runs || !gate.policy.dry_run;
        let gates = || rules.gates.iter().filter(|gate| counts(gate));
        let record = node.record.valid();
        let owns = |gate: &Gate| gate.fault.is_none() && gate.selects(node);
        let mut dedications: Vec<&Taint> =
            gates().filter(|gate| gate.dedicates() && owns(gate)).filter_map(|gate| gate.taints().next()).collect();
        let frozen = gates().filter(|gate| gate.fault.is_some()).filter_map(|gate| record?.entry(&gate.name));
        let frozen_dedications: Vec<&TaintId> =
            frozen.filter(|entry| entry.phase == Phase::Dedicated).flat_map(|entry| &entry.taints).collect();
        let is_a_gates = |taint: &Taint| {
            carried.is_claimed(taint, rules, |_, gate| counts(gate).then(|| !gate.dedicates() || owns(gate)))
                || rules.settings.sweeps(&taint.key)
                || node.was_admitted_with(taint)
        };
        let (mut foreign, mut outlasting) = (Vec::new(), Vec::new());
        for taint in &node.taints {
            if dedications.iter().any(|dedication| dedication.is(&taint.id())) {
                continue;
            }
            if frozen_dedications.contains(&&taint.id()) {
                dedications.push(taint);
            } else if is_a_gates(taint) || !Placement::default().is_kept_out_by(taint) {
                continue;
            } else if !rules.settings.is_transient(&taint.key) {
                foreign.push(taint);
            } else if rules.outlasts_a_gate(taint, node) {
                foreign.push(taint);
                outlasting.push(taint);
            }
        }
        Self { dedications, foreign, outlasting }
    }

    /// One that keeps a DaemonSet off the node.
    pub fn against(&self, placement: &Placement) -> Option<&'a Taint> {
        self.all_against(placement).next()
    }

    /// Those that no policy has set.
    pub fn foreign(&self) -> &[&'a Taint] {
        &self.foreign
    }

    pub(super) fn all_against(&self, placement: &Placement) -> impl Iterator<Item = &'a Taint> {
        self.foreign.iter().chain(&self.dedications).copied().filter(|taint| placement.is_kept_out_by(taint))
    }

    /// Whether one of them rules a DaemonSet out even where its pod is.
    pub(super) fn are_final(&self, placement: &Placement) -> bool {
        self.all_against(placement).any(|taint| taint.effect == Effect::NoExecute || self.dedications.contains(&taint))
    }
}
