//! `kubectl ntp why` with no node: every held or stranded node, by root cause.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use taintgate_base::{Key, Text, text::one_line};
use taintgate_cluster::Client;
use taintgate_core::{
    decide::{Check, Decision},
    engine::Engine,
    facts::Node,
    rules::{Gate, Settings},
};

use super::{
    causes::{self, Cause},
    evidence,
    group::{Alternative, Group, Scene},
    suspects::Suspect,
};
use crate::{
    Outcome,
    bypasses::Bypasses,
    kept_out,
    lease::{self, Lease},
    open,
    output::{self, BAD, BOLD, Format, GOOD, Page, Report, WIDTH, count, some_of},
    pending,
    snapshot::{self, Extent},
    workload::is_named_like,
};

/// Two lines.
const LONGEST_CAUSE: usize = 145;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Why {
    nodes: usize,
    held: usize,
    /// Absent if no Lease tells.
    operator_running: Option<bool>,
    groups: Vec<Group>,
    /// What the gates keep out, and no group names.
    kept_out: Vec<String>,
    #[serde(flatten)]
    bypasses: Bypasses,
    /// The command that opens the gates, if any is closed.
    #[serde(skip)]
    escape: Option<String>,
}

pub async fn run(client: &Client, flags: &lease::Flags, settings: Settings, format: Option<Format>) -> Result<Outcome> {
    let (engine, lease) = tokio::join!(snapshot::take(client, settings, Extent::Fleet), lease::read(client, flags));
    let engine = engine?;
    let operator_running = match lease {
        Ok(Lease::Held(_)) => Some(true),
        Ok(Lease::Lapsed(_)) => Some(false),
        Ok(Lease::Absent) | Err(_) => None,
    };
    let decisions = snapshot::decisions(&engine);
    let groups = causes::groups(engine.rules(), &decisions);
    let gather = async |group: &causes::Group<'_>| evidence::gather(client, group.example?.1).await;
    let (evidence, suspects) = tokio::join!(
        futures::future::join_all(groups.iter().map(gather)),
        kept_out(client, &engine, &decisions, &groups)
    );
    let scene = Scene { engine: &engine, suspects: &suspects, operator_running };
    let described: Vec<Group> =
        groups.iter().zip(evidence).map(|(group, evidence)| scene.describe(group, evidence)).collect();
    let names = suspects.iter().map(Suspect::name);
    let is_named = |name: &String| described.iter().any(|group| group.suspect.as_ref() == Some(name));
    let is_gate = |group: &causes::Group<'_>| {
        !matches!(group.cause, Cause::Stranded(..) | Cause::Orphan(_) | Cause::UnknownGate(_) | Cause::Fencing)
    };
    let why = Why {
        nodes: decisions.len(),
        held: groups.iter().flat_map(|group| &group.nodes).collect::<BTreeSet<_>>().len(),
        operator_running,
        kept_out: names.filter(|name| !is_named(name)).collect(),
        groups: described,
        bypasses: Bypasses::of_cluster(&engine),
        escape: groups.iter().any(is_gate).then(|| open::command(engine.rules(), None)),
    };
    output::report(format, &why)?;
    Ok(Outcome::clear_if(why.held == 0))
}

/// The Pending pods, and the DaemonSets that no gate awaits. One that is awaited only waits its turn.
async fn kept_out(
    client: &Client,
    engine: &Engine,
    decisions: &[(&Node, Decision<'_>)],
    groups: &[causes::Group<'_>],
) -> Vec<Suspect> {
    let labels = || groups.iter().filter_map(|group| Some(&group.example?.0.label));
    let is_related = |key: &Key| labels().any(|label| is_named_like(key, label));
    let pods = pending::find(client, engine, decisions, is_related).await.unwrap_or_else(|error| {
        output::warning(&format!("the Pending pods are not looked at: {error}"));
        Vec::new()
    });
    let is_waiting_for = |key: &Key| {
        let awaited = decisions.iter().flat_map(|(_, decision)| &decision.verdicts).flat_map(|verdict| &verdict.checks);
        let is_listed = engine.rules().gates.iter().flat_map(Gate::daemon_sets).any(|need| need.key == *key);
        let is_it = |check: &Check<'_>| check.requirement.need.daemon_set().is_some_and(|need| need.key == *key);
        is_listed && awaited.filter(|check| check.is_awaited()).any(is_it)
    };
    let daemon_sets = kept_out::find(engine, decisions)
        .into_iter()
        .filter(|kept_out| !is_waiting_for(&kept_out.key))
        .map(|kept_out| {
            let fix = kept_out::daemon_set_patch(engine, &kept_out.key, &kept_out.taints);
            Suspect::of_daemon_set(kept_out, fix)
        });
    pods.into_iter().map(Suspect::from).chain(daemon_sets).collect()
}

impl Report for Why {
    fn render(&self, page: &mut Page) {
        page.wrap();
        let down = if self.operator_running == Some(false) { "The operator is not running." } else { "" };
        match self.held {
            0 => page.line(0, GOOD, &format!("None of {} is held.", count(self.nodes, "node")), down),
            held => page.line(0, BAD, &format!("Held: {held} of {}.", count(self.nodes, "node")), down),
        }
        self.groups.first().inspect(|_| page.blank());
        for Group { reason, requirement, policies, cause, fix, alternative, untainted, nodes, .. } in &self.groups {
            let what = requirement
                .as_ref()
                .map_or((*reason).to_owned(), |label| format!("waiting for {}", one_line(label, 120)));
            let of = if policies.is_empty() { String::new() } else { format!(" ({})", some_of(policies)) };
            page.line(0, BOLD, &format!("{}:", count(nodes.len(), "node")), &format!("{what}{of}"));
            page.text(2, &one_line(cause, LONGEST_CAUSE));
            page.command(2, &format!("on {}", fitting(nodes, WIDTH - "  on  and 100000 more".len())));
            if *untainted > 0 {
                page.line(2, BAD, &format!("{untainted} of them lack the taint so far,"), "and take workloads");
            }
            page.fix(2, fix);
            if let Some(Alternative { cause, fix }) = alternative {
                page.text(2, &format!("or else: {}", one_line(cause, LONGEST_CAUSE)));
                fix.lines().skip(1).for_each(|command| page.command(7, command));
            }
        }
        self.bypasses.render(page);
        if !self.kept_out.is_empty() || self.escape.is_some() {
            page.blank();
        }
        if !self.kept_out.is_empty() {
            page.text(0, &format!("Also kept out: {}", some_of(&self.kept_out)));
        }
        self.escape.iter().for_each(|command| page.command(0, &format!("To open the gates regardless: {command}")));
    }
}

/// As many of the names as fit, and one at least.
fn fitting(names: &[Text], room: usize) -> String {
    let widths = names.iter().scan(0, |width, name| {
        *width += name.len() + 2;
        Some(*width)
    });
    let (shown, more) = names.split_at(widths.take(5).take_while(|width| *width <= room).count().max(1));
    let shown = shown.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
    if more.is_empty() { shown } else { format!("{shown} and {} more", more.len()) }
}
