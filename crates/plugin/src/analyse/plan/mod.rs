//! What a change would do to the present nodes, and to the next node of each pool.

mod changes;
mod next;

use std::collections::BTreeSet;

use serde::Serialize;
use taintgate_api::status::NodeCounts;
use taintgate_base::{Cap, Text, taint::Effect};
use taintgate_core::{
    decide::Verdict,
    facts::{Node, index::Feed},
    rules::{Gate, Requirement, need::Outcome},
};

pub use self::{
    changes::{Before, Changes, NodeChange},
    next::NextNode,
};
use super::{
    Cause, Finding, Findings, Snapshot,
    check::{self, policies, tolerations},
    coverage::Coverage,
    early::EarlyPod,
    kept_out::{self, KeptOut},
    starting::Symptom,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub policies: Vec<Policy>,
    pub taint: Vec<NodeChange>,
    pub release: Vec<NodeChange>,
    pub kept_out: Vec<KeptOut>,
    pub warnings: Vec<String>,
    /// Absent unless one of the policies has `earlyPods`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_pods: Option<Vec<EarlyPod>>,
    pub next_nodes: Vec<NextNode>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub check: Findings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub name: Text,
    pub taint: String,
    pub nodes: NodeCounts,
    pub dry_run: bool,
    pub ready: bool,
    pub reason: String,
    pub message: String,
}

/// What is worth knowing, and no finding.
pub enum Note {
    /// A plan may come before the install.
    NotInstalled,
    FailsForAGap,
}

const NOT_CHECKED: &str = "NotChecked";

impl Plan {
    /// The snapshot is of the engine that the changes have been played on.
    pub fn of(snapshot: &Snapshot<'_>, changes: Changes, max_tainted: Option<Cap>) -> Self {
        let is_meant = |policy: &Text| changes.concerned.contains(policy);
        let gates: Vec<&Gate> = snapshot.rules.gates.iter().filter(|gate| is_meant(&gate.name)).collect();
        let kept_out = kept_out::find(snapshot);
        let (next_nodes, too_late) = next::nodes(snapshot, &is_meant);
        let mut findings = check::of_gates(snapshot, &kept_out);
        findings.extend(tolerations::needed(snapshot, &is_meant));
        findings.extend(gates.iter().filter_map(|gate| policies::rollouts(snapshot, gate)).chain(too_late));
        for gate in gates.iter().filter(|gate| gate.flaw().is_none()) {
            findings.extend(gate.requirements.iter().filter_map(|requirement| never_met(snapshot, gate, requirement)));
        }
        let is_counted = !snapshot.around.lacks(&Feed::Nodes) && !gates.iter().any(|gate| is_unknown(snapshot, gate));
        let tainted = running_tainted(snapshot, &changes, max_tainted.is_some());
        findings.extend(everywhere(snapshot, &changes));
        findings.extend(excess(snapshot, is_counted.then_some(tainted), max_tainted));
        let is_not_installed = snapshot.around.webhooks.is_some() && !snapshot.around.is_installed();
        Self {
            policies: gates.iter().map(|gate| summary(snapshot, gate, &changes)).collect(),
            taint: changes.taint,
            release: changes.release,
            kept_out,
            warnings: changes.warnings,
            early_pods: None,
            next_nodes,
            notes: Vec::from_iter(is_not_installed.then_some(Note::NotInstalled)),
            check: Findings { findings, skipped: snapshot.around.unread.clone() },
        }
    }

    /// `strict` lets any finding fail it, and any part of the cluster that could not be read.
    pub fn passes(&self, strict: bool) -> bool {
        let is_over_a_given_limit =
            |finding: &Finding| matches!(finding.cause, Cause::TooManyTainted { allowed: Some(_), .. });
        let Findings { findings, skipped } = &self.check;
        self.policies.iter().all(|policy| policy.ready || policy.reason == NOT_CHECKED)
            && self.warnings.is_empty()
            && !findings.iter().any(is_over_a_given_limit)
            && (!strict || (findings.is_empty() && skipped.is_empty()))
    }
}

/// Whether what it would do depends on something that could not be read.
fn is_unknown(snapshot: &Snapshot<'_>, gate: &Gate) -> bool {
    (!gate.missing.is_empty() && snapshot.around.lacks(&Feed::DaemonSets))
        || gate.feeds().any(|feed| snapshot.around.lacks(feed))
}

fn summary(snapshot: &Snapshot<'_>, gate: &Gate, changes: &Changes) -> Policy {
    let condition = snapshot.engine.conditions(gate, changes.end).swap_remove(0);
    let (ready, reason, message) = match is_unknown(snapshot, gate) {
        true => {
            (false, NOT_CHECKED.to_owned(), "what it waits for cannot be read, so it may taint more nodes".to_owned())
        }
        false => (condition.status == "True", condition.reason, condition.message),
    };
    let (name, taint) = (gate.name.clone(), gate.taints().next().map(ToString::to_string).unwrap_or_default());
    Policy {
        nodes: snapshot.engine.node_counts(&name),
        name,
        taint,
        dry_run: gate.policy.dry_run,
        ready,
        reason,
        message,
    }
}

/// A requirement that no node of a pool meets, and that its next one will therefore wait for in vain.
fn never_met(snapshot: &Snapshot<'_>, gate: &Gate, requirement: &Requirement) -> Option<Finding> {
    let outcome = |node: &Node| {
        let verdict = snapshot.decision(&node.name)?.1.verdict(&gate.name)?;
        match &verdict.awaited().find(|check| check.requirement.label == requirement.label)?.outcome {
            Outcome::Met(_) => Some(Ok(())),
            Outcome::Failing(reason) | Outcome::Stale(reason) => Some(Err(reason.clone())),
            Outcome::Unsure(_) | Outcome::Unknown(_) => None,
        }
    };
    let never = Coverage::of(snapshot, requirement.label.clone(), outcome).never_met?;
    Some(Finding::in_policy(gate, Cause::RequirementNeverMet(never), []))
}

/// The nodes that end up tainted, but for those that are still starting. A dedication is meant to taint running
/// nodes, so it counts only against a limit that the user has given.
fn running_tainted(snapshot: &Snapshot<'_>, changes: &Changes, counts_dedications: bool) -> Vec<Text> {
    let counts = |change: &&NodeChange| {
        let verdict = snapshot
            .decision(&change.node)
            .and_then(|(node, decision)| Some((node, decision.verdict(&change.policy)?)));
        verdict.is_some_and(|(node, verdict)| match verdict.gate.dedicates() {
            true => counts_dedications,
            false => Symptom::on(node, verdict.unmet().map(|(_, reason)| reason), snapshot.now) != Symptom::Progress,
        })
    };
    Vec::from_iter(changes.lasting().filter(counts).map(|change| change.node.clone()).collect::<BTreeSet<_>>())
}

/// A change after which no node takes workloads.
fn everywhere(snapshot: &Snapshot<'_>, changes: &Changes) -> Option<Finding> {
    let stops = |verdict: &Verdict<'_>| {
        verdict.tainted
            && verdict.is_live()
            && verdict.gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule)
    };
    let mut nodes = snapshot.decisions.iter().filter(|(node, _)| node.runs_daemon_sets());
    let tainted = running_tainted(snapshot, changes, true).len();
    let cause = Cause::EveryNodeTainted { tainted, nodes: snapshot.decisions.len() };
    (tainted > 0 && nodes.all(|(_, decision)| decision.verdicts.iter().any(stops)))
        .then(|| Finding::new("the cluster", cause, []))
}

/// `tainted` is absent if the nodes could not be counted.
fn excess(snapshot: &Snapshot<'_>, tainted: Option<Vec<Text>>, max: Option<Cap>) -> Option<Finding> {
    let allowed = max.map(|max| match max {
        Cap::Count(count) => count as usize,
        Cap::Percent(share) => snapshot.decisions.len() * share as usize / 100,
    });
    let is_over = tainted.as_ref().map_or(max.is_some(), |tainted| tainted.len() > allowed.unwrap_or_default());
    is_over.then(|| Finding::new("the cluster", Cause::TooManyTainted { tainted, allowed }, []))
}
