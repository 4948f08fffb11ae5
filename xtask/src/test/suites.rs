//! Builds the workspace's test programs, and makes a job of each test in them.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use taintgate_testbed::{api::text, operator::cargo, repository, tools::output};

use super::queue::{Job, Load};

/// These crates do no I/O and wait for nothing, so their tests cannot fail by being slow.
const PURE: [&str; 2] = ["crates/core", "crates/fence-core"];

/// The fence agents give up on each other within a second, and two hundred nodes keep a core busy.
const HURRIED: [&str; 2] = ["fence::", "operator::early::evicting::two_hundred_nodes"];

pub fn build() -> Result<Vec<Job>> {
    let mut command = cargo();
    command.args(["test", "--workspace", "--locked", "--no-run", "--message-format=json-render-diagnostics"]);
    let built = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(built.status.success(), "cannot build the tests");
    let mut jobs = Vec::new();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>() {
        let message = message?;
        if let Some(program) = message["executable"].as_str().filter(|_| message["profile"]["test"] == true) {
            let package = Path::new(text(&message["manifest_path"])).parent().context("a manifest has no folder")?;
            jobs.extend(tests_of(text(&message["target"]["name"]), Path::new(program), package)?);
        }
    }
    // Cargo reports the programs in the order in which it finishes them.
    jobs.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(jobs)
}

fn tests_of(suite: &str, program: &Path, package: &Path) -> Result<Vec<Job>> {
    let list = output(Command::new(program).args(["--list", "--format=terse"]))
        .with_context(|| format!("cannot list the tests of {suite}"))?;
    let is_pure = PURE.iter().any(|folder| repository(folder) == package);
    let job = |test: &str| {
        let mut command = Command::new(program);
        command.args(["--exact", test, "--nocapture"]).current_dir(package);
        let name = format!("{suite}::{test}");
        let load = if is_pure {
            Load::Computes
        } else if HURRIED.iter().any(|start| name.starts_with(start)) {
            Load::Hurries
        } else {
            Load::Waits
        };
        // A test program also succeeds when it has run no test.
        Job { name, command, load, must_print: "test result: ok. 1 passed" }
    };
    Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(job).collect())
}
