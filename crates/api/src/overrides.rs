//! The NodeTaintOverride.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{schema, selector::LabelSelector};

/// The most nodes that one override can name.
pub const MAX_NODES: usize = 5000;
/// The most characters in a reason.
pub const MAX_REASON: usize = 1024;

/// A CEL test of whether a spec names nodes or selects them.
fn narrows(spec: &str) -> String {
    let has = |field: &str| format!("(has({spec}.nodeSelector.{field}) && size({spec}.nodeSelector.{field}) > 0)");
    format!(
        "(has({spec}.nodes) || (has({spec}.nodeSelector) && ({} || {})))",
        has("matchLabels"),
        has("matchExpressions")
    )
}

/// Which gates to open, on which nodes, until when, and why. The taints of mode Always and of fencing stay.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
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
    printcolumn = r#"{"name":"By","type":"string","priority":1,"jsonPath":".metadata.annotations.taintgate\\.dev/opened-by"}"#,
    printcolumn = r#"{"name":"Policies","type":"string","priority":1,"jsonPath":".spec.policies"}"#
)]
#[x_kube(
    // One that was stored with none of the three reaches every node, and can still be edited.
    validation = Rule::new(format!(
        "{} || (has(self.allNodes) && self.allNodes) \
         || (oldSelf.hasValue() && !has(oldSelf.value().allNodes) && !{})",
        narrows("self"), narrows("oldSelf.value()")
    )).optional_old_self(true).message("say which nodes it opens: set nodes, a nodeSelector or allNodes: true"),
    validation = Rule::new(format!("!(has(self.allNodes) && self.allNodes && {})", narrows("self")))
        .message("allNodes contradicts nodes and nodeSelector; remove one"),
)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaintOverrideSpec {
    /// The NodeTaintPolicies whose gates open. Default: every policy, those of annotations included. From 1 to 128.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::some_names::<128>")]
    pub policies: Vec<String>,

    /// The nodes that it opens, by name. From 1 to 5000.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::some_names::<MAX_NODES>")]
    pub nodes: Vec<String>,

    /// The nodes that it opens, by label. With nodes, a node must fit both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,

    /// Open every node. A new override needs this, nodes or a nodeSelector that is not empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_nodes: bool,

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
