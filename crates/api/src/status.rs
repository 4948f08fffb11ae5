//! The NodeTaintPolicy status. It is bounded: nothing in it grows with the number of nodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The condition that says whether the policy is valid and enforced.
pub const READY: &str = "Ready";
/// The condition that says whether a node is past its timeout.
pub const NODES_STALLED: &str = "NodesStalled";
/// The condition that says whether `retaint.max` is reached.
pub const LIMITED: &str = "Limited";

/// The condition that says whether `timeout.action: Replace` has stopped. Other policies lack it.
pub const REPLACEMENT_PAUSED: &str = "ReplacementPaused";

/// The reason of `Ready=False`: a PodTemplate of `jobs` cannot be run. New nodes stay held.
pub const JOB_UNAVAILABLE: &str = "JobUnavailable";
/// The reason of `Ready=False`: `devices` names only a DRA driver, and the cluster does not serve that API.
pub const DRA_UNAVAILABLE: &str = "DRAUnavailable";

/// The reason of `Ready=Unknown`: a watch that the policy depends on keeps failing.
pub const WATCH_FAILING: &str = "WatchFailing";
/// The reason of a condition and of an Event: another controller keeps undoing changes to a taint.
pub const TAINT_CONTESTED: &str = "TaintContested";

/// The reason of `Ready=False`: the policy is to evict early pods, and the operator lacks the right. It still gates.
pub const EVICTION_DENIED: &str = "EvictionDenied";

/// The summary of a sound policy whose gate a NodeTaintOverride opens.
pub const OVERRIDDEN: &str = "Overridden";

/// What the operator sees, at most two seconds behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaintPolicyStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The taint with its defaults filled in, as KEY[=VALUE]:EFFECT.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub taint: String,

    /// One word: the reason why Ready is not True, else Overridden, DryRun, ReplacementPaused, NodesStalled, Limited or Ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub summary: String,

    /// What most of the held nodes wait for, and the cause. Absent if none is held.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub waiting_for: String,

    /// Counts of nodes. Under dryRun, what they would be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeCounts>,

    /// Counts of nodes for each awaited DaemonSet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemon_sets: Vec<DaemonSetCounts>,

    /// Counts of the pods that started early. Absent without spec.earlyPods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_pods: Option<EarlyPodCounts>,

    /// The nodes whose gates opened before this have no early pod left, so a new leader does not read their pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_pods_settled: Option<Time>,

    /// The 20 nodes that have waited longest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Waiting>,

    /// The last ten nodes that timeout.action Replace has deleted, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<Replaced>,

    /// How many nodes were replaced since a new one last passed, or the policy was edited. At three, replacing stops.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub replaced_in_a_row: u32,

    /// Ready: the policy is valid and enforced. NodesStalled: a node is past its timeout. Limited: retaint.max is
    /// reached. ReplacementPaused, with timeout.action Replace: no node is being replaced, for the reason given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// Counts of nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCounts {
    /// Selected nodes to which one of the requirements applies.
    pub matched: u32,
    /// Matched nodes on which every requirement is met.
    pub ready: u32,
    /// Nodes that carry the taint for this policy.
    pub tainted: u32,
    /// Nodes that carry a taint with the policy's key which nothing will remove: no live policy of that taint selects
    /// them, or it has another effect.
    pub stranded: u32,
    /// Failing nodes that the bypass label or a NodeTaintOverride spares. Absent if there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub bypassed: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Counts of early pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EarlyPodCounts {
    /// Those that are still running.
    pub pods: u32,
    /// Those of them whose eviction has been refused, as by a disruption budget, or has failed.
    pub blocked: u32,
}

/// Counts of nodes for one DaemonSet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSetCounts {
    /// The DaemonSet's namespace.
    pub namespace: String,
    /// The DaemonSet's name.
    pub name: String,
    /// Selected nodes to which it applies.
    pub matched: u32,
    /// Those of them on which it has a Ready pod.
    pub ready: u32,
}

/// A held node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The node's name.
    pub node: String,
    /// When the hold began.
    pub since: Time,
    /// The kind of the first thing it waits for, such as PodNotReady.
    pub reason: String,
    /// Everything it waits for.
    pub message: String,
}

/// A node that was replaced. It is recorded just before its NodeClaim is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replaced {
    /// The node's name.
    pub node: String,
    /// The Node's UID.
    pub uid: String,
    /// The name of its NodeClaim.
    pub node_claim: String,
    /// When it was replaced.
    pub at: Time,
    /// The generation of the policy's spec at that time.
    pub generation: i64,
    /// What it waited for.
    pub waited_for: String,
}
