//! Who last wrote a node's taints, by the API server's own books.

use serde::{Deserialize, de::IgnoredAny};
use taintgate_base::text::one_line;
use taintgate_cluster::{Client, Error, watch::Target};

/// The name under which the API server books the operator's writes. It comes from the User-Agent.
const OWN: &str = "taintgate";

#[derive(Deserialize)]
struct Node {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    managed_fields: Vec<Managed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    manager: String,
    fields_v1: Fields,
}

#[derive(Default, Deserialize)]
struct Fields {
    #[serde(default, rename = "f:spec")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(rename = "f:taints")]
    taints: Option<IgnoredAny>,
}

/// In words, the field manager other than the operator that owns the node's taints. None does once the list is empty.
pub async fn of(client: &Client, node: &str) -> Result<String, Error> {
    let Node { metadata } = Target::all("", "v1", "nodes").get(client, node).await?;
    let rival =
        metadata.managed_fields.into_iter().find(|entry| entry.fields_v1.spec.taints.is_some() && entry.manager != OWN);
    Ok(rival.map_or("another controller".to_owned(), |entry| {
        format!("the field manager {:?}", one_line(&entry.manager, 128))
    }))
}
