//! Fixes that are complete: each is tried out first, and carries every toleration that it takes.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use taintgate_api::{duration, keys, policy::Mode};
use taintgate_base::{Cap, taint::TaintId};
use taintgate_core::rules::Gate;

use super::Cluster;
use crate::{
    kept_out::patch_command,
    rehearsal::Lacks,
    workload::{Id, Kind, Profile},
};

/// A command to run, or lines that say what to put in the user's file.
pub enum Step {
    Run(String),
    Write(String),
}

/// The steps one below the other.
pub fn listed(steps: Vec<Step>) -> String {
    steps.into_iter().map(|(Step::Run(text) | Step::Write(text))| format!("\n{text}")).collect()
}

impl Cluster<'_> {
    /// The agents whose rollout the gate takes for a failure, and the step that makes it wait. None if there are none.
    pub fn retainted_by_rollout(&self, gate: &Gate) -> Option<(BTreeSet<&Id>, Step)> {
        let providers =
            gate.requirements.iter().flat_map(|requirement| requirement.need.providers(self.engine.index()));
        let agents: Vec<&Profile> =
            providers.filter_map(|provider| self.around.workloads.get(&Id::daemon_set(&provider.key))).collect();
        let is_retainted =
            |agent: &&&Profile| agent.rolls_with_a_gap && gate.policy.retaint_after < agent.shortest_gap();
        let retainted: BTreeSet<&Id> = agents.iter().filter(is_retainted).map(|agent| &agent.id).collect();
        if gate.policy.mode != Mode::Continuous || gate.policy.cap == Cap::Count(0) || retainted.is_empty() {
            return None;
        }
        Some((retainted, self.delaying(gate, agents.iter().map(|agent| agent.patience()).max()?)?))
    }

    /// The steps without which the rollouts for these tolerations would taint running nodes.
    pub fn waiting_out(&self, lacks: &Lacks) -> Vec<Step> {
        let live =
            self.engine.rules().gates.iter().filter(|gate| !gate.policy.dry_run && !self.in_file.contains(&gate.name));
        let delays = live.filter_map(|gate| self.retainted_by_rollout(gate));
        delays.filter(|(agents, _)| agents.iter().any(|id| lacks.contains_key(id))).map(|(_, step)| step).collect()
    }

    /// The steps that add these tolerations, those for Deployments first.
    pub fn tolerating(&self, lacks: &Lacks) -> Vec<Step> {
        let step = |id: &Id, taints| {
            if !self.around.workloads.get(id).is_some_and(|workload| workload.is_in_file) {
                return Step::Run(patch_command(&id.kind.to_string(), &id.key, self.has_tolerations(id), taints));
            }
            let list: Value = taints.iter().map(TaintId::toleration).collect();
            Step::Write(format!("# in the file, add to the pod template of {id}\ntolerations: {list}"))
        };
        self.waiting_out(lacks).into_iter().chain(lacks.iter().map(|(id, lack)| step(id, &lack.taints))).collect()
    }

    pub fn has_tolerations(&self, id: &Id) -> bool {
        let indexed = self.engine.index().daemon_set(&id.key).filter(|_| id.kind == Kind::DaemonSet);
        let placement = indexed.map(|daemon_set| &daemon_set.placement).or(self
            .around
            .workloads
            .get(id)
            .map(|workload| &workload.placement));
        placement.is_some_and(|placement| !placement.tolerations.is_empty())
    }

    /// The step that sets `retaint.after`, where the policy comes from. None if it cannot be set there.
    fn delaying(&self, gate: &Gate, after: Duration) -> Option<Step> {
        let (name, after) = (&gate.name, duration::format(after));
        let patch = json!({"retaint": {"after": after}});
        if self.in_file.contains(name) {
            return Some(Step::Write(format!("# in the file, merge into NodeTaintPolicy {name}\nspec: {patch}")));
        }
        let Some(key) = gate.daemon_sets().next().filter(|_| gate.annotated).map(|need| &need.key) else {
            self.engine.index().policy(name)?;
            return Some(Step::Run(format!("kubectl patch ntp {name} --type=merge -p '{}'", json!({"spec": patch}))));
        };
        Some(match self.around.workloads.get(&Id::daemon_set(key)).is_some_and(|workload| workload.is_in_file) {
            true => Step::Write(format!(
                "# in the file, merge into the metadata of DaemonSet {key}\nannotations: {}",
                json!({keys::RETAINT_AFTER: after})
            )),
            false => Step::Run(format!(
                "kubectl -n {} annotate daemonset {} --overwrite {}={after}",
                key.namespace,
                key.name,
                keys::RETAINT_AFTER
            )),
        })
    }
}
