//! Whether an operator runs. Without a Lease that shows only in work that stays undone.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use taintgate_cluster::Client;
use taintgate_core::{engine::Engine, rules::MirrorChange};

use super::{Cluster, Finding};
use crate::{
    lease::Lease,
    output::some_of,
    snapshot::{self, Extent},
};

/// Longer than a status may lag.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn check(client: &Client, cluster: &Cluster<'_>, lease: Lease) -> Result<Option<Finding>> {
    let message = match lease {
        Lease::Held(_) => return Ok(None),
        Lease::Lapsed(name) => format!("no replica renews the Lease {name}"),
        Lease::Absent => {
            let before = undone(cluster.engine);
            if before.is_empty() {
                return Ok(None);
            }
            tokio::time::sleep(GRACE).await;
            let after =
                undone(&snapshot::take(client, cluster.engine.rules().settings.clone(), Extent::Cluster).await?);
            if before.is_disjoint(&after) {
                return Ok(None);
            }
            format!("no Lease is held, and nothing updates {}", some_of(before.intersection(&after)))
        }
    };
    Ok(Some(Finding {
        reason: "OperatorNotRunning",
        object: "taintgate".to_owned(),
        message: format!("the operator is not running: {message}; held nodes stay held, and new ones are not gated"),
        fix: "install or start it; see:\nkubectl get pods --all-namespaces -l app.kubernetes.io/name=taintgate"
            .to_owned(),
    }))
}

/// The objects that a running operator would have written by now.
fn undone(engine: &Engine) -> BTreeSet<String> {
    let index = engine.index();
    let denied = index.policies().any(|policy| policy.status.summary == "WriteDenied");
    let unobserved = index
        .policies()
        .filter(|policy| policy.status.observed_generation != Some(policy.generation))
        .map(|it| &it.name);
    let mirrors = engine.mirror_changes().iter().map(|change| match change {
        MirrorChange::Create { name, .. } | MirrorChange::Update { name, .. } | MirrorChange::Delete { name, .. } => {
            name
        }
    });
    let decisions = snapshot::decisions(engine);
    let nodes = decisions
        .iter()
        .filter(|(_, decision)| !denied && decision.patch.is_some())
        .map(|(node, _)| format!("node/{}", node.name));
    unobserved.chain(mirrors).map(|name| format!("policy/{name}")).chain(nodes).collect()
}
