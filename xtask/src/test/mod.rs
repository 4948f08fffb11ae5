//! `cargo xtask test`: everything that a change must pass, as jobs in one queue.

mod queue;
mod suites;
mod times;

use std::{env, num::NonZeroUsize, process::Command, time::Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use taintgate_testbed::{
    operator::{build, cargo},
    pool::{self, Pool},
    repository,
    tools::{Kit, kubernetes_minor, redfish, release},
};

use self::{
    queue::{Job, Load},
    times::Times,
};
use crate::real;

#[derive(Args)]
pub struct Flags {
    /// Run only the jobs whose names contain one of these, such as operator::lease or clippy
    filters: Vec<String>,
    /// Leave out the real node, on a machine that cannot run guests
    #[arg(long)]
    no_guest: bool,
    /// How many tests that mostly wait to run at once [default: three for each core, and 12 at most]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let started = Instant::now();
    // `cargo test` builds no binary of a package that has no integration test.
    let folder = build(&["--workspace", "--locked", "--bins"]);
    let mut jobs = checks(!flags.no_guest)?;
    jobs.extend(suites::build()?);
    let listed = started.elapsed();
    jobs.retain(|job| flags.filters.is_empty() || flags.filters.iter().any(|filter| job.name.contains(filter)));
    for job in jobs.extract_if(.., |job| kubernetes_minor() < 34 && job.name.contains("::since_1_34_")) {
        println!("Kubernetes 1.{} lacks the API that {} needs.", kubernetes_minor(), job.name);
    }
    ensure!(!jobs.is_empty(), "no job's name contains {}", flags.filters.join(" or "));
    fetch_tools(&jobs)?;

    let pool = Pool::start();
    for job in &mut jobs {
        job.command.env("TAINTGATE_BIN", &folder).env(pool::VARIABLE, pool.socket());
    }
    let mut times = Times::read(folder.join("test-times.json"));
    times.put_longest_first(&mut jobs);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let outcomes = queue::run(jobs, cores, flags.jobs.map_or((3 * cores).min(12), usize::from)).await?;
    times.record(&outcomes)?;

    times::print_slowest(&outcomes);
    let tally = pool.tally();
    println!("\n{} control planes served {} loans.", tally.started, tally.loans);
    tally.discarded.iter().for_each(|reason| println!("    One could not be reset: {reason}"));
    let failed: Vec<&str> = outcomes.iter().filter(|job| !job.passed).map(|job| job.name.as_str()).collect();
    let (passed, seconds) = (outcomes.len() - failed.len(), started.elapsed().as_secs());
    println!(
        "{passed} passed and {} failed in {seconds} s, of which building took {} s.",
        failed.len(),
        listed.as_secs()
    );
    ensure!(failed.is_empty(), "to run the failed jobs again: cargo xtask test {}", failed.join(" "));
    Ok(())
}

/// The jobs that are not tests of a suite.
fn checks(with_guest: bool) -> Result<Vec<Job>> {
    let job = |name: &str, load: Load, mut command: Command, args: &str| {
        command.args(args.split(' '));
        Job { name: name.to_owned(), command, load, must_print: "" }
    };
    let xtask = || env::current_exe().map(Command::new);
    let mut deny = Command::new(Kit::cargo_deny().program("cargo-deny"));
    deny.current_dir(repository(""));
    let mut jobs = vec![
        job("rustfmt", Load::Waits, cargo(), "fmt --all --check"),
        job("generated-files", Load::Waits, xtask()?, "generate --check"),
        job("clippy", Load::Computes, cargo(), "clippy --workspace --all-targets --locked -- --deny warnings"),
        job("doctests", Load::Waits, cargo(), "test --workspace --locked --doc"),
        job("site", Load::Waits, xtask()?, "site"),
        job("licences", Load::Waits, deny, "--locked --log-level=error check licenses sources"),
    ];
    if with_guest {
        jobs.insert(0, job("real::join", Load::Guests, xtask()?, "real join"));
    }
    Ok(jobs)
}

/// A download inside a test would count against its patience.
fn fetch_tools(jobs: &[Job]) -> Result<()> {
    if jobs.iter().any(|job| job.load == Load::Guests) {
        real::require_guests().map_err(|error| anyhow!("{error:#}\nOr leave out the real node, with --no-guest."))?;
    }
    Kit::kubernetes().program("kubectl");
    Kit::helm().program("helm");
    Kit::prometheus().program("promtool");
    Kit::crane().program("crane");
    Kit::signing().program("cosign");
    Kit::site().program("mdbook");
    release::runtime()?;
    redfish::locate().map(drop)
}
