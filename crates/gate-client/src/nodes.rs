//! Writes to Nodes. `spec.taints` is one atomic list, so every write to it is conditional on the resourceVersion.

use serde_json::{Map, Value, json};
use taintgate_base::taint::Taint;
use taintgate_cluster::{
    Client, Error,
    client::Patch,
    watch::{Slim, Target},
};
use taintgate_core::{
    decide::ConditionChange,
    facts::{Node, index::Feed},
};

use crate::{feeds, slim};

fn all() -> Target {
    feeds::target(&Feed::Nodes)
}

/// Reads a node with a consistent read.
pub async fn get(client: &Client, name: &str) -> Result<Node, Error> {
    all().get(client, name).await.map(slim::Node::shrink)
}

/// Replaces the taints, if given, and sets or removes annotations, all or nothing. A node that is no longer at
/// `version` gives a 409.
pub async fn write(
    client: &Client,
    name: &str,
    version: &str,
    taints: Option<&[Taint]>,
    annotations: &[(String, Option<String>)],
) -> Result<Node, Error> {
    let annotations: Map<String, Value> = annotations.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
    let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
    if let Some(taints) = taints {
        patch["spec"] = json!({"taints": taints});
    }
    client.patch(&all().path_of(name)?, Patch::Merge, &patch).await.map(slim::Node::shrink)
}

/// Sets or removes conditions by type, and leaves the others. It too is conditional on `version`.
pub async fn write_conditions(
    client: &Client,
    name: &str,
    version: &str,
    changes: &[ConditionChange],
) -> Result<Node, Error> {
    let conditions = changes.iter().map(|change| match change {
        ConditionChange::Remove(kind) => json!({"type": kind, "$patch": "delete"}),
        ConditionChange::Set(condition) => json!({
            "type": condition.kind,
            "status": condition.status,
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": condition.since,
            "lastHeartbeatTime": taintgate_cluster::now().second(),
        }),
    });
    let patch =
        json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions.collect::<Value>()}});
    client.patch(&all().status_of(name)?, Patch::Strategic, &patch).await.map(slim::Node::shrink)
}
