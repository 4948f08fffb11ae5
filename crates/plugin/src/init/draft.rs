//! One policy, built up agent by agent. Each is tried in the rehearsal, and kept only if nothing then lacks a toleration.

use taintgate_api::{
    NodeTaintPolicySpec, duration,
    policy::Mode,
    selector::{Expression, Operator},
};
use taintgate_base::Text;
use taintgate_core::rules::{
    Gate,
    policy::{DEFAULT_RETAINT_AFTER, MAX_ENTRIES},
};

use super::agents::{Group, entry};
use crate::{
    check::{Cluster, fix::Step, tolerations::reverts},
    kept_out::joined,
    output::{count, some_of},
    policy_file::Comment::{self, Command, Prose},
    rehearsal::{
        Lacks, Trial,
        pools::{CONTROL_PLANE, KARPENTER},
    },
    workload::{Id, Profile},
};

pub struct Draft<'a> {
    pub name: Text,
    pub spec: NodeTaintPolicySpec,
    pub reasons: Vec<Comment>,
    /// For each agent or pool that it does not gate: why, and what would allow it.
    pub left_out: Vec<Vec<Comment>>,
    cluster: &'a Cluster<'a>,
    /// With the policies that have been drafted before.
    trial: &'a Trial<'a>,
}

impl<'a> Draft<'a> {
    pub fn of(group: &Group<'_>, cluster: &'a Cluster<'a>, trial: &'a Trial<'a>) -> Self {
        let stored = |name: &Text| cluster.engine.index().policy(name);
        let extensible = |name: &Text| {
            let spec = stored(name).filter(|policy| !policy.mirrored)?.spec.clone().ok()?;
            spec.daemon_sets
                .iter()
                .any(|listed| group.agents.iter().any(|agent| *listed == entry(&agent.id.key, listed.optional)))
                .then_some(spec)
        };
        let names = ["", "-agents"].map(|end| Text::from(format!("{}{end}", group.name)));
        let name =
            names.iter().find(|name| stored(name).is_none() || extensible(name).is_some()).unwrap_or(&names[1]).clone();
        let (present, reasons, left_out) = (extensible(&name), Vec::new(), Vec::new());
        let mut draft = Self {
            spec: present.clone().unwrap_or_else(|| NodeTaintPolicySpec { mode: group.mode, ..Default::default() }),
            name,
            reasons,
            left_out,
            cluster,
            trial,
        };
        let agents: Vec<&Profile> =
            group.agents.iter().copied().filter(|agent| draft.is_candidate(agent, group)).collect();
        match present {
            Some(_) => draft.review(group),
            None => draft.leave_a_refuge(&agents),
        }
        let added: Vec<&Profile> = agents.into_iter().filter(|agent| draft.add(agent, group)).collect();
        if present.is_none() {
            draft.finish(group, &added);
        }
        draft
    }

    /// For a policy that exists: lets it gate the nodes that it had to leave to what its agents need, if it now can.
    fn review(&mut self, group: &Group<'_>) {
        self.reasons.push(Prose("This policy exists. It is shown as it is, with any new agent added.".to_owned()));
        let tests = &self.spec.node_selector.match_expressions;
        let is_left = |(test, _): &(Expression, _)| tests.contains(test);
        let Some((test, nodes)) = refuges().into_iter().find(is_left) else { return };
        let mut wider = self.spec.clone();
        wider.node_selector.match_expressions.retain(|other| *other != test);
        let (lacks, is_broken) = (
            self.lacks(&wider),
            group.agents.iter().any(|agent| group.coverage(agent, self.cluster).example.is_some()),
        );
        if !lacks.is_empty() {
            self.leave(nodes, &lacks);
        } else if !is_broken {
            self.reasons.push(Prose(format!("It now gates {nodes} too, where what it needs can start.")));
            self.spec = wider;
        }
    }

    fn is_candidate(&mut self, agent: &Profile, group: &Group<'_>) -> bool {
        let awaits = |gate: &&Gate| !gate.policy.dry_run && gate.daemon_sets().any(|need| need.key == agent.id.key);
        let others: Vec<&Text> =
            self.cluster.engine.rules().gates.iter().filter(awaits).map(|gate| &gate.name).collect();
        let coverage = group.coverage(agent, self.cluster);
        let why = match coverage.example {
            _ if self.spec.daemon_sets.iter().any(|listed| *listed == entry(&agent.id.key, listed.optional)) => {
                return false;
            }
            _ if others.iter().any(|name| **name == &*group.name) => return false,
            _ if !others.is_empty() => vec![Prose(format!("{} is awaited already, by {}.", agent.id, some_of(others)))],
            Some((node, lack)) => vec![
                Prose(format!(
                    "{} is ready on no node of {}. On {node}: {lack}. Mend that first:",
                    agent.id,
                    some_of(coverage.failing_pools)
                )),
                Command(format!("kubectl -n {} describe daemonset {}", agent.id.key.namespace, agent.id.key.name)),
            ],
            None => return true,
        };
        self.left_out.push(why);
        false
    }

    /// Leaves some nodes ungated, if more agents can be awaited when what they need can start there.
    fn leave_a_refuge(&mut self, agents: &[&Profile]) {
        let narrowed = |test: &Expression| {
            let mut spec = self.spec.clone();
            spec.node_selector.match_expressions.push(test.clone());
            spec
        };
        let gained = |spec: &NodeTaintPolicySpec| {
            agents
                .iter()
                .filter(|agent| self.runs_under(spec, agent) && self.lacks(&with(spec, &[agent])).is_empty())
                .count()
        };
        let mut best = (gained(&self.spec), None);
        for (test, nodes) in refuges() {
            let gain = gained(&narrowed(&test));
            best = if gain > best.0 { (gain, Some((narrowed(&test), nodes))) } else { best };
        }
        let Some((spec, nodes)) = best.1 else { return };
        let possible: Vec<&Profile> =
            agents.iter().copied().filter(|agent| self.lacks(&with(&spec, &[agent])).is_empty()).collect();
        let lacks = self.lacks(&with(&self.spec, &possible));
        self.leave(nodes, &lacks);
        self.spec = spec;
    }

    fn leave(&mut self, nodes: &str, lacks: &Lacks) {
        let why = format!(
            "{} does not gate {nodes}, so that {} can start in a new cluster.",
            self.name,
            some_of(lacks.keys())
        );
        self.left_out.push(self.allowing(why, lacks));
    }

    /// Whether it was added.
    fn add(&mut self, agent: &Profile, group: &Group<'_>) -> bool {
        let mut spec = self.spec.clone();
        spec.daemon_sets
            .push(entry(&agent.id.key, !self.cluster.pools.iter().any(|pool| agent.placement.targets(&pool.next))));
        let (lacks, stage) = (self.lacks(&spec), self.trial.clone().with_policy(&self.name, spec.clone()).stage());
        let will_revert = stage.rules.gate(&self.name).is_some_and(|gate| reverts(agent, gate));
        let opening = format!("{} {}, but", agent.id, agent.sign);
        let why = match lacks.first_key_value() {
            _ if spec.daemon_sets.len() > MAX_ENTRIES => {
                vec![Prose(format!("{opening} a policy takes {MAX_ENTRIES}. Use daemonSetSelectors."))]
            }
            Some(_) if let Some(own) = lacks.get(&agent.id) => {
                self.allowing(format!("{opening} does not tolerate {}.", joined(&own.taints)), &lacks)
            }
            Some((_, first)) => {
                let why = format!(
                    "{opening} needs {}, which {} would keep out.",
                    some_of(lacks.keys()),
                    joined(&first.taints)
                );
                self.allowing(why, &lacks)
            }
            None if will_revert && let Some(step) = self.cluster.around.to_keep_injecting([&agent.id.key]) => {
                vec![Prose(format!("{opening} the add-on manager will take its toleration off. To allow it, {step}."))]
            }
            None => {
                let failing = group.coverage(agent, self.cluster).failing;
                let held = (!failing.is_empty()).then(|| {
                    format!(
                        " It is not ready on {}, which will be held: {}.",
                        count(failing.len(), "node"),
                        some_of(failing.iter().map(|failure| failure.0))
                    )
                });
                self.reasons.push(Prose(format!("{} {}.{}", agent.id, agent.sign, held.unwrap_or_default())));
                self.spec = spec;
                return true;
            }
        };
        self.left_out.push(why);
        false
    }

    fn finish(&mut self, group: &Group<'_>, agents: &[&Profile]) {
        let Some(patience) = agents.iter().map(|agent| agent.patience()).max() else { return };
        if let Some(driver) = group.proven_driver(self.cluster) {
            self.spec.csi_drivers.push(driver.to_string());
            self.reasons.push(Prose(
                "A node plugin is Ready before the kubelet has registered it, so the driver is awaited too.".to_owned(),
            ));
        }
        if group.mode != Mode::Continuous {
            self.reasons
                .push(Prose("Only some pods need this, so a later failure does not close the node.".to_owned()));
        } else if patience > DEFAULT_RETAINT_AFTER {
            let patience = self.spec.retaint.after.insert(duration::format(patience));
            self.reasons
                .push(Prose(format!("Replacing one of its pods can take {patience}, so a failure must last as long.")));
        }
    }

    /// Whether a pool that the spec selects runs the agent.
    fn runs_under(&self, spec: &NodeTaintPolicySpec, agent: &Profile) -> bool {
        self.cluster.pools.iter().any(|pool| selects(spec, &pool.next.labels) && agent.placement.targets(&pool.next))
    }

    fn lacks(&self, spec: &NodeTaintPolicySpec) -> Lacks {
        let spec = NodeTaintPolicySpec { dry_run: false, ..spec.clone() };
        self.trial.clone().with_policy(&self.name, spec).lacks(&|policy| *policy == self.name)
    }

    /// The reason, and the commands that add the tolerations.
    fn allowing(&self, why: String, lacks: &Lacks) -> Vec<Comment> {
        let is_reset = |id: &&Id| self.cluster.around.workloads.get(id).is_some_and(|workload| workload.is_reset);
        if let Some((id, _)) = lacks.iter().find(|(id, lack)| is_reset(id) && lack.needed_by.is_some()) {
            return vec![Prose(format!(
                "{why} The add-on manager would take a toleration off {id}, so it needs a pool that is not gated."
            ))];
        }
        let first = match self.cluster.around.to_keep_injecting(lacks.keys().filter(is_reset).map(|id| &id.key)) {
            Some(step) => format!(" {step}, which keeps the toleration against the add-on manager, and run"),
            None => String::new(),
        };
        let controller = lacks.keys().find_map(|id| self.cluster.around.workloads.get(id)?.controller.as_ref());
        let why = match controller {
            Some(kind) => format!("{why} A {kind} may undo a patch, so set the toleration there too."),
            None => why,
        };
        let commands =
            self.cluster.tolerating(lacks).into_iter().map(|(Step::Run(text) | Step::Write(text))| Command(text));
        [Prose(format!("{why} To allow it{}{first}:", if first.is_empty() { "" } else { "," }))]
            .into_iter()
            .chain(commands)
            .collect()
    }
}

/// Ways to leave some nodes ungated for what the agents need, each with those nodes in words.
fn refuges() -> [(Expression, &'static str); 3] {
    let test = |key: &str, operator, values: &[&str]| Expression {
        key: key.to_owned(),
        operator,
        values: values.iter().map(|value| (*value).to_owned()).collect(),
    };
    [
        (test(CONTROL_PLANE, Operator::DoesNotExist, &[]), "the control plane"),
        (test("kubernetes.azure.com/mode", Operator::NotIn, &["system"]), "the system pools"),
        (test(KARPENTER, Operator::Exists, &[]), "the nodes that Karpenter does not launch"),
    ]
}

fn with(spec: &NodeTaintPolicySpec, agents: &[&Profile]) -> NodeTaintPolicySpec {
    NodeTaintPolicySpec {
        daemon_sets: agents.iter().take(MAX_ENTRIES).map(|agent| entry(&agent.id.key, true)).collect(),
        ..spec.clone()
    }
}

fn selects(spec: &NodeTaintPolicySpec, labels: &taintgate_base::selector::Labels) -> bool {
    taintgate_base::selector::Selector::try_from(&spec.node_selector).is_ok_and(|selector| selector.matches(labels))
}
