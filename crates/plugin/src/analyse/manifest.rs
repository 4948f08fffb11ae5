//! The objects of the user's files, and what applying them does to an engine.

use std::collections::BTreeSet;

use taintgate_api::{NodeTaintPolicySpec, Problem};
use taintgate_base::{Key, Text, Time, taint::Toleration};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{
        DaemonSet, Namespace, StoredPolicy,
        index::{Event, Feed, Object},
    },
    rules::preview,
};

use super::node_pool::NodePool;
use crate::workload::{Profile, Service};

/// The objects that can change a gate, or what comes of it. Other kinds are passed over.
#[derive(Default)]
pub struct Manifest {
    pub policies: Vec<(String, NodeTaintPolicySpec)>,
    pub daemon_sets: Vec<DaemonSet>,
    pub namespaces: Vec<Namespace>,
    pub workloads: Vec<Profile>,
    pub services: Vec<Service>,
    pub node_pools: Vec<NodePool>,
    /// The policies that the API server would refuse. Each has its kind and name.
    pub invalid: Vec<(String, Vec<Problem>)>,
    /// The workloads and pools that cannot be decoded.
    pub skipped: Vec<String>,
}

impl Manifest {
    /// Gives the objects that name no namespace this one.
    pub fn place_in(&mut self, namespace: &str) {
        let keys = self
            .daemon_sets
            .iter_mut()
            .map(|daemon_set| &mut daemon_set.key)
            .chain(self.workloads.iter_mut().map(|workload| &mut workload.id.key))
            .chain(self.services.iter_mut().map(|service| &mut service.key));
        keys.filter(|key| key.namespace.is_empty()).for_each(|key| key.namespace = namespace.into());
    }

    /// The namespaces of the DaemonSets that its policies wait for.
    pub fn namespaces_named(&self) -> impl Iterator<Item = Text> {
        let specs = || self.policies.iter().map(|(_, spec)| spec);
        let listed = specs().flat_map(|spec| &spec.daemon_sets).map(|entry| &entry.namespace);
        let selected = specs().flat_map(|spec| &spec.daemon_set_selectors).map(|entry| &entry.namespace);
        listed.chain(selected).map(|namespace| namespace.as_str().into())
    }

    /// Does to the engine what applying it would, and returns the policies' names. `injects` tells which DaemonSets pass
    /// through the webhook.
    pub fn put(&mut self, engine: &mut Engine, injects: impl Fn(&Key) -> bool, now: Time) -> BTreeSet<Text> {
        let put =
            |engine: &mut Engine, feed, key, object| engine.handle(Input::Watched(feed, Event::Put(key, object)), now);
        for namespace in self.namespaces.drain(..) {
            put(engine, Feed::Namespaces, Key::new("", &namespace.name), Object::Namespace(namespace));
        }
        let names = self.policies.iter().map(|(name, _)| name.as_str().into()).collect();
        for (name, spec) in self.policies.drain(..) {
            let created = engine.index().policy(&name.as_str().into()).map_or(now, |stored| stored.created);
            put(
                engine,
                Feed::Policies,
                Key::new("", &name),
                Object::Policy(StoredPolicy::unsaved(&name, spec, created).into()),
            );
        }
        for mut daemon_set in self.daemon_sets.drain(..) {
            if injects(&daemon_set.key) {
                let preview = preview::daemon_set(engine.rules(), engine.index(), &daemon_set, now);
                let added = preview.to_tolerate.iter().filter(|(_, dry_run)| !dry_run);
                daemon_set.placement.tolerations.extend(added.map(|(taint, _)| Toleration::from(&taint.id())));
            }
            put(engine, Feed::DaemonSets, daemon_set.key.clone(), Object::DaemonSet(daemon_set.into()));
        }
        while !engine.catch_up(now) {}
        names
    }
}
