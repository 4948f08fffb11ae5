//! `kubectl ntp tolerate`: adds the tolerations that a policy's DaemonSets lack, and those of what they need.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taintgate_base::{
    Text,
    taint::{TaintId, Toleration},
};
use taintgate_cluster::{Client, client::Patch, now, retry};
use taintgate_core::rules::preview;
use taintgate_gate_client::settings::SettingsFlags;

use crate::{
    Outcome,
    analyse::{Fix, Manifest, Snapshot, Step, rehearsal::Lack},
    output::{self, Format},
    read::{
        engine::{self, Extent},
        manifest, object_name,
        partial::Gaps,
        surroundings,
    },
    render::{BAD, BOLD, GOOD, Page, Report, WARN, count, joined, policy_file::Line, some_of},
    workload::Id,
};

const TOLERATIONS: &str = "/spec/template/spec/tolerations";
/// About five seconds' worth, for a conflict or a webhook that has not seen the policy yet.
const TRIES: usize = 6;

#[derive(Args)]
pub struct Flags {
    /// The policy's name
    #[arg(value_parser = object_name)]
    policy: String,
    /// Take the policy from this file, which need not be applied yet. May be repeated
    #[arg(long, short, value_name = "FILE", conflicts_with = "config_file")]
    filename: Vec<PathBuf>,
    /// Print the patches, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first. It is required where there is no terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    settings: SettingsFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tolerating {
    policy: Text,
    dry_run: bool,
    workloads: Vec<Addition>,
    skipped: Vec<String>,
    #[serde(skip)]
    is_done: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Addition {
    #[serde(skip)]
    id: Id,
    workload: String,
    taints: BTreeSet<TaintId>,
    /// The requirement that needs it, unless it is awaited itself.
    needed_by: Option<Text>,
    /// Whether the webhook adds them, so that the field stays its manager's.
    injected: bool,
    command: String,
    #[serde(skip)]
    step: Step,
    warning: Option<String>,
    error: Option<String>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let (name, gaps) = (Text::from(flags.policy.as_str()), Gaps::default());
    let mut given = if flags.filename.is_empty() { Default::default() } else { manifest::read(&flags.filename)? };
    let mut nothing = Manifest::default();
    let (engine, mut around) = tokio::join!(
        engine::take(client, engine::settings(&flags.settings)?, Extent::RulesAndNodes),
        surroundings::all(client, &gaps, &mut nothing)
    );
    let mut engine = engine?;
    // It is the cluster's workloads that get patched.
    given.daemon_sets.clear();
    around.in_file = given.put(&mut engine, |_| false, now());
    let gate = engine
        .rules()
        .gate(&name)
        .with_context(|| format!("there is no policy {name:?}; see `kubectl get ntp`, or pass its file with -f"))?;
    ensure!(!gate.dedicates(), "{name} dedicates nodes, and waits for nothing");
    if let Some(fault) = gate.fault.as_ref().filter(|fault| fault.is_invalid()) {
        bail!("{name} is invalid: {fault}");
    }
    let snapshot = Snapshot::new(&engine, &around, now());
    let is_meant = |policy: &Text| *policy == name;
    let addition = |(id, Lack { taints, needed_by, .. }): (Id, Lack)| {
        let stored = engine.index().daemon_set(&id.key).filter(|_| id.is_daemon_set());
        let by_webhook =
            stored.map(|stored| preview::daemon_set(engine.rules(), engine.index(), stored, now()).to_tolerate);
        let is_injected = |id: &TaintId| by_webhook.iter().flatten().any(|(taint, dry_run)| !dry_run && taint.is(id));
        // The webhook knows only the policies that have been applied.
        let injected = !around.in_file.contains(&name)
            && around.blocks_injection(&id.key).is_none()
            && taints.iter().all(is_injected);
        let step = if injected { Step::Touch(id.key.clone()) } else { snapshot.tolerate(&id, &taints) };
        let warning = around
            .manager(&id)
            .filter(|_| !injected)
            .map(|manager| format!("{manager} manages it, and may take the toleration off"));
        Addition {
            workload: id.to_string(),
            id,
            taints,
            needed_by,
            injected,
            command: command(&step),
            step,
            warning,
            error: None,
        }
    };
    let lacks = snapshot.trial().enforcing(is_meant).lacks(&is_meant);
    for step in snapshot.waiting_out(&lacks) {
        output::warning(&format!(
            "the rollout taints each running node in turn, unless you first run: {}",
            command(&step)
        ));
    }
    let workloads: Vec<Addition> = lacks.into_iter().map(addition).collect();
    let skipped = around.unread.iter().cloned().chain(gate.flaw().map(|flaw| flaw.to_string())).collect();
    let mut report = Tolerating { policy: name.clone(), dry_run: flags.dry_run, workloads, skipped, is_done: false };
    if !flags.dry_run && !report.workloads.is_empty() {
        let names = some_of(report.workloads.iter().map(|workload| &workload.workload));
        output::confirm(flags.yes, &format!("This rolls the pods of {names}."))?;
        for addition in &mut report.workloads {
            addition.error = add(client, addition).await.err().map(|error| format!("{error:#}"));
            // What comes later would be awaited with no way to start.
            if addition.error.is_some() {
                break;
            }
        }
        report.is_done = true;
    }
    output::report(format, &report)?;
    Ok(Outcome::clear_if(report.workloads.iter().all(|workload| workload.error.is_none())))
}

fn command(step: &Step) -> String {
    step.lines()
        .into_iter()
        .find_map(|line| if let Line::Command(command) = line { Some(command) } else { None })
        .unwrap_or_default()
}

async fn add(client: &Client, addition: &Addition) -> Result<()> {
    let Id { kind, key } = &addition.id;
    let path = kind.target().within(&key.namespace).path_of(&key.name)?;
    for delay in [Duration::ZERO].into_iter().chain(retry::delays()).take(TRIES) {
        tokio::time::sleep(delay).await;
        let before: Value = client.get(&path).await?;
        let (mut list, missing) = tolerations(&before, &addition.taints)?;
        list.extend(missing.iter().map(|id| id.toleration()));
        let patch = match addition.injected {
            true => json!({}),
            false => {
                json!({"metadata": {"resourceVersion": before["metadata"]["resourceVersion"]}, "spec": {"template": {"spec": {"tolerations": list}}}})
            }
        };
        match client.patch::<Value>(&path, Patch::Merge, &patch).await {
            Ok(after) if tolerations(&after, &addition.taints)?.1.is_empty() => return Ok(()),
            Err(error) if error.code() != Some(409) => return Err(error.into()),
            _ => {}
        }
    }
    match addition.injected {
        true => bail!(
            "the webhook did not add it; see that a replica is ready, and that webhook.daemonSets.namespaces has {}",
            key.namespace
        ),
        false => bail!("something keeps changing it, or taking the toleration off; run this again"),
    }
}

/// The workload's own, and the taints among these that it does not tolerate by key.
fn tolerations<'t>(workload: &Value, taints: &'t BTreeSet<TaintId>) -> Result<(Vec<Value>, Vec<&'t TaintId>)> {
    let list =
        Option::<Vec<Value>>::deserialize(workload.pointer(TOLERATIONS).unwrap_or(&Value::Null))?.unwrap_or_default();
    let own = list.iter().map(Toleration::deserialize).collect::<Result<Vec<_>, _>>()?;
    let missing = taints.iter().filter(|id| !own.contains(&Toleration::from(*id))).collect();
    Ok((list, missing))
}

impl Report for Tolerating {
    fn render(&self, page: &mut Page) {
        let tried = self.workloads.iter().position(|workload| workload.error.is_some()).unwrap_or(usize::MAX);
        for (at, workload) in self.workloads.iter().enumerate() {
            let why =
                workload.needed_by.as_ref().map_or("which is awaited".to_owned(), |by| format!("which {by} needs"));
            let verb = if self.is_done && at < tried { "now also tolerates" } else { "does not tolerate" };
            page.line(
                0,
                BOLD,
                &format!("{},", workload.workload),
                &format!("{why}, {verb} {}", joined(&workload.taints)),
            );
            workload.warning.iter().for_each(|warning| page.line(2, WARN, "warning:", warning));
            if self.dry_run || workload.warning.is_some() {
                page.fix(
                    2,
                    &Fix::new(
                        if self.dry_run { "add the toleration" } else { "make it last" },
                        [workload.step.clone()],
                    ),
                );
            }
            workload.error.iter().for_each(|error| page.line(2, BAD, "error:", error));
        }
        self.skipped.iter().for_each(|skipped| page.line(0, WARN, "Not checked:", skipped));
        match self.workloads.len().min(tried) {
            _ if self.workloads.is_empty() => {
                page.line(0, GOOD, &format!("No toleration is missing for {}.", self.policy), "")
            }
            done if self.is_done => page.text(0, &format!("Patched {}.", count(done, "workload"))),
            wanted => page.text(0, &format!("Would patch {}.", count(wanted, "workload"))),
        }
    }
}
