//! The policies, built up agent by agent. Each step is tried in the rehearsal before it is kept.

use taintgate_api::{
    NodeTaintPolicySpec as Spec, duration,
    policy::{DaemonSetRef, Mode, TimeoutAction},
    selector::{Expression, LabelSelector, Operator},
};
use taintgate_base::{Key, Text, selector::Selector};
use taintgate_core::{
    decide::is_young,
    facts::index::Index,
    rules::{
        Gate,
        policy::{DEFAULT_RETAINT_AFTER, MAX_ENTRIES},
    },
};

use super::{
    Init, LeftOut, Note, Proposal, Refuge,
    agents::{Agent, Group, Purpose},
    devices,
};
use crate::{
    analyse::{
        Snapshot, Workloads,
        check::tolerations::reverts,
        rehearsal::{
            self, Lacks, Trial,
            pools::{CONTROL_PLANE, KARPENTER},
        },
    },
    workload::{Manager, Role},
};

/// What an agent with no probe is given to start working.
const UNPROBED_START: &str = "10s";
/// How long a node waits for what only speeds it up.
const WORTH_WAITING: &str = "2m";

pub struct Drafter<'a> {
    snapshot: &'a Snapshot<'a>,
    slices: &'a Index,
    /// With the policies so far, and as if the present ones lacked no toleration.
    trial: Trial<'a>,
    /// The first draft, if this is the second, which goes on from there and may take tolerations as added.
    first: Option<&'a [Proposal]>,
    patched: Lacks,
    init: Init,
}

impl<'a> Drafter<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, slices: &'a Index, first: Option<&'a [Proposal]>) -> Self {
        let present = snapshot.trial().ageless();
        let lacks = present.lacks(&|policy| snapshot.rules.gate(policy).is_some_and(|gate| !gate.policy.dry_run));
        let trial = first
            .into_iter()
            .flatten()
            .fold(present.tolerating(&lacks), |trial, policy| trial.with_policy(&policy.name, policy.spec.clone()));
        Self { snapshot, slices, trial, first, patched: Lacks::new(), init: Init::default() }
    }

    pub fn draft(mut self, groups: &[Group<'_>]) -> (Init, Lacks) {
        groups.iter().for_each(|group| self.group(group));
        (self.init, self.patched)
    }

    fn group(&mut self, group: &Group<'_>) {
        let (name, present) = self.name(group);
        let is_new = present.is_none();
        let mut spec =
            present.unwrap_or_else(|| Spec { node_selector: selecting(group.test.clone()), ..Spec::default() });
        let mut agents: Vec<&Agent<'_>> =
            group.agents.iter().filter(|agent| self.is_candidate(agent, &name, &spec, group)).collect();
        // One that runs nowhere joins only a policy that gates something.
        agents.sort_by_key(|agent| !agent.runs);
        spec = if is_new {
            self.with_refuge(&name, spec, &agents, group)
        } else {
            self.without_refuge(&name, spec, group)
        };
        for agent in agents {
            let (id, wider) = (agent.profile.id.clone(), with(&spec, agent, group, is_new));
            match self.try_out(&name, &wider, agent) {
                Ok(lacks) if agent.runs || (lacks.is_empty() && !spec.daemon_sets.is_empty()) => {
                    self.patch(lacks);
                    spec = wider;
                }
                Err(why) if agent.runs => self.init.left_out.push((id, why)),
                _ => self.init.idle.push(id),
            }
        }
        let listed: Vec<&Agent<'_>> = group.agents.iter().filter(|agent| lists(&spec, agent)).collect();
        if group.purpose == Purpose::Devices && is_new && !listed.is_empty() {
            let mut counting = spec.clone();
            devices::require(&mut counting, &listed, self.snapshot, self.slices);
            // What brings the devices may be an agent that had to be left out.
            if let Ok(lacks) = self.try_out(&name, &counting, listed[0]) {
                self.patch(lacks);
                spec = counting;
            }
        }
        if !spec.daemon_sets.is_empty() {
            self.trial = self.trial.clone().with_policy(&name, spec.clone());
            self.init.policies.push(Proposal {
                name,
                notes: notes(&spec, group, &self.snapshot.around.workloads),
                spec,
            });
        }
    }

    /// A name that is free, or else that of a policy that awaits one of the agents, with its spec.
    fn name(&self, group: &Group<'_>) -> (Text, Option<Spec>) {
        let names = (0..).map(|at| Text::from(format!("{}{}", group.name, "-agents".repeat(at))));
        let usable = |name: Text| {
            if let Some(drafted) = self.first.into_iter().flatten().find(|policy| policy.name == name) {
                return Some((name, Some(drafted.spec.clone())));
            }
            let Some(stored) = self.snapshot.engine.index().policy(&name) else { return Some((name, None)) };
            let spec = stored
                .spec
                .as_ref()
                .ok()
                .filter(|spec| !stored.mirrored && group.agents.iter().any(|agent| lists(spec, agent)))?;
            Some((name, Some(spec.clone())))
        };
        names.filter_map(usable).next().unwrap_or_default()
    }

    /// Whether it is to be tried. If not, and the spec does not have it, this records why.
    fn is_candidate(&mut self, agent: &Agent<'_>, name: &Text, spec: &Spec, group: &Group<'_>) -> bool {
        let (id, failing) = (agent.profile.id.clone(), &agent.coverage.failing);
        let awaits = |gate: &&Gate| !gate.policy.dry_run && gate.daemon_sets().any(|need| need.key == id.key);
        let other = self.snapshot.rules.gates.iter().find(awaits).map(|gate| &gate.name);
        // A new policy can spare running nodes by its mode, and holds a young one in any mode.
        let can_spare = spec.daemon_sets.is_empty() || spec.mode == Mode::Startup;
        let has_young = failing.iter().any(|node| is_young(node, self.snapshot.now));
        let tainted = failing.iter().filter(|node| is_young(node, self.snapshot.now) || !(can_spare || has_young));
        let tainted: Vec<Text> = tainted.map(|node| node.name.clone()).collect();
        match (&agent.coverage.never_met, &agent.late_label) {
            _ if lists(spec, agent) || other == Some(name) => {}
            _ if let Some(other) = other => self.init.awaited.push((id, other.clone())),
            (_, Some(_)) if !agent.runs => self.init.idle.push(id),
            (_, Some(label)) if group.test.is_none() => {
                self.init.left_out.push((id, LeftOut::LateLabel(label.clone())))
            }
            // Its tolerations can be added while some nodes fail.
            _ if self.first.is_some() && agent.coverage.never_met.is_none() => return true,
            (Some(never), _) => self.init.left_out.push((id, LeftOut::NeverMet(never.clone()))),
            _ if !tainted.is_empty() => self.init.left_out.push((id, LeftOut::Unready(tainted))),
            _ => return true,
        }
        false
    }

    /// The tolerations that it takes, if they may be added.
    fn try_out(&self, name: &Text, spec: &Spec, agent: &Agent<'_>) -> Result<Lacks, LeftOut> {
        if spec.daemon_sets.len() > MAX_ENTRIES {
            return Err(LeftOut::PolicyIsFull);
        }
        let trial = self.trial.clone().with_policy(name, Spec { dry_run: false, ..spec.clone() });
        let is_dry =
            |policy: &Text| policy != name && self.snapshot.rules.gate(policy).is_some_and(|gate| gate.policy.dry_run);
        let lacks = trial.lacks(&|policy| !is_dry(policy));
        // The webhook keeps up only the tolerations of what is awaited.
        let add_on = lacks
            .iter()
            .find(|(id, lack)| lack.needed_by.is_some() && self.snapshot.around.manager(id) == Some(&Manager::AddOns));
        let reverting = || reverts(self.snapshot, agent.profile, trial.stage().rules.gate(name)?);
        match add_on {
            Some((id, _)) => Err(LeftOut::NeedsAnAddOn(id.clone())),
            None if !lacks.is_empty() && self.first.is_none() => Err(LeftOut::Lacks(lacks)),
            None => reverting().map_or(Ok(lacks), |injection| Err(LeftOut::Reverts(injection))),
        }
    }

    fn patch(&mut self, lacks: Lacks) {
        self.trial = self.trial.clone().tolerating(&lacks);
        rehearsal::merge(&mut self.patched, lacks);
    }

    /// Leaves some nodes ungated, if more agents can be awaited when what they need can start there.
    fn with_refuge(&self, name: &Text, spec: Spec, agents: &[&Agent<'_>], group: &Group<'_>) -> Spec {
        let gained = |spec: &Spec| {
            let selector = Selector::try_from(&spec.node_selector).unwrap_or_default();
            let is_gated = |agent: &Agent<'_>| {
                self.snapshot
                    .pools()
                    .iter()
                    .any(|pool| selector.matches(&pool.next.labels) && agent.profile.placement.targets(&pool.next))
            };
            agents
                .iter()
                .filter(|agent| is_gated(agent) && self.try_out(name, &with(spec, agent, group, true), agent).is_ok())
                .count()
        };
        let mut best = (gained(&spec), spec.clone());
        for refuge in Refuge::ALL {
            let mut narrower = spec.clone();
            narrower.node_selector.match_expressions.push(refuge.test());
            if best.0 < agents.iter().filter(|agent| agent.runs).count() && gained(&narrower) > best.0 {
                best = (gained(&narrower), narrower);
            }
        }
        best.1
    }

    /// Lets a policy gate the nodes that it had to leave to what its agents need, if it now can.
    fn without_refuge(&mut self, name: &Text, spec: Spec, group: &Group<'_>) -> Spec {
        let mut wider = spec.clone();
        wider.node_selector.match_expressions.retain(|test| Refuge::ALL.iter().all(|refuge| refuge.test() != *test));
        let mut listed = group.agents.iter().filter(|agent| lists(&spec, agent));
        let is_healthy = listed.clone().all(|agent| agent.coverage.failing.is_empty());
        match listed.next().filter(|_| wider != spec && is_healthy).map(|agent| self.try_out(name, &wider, agent)) {
            Some(Ok(lacks)) => {
                self.patch(lacks);
                wider
            }
            _ => spec,
        }
    }
}

fn lists(spec: &Spec, agent: &Agent<'_>) -> bool {
    spec.daemon_sets.iter().any(|entry| Key::new(&entry.namespace, &entry.name) == agent.profile.id.key)
}

pub(super) fn selecting(tests: impl IntoIterator<Item = Expression>) -> LabelSelector {
    LabelSelector { match_expressions: tests.into_iter().collect(), ..LabelSelector::default() }
}

/// Whether its pod is Ready before it works, and nothing else makes up for that. Without kube-proxy's rules a pod
/// only retries, and no pod gets a device before its plugin offers it.
fn is_ready_too_soon(agent: &Agent<'_>, group: &Group<'_>) -> bool {
    agent.runs
        && !agent.profile.has_probe
        && !group.has_driver
        && !matches!(agent.profile.role(), Some(Role::Proxy | Role::Devices))
}

/// The spec with the agent. Only a new policy gets the settings that suit it.
fn with(spec: &Spec, agent: &Agent<'_>, group: &Group<'_>, is_new: bool) -> Spec {
    let (mut spec, Key { namespace, name }) = (spec.clone(), &agent.profile.id.key);
    let everywhere = group.test.as_ref().is_some_and(|test| spec.node_selector.match_expressions.contains(test));
    spec.daemon_sets.push(DaemonSetRef {
        namespace: namespace.to_string(),
        name: name.to_string(),
        optional: !agent.runs,
        everywhere,
    });
    if !is_new {
        return spec;
    }
    if !group.purpose.serves_all_pods() || !agent.coverage.failing.is_empty() {
        spec.mode = Mode::Startup;
    }
    let patience = group.agents.iter().filter(|agent| lists(&spec, agent)).map(|agent| agent.profile.patience()).max();
    spec.retaint.after = patience
        .filter(|patience| *patience > DEFAULT_RETAINT_AFTER && spec.mode != Mode::Startup)
        .map(duration::format);
    if is_ready_too_soon(agent, group) {
        spec.release_delay = Some(UNPROBED_START.to_owned());
    }
    match &group.purpose {
        Purpose::Driver(driver) if group.has_driver => spec.csi_drivers = vec![driver.to_string()],
        Purpose::Registry => {
            (spec.timeout.after, spec.timeout.action) = (Some(WORTH_WAITING.to_owned()), TimeoutAction::Release)
        }
        _ => {}
    }
    spec
}

fn notes(spec: &Spec, group: &Group<'_>, workloads: &Workloads) -> Vec<Note> {
    let listed = || group.agents.iter().filter(|agent| lists(spec, agent));
    let mut notes: Vec<Note> = listed()
        .map(|agent| Note::Agent(agent.profile.id.clone(), agent.profile.role.clone().map(|(_, sign)| sign)))
        .collect();
    notes.extend(
        Refuge::ALL.into_iter().filter(|refuge| spec.node_selector.match_expressions.contains(&refuge.test())).map(
            |refuge| {
                let needed =
                    workloads.with_their_needs(listed().map(|agent| agent.profile.id.clone()).collect(), |_| true);
                Note::Refuge(refuge, needed.into_iter().filter(|id| !id.is_daemon_set()).collect())
            },
        ),
    );
    notes.extend(
        listed()
            .find_map(|agent| agent.late_label.clone())
            .filter(|_| spec.daemon_sets.iter().any(|entry| entry.everywhere))
            .map(Note::LateLabel),
    );
    notes.extend(match &group.purpose {
        _ if !spec.csi_drivers.is_empty() => Some(Note::AwaitsDriver),
        Purpose::Devices => {
            Some(spec.devices.first().map_or(Note::DevicesNotCounted, |entry| Note::CountsDevices(entry.at_least)))
        }
        Purpose::Driver(driver) => Some(Note::DriverNotAwaited(Some(driver.clone()))),
        _ => listed().any(|agent| agent.profile.role() == Some(&Role::Storage)).then_some(Note::DriverNotAwaited(None)),
    });
    notes.extend(
        (spec.release_delay.is_some() && listed().any(|agent| is_ready_too_soon(agent, group)))
            .then_some(Note::NoProbe),
    );
    notes.extend(match spec.mode {
        Mode::Startup if spec.timeout.action == TimeoutAction::Release && group.purpose == Purpose::Registry => {
            Some(Note::Optimisation)
        }
        Mode::Startup if group.purpose.serves_all_pods() => Some(Note::SparesRunningNodes),
        Mode::Startup => Some(Note::OnlySomePods),
        _ => spec.retaint.after.as_ref().map(|_| Note::Patience),
    });
    notes
}

impl Refuge {
    const ALL: [Self; 3] = [Self::ControlPlane, Self::SystemPools, Self::NotKarpenters];

    /// It passes on the other nodes.
    fn test(self) -> Expression {
        let (key, operator, values) = match self {
            Self::ControlPlane => (CONTROL_PLANE, Operator::DoesNotExist, Vec::new()),
            Self::SystemPools => ("kubernetes.azure.com/mode", Operator::NotIn, vec!["system".to_owned()]),
            Self::NotKarpenters => (KARPENTER, Operator::Exists, Vec::new()),
        };
        Expression { key: key.to_owned(), operator, values }
    }
}
