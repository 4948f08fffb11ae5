//! Findings in the tolerations of what the gates await and need.

use taintgate_api::keys;
use taintgate_base::Text;
use taintgate_core::rules::Gate;

use super::{
    Cluster, Finding,
    fix::{Step, listed},
};
use crate::{
    kept_out::joined,
    output::some_of,
    rehearsal::{self, Lack, Lacks},
    workload::{Id, Kind, Profile},
};

/// That is safe, since a policy does not wait for a DaemonSet that it keeps out.
const APPLY_FIRST: &str = "apply the file, and then ";

/// Awaited DaemonSets that a gate keeps out, on the present nodes or on the next.
pub fn missing(cluster: &Cluster<'_>) -> Vec<Finding> {
    let (rules, trial) = (cluster.engine.rules(), cluster.trial());
    let mut found = rehearsal::deadlocks(rules, cluster.decisions.iter().map(|(_, decision)| decision), &|_| true);
    rehearsal::merge(&mut found, trial.deadlocks(&|_| true));
    let finding = |(id, lack): (Id, Lack)| {
        let is_meant = |policy: &Text| lack.policies.contains(policy);
        let (trial, own) = (trial.clone().enforcing(is_meant), Lacks::from([(id.clone(), lack.clone())]));
        // What it needs shows only once it is awaited. What shows already is a finding of its own.
        let mut lacks = trial.clone().tolerating(&trial.needs(&is_meant)).tolerating(&own).needs(&is_meant);
        let also = if lacks.is_empty() {
            String::new()
        } else {
            format!(", and to {}, which it needs", some_of(lacks.keys()))
        };
        rehearsal::merge(&mut lacks, own);
        let gates = || lack.policies.iter().filter_map(|name| rules.gate(name));
        let is_injected = |gate: &&Gate| gate.policy.injects_tolerations && !gate.policy.dry_run;
        let fix = match gates().all(|gate| is_injected(&gate)) && cluster.around.to_inject([&id.key]).is_none() {
            true => {
                let first = if gates().any(|gate| cluster.in_file.contains(&gate.name)) { APPLY_FIRST } else { "" };
                let steps = cluster.waiting_out(&lacks).into_iter().chain(gates().map(tolerate)).collect();
                format!("{first}have the webhook add it, which rolls its pods{also}:{}", listed(steps))
            }
            false => {
                format!("add the toleration to it{also}; that rolls the pods:{}", listed(cluster.tolerating(&lacks)))
            }
        };
        let message =
            format!("it does not tolerate {}, so {} cannot wait for it", joined(&lack.taints), some_of(&lack.policies));
        Finding { reason: "TolerationMissing", object: id.to_string(), message, fix }
    };
    found.into_iter().map(finding).collect()
}

fn tolerate(gate: &Gate) -> Step {
    Step::Run(format!("kubectl ntp tolerate {}", gate.name))
}

/// What these policies' agents need, and a gate keeps out for good.
pub fn needed(cluster: &Cluster<'_>, is_meant: &dyn Fn(&Text) -> bool) -> Vec<Finding> {
    let finding = |(id, lack): (Id, Lack)| {
        let outcome = match id.kind {
            Kind::DaemonSet => "a new node is never released",
            Kind::Deployment => "a cluster whose nodes are all new never starts",
        };
        let message = format!(
            "it does not tolerate {}, and {} waits for {}, which seems to need it, so {outcome} (if it does not, label this {}=false)",
            joined(&lack.taints),
            some_of(&lack.policies),
            lack.needed_by.clone().unwrap_or_default(),
            keys::NEEDED,
        );
        let is_reset = cluster.around.workloads.get(&id).is_some_and(|workload| workload.is_reset);
        let fix = match is_reset {
            true => "the add-on manager would take a toleration off it, so leave one of its pools out of the policy's nodeSelector".to_owned(),
            false => format!("add the toleration, which rolls its pods:{}", listed(cluster.tolerating(&[(id.clone(), lack)].into()))),
        };
        Finding { reason: "NeedKeptOut", object: id.to_string(), message, fix }
    };
    cluster.trial().enforcing(is_meant).needs(is_meant).into_iter().map(finding).collect()
}

/// Whether the add-on manager will take off the DaemonSet's toleration of the gate. No provider ships one for that key.
pub fn reverts(profile: &Profile, gate: &Gate) -> bool {
    let tolerations = &profile.placement.tolerations;
    let is_by_key = |taint| {
        tolerations
            .iter()
            .filter(|toleration| toleration.tolerates(taint))
            .map(|toleration| !toleration.key.is_empty())
            .min()
            == Some(true)
    };
    profile.is_reset && gate.taints_in_use().any(is_by_key)
}

/// Tolerations that will not last, because their injection has been turned off.
pub(super) fn fragile(cluster: &Cluster<'_>) -> Vec<Finding> {
    let finding = |gate: &Gate| {
        let awaited = gate.daemon_sets().filter_map(|need| cluster.around.workloads.get(&Id::daemon_set(&need.key)));
        let reverting: Vec<&Id> = awaited.filter(|agent| reverts(agent, gate)).map(|agent| &agent.id).collect();
        let fix = match gate.policy.injects_tolerations {
            true => cluster.around.to_keep_injecting(reverting.iter().map(|id| &id.key))?,
            false => reverting.first().map(|_| "remove injectTolerations: false from the policy".to_owned())?,
        };
        let message = format!(
            "the add-on manager will take its toleration off {}, which then is no longer awaited",
            some_of(&reverting)
        );
        Some(Finding { reason: "TolerationReverts", object: format!("NodeTaintPolicy {}", gate.name), message, fix })
    };
    cluster.engine.rules().gates.iter().filter_map(finding).collect()
}
