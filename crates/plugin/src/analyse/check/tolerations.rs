//! Findings in the tolerations of what the gates await and need.

use taintgate_base::Text;
use taintgate_core::rules::Gate;

use crate::{
    analyse::{
        Cause, Finding, Injection, Remedy, Snapshot, Step,
        rehearsal::{self, Lack, Lacks},
    },
    workload::{Id, Manager, Profile},
};

/// Awaited DaemonSets that a gate keeps out, on the present nodes or on the next.
pub fn missing(snapshot: &Snapshot<'_>) -> Vec<Finding> {
    let (rules, around, trial) = (snapshot.rules, snapshot.around, snapshot.trial());
    if rules.gates.iter().flat_map(|gate| &gate.requirements).all(|requirement| requirement.blockers.is_empty()) {
        return Vec::new();
    }
    let mut found = rehearsal::deadlocks(rules, snapshot.decisions.iter().map(|(_, decision)| decision), &|_| true);
    rehearsal::merge(&mut found, trial.deadlocks(&|_| true));
    let finding = |(id, lack): (Id, Lack)| {
        let is_meant = |policy: &Text| lack.policies.contains(policy);
        let (trial, own) = (trial.clone().enforcing(is_meant), Lacks::from([(id.clone(), lack.clone())]));
        // What it needs shows only once it is awaited. What shows already is a finding of its own.
        let mut lacks = trial.clone().tolerating(&trial.needs(&is_meant)).tolerating(&own).needs(&is_meant);
        let needs = lacks.keys().filter(|other| **other != id).cloned().collect();
        rehearsal::merge(&mut lacks, own);
        let gates = || lack.policies.iter().filter_map(|name| rules.gate(name));
        let is_injected = gates().all(|gate| gate.policy.injects_tolerations && !gate.policy.dry_run)
            && around.blocks_injection(&id.key).is_none();
        let (remedy, steps) = match is_injected {
            false => (Remedy::Patch, snapshot.tolerating(&lacks)),
            true => {
                // `tolerate` patches what the webhook does not serve, and that may be undone.
                let is_managed = |other: &&Id| {
                    **other != id && around.manager(other).is_some_and(|manager| *manager != Manager::AddOns)
                };
                let committed = lacks
                    .iter()
                    .filter(|(other, _)| is_managed(other))
                    .map(|(other, lack)| snapshot.tolerate(other, &lack.taints));
                let injected = gates().map(|gate| Step::Inject(gate.name.clone()));
                let is_in_file = gates().any(|gate| around.in_file.contains(&gate.name));
                let remedy = if is_in_file { Remedy::ApplyAndInject } else { Remedy::Inject };
                (remedy, snapshot.waiting_out(&lacks).into_iter().chain(committed).chain(injected).collect())
            }
        };
        Finding::new(id, Cause::TolerationMissing { lack, needs, remedy }, steps)
    };
    found.into_iter().map(finding).collect()
}

/// What these policies' agents need, and a gate keeps out for good.
pub fn needed(snapshot: &Snapshot<'_>, is_meant: &dyn Fn(&Text) -> bool) -> Vec<Finding> {
    let finding = |(id, lack): (Id, Lack)| {
        let can_be_patched = snapshot.around.manager(&id) != Some(&Manager::AddOns);
        let steps = if can_be_patched { snapshot.tolerating(&[(id.clone(), lack.clone())].into()) } else { Vec::new() };
        Finding::new(id, Cause::NeedKeptOut { lack, can_be_patched }, steps)
    };
    snapshot.trial().enforcing(is_meant).needs(is_meant).into_iter().map(finding).collect()
}

/// What will let the add-on manager take off the agent's toleration of the gate. No provider ships one for that key.
pub fn reverts(snapshot: &Snapshot<'_>, agent: &Profile, gate: &Gate) -> Option<Injection> {
    let is_by_key = |taint| {
        let matching = agent.placement.tolerations.iter().filter(|toleration| toleration.tolerates(taint));
        matching.map(|toleration| !toleration.key.is_empty()).min() == Some(true)
    };
    match gate.policy.injects_tolerations {
        _ if agent.manager != Some(Manager::AddOns) || !gate.taints_in_use().any(is_by_key) => None,
        true => snapshot.around.blocks_injection(&agent.id.key).filter(|_| snapshot.around.is_installed()),
        false => Some(Injection::OffInThePolicy),
    }
}

/// Tolerations that will not last, because their injection has been turned off.
pub fn fragile(snapshot: &Snapshot<'_>) -> impl Iterator<Item = Finding> {
    snapshot.rules.gates.iter().filter_map(|gate| {
        let awaited = gate.daemon_sets().filter_map(|need| snapshot.around.workloads.get(&Id::daemon_set(&need.key)));
        let (daemon_sets, mut causes): (Vec<Id>, Vec<Injection>) =
            awaited.filter_map(|agent| Some((agent.id.clone(), reverts(snapshot, agent, gate)?))).unzip();
        Some(Finding::in_policy(gate, Cause::TolerationReverts { daemon_sets, injection: causes.pop()? }, []))
    })
}
