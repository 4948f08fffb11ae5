//! The `taintgate` binary: flags in, a call out.

use std::{io::Write, path::Path, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use taintgate_cluster::{
    flags::{LogFormat, accept_single_dash},
    process,
};
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

/// Keeps a Kubernetes node tainted until the DaemonSets that workloads need there are ready.
///
/// With no command it runs the operator. Long flags also work with one dash.
#[derive(Parser)]
#[command(name = "taintgate", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    run: taintgate_operator::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator (the default)
    Run(Box<taintgate_operator::Flags>),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Report changes to nodes' labels, annotations and taints to the log, an HTTP endpoint or a CronJob
    Monitor(Box<taintgate_monitor::Flags>),
    /// Free the stateful workloads of dead nodes
    #[command(subcommand)]
    Fence(Box<taintgate_fence::Command>),
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(accept_single_dash(&Cli::command(), std::env::args_os()));
    match cli.command.unwrap_or(Command::Run(cli.run.into())) {
        Command::Run(mut flags) => {
            if is_nidhogg() {
                flags.settings.config_file.get_or_insert_with(|| "config.json".into());
            }
            // The event loop works in short slices, so its I/O can share its thread. The allocator keeps a heap for each
            // thread, and memory that is freed in one is of no use in another.
            serve(flags.runtime.process.log_format, Builder::new_current_thread(), async |stop| {
                Ok(taintgate_operator::run(*flags, stop).await?)
            })
        }
        Command::Monitor(flags) => serve(flags.runtime.process.log_format, two_threads(), async |stop| {
            Ok(taintgate_monitor::run(*flags, stop).await?)
        }),
        Command::Fence(command) => {
            serve(command.log_format(), two_threads(), async |stop| Ok(command.run(stop).await?))
        }
        Command::Crds => print_crds().map_or_else(
            |error| {
                eprintln!("error: cannot print the CRDs: {error}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ),
    }
}

/// Nidhogg's manifests start `/manager`, which reads `config.json` unless told otherwise.
fn is_nidhogg() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_name().is_some_and(|name| name == "manager"))
}

fn print_crds() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(taintgate_api::yaml_stream(&taintgate_api::crds())?.as_bytes())?)
}

/// One for the component, and one for its I/O.
fn two_threads() -> Builder {
    let mut threads = Builder::new_multi_thread();
    threads.worker_threads(1);
    threads
}

/// Runs a long-lived component until it ends, which it should do soon after SIGTERM or SIGINT cancels its token.
fn serve(
    log_format: LogFormat,
    mut threads: Builder,
    component: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> ExitCode {
    process::start_logging(log_format);
    let runtime = threads.enable_all().build();
    match runtime
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(async { component(process::stop_signal()?).await }))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
