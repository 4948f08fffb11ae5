//! Fixes that are complete: each is tried out first, and carries every toleration that it takes.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use taintgate_api::{NodeTaintPolicySpec, duration, keys, policy::Mode};
use taintgate_base::{
    Cap, Text,
    taint::{Taint, TaintId},
};
use taintgate_core::{
    facts::DaemonSet,
    rules::{
        Gate,
        annotation::{self, Own},
    },
};

use super::Cluster;
use crate::{
    kept_out::patch_command,
    rehearsal::Lacks,
    workload::{Id, Kind, Profile},
};

/// A change to a policy.
pub enum Edit {
    /// Each is absent if it stays as it is.
    Keys {
        taint: Option<String>,
        retaint: Option<String>,
    },
    RetaintAfter(Duration),
    Inject,
}

/// A command to run, or lines that say what to put in the user's file.
pub enum Step {
    Run(String),
    Write(String),
}

/// The steps one below the other.
pub fn listed(steps: Vec<Step>) -> String {
    steps.into_iter().map(|(Step::Run(text) | Step::Write(text))| format!("\n{text}")).collect()
}

/// The same with the commands in one line, which stops at a failure.
pub fn chained(steps: Vec<Step>) -> String {
    let (mut commands, mut edits) = (Vec::new(), Vec::new());
    for step in steps {
        match step {
            Step::Run(command) => commands.push(command),
            edit => edits.push(edit),
        }
    }
    listed((!commands.is_empty()).then(|| Step::Run(commands.join(" && "))).into_iter().chain(edits).collect())
}

impl Edit {
    /// As a merge patch of the spec.
    fn patch(&self) -> Value {
        match self {
            Self::Keys { taint, retaint } => {
                let given = [("taint", taint), ("retaint", retaint)].into_iter();
                given.filter_map(|(field, key)| Some((field, json!({"key": key.as_ref()?})))).collect()
            }
            Self::RetaintAfter(after) => json!({"retaint": {"after": duration::format(*after)}}),
            Self::Inject => json!({"injectTolerations": true}),
        }
    }

    /// The nearest that annotations come to it.
    fn annotations(&self, now: &Taint) -> Vec<(&'static str, String)> {
        match self {
            Self::Keys { taint, retaint } => {
                let taint =
                    taint.as_deref().map(|key| (keys::TAINT, Taint { key: key.into(), ..now.clone() }.to_string()));
                taint.into_iter().chain(retaint.as_ref().map(|_| (keys::MODE, Mode::Startup.to_string()))).collect()
            }
            Self::RetaintAfter(after) => vec![(keys::RETAINT_AFTER, duration::format(*after))],
            Self::Inject => Vec::new(),
        }
    }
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
        Some((retainted, self.editing(gate, &Edit::RetaintAfter(agents.iter().map(|agent| agent.patience()).max()?))?))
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

    /// The step that makes the edit, where the policy comes from. None if it cannot be made there.
    pub fn editing(&self, gate: &Gate, edit: &Edit) -> Option<Step> {
        let (name, patch) = (&gate.name, edit.patch());
        if self.in_file.contains(name) {
            return Some(Step::Write(format!("# in the file, merge into NodeTaintPolicy {name}\nspec: {patch}")));
        }
        let Some(DaemonSet { key, .. }) = self.annotated(gate) else {
            self.engine.index().policy(name)?;
            return Some(Step::Run(format!("kubectl patch ntp {name} --type=merge -p '{}'", json!({"spec": patch}))));
        };
        let annotations =
            Some(edit.annotations(gate.taints().next()?)).filter(|annotations| !annotations.is_empty())?;
        Some(match self.around.workloads.get(&Id::daemon_set(key)).is_some_and(|workload| workload.is_in_file) {
            true => Step::Write(format!(
                "# in the file, merge into the metadata of DaemonSet {key}\nannotations: {}",
                Value::from_iter(annotations)
            )),
            false => {
                let pairs: String = annotations.iter().map(|(key, value)| format!(" {key}={value}")).collect();
                Step::Run(format!("kubectl -n {} annotate daemonset {} --overwrite{pairs}", key.namespace, key.name))
            }
        })
    }

    /// The lines that give a policy other keys. The tolerations come first, or the gate would open.
    pub fn rekeying(&self, gate: &Gate, taint: Option<String>, retaint: Option<String>) -> Option<String> {
        let (mut spec, annotated) = (self.spec(gate)?, self.annotated(gate).is_some());
        spec.taint.key = taint.clone().unwrap_or(spec.taint.key);
        match &retaint {
            Some(_) if annotated => spec.mode = Mode::Startup,
            Some(key) => spec.retaint.key.clone_from(key),
            None => {}
        }
        let lacks = self.trial().with_policy(&gate.name, spec).lacks(&|policy: &Text| *policy == gate.name);
        let mut steps = self.tolerating(&lacks);
        steps.extend(self.injecting(gate, &lacks));
        steps.push(self.editing(gate, &Edit::Keys { taint, retaint })?);
        Some(chained(steps))
    }

    /// The step that keeps these tolerations in place, if the add-on manager would take one off.
    pub fn injecting(&self, gate: &Gate, lacks: &Lacks) -> Option<Step> {
        let is_reset = |id: &Id| self.around.workloads.get(id).is_some_and(|workload| workload.is_reset);
        let is_wanted = !self.injects(gate) && lacks.iter().any(|(id, lack)| lack.needed_by.is_none() && is_reset(id));
        self.editing(gate, &Edit::Inject).filter(|_| is_wanted)
    }

    pub fn injects(&self, gate: &Gate) -> bool {
        self.spec(gate).is_some_and(|spec| spec.inject_tolerations)
    }

    fn spec(&self, gate: &Gate) -> Option<NodeTaintPolicySpec> {
        match self.annotated(gate).map(|daemon_set| annotation::read(daemon_set, true).own) {
            Some(Own::Spec(spec)) => Some(*spec),
            _ => self.engine.index().policy(&gate.name)?.spec.clone().ok(),
        }
    }

    /// The DaemonSet whose annotation makes the gate.
    fn annotated(&self, gate: &Gate) -> Option<&DaemonSet> {
        let index = self.engine.index();
        let is_mirror = self.engine.rules().settings.nidhogg.is_none()
            && index.policy(&gate.name).is_none_or(|stored| stored.mirrored);
        let own = gate.daemon_sets().find(|need| is_mirror && annotation::policy_name(&need.key) == gate.name)?;
        index.daemon_set(&own.key)
    }
}
