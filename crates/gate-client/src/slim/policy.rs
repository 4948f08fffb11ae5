//! NodeTaintPolicies. A spec that cannot be decoded still yields a policy, so that its status can say so.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use taintgate_api::keys;
use taintgate_base::{Key, selector::Labels};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_core::facts::StoredPolicy;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    metadata: Meta<Labels, IgnoredAny>,
    spec: Option<Value>,
    status: Value,
}

impl Slim for Policy {
    type Fact = StoredPolicy;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> StoredPolicy {
        let Self { metadata, spec, status } = self;
        let spec = spec.map_or(Ok(Default::default()), serde_path_to_error::deserialize);
        StoredPolicy {
            mirrored: metadata.labels.has(keys::SOURCE, keys::SOURCE_ANNOTATION),
            name: metadata.name,
            uid: metadata.uid.into(),
            version: metadata.resource_version,
            generation: metadata.generation,
            created: metadata.creation_timestamp.unwrap_or_default(),
            spec: spec.map_err(|error| format!("spec.{error}")),
            status: serde_json::from_value(status).unwrap_or_default(),
        }
    }
}
