//! What every taintgate component needs of Kubernetes and of its own process.
//!
//! Every request has a deadline, every retry a capped and jittered delay, and every queue a bound.

pub mod client;
pub mod config;
pub mod crds;
pub mod events;
pub mod file;
pub mod flags;
pub mod jobs;
pub mod lease;
pub mod meta;
pub mod metrics;
mod page;
pub mod process;
pub mod retry;
pub mod runtime;
pub mod serve;
mod target;
pub mod watch;

pub use client::{Client, Error};
pub use process::now;
