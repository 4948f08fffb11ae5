//! `cargo xtask real`: the image and the chart on real nodes, and the policies beside real autoscalers.
//!
//! Each scene runs in a process, a network namespace and a control plane of its own. Nothing outlives it.

mod agent;
mod autoscalers;
mod bootstrap;
mod early;
mod jobs;
mod join;
mod lab;
mod peers;
mod previous;
mod reboot;
mod runner;
mod upgrade;
mod watchdog;

use std::{env, fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use taintgate_testbed::{
    cluster::Options,
    guest::{self, network},
    tools::{Kit, Sources, host},
    wait,
};

use self::{autoscalers::Setup, lab::Lab, runner::Runner, watchdog::Trouble};
use crate::{image::Binaries, platform::Platform};

#[derive(Args)]
pub struct Flags {
    /// Run only the scenes whose names start so, such as join or reboot
    scenes: Vec<String>,
    /// Run no scene: leave a cluster with the chart and two real nodes up until Ctrl-C, and print how to reach it
    #[arg(long, conflicts_with = "scenes")]
    keep: bool,
    #[command(flatten)]
    autoscalers: autoscalers::Flags,
    #[command(flatten)]
    peers: peers::Flags,
    /// How many scenes with guests to run at once; of the others, three times as many [default: the number of cores, and 4 at most]
    #[arg(long)]
    jobs: Option<std::num::NonZeroUsize>,
    /// Play this scene here, which must be a new network namespace
    #[arg(long, hide = true, requires = "image")]
    inside: Option<String>,
    /// The archive that such a scene installs
    #[arg(long, hide = true, requires = "inside")]
    image: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Scene {
    Nodes(Story),
    Autoscaler(&'static Setup),
    HealthCheck,
}

/// A scene with real nodes.
#[derive(Clone, Copy, PartialEq)]
enum Story {
    Join,
    Agent,
    /// With a clock that is this many seconds ahead.
    Reboot(i64),
    Early,
    Jobs,
    Bootstrap,
    Upgrade,
    Watchdog(Trouble),
    Multus,
    ProblemDetector,
    Keep,
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(story) => f.write_str(match story {
                Story::Join => "join",
                Story::Agent => "agent",
                Story::Reboot(0) => "reboot-true-clock",
                Story::Reboot(1..) => "reboot-fast-clock",
                Story::Reboot(_) => "reboot-slow-clock",
                Story::Early => "early",
                Story::Bootstrap => "bootstrap",
                Story::Upgrade => "upgrade",
                Story::Watchdog(Trouble::Agent) => "watchdog-agent",
                Story::Watchdog(Trouble::Kubelet) => "watchdog-kubelet",
                Story::Watchdog(Trouble::Network) => "watchdog-network",
                Story::Jobs => "jobs",
                Story::Multus => "multus",
                Story::ProblemDetector => "node-problem-detector",
                Story::Keep => "keep",
            }),
            Self::Autoscaler(setup) => setup.fmt(f),
            Self::HealthCheck => f.write_str("node-healthcheck"),
        }
    }
}

impl Flags {
    /// The scenes that can run with these flags, the longest first.
    fn possible(&self) -> Vec<Scene> {
        use Story::*;
        let fencing = [Trouble::Network, Trouble::Kubelet, Trouble::Agent].map(Watchdog);
        let gates = [Reboot(0), Reboot(300), Reboot(-300), Early, Jobs, Agent, Upgrade, Join, Bootstrap];
        fencing
            .into_iter()
            .chain(gates)
            .map(Scene::Nodes)
            .chain(self.peers.scenes())
            .chain(self.autoscalers.setups().map(Scene::Autoscaler))
            .collect()
    }

    fn chosen(&self) -> Result<Vec<Scene>> {
        if self.keep {
            return Ok(vec![Scene::Nodes(Story::Keep)]);
        }
        let mut scenes = self.possible();
        let names: Vec<String> = scenes.iter().map(Scene::to_string).collect();
        for start in &self.scenes {
            ensure!(
                names.iter().any(|name| name.starts_with(start)),
                "no scene starts with {start:?}; there are {}, and more with the programs that --help lists",
                names.join(", ")
            );
        }
        scenes.retain(|scene| {
            self.scenes.is_empty() || self.scenes.iter().any(|start| scene.to_string().starts_with(start))
        });
        Ok(scenes)
    }
}

pub async fn run(flags: Flags) -> Result<()> {
    match (&flags.inside, &flags.image) {
        (Some(name), Some(image)) => play(&flags, name, image.clone()).await,
        _ => direct(&flags).await,
    }
}

/// Gets what guests boot from, and fails unless this machine can run them.
pub fn require_guests() -> Result<()> {
    require(&[host::QEMU, host::MKFS])?;
    guest::files::locate().map(drop)
}

fn require(more: &[host::Tool]) -> Result<()> {
    host::require(&[more, &[host::IP, host::UNSHARE]].concat(), &env::var_os("PATH").unwrap_or_default())?;
    network::require_isolation()
}

/// Gets all that the scenes need, since they have no network, and runs them.
async fn direct(flags: &Flags) -> Result<()> {
    let scenes = flags.chosen()?;
    flags.autoscalers.validate()?;
    let arguments = [flags.autoscalers.arguments()?, flags.peers.arguments()?].concat();
    let sources = Sources::from_environment();
    if scenes.iter().any(|scene| matches!(scene, Scene::Nodes(_))) {
        require_guests()?;
        println!("Guests run {}.", if guest::has_kvm() { "under KVM" } else { "emulated, as there is no usable KVM" });
    } else {
        require(&[])?;
    }
    Kit::kubernetes().locate(&sources)?;
    Kit::helm().locate(&sources)?;
    if scenes.iter().any(|scene| matches!(scene, Scene::Nodes(Story::Upgrade | Story::Watchdog(Trouble::Agent)))) {
        previous::locate()?;
    }
    let runner = match env::var_os("TAINTGATE_BIN") {
        Some(folder) => Runner::new(&Binaries::Local(folder.as_ref()), arguments)?,
        None => Runner::new(&Binaries::Released(&Platform::NATIVE.build()?, Platform::NATIVE), arguments)?,
    };
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    tokio::select! {
        result = runner.keep(scenes[0]), if flags.keep => result,
        result = runner.run(&scenes, flags.jobs.map_or(cores, usize::from)), if !flags.keep => result,
        _ = tokio::signal::ctrl_c() => if flags.keep { Ok(()) } else { Err(anyhow::anyhow!("interrupted")) },
    }
}

async fn play(flags: &Flags, name: &str, image: PathBuf) -> Result<()> {
    network::enter();
    wait::slow_down();
    let scene = flags.possible().into_iter().chain([Scene::Nodes(Story::Keep)]).find(|scene| scene.to_string() == name);
    match scene.ok_or_else(|| anyhow::anyhow!("there is no scene {name:?}"))? {
        Scene::Autoscaler(setup) => autoscalers::play(&flags.autoscalers, setup).await,
        Scene::HealthCheck => peers::health_check::play(&flags.peers).await,
        Scene::Nodes(story) => {
            let tell = async |lab: &Lab| match story {
                Story::Join => join::play(lab).await,
                Story::Agent => agent::play(lab).await,
                Story::Reboot(clock) => reboot::play(lab, clock).await,
                Story::Early => early::play(lab).await,
                Story::Jobs => jobs::play(lab).await,
                Story::Bootstrap => bootstrap::play(lab).await,
                Story::Upgrade => upgrade::play(lab).await,
                Story::Watchdog(trouble) => watchdog::play(lab, trouble).await,
                Story::Multus => peers::multus::play(lab, &flags.peers).await,
                Story::ProblemDetector => peers::problem_detector::play(lab, &flags.peers).await,
                Story::Keep => join::keep(lab).await,
            };
            let options =
                if matches!(story, Story::Watchdog(_)) { Options::for_fencing() } else { Options::for_guests() };
            Lab::start(image, options).await.observe(tell).await;
        }
    }
    Ok(())
}
