//! What the rehearsal finds, beyond what `check` would.

use std::collections::BTreeSet;

use taintgate_api::{duration, policy::DaemonSetSelector};
use taintgate_base::{Cap, Text, selector::Selector, taint::Effect};
use taintgate_core::{
    facts::DaemonSet,
    rules::{Gate, Requirement},
};

use super::coverage;
use crate::{
    check::{Cluster, Finding, fix::listed, tolerations},
    output::{count, some_of},
};

/// Those that need no node.
pub fn of_rules(cluster: &Cluster<'_>, gates: &[&Gate]) -> Vec<Finding> {
    let mut findings = tolerations::needed(cluster, &|policy| gates.iter().any(|gate| gate.name == *policy));
    findings.extend(gates.iter().filter_map(|gate| rollouts(cluster, gate)));
    findings.extend(gates.iter().flat_map(|gate| idle_selectors(cluster, gate)));
    findings
}

/// A gate that takes the replacement of an agent's pod for a failure.
pub fn rollouts(cluster: &Cluster<'_>, gate: &Gate) -> Option<Finding> {
    let (retainted, step) = cluster.retainted_by_rollout(gate)?;
    Some(Finding {
        reason: "RolloutTaints",
        object: format!("NodeTaintPolicy {}", gate.name),
        message: format!(
            "its retaint.after is {}, so each rollout of {} taints running nodes",
            duration::format(gate.policy.retaint_after),
            some_of(retainted)
        ),
        fix: format!("wait out the replacement of a pod:{}", listed(vec![step])),
    })
}

/// The entries of `daemonSetSelectors` that gate nothing. A misspelt label shows in no other way.
pub fn idle_selectors(cluster: &Cluster<'_>, gate: &Gate) -> Vec<Finding> {
    let index = cluster.engine.index();
    let entries = index
        .policy(&gate.name)
        .into_iter()
        .flat_map(|policy| &policy.spec)
        .flat_map(|spec| &spec.daemon_set_selectors);
    let finding = |entry: &DaemonSetSelector| {
        let selector = Selector::try_from(&entry.selector).ok()?;
        let selects = |daemon_set: &DaemonSet| {
            *daemon_set.key.namespace == entry.namespace && selector.matches(&daemon_set.labels)
        };
        let labelled = if selector.0.is_empty() { String::new() } else { format!(" with {selector}") };
        (!index.daemon_sets().any(selects)).then(|| Finding {
            reason: "NothingSelected",
            object: format!("NodeTaintPolicy {}", gate.name),
            message: format!("it selects the DaemonSets in {}{labelled}, and there is none", entry.namespace),
            fix: format!(
                "correct the selector, or label them; see:\nkubectl -n {} get daemonsets --show-labels",
                entry.namespace
            ),
        })
    };
    entries.filter_map(finding).collect()
}

/// Requirements that no node of a pool meets, and that its next one will therefore wait for in vain.
pub(super) fn of_nodes(cluster: &Cluster<'_>, gates: &[&Gate]) -> Vec<Finding> {
    let finding = |(gate, requirement): (&Gate, &Requirement)| {
        let coverage = coverage::of(cluster, &gate.name, &requirement.label);
        let (node, lack) = coverage.example?;
        Some(Finding {
            reason: "RequirementNeverMet",
            object: format!("NodeTaintPolicy {}", gate.name),
            message: format!(
                "it waits for {}, which holds on no node of {}, so the next one would stay held too; on {node}, {lack}",
                requirement.label,
                some_of(coverage.failing_pools)
            ),
            fix: "mend that first, correct the requirement, or leave those nodes out of the nodeSelector".to_owned(),
        })
    };
    let sound = gates.iter().filter(|gate| gate.flaw().is_none());
    sound
        .flat_map(|gate| gate.requirements.iter().map(move |requirement| (*gate, requirement)))
        .filter_map(finding)
        .collect()
}

/// A change after which no node takes workloads.
pub(super) fn everywhere(cluster: &Cluster<'_>, tainted: &BTreeSet<&Text>) -> Option<Finding> {
    let stops =
        |gate: &Gate| !gate.policy.dry_run && gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule);
    let mut nodes = cluster.decisions.iter().filter(|(node, _)| node.runs_daemon_sets());
    let is_closed =
        nodes.all(|(_, decision)| decision.verdicts.iter().any(|verdict| verdict.tainted && stops(verdict.gate)));
    (is_closed && !tainted.is_empty()).then(|| Finding {
        reason: "EveryNodeTainted",
        object: "the cluster".to_owned(),
        message: format!(
            "it would taint {} of {}, and leave none for workloads",
            tainted.len(),
            count(cluster.decisions.len(), "node")
        ),
        fix: "mend what the nodes lack first, narrow the nodeSelector, or start with dryRun: true".to_owned(),
    })
}

/// `--max-tainted`. `tainted` is absent if the nodes could not be counted.
pub(super) fn excess(max: Cap, tainted: Option<&BTreeSet<&Text>>, cluster: &Cluster<'_>) -> Option<Finding> {
    let total = cluster.decisions.len();
    let allowed = match max {
        Cap::Count(count) => count as usize,
        Cap::Percent(share) => total * share as usize / 100,
    };
    let (message, fix) = match tainted {
        None => ("the nodes that it would taint cannot be counted".to_owned(), "run this with the rights named below"),
        Some(tainted) if tainted.len() > allowed => (
            format!("it would taint {} of {}, and --max-tainted allows {allowed}", tainted.len(), count(total, "node")),
            "mend what those nodes lack first, or raise the limit",
        ),
        Some(_) => return None,
    };
    Some(Finding { reason: "TooManyTainted", object: "the cluster".to_owned(), message, fix: fix.to_owned() })
}
