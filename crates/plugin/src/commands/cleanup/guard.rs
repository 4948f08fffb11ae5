//! When a cleanup must not go ahead. A guard whose read fails stops it too.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use taintgate_base::Text;
use taintgate_cluster::{Client, meta::Meta, watch::Target};
use tokio::time::{Instant, sleep};

use crate::{
    analyse::check::operator::Lease,
    read::{lease, list_failure},
    render::some_of,
};

/// Only the fence controller removes a NodeFence's taints and finalizer, and an uninstall takes the controller away.
pub async fn no_fences(client: &Client) -> Result<()> {
    #[derive(Deserialize)]
    struct Fence {
        metadata: Meta,
    }
    let target = Target::all("taintgate.dev", "v1alpha1", "nodefences");
    let nodes: Vec<Text> = match target.items::<Fence>(client).await {
        Err(error) if error.code() == Some(404) => return Ok(()),
        Err(error) => return Err(list_failure(&target, &error)),
        Ok(fences) => fences.into_iter().map(|fence| fence.metadata.name).collect(),
    };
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
    const UNREAD: &str = "cannot read the operator's Lease, and so cannot tell whether it runs; try again, or pass \
                          --leader-namespace if you may read Leases only there";
    while let Lease::Held(lease) = lease::read(client, flags).await.context(UNREAD)? {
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
