//! Whether an operator runs, by its Lease and by work that stays undone.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use taintgate_api::status::WATCH_FAILING;
use taintgate_cluster::Client;
use taintgate_core::{
    engine::Engine,
    facts::{Node, record::Stored},
    rules::MirrorChange,
};

use super::{Cluster, Finding};
use crate::{
    lease::{Lease, PODS},
    output::some_of,
    snapshot::{self, Extent},
};

/// Longer than a status may lag.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn check(client: &Client, cluster: &Cluster<'_>, lease: Lease) -> Result<Option<Finding>> {
    let finding = |reason, message, fix| Finding { reason, object: "taintgate".to_owned(), message, fix };
    let not_running = |why: String| {
        let message = format!("the operator is not running: {why}; held nodes stay held, and new ones are not gated");
        finding("OperatorNotRunning", message, format!("install or start it; see:\n{PODS}"))
    };
    Ok(match lease {
        Lease::Lapsed(name) => Some(not_running(format!("no replica renews the Lease {name}"))),
        Lease::Absent => (neglected(client, cluster, |_| true).await?)
            .map(|objects| not_running(format!("no Lease is held, and nothing updates {objects}"))),
        // The statuses have the cause.
        Lease::Held(_) if cluster.engine.index().policies().any(|policy| policy.status.summary == WATCH_FAILING) => {
            None
        }
        // A leader remembers more of a recorded node than this snapshot shows, and may be right to leave it.
        Lease::Held(name) => neglected(client, cluster, |node| node.record == Stored::Absent).await?.map(|objects| {
            let message = format!("a replica holds the Lease {name}, and yet nothing updates {objects}");
            finding("OperatorStuck", message, format!("its log has the error, and any RBAC rule to add; see:\n{PODS}"))
        }),
    })
}

/// Names the policies, and the nodes among those that count, that stay undone for [`GRACE`].
async fn neglected(client: &Client, cluster: &Cluster<'_>, counts: fn(&Node) -> bool) -> Result<Option<String>> {
    let before = undone(cluster.engine, counts);
    if before.is_empty() {
        return Ok(None);
    }
    tokio::time::sleep(GRACE).await;
    let later = snapshot::take(client, cluster.engine.rules().settings.clone(), Extent::Cluster).await?;
    let after = undone(&later, counts);
    Ok((!before.is_disjoint(&after)).then(|| some_of(before.intersection(&after))))
}

/// The objects that a running operator would have written by now.
fn undone(engine: &Engine, counts: fn(&Node) -> bool) -> BTreeSet<String> {
    let index = engine.index();
    let denied = index.policies().any(|policy| policy.status.summary == "WriteDenied");
    let unobserved = index
        .policies()
        .filter(|policy| policy.status.observed_generation != Some(policy.generation))
        .map(|policy| &policy.name);
    let mirrors = engine.mirror_changes().iter().map(|change| match change {
        MirrorChange::Create { name, .. } | MirrorChange::Update { name, .. } | MirrorChange::Delete { name, .. } => {
            name
        }
    });
    let decisions = snapshot::decisions(engine);
    let nodes = decisions
        .iter()
        .filter(|(node, decision)| !denied && counts(node) && decision.patch.is_some())
        .map(|(node, _)| format!("node/{}", node.name));
    unobserved.chain(mirrors).map(|name| format!("policy/{name}")).chain(nodes).collect()
}
