//! Fencing's two state machines, with no client, no runtime and no clock.
//!
//! The out-of-service taint frees a node's pods and volumes at once, and on a node that still runs it gives a volume
//! two writers. So the [`controller`] adds it only on proof, tied to one Node UID and one episode, that the workloads
//! have stopped. The [`agent`] supplies such a proof where no person or cloud can:
//!
//! ```text
//! controller:  order a reset ──> half the witnesses acknowledge ──> P + 3R ──> margin ──> taint
//! agent:                          no new permit from here on ──> last feed ──> reset
//! ```
//!
//! The binary and the simulation drive the same code.

pub mod agent;
pub mod controller;
pub mod job;
pub mod remediation;

/// A reading of one process's monotonic clock. Readings of different processes are never compared.
pub type Moment = std::time::Duration;

/// Whether a Node with these labels is one that no policy may select.
pub fn is_excluded(labels: &taintgate_base::selector::Labels) -> bool {
    labels.has(taintgate_api::fence::EXCLUDED, "true")
}

/// Whether a Node with these labels belongs to the control plane.
pub fn is_control_plane(labels: &taintgate_base::selector::Labels) -> bool {
    let roles = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
    roles.iter().any(|role| labels.get(role).is_some())
}
