//! The steps of a fix that adds tolerations. They roll pods, so they first see to it that this taints no running node.

use std::collections::BTreeSet;

use serde_json::json;
use taintgate_api::{duration, keys, policy::Mode};
use taintgate_base::{Cap, taint::TaintId};
use taintgate_core::rules::Gate;

use super::{Snapshot, Step, rehearsal::Lacks};
use crate::workload::{Id, Manager, Profile};

impl Snapshot<'_> {
    pub fn tolerate(&self, workload: &Id, taints: &BTreeSet<TaintId>) -> Step {
        let indexed = self.engine.index().daemon_set(&workload.key).filter(|_| workload.is_daemon_set());
        let profile = self.around.workloads.get(workload);
        let placement = indexed.map(|daemon_set| &daemon_set.placement).or(profile.map(|profile| &profile.placement));
        Step::Tolerate {
            workload: workload.clone(),
            taints: taints.clone(),
            has_list: placement.is_some_and(|placement| !placement.tolerations.is_empty()),
            manager: self.around.manager(workload).cloned(),
        }
    }

    pub fn tolerating(&self, lacks: &Lacks) -> Vec<Step> {
        self.waiting_out(lacks)
            .into_iter()
            .chain(lacks.iter().map(|(id, lack)| self.tolerate(id, &lack.taints)))
            .collect()
    }

    /// The steps without which the rollouts for these tolerations would taint running nodes.
    pub fn waiting_out(&self, lacks: &Lacks) -> Vec<Step> {
        let live =
            self.rules.gates.iter().filter(|gate| !gate.policy.dry_run && !self.around.in_file.contains(&gate.name));
        let delays = live.filter_map(|gate| self.retainted_by_rollout(gate));
        delays.filter(|(agents, _)| agents.iter().any(|id| lacks.contains_key(id))).map(|(_, step)| step).collect()
    }

    /// The agents whose rollout the gate takes for a failure, and the step that sets its `retaint.after`.
    pub fn retainted_by_rollout(&self, gate: &Gate) -> Option<(Vec<Id>, Step)> {
        let agents = self.agents(gate);
        let is_retainted =
            |agent: &&&Profile| agent.rolls_with_a_gap && gate.policy.retaint_after < agent.shortest_gap();
        let retainted: Vec<Id> = agents.iter().filter(is_retainted).map(|agent| agent.id.clone()).collect();
        if gate.policy.mode != Mode::Continuous || gate.policy.cap == Cap::Count(0) || retainted.is_empty() {
            return None;
        }
        let after = duration::format(agents.iter().map(|agent| agent.patience()).max()?);
        let step = match gate.daemon_sets().next().filter(|_| gate.annotated) {
            Some(need) => {
                let is_in_file = self.around.manager(&Id::daemon_set(&need.key)) == Some(&Manager::File);
                Step::Annotate { daemon_set: need.key.clone(), key: keys::RETAINT_AFTER, value: after, is_in_file }
            }
            None => self.edit(gate, json!({"retaint": {"after": after}}))?,
        };
        Some((retainted, step))
    }

    /// A Nidhogg config has no policy to edit.
    pub fn edit(&self, gate: &Gate, spec: serde_json::Value) -> Option<Step> {
        let (policy, is_in_file) = (gate.name.clone(), self.around.in_file.contains(&gate.name));
        self.engine.index().policy(&policy).is_some().then_some(Step::EditPolicy { policy, spec, is_in_file })
    }
}
