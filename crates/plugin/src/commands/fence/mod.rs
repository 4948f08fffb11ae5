//! `kubectl ntp fence`, and what other commands read of fencing.

mod pause;
mod test;

use anyhow::{Context, Result};
use clap::Subcommand;
use taintgate_api::fence::NodeFence;
use taintgate_cluster::{Client, watch::Target};
use taintgate_fence_client::wire::{self, StoredPolicy};

use crate::{Outcome, output::Format};

#[derive(Subcommand)]
pub enum Command {
    /// Read a node's power status with its fence agent, to see that its parameters work. It switches nothing
    Test(test::Flags),
    /// Stop fencing for maintenance, and wait until the agents have stopped their watchdogs
    Pause(pause::Flags),
    /// End a pause, and wait until the agents know of it
    Resume(pause::Flags),
}

pub async fn run(client: &Client, command: Command, namespace: &str, format: Option<Format>) -> Result<Outcome> {
    match command {
        Command::Test(flags) => test::run(client, flags, namespace, format).await,
        Command::Pause(flags) => pause::run(client, flags, true, format).await,
        Command::Resume(flags) => pause::run(client, flags, false, format).await,
    }
}

pub fn all() -> Target {
    wire::target("nodefences")
}

/// The node's NodeFence, if it has one.
pub async fn read(client: &Client, node: &str) -> Result<Option<NodeFence>> {
    all().find(client, node).await.with_context(|| format!("cannot read the NodeFence {node}"))
}

/// In the order in which they govern.
async fn policies(client: &Client) -> Result<Vec<StoredPolicy>> {
    let stored = wire::list::<wire::Policy>(client, &wire::target("nodefencepolicies")).await;
    Ok(wire::oldest_first(&stored.context("cannot list the NodeFencePolicies")?).into_iter().cloned().collect())
}
