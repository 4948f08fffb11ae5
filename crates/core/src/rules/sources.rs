//! Where policies come from: NodeTaintPolicies, DaemonSet annotations, or a Nidhogg config.
//!
//! An annotation is enforced as it is written. Its NodeTaintPolicy only mirrors it, so editing or deleting the mirror
//! opens no gate in the moment before it is put back.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::{
    NodeTaintPolicySpec, Problem, keys,
    policy::{DaemonSetRef, Mode},
};
use taintgate_base::{Key, Text, Time, taint::Effect};

use super::Settings;
use crate::{
    facts::{DaemonSet, StoredPolicy, index::Index},
    rules::annotation::{self, Own},
};

pub(super) struct Source {
    pub name: Text,
    pub created: Option<Time>,
    pub spec: Result<NodeTaintPolicySpec, String>,
    pub annotated: bool,
    /// The DaemonSets that joined by annotation.
    pub joined: Vec<Key>,
}

/// A write that brings a mirrored policy in step with its annotation. `version` is the precondition.
#[derive(Clone, Debug, PartialEq)]
pub enum MirrorChange {
    Create { name: Text, spec: NodeTaintPolicySpec },
    Update { name: Text, version: String, spec: NodeTaintPolicySpec },
    Delete { name: Text, version: String },
}

/// An annotation that has no effect, and the fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub daemon_set: Key,
    pub uid: Text,
    pub problem: Problem,
}

#[derive(Default)]
pub(super) struct Sources {
    pub policies: Vec<Source>,
    pub mirrors: Vec<MirrorChange>,
    pub warnings: Vec<Warning>,
}

pub(super) fn gather(settings: &Settings, index: &Index) -> Sources {
    if let Some(config) = &settings.nidhogg {
        let source =
            |(name, spec)| Source { name, created: None, spec: Ok(spec), annotated: false, joined: Vec::new() };
        return Sources { policies: config.specs().map(source).collect(), ..Sources::default() };
    }
    let mut gathering = Gathering { index, policies: BTreeMap::new(), mirrors: Vec::new(), warnings: Vec::new() };
    index.policies().filter(|stored| !stored.mirrored).for_each(|stored| gathering.take_stored(stored));

    let mut annotated: Vec<&DaemonSet> = (index.daemon_sets())
        .filter(|daemon_set| !daemon_set.annotations.is_empty() || !daemon_set.template_annotations.is_empty())
        .collect();
    annotated.sort_by_key(|daemon_set| &daemon_set.key);
    let mut joins = BTreeSet::new();
    for daemon_set in &annotated {
        let request = annotation::read(daemon_set, may_annotate(&daemon_set.key.namespace, index));
        request.warnings.into_iter().for_each(|problem| gathering.warn(daemon_set, problem));
        gathering.take_own(daemon_set, request.own);
        joins.extend(request.joins.into_iter().map(|name| (daemon_set.key.clone(), name)));
    }
    let copies = index.policies().filter(|stored| stored.mirrored && is_a_copy(stored));
    for stored in copies.filter(|stored| !gathering.policies.contains_key(&stored.name)).collect::<Vec<_>>() {
        gathering.take_stored(stored);
    }
    for (key, name) in joins {
        index.daemon_set(&key).into_iter().for_each(|daemon_set| gathering.join(daemon_set, &name));
    }

    let Gathering { policies, mut mirrors, warnings, .. } = gathering;
    let orphans = index.policies().filter(|stored| !policies.contains_key(&stored.name));
    mirrors.extend(
        orphans.map(|stored| MirrorChange::Delete { name: stored.name.clone(), version: stored.version.clone() }),
    );
    Sources { policies: policies.into_values().collect(), mirrors, warnings }
}

/// Whether the annotations of DaemonSets in this namespace count.
fn may_annotate(namespace: &Text, index: &Index) -> bool {
    *namespace == "kube-system" || index.namespace(namespace).is_some_and(|namespace| namespace.allows_annotations)
}

/// Whether a DaemonSet may add itself to this policy.
fn may_join(spec: &NodeTaintPolicySpec) -> bool {
    spec.mode != Mode::Always && spec.taint.effect != Effect::NoExecute
}

/// A user who saves a mirror under another name takes its label along. That policy is theirs, and is not deleted.
fn is_a_copy(stored: &StoredPolicy) -> bool {
    let named_after =
        |entry: &DaemonSetRef| annotation::policy_name(&Key::new(&entry.namespace, &entry.name)) == stored.name;
    stored.spec.as_ref().is_ok_and(|spec| !spec.daemon_sets.iter().any(named_after))
}

struct Gathering<'a> {
    index: &'a Index,
    policies: BTreeMap<Text, Source>,
    mirrors: Vec<MirrorChange>,
    warnings: Vec<Warning>,
}

impl Gathering<'_> {
    fn take(&mut self, name: Text, created: Option<Time>, spec: Result<NodeTaintPolicySpec, String>) {
        self.policies.insert(name.clone(), Source { name, created, spec, annotated: false, joined: Vec::new() });
    }

    fn take_stored(&mut self, stored: &StoredPolicy) {
        self.take(stored.name.clone(), Some(stored.created), stored.spec.clone());
    }

    fn warn(&mut self, daemon_set: &DaemonSet, problem: Problem) {
        self.warnings.push(Warning { daemon_set: daemon_set.key.clone(), uid: daemon_set.uid.clone(), problem });
    }

    fn take_own(&mut self, daemon_set: &DaemonSet, own: Own) {
        let name = annotation::policy_name(&daemon_set.key);
        match (own, self.index.policy(&name)) {
            (Own::None, _) | (Own::Invalid, None) => {}
            (_, Some(stored)) if !stored.mirrored => {
                let cause =
                    format!("{} is ignored, because the NodeTaintPolicy {name} is not the operator's", keys::TAINT);
                self.warn(daemon_set, Problem::new(cause, "rename or delete that policy, or remove the annotation"));
            }
            // A slip in an edit must not open the gate, so the last good policy stays.
            (Own::Invalid, Some(stored)) => self.take_stored(stored),
            (Own::Spec(spec), stored) => {
                self.take(name.clone(), stored.map(|stored| stored.created), Ok((*spec).clone()));
                self.policies.entry(name.clone()).and_modify(|source| source.annotated = true);
                self.mirrors.extend(match stored {
                    None => Some(MirrorChange::Create { name, spec: *spec }),
                    Some(stored) if stored.spec.as_ref() == Ok(&spec) => None,
                    Some(stored) => Some(MirrorChange::Update { name, version: stored.version.clone(), spec: *spec }),
                });
            }
        }
    }

    fn join(&mut self, daemon_set: &DaemonSet, name: &Text) {
        let (which, fix) = match self.policies.get_mut(name) {
            None => ("does not exist", "create it or correct the name"),
            Some(source) if source.spec.as_ref().is_ok_and(|spec| !may_join(spec)) => {
                ("uses NoExecute or Always and so cannot be joined", "list the DaemonSet in a policy's spec")
            }
            Some(source) => return source.joined.push(daemon_set.key.clone()),
        };
        self.warn(
            daemon_set,
            Problem::new(format!("{} names the NodeTaintPolicy {name}, which {which}", keys::POLICY), fix),
        );
    }
}
