//! When a cleanup must not go ahead.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use taintgate_api::fence::FENCES;
use taintgate_cluster::Client;
use tokio::time::{Instant, sleep};

use crate::{
    lease::{self, Lease},
    output::some_of,
};

/// Only the fence controller removes a NodeFence's taints and finalizer, and an uninstall takes the controller away.
pub async fn no_fences(client: &Client) -> Result<()> {
    let list: Value = match client.get(FENCES).await {
        Err(error) if error.code() == Some(404) => return Ok(()),
        Err(error) if error.code() == Some(403) => {
            eprintln!("warning: you may not list NodeFences; if fencing is on, make sure that none is left");
            return Ok(());
        }
        other => other.context("cannot list NodeFences")?,
    };
    let fences = list["items"].as_array().into_iter().flatten();
    let nodes: Vec<&str> = fences.filter_map(|fence| fence["metadata"]["name"].as_str()).collect();
    ensure!(
        nodes.is_empty(),
        "there are NodeFences for {}, and only the fence controller removes their taints and finalizers; while it \
         still runs, run `kubectl delete nodefencepolicies --all` and then `kubectl delete nodefences --all`",
        some_of(nodes)
    );
    Ok(())
}

/// Waits up to `patience` for the operator's Lease to be free.
pub async fn no_leader(client: &Client, flags: &lease::Flags, patience: Duration) -> Result<()> {
    let deadline = Instant::now() + patience;
    while let Lease::Held(lease) = lease::read(client, flags).await {
        if Instant::now() >= deadline {
            bail!(
                "an operator holds the Lease {lease} and would put it all back; stop it, or name its Deployment in \
                 --stop-operator NAMESPACE/DEPLOYMENT"
            );
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
