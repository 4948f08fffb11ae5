//! Karpenter's NodeClaims, and all else that is read before one is deleted.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taintgate_base::Text;
use taintgate_cluster::{
    Client, Error,
    meta::{Annotations, Keep, Meta},
    watch::Target,
};
use taintgate_core::{
    decide::replace::{Inspection, NodeClaim},
    facts::index::Feed,
};

use crate::{feeds, permission, workload_pods};

struct DoNotDisrupt;

impl Keep for DoNotDisrupt {
    fn keeps(key: &str) -> bool {
        key == "karpenter.sh/do-not-disrupt"
    }
}

/// A Node or a NodeClaim.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Machine {
    metadata: Meta<IgnoredAny, Annotations<DoNotDisrupt>>,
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
        is_protected: both().flat_map(|metadata| metadata.annotations.0.values()).any(|value| value != "false"),
        claim: claim
            .as_ref()
            .map(|claim| NodeClaim { name: claim.metadata.name.clone(), uid: claim.metadata.uid.as_str().into() }),
        pods,
    })
}

pub async fn delete(client: &Client, claim: &NodeClaim) -> Result<(), Error> {
    client.delete(&all().path_of(&claim.name)?, &json!({"preconditions": {"uid": claim.uid}})).await
}

/// Whether this client may read and delete them.
pub async fn may_delete(client: &Client) -> Result<bool, Error> {
    let may = |verb| permission::has(client, json!({"verb": verb, "group": "karpenter.sh", "resource": "nodeclaims"}));
    Ok(may("get").await? && may("delete").await?)
}
