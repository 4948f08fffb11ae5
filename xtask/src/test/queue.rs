//! Runs jobs, each in a process of its own, so that the cores stay busy and no test that has a deadline starves.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::future::join_all;
use taintgate_testbed::process::{Process, Reaper};
use tokio::sync::Semaphore;

/// Every wait in a test has its own limit. This one is for whatever hangs all the same.
const LIMIT: Duration = Duration::from_secs(40 * 60);

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// It only computes. It runs at the lowest priority, on the CPU that the others leave.
    Computes,
    /// It mostly waits, for a control plane or for a timer.
    Waits,
    /// It waits too, but misses its deadlines without a steady share of a core. It takes two places.
    Hurries,
    /// It emulates machines, and takes the places of several jobs that wait.
    Guests,
}

pub struct Job {
    pub name: String,
    pub command: Command,
    pub load: Load,
    /// The job fails unless its output contains this.
    pub must_print: &'static str,
}

pub struct Outcome {
    pub name: String,
    pub load: Load,
    pub passed: bool,
    pub seconds: f64,
    /// Of the job and of the processes that it started. A shared API server is not among those.
    pub cpu_seconds: f64,
}

/// Starts the jobs in their order, and prints each outcome as it comes. `places` is for the jobs that wait.
pub async fn run(jobs: Vec<Job>, cores: usize, places: usize) -> Result<Vec<Outcome>> {
    let logs = tempfile::Builder::new().prefix("taintgate-test-").tempdir()?;
    let _reaper = Reaper::of_folder(logs.path());
    let (computing, waiting) = (Semaphore::new(cores), Semaphore::new(places));
    let guests_places = u32::try_from(places.div_ceil(2).min(4))?;
    println!("Running {} jobs. The columns are seconds, and seconds of CPU.", jobs.len());
    let in_turn = async |(number, job): (usize, Job)| {
        // A semaphore serves its callers in the order in which they came.
        let turn = match job.load {
            Load::Computes => computing.acquire_many(1),
            Load::Waits => waiting.acquire_many(1),
            Load::Hurries => waiting.acquire_many(if places > 1 { 2 } else { 1 }),
            Load::Guests => waiting.acquire_many(guests_places),
        };
        let _turn = tokio::task::unconstrained(turn).await.expect("the semaphores stay open");
        execute(job, &logs.path().join(number.to_string())).await
    };
    Ok(join_all(jobs.into_iter().enumerate().map(in_turn)).await)
}

async fn execute(mut job: Job, log: &Path) -> Outcome {
    let started = Instant::now();
    let process = match job.load {
        Load::Computes => Process::spawn(&mut at_lowest_priority(&job.command), log),
        Load::Waits | Load::Hurries | Load::Guests => Process::spawn(&mut job.command, log),
    };
    let end = tokio::time::timeout(LIMIT, process.finish()).await.ok();
    let outcome = Outcome {
        name: job.name,
        load: job.load,
        passed: end.is_some_and(|(status, _)| status.success()) && process.log().contains(job.must_print),
        seconds: started.elapsed().as_secs_f64(),
        cpu_seconds: end.map_or(0.0, |(_, cpu_seconds)| cpu_seconds),
    };
    println!("{outcome}");
    if !outcome.passed {
        process.log().lines().for_each(|line| println!("    {line}"));
        if end.is_none() {
            println!("    It had not ended after {} minutes.", LIMIT.as_secs() / 60);
        }
    }
    outcome
}

fn at_lowest_priority(command: &Command) -> Command {
    let mut nice = Command::new("nice");
    nice.args(["-n", "19"]).arg(command.get_program()).args(command.get_args());
    for (key, value) in command.get_envs() {
        match value {
            Some(value) => nice.env(key, value),
            None => nice.env_remove(key),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        nice.current_dir(folder);
    }
    nice
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verdict = if self.passed { "ok" } else { "FAILED" };
        write!(f, "{verdict:6} {:6.1} {:6.1}  {}", self.seconds, self.cpu_seconds, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, load: Load, must_print: &'static str) -> Job {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Job { name: script.to_owned(), command, load, must_print }
    }

    #[tokio::test]
    async fn a_job_passes_only_if_it_succeeds_and_prints_what_it_must() {
        let scripts = ["echo 1 passed", "echo 0 passed", "echo 1 passed; exit 1", "echo 1 passed; kill -KILL $$"];
        for load in [Load::Waits, Load::Hurries, Load::Guests] {
            let outcomes = run(scripts.map(|script| shell(script, load, "1 passed")).into(), 1, 1).await.unwrap();
            assert_eq!(outcomes.iter().map(|job| job.passed).collect::<Vec<_>>(), [true, false, false, false]);
        }
    }

    #[tokio::test]
    async fn with_one_place_the_jobs_run_one_after_another_in_their_order() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = |number| format!("echo {number} >> {0}; echo {number} >> {0}", file.path().display());
        run((0..150).map(|number| shell(&script(number), Load::Waits, "")).collect(), 1, 1).await.unwrap();

        let expected: String = (0..150).map(|number| format!("{number}\n{number}\n")).collect();
        assert_eq!(std::fs::read_to_string(file).unwrap(), expected);
    }
}
