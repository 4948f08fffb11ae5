//! The resources of fencing: a policy, one NodeFence for each episode, and each agent's registration.

pub mod agent;
pub mod episode;
pub mod policy;
pub mod power;
pub mod pulse;
pub mod remediation;

pub use self::{agent::NodeFenceAgent, episode::NodeFence, policy::NodeFencePolicy};

/// Where NodeFencePolicies are.
pub const POLICIES: &str = "/apis/taintgate.dev/v1alpha1/nodefencepolicies";
/// Where NodeFences are.
pub const FENCES: &str = "/apis/taintgate.dev/v1alpha1/nodefences";
/// Where NodeFenceAgents are.
pub const AGENTS: &str = "/apis/taintgate.dev/v1alpha1/nodefenceagents";

/// Kubernetes' taint that frees a node's pods and volumes at once.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The taint with which a cloud provider marks a machine that it saw shut down.
pub const CLOUD_SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// On a Node: `TIME PROOF`. The out-of-service taint is taintgate's if it was added at that time.
pub const OUT_OF_SERVICE_RECORD: &str = "taintgate.dev/out-of-service";
/// On a Node: the version of its Secret that has switched off another machine, and is not used again.
pub const WRONG_SECRET: &str = "taintgate.dev/wrong-secret";
/// A label on a Node, set to `true`: no policy selects it, and no request is served for it.
pub const EXCLUDED: &str = "remediation.medik8s.io/exclude-from-remediation";
/// On a NodeFence: keeps it until its taints are gone.
pub const FINALIZER: &str = "taintgate.dev/fencing";
/// The value of the label `taintgate.dev/source` on a NodeFence that the controller created.
pub const SOURCE_CONTROLLER: &str = "controller";
/// Its value on a NodeFence that `kubectl ntp confirm-off` created, only to hold a confirmation.
pub const SOURCE_CONFIRM_OFF: &str = "confirm-off";
/// Its value on a NodeFence that the controller created for a NodeFenceRemediation.
pub const SOURCE_REMEDIATION: &str = "remediation";
/// A label on a NodeFenceAgent, by which the agents of a large cluster list only some of each other.
pub const CIRCLE: &str = "taintgate.dev/circle";
