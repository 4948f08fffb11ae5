//! `taintgate fence`: the I/O around the state machines of [`taintgate_fence_core`].
//!
//! ```text
//! controller ── NodeFence (the order) ──> agent ──> watchdog
//!     ▲                                     │ ▲
//!     └── NodeFenceAgent (arming, acks) ────┘ └──> witnesses
//! ```
//!
//! Watches only say where to look. Whatever leads to a write, or to a permit, comes from a consistent read.

pub mod agent;
pub mod controller;
mod errors;

use clap::Subcommand;
use taintgate_cluster::{flags::LogFormat, runtime::Error};
use taintgate_fence_client::{jobs, wire};
use tokio_util::sync::CancellationToken;

#[derive(Subcommand, Clone, Debug)]
pub enum Command {
    /// Add the out-of-service taint to nodes that are proven to have stopped, and remove it again
    Controller(controller::Flags),
    /// Reset this node by its watchdog when it is fenced or isolated
    Agent(agent::Flags),
}

impl Command {
    pub fn log_format(&self) -> LogFormat {
        match self {
            Self::Controller(flags) => flags.runtime.process.log_format,
            Self::Agent(flags) => flags.process.log_format,
        }
    }

    /// Runs the component until `stop` is cancelled.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        match self {
            Self::Controller(flags) => controller::run(flags, stop).await,
            Self::Agent(flags) => agent::run(flags, stop).await,
        }
    }
}
