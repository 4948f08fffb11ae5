//! Findings in the policies: those that are not enforced, those that gate nothing, and those at a limit.

use taintgate_api::{
    policy::{DaemonSetRef, DaemonSetSelector},
    status::{
        DRA_UNAVAILABLE, EVICTION_DENIED, JOB_UNAVAILABLE, LIMITED, NODES_STALLED, REPLACEMENT_PAUSED, WATCH_FAILING,
    },
};
use taintgate_base::{Key, selector::Selector, text::nearest};
use taintgate_core::{
    decide::Verdict,
    facts::{DaemonSet, index::Feed},
    rules::{Fault, Gate, Warning},
};

use crate::{
    analyse::{Cause, Finding, Snapshot, Step},
    workload::Id,
};

pub fn flaw(snapshot: &Snapshot<'_>, gate: &Gate) -> Option<Finding> {
    let may_exist =
        |fault: &Fault| matches!(fault, Fault::DaemonSetNotFound(_)) && snapshot.around.lacks(&Feed::DaemonSets);
    let fault = gate.flaw().filter(|fault| !may_exist(fault))?;
    Some(Finding::in_policy(gate, Cause::Flaw { fault, is_frozen: gate.fault.is_some() }, []))
}

/// What only the operator learns, since the API server refuses it.
pub fn reported(snapshot: &Snapshot<'_>, gate: &Gate) -> impl Iterator<Item = Finding> {
    snapshot.reported(&gate.name).iter().filter_map(move |condition| {
        let known = ["WriteDenied", EVICTION_DENIED, WATCH_FAILING, JOB_UNAVAILABLE, DRA_UNAVAILABLE];
        let is_paused = condition.type_ == REPLACEMENT_PAUSED && condition.status == "True";
        let reason =
            known.into_iter().find(|known| condition.reason == *known).or(is_paused.then_some(REPLACEMENT_PAUSED))?;
        Some(Finding::in_policy(gate, Cause::Status { reason, message: condition.message.clone() }, []))
    })
}

/// The Jobs that the operator will not be able to run, unless its status says so already.
pub fn unrunnable(snapshot: &Snapshot<'_>, gate: &Gate) -> Option<Finding> {
    let is_reported = snapshot.reported(&gate.name).iter().any(|condition| condition.reason == JOB_UNAVAILABLE);
    let flaw =
        gate.jobs().find_map(|need| snapshot.around.template_flaws.get(&need.template)).filter(|_| !is_reported)?;
    let message = format!("new nodes stay held, because {flaw}");
    Some(Finding::in_policy(gate, Cause::Status { reason: JOB_UNAVAILABLE, message }, []))
}

/// Nodes that are held past the timeout, and failing ones that `retaint.max` leaves open.
pub fn limits(snapshot: &Snapshot<'_>, gate: &Gate) -> Vec<Finding> {
    let finding = |reason, message: &String, shows: fn(&Verdict<'_>) -> bool| {
        let (node, _) = snapshot.verdicts(&gate.name).find(|(_, verdict)| shows(verdict))?;
        Some(Finding::in_policy(
            gate,
            Cause::Status { reason, message: message.clone() },
            [Step::on("ntp why", &node.name)],
        ))
    };
    let conditions = snapshot.engine.conditions(gate, snapshot.now);
    let [_, stalled, limited, ..] = &conditions[..] else { return Vec::new() };
    let stalled = finding(NODES_STALLED, &stalled.message, |verdict| {
        verdict.state.hold_times().is_some_and(|times| times.stalled)
    });
    // A snapshot does not show how long a failure has lasted, so under retaint.after only the operator knows.
    let limited =
        match snapshot.reported(&gate.name).iter().find(|stored| stored.type_ == LIMITED && stored.status == "True") {
            Some(stored) => finding(LIMITED, &stored.message, |verdict| {
                verdict.state.is_spared() && verdict.unmet().next().is_some()
            }),
            None => finding(LIMITED, &limited.message, |verdict| verdict.state.is_capped()),
        };
    stalled.into_iter().chain(limited).collect()
}

/// The parts of a valid policy that gate nothing. A misspelt name or label shows in no other way.
pub fn idle(snapshot: &Snapshot<'_>, gate: &Gate) -> Vec<Finding> {
    let index = snapshot.engine.index();
    let spec = index.policy(&gate.name).and_then(|policy| policy.spec.as_ref().ok());
    let Some(spec) = spec.filter(|_| gate.flaw().is_none() && !snapshot.around.lacks(&Feed::DaemonSets)) else {
        return Vec::new();
    };
    let misspelt = |entry: &DaemonSetRef| {
        let written = Some(Key::new(&entry.namespace, &entry.name))
            .filter(|key| entry.optional && index.daemon_set(key).is_none())?;
        let others = || {
            index.daemon_sets().map(|other| &other.key).filter(|key| gate.daemon_sets().all(|need| need.key != **key))
        };
        let names: Vec<&str> =
            others().filter(|key| key.namespace == written.namespace).map(|key| &*key.name).collect();
        let meant = nearest(&entry.name, &names).map(|name| Key::new(&entry.namespace, name));
        let meant = meant.or_else(|| others().filter(|key| key.name == written.name).min().cloned())?;
        Some(Finding::in_policy(gate, Cause::DaemonSetMisspelt { written, meant }, []))
    };
    let unselected = |DaemonSetSelector { namespace, selector, .. }: &DaemonSetSelector| {
        let selector = Selector::try_from(selector).ok()?;
        let selects =
            |daemon_set: &DaemonSet| *daemon_set.key.namespace == *namespace && selector.matches(&daemon_set.labels);
        let step = Step::Object("get", Key::new(namespace, "daemonsets --show-labels"));
        (!index.daemon_sets().any(selects)).then(|| {
            Finding::in_policy(gate, Cause::NothingSelected { namespace: namespace.clone(), selector }, [step])
        })
    };
    let entries: Vec<Finding> = spec
        .daemon_sets
        .iter()
        .filter_map(misspelt)
        .chain(spec.daemon_set_selectors.iter().filter_map(unselected))
        .collect();
    if entries.is_empty() { Vec::from_iter(gates_nothing(snapshot, gate)) } else { entries }
}

/// A DaemonSet that exists and runs on no node at all, or that only taints keep off, is taken to be for a pool that is
/// empty for now.
fn gates_nothing(snapshot: &Snapshot<'_>, gate: &Gate) -> Option<Finding> {
    let (nodes, mut pools) = (&snapshot.decisions, snapshot.around.node_pools.iter());
    if nodes.is_empty() || snapshot.verdicts(&gate.name).any(|(_, verdict)| verdict.matched()) {
        return None;
    }
    if !nodes.iter().any(|(node, _)| gate.selects(node))
        && !pools.clone().any(|pool| pool.may_be_selected_by(gate, snapshot))
    {
        let selector = gate.policy.claim.as_ref()?.selector.clone();
        return Some(Finding::in_policy(
            gate,
            Cause::GatesNothing(Some(selector)),
            [Step::Kubectl("get nodes --show-labels")],
        ));
    }
    let mut placements = gate.daemon_sets().filter_map(|need| need.placement.as_ref());
    let is_for_later = placements.any(|placement| {
        let targeted = nodes.iter().filter(|(node, _)| placement.targets(node));
        targeted.map(|(node, _)| gate.selects(node)).max() != Some(false)
    }) || pools.any(|pool| pool.may_be_held_by(gate, snapshot));
    (gate.scoped && !is_for_later)
        .then(|| Finding::in_policy(gate, Cause::GatesNothing(None), [Step::Kubectl("get daemonsets -A")]))
}

pub fn annotations(snapshot: &Snapshot<'_>) -> impl Iterator<Item = Finding> {
    let finding = |warning: &Warning| {
        Finding::new(Id::daemon_set(&warning.daemon_set), Cause::AnnotationIgnored(warning.problem.clone()), [])
    };
    snapshot.engine.warnings().iter().map(finding)
}

/// A gate that takes the replacement of an agent's pod for a failure.
pub fn rollouts(snapshot: &Snapshot<'_>, gate: &Gate) -> Option<Finding> {
    let (agents, step) = snapshot.retainted_by_rollout(gate)?;
    Some(Finding::in_policy(gate, Cause::RolloutTaints { after: gate.policy.retaint_after, agents }, [step]))
}
