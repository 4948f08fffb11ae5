//! `kubectl ntp plan -f FILE`: the operator's engine, rehearsed with the file's objects put in. With
//! `--config-file` instead, it is rehearsed as it would start in Nidhogg's place.

pub mod coverage;
pub mod findings;
mod next;
mod report;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use taintgate_base::{Cap, Text, Time};
use taintgate_cluster::{Client, now};
use taintgate_core::{
    engine::{Change, Engine, Write},
    facts::index::Feed,
    rules::{Gate, Settings},
};
use taintgate_gate_client::settings::SettingsFlags;

use self::report::{NodeChange, Plan, Policy};
use crate::{
    Outcome,
    check::{self, Cluster, Surroundings},
    early, kept_out,
    manifest::{self, Manifest},
    output::{self, Format},
    partial::Gaps,
    rights,
    snapshot::{self, Extent},
};

#[derive(Args)]
pub struct Flags {
    /// A file or folder of NodeTaintPolicies or annotated DaemonSets; - reads standard input. May be repeated
    #[arg(long, short, required_unless_present = "config_file", value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Exit with 1 on any finding, or if part of the cluster cannot be read
    #[arg(long)]
    strict: bool,
    /// Exit with 1 if more running nodes would be tainted: a count, or a share of all nodes
    #[arg(long, value_name = "N|N%", value_parser = limit)]
    max_tainted: Option<Cap>,
    #[command(flatten)]
    settings: SettingsFlags,
}

fn limit(text: &str) -> Result<Cap, &'static str> {
    let given = text.parse().map_or_else(|_| IntOrString::String(text.to_owned()), IntOrString::Int);
    Cap::try_from(&given).map_err(|_| "write a count, such as 3, or a share from 0% to 100%")
}

/// What the flags name, found sound before any cluster is needed.
pub struct Input {
    flags: Flags,
    settings: Settings,
    manifest: Manifest,
}

impl Flags {
    pub fn read(self) -> Result<Input> {
        let swap = self.settings.config_file.is_some();
        anyhow::ensure!(
            !swap || self.filename.is_empty(),
            "an operator with --config-file ignores policies and annotations; pass either -f or --config-file"
        );
        Ok(Input {
            settings: snapshot::settings(&self.settings)?,
            manifest: if swap { Manifest::default() } else { manifest::read(&self.filename)? },
            flags: self,
        })
    }
}

pub async fn run(client: &Client, input: Input, format: Option<Format>) -> Result<Outcome> {
    let Input { flags, settings, mut manifest } = input;
    manifest.place_in(client.namespace());
    let (swap, gaps) = (settings.nidhogg.is_some(), Gaps::looking_in(manifest.namespaces_named()));
    let (workloads, node_pools) = (std::mem::take(&mut manifest.workloads), std::mem::take(&mut manifest.node_pools));
    let (engine, around) = tokio::join!(
        snapshot::take(client, settings, Extent::Readable(&gaps)),
        Surroundings::read(client, &gaps, workloads, node_pools)
    );
    let mut engine = engine?;
    let (before, warned, awaited_before) = (engine.rules().clone(), engine.warnings().to_vec(), awaited(&engine));
    let in_file = manifest.put(&mut engine, |key| around.to_inject([key]).is_none());
    snapshot::complete(&mut engine, client, Extent::Readable(&gaps)).await?;

    let (rules, awaited_after) = (engine.rules().clone(), awaited(&engine));
    let differs = |name: &&Text| {
        swap || in_file.contains(*name)
            || essence(before.gate(name)) != essence(rules.gate(name))
            || awaited_before.get(*name) != awaited_after.get(*name)
    };
    let concerned: BTreeSet<&Text> =
        before.gates.iter().chain(&rules.gates).map(|gate| &gate.name).filter(differs).collect();
    let gates: Vec<&Gate> = concerned.iter().filter_map(|name| rules.gate(name)).collect();
    // The second pass lets the delays run out, to show where the change ends.
    let delay =
        gates.iter().map(|gate| gate.policy.release_delay.max(gate.policy.retaint_after)).max().unwrap_or_default();
    let end = now() + delay;
    engine.assume_heartbeats(now(), end);
    let writes = [engine.rehearse(now()), engine.rehearse(end)].concat();
    // The swap also removes taints that belong to no policy.
    let shown = |policy: &Text| swap || concerned.contains(policy);
    let (taint, release) = (changes(&writes, shown, true), changes(&writes, shown, false));
    drop(writes);

    let cluster = Cluster { in_file: in_file.clone(), ..Cluster::new(&engine, &around) };
    let mut check = check::of_gates(client, &cluster).await;
    let unknown: Vec<&Gate> = rules.gates.iter().filter(|gate| is_unknown(gate, &gaps)).collect();
    gaps.messages().into_iter().chain(manifest.skipped).for_each(|why| check.unread(why));
    let early_pods = early::find(client, &engine, &cluster.decisions, |policy| concerned.contains(policy)).await;
    let early_pods = early_pods.inspect_err(|error| check.unread(format!("early pods: {error}"))).ok();
    check.findings.extend(findings::of_rules(&cluster, &gates));
    let is_for_want_of_one = |reason| ["DaemonSetNotFound", "NothingSelected"].contains(&reason);
    check.findings.retain(|finding| !is_for_want_of_one(finding.reason) || !gaps.has(&Feed::DaemonSets));
    check.findings.extend(findings::of_nodes(&cluster, &gates));
    let tainted = newly_tainted(&taint, &release);
    check.findings.extend(findings::everywhere(&cluster, &tainted));
    let is_counted = !gaps.has(&Feed::Nodes) && !unknown.iter().any(|gate| shown(&gate.name));
    let excess = flags.max_tainted.and_then(|max| findings::excess(max, is_counted.then_some(&tainted), &cluster));
    let is_guarded = excess.is_some() || (flags.strict && (check.is_partial || !check.findings.is_empty()));
    check.findings.extend(excess);

    let new_warnings = engine.warnings().iter().filter(|warning| !warned.contains(warning));
    let new_warnings = new_warnings.map(|warning| format!("DaemonSet {}: {}", warning.daemon_set, warning.problem));
    let plan = Plan {
        policies: gates.iter().map(|gate| summary(gate, &engine, unknown.contains(gate), end)).collect(),
        taint,
        release,
        kept_out: kept_out::find(&engine, &cluster.decisions),
        warnings: new_warnings.chain(missing_rights(client, &rules.settings).await).collect(),
        early_pods: early_pods.filter(|_| gates.iter().any(|gate| gate.policy.early_pods.is_some())),
        next_nodes: next::nodes(&cluster, &|policy| concerned.contains(policy)),
        notes: notes(&around, flags.strict && check.is_partial),
        check,
    };
    output::report(format, &plan)?;
    let is_sound = plan.policies.iter().all(|policy| policy.ready || policy.reason == NOT_CHECKED);
    Ok(Outcome::clear_if(is_sound && plan.warnings.is_empty() && !is_guarded))
}

const NOT_CHECKED: &str = "NotChecked";

/// Whether what it would do depends on something that could not be read.
fn is_unknown(gate: &Gate, gaps: &Gaps) -> bool {
    (!gate.missing.is_empty() && gaps.has(&Feed::DaemonSets))
        || gate.requirements.iter().filter_map(|requirement| requirement.need.feed()).any(|feed| gaps.has(feed))
}

fn summary(gate: &Gate, engine: &Engine, is_unknown: bool, end: Time) -> Policy {
    let [ready, ..] = engine.conditions(gate, end);
    let (is_ready, reason, message) = match is_unknown {
        true => {
            (false, NOT_CHECKED.to_owned(), "what it waits for cannot be read, so it may taint more nodes".to_owned())
        }
        false => (ready.status == "True", ready.reason, ready.message),
    };
    Policy {
        name: gate.name.clone(),
        taint: gate.taints().next().map(ToString::to_string).unwrap_or_default(),
        nodes: engine.node_counts(&gate.name),
        dry_run: gate.policy.dry_run,
        ready: is_ready,
        reason,
        message,
    }
}

/// How taintgate is installed is no finding, since a plan may come before the install.
fn notes(around: &Surroundings, fails_for_a_gap: bool) -> Vec<String> {
    let no_webhook = around.webhooks.as_ref().is_ok_and(|webhooks| !webhooks.gate_nodes()).then_some(
        "no webhook of taintgate is configured; once it is installed, `kubectl ntp check` shows whether a new node gets its taints in time",
    );
    let gap = fails_for_a_gap.then_some("--strict fails, because part of the cluster could not be read");
    no_webhook.into_iter().chain(gap).map(str::to_owned).collect()
}

async fn missing_rights(client: &Client, settings: &Settings) -> Vec<String> {
    let Some(config) = &settings.nidhogg else { return Vec::new() };
    let lacks = rights::missing(client, config).await.unwrap_or_else(|error| {
        eprintln!("warning: the rights of Nidhogg's ServiceAccount are not checked: {error}");
        Vec::new()
    });
    lacks
        .iter()
        .map(|rule| format!("the ServiceAccount {} lacks a right; add this RBAC rule: {}", rule.account, rule.rule))
        .collect()
}

/// A node on which a policy only swaps its key is no more tainted than it was.
fn newly_tainted<'a>(taint: &'a [NodeChange], release: &[NodeChange]) -> BTreeSet<&'a Text> {
    let released: BTreeSet<(&Text, &Text)> = release.iter().map(|change| (&change.node, &change.policy)).collect();
    taint
        .iter()
        .filter(|change| !released.contains(&(&change.node, &change.policy)))
        .map(|change| &change.node)
        .collect()
}

/// What a gate asks for, whatever the other gates are.
fn essence(gate: Option<&Gate>) -> Option<impl PartialEq> {
    gate.map(|gate| {
        (&gate.policy, &gate.fault, gate.requirements.iter().map(|requirement| &requirement.need).collect::<Vec<_>>())
    })
}

/// For each gate, the nodes and the requirements that it really awaits there. Another gate changes these by closing
/// a cycle, or by dedicating a node that a DaemonSet then stays off.
fn awaited(engine: &Engine) -> BTreeMap<Text, Vec<(Text, Text)>> {
    let mut awaited: BTreeMap<Text, Vec<_>> = BTreeMap::new();
    for (node, decision) in snapshot::decisions(engine) {
        for verdict in &decision.verdicts {
            let checks = verdict.awaited();
            let pairs = checks.map(|check| (node.name.clone(), check.requirement.label.clone()));
            awaited.entry(verdict.gate.name.clone()).or_default().extend(pairs);
        }
    }
    awaited
}

fn changes(writes: &[Write], shown: impl Fn(&Text) -> bool, added: bool) -> Vec<NodeChange> {
    let mut found = Vec::new();
    for write in writes {
        let Change::Node(patch) = &write.change else { continue };
        found.extend(patch.changes.iter().filter(|change| change.added == added && shown(&change.policy)).map(
            |change| NodeChange {
                node: write.node.clone(),
                taint: change.taint.to_string(),
                policy: change.policy.clone(),
                why: change.cause.to_string(),
            },
        ));
    }
    found.sort();
    found
}
