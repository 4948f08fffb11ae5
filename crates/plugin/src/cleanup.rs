//! `kubectl ntp cleanup`: takes off every node what the operator put there.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_cluster::{Client, Error, client::Patch, feeds::POLICIES, nodes, retry, settings::SettingsFlags};
use taintgate_core::{
    Text,
    decide::{ConditionChange, is_published},
    facts::{Key, Node},
    record::Stored,
    rules::Rules,
    taint::{Taint, TaintId},
};
use tokio::time::{Instant, sleep};

use crate::{
    Outcome,
    lease::{self, Lease},
    output::{self, BAD, Format, PLAIN, Page, Report, count},
    snapshot::{self, Extent},
};

const PARALLEL: usize = 16;
const TRIES: usize = 10;
/// A pod on a dead node never ends, and must not block an uninstall.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// API servers reload their admission policies once a second, and nothing shows when all of them have.
const ADMISSION_RELOAD: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    /// Do not ask first. It asks only on a terminal
    #[arg(long, short)]
    yes: bool,

    /// Show what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Afterwards delete every NodeTaintPolicy
    #[arg(long)]
    delete_policies: bool,

    /// First scale this Deployment to zero and wait for its pods to end
    #[arg(long, value_name = "NAMESPACE/DEPLOYMENT", value_parser = deployment)]
    stop_operator: Option<Key>,

    /// Before all else delete the MutatingWebhookConfiguration or MutatingAdmissionPolicyBinding of this name, so that
    /// no node joins with a taint afterwards. Repeat it for more
    #[arg(long, value_name = "NAME", value_parser = lease::name, requires = "stop_operator")]
    delete_admission: Vec<String>,

    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

fn deployment(text: &str) -> Result<Key, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/DEPLOYMENT")?;
    Ok(Key::new(&lease::name(namespace)?, &lease::name(name)?))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cleanup {
    dry_run: bool,
    nodes: Vec<Traces>,
    deleted_policies: Vec<Text>,
}

/// What the operator has on one node.
#[derive(Serialize)]
struct Traces {
    node: Text,
    taints: Vec<TaintId>,
    annotations: Vec<String>,
    conditions: Vec<Text>,
    error: Option<String>,
}

impl Traces {
    /// Taints count if they are recorded, or a live policy's on a node that it selects, as the webhook's are.
    fn on(node: &Node, rules: &Rules) -> Self {
        let claims =
            rules.gates.iter().filter(|gate| !gate.policy.dry_run).filter_map(|gate| gate.policy.claim.as_ref());
        let recorded =
            || node.record.valid().into_iter().flat_map(|record| &record.gates).flat_map(|entry| &entry.taints);
        let ours = |id: &TaintId| {
            recorded().any(|own| own == id)
                || rules.settings.sweeps(&id.key)
                || claims.clone().any(|claim| claim.owns(id) && claim.selector.matches(&node.labels))
        };
        let stamps = node
            .stamps
            .iter()
            .map(|(key, _)| key)
            .filter(|key| key.starts_with(keys::PREFIX) || rules.settings.sweeps(key));
        Self {
            node: node.name.clone(),
            taints: node.taints.iter().map(Taint::id).filter(ours).collect(),
            annotations: stamps
                .map(Text::to_string)
                .chain((node.record != Stored::Absent).then(|| keys::STATE.to_owned()))
                .collect(),
            conditions: node.conditions.iter().filter(|it| is_published(it)).map(|it| it.kind.clone()).collect(),
            error: None,
        }
    }

    fn is_empty(&self) -> bool {
        self.taints.is_empty() && self.annotations.is_empty() && self.conditions.is_empty()
    }
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = flags.settings.load().map_err(anyhow::Error::msg)?;
    if !flags.dry_run {
        ensure!(flags.yes || !std::io::stdin().is_terminal() || confirmed()?, "nothing was changed");
        delete_admission(client, &flags.delete_admission).await?;
        if let Some(deployment) = &flags.stop_operator {
            stop(client, deployment).await.with_context(|| format!("cannot stop the Deployment {deployment}"))?;
        }
    }
    let engine = snapshot::take(client, settings, Extent::RulesAndNodes).await?;
    let rules = engine.rules();
    if !flags.dry_run
        && flags.stop_operator.is_none()
        && rules.gates.iter().any(|gate| !gate.policy.dry_run)
        && let Lease::Held(lease) = lease::read(client, &flags.lease).await
    {
        bail!(
            "an operator holds the Lease {lease} and would put it all back; stop it, or pass --stop-operator NAMESPACE/DEPLOYMENT"
        );
    }
    let traced =
        engine.index().nodes().map(|seen| (&seen.node, Traces::on(&seen.node, rules))).filter(|(_, it)| !it.is_empty());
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
    };
    cleanup.nodes.sort_by(|a, b| a.node.cmp(&b.node));
    let clean = cleanup.nodes.iter().all(|traces| traces.error.is_none());
    // The policies are needed to try again, so they stay after a failure.
    for policy in engine.index().policies().filter(|_| flags.delete_policies && clean) {
        if !flags.dry_run {
            let deleted = client.delete(&format!("{POLICIES}/{}", policy.name), &json!({})).await;
            unless_gone(deleted).with_context(|| format!("cannot delete the policy {}", policy.name))?;
        }
        cleanup.deleted_policies.push(policy.name.clone());
    }
    output::report(format, &cleanup)?;
    Ok(Outcome::clear_if(clean))
}

fn confirmed() -> Result<bool> {
    eprint!(
        "This opens every gate, also on nodes that are not ready, and lifts dedicated nodes' taints. Go on? [y/N] "
    );
    std::io::stderr().flush()?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn unless_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

async fn delete_admission(client: &Client, names: &[String]) -> Result<()> {
    const KINDS: [&str; 3] = [
        "v1/mutatingwebhookconfigurations",
        "v1/mutatingadmissionpolicybindings",
        "v1beta1/mutatingadmissionpolicybindings",
    ];
    let mut any = false;
    for object in names.iter().flat_map(|name| KINDS.map(|kind| format!("{kind}/{name}"))) {
        let deleted = client.delete(&format!("/apis/admissionregistration.k8s.io/{object}"), &json!({})).await;
        any |= unless_gone(deleted).with_context(|| format!("cannot delete {object}"))?.is_some();
    }
    if any {
        sleep(ADMISSION_RELOAD).await;
    }
    Ok(())
}

async fn stop(client: &Client, Key { namespace, name }: &Key) -> Result<()> {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}");
    let Some(deployment) = unless_gone(client.get::<Value>(&path).await)? else { return Ok(()) };
    client.patch::<Value>(&format!("{path}/scale"), Patch::Merge, &json!({"spec": {"replicas": 0}})).await?;
    let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector: Vec<String> =
        labels.map(|(key, value)| format!("{key}%3D{}", value.as_str().unwrap_or_default())).collect();
    let live = "fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
    let pods = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={}&{live}", selector.join(","));
    let deadline = Instant::now() + STOP_PATIENCE;
    while client.get::<Value>(&pods).await?["items"].as_array().is_some_and(|pods| !pods.is_empty()) {
        if Instant::now() >= deadline {
            eprintln!("warning: pods of {namespace}/{name} have not ended; going on");
            break;
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

async fn clean(client: &Client, mut node: Node, rules: &Rules) -> Result<(), Error> {
    let mut delays = retry::delays().take(TRIES);
    loop {
        let Err(error) = unless_gone(strip(client, &node, rules).await) else { return Ok(()) };
        let passing = error.code().is_none_or(|code| matches!(code, 409 | 429 | 500..));
        let Some(delay) = delays.next().filter(|_| passing) else { return Err(error) };
        sleep(delay.max(error.retry_after().unwrap_or_default())).await;
        node = nodes::get(client, &node.name).await.unwrap_or(node);
    }
}

async fn strip(client: &Client, node: &Node, rules: &Rules) -> Result<(), Error> {
    let traces = Traces::on(node, rules);
    let taints: Vec<Taint> = node.taints.iter().filter(|taint| !traces.taints.contains(&taint.id())).cloned().collect();
    let annotations: Vec<_> = traces.annotations.into_iter().map(|key| (key, None)).collect();
    let written = nodes::write(client, &node.name, &node.version, Some(&taints), &annotations).await?;
    let conditions: Vec<_> = traces.conditions.into_iter().map(ConditionChange::Remove).collect();
    if !conditions.is_empty() {
        nodes::write_conditions(client, &node.name, &written.version, &conditions).await?;
    }
    Ok(())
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
    }
}
