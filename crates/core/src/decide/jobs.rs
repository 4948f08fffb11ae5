//! The Jobs that test a new node: how each stands, which to start or end, and the record of that.
//!
//! ```text
//! Due ⇄ Blocked | Pending | Running ──> Passed | Failed | CouldNotRun
//!  └── the gate opens first ──────────> Skipped
//! ```
//!
//! A Job is entered in the record with the node's first hold. That entry is what keeps it due through a reboot, and its
//! absence is what keeps a node that is in service from being tested.

use std::collections::BTreeMap;

use taintgate_api::keys;
use taintgate_base::{
    Text,
    job::{Draft, list},
    taint::{TaintId, Toleration},
};

use super::{Annotation, Check, Context, Decision, Verdict, onset::is_young};
use crate::{
    facts::{
        Node,
        index::{Feed, Index},
        jobs::{JobPodState, JobRecord, Run, Stage},
        pod::WorkloadPod,
        record::{Entry, Phase},
    },
    rules::{Gate, Rules},
};

/// On a Job's pod: the resourceVersion of the PodTemplate that it was made from.
pub const TEMPLATE_VERSION: &str = "taintgate.dev/template-version";
/// So many reboots while a Job runs are its failure. A new node may well have one for another reason.
const MOST_REBOOTS: u32 = 3;
/// How long a Job and its log are kept after its end.
const KEPT: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

/// What to do about a node's Jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum JobOrder {
    /// See to it that this Job exists and can still run.
    Start(NodeJob),
    /// Delete the Job of this name.
    Stop(Text),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeJob {
    pub name: Text,
    pub template: Text,
    pub node: Text,
    pub node_uid: Text,
    /// The gates' taints on the node.
    pub tolerated: Vec<TaintId>,
}

impl NodeJob {
    /// The Job object, from the stored PodTemplate.
    ///
    /// The scheduler places its pod, since only that allocates a ResourceClaim. It tolerates every `NoSchedule` taint,
    /// because pools of accelerators have one of their own, and the pod can go to no other node.
    pub fn manifest(&self, stored: &serde_json::Value) -> Result<serde_json::Value, String> {
        let mut pod = Draft::of(stored);
        if pod.spec()["nodeName"].is_string() {
            return Err(format!("the PodTemplate {} names a node; remove its nodeName", self.template));
        }
        let any = serde_json::json!({"operator": "Exists", "effect": "NoSchedule"});
        list(&mut pod.spec()["tolerations"]).extend(self.tolerated.iter().map(TaintId::toleration).chain([any]));
        pod.require_node("In", &self.node);
        let mut job = pod.into_job(&self.name, keys::NODE_JOB, KEPT);
        job["spec"]["template"]["metadata"]["labels"][TEMPLATE_VERSION] = stored["metadata"]["resourceVersion"].clone();
        job["metadata"]["ownerReferences"] =
            serde_json::json!([{"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node_uid}]);
        Ok(job)
    }

    /// Whether the pod shows that the node has taken workloads: it tolerates none of the gates, and so came before them.
    pub fn is_preceded_by(&self, pod: &WorkloadPod) -> bool {
        let is_tolerant = |toleration: &Toleration| {
            toleration.key.is_empty() || self.tolerated.iter().any(|taint| taint.key == toleration.key)
        };
        pod.is_workload() && !pod.tolerations.iter().any(is_tolerant)
    }
}

/// The node's record, brought up to date by the Jobs' pods.
pub(super) fn runs(rules: &Rules, node: &Node, index: &Index) -> BTreeMap<Text, Run> {
    let advanced = |(template, run): (&Text, &Run)| {
        let next = match index.template_versions.get(template) {
            Some(version) if run.is_outdated_by(*version) => Some(run.again()),
            _ if run.stage.is_over() => None,
            _ => advance(run, template, rules, node, index),
        };
        (template.clone(), next.unwrap_or_else(|| run.clone()))
    };
    node.runs().map(advanced).collect()
}

/// Nothing if there is no news of it.
fn advance(run: &Run, template: &Text, rules: &Rules, node: &Node, index: &Index) -> Option<Run> {
    let name = run.job_name(template, &node.uid);
    let refusal = index.job_refusals.get(&node.name).filter(|(job, ..)| *job == name);
    let namespace = index.jobs_namespace.clone().unwrap_or_default();
    let is_seen = index.is_current(&Feed::JobPods(namespace.clone()));
    let at =
        |stage, message: &Text| Run { stage, namespace: namespace.clone(), message: message.clone(), ..run.clone() };
    let mut pods = index.job_pods.on(&node.name).filter(|pod| is_seen && pod.job == name);
    let needs = rules.gates.iter().flat_map(Gate::jobs).filter(|need| need.template == *template);
    let retries = needs.map(|need| need.retries).max()?;
    let pod = pods.find(|pod| pod.state != JobPodState::Interrupted);
    let (failures, reboots, template_version) = (run.failures, run.reboots, pod.and_then(|pod| pod.template_version));
    Some(match pod.map(|pod| &pod.state) {
        Some(JobPodState::Pending(trouble)) => at(Stage::Pending, &trouble.gist()),
        Some(JobPodState::Running) => at(Stage::Running, &Text::default()),
        Some(JobPodState::Succeeded(ended)) => Run { ended: Some(*ended), ..at(Stage::Passed, &Text::default()) },
        Some(JobPodState::Failed { .. }) if failures < retries => {
            Run { failures: failures + 1, reboots, ..run.again() }
        }
        Some(JobPodState::Failed { ended, exit_code, message, has_run }) => Run {
            failures: failures.saturating_add(1),
            template_version,
            ended: Some(*ended),
            exit_code: *exit_code,
            ..at(if *has_run { Stage::Failed } else { Stage::CouldNotRun }, message)
        },
        Some(JobPodState::Lost) if reboots < MOST_REBOOTS - 1 => Run { failures, reboots: reboots + 1, ..run.again() },
        Some(JobPodState::Lost) => {
            let message = format!("the node rebooted {MOST_REBOOTS} times while it ran").into();
            Run { template_version, ..at(Stage::Failed, &message) }
        }
        _ if let Some((_, stage, why)) = refusal => at(*stage, why),
        _ if is_seen => Run { attempt: run.attempt, failures, reboots, ..Run::default() },
        _ => return None,
    })
}

/// Whether the node is new to the gate, so that no workload can be using its devices.
pub(super) fn is_untested(gate: &Gate, recorded: Option<&Entry>, carried: bool, context: &Context<'_, '_>) -> bool {
    let Context { node, history, now, .. } = context;
    plant!(
        RebootRunsJobsAgain,
        if history.rebooted.is_some() {
            return true;
        }
    );
    let was_open = recorded.is_some_and(|entry| entry.phase.was_released() || entry.phase == Phase::TimedOut);
    let is_new = match node.first_released() {
        None => carried || is_young(node, *now),
        // The other gates opened before it got the label that brings it under this one.
        Some(_) => recorded.is_none() && is_young(node, *now) && gate.created.is_some_and(|at| at <= node.created),
    };
    // A Job that takes another's place in the policy is due wherever that one has not passed.
    let is_on_trial = recorded.is_some_and(|entry| entry.phase == Phase::Held)
        && node.runs().any(|(_, run)| !matches!(run.stage, Stage::Passed | Stage::Skipped));
    is_on_trial || (is_new && !was_open && history.rebooted.is_none())
}

fn job_checks<'v, 'r>(verdict: &'v Verdict<'r>) -> impl Iterator<Item = (&'r Text, &'v Check<'r>)> {
    let checks = verdict.checks.iter().filter(|_| verdict.selected && verdict.is_live());
    checks.filter_map(|check| Some((&check.requirement.need.job()?.template, check)))
}

/// The change to the node's record of Jobs, if any.
pub(super) fn record(verdicts: &[Verdict<'_>], context: &Context<'_, '_>) -> Option<(String, Annotation)> {
    let Context { rules, node, runs, .. } = context;
    let unmet = || {
        let gates = verdicts.iter().filter(|verdict| verdict.gate.jobs().next().is_some());
        let checks =
            gates.flat_map(|verdict| job_checks(verdict).map(move |(template, check)| (verdict, template, check)));
        checks.filter(|(.., check)| !check.outcome.is_met())
    };
    // In Nidhogg's place there are no Jobs, and another operator may be keeping its own.
    if rules.settings.nidhogg.is_some() || (node.jobs.is_none() && unmet().next().is_none()) {
        return None;
    }
    let mut runs = runs.clone();
    unmet().for_each(|(_, template, _)| _ = runs.entry(template.clone()).or_default());
    // A frozen policy lists no requirement, and will have them again.
    let is_frozen = verdicts.iter().any(|verdict| verdict.holds_node() && verdict.gate.fault.is_some());
    runs.retain(|template, run| {
        let is_held =
            unmet().filter(|(_, awaited, _)| *awaited == template).map(|(verdict, ..)| verdict.holds_node()).max();
        match is_held {
            _ if is_frozen => {}
            None if run.stage.has_failed() => {
                return rules.gates.iter().flat_map(Gate::jobs).any(|need| need.template == *template);
            }
            _ if run.stage.is_over() => {}
            Some(true) => {}
            Some(false) => *run = Run { stage: Stage::Skipped, attempt: run.attempt, ..Run::default() },
            None => return false,
        }
        true
    });
    let record = (!runs.is_empty()).then(|| JobRecord::new(node.uid.clone(), runs));
    (record.as_ref() != node.jobs.as_deref()).then(|| (keys::JOBS.to_owned(), Annotation::Jobs(record)))
}

/// The next thing to do about the Jobs of this node, which may be gone. One Job runs on a node at a time.
///
/// It goes by the stored record, so that no Job starts before it is entered there and the gate is closed.
pub fn job_order(name: &Text, decision: Option<&Decision<'_>>, index: &Index) -> Option<JobOrder> {
    let node = index.node(name).map(|seen| &seen.node);
    let live = || node.into_iter().flat_map(|node| node.runs().map(move |(template, run)| (node, template, run)));
    let live = || live().filter(|(.., run)| !run.stage.is_over());
    let is_wanted = |job: &Text| live().any(|(node, template, run)| run.job_name(template, &node.uid) == *job);
    if let Some(pod) = index.job_pods.on(name).find(|pod| pod.is_live() && !is_wanted(&pod.job)) {
        return Some(JobOrder::Stop(pod.job.clone()));
    }
    let (decision, (node, ..)) = (decision?, live().next()?);
    let is_busy = |job: &Text| {
        index.job_pods.on(name).any(|pod| pod.state == JobPodState::Running || (pod.is_live() && pod.job != *job))
    };
    let next = |verdict: &Verdict<'_>| {
        // Jobs are the last of its requirements.
        let job = verdict.unmet().next()?.1.job()?;
        let is_stored = !job.run.stage.is_over() && is_wanted(&job.job.name);
        (is_stored && !is_busy(&job.job.name)).then(|| (job.job.name.clone(), job.template.clone()))
    };
    let closed = || decision.verdicts.iter().filter(|verdict| verdict.holds_node() && verdict.tainted);
    let (job, template) = closed().find_map(next)?;
    let tolerated = closed().flat_map(|verdict| verdict.gate.taints()).map(|taint| taint.id()).collect();
    Some(JobOrder::Start(NodeJob { name: job, template, node: name.clone(), node_uid: node.uid.clone(), tolerated }))
}
