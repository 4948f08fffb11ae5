//! `cargo xtask chaos`: a busy cluster, two replicas under every fault, and a checker that shares no code with them.
//!
//! The operators talk, through proxies, to an API server of their own on the same etcd. It can be killed while the
//! actors and the checker keep an unbroken history from the other. The seed fixes the choices, not the timing.

mod actors;
mod checker;
mod evictions;
mod faults;
mod knowledge;
mod replacements;
mod rest;
mod scenario;
mod story;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use taintgate_testbed::{
    Cluster,
    accelerators::NODE_CLAIMS,
    api::{NODES, PODS},
    history::History,
};

use self::{
    actors::Actors,
    checker::{Kind, Violation},
    faults::Replicas,
};

/// Once the faults stop, every node must be right within this time.
const RECOVERY: Duration = Duration::from_secs(30);
/// The longest that a replica may go without a new watch or list of a resource.
const DEAD_WATCH: Duration = Duration::from_secs(70);

#[derive(Args, Clone)]
pub struct Flags {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long the faults go on
    #[arg(long, default_value = "40s", value_parser = taintgate_api::duration::parse)]
    duration: Duration,
    /// Never kill a replica, and print the memory of both every minute
    #[arg(long)]
    soak: bool,
    /// Instead of faults, give the operator a bug of this kind. The run must then fail
    #[arg(long, value_enum)]
    plant: Option<Plant>,
}

/// A bug, planted by falsifying what the operator reads, or by stopping it.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Plant {
    /// It takes scheduled pods for Ready
    EarlyRelease,
    /// It takes the agents not to tolerate its taints, and so lets workloads onto new nodes
    Window,
    /// It garbles a rival's taint
    LostTaint,
    /// It ignores retaint.max
    Overrun,
    /// It never sees a pod as Ready
    Wedge,
    /// It dates a sandbox by the pod's condition Initialized
    WrongEviction,
    /// It does not see that a node is marked do-not-disrupt
    WrongDeletion,
    /// Its standby renews no watch. This shows only in a run of over 70 s
    DeadWatch,
}

pub async fn run(flags: Flags) -> Result<()> {
    let violations = play(&Cluster::start().await, &flags, RECOVERY).await;
    violations.iter().take(20).for_each(|violation| println!("{:?}: {}", violation.kind, violation.detail));
    ensure!(violations.is_empty(), "seed {}: {} violations", flags.seed, violations.len());
    println!("seed {}: no violations", flags.seed);
    Ok(())
}

async fn play(cluster: &Cluster, flags: &Flags, recovery: Duration) -> Vec<Violation> {
    scenario::install(cluster).await;
    let _karpenter = replacements::install(cluster).await;
    let claims = History::record(&cluster.api, NODE_CLAIMS).await;
    let (nodes, pods) = (History::record(&cluster.api, NODES).await, History::record(&cluster.api, PODS).await);
    let mut replicas = Replicas::start(cluster, flags).await;
    let mut actors = Actors::start(cluster, flags).await;

    let end = Instant::now() + flags.duration;
    tokio::join!(actors.act_until(end), replicas.disturb_until(end), replacements::act_until(cluster, flags.seed, end));
    actors.finish().await;
    replicas.heal();
    let calm = Instant::now();
    let mut violations = rest::wait(cluster, recovery).await;
    let recovered = calm.elapsed();

    let claims = claims.all().await;
    let history = checker::merge(nodes.all().await, pods.all().await);
    let tally = checker::check(&history, actors.rival_writes(), &replicas.knowledge(), &mut violations);
    let evicted = evictions::check(&history, &mut violations);
    let replaced = replacements::check(&history, &claims, &mut violations);
    let (silence, path) = replicas.longest_silence();
    if silence > DEAD_WATCH {
        let detail = format!("the watch of {path} went unrenewed for {silence:?}");
        violations.push(Violation { kind: Kind::DeadWatch, detail });
    }
    println!(
        "seed {}: {tally}, {evicted} evictions, {replaced} replacements; faults: {}",
        flags.seed,
        replicas.summary()
    );
    println!(
        "seed {}: at rest {:.1} s after the faults; longest silent watch {} s",
        flags.seed,
        recovered.as_secs_f64(),
        silence.as_secs()
    );
    if !violations.is_empty() && flags.plant.is_none() {
        replicas.print_logs();
    }
    violations
}

#[cfg(test)]
mod tests {
    use taintgate_testbed::{cluster::Options, wait::PATIENCE};

    use super::*;

    async fn kinds(seconds: u64, plant: Option<Plant>, recovery: Duration) -> Vec<Kind> {
        let flags = Flags { seed: 1, duration: Duration::from_secs(seconds), soak: false, plant };
        play(&Cluster::shared(Options::default()).await, &flags, recovery)
            .await
            .into_iter()
            .inspect(|violation| println!("{:?}: {}", violation.kind, violation.detail))
            .map(|violation| violation.kind)
            .collect()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_short_run_under_faults_breaks_no_promise() {
        assert_eq!(kinds(30, None, PATIENCE).await, []);
    }

    async fn expect_caught(plant: Plant, kind: Kind) {
        assert!(kinds(4, Some(plant), Duration::from_secs(2)).await.contains(&kind), "{plant:?} went unnoticed");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_an_early_release() {
        expect_caught(Plant::EarlyRelease, Kind::EarlyRelease).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_a_window() {
        expect_caught(Plant::Window, Kind::Window).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_a_lost_taint() {
        expect_caught(Plant::LostTaint, Kind::RivalTaint).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_an_overrun() {
        expect_caught(Plant::Overrun, Kind::Overrun).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_a_wrong_eviction() {
        expect_caught(Plant::WrongEviction, Kind::WrongEviction).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_a_wrong_deletion() {
        assert!(kinds(10, Some(Plant::WrongDeletion), Duration::from_secs(2)).await.contains(&Kind::WrongDeletion));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_checker_catches_a_wedged_operator() {
        expect_caught(Plant::Wedge, Kind::NotAtRest).await;
    }
}
