//! `kubectl ntp validate`: the checks that need no cluster, on rendered manifests.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use taintgate_api::{NodeTaintPolicySpec, Problem};
use taintgate_base::{Key, Text, selector::Selector};
use taintgate_cluster::now;
use taintgate_core::{
    engine::{Engine, Input},
    facts::{Namespace, index::Event},
    rules::{Fault, Gate, Rules, Settings, annotation},
};

use crate::{
    Outcome,
    check::{Check, Cluster, Finding, Surroundings, gates, tolerations},
    lease,
    manifest::{self, Manifest},
    output::{self, Format, Page, Report, WARN, count, some_of},
    plan::findings::{idle_selectors, rollouts},
    rehearsal::Pool,
    workload::Workloads,
};

#[derive(Args)]
pub struct Flags {
    /// A file or folder of manifests, each of up to 64 MiB; - reads standard input. May be repeated
    #[arg(long, short, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The namespace of the objects that name none
    #[arg(long, short, default_value = "default", value_name = "NAMESPACE", value_parser = lease::name)]
    namespace: String,
}

#[derive(Serialize)]
struct Validation {
    policies: usize,
    /// What `plan --strict` would refuse, and a policy may mean to do.
    notes: Vec<String>,
    #[serde(flatten)]
    check: Check,
}

pub fn run(flags: &Flags, format: Option<Format>) -> Result<Outcome> {
    let mut manifest = manifest::read_rendered(&flags.filename)?;
    manifest.place_in(&flags.namespace);
    let invalid = |error: &anyhow::Error| {
        let plain = || error.chain().skip(1).map(ToString::to_string).collect::<Vec<_>>().join(": ").into();
        let problem = error.downcast_ref::<Problem>().cloned().unwrap_or_else(plain);
        Finding::of("Invalid", error.to_string().replace('"', ""), &problem)
    };
    let mut check = Check::from(manifest.invalid.iter().map(invalid).collect::<Vec<_>>());
    check.skipped = std::mem::take(&mut manifest.skipped);
    let elsewhere = assume_the_rest(&mut manifest, &mut check.skipped);

    let mut engine = empty_cluster();
    let around = Surroundings::of(Workloads::new(std::mem::take(&mut manifest.workloads)));
    let in_file = manifest.put(&mut engine, |_| true);
    let rules = engine.rules();
    let cluster = Cluster { in_file, pools: pools(rules), ..Cluster::new(&engine, &around) };
    let given: Vec<&Gate> = rules.gates.iter().filter(|gate| !elsewhere.contains(&gate.name)).collect();
    for gate in &given {
        match gate.fault {
            Some(Fault::NoRequirements { .. }) => {
                check.skipped.push(format!("{} waits for nothing, unless a DaemonSet elsewhere joins it", gate.name));
            }
            _ => check.findings.extend(gates::fault(gate)),
        }
    }
    check.findings.extend(tolerations::missing(&cluster));
    check.findings.extend(tolerations::needed(&cluster, &|policy| !elsewhere.contains(policy)));
    check.findings.extend(gates::annotations(&cluster));
    let notes =
        given.iter().flat_map(|gate| rollouts(&cluster, gate).into_iter().chain(idle_selectors(&cluster, gate)));
    let notes = notes.map(|note| format!("{}: {}", note.object, note.message));
    let validation = Validation { policies: given.len() + manifest.invalid.len(), notes: notes.collect(), check };
    output::report(format, &validation)?;
    Ok(Outcome::clear_if(validation.check.findings.is_empty()))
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
    (harmless.taint.key, harmless.taint.effect) =
        ("taintgate.dev/elsewhere".to_owned(), taintgate_base::taint::Effect::PreferNoSchedule);
    manifest.policies.extend(joined.iter().map(|name| (name.to_string(), harmless.clone())));
    joined
}

fn empty_cluster() -> Engine {
    let mut engine = Engine::new(Settings::default());
    for feed in Settings::default().feeds() {
        [Event::Listing, Event::Listed]
            .into_iter()
            .for_each(|event| engine.handle(Input::Watched(feed.clone(), event), now()));
    }
    engine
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

impl Report for Validation {
    fn render(&self, page: &mut Page) {
        page.text(0, &format!("Read {}.", count(self.policies, "policy")));
        self.notes.iter().for_each(|note| page.line(0, WARN, "Note:", note));
        page.blank();
        self.check.render(page);
    }
}
