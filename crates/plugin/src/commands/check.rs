//! `kubectl ntp check`: everything around the gates that would leave a node held or mislead an autoscaler.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use taintgate_api::status::TAINT_CONTESTED;
use taintgate_cluster::{Client, now};
use taintgate_core::engine::Engine;
use taintgate_gate_client::{rival, settings::SettingsFlags};

use crate::{
    Outcome,
    analyse::{
        Cause, Finding, Findings, Manifest, Snapshot,
        check::{
            self, admission, autoscalers,
            operator::{self, Lease},
            taints,
        },
        kept_out,
    },
    output::{self, Format},
    read::{
        self,
        engine::{self, Extent},
        installation, lease,
        partial::Gaps,
        rights, surroundings,
    },
};

/// Longer than a status may lag.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    /// Every node pool sets the gates' taints itself, so a cluster with no admission is no finding
    #[arg(long)]
    pre_tainted: bool,
    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let (settings, gaps, mut nothing) = (engine::settings(&flags.settings)?, Gaps::default(), Manifest::default());
    let (engine, mut around, lease) = tokio::join!(
        engine::take(client, settings, Extent::Cluster),
        surroundings::all(client, &gaps, &mut nothing),
        lease::read(client, &flags.lease)
    );
    let (engine, lease) = (engine?, around.or_unread("the operator's Lease", lease).unwrap_or(Lease::Absent));
    around.read_pending(client, &engine).await;
    let snapshot = Snapshot::new(&engine, &around, now());

    let mut found = Findings {
        findings: Vec::from_iter(operator::finding(&lease, neglected(client, &engine, &lease).await?)),
        skipped: around.unread.clone(),
    };
    found.findings.extend(check::of_gates(&snapshot, &kept_out::find(&snapshot)));
    found.take("contested taints", contested(client, &snapshot).await);
    if let Some(config) = &snapshot.rules.settings.nidhogg {
        let finding = |rights::Lack { account, rule }| {
            Finding::new(format!("ServiceAccount {account}"), Cause::RightMissing(rule), [])
        };
        found.take(
            "Nidhogg's permissions",
            rights::missing(client, config).await.map(|lacks| lacks.into_iter().map(finding)),
        );
    }
    found.findings.extend(autoscalers::uninformed(&snapshot));
    let admission = async {
        let (webhooks, probes) = (around.webhooks.as_ref(), admission::probes(&snapshot, flags.pre_tainted));
        let webhooks = webhooks.context("the mutatingwebhookconfigurations cannot be listed")?;
        Ok(admission::finding(&snapshot, &probes, installation::dry_runs(client, webhooks, &probes).await?))
    };
    found.take("admission", admission.await);
    output::report(format, &found).map(|()| Outcome::clear_if(found.findings.is_empty()))
}

impl Findings {
    pub fn take(&mut self, what: &str, part: Result<impl IntoIterator<Item = Finding>>) {
        match part {
            Ok(part) => self.findings.extend(part),
            Err(error) => self.skipped.push(format!("{what}: {error}")),
        }
    }
}

/// The policies and nodes that stay undone for [`GRACE`].
async fn neglected(client: &Client, engine: &Engine, lease: &Lease) -> Result<Vec<String>> {
    let before = operator::undone(engine, lease, now());
    if before.is_empty() {
        return Ok(Vec::new());
    }
    tokio::time::sleep(GRACE).await;
    let later = engine::take(client, engine.rules().settings.clone(), Extent::Cluster).await?;
    Ok(before.intersection(&operator::undone(&later, lease, now())).cloned().collect())
}

/// Only the operator sees a taint come back, and it says so in an Event.
pub async fn contested(client: &Client, snapshot: &Snapshot<'_>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if taints::undone(snapshot, |_| true).is_empty() {
        return Ok(findings);
    }
    let events = read::events(client, "default", format!("reason={TAINT_CONTESTED}")).await?;
    let reported: BTreeSet<_> = events.into_iter().map(|event| event.involved_object.name).collect();
    for ((taint, is_wanted), nodes) in taints::undone(snapshot, |node| reported.contains(node)) {
        let rival = rival::of(client, &nodes[0]).await?;
        findings.push(Finding::new(format!("Taint {taint}"), Cause::TaintContested { rival, is_wanted, nodes }, []));
    }
    Ok(findings)
}
