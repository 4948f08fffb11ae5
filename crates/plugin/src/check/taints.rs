//! Findings in the nodes' taints: those that nothing removes, and those that keep coming back.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use taintgate_api::status::TAINT_CONTESTED;
use taintgate_base::{
    Text,
    taint::{Taint, TaintId, is_prefixed, is_startup, says_it_passes},
};
use taintgate_cluster::{Client, Error, now, watch::Target};
use taintgate_core::{decide::Stranding, facts::Node};
use taintgate_gate_client::rival;

use super::{Cluster, Finding};
use crate::output::{count, some_of};

/// How long another agent may take to remove a startup taint of its own.
const AGENT_PATIENCE: Duration = Duration::from_secs(15 * 60);

fn is_young(node: &Node) -> bool {
    now().since(node.created) <= AGENT_PATIENCE
}

/// Whether the taint looks like a startup taint that only a policy would remove.
pub(super) fn expects_a_policy(key: &str) -> bool {
    is_prefixed(key) || (is_startup(key) && !says_it_passes(key))
}

pub(super) fn stranded(cluster: &Cluster<'_>) -> Vec<Finding> {
    /// The cause and the fix, if a policy has the key.
    type Why = Option<taintgate_api::Problem>;
    let mut found: BTreeMap<(TaintId, Why), Vec<&Text>> = BTreeMap::new();
    for (node, decision) in &cluster.decisions {
        let live = || decision.verdicts.iter().filter(|verdict| !verdict.gate.policy.dry_run);
        let is_managed = |taint: &Taint| {
            let mut own = live()
                .filter(|verdict| verdict.selected || verdict.entry.is_some())
                .flat_map(|verdict| verdict.gate.taints());
            own.any(|own| own.is(&taint.id())) || decision.changes().iter().any(|change| change.taint.is(&taint.id()))
        };
        for taint in node.taints.iter().filter(|taint| !node.was_admitted_with(taint)) {
            let gate =
                decision.verdicts.iter().find(|verdict| verdict.strays.contains(taint)).map(|verdict| verdict.gate);
            let is_overdue = expects_a_policy(&taint.key) || (is_startup(&taint.key) && !is_young(node));
            if gate.is_some() || (is_overdue && !is_managed(taint)) {
                let why = gate.map(|gate| Stranding::of(gate, taint).explain(gate));
                found.entry((taint.id(), why)).or_default().push(&node.name);
            }
        }
    }
    let finding = |((id, why), nodes): ((TaintId, Why), Vec<&Text>)| {
        let (cause, fix) = why.map(|why| (format!(", because {}", why.cause), why.advice().to_owned())).unzip();
        let (many, fix) =
            (count(nodes.len(), "node"), fix.unwrap_or("select these nodes in a policy with this taint".into()));
        let names: String = nodes.iter().map(|name| format!(" {name}")).collect();
        Finding {
            reason: "TaintStranded",
            object: format!("Taint {id}"),
            message: format!("no policy will remove it from {many}: {}{}", some_of(&nodes), cause.unwrap_or_default()),
            fix: format!("{fix}, or stop setting it and remove it:\nkubectl taint node{names} {id}-"),
        }
    };
    found.into_iter().map(finding).collect()
}

/// Only the operator sees a taint come back, and it says so in an Event.
pub(super) async fn contested(client: &Client, cluster: &Cluster<'_>) -> Result<Vec<Finding>, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event {
        involved_object: Subject,
    }
    #[derive(Deserialize)]
    struct Subject {
        name: Text,
    }
    let changes = cluster.decisions.iter().filter_map(|(node, decision)| Some((node, decision.patch.as_ref()?)));
    let repeats = changes.filter(|(_, patch)| patch.annotations.is_empty());
    let undone: Vec<_> =
        repeats.flat_map(|(node, patch)| patch.changes.iter().map(move |change| (&node.name, change))).collect();
    if undone.is_empty() {
        return Ok(Vec::new());
    }
    let events = Target { field_selector: format!("reason={TAINT_CONTESTED}"), ..Target::all("", "v1", "events") };
    let events: Vec<Event> = events.within("default").items(client).await?;
    let mut found: BTreeMap<(TaintId, bool), Vec<&Text>> = BTreeMap::new();
    for (node, change) in
        undone.into_iter().filter(|(node, _)| events.iter().any(|event| event.involved_object.name == **node))
    {
        found.entry((change.taint.id(), change.added)).or_default().push(node);
    }
    let mut findings = Vec::new();
    for ((id, wanted), nodes) in found {
        let (rival, act) =
            (rival::of(client, nodes[0]).await?, if wanted { "removing it from" } else { "putting it back on" });
        findings.push(Finding {
            reason: TAINT_CONTESTED,
            object: format!("Taint {id}"),
            message: format!("{rival} keeps {act} {}", some_of(nodes)),
            fix: "have it set the taint only when a node is created, or give the policy another key".to_owned(),
        });
    }
    Ok(findings)
}
