//! Which workloads must run before a requirement can hold.
//!
//! Kubernetes does not record that, so it is told from roles, from the Services that a DaemonSet is given, and from names.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::policy::{ConditionRef, IfAbsent};
use taintgate_base::Key;
use taintgate_core::{facts::index::Index, rules::need::Need};

use super::{Id, Kind, Profile, Role, role::only_observes};

/// Words in a name that tie it to no other.
const COMMON: [&str; 24] = [
    "agent",
    "aws",
    "azure",
    "com",
    "condition",
    "controller",
    "csi",
    "daemonset",
    "driver",
    "false",
    "gke",
    "k8s",
    "kube",
    "kubernetes",
    "manager",
    "node",
    "operator",
    "plugin",
    "pod",
    "ready",
    "resource",
    "system",
    "true",
    "with",
];

/// Whether the name shares a telling word with a text, such as a requirement's label.
pub fn is_named_like(key: &Key, text: &str) -> bool {
    let words = |text: &str| -> BTreeSet<String> {
        let all = text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
        all.filter(|word| word.len() > 2 && !COMMON.contains(&word.as_str())).collect()
    };
    !words(&key.name).is_disjoint(&words(text))
}

#[derive(Default)]
pub struct Workloads {
    profiles: BTreeMap<Id, Profile>,
    /// What each DaemonSet needs directly.
    needs: BTreeMap<Id, Vec<Id>>,
}

impl Workloads {
    /// Of two with one name, the later counts.
    pub fn new(profiles: impl IntoIterator<Item = Profile>) -> Self {
        let profiles: BTreeMap<Id, Profile> =
            profiles.into_iter().map(|profile| (profile.id.clone(), profile)).collect();
        let needs_of = |agent: &Profile| {
            profiles.values().filter(|other| needs(agent, other)).map(|other| other.id.clone()).collect()
        };
        let agents = profiles.values().filter(|profile| profile.id.kind == Kind::DaemonSet);
        Self { needs: agents.map(|agent| (agent.id.clone(), needs_of(agent))).collect(), profiles }
    }

    pub fn get(&self, id: &Id) -> Option<&Profile> {
        self.profiles.get(id)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Profile> {
        self.profiles
            .range(Id { kind, key: Key::default() }..)
            .map(|(_, profile)| profile)
            .take_while(move |profile| profile.id.kind == kind)
    }

    /// All that it takes to meet the need on a node, of the DaemonSets that run there.
    pub fn behind(&self, need: &Need, index: &Index, runs: impl Fn(&Key) -> bool) -> BTreeSet<Id> {
        let known = need.providers(index).into_iter().map(|provider| Id::daemon_set(&provider.key));
        let guessed = self
            .of_kind(Kind::DaemonSet)
            .filter(|agent| !agent.is_unneeded && brings(agent, need))
            .map(|agent| agent.id.clone());
        let (mut found, mut next) = (BTreeSet::new(), known.chain(guessed).collect::<Vec<_>>());
        while let Some(id) = next.pop() {
            if (id.kind == Kind::Deployment || runs(&id.key)) && found.insert(id.clone()) {
                next.extend(self.needs.get(&id).into_iter().flatten().cloned());
            }
        }
        found
    }
}

/// Whether the DaemonSet seems to be what meets a need that names none.
fn brings(agent: &Profile, need: &Need) -> bool {
    let reports = |test: &ConditionRef| match test.kind.as_str() {
        _ if test.if_absent == IfAbsent::Pass => false,
        "Ready" | "NetworkUnavailable" => agent.role == Some(Role::Network),
        "MemoryPressure" | "DiskPressure" | "PIDPressure" => false,
        kind => {
            agent.settings.iter().any(|setting| setting.split([' ', '=', ',']).any(|word| word == kind))
                || (agent.role == Some(Role::ProblemDetector) && !kind.contains('/'))
        }
    };
    match need {
        Need::CsiDriver(driver) => agent.role == Some(Role::Storage(Some(driver.clone()))),
        Need::Resource(resource) => agent.role == Some(Role::Devices) && is_named_like(&agent.id.key, resource),
        Need::Conditions(tests) => tests.iter().any(reports),
        Need::SomeDaemonSet(_) => agent.role == Some(Role::FeatureDiscovery),
        Need::DaemonSet { .. } | Need::Pods { .. } => false,
    }
}

fn needs(agent: &Profile, other: &Profile) -> bool {
    let (own, key) = (&agent.id.key, &other.id.key);
    let is_its_operator = || {
        agent.role.is_some()
            && key.namespace == own.namespace
            && ["operator", "typha"].iter().any(|word| key.name.contains(word))
            && is_named_like(key, &own.to_string())
    };
    let selects_features = || {
        let terms = agent.placement.affinity.iter().flatten().map(|term| &term.match_expressions);
        let mut tests = terms.chain([&agent.placement.selector]).flat_map(|selector| &selector.0);
        tests.any(|test| {
            ["feature.node.kubernetes.io/", "nvidia.com/"].iter().any(|prefix| test.key.starts_with(prefix))
        })
    };
    match (&other.role, other.id.kind) {
        _ if other.id == agent.id || other.is_unneeded => false,
        (Some(Role::CloudController), _) => true,
        (Some(Role::Services), _) => key.name.contains("kube-proxy"),
        (Some(Role::Network), _) => !agent.placement.host_network && other.placement.host_network,
        (Some(Role::Dns), _) => !agent.services.is_empty(),
        (Some(Role::FeatureDiscovery), _) => selects_features() && !key.name.ends_with("-gc"),
        (Some(Role::Mesh), _) => agent.role == Some(Role::Mesh) && key.namespace == own.namespace,
        (_, Kind::Deployment) => agent.services.contains(key) || is_its_operator(),
        // A device plugin waits for the driver, the toolkit and the validator that come with it.
        (_, Kind::DaemonSet) => {
            agent.role == Some(Role::Devices)
                && key.namespace == own.namespace
                && is_named_like(key, &own.name.replace("device", ""))
                && !only_observes(&key.name)
        }
    }
}
