//! The checks that need no cluster, on rendered manifests.

use std::collections::BTreeSet;

use serde::Serialize;
use taintgate_api::NodeTaintPolicySpec;
use taintgate_base::{Key, Text, Time, selector::Selector, taint::Effect};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{Namespace, index::Event},
    rules::{Fault, Gate, Rules, Settings, annotation},
};

use super::{
    Cause, Finding, Findings, Manifest, Snapshot, Surroundings, Workloads,
    check::{policies, tolerations},
    rehearsal::Pool,
};
use crate::render::{finding::as_sentences, some_of};

#[derive(Serialize)]
pub struct Validation {
    pub policies: usize,
    /// What `plan --strict` would refuse, and a policy may mean to do.
    #[serde(serialize_with = "as_sentences")]
    pub notes: Vec<Finding>,
    #[serde(flatten)]
    pub check: Findings,
}

impl Validation {
    pub fn of(mut manifest: Manifest, now: Time) -> Self {
        let mut check = Findings { findings: Vec::new(), skipped: std::mem::take(&mut manifest.skipped) };
        for (title, problems) in &manifest.invalid {
            check.findings.extend(
                problems
                    .iter()
                    .map(|problem| Finding::new(title.replace('"', ""), Cause::Invalid(problem.clone()), [])),
            );
        }
        let elsewhere = assume_the_rest(&mut manifest, &mut check.skipped);
        let mut engine = Engine::new(Settings::default());
        for feed in Settings::default().feeds() {
            engine.handle(Input::Watched(feed.clone(), Event::Listing), now);
            engine.handle(Input::Watched(feed, Event::Listed), now);
        }
        let workloads = Workloads::new(manifest.workloads.drain(..), manifest.services.drain(..));
        let around =
            Surroundings { workloads, in_file: manifest.put(&mut engine, |_| true, now), ..Surroundings::default() };
        let snapshot = Snapshot { pools: pools(engine.rules()).into(), ..Snapshot::new(&engine, &around, now) };

        let given: Vec<&Gate> = snapshot.rules.gates.iter().filter(|gate| !elsewhere.contains(&gate.name)).collect();
        for gate in &given {
            match gate.fault {
                Some(Fault::NoRequirements { .. }) => check
                    .skipped
                    .push(format!("{} waits for nothing, unless a DaemonSet elsewhere joins it", gate.name)),
                _ => check.findings.extend(policies::flaw(&snapshot, gate)),
            }
        }
        check.findings.extend(tolerations::missing(&snapshot));
        check.findings.extend(tolerations::needed(&snapshot, &|policy| !elsewhere.contains(policy)));
        check.findings.extend(policies::annotations(&snapshot));
        let notes = given
            .iter()
            .flat_map(|gate| policies::rollouts(&snapshot, gate).into_iter().chain(policies::idle(&snapshot, gate)));
        Self { policies: given.len() + manifest.invalid.len(), notes: notes.collect(), check }
    }
}

/// Takes what the files name and do not hold to be in the cluster, and in order. Returns the policies among that.
fn assume_the_rest(manifest: &mut Manifest, skipped: &mut Vec<String>) -> BTreeSet<Text> {
    let present: BTreeSet<&Key> = manifest.daemon_sets.iter().map(|daemon_set| &daemon_set.key).collect();
    let mut absent = BTreeSet::new();
    for entry in manifest.policies.iter_mut().flat_map(|(_, spec)| &mut spec.daemon_sets) {
        let key = Key::new(&entry.namespace, &entry.name);
        if !present.contains(&key) {
            entry.optional = true;
            absent.insert(key);
        }
    }
    skipped.extend((!absent.is_empty()).then(|| format!("DaemonSets that are not in the files: {}", some_of(absent))));

    let templates: BTreeSet<&String> =
        manifest.policies.iter().flat_map(|(_, spec)| &spec.jobs).map(|job| &job.pod_template).collect();
    skipped.extend(
        (!templates.is_empty()).then(|| format!("PodTemplates, which kubectl ntp plan checks: {}", some_of(templates))),
    );

    let mut unnamed: BTreeSet<&Text> = present.iter().map(|key| &key.namespace).collect();
    manifest.namespaces.iter().for_each(|namespace| _ = unnamed.remove(&namespace.name));
    let opted_in = |name: &Text| Namespace { name: name.clone(), allows_annotations: true, ..Namespace::default() };
    manifest.namespaces.extend(unnamed.into_iter().map(opted_in).collect::<Vec<_>>());

    let mut joined: BTreeSet<Text> =
        manifest.daemon_sets.iter().flat_map(|daemon_set| annotation::read(daemon_set, true).joins).collect();
    let mirrors = manifest.daemon_sets.iter().map(|daemon_set| annotation::policy_name(&daemon_set.key));
    mirrors
        .chain(manifest.policies.iter().map(|(name, _)| name.as_str().into()))
        .for_each(|name| _ = joined.remove(&name));
    skipped.extend((!joined.is_empty()).then(|| format!("policies that are not in the files: {}", some_of(&joined))));
    let mut harmless = NodeTaintPolicySpec::default();
    (harmless.taint.key, harmless.taint.effect) = ("taintgate.dev/elsewhere".to_owned(), Effect::PreferNoSchedule);
    manifest.policies.extend(joined.iter().map(|name| (name.to_string(), harmless.clone())));
    joined
}

/// A plain Linux node; one of the control plane; and for each gate one that it holds, as do all others that can.
fn pools(rules: &Rules) -> Vec<Pool> {
    let demands = |gate: &'_ Gate| -> Vec<Selector> {
        let placed =
            gate.daemon_sets().filter_map(|need| need.placement.as_ref()).map(|placement| placement.selector.clone());
        gate.policy.claim.iter().map(|claim| claim.selector.clone()).chain(placed).collect()
    };
    let all: Vec<Selector> = rules.gates.iter().filter(|gate| !gate.dedicates()).flat_map(demands).collect();
    let crowded = |gate: &Gate| {
        let mut chosen = Selector::default();
        for selector in demands(gate).iter().chain(&all) {
            chosen.0.extend(selector.0.iter().filter(|_| !selector.is_disjoint(&chosen)).cloned().collect::<Vec<_>>());
            chosen.0.sort();
            chosen.0.dedup();
        }
        chosen
    };
    let crowded: BTreeSet<Selector> = rules.gates.iter().filter(|gate| !gate.dedicates()).map(crowded).collect();
    let mut pools = vec![Pool::imagined("a Linux node", [], Vec::new()), Pool::of_the_control_plane()];
    pools.extend(crowded.iter().map(|selector| Pool::imagined("a node of many gates", [selector], Vec::new())));
    pools
}
