//! One policy, built up agent by agent. Each is tried in the rehearsal, and kept only if nothing then lacks a toleration.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use taintgate_api::{
    NodeTaintPolicySpec, duration,
    policy::Mode,
    selector::{Expression, Operator},
};
use taintgate_base::{Text, taint::Taint};
use taintgate_core::rules::{Gate, policy::MAX_ENTRIES};

use super::{
    agents::{Group, entry},
    segments::{Segment, refuges, test},
};
use crate::{
    check::{Cluster, fix::Step, tolerations::reverts},
    kept_out::joined,
    output::{count, some_of},
    policy_file::Comment::{self, Command, Prose},
    rehearsal::{Lacks, Trial, pools::KARPENTER},
    workload::{Id, Profile},
};

/// A bad release of an agent closes no more of the running nodes.
const RETAINT_MAX: &str = "20%";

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
    pub fn of(group: &Group<'_>, segment: &Segment, cluster: &'a Cluster<'a>, trial: &'a Trial<'a>) -> Self {
        let stored = |name: &Text| cluster.engine.index().policy(name);
        let extensible = |name: &Text| {
            let spec = stored(name).filter(|policy| !policy.mirrored)?.spec.clone().ok()?;
            spec.daemon_sets
                .iter()
                .any(|listed| group.agents.iter().any(|agent| *listed == entry(&agent.id.key, listed.optional)))
                .then_some(spec)
        };
        let names = ["", "-agents"].map(|end| Text::from(format!("{}{}{end}", group.name, segment.suffix)));
        let name =
            names.iter().find(|name| stored(name).is_none() || extensible(name).is_some()).unwrap_or(&names[1]).clone();
        let (present, reasons, left_out) = (extensible(&name), Vec::new(), Vec::new());
        let mut draft = Self {
            spec: present.clone().unwrap_or_else(|| blank(group, segment)),
            name,
            reasons,
            left_out,
            cluster,
            trial,
        };
        let agents: Vec<&Profile> =
            group.agents.iter().copied().filter(|agent| draft.is_candidate(agent, group)).collect();
        match present {
            Some(_) => draft.review(group, segment),
            None => {
                draft.avoid_surplus();
                draft.leave_a_refuge(&agents);
            }
        }
        let added: Vec<&Profile> = agents.into_iter().filter(|agent| draft.add(agent, group)).collect();
        if present.is_none() {
            draft.finish(group, &added);
        }
        draft
    }

    /// For a policy that exists: lets it gate the nodes that it had to leave to what its agents need, if it now can.
    fn review(&mut self, group: &Group<'_>, segment: &Segment) {
        self.reasons.push(Prose("This policy exists. It is shown as it is, with any new agent added.".to_owned()));
        if !self.spec.taint.key.starts_with(segment.prefix) {
            self.reasons.push(Prose("It keeps its key. If an autoscaler needs another, `plan` says how.".to_owned()));
        }
        let tests = &self.spec.node_selector.match_expressions;
        let is_left = |(test, _): &(Expression, _)| tests.contains(test) && segment.selector.as_ref() != Some(test);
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

    /// Leaves out the NodePools for which Karpenter would not know the key.
    fn avoid_surplus(&mut self) {
        let Ok(taint) = self.spec.taint.key.parse::<Taint>() else { return };
        let is_misled = |name: &Text| {
            let pool = self.cluster.pools.iter().find(|pool| pool.node_pool() == Some(name));
            pool.is_some_and(|pool| selects(&self.spec, &pool.next.labels) && self.cluster.misleads(pool, &taint))
        };
        let misled: Vec<_> = self.cluster.around.readable_pools().filter(|pool| is_misled(&pool.name)).collect();
        if !misled.is_empty() {
            let names: Vec<&str> = misled.iter().map(|pool| &*pool.name).collect();
            let why = format!(
                "{} does not gate the NodePools {}, for which Karpenter would launch surplus nodes. Upgrade it, or list the key, which replaces those nodes:",
                self.name,
                some_of(&names)
            );
            self.left_out.push(
                [Prose(why)]
                    .into_iter()
                    .chain(misled.iter().map(|autoscaler| Command(autoscaler.listing(&[&taint]))))
                    .collect(),
            );
            self.spec.node_selector.match_expressions.push(test(KARPENTER, Operator::NotIn, &names));
        }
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
            None if will_revert && let Some(step) = self.cluster.around.to_inject([&agent.id.key]) => {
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
                let kept = will_revert
                    .then_some(" The webhook keeps its toleration, which the add-on manager would take off.");
                self.reasons.push(Prose(format!(
                    "{} {}.{}{}",
                    agent.id,
                    agent.sign,
                    held.unwrap_or_default(),
                    kept.unwrap_or_default()
                )));
                self.spec = NodeTaintPolicySpec { inject_tolerations: spec.inject_tolerations || will_revert, ..spec };
                return true;
            }
        };
        self.left_out.push(why);
        false
    }

    fn finish(&mut self, group: &Group<'_>, agents: &[&Profile]) {
        let Some(patience) = agents.iter().map(|agent| agent.patience()).max().map(duration::format) else { return };
        if let Some(driver) = group.proven_driver(self.cluster) {
            self.spec.csi_drivers.push(driver.to_string());
            self.reasons.push(Prose(
                "A node plugin is Ready before the kubelet has registered it, so the driver is awaited too.".to_owned(),
            ));
        }
        self.reasons.push(Prose(match group.mode {
            Mode::Continuous => format!(
                "Any new pod needs this, so a node is tainted again if it fails for {patience}, which outlasts a rollout. A bad release closes {RETAINT_MAX} of the nodes at most."
            ),
            Mode::Startup | Mode::Always => "Only some pods need this, so a later failure does not close the node.".to_owned(),
        }));
        if group.mode == Mode::Continuous {
            self.spec.retaint.after = Some(patience);
            self.spec.retaint.max = Some(IntOrString::String(RETAINT_MAX.to_owned()));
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
        let first = match self.cluster.around.to_inject(lacks.keys().filter(is_reset).map(|id| &id.key)) {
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

fn blank(group: &Group<'_>, segment: &Segment) -> NodeTaintPolicySpec {
    let mut spec = NodeTaintPolicySpec { mode: group.mode, ..NodeTaintPolicySpec::default() };
    spec.taint.key = format!("{}{}", segment.prefix, group.name);
    spec.retaint.key = segment
        .again
        .filter(|_| group.mode == Mode::Continuous)
        .map(|prefix| format!("{prefix}{}", group.name))
        .unwrap_or_default();
    spec.node_selector.match_expressions.extend(segment.selector.clone());
    spec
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
