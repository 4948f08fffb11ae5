//! taintgate's public contract: the custom resources, and the keys it reads and writes on other objects.
//!
//! Doc comments on the resource types become the text of `kubectl explain`, so they address users.

pub mod duration;
pub mod keys;
pub mod policy;
pub mod schema;
pub mod selector;
pub mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use policy::{NodeTaintPolicy, NodeTaintPolicySpec};

/// Every CustomResourceDefinition that taintgate installs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![NodeTaintPolicy::crd()]
}

/// Renders objects as a YAML stream, each document opened by `---`.
pub fn yaml_stream<T: serde::Serialize>(objects: &[T]) -> Result<String, serde_yaml::Error> {
    objects.iter().map(|object| Ok(format!("---\n{}", serde_yaml::to_string(object)?))).collect()
}
