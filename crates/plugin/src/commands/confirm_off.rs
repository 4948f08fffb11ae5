//! `kubectl ntp confirm-off NODE`: a person's or a tool's word that a machine is off.
//!
//! The word is tied to the Node UID, boot, episode and pulse that were read before the question was put.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use taintgate_api::{
    fence::{
        NodeFence, SOURCE_CONFIRM_OFF,
        episode::{Confirmation, NodeFenceStatus, Phase, Reason},
        pulse::{Lease, Pulse},
    },
    keys,
    policy::ConditionStatus,
};
use taintgate_base::{selector::is_subdomain, text::one_line};
use taintgate_cluster::{
    Client,
    client::Patch,
    now,
    watch::{Slim, Target},
};
use taintgate_fence_client::wire;
use taintgate_fence_core::controller::{Node, refusal};

use super::fence;
use crate::{
    Outcome,
    output::{self, Format},
    read::user,
    render::{Page, Report},
};

/// How long the controller may take to open an episode. A change of leader fits into it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/
    node: String,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Refuse unless the Node has this UID. A tool reads it before it cuts the power
    #[arg(long, value_name = "UID")]
    node_uid: Option<String>,

    /// Refuse unless this is the NodeFence's status.episode
    #[arg(long, value_name = "EPISODE")]
    episode: Option<String>,
}

#[derive(Serialize)]
struct Confirmed<'a> {
    node: &'a str,
    confirmation: Confirmation,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let name = flags.node.strip_prefix("node/").unwrap_or(&flags.node);
    ensure!(is_subdomain(name), "{name:?} cannot be a node's name; see `kubectl get nodes`");
    let (node, pulse) = (silent_node(client, name).await?, pulse(client, name).await?);
    if let Some(uid) = flags.node_uid.filter(|uid| **uid != *node.uid) {
        bail!("nothing was confirmed: the confirmation is for the Node UID {uid:?}, not {:?}", &*node.uid);
    }
    let known = fence::read(client, name).await?.and_then(|fence| fence.status);
    known.iter().try_for_each(|status| awaits_proof(name, status))?;
    let pinned = flags.episode.or(known.map(|status| status.episode));
    if !flags.yes {
        ask(&node)?;
    }
    let created = if pinned.is_none() { create(client, name).await? } else { None };
    match (confirm(client, &node, pulse, pinned).await, created) {
        (Ok(confirmation), _) => {
            output::report(format, &Confirmed { node: name, confirmation }).map(|()| Outcome::Clear)
        }
        (Err(error), None) => Err(error),
        (Err(error), Some(uid)) => {
            match client.delete(&fence::all().path_of(name)?, &json!({"preconditions": {"uid": uid}})).await {
                Err(left) if !matches!(left.code(), Some(404 | 409)) => bail!(
                    "{error:#}; the NodeFence that was created for it is left ({left}), so run: \
                     kubectl delete nodefence {name}"
                ),
                _ => Err(error),
            }
        }
    }
}

/// Writes the confirmation, unless the node or its episode is no longer as it was read.
async fn confirm(client: &Client, node: &Node, last: Pulse, pinned: Option<String>) -> Result<Confirmation> {
    let name = &*node.name;
    let status = episode(client, name).await?;
    let confirmation = Confirmation {
        node_uid: node.uid.to_string(),
        boot_id: node.boot_id.to_string(),
        episode: pinned.unwrap_or_else(|| status.episode.clone()),
        pulse: last,
        at: now().to_string(),
        by: user(client).await,
    };
    awaits_proof(name, &status)?;
    if let Some(why) = refusal(&confirmation, &silent_node(client, name).await?, &pulse(client, name).await?, &status) {
        bail!("nothing was confirmed: {why}; check the machine again");
    }
    let patch = json!({"spec": {"confirmation": confirmation}});
    let written = client.patch::<IgnoredAny>(&fence::all().path_of(name)?, Patch::Merge, &patch).await;
    written.with_context(|| format!("cannot write the confirmation to the NodeFence {name}"))?;
    if let Some(halt) =
        status.blocker.filter(|blocker| matches!(blocker.reason, Reason::Paused | Reason::PolicyInvalid))
    {
        let (why, policy) = (one_line(&halt.message, 1000), one_line(&status.policy, 253));
        eprintln!("warning: the confirmation has no effect yet: {why}; run: kubectl edit nodefencepolicy {policy}");
    }
    Ok(confirmation)
}

async fn pulse(client: &Client, name: &str) -> Result<Pulse> {
    let leases = Target::all("coordination.k8s.io", "v1", "leases").within("kube-node-lease");
    let lease = leases.find::<Lease>(client, name).await;
    let lease = lease.with_context(|| format!("cannot read the Lease {name} in kube-node-lease"))?.unwrap_or_default();
    let ready_heartbeat_time = read_node(client, name).await?.heartbeat;
    Ok(Pulse { lease_renew_time: lease.spec.renew_time.unwrap_or_default(), ready_heartbeat_time })
}

async fn read_node(client: &Client, name: &str) -> Result<Node> {
    wire::nodes()
        .get(client, name)
        .await
        .map(wire::Node::shrink)
        .with_context(|| format!("cannot read the node {name}"))
}

async fn silent_node(client: &Client, name: &str) -> Result<Node> {
    let node = read_node(client, name).await?;
    ensure!(
        node.ready() != Some(ConditionStatus::True),
        "{name} is Ready; if the machine is off, Kubernetes notices within a minute, so try again then"
    );
    Ok(node)
}

fn awaits_proof(name: &str, status: &NodeFenceStatus) -> Result<()> {
    match status.phase {
        Phase::Suspect | Phase::Admitted | Phase::Fencing => Ok(()),
        Phase::OutOfService | Phase::Drained => bail!("{name} is already proven off; see: kubectl ntp why {name}"),
        Phase::Recovering => bail!(
            "{name} has run since its episode began; wait for the next one, or end this one with: \
             kubectl delete nodefence {name}"
        ),
    }
}

fn ask(node: &Node) -> Result<()> {
    let name = &node.name;
    eprint!(
        "Kubernetes will delete the pods of {name} (UID {}) by force, detach their volumes and start them elsewhere.\n\
         If the machine still runs, those volumes get two writers and their data can be destroyed.\n\
         NotReady, or no answer to ping, does not mean that it is off: look at its power, by its BMC or cloud console.\n\n\
         If it is off, type its name: ",
        node.uid
    );
    std::io::stderr().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(answer.trim() == &**name, "nothing was confirmed; type the node's name, or pass --yes");
    Ok(())
}

/// Creates the NodeFence and returns its UID, unless there is one. The label keeps the controller from acting on it
/// before it is confirmed.
async fn create(client: &Client, name: &str) -> Result<Option<String>> {
    let fence = json!({
        "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "spec": {},
        "metadata": {"name": name, "labels": {keys::SOURCE: SOURCE_CONFIRM_OFF}},
    });
    match client.create::<NodeFence>(&fence::all().path(), &fence).await {
        Ok(created) => Ok(created.metadata.uid),
        Err(error) if error.code() == Some(409) => Ok(None),
        Err(error) if error.code() == Some(404) => {
            bail!("fencing is not installed; run: {}", taintgate_cluster::crds::APPLY)
        }
        Err(error) => bail!("cannot create the NodeFence {name}: {error}"),
    }
}

/// The node's episode, once the controller has held it against its policy.
async fn episode(client: &Client, name: &str) -> Result<NodeFenceStatus> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        let fence = fence::read(client, name).await?.filter(|fence| fence.metadata.deletion_timestamp.is_none());
        let status = fence.with_context(|| format!("nothing was confirmed: {name} has no episode now"))?.status;
        if let Some(status) = status.filter(|status| status.phase != Phase::Suspect || status.blocker.is_some()) {
            return Ok(status);
        }
        ensure!(
            tokio::time::Instant::now() < deadline,
            "nothing was confirmed: the NodeFence {name} gets no status; is `taintgate fence controller` running?"
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

impl Report for Confirmed<'_> {
    fn render(&self, page: &mut Page) {
        page.text(0, &format!("{} is confirmed off. Keep it off until its NodeFence is Drained:", self.node));
        page.text(2, &format!("kubectl get nodefence {} --watch", self.node));
    }
}
