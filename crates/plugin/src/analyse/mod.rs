//! Pure functions from a [`Snapshot`] to what each command reports. Nothing here reads the cluster or the clock.

pub mod check;
mod coverage;
pub mod early;
pub mod evidence;
mod finding;
pub mod init;
pub mod journey;
pub mod kept_out;
mod manifest;
mod needs;
pub mod node_pool;
pub mod plan;
pub mod rehearsal;
mod snapshot;
pub mod starting;
mod steps;
pub mod validate;
pub mod why;

pub use self::{
    finding::{Cause, Finding, Findings, Fix, Injection, NeverMet, Remedy, Step},
    manifest::Manifest,
    needs::{Workloads, selectors},
    snapshot::{PendingPod, Snapshot, Surroundings, Webhooks, decisions},
};
