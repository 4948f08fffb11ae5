//! The one guess at which workloads must run before a requirement can be met.
//!
//! Kubernetes does not record that. An extra toleration on an infrastructure pod costs little, and a missed one stops
//! a cluster, so each rule errs toward "needed".

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::policy::{ConditionRef, IfAbsent};
use taintgate_base::{Key, Text, selector::Selector};
use taintgate_core::{
    facts::{index::Index, placement::Placement},
    rules::need::Need,
};

use super::rehearsal::pools::is_providers;
use crate::workload::{Id, Kind, Profile, Role, Service, only_observes};

/// Namespaces whose workloads have nothing to do with each other.
const SHARED: [&str; 2] = ["kube-system", "default"];
/// Words in a name that tie it to no other.
const COMMON: &str = "agent aks aws azure cni com controller csi daemon daemonset device dns driver eks gke k8s kube \
                      kubelet kubernetes lib local manager node operator plugin plugins pod proxy run system var";

fn telling_words(text: &str) -> impl Iterator<Item = &str> {
    let is_telling = |word: &&str| word.len() > 2 && !COMMON.split(' ').any(|common| common == *word);
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_telling)
}

pub fn shared_words(one: &str, other: &str) -> usize {
    telling_words(one).filter(|word| telling_words(other).any(|other| other == *word)).count()
}

#[derive(Default)]
pub struct Workloads {
    profiles: BTreeMap<Id, Profile>,
    /// What each DaemonSet needs directly, and what those need.
    needs: BTreeMap<Id, BTreeSet<Id>>,
    /// Those that another calls through a Service, and that may therefore run on any node.
    called: BTreeSet<Id>,
}

impl Workloads {
    /// Of two with one name, the later counts.
    pub fn new(profiles: impl IntoIterator<Item = Profile>, services: impl IntoIterator<Item = Service>) -> Self {
        let profiles: BTreeMap<Id, Profile> =
            profiles.into_iter().map(|profile| (profile.id.clone(), profile)).collect();
        let services: BTreeMap<Key, Service> =
            services.into_iter().map(|service| (service.key.clone(), service)).collect();
        let mut all = Self { profiles, ..Self::default() };
        let mut next: Vec<&Profile> = all.profiles.values().filter(|profile| profile.id.is_daemon_set()).collect();
        while let Some(user) = next.pop() {
            if all.needs.contains_key(&user.id) {
                continue;
            }
            let hosts: BTreeSet<Key> = hosts(user, &services).collect();
            let is_called = |other: &Profile| {
                let serves = |host: &Key| match services.get(host).map(|service| Selector::from(&service.selector)) {
                    Some(selector) => !selector.0.is_empty() && selector.matches(&other.pod_labels),
                    None => host.name == other.id.key.name,
                };
                hosts.iter().any(|host| host.namespace == other.id.key.namespace && serves(host))
            };
            let others = || all.profiles.values().filter(|other| other.id != user.id && !other.is_unneeded);
            all.called.extend(others().filter(|other| is_called(other)).map(|other| other.id.clone()));
            let needed: Vec<&Profile> = others()
                .filter(|other| {
                    is_called(other)
                        || all.driver_of(other, &user.inline_drivers).is_some()
                        || needs(user, other, !hosts.is_empty())
                })
                .collect();
            all.needs.insert(user.id.clone(), needed.iter().map(|other| other.id.clone()).collect());
            next.extend(needed);
        }
        all
    }

    pub fn get(&self, id: &Id) -> Option<&Profile> {
        self.profiles.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Profile> {
        self.profiles.values()
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &Profile> + Clone {
        self.profiles.range(Id { kind: Kind::DaemonSet, key: Key::default() }..).map(|(_, profile)| profile)
    }

    /// Whether it is a DaemonSet, or some DaemonSet needs it.
    pub fn is_needed(&self, id: &Id) -> bool {
        self.needs.contains_key(id)
    }

    pub fn needs_directly(&self, user: &Id, other: &Id) -> bool {
        self.needs.get(user).is_some_and(|needed| needed.contains(other))
    }

    pub fn has_an_operator(&self, agent: &Id) -> bool {
        self.needs.get(agent).into_iter().flatten().any(|id| id.key.name.contains("operator"))
    }

    /// All that it takes to meet the need on a node. `runs` says whether a DaemonSet runs there.
    pub fn behind(&self, need: &Need, index: &Index, runs: impl Fn(&Key) -> bool) -> BTreeSet<Id> {
        let known = need.providers(index).into_iter().map(|provider| Id::daemon_set(&provider.key));
        let guessed = self.daemon_sets().filter(|agent| !agent.is_unneeded && self.brings(agent, need));
        self.with_their_needs(
            known.chain(guessed.map(|agent| agent.id.clone())).filter(|id| runs(&id.key)).collect(),
            runs,
        )
    }

    pub fn with_their_needs(&self, mut next: Vec<Id>, runs: impl Fn(&Key) -> bool) -> BTreeSet<Id> {
        let mut found = BTreeSet::new();
        while let Some(id) = next.pop() {
            if (!id.is_daemon_set() || runs(&id.key) || self.called.contains(&id)) && found.insert(id.clone()) {
                next.extend(self.needs.get(&id).into_iter().flatten().cloned());
            }
        }
        found
    }

    /// Whether the DaemonSet seems to be what meets a need that names none.
    fn brings(&self, agent: &Profile, need: &Need) -> bool {
        let is = |role| agent.role() == Some(&role);
        let reports = |test: &ConditionRef| match test.kind.as_str() {
            _ if test.if_absent == IfAbsent::Pass => false,
            "Ready" | "NetworkUnavailable" => is(Role::Network),
            "MemoryPressure" | "DiskPressure" | "PIDPressure" => false,
            kind => {
                agent.settings.iter().any(|word| *word == kind) || (is(Role::ProblemDetector) && !kind.contains('/'))
            }
        };
        match need {
            Need::CsiDriver(driver) => self.driver_of(agent, &[driver.clone()].into()).is_some(),
            Need::Resource(resource) => is(Role::Devices) && shared_words(&agent.id.key.to_string(), resource) > 0,
            Need::Devices(need) => {
                let mut names = need.resource.iter().chain(need.driver());
                is(Role::Devices) && names.any(|name| shared_words(&agent.id.key.to_string(), name) > 0)
            }
            Need::NodeLabels(selector) => selector.0.iter().filter(|test| !is_providers(&test.key)).any(|test| {
                (is(Role::FeatureDiscovery) && test.key.contains('/'))
                    || (is(Role::Devices) && shared_words(&agent.id.key.name, &test.key) > 1)
            }),
            Need::Conditions(tests) => tests.iter().any(reports),
            Need::SomeDaemonSet(_) => is(Role::FeatureDiscovery),
            Need::DaemonSet { .. } | Need::Pods { .. } | Need::Job(_) => false,
        }
    }

    /// Which of these drivers a CSI node plugin registers: one that its settings or paths spell out, or else the one
    /// that is most like its name and its socket's folder, of those that no other plugin spells out.
    pub fn driver_of<'d>(&self, plugin: &Profile, drivers: &'d BTreeSet<Text>) -> Option<&'d Text> {
        if drivers.is_empty() || plugin.role() != Some(&Role::Storage) {
            return None;
        }
        let plugins = self.daemon_sets().filter(|agent| agent.role() == Some(&Role::Storage));
        let spells = |agent: &Profile, driver: &Text| {
            agent
                .settings
                .iter()
                .chain(&agent.paths)
                .flat_map(|word| word.split(['/', '\\']))
                .any(|part| *driver == part)
        };
        let socket = plugin.flag("kubelet-registration-path").next().map_or("", |path| path);
        let likeness = |driver: &&Text| {
            let words = || telling_words(driver);
            words().filter(|word| plugin.id.key.name.contains(word) || socket.contains(word)).count()
        };
        let unclaimed = drivers.iter().filter(|driver| !plugins.clone().any(|agent| spells(agent, driver)));
        let alike = unclaimed.max_by_key(likeness).filter(|driver| likeness(driver) > 0);
        drivers.iter().find(|driver| spells(plugin, driver)).or(alike)
    }
}

/// The Services that its settings name. One that is not among those known counts if it is written with `.svc`.
fn hosts<'a>(user: &'a Profile, services: &'a BTreeMap<Key, Service>) -> impl Iterator<Item = Key> + 'a {
    let words = user.settings.iter().filter(|word| !word.starts_with(['/', '-']));
    let hosts = words.flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-')));
    hosts.filter_map(|host| {
        let known =
            |namespace: &str, name: &str| Some(Key::new(namespace, name)).filter(|key| services.contains_key(key));
        // A StatefulSet's pod goes before its Service.
        match host.split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => Some(Key::new(namespace, name)),
            [_, name, namespace] => known(namespace, name),
            [first, second] => known(second, first).or_else(|| {
                known(&user.id.key.namespace, second).filter(|_| first.ends_with(|c: char| c.is_ascii_digit()))
            }),
            [name] => known(&user.id.key.namespace, name),
            _ => None,
        }
    })
}

/// Whatever Services it calls.
fn needs(user: &Profile, other: &Profile, calls_a_service: bool) -> bool {
    let selects_features = || {
        let mut tests = selectors(user).flat_map(|selector| &selector.0);
        tests.any(|test| test.key.contains('/') && !is_providers(&test.key) && !test.accepts(None))
    };
    let by_role = match other.role() {
        Some(Role::CloudController | Role::Proxy) => true,
        Some(Role::Network) => !user.placement.host_network && other.placement.host_network,
        Some(Role::Dns) => calls_a_service || (user.asks_for_dns && user.role() == Some(&Role::Credentials)),
        Some(Role::FeatureDiscovery) => selects_features(),
        Some(Role::Storage | Role::CsiController) => user.claims_a_volume,
        Some(Role::Mesh) => user.role() == Some(&Role::Mesh),
        _ => false,
    };
    by_role || (user.id.is_daemon_set() && (comes_with(user, other) || shares_a_socket(user, other)))
}

pub fn selectors(workload: &Profile) -> impl Iterator<Item = &Selector> {
    terms(&workload.placement)
}

pub fn terms(placement: &Placement) -> impl Iterator<Item = &Selector> {
    placement.affinity.iter().flatten().map(|term| &term.match_expressions).chain([&placement.selector])
}

/// Whether the other is part of the agent's own software.
fn comes_with(agent: &Profile, other: &Profile) -> bool {
    let (own, key) = (&agent.id.key, &other.id.key);
    let is_shared = SHARED.contains(&&*own.namespace);
    if key.namespace != own.namespace
        || only_observes(&key.name)
        || (is_shared && other.role() == Some(&Role::CsiController))
    {
        return false;
    }
    // NAME-agent and NAME-controller.
    let stem = ["-agent", "-node", "-daemon", "-plugin", "-ds"].iter().find_map(|end| own.name.strip_suffix(end));
    let rest = key.name.strip_prefix(stem.unwrap_or(&own.name)).and_then(|rest| rest.strip_prefix('-'));
    let brand = |name| telling_words(name).next();
    rest.is_some_and(|rest| !rest.contains('-') && other.id.kind != Kind::DaemonSet)
        || match agent.release.as_ref().zip(other.release.as_ref()) {
            Some((one, other)) => one == other,
            None => {
                !is_shared
                    || (agent.role.is_some() && brand(&own.name).is_some_and(|own| brand(&key.name) == Some(own)))
            }
        }
}

/// Whether both write to a folder on the host that is named after the agent, as a CSI driver and its provider do.
fn shares_a_socket(agent: &Profile, other: &Profile) -> bool {
    let is_shared = |path: &Text| other.paths.contains(path) && shared_words(&agent.id.key.name, path) > 0;
    other.id.is_daemon_set() && !only_observes(&other.id.key.name) && agent.paths.iter().any(is_shared)
}
