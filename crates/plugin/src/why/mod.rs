//! `kubectl ntp why`, for one node or for the cluster.

mod causes;
mod cluster;
mod evidence;
mod gate;
mod group;
mod node;
mod owners;
mod suspects;

use anyhow::Result;
use clap::Args;
use taintgate_cluster::Client;
use taintgate_gate_client::settings::SettingsFlags;

pub use self::owners::is_unknown_gate;
use crate::{Outcome, lease, output::Format, snapshot};

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/ [default: every held or stranded node, grouped by cause]
    node: Option<String>,
    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let name = flags.node.as_deref().map(snapshot::node_name).transpose()?;
    let settings = snapshot::settings(&flags.settings)?;
    match name {
        Some(name) => node::run(client, name, settings, format).await,
        None => cluster::run(client, &flags.lease, settings, format).await,
    }
}
