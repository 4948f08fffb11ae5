//! Starts scenes, each in its own namespaces, and reports on them.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::ExitStatus,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use taintgate_testbed::{
    guest::network,
    process::{Process, Reaper},
};
use tempfile::TempDir;

use super::{Scene, join::KEPT, lab::IMAGE};
use crate::image;

/// Every wait in a scene has its own limit. This one is for whatever hangs all the same.
const LIMIT: Duration = Duration::from_secs(30 * 60);

pub struct Runner {
    binaries: PathBuf,
    /// Flags that every scene gets.
    arguments: Vec<OsString>,
    /// Holds the image, and all that the scenes write.
    work: TempDir,
    _reaper: Reaper,
}

impl Runner {
    pub fn new(binaries: &image::Binaries<'_>, mut arguments: Vec<OsString>) -> Result<Self> {
        let work = tempfile::Builder::new().prefix("taintgate-real-").tempdir()?;
        let _reaper = Reaper::of_folder(work.path());
        let archive = work.path().join("taintgate.tar");
        image::pack(binaries, &format!("{IMAGE}:{}", image::VERSION), &archive)?;
        // Copies, so that a build in the meantime changes no scene.
        std::fs::copy(std::env::current_exe()?, work.path().join("xtask"))?;
        let (image::Binaries::Released(folder, _) | image::Binaries::Local(folder)) = binaries;
        for program in image::PROGRAMS {
            std::fs::copy(folder.join(program), work.path().join(program))?;
        }
        arguments.extend(["--image".into(), archive.into()]);
        Ok(Self { binaries: work.path().to_owned(), arguments, work, _reaper })
    }

    fn start(&self, scene: Scene) -> Process {
        let mut command = network::isolated(self.work.path().join("xtask"));
        command.args(["real", "--inside", &scene.to_string()]).args(&self.arguments);
        command.env("TAINTGATE_BIN", &self.binaries).env("TMPDIR", self.work.path());
        Process::spawn(&mut command, &self.work.path().join(format!("{scene}.log")))
    }

    pub async fn run(&self, scenes: &[Scene], jobs: usize) -> Result<()> {
        let play = async |scene: &Scene| {
            let (process, started) = (self.start(*scene), Instant::now());
            let status = tokio::time::timeout(LIMIT, exit(&process)).await;
            let passed = status.is_ok_and(|status| status.success());
            let outcome = if passed { "ok" } else { "FAILED" };
            println!("scene {scene} ... {outcome}, in {} s", started.elapsed().as_secs());
            process.log().lines().for_each(|line| println!("    {line}"));
            (!passed).then(|| scene.to_string())
        };
        let (heavy, light): (Vec<&Scene>, Vec<&Scene>) =
            scenes.iter().partition(|scene| matches!(scene, Scene::Nodes(_)));
        let mut outcomes: Vec<Option<String>> = Vec::new();
        // A scene with no guest mostly waits.
        for (scenes, jobs) in [(heavy, jobs), (light, 3 * jobs)].into_iter().filter(|(scenes, _)| !scenes.is_empty()) {
            let names: Vec<String> = scenes.iter().map(ToString::to_string).collect();
            println!("Running, {jobs} at a time: {}", names.join(", "));
            outcomes.extend(stream::iter(scenes).map(play).buffer_unordered(jobs).collect::<Vec<_>>().await);
        }
        let failed: Vec<String> = outcomes.into_iter().flatten().collect();
        println!("real: {} passed, {} failed", scenes.len() - failed.len(), failed.len());
        ensure!(failed.is_empty(), "to run the failed scenes again: cargo xtask real {}", failed.join(" "));
        Ok(())
    }

    /// Shows a scene's output as it comes, and then how to enter its network.
    pub async fn keep(&self, scene: Scene) -> Result<()> {
        let (process, mut shown) = (self.start(scene), 0);
        loop {
            let ended = process.status().is_some();
            let log = process.log();
            for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(shown) {
                print!("{line}");
                shown += 1;
                if line.contains(KEPT) {
                    println!("{}", network::entrance(process.pid()));
                }
            }
            if ended {
                bail!("the cluster has ended");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

async fn exit(process: &Process) -> ExitStatus {
    loop {
        if let Some(status) = process.status() {
            return status;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
