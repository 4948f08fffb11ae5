//! Karpenter's NodeClaims, and all else that is read before one is deleted.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{Text, job::version_of};
use taintgate_cluster::{
    Client, Error,
    jobs::Jobs,
    meta::{Annotations, Keep, Meta},
    watch::Target,
};
use taintgate_core::{
    decide::replace::{Inspection, NodeClaim},
    facts::{index::Feed, jobs::JobRecord},
};

use crate::{feeds, permission, workload_pods};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

struct Inspected;

impl Keep for Inspected {
    fn keeps(key: &str) -> bool {
        key == DO_NOT_DISRUPT || key == keys::JOBS
    }
}

/// A Node or a NodeClaim.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Machine {
    metadata: Meta<IgnoredAny, Annotations<Inspected>>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_name: Text,
}

fn all() -> Target {
    Target::all("karpenter.sh", "v1", "nodeclaims")
}

pub async fn inspect(client: &Client, name: &Text) -> Result<Inspection, Error> {
    let node: Machine = feeds::target(&Feed::Nodes).get(client, name).await?;
    let owner = node.metadata.owner_references.iter().find(|owner| owner.kind == "NodeClaim");
    let claim = match owner {
        // A kubelet may have written its Node's owners, so the NodeClaim must name the Node in turn.
        Some(owner) => (all().find::<Machine>(client, &owner.name).await?)
            .filter(|claim| claim.metadata.uid == *owner.uid && claim.status.node_name == *name),
        None => None,
    };
    let pods = if claim.is_some() { workload_pods::list_all(client, name).await? } else { Vec::new() };
    let both = || claim.iter().chain([&node]).map(|machine| &machine.metadata);
    Ok(Inspection {
        version: node.metadata.resource_version.clone(),
        is_leaving: both().any(|metadata| metadata.deletion_timestamp.is_some()),
        is_protected: both()
            .flat_map(|metadata| metadata.annotations.0.get(DO_NOT_DISRUPT))
            .any(|value| value != "false"),
        claim: claim
            .as_ref()
            .map(|claim| NodeClaim { name: claim.metadata.name.clone(), uid: claim.metadata.uid.as_str().into() }),
        pods,
        has_outdated_failure: has_outdated_failure(client, &node).await?,
    })
}

async fn has_outdated_failure(client: &Client, node: &Machine) -> Result<bool, Error> {
    let Some(record) = node.metadata.annotations.0.get(keys::JOBS) else { return Ok(false) };
    for (template, run) in JobRecord::decode(record, &node.metadata.uid.as_str().into()).jobs {
        if run.stage.has_failed() {
            let stored = Jobs { client, namespace: &run.namespace }.template(&template).await?;
            if stored.ok().as_ref().and_then(version_of).is_none_or(|version| run.is_outdated_by(version)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

pub async fn delete(client: &Client, claim: &NodeClaim) -> Result<(), Error> {
    client.delete(&all().path_of(&claim.name)?, &json!({"preconditions": {"uid": claim.uid}})).await
}

/// Whether this client may read and delete them.
pub async fn may_delete(client: &Client) -> Result<bool, Error> {
    let may = |verb| permission::has(client, json!({"verb": verb, "group": "karpenter.sh", "resource": "nodeclaims"}));
    Ok(may("get").await? && may("delete").await?)
}
