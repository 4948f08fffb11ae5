//! The NodeTaintOverride.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{schema, selector::LabelSelector};

/// The most nodes that one override can name.
pub const MAX_NODES: usize = 5000;
/// The most characters in a reason.
pub const MAX_REASON: usize = 1024;

/// Which gates to open, on which nodes, until when, and why. The taints of mode Always and of fencing stay.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "taintgate.dev",
    version = "v1alpha1",
    kind = "NodeTaintOverride",
    plural = "nodetaintoverrides",
    shortname = "nto",
    status = "NodeTaintOverrideStatus",
    doc = "NodeTaintOverride opens gates for a time, whatever they wait for.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Until","type":"string","jsonPath":".spec.until"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".spec.reason"}"#,
    printcolumn = r#"{"name":"Policies","type":"string","priority":1,"jsonPath":".spec.policies"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaintOverrideSpec {
    /// The NodeTaintPolicies whose gates open. Default: every policy, those of annotations included. From 1 to 128.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::some_names::<128>")]
    pub policies: Vec<String>,

    /// Narrows it to the nodes with these names. Default: every node. From 1 to 5000.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::some_names::<MAX_NODES>")]
    pub nodes: Vec<String>,

    /// Narrows it to the nodes with these labels. Default: every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,

    /// When the gates close again, such as "2026-03-02T10:00:00Z". The object stays afterwards, as the record.
    #[schemars(schema_with = "schema::moment")]
    pub until: Time,

    /// Why the gates are open, for whoever finds it.
    #[schemars(length(min = 1, max = MAX_REASON))]
    pub reason: String,
}

/// What the operator makes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaintOverrideStatus {
    /// Active, or Expired once spec.until has passed.
    pub state: OverrideState,
    /// The nodes that would be held without it.
    #[serde(default)]
    pub nodes: u32,
}

/// Whether an override opens gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverrideState {
    Active,
    Expired,
}
