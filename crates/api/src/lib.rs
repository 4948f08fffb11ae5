//! taintgate's public contract: the custom resources, and the keys it reads and writes on other objects.
//!
//! Doc comments on the resource types become the text of `kubectl explain`, so they address users.

pub mod duration;
pub mod fence;
pub mod keys;
pub mod overrides;
pub mod policy;
mod problem;
pub mod schema;
pub mod selector;
pub mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::CustomResourceExt;

pub use policy::{NodeTaintPolicy, NodeTaintPolicySpec};
pub use problem::Problem;

/// Every CustomResourceDefinition that taintgate installs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        with_optional_spec(NodeTaintPolicy::crd()),
        fence::NodeFencePolicy::crd(),
        fence::NodeFence::crd(),
        fence::NodeFenceAgent::crd(),
        overrides::NodeTaintOverride::crd(),
        without_required_spec(fence::remediation::NodeFenceRemediation::crd()),
        fence::remediation::NodeFenceRemediationTemplate::crd(),
    ]
}

/// The derive makes `spec` required, although each of its fields is optional.
fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for schema in
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        schema.required = None;
        if let Some(spec) = schema.properties.as_mut().and_then(|fields| fields.get_mut("spec")) {
            spec.default = Some(JSON(serde_json::json!({"mode": policy::Mode::default()})));
        }
    }
    crd
}

/// A health check may leave an empty `spec` out.
fn without_required_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas =
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    schemas.for_each(|schema| schema.required = None);
    crd
}

/// Renders objects as a YAML stream, each document opened by `---`.
pub fn yaml_stream<T: serde::Serialize>(objects: &[T]) -> Result<String, serde_saphyr::ser::Error> {
    objects.iter().map(|object| Ok(format!("---\n{}", yaml(object)?))).collect()
}

/// Renders one object. Words such as `on` and `no` are quoted, since kubectl and Helm would read them as booleans.
pub fn yaml<T: serde::Serialize>(object: &T) -> Result<String, serde_saphyr::ser::Error> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(object, options)
}
