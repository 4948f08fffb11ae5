//! The pods of the nodes on which one may have started early.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use taintgate_base::Text;
use taintgate_cluster::Client;
use taintgate_core::{decide::Verdict, facts::Node};
use taintgate_gate_client::workload_pods;

use super::list_failure;
use crate::analyse::{
    Snapshot,
    early::{self, EarlyPod},
};

const PARALLEL: usize = 16;

pub async fn find(
    client: &Client,
    snapshot: &Snapshot<'_>,
    is_meant: impl Fn(&Node, &Text) -> bool,
) -> Result<Vec<EarlyPod>> {
    let asking = snapshot.decisions.iter().map(|(node, decision)| {
        (
            *node,
            decision
                .verdicts
                .iter()
                .filter(|verdict| early::asks(verdict) && is_meant(node, &verdict.gate.name))
                .collect::<Vec<_>>(),
        )
    });
    let of_node = async |(node, verdicts): (&Node, Vec<&Verdict<'_>>)| {
        let pods = workload_pods::list(client, &node.name).await;
        let pods = pods.map_err(|error| list_failure(&workload_pods::target(&node.name), &error))?;
        anyhow::Ok(early::among(snapshot, node, &verdicts, &pods))
    };
    stream::iter(asking.filter(|(_, verdicts)| !verdicts.is_empty())).map(of_node).buffered(PARALLEL).try_concat().await
}

/// For a command whose other answers stand without them.
pub async fn of_node(client: &Client, snapshot: &Snapshot<'_>, name: &Text) -> Vec<EarlyPod> {
    let found = find(client, snapshot, |node, _| node.name == *name).await;
    found
        .inspect_err(|error| crate::output::warning(&format!("early pods are not looked at: {error}")))
        .unwrap_or_default()
}
