//! The NodeFencePolicy.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::power::PowerProof;
use crate::{policy::ConditionStatus, schema, selector::LabelSelector};

/// Which nodes are fenced when they fail, how many at once, and what proves that one has stopped. Every field is
/// optional. Of several policies that select a node, the oldest governs it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "taintgate.dev",
    version = "v1alpha1",
    kind = "NodeFencePolicy",
    plural = "nodefencepolicies",
    shortname = "nfp",
    status = "NodeFencePolicyStatus",
    doc = "NodeFencePolicy frees the stateful workloads of dead nodes, once there is proof that they have stopped.",
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes.governed"}"#,
    printcolumn = r#"{"name":"Healthy","type":"integer","jsonPath":".status.nodes.healthy"}"#,
    printcolumn = r#"{"name":"Fencing","type":"integer","jsonPath":".status.nodes.fencing"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeFencePolicySpec {
    /// Narrows the policy to the nodes with these labels. Default: all nodes.
    #[serde(default)]
    pub node_selector: LabelSelector,

    /// A node is suspect once any of these has lasted. Default: Ready is "False" or "Unknown" for 5m. At most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub unhealthy: Vec<Unhealthy>,

    /// No node is admitted while fewer of the policy's nodes are healthy: a count, or a share that is rounded up.
    /// Default: 51%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::count_or_share")]
    pub min_healthy: Option<IntOrString>,

    /// How many nodes may be between admission and their return: a count, or a share that is rounded up. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::count_or_share")]
    pub max_concurrent: Option<IntOrString>,

    /// How long a node that was reset or switched off counts against maxConcurrent after its drain, unless it is back
    /// sooner. Default: 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub return_timeout: Option<String>,

    /// Start nothing and take no node out of service. Agents stop their watchdogs. Drains and releases go on, and so
    /// does a reset already ordered.
    #[serde(default)]
    pub paused: bool,

    /// Open no episode for a node that fails. Those of a NodeFenceRemediation or a person follow this policy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requests_only: bool,

    /// Also fence control-plane nodes: one at a time, and only while most of them are healthy.
    #[serde(default)]
    pub control_plane: bool,

    /// What counts as proof, besides a confirmation.
    #[serde(default)]
    pub proofs: Proofs,

    /// How long a node must be healthy again before its quarantine ends. Default: 2m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub release_after: Option<String>,
}

/// A Node condition that marks a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.type != 'Ready' || self.status != 'True'")
    .message("Ready \"True\" is every healthy node; write \"False\" or \"Unknown\""))]
pub struct Unhealthy {
    /// The condition's type, such as Ready or KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(schema_with = "schema::key")]
    pub kind: String,

    /// "True", "False" or "Unknown", in quotes. A change between two listed statuses of one type is no break.
    pub status: ConditionStatus,

    /// How long the controller must have seen it. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub after: Option<String>,
}

/// The proofs that count, and their timings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("!has(self.margin) || duration(self.margin) >= duration('2s')")
        .message("a margin below 2s cannot be safe: a reset takes time and clocks differ; raise margin"),
    validation = Rule::new("!has(self.cloudSettle) || duration(self.cloudSettle) >= duration('10s')")
        .message("a cloudSettle below 10s cannot be safe: a running kubelet is silent for that long; raise cloudSettle"),
)]
#[serde(rename_all = "camelCase")]
pub struct Proofs {
    /// Switch the machine off, before any other proof is tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerProof>,

    /// Order a node's agent to reset it, and count the timer of its hardware watchdog. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<bool>,

    /// Count the timer of softdog too. It freezes with the kernel, and the node may then wake up and write.
    #[serde(default)]
    pub softdog: bool,

    /// Count the taint node.cloudprovider.kubernetes.io/shutdown. It can linger on a machine that was started again.
    #[serde(default)]
    pub cloud_shutdown: bool,

    /// How long that taint must stand, with Ready "Unknown" and a silent kubelet. Default: 1m. At least 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub cloud_settle: Option<String>,

    /// How long the kubelet must stay silent after a confirmation, or after the watchdog must have fired.
    /// Default: 15s. At least 2s. After a confirmation the wait is never shorter than the kubelet's Lease needs: 12s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub margin: Option<String>,
}

/// What the fence controller sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFencePolicyStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,

    /// Counts of nodes.
    #[serde(default)]
    pub nodes: FenceCounts,

    /// Ready: the policy is valid. "True" with the reason Ready, Paused, NoNodes or TooFewHealthy, "False" with Invalid,
    /// CannotFence or PowerUnavailable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// Counts of nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FenceCounts {
    /// Nodes that this policy selects and no older one does.
    pub governed: u32,
    /// Those that are Ready, have no unhealthy condition and no NodeFence.
    pub healthy: u32,
    /// Those that count against maxConcurrent.
    pub fencing: u32,
}
