//! The node agents, in the groups that get a policy each, and how they stand on the present nodes.

use std::collections::BTreeSet;

use taintgate_api::selector::Expression;
use taintgate_base::{Key, Text, selector::Selector};
use taintgate_core::{
    decide::Obstacles,
    facts::{Node, index::Feed, placement::Placement, pod::PodState},
    rules::need::Reason,
};

use super::Agents;
use crate::{
    analyse::{Snapshot, Workloads, coverage::Coverage, needs::selectors},
    workload::{Profile, Role},
};

/// What a policy is for. The network comes first, since the others may need it. A driver has a policy of its own,
/// because a policy waits for its drivers wherever any of its DaemonSets runs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Network,
    Credentials,
    Mesh,
    Driver(Text),
    Storage,
    Devices,
    Registry,
}

pub struct Group<'a> {
    /// Of its policy, and of its taint's key.
    pub name: String,
    pub purpose: Purpose,
    /// What picks out its nodes as they join, if its agents' own selectors do not.
    pub test: Option<Expression>,
    pub agents: Vec<Agent<'a>>,
    /// Whether the CSINodes bear out that its agents register its driver.
    pub has_driver: bool,
}

pub struct Agent<'a> {
    pub profile: &'a Profile,
    /// Whether any pool runs it.
    pub runs: bool,
    /// One that it selects nodes by, and that they do not join with.
    pub late_label: Option<Text>,
    pub coverage: Coverage<'a>,
}

impl Purpose {
    fn of(agent: &Profile, workloads: &Workloads, drivers: &BTreeSet<Text>) -> Option<Self> {
        let is_storage = |plugin: &&Profile| plugin.role() == Some(&Role::Storage);
        let serves_a_plugin =
            || workloads.daemon_sets().filter(is_storage).any(|plugin| workloads.needs_directly(&plugin.id, &agent.id));
        Some(match agent.role() {
            Some(Role::Network | Role::Proxy | Role::DnsCache) => Self::Network,
            Some(Role::Credentials) => Self::Credentials,
            Some(Role::Mesh) => Self::Mesh,
            Some(Role::Storage) => workloads.driver_of(agent, drivers).cloned().map_or(Self::Storage, Self::Driver),
            Some(Role::Devices) => Self::Devices,
            Some(Role::Registry) => Self::Registry,
            None if !agent.paths.is_empty() && serves_a_plugin() => Self::Storage,
            _ => return None,
        })
    }

    fn name(&self) -> String {
        match self {
            Self::Network => "network",
            Self::Credentials => "credentials",
            Self::Mesh => "mesh",
            Self::Driver(driver) => driver,
            Self::Storage => "storage",
            Self::Devices => "devices",
            Self::Registry => "registry",
        }
        .to_lowercase()
    }

    /// Whether a node is of no use to any pod once such an agent fails.
    pub fn serves_all_pods(&self) -> bool {
        *self <= Self::Mesh
    }
}

/// Those whose pods tell how the agents stand.
pub fn namespaces(workloads: &Workloads) -> BTreeSet<Text> {
    let agents = workloads.daemon_sets().filter(|agent| Purpose::of(agent, workloads, &BTreeSet::new()).is_some());
    agents.map(|agent| agent.id.key.namespace.clone()).collect()
}

pub fn groups<'a>(snapshot: &Snapshot<'a>, seen: &Agents) -> Vec<Group<'a>> {
    let (workloads, index) = (&snapshot.around.workloads, snapshot.engine.index());
    let registered =
        snapshot.decisions.iter().filter_map(|(node, _)| seen.index.csi_node(&node.name)).flat_map(|csi| &csi.drivers);
    let drivers: BTreeSet<Text> = registered.chain(&seen.drivers).cloned().collect();
    let mut groups: Vec<Group<'a>> = Vec::new();
    for profile in workloads.daemon_sets() {
        let Some((purpose, stored)) = Purpose::of(profile, workloads, &drivers).zip(index.daemon_set(&profile.id.key))
        else {
            continue;
        };
        let placement = index.effective_placement(stored);
        let runs = snapshot.pools().iter().any(|pool| runs_on(snapshot, &placement, &pool.next));
        let late_label = match runs {
            true => snapshot.pools().iter().find_map(|pool| snapshot.late_label(profile, pool)),
            false => selectors(profile)
                .flat_map(|selector| &selector.0)
                .map(|test| test.key.clone())
                .find(|key| snapshot.is_late(key)),
        };
        let test = late_label.as_ref().and_then(|_| snapshot.test_for_nodes_of(profile));
        let selector = test.as_ref().and_then(|test| Selector::try_from(&super::draft::selecting([test.clone()])).ok());
        let is_awaited = |node: &Node| match &selector {
            Some(selector) => node.runs_daemon_sets() && selector.matches(&node.labels),
            None => runs_on(snapshot, &placement, node),
        };
        let outcome = |node: &Node| readiness(seen, &profile.id.key, node).filter(|_| is_awaited(node));
        let agent = Agent {
            profile,
            runs,
            late_label,
            coverage: Coverage::of(snapshot, profile.id.to_string().into(), outcome),
        };
        let registers = |driver: &Text| {
            let outcome = |node: &Node| {
                let is_listed = seen.index.csi_node(&node.name).is_some_and(|csi| csi.drivers.contains(driver));
                // Where the agent itself fails, that is what counts.
                outcome(node)?
                    .ok()
                    .map(|()| is_listed.then_some(()).ok_or_else(|| Reason::CsiDriverMissing(driver.clone())))
            };
            Coverage::of(snapshot, driver.clone(), outcome).failing.is_empty()
        };
        let has_driver =
            matches!(&purpose, Purpose::Driver(driver) if seen.index.is_current(&Feed::CsiNodes) && registers(driver));
        match groups.iter_mut().find(|group| group.purpose == purpose && group.test == test) {
            Some(group) => {
                group.agents.push(agent);
                group.has_driver &= has_driver;
            }
            None => groups.push(Group { name: purpose.name(), purpose, test, agents: vec![agent], has_driver }),
        }
    }
    groups.sort_by_key(|group| {
        (group.purpose.clone(), !group.agents.iter().any(|agent| agent.runs), group.test.is_some())
    });
    for at in 0..groups.len() {
        let earlier = groups[..at].iter().filter(|other| other.purpose == groups[at].purpose).count();
        if earlier > 0 {
            groups[at].name += &format!("-{}", earlier + 1);
        }
    }
    groups
}

fn runs_on(snapshot: &Snapshot<'_>, placement: &Placement, node: &Node) -> bool {
    node.runs_daemon_sets()
        && placement.targets(node)
        && Obstacles::of(snapshot.rules, node).against(placement).is_none()
}

/// Nothing is known of a node that has stopped reporting.
fn readiness(seen: &Agents, daemon_set: &Key, node: &Node) -> Option<Result<(), Reason>> {
    let feed = Some(Feed::daemon_set_pods(&daemon_set.namespace))
        .filter(|feed| seen.index.is_current(feed) && !node.is_unreachable())?;
    let mut reason = Reason::DaemonSetPodMissing { daemon_set: daemon_set.clone(), behind: None };
    for pod in seen.index.pods(&feed, &node.name).filter(|pod| pod.daemon_set.as_ref() == Some(&daemon_set.name)) {
        match &pod.state {
            PodState::Ready { .. } | PodState::Succeeded(_) => return Some(Ok(())),
            PodState::MarkedNotReady => return None,
            PodState::NotReady(trouble) => {
                reason =
                    Reason::PodNotReady { pod: Key::new(&daemon_set.namespace, &pod.name), trouble: trouble.clone() }
            }
        }
    }
    Some(Err(reason))
}
