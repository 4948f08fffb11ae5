//! Where a node stands with one gate, what it waits for, and the fix.

use serde::Serialize;
use taintgate_api::{duration, keys, policy::TimeoutAction};
use taintgate_base::{Key, Text, Time};
use taintgate_cluster::now;
use taintgate_core::{
    decide::{Check, Hold, HoldTimes, Opening, Past, State, Stranding, Verdict},
    engine::Engine,
    facts::{Node, record::Phase},
    rules::need::Reason,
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
    let mut notes: Vec<String> = gate.flaw().iter().map(|fault| format!("{}: {fault}", fault.reason())).collect();
    let state = if verdict.strays.is_empty() { name(verdict) } else { "Stranded" };
    notes.extend(verdict.strays.iter().map(|taint| {
        let (problem, taint) = (Stranding::of(gate, taint).explain(gate), taint.id());
        let (cause, fix) = (&problem.cause, problem.advice());
        format!("{cause}, so nothing removes {taint}; {fix}, or run: kubectl taint node {} {taint}-", node.name)
    }));
    notes.extend(note(verdict, &node.name).filter(|_| verdict.strays.is_empty()));
    let recorded = node
        .record
        .valid()
        .and_then(|record| record.entry(&gate.name))
        .filter(|entry| Some(entry.phase) == verdict.state.phase());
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
            .or(verdict.held_since().filter(|_| gate.fault.is_some()))
            .map(Time::second),
        notes,
        requirements: verdict.checks.iter().map(|check| requirement(engine, node, check)).collect(),
    }
}

fn name(verdict: &Verdict<'_>) -> &'static str {
    match verdict.state {
        State::Held(..) | State::Frozen(_, Some(_)) => "Held",
        State::Dedicated | State::Frozen(Some(Phase::Dedicated), _) => "Dedicated",
        State::Open(_, Opening::Bypassed) if verdict.bypass.is_override() => "Overridden",
        State::Open(_, Opening::Bypassed) => "Bypassed",
        State::Open(Past::TimedOut, _) | State::Frozen(Some(Phase::TimedOut), _) => "TimedOut",
        State::Frozen(..) => "Frozen",
        State::Ready | State::Open(Past::Released, _) => "Released",
        _ if verdict.matched() => "Open",
        _ => "NotMatched",
    }
}

fn note(verdict: &Verdict<'_>, node: &Text) -> Option<String> {
    let policy = &verdict.gate.policy;
    let [timeout, delay, after] = [policy.timeout, policy.release_delay, policy.retaint_after].map(duration::format);
    Some(match (verdict.state, verdict.state.hold_times()) {
        (_, Some(HoldTimes { stalled: true, .. })) => format!("stalled: held for longer than the timeout of {timeout}"),
        (_, Some(HoldTimes { release_at: Some(_), .. })) => {
            format!("every requirement holds; the releaseDelay of {delay} is running")
        }
        (_, Some(_)) if policy.timeout_action == TimeoutAction::Release => {
            format!("it is let go after {timeout} in any case")
        }
        (State::Held(Hold::Milder { .. }, _), _) => {
            "it gets the NoExecute taint once retaint.after and retaint.max allow that".to_owned()
        }
        (State::Open(_, Opening::Bypassed), _) if let Some(name) = verdict.bypass.overrides.first() => {
            format!("to gate it again: kubectl ntp close {name}")
        }
        (State::Open(_, Opening::Bypassed), _) => {
            format!("to gate it again: kubectl label node {node} {}-", keys::BYPASS)
        }
        (State::Open(Past::TimedOut, _), _) => {
            format!("let go after the timeout of {timeout}, although its requirements never held")
        }
        (State::Outside | State::Open(Past::Unrecorded, Opening::NothingAwaited), _) if !verdict.matched() => {
            "none of the policy's requirements applies to this node".to_owned()
        }
        (State::Open(_, Opening::Capped), _) => "not tainted, because retaint.max is reached".to_owned(),
        (State::Open(_, Opening::Startup), _) => {
            "not tainted, because mode Startup holds a node once in each boot".to_owned()
        }
        (State::Open(_, Opening::Doubt), _) => "not tainted, because nothing is known to fail".to_owned(),
        (State::Open(_, Opening::Brief), _) => {
            format!("not tainted until a failure has lasted for the retaint.after of {after}, and retaint.max has room")
        }
        _ => return None,
    })
}

fn requirement(engine: &Engine, node: &Node, check: &Check<'_>) -> Requirement {
    let reason = check.outcome.reason();
    let deadlock = check.deadlock.map(|blocker| {
        let taints = check.missing_tolerations().map(|missing| missing.taint.id()).collect();
        let patch = kept_out::daemon_set_patch(engine, &blocker.daemon_set, &taints);
        format!(
            "it is not awaited, because it does not tolerate {}; add the toleration:\n{patch}",
            kept_out::joined(&taints)
        )
    });
    Requirement {
        name: check.requirement.label.clone(),
        met: reason.is_none(),
        awaited: check.is_awaited(),
        reason: reason.map(Reason::name),
        message: reason.map(ToString::to_string),
        fix: deadlock.or_else(|| reason.map(|reason| fix(engine, reason, &node.name))),
    }
}

pub fn fix(engine: &Engine, reason: &Reason, node: &Text) -> String {
    let describe = |kind: &str, key: &Key| format!("see:\nkubectl -n {} describe {kind} {}", key.namespace, key.name);
    match reason {
        Reason::PodNotReady { pod, .. } => format!("mend the pod; {}", describe("pod", pod)),
        Reason::DaemonSetPodMissing { daemon_set: key, .. } => {
            format!("find out why no pod is created; {}", describe("daemonset", key))
        }
        Reason::TaintNotTolerated { daemon_set: key, taint, .. } => format!(
            "the hold outlasts that taint, so that nothing lands early when it goes; if it is there to stay, leave the \
             node out of the policy's nodeSelector, or let the DaemonSet in:\n{}",
            kept_out::daemon_set_patch(engine, key, &[taint.clone()].into())
        ),
        Reason::NodeUnreachable(_) | Reason::PodMarkedNotReady(_) => {
            format!("bring the node's kubelet back; see:\nkubectl describe node {node}")
        }
        Reason::PodMissing { .. } => "start such a pod on the node; it must tolerate the taint".to_owned(),
        Reason::PodStale { .. } => {
            "wait for the kubelet to report the pod anew, or until the node has been Ready for 2m".to_owned()
        }
        Reason::LabelsPending { .. } => {
            "wait for the node's initialization; the hold ends 2m after its creation at most".to_owned()
        }
        Reason::NotTargeted { .. } | Reason::NoneTargeted { .. } => {
            "start whatever sets that label, or narrow the policy's nodeSelector".to_owned()
        }
        Reason::DaemonSetNotFound { .. } => {
            "create the DaemonSet, or correct its name or selector in the policy".to_owned()
        }
        Reason::CsiDriverMissing(_) => {
            format!("check the driver's node plugin and its registrar; see:\nkubectl get csinode {node} -o yaml")
        }
        Reason::ResourceMissing(_) => {
            format!("check the device plugin that offers it; see:\nkubectl describe node {node}")
        }
        Reason::ConditionNotMet(_) => {
            format!("check whatever reports the condition; see:\nkubectl describe node {node}")
        }
        Reason::NotListed(_) => "run this again".to_owned(),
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
