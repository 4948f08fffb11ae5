//! `kubectl ntp plan -f FILE`: the operator's engine, rehearsed with the file's objects put in. With
//! `--config-file` instead, it is rehearsed as it would start in Nidhogg's place.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use taintgate_base::Cap;
use taintgate_cluster::{Client, now};
use taintgate_core::rules::Settings;
use taintgate_gate_client::settings::SettingsFlags;

use crate::{
    Outcome,
    analyse::{
        Manifest, Snapshot,
        plan::{Before, Note, Plan},
    },
    output::{self, Format},
    read::{
        early,
        engine::{self, Extent},
        manifest,
        partial::Gaps,
        rights, surroundings,
    },
};

#[derive(Args)]
pub struct Flags {
    /// A file or folder of NodeTaintPolicies or annotated DaemonSets; - reads standard input. May be repeated
    #[arg(long, short, required_unless_present = "config_file", value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Exit with 1 on any finding, or if part of the cluster cannot be read
    #[arg(long)]
    strict: bool,
    /// How many running nodes may be tainted: a count, or a share of all nodes. Exit with 1 if more would be
    #[arg(long, value_name = "N|N%", value_parser = limit)]
    max_tainted: Option<Cap>,
    #[command(flatten)]
    settings: SettingsFlags,
}

fn limit(text: &str) -> Result<Cap, &'static str> {
    let given = text.parse().map_or_else(|_| IntOrString::String(text.to_owned()), IntOrString::Int);
    Cap::try_from(&given).map_err(|_| "write a count, such as 3, or a share from 0% to 100%")
}

/// What the flags name, found valid before any cluster is needed.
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
            settings: engine::settings(&self.settings)?,
            manifest: if swap { Manifest::default() } else { manifest::read(&self.filename)? },
            flags: self,
        })
    }
}

pub async fn run(client: &Client, input: Input, format: Option<Format>) -> Result<Outcome> {
    let Input { flags, settings, mut manifest } = input;
    manifest.place_in(client.namespace());
    let gaps = Gaps::looking_in(manifest.namespaces_named());
    let (engine, mut around) = tokio::join!(
        engine::take(client, settings, Extent::Readable(&gaps)),
        surroundings::all(client, &gaps, &mut manifest)
    );
    let mut engine = engine?;
    let before = Before::of(&engine, now());
    around.in_file = manifest.put(&mut engine, |key| around.blocks_injection(key).is_none(), now());
    engine::complete(&mut engine, client, Extent::Readable(&gaps)).await?;
    let changes = before.play(&mut engine, &around.in_file, now());
    around.note(&gaps);
    around.unread.extend(manifest.skipped);
    around.read_pending(client, &engine).await;
    around.read_label_writers(client, &engine).await;
    around.read_pod_templates(client, &engine).await;

    let (snapshot, concerned) = (Snapshot::new(&engine, &around, now()), changes.concerned.clone());
    let mut plan = Plan::of(&snapshot, changes, flags.max_tainted);
    plan.check.take("contested taints", super::check::contested(client, &snapshot).await);
    if concerned.iter().filter_map(|name| snapshot.rules.gate(name)).any(|gate| gate.policy.early_pods.is_some()) {
        let found = early::find(client, &snapshot, |_, policy| concerned.contains(policy)).await;
        plan.early_pods = found.inspect_err(|error| plan.check.skipped.push(format!("early pods: {error}"))).ok();
    }
    if let Some(config) = &snapshot.rules.settings.nidhogg {
        let unread = |error: &_| {
            output::warning(&format!("the permissions of Nidhogg's ServiceAccount are not checked: {error}"))
        };
        for rights::Lack { account, rule } in
            rights::missing(client, config).await.inspect_err(unread).unwrap_or_default()
        {
            plan.warnings.push(format!("the ServiceAccount {account} lacks a permission; add this RBAC rule: {rule}"));
        }
    }
    plan.notes.extend((flags.strict && !plan.check.skipped.is_empty()).then_some(Note::FailsForAGap));
    output::report(format, &plan).map(|()| Outcome::clear_if(plan.passes(flags.strict)))
}
