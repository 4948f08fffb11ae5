//! Watches the taints go, and removes them itself if no operator does.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use serde::Serialize;
use taintgate_base::{Text, taint::TaintId};
use taintgate_cluster::{Client, Error};
use taintgate_core::facts::{Node, index::Feed};
use taintgate_gate_client::{feeds, nodes};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::release::Release;
use crate::{commands::edit, output};

/// How long an operator may release no node before this takes over. It is also how long one takes to undo that.
const TURN: Duration = Duration::from_millis(1500);
/// How long nothing may happen before this gives up. A standby takes the Lease of a dead leader sooner.
const PATIENCE: Duration = Duration::from_secs(20);
const PARALLEL: usize = 32;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Swept {
    pub released: BTreeSet<Text>,
    /// How many nodes this command wrote itself.
    pub removed_directly: usize,
    pub remaining: Vec<Text>,
    /// Whether one of those got its taint back.
    pub put_back: bool,
    /// Why a write failed.
    pub error: Option<String>,
}

/// `version` is that of the list of nodes behind `release`.
pub async fn run(client: &Client, release: &mut Release, version: String) -> Result<Swept> {
    let (sender, mut events) = mpsc::channel(256);
    let watch = tokio::spawn(feeds::follow_from(client.clone(), Feed::Nodes, version, sender));
    let bar = output::progress_bar()?.with_message("releasing");
    let mut swept = Swept::default();
    // Each node is written once at most, so that this never fights an operator.
    let mut untried: BTreeSet<Text> = release.due.keys().cloned().collect();
    let mut seen = untried.clone();
    let mut writes = FuturesUnordered::new();
    let (mut progressed, mut is_acting, mut is_forbidden) = (Instant::now(), false, false);
    loop {
        bar.set_length(seen.len() as u64);
        bar.set_position((seen.len() - release.due.len()) as u64);
        is_acting |= progressed.elapsed() >= TURN;
        while is_acting
            && !is_forbidden
            && writes.len() < PARALLEL
            && let Some(name) = untried.pop_first()
        {
            let due = release.node(&name).zip(release.due.get(&name));
            writes.extend(due.map(|(node, changes)| {
                strip(client, node.clone(), changes.iter().map(|change| change.taint.id()).collect())
            }));
        }
        let limit = match (release.due.is_empty(), swept.removed_directly) {
            (true, 0) => Duration::ZERO,
            (true, _) => TURN,
            (false, _) => PATIENCE,
        };
        if writes.is_empty() && progressed.elapsed() >= limit {
            break;
        }
        tokio::select! {
            Some(event) = events.recv() => {
                for name in release.apply(event) {
                    if release.due.contains_key(&name) {
                        untried.extend(seen.insert(name.clone()).then_some(name));
                    } else if seen.contains(&name) && swept.released.insert(name) {
                        progressed = Instant::now();
                    }
                }
            }
            Some(written) = writes.next() => match written {
                Ok(()) => swept.removed_directly += 1,
                Err(error) => {
                    is_forbidden |= error.lacks_permission();
                    let fix = if is_forbidden { "; start the operator, or get the ClusterRole taintgate-patch-nodes" } else { "" };
                    if swept.error.replace(format!("{error}{fix}")).is_none() {
                        bar.suspend(|| output::warning(&format!("{error}{fix}; waiting for an operator")));
                    }
                }
            },
            () = sleep_until(progressed + if is_acting { limit } else { TURN }), if writes.is_empty() => {}
        }
    }
    watch.abort();
    bar.finish_and_clear();
    swept.remaining = release.due.keys().cloned().collect();
    swept.put_back = swept.remaining.iter().any(|name| swept.released.contains(name));
    swept.released = seen.into_iter().filter(|name| !release.due.contains_key(name)).collect();
    Ok(swept)
}

/// The record stays as it is. An operator that returns brings it in step, and after the expiry finds its holds there.
async fn strip(client: &Client, node: Node, going: Vec<TaintId>) -> Result<(), Error> {
    let write = async |node: &Node| {
        let taints = edit::taints_without(node, &going);
        nodes::write(client, &node.name, &node.version, Some(&taints), &[]).await.map(drop)
    };
    edit::persist(client, node, write).await
}
