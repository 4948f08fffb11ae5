//! Fencing's reads and writes of Kubernetes objects, which the controller, the agent and the plugin share.

pub mod jobs;
pub mod wire;
