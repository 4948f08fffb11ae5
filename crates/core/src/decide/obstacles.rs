//! The taints that will stay on a node, and so decide which DaemonSets run there.

use super::is_claimed;
use crate::{
    facts::Node,
    placement::Placement,
    record::Phase,
    rules::{Gate, Rules},
    taint::{Effect, Taint},
};

pub struct Obstacles<'a> {
    /// Those of mode `Always`.
    dedications: Vec<&'a Taint>,
    /// Other people's, of the kind that can keep a DaemonSet out.
    foreign: Vec<&'a Taint>,
}

impl<'a> Obstacles<'a> {
    /// The obstacles as the live policies see them.
    pub fn of(rules: &'a Rules, node: &'a Node) -> Self {
        Self::among(rules, node, false)
    }

    pub(super) fn among(rules: &'a Rules, node: &'a Node, dry_runs: bool) -> Self {
        let gates = || rules.gates.iter().filter(move |gate| dry_runs || !gate.policy.dry_run);
        let record = node.record.valid();
        let owns = |gate: &Gate| gate.fault.is_none() && gate.selects(node);
        let mut dedications: Vec<&Taint> =
            gates().filter(|gate| gate.dedicates() && owns(gate)).filter_map(|gate| gate.taints().next()).collect();
        let is_frozen_dedication = |taint: &Taint| {
            let entries = gates().filter(|gate| gate.fault.is_some()).filter_map(|gate| record?.entry(&gate.name));
            entries.filter(|entry| entry.phase == Phase::Dedicated).any(|entry| entry.taints.contains(&taint.id()))
        };
        let passes = |taint: &Taint| {
            rules.settings.is_transient(&taint.key)
                || rules.settings.sweeps(&taint.key)
                || is_claimed(taint, record, gates().map(|gate| (gate, !gate.dedicates() || owns(gate))))
        };
        let mut foreign = Vec::new();
        for taint in &node.taints {
            if dedications.iter().any(|dedication| dedication.is(&taint.id())) {
                continue;
            }
            if is_frozen_dedication(taint) {
                dedications.push(taint);
            } else if !passes(taint) && Placement::default().is_kept_out_by(taint) {
                foreign.push(taint);
            }
        }
        Self { dedications, foreign }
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
