//! `kubectl ntp cleanup`: takes off every node what the operator put there.

mod guard;
mod stop;
mod traces;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use taintgate_base::{Key, Text};
use taintgate_cluster::Client;
use taintgate_core::{
    facts::index::{Event, Feed},
    rules::Rules,
};
use taintgate_gate_client::{feeds, overrides, settings::SettingsFlags};

use self::{
    stop::Deployment,
    traces::{Traces, clean},
};
use super::edit::unless_gone;
use crate::{
    Outcome,
    output::{self, Format},
    read::{
        engine::{self, Extent},
        lease, list_failure, object_name,
    },
    render::{BAD, PLAIN, Page, Report, count},
};

const PARALLEL: usize = 16;
/// Longer than a running operator takes to put its traces back.
const COMEBACK: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Flags {
    /// Do not ask first. It is required where there is no terminal
    #[arg(long, short)]
    yes: bool,

    /// Show what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Afterwards delete every NodeTaintPolicy and NodeTaintOverride
    #[arg(long)]
    delete_policies: bool,

    /// First scale this Deployment to zero and wait for its pods to end
    #[arg(long, value_name = "NAMESPACE/DEPLOYMENT", value_parser = deployment)]
    stop_operator: Option<Key>,

    /// Before all else delete the MutatingWebhookConfiguration or MutatingAdmissionPolicyBinding of this name, so that
    /// no node joins with a taint afterwards. Repeat it for more
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "stop_operator")]
    delete_admission: Vec<String>,

    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

fn deployment(text: &str) -> Result<Key, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/DEPLOYMENT")?;
    Ok(Key::new(&object_name(namespace)?, &object_name(name)?))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cleanup {
    dry_run: bool,
    nodes: Vec<Traces>,
    deleted_policies: Vec<Text>,
    deleted_overrides: Vec<Text>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = engine::settings(&flags.settings)?;
    let mut engine = engine::take(client, settings.clone(), Extent::RulesAndNodes).await?;
    if !flags.dry_run {
        make_way(client, &flags, engine.rules()).await?;
        engine = engine::take(client, settings, Extent::RulesAndNodes).await?;
    } else if let Err(refusal) = guard::no_fences(client).await {
        eprintln!("warning: without --dry-run this would fail: {refusal:#}");
    }
    let rules = engine.rules();
    let traced = engine
        .index()
        .nodes()
        .map(|seen| (&seen.node, Traces::on(&seen.node, rules)))
        .filter(|(_, traces)| !traces.is_empty());
    let cleaning = stream::iter(traced).map(async |(node, mut traces)| {
        if !flags.dry_run {
            traces.error = clean(client, node.clone(), rules).await.err().map(|error| error.to_string());
        }
        traces
    });
    let mut cleanup = Cleanup {
        dry_run: flags.dry_run,
        nodes: cleaning.buffer_unordered(PARALLEL).collect().await,
        deleted_policies: Vec::new(),
        deleted_overrides: Vec::new(),
    };
    cleanup.nodes.sort_by(|a, b| a.node.cmp(&b.node));
    if !flags.dry_run && !cleanup.nodes.is_empty() {
        look_again(client, &mut cleanup.nodes, rules).await?;
    }
    let clean = cleanup.nodes.iter().all(|traces| traces.error.is_none());
    // The policies are needed to try again, so they stay after a failure.
    for policy in engine.index().policies().filter(|_| flags.delete_policies && clean) {
        if !flags.dry_run {
            let deleted = client.delete(&feeds::target(&Feed::Policies).path_of(&policy.name)?, &json!({})).await;
            unless_gone(deleted).with_context(|| format!("cannot delete the policy {}", policy.name))?;
        }
        cleanup.deleted_policies.push(policy.name.clone());
    }
    if flags.delete_policies && clean && rules.settings.nidhogg.is_none() {
        cleanup.deleted_overrides = delete_overrides(client, flags.dry_run).await?;
    }
    output::report(format, &cleanup)?;
    Ok(Outcome::clear_if(clean))
}

/// Stops what would undo the cleanup. Whatever can be refused beforehand is, with nothing changed.
async fn make_way(client: &Client, flags: &Flags, rules: &Rules) -> Result<()> {
    guard::no_fences(client).await?;
    let deployment = match &flags.stop_operator {
        Some(key) => Deployment::find(client, key).await?,
        None => None,
    };
    output::confirm(
        flags.yes,
        "This opens every gate, also on nodes that are not ready, and lifts dedicated nodes' taints.",
    )?;
    let enforcing = rules.gates.iter().any(|gate| !gate.policy.dry_run);
    if enforcing && deployment.is_none() {
        guard::no_leader(client, &flags.lease, Duration::ZERO).await?;
    }
    stop::delete_admission(client, &flags.delete_admission).await?;
    if let Some(deployment) = deployment {
        deployment.stop(client).await?;
        if enforcing {
            // It may have been another's Deployment. A leader that was killed leaves its Lease to lapse.
            guard::no_leader(client, &flags.lease, lease::FRESH + COMEBACK).await?;
        }
    }
    Ok(())
}

/// Fails the nodes whose traces are back. Nothing else shows an operator that runs without a Lease.
async fn look_again(client: &Client, cleaned: &mut [Traces], rules: &Rules) -> Result<()> {
    tokio::time::sleep(COMEBACK).await;
    let after = engine::take(client, rules.settings.clone(), Extent::RulesAndNodes).await;
    let after = after.context("the nodes were cleaned, but cannot be read again")?;
    for traces in cleaned.iter_mut().filter(|traces| traces.error.is_none()) {
        let back = after.index().node(&traces.node).map(|seen| Traces::on(&seen.node, rules));
        if let Some(back) = back.filter(|back| !back.is_empty()) {
            let cause = match back.annotations.is_empty() && back.conditions.is_empty() {
                true => "put back at once; change the node pool or controller that sets it",
                false => {
                    "put back at once, so an operator still runs; stop it, or pass --stop-operator NAMESPACE/DEPLOYMENT"
                }
            };
            *traces = Traces { error: Some(cause.to_owned()), ..back };
        }
    }
    Ok(())
}

/// One that stayed would open the gates of the next install. A role that may not list them gets a warning.
async fn delete_overrides(client: &Client, dry_run: bool) -> Result<Vec<Text>> {
    let (target, mut deleted) = (overrides::target(), Vec::new());
    let events = overrides::list(client).await.or_else(|error| {
        let failure = list_failure(&target, &error);
        match error.code() {
            Some(403) => output::warning(&format!("any NodeTaintOverride stays: {failure}")),
            // The CRDs were removed first, or the operator ran as Nidhogg.
            Some(404) => {}
            _ => return Err(failure),
        }
        Ok(Vec::new())
    })?;
    for event in events {
        let (Event::Put(Key { name, .. }, _) | Event::Unreadable(Key { name, .. })) = event else { continue };
        if !dry_run {
            let answer = client.delete(&target.path_of(&name)?, &json!({})).await;
            unless_gone(answer).with_context(|| format!("cannot delete the override {name}"))?;
        }
        deleted.push(name);
    }
    Ok(deleted)
}

impl Report for Cleanup {
    fn render(&self, page: &mut Page) {
        let (removed, cleaned, deleted) = if self.dry_run {
            ("would remove", "Would clean", "Would delete")
        } else {
            ("removed", "Cleaned", "Deleted")
        };
        for traces in &self.nodes {
            let taints = traces.taints.iter().map(|id| format!("taint {id}"));
            let conditions = traces.conditions.iter().map(|kind| format!("condition {kind}"));
            let annotations = (!traces.annotations.is_empty()).then(|| count(traces.annotations.len(), "annotation"));
            let all = taints.chain(conditions).chain(annotations).collect::<Vec<_>>().join(", ");
            match &traces.error {
                None => page.line(0, PLAIN, &format!("{}:", traces.node), &format!("{removed} {all}")),
                Some(error) => {
                    page.line(0, BAD, &format!("{}:", traces.node), &format!("cannot remove {all}: {error}"))
                }
            }
        }
        page.text(
            0,
            &format!("{cleaned} {}.", count(self.nodes.iter().filter(|traces| traces.error.is_none()).count(), "node")),
        );
        self.deleted_policies.iter().for_each(|policy| page.text(0, &format!("{deleted} the policy {policy}.")));
        self.deleted_overrides.iter().for_each(|name| page.text(0, &format!("{deleted} the override {name}.")));
    }
}
