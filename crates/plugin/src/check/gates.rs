//! Findings in the policies and the DaemonSets.

use taintgate_api::status::{EVICTION_DENIED, WATCH_FAILING};
use taintgate_base::{Key, Text};
use taintgate_cluster::{Client, Error, now};
use taintgate_core::{
    decide::Verdict,
    rules::{Gate, Warning, need::Outcome},
};

use super::{Cluster, Finding};
use crate::{
    bypasses::{Active, Bypasses},
    kept_out::{self, KeptOut, joined},
    output::{count, some_of},
    pending::{self, Pending},
};

pub(super) fn policies(cluster: &Cluster<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gate in &cluster.engine.rules().gates {
        findings.extend(fault(gate));
        let mut add = |reason, message: &str, fix: &str| {
            findings.push(Finding {
                reason,
                object: format!("NodeTaintPolicy {}", gate.name),
                message: message.to_owned(),
                fix: fix.to_owned(),
            });
        };
        // Only the operator learns what the API server refuses it.
        for stored in cluster.engine.index().policy(&gate.name).into_iter().flat_map(|policy| &policy.status.conditions)
        {
            let (reason, fix) = match stored.reason.as_str() {
                "WriteDenied" => {
                    ("WriteDenied", "allow the operator's ServiceAccount that write, or use another taint key")
                }
                EVICTION_DENIED => (EVICTION_DENIED, "grant that right, or set earlyPods.action to Report"),
                WATCH_FAILING => (WATCH_FAILING, "the operator's log has the error, and any RBAC rule to add"),
                _ => continue,
            };
            add(reason, &stored.message, fix);
        }
        let example = |test: fn(&Verdict<'_>) -> bool| {
            let shows = |verdict: &Verdict<'_>| verdict.gate.name == gate.name && test(verdict);
            let (node, _) = cluster.decisions.iter().find(|(_, decision)| decision.verdicts.iter().any(shows))?;
            Some(format!("see:\nkubectl ntp why {}", node.name))
        };
        let [_, stalled, limited] = cluster.engine.conditions(gate, now());
        if let Some(fix) = example(|verdict| verdict.state.hold_times().is_some_and(|times| times.stalled)) {
            add("NodesStalled", &stalled.message, &fix);
        }
        // The plugin has not seen how long a failure has lasted, so under retaint.after only the operator knows.
        let mut stored =
            cluster.engine.index().policy(&gate.name).into_iter().flat_map(|policy| &policy.status.conditions);
        let reported = stored.find(|condition| condition.type_ == limited.type_ && condition.status == "True");
        let spared: fn(&Verdict<'_>) -> bool = match reported {
            Some(_) => |verdict| verdict.state.is_spared() && verdict.unmet().next().is_some(),
            None => |verdict| verdict.state.is_capped(),
        };
        if let Some(fix) = example(spared) {
            add("Limited", &reported.unwrap_or(&limited).message, &fix);
        }
    }
    findings
}

pub fn fault(gate: &Gate) -> Option<Finding> {
    let (fault, object) = (gate.flaw()?, format!("NodeTaintPolicy {}", gate.name));
    let outcome = if gate.fault.is_some() { "the policy is not enforced" } else { "new nodes are held" };
    Some(Finding::of(fault.reason(), object, &fault.problem().at(outcome)))
}

pub(super) fn bypasses(cluster: &Cluster<'_>) -> Vec<Finding> {
    let bypasses = Bypasses::of_cluster(cluster.engine);
    let overrides = bypasses.overrides.iter().map(|Active { name, effect, .. }| Finding {
        reason: "OverrideActive",
        object: format!("NodeTaintOverride {name}"),
        message: format!("it {effect}"),
        fix: format!("once the cause is mended, end it:\nkubectl ntp close {name}"),
    });
    let nodes = &bypasses.bypass_labelled;
    let labelled = nodes.first().map(|first| Finding {
        reason: "BypassLabel",
        object: format!("Node {first}"),
        message: format!(
            "the bypass label opens every gate, with no end, on {}: {}",
            count(nodes.len(), "node"),
            some_of(nodes)
        ),
        fix: format!("once the cause is mended, remove it:\n{}", bypasses.unlabel()),
    });
    overrides.chain(labelled).collect()
}

pub(super) async fn pending(client: &Client, cluster: &Cluster<'_>) -> Result<Vec<Finding>, Error> {
    let finding = |Pending { kind, key, pods, taints, fix, .. }| Finding {
        reason: "PodKeptOut",
        object: format!("{kind} {key}"),
        message: format!("{} is Pending and does not tolerate {}", some_of(pods), joined(&taints)),
        fix: format!("if an awaited agent needs it, no held node opens without it; let it in:\n{fix}"),
    };
    Ok(pending::find(client, cluster.engine, &cluster.decisions, |_| false).await?.into_iter().map(finding).collect())
}

pub fn annotations(cluster: &Cluster<'_>) -> Vec<Finding> {
    let finding = |warning: &Warning| {
        Finding::of("AnnotationIgnored", format!("DaemonSet {}", warning.daemon_set), &warning.problem)
    };
    cluster.engine.warnings().iter().map(finding).collect()
}

/// An awaited DaemonSet counts only behind a gate that may in turn need it. Otherwise it waits its turn, or is in a
/// deadlock.
pub(super) fn kept_out(cluster: &Cluster<'_>) -> Vec<Finding> {
    let findings = kept_out::find(cluster.engine, &cluster.decisions).into_iter().filter_map(|kept_out| {
        let mut message = format!("it {}: {}", kept_out.message(), some_of(&kept_out.nodes));
        if cluster.startup_gates().any(|gate| awaits(gate, &kept_out.key)) {
            let (gate, label) = hidden_cycle(cluster, &kept_out)?;
            message += &format!("; it is awaited, but {gate} first waits for {label}, which may in turn need it");
        }
        Some(Finding {
            reason: "DaemonSetKeptOut",
            object: format!("DaemonSet {}", kept_out.daemon_set),
            message,
            fix: kept_out.fix,
        })
    });
    findings.collect()
}

fn awaits(gate: &Gate, daemon_set: &Key) -> bool {
    gate.daemon_sets().any(|need| need.key == *daemon_set)
}

/// Another gate that keeps the DaemonSet out, and what it waits for that is no DaemonSet. Nothing tells what that
/// depends on, so the operator cannot see a cycle through it.
fn hidden_cycle<'a>(cluster: &'a Cluster<'_>, kept_out: &KeptOut) -> Option<(&'a Text, &'a Text)> {
    let decisions = cluster.decisions.iter().filter(|(node, _)| kept_out.nodes.binary_search(&node.name).is_ok());
    let mut blocking = decisions.flat_map(|(_, decision)| &decision.verdicts).filter(|verdict| {
        verdict.held_since().is_some()
            && !verdict.gate.policy.dry_run
            && !awaits(verdict.gate, &kept_out.key)
            && verdict.gate.taints().any(|taint| kept_out.taints.contains(&taint.id()))
    });
    blocking.find_map(|verdict| {
        let mut unmet =
            verdict.checks.iter().filter(|check| check.is_awaited() && !matches!(check.outcome, Outcome::Met(_)));
        let check = unmet.find(|check| check.requirement.need.daemon_set().is_none())?;
        Some((&verdict.gate.name, &check.requirement.label))
    })
}
