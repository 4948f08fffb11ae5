//! The `kubectl-ntp` binary, which kubectl runs as `kubectl ntp`.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use taintgate_cluster::flags::accept_single_dash;
use taintgate_plugin::Cli;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    Cli::parse_from(accept_single_dash(&Cli::command(), std::env::args_os())).run().await
}
