//! Whether the cluster's CRDs can store all that this binary writes and reads.
//!
//! The API server drops a field that the CRD lacks, and says nothing. The CRDs themselves need a permission to read, so
//! their schemas are taken from the OpenAPI document, which every user may read. A CRD that has more is as good.

use std::collections::BTreeMap;

use kube::{CustomResourceExt, core::ApiResource};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{Client, Error, retry::Retry};

/// The command that installs or upgrades them. Helm owns the fields of those that it has installed.
pub const APPLY: &str = "taintgate crds | kubectl apply --server-side --force-conflicts -f -";
const OPENAPI: &str = "/openapi/v3";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    properties: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
    #[serde(rename = "enum")]
    values: Option<Vec<Value>>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_any_field: bool,
}

impl Schema {
    /// The first field or value of `needed` that this schema would drop or refuse, as a path from here.
    fn lacks(&self, needed: &Self) -> Option<String> {
        let is_refused = |value: &&Value| self.values.as_ref().is_some_and(|values| !values.contains(value));
        let value = needed.values.iter().flatten().find(is_refused).map(|value| format!(": {value}"));
        let in_items = || Some(format!("[]{}", self.items.as_ref()?.lacks(needed.items.as_ref()?)?));
        let in_field = |(name, needed): (&String, &Self)| match self.properties.get(name) {
            Some(field) => Some(format!(".{name}{}", field.lacks(needed)?)),
            None => (!self.keeps_any_field).then(|| format!(".{name}")),
        };
        value.or_else(in_items).or_else(|| needed.properties.iter().find_map(in_field))
    }
}

#[derive(Default, Deserialize)]
struct Document {
    components: Components,
}

#[derive(Default, Deserialize)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

/// A CRD as this binary has it.
pub(crate) struct Crd {
    resource: ApiResource,
    schema: Schema,
}

impl Crd {
    pub fn of<K: CustomResourceExt>() -> Result<Self, Error> {
        let schema = Schema::deserialize(&json!(K::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"])?;
        Ok(Self { resource: K::api_resource(), schema })
    }

    fn fault(&self, served: &Document) -> Option<String> {
        let ApiResource { group, version, kind, plural, .. } = &self.resource;
        let suffix = format!(".{version}.{kind}");
        match served.components.schemas.iter().find(|(name, _)| name.ends_with(&suffix)) {
            Some((_, schema)) => Some(format!("the CRD {plural}.{group} lacks {}", schema.lacks(&self.schema)?)),
            None => Some(format!("the CRD {plural}.{group} is not installed")),
        }
    }
}

/// Returns once the CRDs, which share a group and version, are up to date. Until then `waiting` is told why not.
pub(crate) async fn wait_for(client: &Client, crds: Vec<Crd>, waiting: impl Fn(String)) {
    let Some(api_version) = crds.first().map(|crd| &crd.resource.api_version) else { return };
    let mut retry = Retry::new("start");
    loop {
        let error = match served(client, api_version).await {
            Ok(served) => match Vec::from_iter(crds.iter().filter_map(|crd| crd.fault(&served))) {
                faults if faults.is_empty() => return,
                faults => Error::Config(format!("{}; run: {APPLY}", faults.join(", and "))),
            },
            // A cluster that withholds the document must not be left without an operator.
            Err(error) if matches!(error.code(), Some(403 | 404)) || matches!(error, Error::Decode(_)) => {
                return tracing::warn!("cannot check the CRDs in {OPENAPI}: {error}; taking them to be up to date");
            }
            Err(error) => error,
        };
        waiting(error.to_string());
        tokio::time::sleep(retry.failed(&error, "")).await;
    }
}

async fn served(client: &Client, api_version: &str) -> Result<Document, Error> {
    match client.get(&format!("{OPENAPI}/apis/{api_version}")).await {
        // The group has no CRD, unless there are no documents at all.
        Err(error) if error.code() == Some(404) => client.get(OPENAPI).await.map(|IgnoredAny| Document::default()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_must_have_every_field_and_value_and_may_have_more() {
        let rules = |fields: Value| Schema::deserialize(json!({"properties": {"rules": {"items": fields}}})).unwrap();
        let needed = rules(json!({"properties": {"mode": {"enum": ["A", "B"]}}}));
        let cases = [
            (json!({"properties": {"mode": {"enum": ["A", "B", "C"]}, "later": {}}}), None),
            (json!({"properties": {"mode": {}}}), None),
            (json!({"x-kubernetes-preserve-unknown-fields": true}), None),
            (json!({"properties": {"mode": {"enum": ["A"]}}}), Some(r#".rules[].mode: "B""#)),
            (json!({}), Some(".rules[].mode")),
        ];
        for (served, lack) in cases {
            assert_eq!(rules(served).lacks(&needed).as_deref(), lack);
        }
    }
}
