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
    check::{Cluster, Surroundings, fix::Step},
    kept_out::{joined, patch_command},
    lease, manifest,
    output::{self, BAD, BOLD, Format, GOOD, Page, Report, WARN, count, some_of},
    partial::Gaps,
    rehearsal::Lack,
    snapshot::{self, Extent},
    workload::{Id, Kind},
};

const TOLERATIONS: &str = "/spec/template/spec/tolerations";
/// About five seconds' worth, for a conflict or a webhook that has not seen the policy yet.
const TRIES: usize = 6;

#[derive(Args)]
pub struct Flags {
    /// The policy's name
    #[arg(value_parser = lease::name)]
    policy: String,
    /// Take the policy from this file, which need not be applied yet. May be repeated
    #[arg(long, short, value_name = "FILE", conflicts_with = "config_file")]
    filename: Vec<PathBuf>,
    /// Print the patches, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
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
    warning: Option<String>,
    error: Option<String>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let (name, gaps) = (Text::from(flags.policy.as_str()), Gaps::default());
    let mut given = if flags.filename.is_empty() { Default::default() } else { manifest::read(&flags.filename)? };
    let (engine, around) = tokio::join!(
        snapshot::take(client, snapshot::settings(&flags.settings)?, Extent::RulesAndNodes),
        Surroundings::read(client, &gaps, Vec::new(), Vec::new())
    );
    let mut engine = engine?;
    // It is the cluster's workloads that get patched.
    given.daemon_sets.clear();
    let in_file = given.put(&mut engine, |_| false);
    let gate = engine
        .rules()
        .gate(&name)
        .with_context(|| format!("there is no policy {name:?}; see `kubectl get ntp`, or pass its file with -f"))?;
    ensure!(!gate.dedicates(), "{name} dedicates nodes, and waits for nothing");
    if let Some(fault) = gate.fault.as_ref().filter(|fault| fault.is_invalid()) {
        bail!("{name} is invalid: {fault}");
    }
    let cluster = Cluster { in_file, ..Cluster::new(&engine, &around) };
    let is_meant = |policy: &Text| *policy == name;
    let addition = |(id, Lack { taints, needed_by, .. }): (Id, Lack)| {
        let stored = engine.index().daemon_set(&id.key).filter(|_| id.kind == Kind::DaemonSet);
        let by_webhook =
            stored.map(|stored| preview::daemon_set(engine.rules(), engine.index(), stored, now()).to_tolerate);
        let is_injected = |id: &TaintId| by_webhook.iter().flatten().any(|(taint, dry_run)| !dry_run && taint.is(id));
        // The webhook knows only the policies that have been applied.
        let injected =
            !cluster.in_file.contains(&name) && around.to_inject([&id.key]).is_none() && taints.iter().all(is_injected);
        let command = match injected {
            true => format!("kubectl -n {} patch daemonset {} --type=merge -p '{{}}'", id.key.namespace, id.key.name),
            false => patch_command(&id.kind.to_string(), &id.key, cluster.has_tolerations(&id), &taints),
        };
        Addition { workload: id.to_string(), id, taints, needed_by, injected, command, warning: None, error: None }
    };
    let lacks = cluster.trial().enforcing(is_meant).lacks(&is_meant);
    for Step::Run(step) | Step::Write(step) in cluster.waiting_out(&lacks) {
        output::warning(&format!("the rollout taints each running node in turn, unless you first run: {step}"));
    }
    let workloads: Vec<Addition> = lacks.into_iter().map(addition).collect();
    let skipped = around.unread.iter().cloned().chain(gate.flaw().map(|flaw| flaw.to_string())).collect();
    let mut report = Tolerating { policy: name.clone(), dry_run: flags.dry_run, workloads, skipped, is_done: false };
    if !flags.dry_run && !report.workloads.is_empty() {
        let names = some_of(report.workloads.iter().map(|workload| &workload.workload));
        ensure!(
            flags.yes || output::confirmed(&format!("This rolls the pods of {names}. Go on?"))?,
            "nothing was changed"
        );
        for addition in &mut report.workloads {
            let is_reset = around.workloads.get(&addition.id).is_some_and(|workload| workload.is_reset);
            match add(client, addition).await {
                Ok(stored) => addition.warning = reverts(addition, &stored, is_reset),
                // What comes later would be awaited with no way to start.
                Err(error) => {
                    addition.error = Some(format!("{error:#}"));
                    break;
                }
            }
        }
        report.is_done = true;
    }
    output::report(format, &report)?;
    Ok(Outcome::clear_if(report.workloads.iter().all(|workload| workload.error.is_none())))
}

/// Returns the workload as it was before.
async fn add(client: &Client, addition: &Addition) -> Result<Value> {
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
            Ok(after) if tolerations(&after, &addition.taints)?.1.is_empty() => return Ok(before),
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

/// Who will undo a direct patch, or conflict with it.
fn reverts(addition: &Addition, before: &Value, is_reset: bool) -> Option<String> {
    let metadata = &before["metadata"];
    let first = |list: &str, field: &str, value: Value, name: &str| {
        metadata[list]
            .as_array()?
            .iter()
            .find(|entry| entry[field] == value)
            .and_then(|entry| entry[name].as_str().map(str::to_owned))
    };
    let owner = (is_reset.then(|| "the add-on manager".to_owned()))
        .or_else(|| first("ownerReferences", "controller", json!(true), "kind").map(|kind| format!("its {kind}")))
        .or_else(|| first("managedFields", "operation", json!("Apply"), "manager"))
        .or_else(|| metadata["labels"]["app.kubernetes.io/managed-by"].as_str().map(str::to_owned))?;
    let or = match addition.needed_by {
        None => ", or let the webhook inject it, as it does by default".to_owned(),
        Some(_) => String::new(),
    };
    (!addition.injected)
        .then(|| format!("{owner} manages it, and may take the toleration off; add it to the source as well{or}"))
}

impl Report for Tolerating {
    fn render(&self, page: &mut Page) {
        let tried = self.workloads.iter().position(|workload| workload.error.is_some()).unwrap_or(usize::MAX);
        for (at, workload) in self.workloads.iter().enumerate() {
            let why =
                workload.needed_by.as_ref().map_or("which is awaited".to_owned(), |by| format!("which {by} needs"));
            let verb = if self.is_done && at < tried { "now tolerates" } else { "does not tolerate" };
            page.line(
                0,
                BOLD,
                &format!("{},", workload.workload),
                &format!("{why}, {verb} {}", joined(&workload.taints)),
            );
            if self.dry_run {
                page.command(2, &workload.command);
            }
            workload.warning.iter().for_each(|warning| page.line(2, WARN, "warning:", warning));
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
