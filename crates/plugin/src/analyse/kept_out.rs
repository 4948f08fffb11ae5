//! The DaemonSets and the Pending pods that nothing but taintgate's taints keep off a held node.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_base::{
    Key, Text,
    taint::{Taint, TaintId},
};
use taintgate_core::{
    decide::{Decision, Obstacles, Verdict},
    facts::{Node, placement::Placement},
    rules::Requirement,
};

use super::{Snapshot, Step, starting::is_starting};
use crate::workload::Id;

#[derive(Clone)]
pub struct KeptOut {
    pub workload: Id,
    /// Its Pending pods, unless it is a DaemonSet.
    pub pods: Vec<Key>,
    pub taints: BTreeSet<TaintId>,
    pub nodes: Vec<Text>,
    /// An unmet requirement of a gate that keeps it out, and which seems to need it.
    pub needed_by: Option<Text>,
    /// Whether a policy awaits it and the gates in its way wait only for other DaemonSets, so that it waits its turn.
    pub is_awaited: bool,
    /// Whether it is a DaemonSet or part of the cluster's system, and one of the nodes is past its start.
    pub is_overdue: bool,
    pub step: Step,
}

impl KeptOut {
    /// A DaemonSet that only waits for a node to start, or for its own turn, is none.
    pub fn is_a_finding(&self) -> bool {
        self.needed_by.is_some() || (self.is_overdue && !self.is_awaited)
    }
}

/// The gate's taints that the node carries, or is about to.
fn closing<'a>(node: &Node, verdict: &Verdict<'a>) -> impl Iterator<Item = &'a Taint> {
    let is_recorded = |taint: &Taint| verdict.entry.as_ref().is_some_and(|entry| entry.taints.contains(&taint.id()));
    verdict.gate.taints().filter(move |taint| verdict.holds_node() && (node.carries(&taint.id()) || is_recorded(taint)))
}

/// The taint of a closed gate that keeps the requirement's DaemonSet off the node.
pub fn gate_against<'a>(requirement: &Requirement, node: &Node, decision: &Decision<'a>) -> Option<&'a Taint> {
    let placement = requirement.need.daemon_set()?.placement.as_ref()?;
    decision.verdicts.iter().flat_map(|verdict| closing(node, verdict)).find(|taint| placement.is_kept_out_by(taint))
}

/// The guesses at what each requirement needs, each made once.
#[derive(Default)]
pub struct Guesses(BTreeMap<Text, BTreeSet<Id>>);

impl Guesses {
    pub fn needs(&mut self, requirement: &Requirement, workload: &Id, snapshot: &Snapshot<'_>) -> bool {
        let guess = || snapshot.around.workloads.behind(&requirement.need, snapshot.engine.index(), |_| true);
        let is_itself =
            workload.is_daemon_set() && requirement.need.daemon_set().is_some_and(|need| need.key == workload.key);
        !is_itself && self.0.entry(requirement.label.clone()).or_insert_with(guess).contains(workload)
    }
}

pub fn find(snapshot: &Snapshot<'_>) -> Vec<KeptOut> {
    let (index, mut guesses) = (snapshot.engine.index(), Guesses::default());
    let awaited: BTreeSet<&Key> =
        snapshot.startup_gates().flat_map(|gate| gate.daemon_sets()).map(|need| &need.key).collect();
    // Each with its Pending pods, and whether it is part of the system.
    let mut candidates: BTreeMap<Id, (Placement, Vec<Key>, bool)> = BTreeMap::new();
    for daemon_set in index.daemon_sets() {
        candidates.insert(Id::daemon_set(&daemon_set.key), (index.effective_placement(daemon_set), Vec::new(), true));
    }
    for pod in &snapshot.around.pending {
        let namespace = &pod.key.namespace;
        let is_system =
            pod.is_critical || *namespace == "kube-system" || awaited.iter().any(|key| key.namespace == *namespace);
        if is_system || snapshot.around.workloads.is_needed(&pod.workload) {
            let candidate = || (pod.placement.clone(), Vec::new(), is_system);
            candidates.entry(pod.workload.clone()).or_insert_with(candidate).1.push(pod.key.clone());
        }
    }
    let held = snapshot.decisions.iter().filter(|(_, decision)| decision.verdicts.iter().any(Verdict::holds_node));
    let held: Vec<_> = held.map(|(node, decision)| (*node, decision, Obstacles::of(snapshot.rules, node))).collect();
    let kept_out = |(workload, (placement, mut pods, is_system)): (Id, (Placement, Vec<Key>, bool))| {
        let bars = |taint: &&Taint| placement.is_repelled_by(taint);
        snapshot.rules.gates.iter().flat_map(|gate| gate.taints()).find(bars)?;
        let (mut taints, mut nodes, mut needed_by, mut is_overdue) = (BTreeSet::new(), Vec::new(), None, false);
        let mut is_awaited = workload.is_daemon_set() && awaited.contains(&workload.key);
        for (node, decision, _) in held
            .iter()
            .filter(|(node, _, obstacles)| placement.targets(node) && obstacles.against(&placement).is_none())
        {
            for verdict in decision.verdicts.iter().filter(|verdict| closing(node, verdict).any(|taint| bars(&taint))) {
                taints.extend(closing(node, verdict).filter(bars).map(Taint::id));
                nodes.push(node.name.clone());
                is_overdue |= is_system && !is_starting(node, verdict, snapshot.now);
                is_awaited &= verdict.unmet().all(|(requirement, _)| requirement.need.daemon_set().is_some());
                let mut unmet = verdict.unmet().map(|(requirement, _)| requirement);
                needed_by =
                    needed_by.or_else(|| unmet.find(|requirement| guesses.needs(requirement, &workload, snapshot)));
            }
        }
        nodes.dedup();
        pods.sort();
        let (step, needed_by) = (snapshot.tolerate(&workload, &taints), needed_by.map(|by| by.label.clone()));
        (!nodes.is_empty()).then_some(KeptOut {
            workload,
            pods,
            taints,
            nodes,
            needed_by,
            is_awaited,
            is_overdue,
            step,
        })
    };
    candidates.into_iter().filter_map(kept_out).collect()
}
