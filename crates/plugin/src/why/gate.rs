//! Where a node stands with one gate, what it waits for, and the fix.

use serde::Serialize;
use taintgate_api::{
    duration, keys,
    policy::{Mode, TimeoutAction},
};
use taintgate_cluster::now;
use taintgate_core::{
    Text, Time,
    decide::{self, Cause, Check, Verdict},
    engine::Engine,
    facts::Node,
    record::Phase,
    rules::Need,
};

use crate::{
    kept_out,
    output::{BAD, BOLD, GOOD, Page, WARN},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    policy: Text,
    taint: String,
    state: &'static str,
    dry_run: bool,
    since: Option<Time>,
    notes: Vec<String>,
    requirements: Vec<Requirement>,
}

#[derive(Serialize)]
struct Requirement {
    name: Text,
    met: bool,
    awaited: bool,
    reason: Option<&'static str>,
    message: Option<String>,
    fix: Option<String>,
}

pub fn explain(engine: &Engine, node: &Node, verdict: &Verdict<'_>) -> Gate {
    let (gate, policy) = (verdict.gate, &verdict.gate.policy);
    let mut notes: Vec<String> =
        gate.fault.iter().map(|fault| format!("{}: {}", fault.kind.reason(), fault.message)).collect();
    let state = match (verdict.phase(), verdict.cause) {
        _ if verdict.stranded.is_some() => "Stranded",
        _ if verdict.held_since.is_some() => "Held",
        (Some(Phase::Dedicated), _) => "Dedicated",
        (_, Cause::Bypassed) => "Bypassed",
        (Some(Phase::TimedOut), _) => "TimedOut",
        (_, Cause::Frozen) => "Frozen",
        (Some(Phase::Released), _) => "Released",
        _ if verdict.matched => "Open",
        _ => "NotMatched",
    };
    let timeout = duration::format(policy.timeout);
    notes.extend(match state {
        "Stranded" => Some(format!(
            "the policy does not select this node, so nothing removes the taint; widen its nodeSelector, or run: \
             kubectl taint node {} {}-",
            node.name,
            verdict.stranded.map(|taint| taint.id().to_string()).unwrap_or_default()
        )),
        "Held" if verdict.stalled => Some(format!("stalled: held for longer than the timeout of {timeout}")),
        "Held" if verdict.release_at.is_some() => Some(format!(
            "every requirement holds; the releaseDelay of {} is running",
            duration::format(policy.release_delay)
        )),
        "Held" if policy.timeout_action == TimeoutAction::Release => {
            Some(format!("it is let go after {timeout} in any case"))
        }
        "Bypassed" => Some(format!("to gate it again: kubectl label node {} {}-", node.name, keys::BYPASS)),
        "TimedOut" => Some(format!("let go after the timeout of {timeout}, although its requirements never held")),
        "NotMatched" => Some("none of the policy's requirements applies to this node".to_owned()),
        _ if verdict.limited => Some("not tainted, because retaint.max is reached".to_owned()),
        _ if verdict.cause == Cause::Spared && policy.mode == Mode::Startup && state == "Released" => {
            Some("not tainted, because mode Startup holds a node once in each boot".to_owned())
        }
        _ if verdict.cause == Cause::Spared && verdict.checks.iter().all(is_met_or_unknown) => {
            Some("not tainted, because nothing is known to fail".to_owned())
        }
        _ if verdict.cause == Cause::Spared => Some(format!(
            "not tainted until a failure has lasted for the retaint.after of {}, and retaint.max has room",
            duration::format(policy.retaint_after)
        )),
        _ => None,
    });
    let recorded =
        node.record.valid().and_then(|record| record.entry(&gate.name)).filter(|it| Some(it.phase) == verdict.phase());
    let held = verdict.entry.iter().flat_map(|entry| &entry.taints).next();
    Gate {
        policy: gate.name.clone(),
        taint: gate
            .taints()
            .find(|taint| held.is_none_or(|id| taint.is(id)))
            .map(ToString::to_string)
            .unwrap_or_default(),
        state,
        dry_run: policy.dry_run,
        since: recorded
            .map(|entry| entry.since)
            .or(verdict.held_since.filter(|_| gate.fault.is_some()))
            .map(Time::second),
        notes,
        requirements: verdict.checks.iter().map(|check| requirement(engine, node, check)).collect(),
    }
}

fn is_met_or_unknown(check: &Check<'_>) -> bool {
    check.deadlock.is_some() || !matches!(check.outcome, decide::Outcome::Unmet(_))
}

fn requirement(engine: &Engine, node: &Node, check: &Check<'_>) -> Requirement {
    let wait = match &check.outcome {
        decide::Outcome::Met(_) => None,
        decide::Outcome::Unmet(wait) | decide::Outcome::Unknown(wait) => Some(wait),
    };
    let deadlock = check.deadlock.map(|blocker| {
        let taints = check.missing_tolerations().map(|it| it.taint.id()).collect();
        let patch = kept_out::daemon_set_patch(engine, &blocker.daemon_set, &taints);
        format!(
            "it is not awaited, because it does not tolerate {}; add the toleration:\n{patch}",
            kept_out::joined(&taints)
        )
    });
    Requirement {
        name: check.requirement.label.clone(),
        met: wait.is_none(),
        awaited: check.deadlock.is_none(),
        reason: wait.map(|wait| wait.reason),
        message: wait.map(|wait| wait.message.clone()),
        fix: deadlock.or_else(|| wait.map(|wait| fix(wait, &check.requirement.need, &node.name))),
    }
}

fn fix(wait: &decide::Wait, need: &Need, node: &Text) -> String {
    // A message about a pod opens with its namespace and name.
    let pod = wait.message.split_once(':').and_then(|(pod, _)| pod.split_once('/'));
    match (wait.reason, need, pod) {
        ("PodNotReady", _, Some((namespace, pod))) => {
            format!("mend the pod; see:\nkubectl -n {namespace} describe pod {pod}")
        }
        ("PodStale", ..) => {
            "wait for the kubelet to report the pod anew, or until the node has been Ready for 2m".to_owned()
        }
        ("LabelsPending", ..) => {
            "wait for the node's initialization; the hold ends 2m after its creation at most".to_owned()
        }
        ("NotTargeted", ..) => "start whatever sets that label, or narrow the policy's nodeSelector".to_owned(),
        ("DaemonSetNotFound", ..) => "create the DaemonSet, or correct its name in the policy".to_owned(),
        (_, Need::DaemonSet { key, .. }, _) => {
            format!(
                "find out why no pod is created; see:\nkubectl -n {} describe daemonset {}",
                key.namespace, key.name
            )
        }
        (_, Need::Pods { .. }, _) => "start such a pod on the node; it must tolerate the taint".to_owned(),
        (_, Need::CsiDriver(_), _) => {
            format!("check the driver's node plugin and its registrar; see:\nkubectl get csinode {node} -o yaml")
        }
        (_, Need::Resource(_), _) => {
            format!("check the device plugin that offers it; see:\nkubectl describe node {node}")
        }
        (_, Need::Conditions(_), _) => {
            format!("check whatever reports the condition; see:\nkubectl describe node {node}")
        }
    }
}

impl Gate {
    pub fn holds(&self) -> bool {
        self.state == "Held" && !self.dry_run
    }

    pub fn render(&self, page: &mut Page) {
        let since = self.since.map(|since| format!(" since {since} ({})", duration::format(now().since(since))));
        let dry_run = if self.dry_run { ", in a dry run" } else { "" };
        page.blank();
        page.line(
            0,
            BOLD,
            self.policy.as_ref(),
            &format!("({}): {}{}{dry_run}", self.taint, self.state, since.unwrap_or_default()),
        );
        self.notes.iter().for_each(|note| page.text(2, note));
        for requirement in &self.requirements {
            let (style, lead) = match (requirement.met, requirement.awaited) {
                (_, false) => (WARN, "skipped"),
                (true, _) => (GOOD, "ok     "),
                (false, _) => (BAD, "waiting"),
            };
            page.line(2, style, lead, &requirement.name);
            requirement.message.iter().for_each(|message| page.text(10, message));
            requirement.fix.iter().for_each(|fix| page.fix(10, fix));
        }
    }
}
