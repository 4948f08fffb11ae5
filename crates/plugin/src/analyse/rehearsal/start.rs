//! A cluster whose nodes are all new: its gates open one after another, as far as what each needs can get in.

use std::collections::BTreeSet;

use taintgate_base::{Key, Text};
use taintgate_core::{
    decide::{Decision, Obstacles},
    facts::placement::Placement,
    rules::Gate,
};

use super::{Lack, Lacks, Stage, Trial, merge};
use crate::workload::Id;

/// A gate that is closed on a pool's next node.
struct Closed<'s> {
    pool: usize,
    gate: &'s Gate,
    needed: Vec<Needed<'s>>,
}

struct Needed<'s> {
    id: Id,
    /// The requirement's label.
    by: &'s Text,
    placement: Placement,
    /// The pools on one of which it must run.
    pools: Vec<usize>,
}

impl Needed<'_> {
    /// The gates in its way, on the pool where they are fewest.
    fn barriers<'s>(&self, closed: &[Closed<'s>]) -> Vec<&'s Gate> {
        let bars = |gate: &&Gate| gate.taints().next().is_some_and(|taint| self.placement.is_kept_out_by(taint));
        let on = |pool: &usize| {
            closed.iter().filter(|closed| closed.pool == *pool).map(|closed| closed.gate).filter(bars).collect()
        };
        self.pools.iter().map(on).min_by_key(Vec::len).unwrap_or_default()
    }

    fn lack(&self, policy: &Gate, barriers: &[&Gate]) -> Lacks {
        let taints =
            barriers.iter().flat_map(|gate| gate.taints_in_use()).filter(|taint| self.placement.is_kept_out_by(taint));
        let (policies, needed_by) = ([policy.name.clone()].into(), Some(self.by.clone()));
        [(self.id.clone(), Lack { taints: taints.map(|taint| taint.id()).collect(), policies, needed_by })].into()
    }
}

/// The next tolerations to add, if one of these policies never opens.
///
/// Those for a gate's own taint come first. Once that gate opens, others may have nothing left in their way.
pub(super) fn kept_out(trial: &Trial<'_>, is_meant: &dyn Fn(&Text) -> bool) -> Lacks {
    let stage = trial.stage();
    let decisions: Vec<Decision<'_>> = trial.snapshot.pools().iter().map(|pool| stage.decide(&pool.next)).collect();
    let mut closed = closed(trial, &stage, &decisions);
    loop {
        let stays: Vec<bool> =
            closed.iter().map(|gate| gate.needed.iter().any(|needed| !needed.barriers(&closed).is_empty())).collect();
        if !stays.contains(&false) {
            break;
        }
        closed = closed.into_iter().zip(stays).filter_map(|(closed, stays)| stays.then_some(closed)).collect();
    }
    let meant = closed.iter().filter(|closed| is_meant(&closed.gate.name));
    let stuck = || {
        meant.clone().flat_map(|stuck| stuck.needed.iter().map(|needed| (stuck.gate, needed, needed.barriers(&closed))))
    };
    let mut found = Lacks::new();
    for (gate, needed, _) in
        stuck().filter(|(gate, _, barriers)| barriers.iter().any(|barrier| barrier.name == gate.name))
    {
        merge(&mut found, needed.lack(gate, &[gate]));
    }
    let in_a_cycle = stuck().find(|(_, _, barriers)| !barriers.is_empty()).filter(|_| found.is_empty());
    in_a_cycle.map_or(found, |(gate, needed, barriers)| needed.lack(gate, &barriers))
}

fn closed<'s>(trial: &Trial<'_>, stage: &'s Stage, decisions: &[Decision<'s>]) -> Vec<Closed<'s>> {
    let (pools, workloads) = (trial.snapshot.pools(), &trial.snapshot.around.workloads);
    let obstacles: Vec<Obstacles<'_>> = pools.iter().map(|pool| Obstacles::of(&stage.rules, &pool.next)).collect();
    let fits = |placement: &Placement, pool: usize| {
        placement.targets(&pools[pool].next) && obstacles[pool].against(placement).is_none()
    };
    let placement = |id: &Id| match id.is_daemon_set() {
        true => stage.index.daemon_set(&id.key).map(|daemon_set| stage.index.effective_placement(daemon_set)),
        false => workloads.get(id).map(|workload| trial.placed(id, &workload.placement)),
    };
    let hosts = |placement: &Placement| {
        // A virtual node takes only the pods that ask for it.
        let tolerated = (0..pools.len())
            .filter(|at| pools[*at].next.runs_daemon_sets() && obstacles[*at].against(placement).is_none());
        let (selected, others): (Vec<usize>, _) = tolerated.partition(|at| placement.targets(&pools[*at].next));
        // A node with the labels that it asks for is taken to be otherwise like one of these.
        if selected.is_empty() { others } else { selected }
    };
    let mut closed = Vec::new();
    for (pool, decision) in decisions.iter().enumerate() {
        let runs = |key: &Key| placement(&Id::daemon_set(key)).is_some_and(|placement| fits(&placement, pool));
        for verdict in decision.verdicts.iter().filter(|verdict| verdict.holds_node()) {
            let (mut needed, mut seen) = (Vec::new(), BTreeSet::new());
            for requirement in verdict.awaited().map(|check| check.requirement) {
                for id in workloads.behind(&requirement.need, &stage.index, runs) {
                    let Some(placement) = placement(&id).filter(|_| seen.insert(id.clone())) else { continue };
                    let pools = if id.is_daemon_set() && runs(&id.key) { vec![pool] } else { hosts(&placement) };
                    needed.push(Needed { id, by: &requirement.label, placement, pools });
                }
            }
            closed.push(Closed { pool, gate: verdict.gate, needed });
        }
    }
    closed
}
