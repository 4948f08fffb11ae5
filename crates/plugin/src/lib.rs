//! The commands of `kubectl ntp`.
//!
//! ```text
//! read ──> Snapshot ──> analyse ──> findings, each with its fix as data ──> render
//! ```
//!
//! `read` lists the cluster into the operator's own engine, so no answer can drift from what the operator does.
//! `analyse` is pure, and takes the time from the snapshot. `render` has the words. Each of `commands` joins the three,
//! and makes the few writes. Results go to stdout, and progress and errors to stderr.

mod analyse;
mod commands;
mod connection;
mod output;
mod read;
mod render;
#[cfg(test)]
mod tests;
mod workload;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{
        check, cleanup, close, complete, confirm_off, fence, import, init, open, plan, retest, timeline, tolerate,
        validate, wait, why,
    },
    connection::Connection,
    output::Format,
};

/// Explains, checks and opens taintgate's gates.
///
/// Exit codes: 0 for all clear; 1 for a held node, a finding or a timeout; 2 for an error.
#[derive(Parser)]
#[command(name = "kubectl-ntp", bin_name = "kubectl ntp", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the result for programs
    #[arg(long, short, global = true, value_enum, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show what holds the cluster's nodes, one node or a Pending pod, or what a policy does, and the fix
    Why(why::Flags),
    /// Open gates for a time, whatever they wait for
    Open(open::Flags),
    /// End an override, so that its gates close again
    Close(close::Flags),
    /// Run a node's failed Jobs again
    Retest(retest::Flags),
    /// Show how long each step of a node's start took, or percentiles over all nodes
    Timeline(timeline::Flags),
    /// Find what would leave nodes held, or confuse an autoscaler
    Check(check::Flags),
    /// Print policies that suit this cluster; it changes nothing
    Init(init::Flags),
    /// Rehearse a file, or a Nidhogg config, on the present nodes and the next, without applying it
    Plan(plan::Flags),
    /// Find invalid policies, missing tolerations and cycles in rendered manifests, with no cluster
    Validate(validate::Flags),
    /// Add the missing tolerations to what a policy awaits and needs
    Tolerate(tolerate::Flags),
    /// Wait until a node or a policy is released
    Wait(wait::Flags),
    /// Print Nidhogg's config, ConfigMap or chart values, or NodeReadinessRules, as NodeTaintPolicies
    Import {
        /// The config or the rules, in YAML or JSON; - reads standard input
        #[arg(value_name = "FILE")]
        config: PathBuf,
    },
    /// Remove every taint, annotation and condition that the operator put on nodes
    Cleanup(cleanup::Flags),
    /// Give your word that a node's machine is off, so that its pods and volumes can move
    ConfirmOff(confirm_off::Flags),
    /// Try a node's power control, or pause fencing for maintenance
    #[command(subcommand)]
    Fence(fence::Command),
    /// Print a completion script for kubectl-ntp
    Completion { shell: clap_complete::Shell },
    /// What `kubectl_complete-ntp` runs
    #[command(name = "__complete", hide = true)]
    Complete { words: Vec<String> },
}

/// How a command that ran to its end turned out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Clear,
    Finding,
}

impl Outcome {
    fn clear_if(clear: bool) -> Self {
        if clear { Self::Clear } else { Self::Finding }
    }
}

impl Cli {
    pub async fn run(self) -> ExitCode {
        match self.dispatch().await {
            Ok(Outcome::Clear) => ExitCode::SUCCESS,
            Ok(Outcome::Finding) => ExitCode::from(1),
            Err(error) => {
                output::error(&error);
                ExitCode::from(2)
            }
        }
    }

    async fn dispatch(self) -> Result<Outcome> {
        let Self { command, connection, output } = self;
        let namespace = connection.namespace();
        let namespace = namespace.as_deref();
        let client = async || connection.clone().open().await;
        match command {
            Command::Why(flags) => why::run(&client().await?, flags, output).await,
            Command::Open(flags) => open::run(&client().await?, flags, output).await,
            Command::Close(flags) => close::run(&client().await?, flags, output).await,
            Command::Retest(flags) => retest::run(&client().await?, flags, output).await,
            Command::Timeline(flags) => timeline::run(&client().await?, flags, output).await,
            Command::Check(flags) => check::run(&client().await?, flags, output).await,
            Command::Init(flags) => init::run(&client().await?, flags, output).await,
            Command::Validate(flags) => validate::run(&flags, namespace.unwrap_or("default"), output),
            Command::Tolerate(flags) => tolerate::run(&client().await?, flags, output).await,
            Command::Plan(flags) => {
                let input = flags.read()?;
                plan::run(&client().await?, input, output).await
            }
            Command::Wait(flags) => wait::run(&client().await?, flags, output).await,
            Command::Cleanup(flags) => cleanup::run(&client().await?, flags, output).await,
            Command::ConfirmOff(flags) => confirm_off::run(&client().await?, flags, output).await,
            Command::Fence(command) => {
                fence::run(&client().await?, command, namespace.unwrap_or("taintgate"), output).await
            }
            Command::Import { config } => import::run(&config, output),
            Command::Complete { words } => complete::run(&words).await.map(|()| Outcome::Clear),
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "kubectl-ntp", &mut script);
                output::print(&String::from_utf8(script)?).map(|()| Outcome::Clear)
            }
        }
    }
}
