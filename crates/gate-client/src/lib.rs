//! The gate's reads and writes of Kubernetes objects, which the operator and `kubectl ntp` share.

pub mod boots;
pub mod feeds;
pub mod node_claims;
pub mod nodes;
pub mod overrides;
mod permission;
pub mod rival;
pub mod settings;
pub mod slim;
pub mod watches;
pub mod workload_pods;
