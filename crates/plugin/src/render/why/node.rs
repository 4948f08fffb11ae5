//! `kubectl ntp why NODE`: where the node stands with each gate, what it waits for, and the fix.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use taintgate_api::{duration, keys, policy::TimeoutAction};
use taintgate_base::{Text, Time, taint::TaintId, text::one_line};
use taintgate_core::{
    decide::{Check, Decision, Hold, HoldTimes, Opening, Owner, Past, State, Stranding, Verdict},
    facts::{Node, jobs::Stage, record::Phase},
    rules::need::{JobNeed, Reason},
};

use super::{group, open_command};
use crate::{
    analyse::{
        Fix, Snapshot, Step,
        early::EarlyPod,
        evidence::Observed,
        kept_out::{self, KeptOut},
        starting::is_starting,
        why::Bypasses,
    },
    render::{BAD, BOLD, GOOD, Page, Report, WARN, fencing::Fencing, joined},
    workload::Id,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Why<'a> {
    node: Text,
    pub held: bool,
    /// Whether it is held only because it has just joined or rebooted.
    starting: bool,
    /// Whether a policy that selects it is frozen, or does not wait for a DaemonSet.
    #[serde(skip)]
    pub is_unenforced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    fencing: Option<Fencing>,
    gates: Vec<Gate>,
    kept_out: Vec<KeptOut>,
    early_pods: Vec<EarlyPod>,
    /// Changes to the node's taints that the operator has yet to make.
    pending: Vec<String>,
    /// The taints of gates that no policy describes.
    unknown_gates: Vec<String>,
    /// Taints under `taintgate.dev/` that no policy has.
    orphans: Vec<TaintId>,
    other_taints: Vec<String>,
    #[serde(flatten)]
    bypasses: Bypasses<'a>,
    /// The commands that would release the node, the one for a time first. Fencing ignores them.
    #[serde(skip)]
    escapes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    policy: Text,
    taint: String,
    state: &'static str,
    dry_run: bool,
    since: Option<Time>,
    #[serde(skip)]
    age: Duration,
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
    /// What its pod or its DaemonSet has shown.
    evidence: Option<String>,
    fix: Option<Fix>,
}

impl<'a> Why<'a> {
    pub fn new(
        snapshot: &Snapshot<'a>,
        (node, decision): &(&Node, Decision<'_>),
        observed: &BTreeMap<Text, Observed>,
        fencing: Option<Fencing>,
        early_pods: Vec<EarlyPod>,
    ) -> Self {
        let gates = || decision.verdicts.iter().filter(|verdict| verdict.is_live() && !verdict.gate.dedicates());
        let closed = || gates().filter(|verdict| verdict.holds_node() || verdict.tainted);
        let owned = |is: fn(Owner<'_>) -> bool| {
            decision.owners(snapshot.rules, node).filter(move |(_, owner)| is(*owner)).map(|(taint, _)| taint)
        };
        let is_fenced = fencing.is_some() || owned(|owner| owner == Owner::Fencing).next().is_some();
        let is_stuck = is_fenced || owned(|owner| owner.is_left_over()).next().is_some();
        let held = is_stuck || closed().next().is_some();
        let has_failed = observed.values().any(|(evidence, _)| evidence.is_a_failure());
        let starting =
            held && !is_stuck && !has_failed && closed().all(|verdict| is_starting(node, verdict, snapshot.now));
        let mut escapes = vec![
            open_command(snapshot.rules, Some(("node", &node.name))),
            format!("kubectl label node {} {}=true", node.name, keys::BYPASS),
        ];
        escapes.dedup();
        escapes.retain(|_| !is_fenced && !starting && gates().any(Verdict::holds_node));
        let mut bypasses = Bypasses::among(snapshot);
        bypasses.overrides.retain(|active| active.reaches(node));
        bypasses.labelled.retain(|name| *name == node.name);
        let others = if fencing.is_some() {
            owned(|owner| owner == Owner::Foreign)
        } else {
            owned(|owner| matches!(owner, Owner::Foreign | Owner::Fencing))
        };
        let changes = decision
            .changes()
            .iter()
            .map(|change| format!("{} {}", if change.added { "add" } else { "remove" }, change.taint));
        let is_own = |kept_out: &KeptOut| kept_out.nodes.contains(&node.name) && (!starting || kept_out.is_a_finding());
        Self {
            node: node.name.clone(),
            held,
            starting,
            is_unenforced: gates().any(|verdict| {
                (verdict.selected && verdict.gate.fault.is_some())
                    || verdict.checks.iter().any(|check| !check.is_awaited())
            }),
            fencing,
            gates: decision
                .verdicts
                .iter()
                .map(|verdict| Gate::new(snapshot, (node, decision), verdict, observed))
                .collect(),
            kept_out: kept_out::find(snapshot).into_iter().filter(is_own).collect(),
            early_pods,
            pending: changes.collect(),
            unknown_gates: owned(|owner| owner == Owner::UnknownGate).map(ToString::to_string).collect(),
            orphans: owned(|owner| owner == Owner::Orphan).map(|taint| taint.id()).collect(),
            other_taints: others.map(ToString::to_string).collect(),
            bypasses,
            escapes,
        }
    }
}

impl Gate {
    fn new(
        snapshot: &Snapshot<'_>,
        (node, decision): (&Node, &Decision<'_>),
        verdict: &Verdict<'_>,
        observed: &BTreeMap<Text, Observed>,
    ) -> Self {
        let gate = verdict.gate;
        let mut notes: Vec<String> = gate.flaw().iter().map(|fault| format!("{}: {fault}", fault.reason())).collect();
        notes.extend(verdict.strays.iter().map(|taint| {
            let (problem, taint) = (Stranding::of(gate, taint).explain(gate), taint.id());
            format!(
                "{}, so nothing removes {taint}; {}, or run:\nkubectl taint node {} {taint}-",
                problem.cause,
                problem.advice(),
                node.name
            )
        }));
        let is_stranded = !verdict.strays.is_empty() && !verdict.holds_node();
        notes.extend(note(verdict).filter(|_| !is_stranded));
        let is_untested = |need: &&JobNeed| {
            let is_met =
                verdict.checks.iter().any(|check| check.requirement.need.job() == Some(need) && check.outcome.is_met());
            is_met && !node.runs().any(|(template, run)| *template == need.template && run.stage == Stage::Passed)
        };
        let untested = gate.jobs().filter(is_untested);
        notes.extend(
            untested.map(|need| format!("The Job {} has not run, because the node was in service.", need.template)),
        );
        let recorded = node
            .record
            .valid()
            .and_then(|record| record.entry(&gate.name))
            .filter(|entry| Some(entry.phase) == verdict.state.phase());
        let since = recorded
            .map(|entry| entry.since)
            .or(verdict.held_since().filter(|_| gate.fault.is_some()))
            .map(Time::second);
        let held = verdict.entry.iter().flat_map(|entry| &entry.taints).next();
        let requirement = |check: &Check<'_>| {
            let (reason, observed) = (check.outcome.reason(), observed.get(&check.requirement.label));
            let has_failed = observed.is_some_and(|(evidence, _)| evidence.is_a_failure());
            let fix = match check.deadlock {
                Some(blocker) => {
                    let taints = check.missing_tolerations().map(|missing| missing.taint.id()).collect();
                    let advice = format!(
                        "it is not awaited, because it does not tolerate {}. Add the toleration",
                        joined(&taints)
                    );
                    Some(Fix::new(advice, [snapshot.tolerate(&Id::daemon_set(&blocker.daemon_set), &taints)]))
                }
                None if let Some(Reason::DaemonSetPodMissing { .. }) = reason
                    && let Some(taint) = kept_out::gate_against(check.requirement, node, decision) =>
                {
                    Some(Fix::new(
                        format!("none here. It does not tolerate {}, and starts once that goes", taint.id()),
                        [],
                    ))
                }
                None if !has_failed && is_starting(node, verdict, snapshot.now) => {
                    reason.map(|reason| group::wait(snapshot, reason, &node.name))
                }
                None => reason.map(|reason| group::fix_by(observed, snapshot, reason, &node.name)),
            };
            let (name, message) = (check.requirement.label.clone(), reason.map(ToString::to_string));
            Requirement {
                name,
                met: reason.is_none(),
                awaited: check.is_awaited(),
                reason: reason.map(Reason::name),
                message,
                evidence: observed.zip(reason).map(|((evidence, _), reason)| evidence.words(reason)),
                fix,
            }
        };
        Self {
            policy: gate.name.clone(),
            taint: gate
                .taints()
                .find(|taint| held.is_none_or(|id| taint.is(id)))
                .map(ToString::to_string)
                .unwrap_or_default(),
            state: if is_stranded { "Stranded" } else { name(verdict) },
            dry_run: gate.policy.dry_run,
            since,
            age: snapshot.now.second().since(since.unwrap_or(snapshot.now)),
            notes,
            requirements: verdict.checks.iter().map(requirement).collect(),
        }
    }

    fn render(&self, page: &mut Page) {
        let age =
            self.since.map(|since| format!(" since {since} ({})", duration::format(self.age))).unwrap_or_default();
        page.blank();
        page.line(
            0,
            BOLD,
            &self.policy,
            &format!("({}): {}{age}{}", self.taint, self.state, if self.dry_run { ", in a dry run" } else { "" }),
        );
        for note in &self.notes {
            let (prose, command) = note.split_once("\nkubectl ").unwrap_or((note, ""));
            page.text(2, prose);
            if !command.is_empty() {
                page.command(4, &format!("kubectl {command}"));
            }
        }
        for requirement in &self.requirements {
            let (style, lead) = match (requirement.met, requirement.awaited) {
                (_, false) => (WARN, "skipped"),
                (true, _) => (GOOD, "ok     "),
                (false, _) => (BAD, "waiting"),
            };
            page.line(2, style, lead, &requirement.name);
            let evidence = requirement.evidence.as_ref().map(|words| one_line(words, group::LONGEST_CAUSE));
            evidence.as_ref().or(requirement.message.as_ref()).iter().for_each(|cause| page.text(4, cause));
            requirement.fix.iter().for_each(|fix| page.fix(4, fix));
        }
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

fn note(verdict: &Verdict<'_>) -> Option<String> {
    let policy = &verdict.gate.policy;
    let [timeout, delay] = [policy.timeout, policy.release_delay].map(duration::format);
    Some(match (verdict.state, verdict.state.hold_times()) {
        (_, Some(HoldTimes { stalled: true, .. })) => {
            format!("It is stalled: the node has been held for longer than the timeout of {timeout}.")
        }
        (_, Some(HoldTimes { release_at: Some(_), .. })) => {
            format!("Every requirement is met, and the releaseDelay of {delay} is running.")
        }
        (_, Some(_)) if policy.timeout_action == TimeoutAction::Release => {
            format!("The gate opens after {timeout} in any case.")
        }
        (State::Held(Hold::First, _), _) if verdict.gate.replaces() => {
            format!(
                "Unless replacing is paused, a new node is replaced when a Job has failed for good, or after {timeout}."
            )
        }
        (State::Held(Hold::Milder { .. }, _), _) => {
            "The node gets the NoExecute taint once retaint.after and retaint.max allow that.".to_owned()
        }
        (State::Open(Past::TimedOut, _), _) => {
            format!("The gate opened after the timeout of {timeout}, although its requirements were not met.")
        }
        (State::Outside | State::Open(Past::Unrecorded, Opening::NothingAwaited), _) if !verdict.matched() => {
            "None of the policy's requirements applies to this node.".to_owned()
        }
        (State::Open(_, opening), _) => format!("The node is not tainted, because {}.", group::opening(opening)),
        _ => return None,
    })
}

impl Report for Why<'_> {
    fn render(&self, page: &mut Page) {
        let node = &self.node;
        match self.held {
            true if self.starting => page.line(0, WARN, &format!("{node} is held."), "It is starting."),
            true => page.line(0, BAD, &format!("{node} is held."), ""),
            false if self.is_unenforced => page.line(
                0,
                BAD,
                &format!("{node} is not held,"),
                "but a policy that selects it is not fully enforced.",
            ),
            false if self.gates.is_empty() => {
                page.line(0, GOOD, &format!("{node} is not held:"), "no policy selects it.")
            }
            false => page.line(0, GOOD, &format!("{node} is not held."), ""),
        }
        self.fencing.iter().for_each(|fencing| fencing.render(page));
        self.gates.iter().for_each(|gate| gate.render(page));
        if !self.unknown_gates.is_empty() {
            page.blank();
            page.line(0, WARN, "No policy explains", &self.unknown_gates.join(", "));
            page.fix(
                2,
                &Fix::new(
                    "if the operator runs as Nidhogg, pass its config",
                    [Step::on("ntp why --config-file FILE", node)],
                ),
            );
        }
        for taint in &self.orphans {
            page.blank();
            page.line(0, WARN, "No policy has the taint", &format!("{taint}, so nothing removes it"));
            page.fix(
                2,
                &Fix::new(
                    "create its policy, or remove the taint",
                    [Step::Untaint { nodes: vec![node.clone()], taint: taint.clone() }],
                ),
            );
        }
        KeptOut::render(&self.kept_out, page);
        EarlyPod::render(&self.early_pods, page);
        if !self.pending.is_empty() {
            page.blank();
            page.text(
                0,
                &format!("The operator has yet to {}. If that lasts, run kubectl ntp check.", self.pending.join(", ")),
            );
        }
        if !self.other_taints.is_empty() {
            page.blank();
            page.text(0, &format!("Other taints: {}", self.other_taints.join(", ")));
        }
        self.bypasses.render(page);
        for (lead, command) in ["To release it regardless:", "To release it with no end:"].iter().zip(&self.escapes) {
            page.blank();
            page.offer(lead, command);
        }
    }
}
