//! `kubectl ntp why NODE`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use taintgate_api::{
    duration, keys,
    policy::{Mode, TimeoutAction},
};
use taintgate_cluster::{Client, now, settings::SettingsFlags};
use taintgate_core::{
    Text, Time,
    decide::{self, Cause, Check, Verdict},
    engine::Engine,
    facts::Node,
    record::Phase,
    rules::Need,
    selector::is_subdomain,
};

use crate::{
    Outcome,
    fence::{self, Fencing},
    kept_out::{self, KeptOut},
    output::{self, BAD, BOLD, Format, GOOD, Page, Report, WARN},
    snapshot::{self, Extent},
};

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/
    node: String,
    #[command(flatten)]
    settings: SettingsFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Why {
    node: Text,
    held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    fencing: Option<Fencing>,
    gates: Vec<Gate>,
    kept_out: Vec<KeptOut>,
    /// Changes to the node's taints that the operator has yet to make.
    pending: Vec<String>,
    other_taints: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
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

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let name = flags.node.strip_prefix("node/").unwrap_or(&flags.node);
    ensure!(is_subdomain(name), "{name:?} cannot be a node's name; see `kubectl get nodes`");
    let settings = flags.settings.load().map_err(anyhow::Error::msg)?;
    let mut engine = snapshot::take(client, settings.clone(), Extent::Node(name)).await?;
    let name = Text::from(name);
    if turns_on_the_cap(&engine, &name) {
        engine = snapshot::take(client, settings, Extent::Cluster).await?;
    }
    let why = explain(&engine, &name, fence::explain(client, &name).await?).context("the node cannot be read")?;
    output::report(format, &why)?;
    Ok(Outcome::clear_if(!why.held))
}

/// Whether the node would take a new place under some `retaint.max`. Only the other nodes can tell if there is one.
fn turns_on_the_cap(engine: &Engine, name: &Text) -> bool {
    let record = engine.index().node(name).and_then(|seen| seen.node.record.valid());
    let placed = |policy| record.and_then(|record| record.entry(policy)).is_some_and(|it| it.phase.uses_budget());
    let verdicts = engine.decision(name, now()).into_iter().flat_map(|decision| decision.verdicts);
    verdicts
        .into_iter()
        .any(|it| it.limited || (it.phase().is_some_and(|phase| phase.uses_budget()) && !placed(&it.gate.name)))
}

fn explain(engine: &Engine, name: &Text, fencing: Option<Fencing>) -> Option<Why> {
    let decisions = [(&engine.index().node(name)?.node, engine.decision(name, now())?)];
    let [(node, decision)] = &decisions;
    let live_gates = || decision.verdicts.iter().filter(|it| !it.gate.policy.dry_run && !it.gate.dedicates());
    let ours = |id| decision.verdicts.iter().flat_map(|it| it.gate.taints()).any(|taint| taint.is(&id));
    let changes = decision.patch.iter().flat_map(|patch| &patch.changes);
    Some(Why {
        node: node.name.clone(),
        held: fencing.is_some()
            || live_gates().any(|it| it.held_since.is_some() || it.tainted || it.stranded.is_some()),
        fencing,
        gates: decision.verdicts.iter().map(|verdict| gate(engine, node, verdict)).collect(),
        kept_out: kept_out::find(engine, &decisions),
        pending: changes.map(|it| format!("{} {}", if it.added { "add" } else { "remove" }, it.taint)).collect(),
        other_taints: node.taints.iter().filter(|taint| !ours(taint.id())).map(ToString::to_string).collect(),
    })
}

fn gate(engine: &Engine, node: &Node, verdict: &Verdict<'_>) -> Gate {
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

impl Report for Why {
    fn render(&self, page: &mut Page) {
        match (self.held, self.gates.is_empty()) {
            (true, _) => page.line(0, BAD, &format!("{} is held.", self.node), ""),
            (false, false) => page.line(0, GOOD, &format!("{} is not held.", self.node), ""),
            (false, true) => page.line(0, GOOD, &format!("{} is not held:", self.node), "no policy selects it."),
        }
        self.fencing.iter().for_each(|fencing| fencing.render(page));
        self.gates.iter().for_each(|gate| gate.render(page));
        kept_out::render(&self.kept_out, page);
        if !self.pending.is_empty() {
            page.blank();
            page.text(
                0,
                &format!("The operator has yet to {}. If that lasts, run: kubectl ntp check", self.pending.join(", ")),
            );
        }
        if !self.other_taints.is_empty() {
            page.blank();
            page.text(0, &format!("Other taints: {}", self.other_taints.join(", ")));
        }
        if self.gates.iter().any(|gate| gate.state == "Held" && !gate.dry_run) {
            page.blank();
            page.text(0, &format!("To release it regardless: kubectl label node {} {}=true", self.node, keys::BYPASS));
        }
    }
}

impl Gate {
    fn render(&self, page: &mut Page) {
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
