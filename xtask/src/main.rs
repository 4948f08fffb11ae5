//! Development commands. Each does all of its own set-up.

mod bench;
mod chaos;
mod crates;
mod demo;
mod dist;
mod empty_root;
mod generate;
mod image;
mod platform;
mod real;
mod site;
mod test;

use anyhow::Result;
use clap::Parser;
use taintgate_testbed::operator::binary;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development commands")]
enum Task {
    /// Show a node being held and released on a real control plane on loopback
    Demo {
        /// Leave the cluster up until Ctrl-C, and print a kubeconfig for it
        #[arg(long)]
        keep: bool,
    },
    /// Check formatting, lints and generated files, run every test, and gate one real node
    Test(test::Flags),
    /// Make a release: push and sign the image and the chart, and write the files to upload
    Dist(dist::Flags),
    /// Build the manual as a site in target/site, and check its links
    Site,
    /// Build the release image as an OCI archive, with no container engine
    Image(image::Flags),
    /// Run the image and the chart on real nodes in QEMU guests, and policies beside real autoscalers
    Real(real::Flags),
    /// Measure the release binary on a real API server, beside the floor that the server sets
    Bench(bench::Flags),
    /// Run two replicas under seeded faults, and check the history of every node
    Chaos(chaos::Flags),
    /// Run the binaries as the image does: as a plain user in an otherwise empty root folder. Needs root
    EmptyRoot,
    /// Write the generated files
    Generate {
        /// Write nothing, and fail if one is out of date
        #[arg(long)]
        check: bool,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { keep } => demo::run(keep).await,
        Task::Bench(flags) => bench::run(flags).await,
        Task::Chaos(flags) => chaos::run(flags).await,
        Task::Dist(flags) => dist::run(&flags),
        Task::Site => site::run(),
        Task::EmptyRoot => empty_root::run().await,
        Task::Image(flags) => image::run(flags),
        Task::Real(flags) => real::run(flags).await,
        Task::Test(flags) => test::run(flags).await,
        Task::Generate { check } => generate::run(check, &binary("taintgate").with_file_name("")).await,
    }
}
