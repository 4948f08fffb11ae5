//! `kubectl ntp confirm-off NODE`: a person's or a tool's word that a machine is off.
//!
//! The word is tied to the Node UID, boot and episode that were read before the question was put.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use taintgate_api::{
    fence::{
        FENCES,
        episode::{Confirmation, NodeFenceStatus, Phase},
    },
    policy::ConditionStatus,
};
use taintgate_cluster::{Client, client::Patch, nodes, now};
use taintgate_core::{facts::Node, selector::is_subdomain, text::one_line};
use taintgate_fence_core::controller::refusal;

use crate::{
    Outcome, fence,
    output::{self, Format, Page, Report},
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
    let node = silent_node(client, name).await?;
    let known = fence::read(client, name).await?.and_then(|fence| fence.status);
    known.iter().try_for_each(|status| awaits_proof(name, status))?;
    let pinned = flags.episode.or(known.map(|status| status.episode));
    if !flags.yes {
        ask(&node)?;
    }
    let status = episode(client, name, pinned.is_none()).await?;
    let confirmation = Confirmation {
        node_uid: flags.node_uid.unwrap_or_else(|| node.uid.to_string()),
        boot_id: node.boot_id.to_string(),
        episode: pinned.unwrap_or_else(|| status.episode.clone()),
        at: now().to_string(),
        by: user(client).await,
    };
    awaits_proof(name, &status)?;
    if let Some(why) = refusal(&confirmation, &silent_node(client, name).await?, &status) {
        bail!("nothing was confirmed: {why}; check the machine again");
    }
    let patch = json!({"spec": {"confirmation": confirmation}});
    let written = client.patch::<IgnoredAny>(&format!("{FENCES}/{name}"), Patch::Merge, &patch).await;
    written.with_context(|| format!("cannot write the confirmation to the NodeFence {name}"))?;
    output::report(format, &Confirmed { node: name, confirmation }).map(|()| Outcome::Clear)
}

async fn silent_node(client: &Client, name: &str) -> Result<Node> {
    let node = nodes::get(client, name).await.with_context(|| format!("cannot read the node {name}"))?;
    ensure!(
        node.condition("Ready").is_none_or(|ready| ready.status != ConditionStatus::True),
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

/// The node's episode. With `open`, a node that has none gets one.
async fn episode(client: &Client, name: &str, open: bool) -> Result<NodeFenceStatus> {
    if open {
        let fence = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "metadata": {"name": name}, "spec": {}});
        match client.create::<IgnoredAny>(FENCES, &fence).await {
            Err(error) if error.code() == Some(404) => {
                bail!("fencing is not installed; run: taintgate crds | kubectl apply --server-side -f -")
            }
            Err(error) if error.code() != Some(409) => bail!("cannot create the NodeFence {name}: {error}"),
            _ => {}
        }
    }
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        let fence = fence::read(client, name).await?.filter(|fence| fence.metadata.deletion_timestamp.is_none());
        if let Some(status) = fence.with_context(|| format!("nothing was confirmed: {name} has no episode now"))?.status
        {
            return Ok(status);
        }
        ensure!(
            tokio::time::Instant::now() < deadline,
            "nothing was confirmed: the NodeFence {name} gets no status; is `taintgate fence controller` running?"
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Who the API server takes us for, if it says.
async fn user(client: &Client) -> String {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let review: Value =
        client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await.unwrap_or_default();
    one_line(review["status"]["userInfo"]["username"].as_str().unwrap_or_default(), 250)
}

impl Report for Confirmed<'_> {
    fn render(&self, page: &mut Page) {
        page.text(0, &format!("{} is confirmed off. Keep it off until its NodeFence is Drained:", self.node));
        page.text(2, &format!("kubectl get nodefence {} --watch", self.node));
    }
}
