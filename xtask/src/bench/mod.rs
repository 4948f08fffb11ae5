//! `cargo xtask bench`: the release binary on a real API server, each figure beside the floor that the server sets.

mod decide;
mod devices;
mod early;
mod fence;
mod first_day;
mod fleet;
mod floor;
mod gate;
mod monitor;
mod objects;
mod on_call;
mod replay;
mod report;
mod traffic;

use std::{num::NonZeroUsize, os::unix::process::CommandExt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use taintgate_testbed::{Cluster, cluster::Options, operator::build};

use self::{fleet::Fleet, report::Report};

const RELEASE: [&str; 4] = ["--release", "--package=taintgate", "--package=kubectl-ntp", "--package=xtask"];

#[derive(Args)]
pub struct Flags {
    /// Each has four DaemonSet pods and four other pods
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    /// Each waits for one of the four DaemonSets, with a taint of its own. A multiple of 4
    #[arg(long, default_value_t = 4)]
    policies: usize,
    /// Measure this program, which takes Nidhogg's flags, instead
    #[arg(long, value_name = "BINARY", conflicts_with = "policies")]
    nidhogg: Option<PathBuf>,
    /// Lift that program's limit on its rate of requests
    #[arg(long, requires = "nidhogg")]
    unlimited: bool,
    /// How many runs to take the median of
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// Measure the operator alone, on a server that only replays the fleet
    #[arg(long, conflicts_with_all = ["nidhogg", "early_pods", "fence_agents"])]
    replay: bool,
    /// Measure instead one decision, with 4, 40 and 128 policies
    #[arg(long, conflicts_with_all = ["nodes", "policies", "nidhogg", "replay", "early_pods", "fence_agents"])]
    decide: bool,
    /// Leave out the monitor and the plugin
    #[arg(long)]
    gate_only: bool,
    /// Measure instead what earlyPods adds to the memory, with 30 workload pods on each node
    #[arg(long, conflicts_with_all = ["policies", "nidhogg"])]
    early_pods: bool,
    /// Measure instead what devices, jobs and Replace add to the memory, with 8 DRA devices on each node
    #[arg(long, conflicts_with_all = ["policies", "nidhogg", "replay", "decide", "early_pods", "fence_agents"])]
    devices: bool,
    /// Measure instead the requests of so many fence agents, each a process of its own
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["nodes", "policies", "nidhogg", "early_pods"], value_parser = clap::value_parser!(u16).range(20..))]
    fence_agents: Option<u16>,
}

pub async fn run(flags: Flags) -> Result<()> {
    ensure!(flags.nodes >= 10, "--nodes must be 10 or more");
    ensure!(flags.policies > 0 && flags.policies.is_multiple_of(objects::AGENTS), "--policies must be a multiple of 4");
    ensure!(flags.nidhogg.as_ref().is_none_or(|path| path.is_file()), "--nidhogg must name a program's file");
    // The load generator shares the cores with what it measures, so it must be optimised too.
    if cfg!(debug_assertions) {
        let folder = build(&RELEASE);
        let mut optimised = std::process::Command::new(folder.join("xtask"));
        optimised.env("TAINTGATE_BIN", folder);
        return Err(optimised.args(std::env::args_os().skip(1)).exec().into());
    }
    let Flags { nodes, policies, .. } = flags;
    let subject = gate::Subject::new(flags.nidhogg.clone(), flags.unlimited, policies);
    let mut report = Report::new(&match flags.fence_agents {
        Some(agents) => format!("{agents} fence agents"),
        None if flags.decide => "One decision".to_owned(),
        None if flags.replay => format!("A replay of {nodes} nodes, {policies} gates"),
        None => format!("{}: {nodes} nodes, {policies} gates", subject.title()),
    });
    for run in 1..=flags.runs.get() {
        eprintln!("Run {run} of {}", flags.runs);
        match flags.replay {
            _ if flags.decide => decide::measure(&mut report),
            true => replay::measure(nodes, policies, &mut report).await,
            false => measure(&flags, &subject, run == 1 && !flags.gate_only, &mut report).await,
        }
    }
    report.print();
    Ok(())
}

/// One run, on a cluster of its own.
async fn measure(flags: &Flags, subject: &gate::Subject, with_the_rest: bool, report: &mut Report) {
    // Go's default, since the server's speed is what is being measured.
    let cluster = Cluster::with(Options { gogc: 100, ..Options::api_only() }).await;
    if let Some(agents) = flags.fence_agents {
        return fence::measure(&cluster, agents.into(), report).await;
    }
    let fleet = Fleet::create(&cluster, flags.nodes).await;
    if flags.early_pods {
        return early::measure(&cluster, &fleet, report).await;
    }
    if flags.devices {
        return devices::measure(&cluster, &fleet, report).await;
    }
    let traffic = traffic::start(&cluster.api, flags.nodes);
    let floor = floor::measure(&fleet, subject).await;
    drop(traffic);
    fleet.renew().await;
    let _traffic = traffic::start(&cluster.api, flags.nodes);
    gate::measure(&cluster, &fleet, subject, &floor, report).await;
    if subject.is_taintgate() && with_the_rest && flags.policies == objects::AGENTS {
        monitor::measure(&cluster, &fleet, report).await;
        first_day::measure(&cluster, report).await;
        on_call::measure(&cluster, &fleet, subject, report).await;
    }
}
