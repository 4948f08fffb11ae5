//! Everything that a change must pass.

use std::time::Instant;

use anyhow::{Result, ensure};
use taintgate_testbed::{operator::cargo, tools::Kit};

pub fn run() -> Result<()> {
    let started = Instant::now();
    step(&["fmt", "--all", "--check"])?;
    step(&["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"])?;
    crate::generate::run(true)?;
    Kit::kubernetes().program("kubectl");
    Kit::helm().program("helm");
    Kit::promtool().program("promtool");
    // Most tests have a control plane of their own, and spend half of their time waiting for it.
    let threads = std::thread::available_parallelism().map_or(4, |cores| (cores.get() * 2).min(8)).to_string();
    step(&["test", "--workspace", "--locked", "--no-fail-fast", "--", "--test-threads", &threads])?;
    println!("All checks passed in {} s.", started.elapsed().as_secs());
    Ok(())
}

fn step(args: &[&str]) -> Result<()> {
    let line = format!("cargo {}", args.join(" "));
    println!("$ {line}");
    // `cargo test` builds the binaries beside this one, so no test has to build them again.
    let mut command = cargo();
    command.env("TAINTGATE_BIN", std::env::current_exe()?.with_file_name(""));
    ensure!(command.args(args).status()?.success(), "`{line}` failed");
    Ok(())
}
