//! The `kubectl-ntp` binary, which kubectl runs as `kubectl ntp`.

use std::{env, process::ExitCode};

use clap::{CommandFactory, Parser};
use taintgate_cluster::flags::accept_single_dash;
use taintgate_plugin::Cli;

fn main() -> ExitCode {
    // kubectl skips the empty entry that `NO_PROXY=$NO_PROXY,x` leaves. kube refuses it, and reads only the environment.
    for (name, list) in ["NO_PROXY", "no_proxy"].into_iter().filter_map(|name| Some((name, env::var(name).ok()?))) {
        let entries: Vec<&str> = list.split(',').filter(|entry| !entry.trim().is_empty()).collect();
        // SAFETY: no other thread exists yet.
        #[allow(unsafe_code)]
        unsafe {
            env::set_var(name, entries.join(","));
        }
    }
    run()
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> ExitCode {
    Cli::parse_from(accept_single_dash(&Cli::command(), env::args_os())).run().await
}
