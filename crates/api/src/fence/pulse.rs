//! A kubelet's last signs of life, and where to read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where kubelets' Leases are.
pub const KUBELET_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The last times that a kubelet wrote, as the API server shows them. They are compared with later readings, never
/// with a clock: any change means that the machine has run since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pulse {
    /// The spec.renewTime of the node's Lease in kube-node-lease. Empty if there is none.
    #[schemars(length(max = 64))]
    pub lease_renew_time: String,
    /// The lastHeartbeatTime of the Node's Ready condition, or its lastTransitionTime if it has none.
    #[schemars(length(max = 64))]
    pub ready_heartbeat_time: String,
}

/// What fencing reads of a kubelet's Lease. The default stands for a Lease that does not exist.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub renew_time: Option<String>,
    pub lease_duration_seconds: u32,
}
