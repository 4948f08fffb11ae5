//! How long each job took, kept between runs so that no long job starts last.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result};

use super::queue::{Job, Load, Outcome};

const SLOWEST: usize = 15;

pub struct Times {
    file: PathBuf,
    seconds: BTreeMap<String, f64>,
}

impl Times {
    /// The times only order the jobs, so a file that is missing or damaged counts as empty.
    pub fn read(file: PathBuf) -> Self {
        let seconds = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { file, seconds }
    }

    /// A job with no time counts as the longest.
    pub fn put_longest_first(&self, jobs: &mut [Job]) {
        let seconds = |job: &Job| self.seconds.get(&job.name).copied().unwrap_or(f64::INFINITY);
        jobs.sort_by(|one, other| seconds(other).total_cmp(&seconds(one)));
    }

    pub fn record(&mut self, outcomes: &[Outcome]) -> Result<()> {
        self.seconds.extend(outcomes.iter().map(|outcome| (outcome.name.clone(), length(outcome))));
        fs::write(&self.file, serde_json::to_string_pretty(&self.seconds)?)
            .with_context(|| format!("cannot write {}", self.file.display()))
    }
}

/// A job at the lowest priority spends most of its time waiting for the others.
fn length(outcome: &Outcome) -> f64 {
    if outcome.load == Load::Computes { outcome.cpu_seconds } else { outcome.seconds }
}

pub fn print_slowest(outcomes: &[Outcome]) {
    let mut slowest: Vec<&Outcome> = outcomes.iter().collect();
    slowest.sort_by(|one, other| length(other).total_cmp(&length(one)));
    println!("\nThe slowest:");
    slowest.iter().take(SLOWEST).for_each(|outcome| println!("{outcome}"));
}
