//! The node agents, in the groups that get a policy each, and how they stand on the present nodes.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::{
    NodeTaintPolicySpec,
    policy::{DaemonSetRef, Effect, Mode},
};
use taintgate_base::{Key, Text};
use taintgate_core::rules::policy::MAX_ENTRIES;

use crate::{
    check::Cluster,
    plan::coverage::{self, Coverage},
    workload::{Kind, Profile, Role, Workloads},
};

pub struct Group<'a> {
    /// Of its policy, and of its taint's key.
    pub name: String,
    pub mode: Mode,
    pub driver: Option<&'a Text>,
    pub agents: Vec<&'a Profile>,
}

/// The network comes first, since the others may need it. A driver has a group of its own, because a policy waits for
/// its drivers wherever any of its DaemonSets runs.
pub fn groups(workloads: &Workloads) -> Vec<Group<'_>> {
    let mut groups: BTreeMap<(u8, &str), Group<'_>> = BTreeMap::new();
    for agent in workloads.of_kind(Kind::DaemonSet) {
        let (rank, name, mode, driver) = match &agent.role {
            Some(Role::Network | Role::Services) => (0, "network", Mode::Continuous, None),
            Some(Role::Credentials) => (1, "credentials", Mode::Continuous, None),
            Some(Role::Mesh) => (2, "mesh", Mode::Continuous, None),
            Some(Role::Storage(Some(driver))) => (3, &**driver, Mode::Startup, Some(driver)),
            Some(Role::Storage(None)) => (4, "storage", Mode::Startup, None),
            Some(Role::Devices) => (5, "devices", Mode::Startup, None),
            Some(Role::Dns | Role::CloudController | Role::FeatureDiscovery | Role::ProblemDetector) | None => continue,
        };
        groups
            .entry((rank, name))
            .or_insert_with(|| Group { name: name.to_owned(), mode, driver, agents: Vec::new() })
            .agents
            .push(agent);
    }
    groups.into_values().collect()
}

pub fn entry(key: &Key, optional: bool) -> DaemonSetRef {
    DaemonSetRef { namespace: key.namespace.to_string(), name: key.name.to_string(), optional, everywhere: false }
}

impl Group<'_> {
    /// Dry runs that wait for all of its agents, whatever they tolerate. Their verdicts say where each is ready.
    pub fn probes(&self) -> Vec<(String, NodeTaintPolicySpec)> {
        let probe = |(at, agents): (usize, &[&Profile])| {
            let mut spec = NodeTaintPolicySpec { dry_run: true, ..NodeTaintPolicySpec::default() };
            (spec.taint.key, spec.taint.effect) = ("taintgate.dev/probe".to_owned(), Effect::PreferNoSchedule);
            spec.daemon_sets = agents.iter().map(|agent| entry(&agent.id.key, true)).collect();
            spec.csi_drivers.extend(self.driver.map(Text::to_string));
            (self.probe(at).to_string(), spec)
        };
        self.agents.chunks(MAX_ENTRIES).enumerate().map(probe).collect()
    }

    /// No stored policy can have such a name.
    fn probe(&self, at: usize) -> Text {
        format!("probe {at} of {}", self.name).into()
    }

    pub fn coverage<'c>(&self, agent: &Profile, cluster: &'c Cluster<'_>) -> Coverage<'c> {
        let at = self.agents.iter().position(|other| other.id == agent.id).unwrap_or_default() / MAX_ENTRIES;
        coverage::of(cluster, &self.probe(at), &agent.id.to_string().into())
    }

    /// Its driver, if the CSINodes bear out the name: on some node, and on each where an agent is ready.
    pub fn proven_driver(&self, cluster: &Cluster<'_>) -> Option<&Text> {
        let driver = self.driver?;
        let registered = coverage::of(cluster, &self.probe(0), &format!("CSI driver {driver}").into());
        let lacking: BTreeSet<&Text> = registered.failing.iter().map(|(node, _)| *node).collect();
        let mut ready = self.agents.iter().flat_map(|agent| self.coverage(agent, cluster).met);
        (!registered.met.is_empty() && !ready.any(|node| lacking.contains(node))).then_some(driver)
    }
}
