//! Why nodes are held, and where a gate is open although it should not be.

mod groups;
pub mod pod;

use std::collections::BTreeSet;

use taintgate_base::Text;
use taintgate_core::{
    decide::Verdict,
    facts::{
        jobs::Stage,
        overrides::{Override, is_labelled},
    },
    rules::{
        Gate,
        need::{Reason, Shortfall},
    },
};

pub use self::groups::{Group, Hold, Standing};
use super::{
    Cause, Finding, Snapshot, Step,
    check::{
        operator::{self, Lease},
        policies, tolerations,
    },
    evidence::Observed,
    kept_out::{self, KeptOut},
};
use crate::workload::Id;

/// The cluster, or the nodes that one policy holds or would hold.
pub struct Why<'a> {
    pub nodes: usize,
    pub held: usize,
    /// Absent if no Lease tells.
    pub operator_running: Option<bool>,
    /// What keeps a policy from doing what it says.
    pub findings: Vec<Finding>,
    pub protection: Protection,
    /// Root causes come first, and nodes that are only starting last.
    pub groups: Vec<Group<'a>>,
    /// What the gates keep out, and no group names.
    pub kept_out: Vec<Id>,
    pub bypasses: Bypasses<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    Gated,
    /// No policy is a gate, as where all dedicate nodes.
    NoGate,
    DryRun,
    /// No enforced gate asks anything of any node.
    NoNodeMatched,
}

impl<'a> Why<'a> {
    pub fn of(snapshot: &'a Snapshot<'a>, lease: &Lease, policy: Option<&Text>) -> Self {
        let is_meant = |name: &Text| policy.is_none_or(|policy| policy == name);
        let gates: Vec<&Gate> = snapshot.rules.gates.iter().filter(|gate| is_meant(&gate.name)).collect();
        let live = || gates.iter().filter(|gate| !gate.policy.dry_run);
        let mut findings = Vec::from_iter(operator::finding(lease, Vec::new()));
        findings.extend(
            live()
                .flat_map(|gate| policies::flaw(snapshot, gate).into_iter().chain(policies::reported(snapshot, gate))),
        );
        let concerns = |finding: &Finding| matches!(&finding.cause, Cause::TolerationMissing { lack, .. } if live().any(|gate| lack.policies.contains(&gate.name)));
        findings.extend(tolerations::missing(snapshot).into_iter().filter(concerns));
        let matches = |gate: &&Gate| snapshot.verdicts(&gate.name).any(|(_, verdict)| verdict.matched());
        let protection = match live().any(|gate| !gate.dedicates()) {
            _ if gates.iter().all(|gate| gate.dedicates()) => Protection::NoGate,
            false => Protection::DryRun,
            true if snapshot.decisions.is_empty() || live().any(|gate| !gate.dedicates() && matches(gate)) => {
                Protection::Gated
            }
            true => Protection::NoNodeMatched,
        };
        let kept_out = kept_out::find(snapshot);
        let groups = groups::of(snapshot, policy, &kept_out);
        let is_named =
            |id: &Id| groups.iter().filter_map(|group| group.guess.as_ref()).any(|guess| guess.workload == *id);
        let others = kept_out.into_iter().filter(KeptOut::is_a_finding).map(|kept_out| kept_out.workload);
        let held = groups
            .iter()
            .filter(|group| group.standing.is_held())
            .flat_map(|group| &group.nodes)
            .map(|node| &node.name);
        Self {
            nodes: snapshot.decisions.len(),
            held: held.collect::<BTreeSet<_>>().len(),
            operator_running: match lease {
                Lease::Held(_) => Some(true),
                Lease::Lapsed(_) => Some(false),
                Lease::Absent => None,
            },
            findings,
            protection,
            kept_out: others.filter(|id| !is_named(id)).collect(),
            groups,
            bypasses: Bypasses::among(snapshot),
        }
    }

    /// Takes in what has been read for each group.
    pub fn revise(&mut self, observed: Vec<Option<Observed>>) {
        for (group, observed) in self.groups.iter_mut().zip(observed) {
            let Some((evidence, _)) = &observed else { continue };
            if group.standing == Standing::Starting && evidence.is_a_failure() {
                group.standing = Standing::Held;
            }
            group.guess.take_if(|_| evidence.is_conclusive());
            group.observed = observed;
        }
        groups::sort(&mut self.groups);
    }

    pub fn is_clear(&self) -> bool {
        self.held == 0 && self.findings.is_empty() && matches!(self.protection, Protection::Gated | Protection::NoGate)
    }
}

/// Whether the workloads around the gates could explain anything about this verdict.
pub fn is_troubled(verdict: &Verdict<'_>) -> bool {
    verdict.is_live() && verdict.checks.iter().any(|check| !check.outcome.is_met() || !check.is_awaited())
}

/// The command that shows more about an unmet requirement, or that fixes it.
pub fn step_for(snapshot: &Snapshot<'_>, reason: &Reason, node: &Text) -> Option<Step> {
    Some(match reason {
        Reason::PodNotReady { pod, .. } => Step::Object("describe pod", pod.clone()),
        Reason::DaemonSetPodMissing { daemon_set, .. } => Step::Object("describe daemonset", daemon_set.clone()),
        Reason::TaintNotTolerated { daemon_set, taint, .. } => {
            snapshot.tolerate(&Id::daemon_set(daemon_set), &[taint.clone()].into())
        }
        Reason::Devices(Shortfall::NoCount { .. }) | Reason::LabelMismatch { .. } => {
            Step::on("get --show-labels node", node)
        }
        // Only a Job that has been tried has a namespace.
        Reason::Job(job) if !job.job.namespace.is_empty() => match job.run.stage {
            Stage::Blocked => return None,
            Stage::Pending => Step::JobPods("describe pods", job.job.clone()),
            _ => Step::JobPods("logs --all-containers --tail=-1", job.job.clone()),
        },
        Reason::CsiDriverMissing(_) => Step::on("get -o yaml csinode", node),
        Reason::NodeUnreachable(_)
        | Reason::PodMarkedNotReady(_)
        | Reason::ResourceMissing(_)
        | Reason::Devices(Shortfall::TooFew { .. })
        | Reason::ConditionNotMet(_) => Step::on("describe node", node),
        _ => return None,
    })
}

/// The active overrides and the labelled nodes, which are shown so that neither is forgotten.
pub struct Bypasses<'a> {
    pub overrides: Vec<&'a Override>,
    pub labelled: Vec<Text>,
}

impl<'a> Bypasses<'a> {
    pub fn among(snapshot: &Snapshot<'a>) -> Self {
        let labelled =
            snapshot.decisions.iter().filter(|(node, _)| is_labelled(node)).map(|(node, _)| node.name.clone());
        Self { overrides: snapshot.engine.overrides().active(snapshot.now).collect(), labelled: labelled.collect() }
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> + use<> {
        let active = |active: &&Override| {
            let cause = Cause::OverrideActive((*active).clone().into());
            Finding::new(format!("NodeTaintOverride {}", active.name), cause, [Step::on("ntp close", &active.name)])
        };
        let labelled = self.labelled.first().map(|first| {
            Finding::new(
                format!("Node {first}"),
                Cause::BypassLabel(self.labelled.clone()),
                [Step::Unlabel(self.labelled.clone())],
            )
        });
        self.overrides.iter().map(active).chain(labelled).collect::<Vec<_>>().into_iter()
    }
}
