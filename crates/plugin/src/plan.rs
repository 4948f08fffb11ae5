//! `kubectl ntp plan -f FILE`: the operator's engine, rehearsed with the file's objects put in. With
//! `--config-file` instead, it is rehearsed as it would start in Nidhogg's place.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use taintgate_api::status::NodeCounts;
use taintgate_cluster::{Client, now, settings::SettingsFlags};
use taintgate_core::{
    Text,
    engine::{Change, Engine, Write},
    facts::{Key, StoredPolicy},
    index::{Event, Feed, Object},
    rules::{Gate, Settings},
};

use crate::{
    Outcome,
    kept_out::{self, KeptOut},
    manifest::{self, Manifest},
    output::{self, BAD, BOLD, Format, GOOD, Page, Report, WARN, count},
    rights,
    snapshot::{self, Extent},
};

#[derive(Args)]
pub struct Flags {
    /// A file or folder of NodeTaintPolicies or annotated DaemonSets; - reads standard input. May be repeated
    #[arg(long, short, required_unless_present = "config_file", value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsFlags,
}

/// What the flags name, found sound before any cluster is needed.
pub struct Input {
    settings: Settings,
    manifest: Manifest,
}

impl Flags {
    pub fn read(&self) -> Result<Input> {
        let swap = self.settings.config_file.is_some();
        anyhow::ensure!(
            !swap || self.filename.is_empty(),
            "an operator with --config-file ignores policies and annotations; pass either -f or --config-file"
        );
        Ok(Input {
            settings: snapshot::settings(&self.settings)?,
            manifest: if swap { Manifest::default() } else { manifest::read(&self.filename)? },
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    policies: Vec<Policy>,
    taint: Vec<NodeChange>,
    release: Vec<NodeChange>,
    kept_out: Vec<KeptOut>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Policy {
    name: Text,
    taint: String,
    nodes: NodeCounts,
    dry_run: bool,
    ready: bool,
    reason: String,
    message: String,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct NodeChange {
    node: Text,
    taint: String,
    policy: Text,
    why: String,
}

pub async fn run(client: &Client, Input { settings, manifest }: Input, format: Option<Format>) -> Result<Outcome> {
    let swap = settings.nidhogg.is_some();
    let mut engine = snapshot::take(client, settings, Extent::ClusterWithOrWithoutCrd).await?;
    let (before, warned) = (engine.rules().clone(), engine.warnings().to_vec());
    let awaited_before = awaited(&engine);
    let named: Vec<Text> = manifest.policies.iter().map(|(name, _)| name.as_str().into()).collect();
    put(&mut engine, manifest, client.namespace());
    snapshot::complete(&mut engine, client, Extent::Cluster).await?;

    let rules = engine.rules().clone();
    let awaited_after = awaited(&engine);
    let differs = |name: &&Text| {
        swap || named.contains(name)
            || essence(before.gate(name)) != essence(rules.gate(name))
            || awaited_before.get(*name) != awaited_after.get(*name)
    };
    let concerned: BTreeSet<&Text> =
        before.gates.iter().chain(&rules.gates).map(|gate| &gate.name).filter(differs).collect();
    // The second pass lets the delays run out, to show where the change ends.
    let mut writes = engine.rehearse(now());
    let delays = concerned
        .iter()
        .filter_map(|name| rules.gate(name))
        .map(|it| it.policy.release_delay.max(it.policy.retaint_after));
    let end = now() + delays.max().unwrap_or_default();
    writes.extend(engine.rehearse(end));

    let policy = |gate: &Gate| {
        let [ready, ..] = engine.conditions(gate, end);
        Policy {
            name: gate.name.clone(),
            taint: gate.taints().next().map(ToString::to_string).unwrap_or_default(),
            nodes: engine.node_counts(&gate.name),
            dry_run: gate.policy.dry_run,
            ready: ready.status == "True",
            reason: ready.reason,
            message: ready.message,
        }
    };
    let new_warnings = engine.warnings().iter().filter(|warning| !warned.contains(warning));
    // The swap also removes taints that belong to no policy.
    let shown = |policy: &Text| swap || concerned.contains(policy);
    let lacks = match &rules.settings.nidhogg {
        Some(config) => rights::missing(client, config).await.unwrap_or_else(|error| {
            eprintln!("warning: the rights of Nidhogg's ServiceAccount are not checked: {error}");
            Vec::new()
        }),
        None => Vec::new(),
    };
    let lacks = lacks
        .iter()
        .map(|it| format!("the ServiceAccount {} lacks a right; add this RBAC rule: {}", it.account, it.rule));
    let plan = Plan {
        policies: concerned.iter().filter_map(|name| rules.gate(name)).map(policy).collect(),
        taint: changes(&writes, shown, true),
        release: changes(&writes, shown, false),
        kept_out: kept_out::find(&engine, &snapshot::decisions(&engine)),
        warnings: new_warnings
            .map(|warning| format!("DaemonSet {}: {}", warning.daemon_set, warning.message))
            .chain(lacks)
            .collect(),
    };
    output::report(format, &plan)?;
    Ok(Outcome::clear_if(plan.warnings.is_empty() && plan.policies.iter().all(|policy| policy.ready)))
}

/// What a gate asks for, whatever the other gates are.
fn essence(gate: Option<&Gate>) -> Option<impl PartialEq> {
    gate.map(|gate| (&gate.policy, &gate.fault, gate.requirements.iter().map(|it| &it.need).collect::<Vec<_>>()))
}

/// For each gate, the nodes and the requirements that it really awaits there. Another gate changes these by closing
/// a cycle, or by dedicating a node that a DaemonSet then stays off.
fn awaited(engine: &Engine) -> BTreeMap<Text, Vec<(Text, Text)>> {
    let mut awaited: BTreeMap<Text, Vec<_>> = BTreeMap::new();
    for (node, decision) in snapshot::decisions(engine) {
        for verdict in &decision.verdicts {
            let checks = verdict.checks.iter().filter(|check| check.deadlock.is_none());
            let pairs = checks.map(|check| (node.name.clone(), check.requirement.label.clone()));
            awaited.entry(verdict.gate.name.clone()).or_default().extend(pairs);
        }
    }
    awaited
}

fn put(engine: &mut Engine, manifest: Manifest, default_namespace: &str) {
    for namespace in manifest.namespaces {
        engine.apply(&Feed::Namespaces, Event::Put(Key::new("", &namespace.name), Object::Namespace(namespace)), now());
    }
    for mut daemon_set in manifest.daemon_sets {
        if daemon_set.key.namespace.is_empty() {
            daemon_set.key.namespace = default_namespace.into();
        }
        engine.apply(
            &Feed::DaemonSets,
            Event::Put(daemon_set.key.clone(), Object::DaemonSet(daemon_set.into())),
            now(),
        );
    }
    for (name, spec) in manifest.policies {
        let created = engine.index().policy(&name.as_str().into()).map_or_else(now, |stored| stored.created);
        let policy = StoredPolicy::unsaved(&name, spec, created);
        engine.apply(&Feed::Policies, Event::Put(Key::new("", &name), Object::Policy(policy.into())), now());
    }
}

fn changes(writes: &[Write], shown: impl Fn(&Text) -> bool, added: bool) -> Vec<NodeChange> {
    let mut found = Vec::new();
    for write in writes {
        let Change::Node(patch) = &write.change else { continue };
        found.extend(patch.changes.iter().filter(|it| it.added == added && shown(&it.policy)).map(|it| NodeChange {
            node: write.node.clone(),
            taint: it.taint.to_string(),
            policy: it.policy.clone(),
            why: it.why.clone(),
        }));
    }
    found.sort();
    found
}

impl Report for Plan {
    fn render(&self, page: &mut Page) {
        for policy in &self.policies {
            let NodeCounts { matched, ready, tainted, stranded, bypassed } = policy.nodes;
            let bypassed = if bypassed > 0 { format!(", {bypassed} bypassed") } else { String::new() };
            let counts = format!(
                "({}): {matched} matched, {ready} ready, {tainted} tainted, {stranded} stranded{bypassed}",
                policy.taint
            );
            page.line(0, BOLD, &policy.name, &counts);
            if !policy.ready {
                page.line(2, BAD, &format!("{}:", policy.reason), &policy.message);
            }
            if policy.dry_run {
                page.text(2, "dryRun is on: these counts are what would be, and it taints no node");
            }
        }
        self.warnings.iter().for_each(|warning| page.line(0, WARN, "warning:", warning));
        for (verb, style, changes) in [("taint", WARN, &self.taint), ("release", GOOD, &self.release)] {
            let nodes: BTreeSet<&Text> = changes.iter().map(|change| &change.node).collect();
            page.blank();
            page.text(
                0,
                &format!("Would {verb} {}{}", count(nodes.len(), "node"), if nodes.is_empty() { "." } else { ":" }),
            );
            changes.iter().for_each(|it| page.line(2, style, &it.node, &format!(" {}  {}", it.taint, it.why)));
        }
        kept_out::render(&self.kept_out, page);
    }
}
