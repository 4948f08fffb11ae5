//! `kubectl ntp fence test NODE`: runs the status action in a Job, as the controller would.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde::Serialize;
use taintgate_api::{duration, policy::ConditionStatus};
use taintgate_base::selector::is_subdomain;
use taintgate_cluster::{Client, now};
use taintgate_fence_client::jobs::Jobs;
use taintgate_fence_core::{
    controller::governing,
    job::{self, Job, JobState, Verb},
};
use taintgate_gate_client::nodes;
use tokio::time::{Instant, sleep};

use crate::{
    Outcome,
    output::{self, Format},
    read::object_name,
    render::{BAD, GOOD, Page, Report},
};

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/
    node: String,

    /// Try this PodTemplate [default: that of the node's policy]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pod_template: Option<String>,
}

#[derive(Serialize)]
struct Tested<'a> {
    node: &'a str,
    secret: String,
    /// On or Off.
    power: Option<&'static str>,
    problem: Option<String>,
}

pub async fn run(client: &Client, flags: Flags, namespace: &str, format: Option<Format>) -> Result<Outcome> {
    let name = flags.node.strip_prefix("node/").unwrap_or(&flags.node);
    ensure!(is_subdomain(name), "{name:?} cannot be a node's name; see `kubectl get nodes`");
    let node = nodes::get(client, name).await.with_context(|| format!("cannot read the node {name}"))?;
    let (pod_template, timeout) = match flags.pod_template {
        Some(template) => (template, Duration::from_secs(120)),
        None => {
            let policies: Vec<_> = super::policies(client).await?.into_iter().map(|stored| stored.policy).collect();
            let fix = "or name a template with --pod-template";
            let policy = governing(&policies, &node.labels)
                .with_context(|| format!("no NodeFencePolicy selects {name}; apply one, {fix}"))?;
            let rules = policy
                .rules
                .as_ref()
                .map_err(|error| anyhow!("the NodeFencePolicy {} is invalid: {error}", policy.name))?;
            let power = rules.power.clone();
            let power = power
                .with_context(|| format!("the NodeFencePolicy {} has no proofs.power; add it, {fix}", policy.name))?;
            (power.pod_template, power.timeout)
        }
    };
    let job = Job {
        name: format!("test-{}-{}", now().0, std::process::id()),
        verb: Verb::Status,
        node: name.to_owned(),
        pod_template,
    };
    let jobs = Jobs::new(client, namespace);
    jobs.run(&job, timeout, &[])
        .await
        .with_context(|| format!("cannot create a Job in the namespace {}", namespace))?;
    eprintln!("Waiting for the Job {}/{}.", namespace, job.name);
    let report = report(&jobs, &job, timeout).await?;
    // One whose pod did not run is left to be looked at.
    if report.is_some_and(|report| report != job::Report::Nothing) {
        jobs.stop(&job).await.with_context(|| format!("cannot delete the Job {}", job.name))?;
    }

    let is_ready = node.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::True);
    let (power, problem) = match report {
        Some(job::Report::On) => (Some("On"), None),
        Some(job::Report::Off) => (
            Some("Off"),
            is_ready.then(|| format!("the node is Ready, so the Secret {} names another machine", job.secret())),
        ),
        Some(failure) => (None, job.explain(failure)),
        None => {
            let look = format!("kubectl -n {} describe pods -l {}={}", namespace, job::LABEL, job.name);
            (
                None,
                Some(format!(
                    "no answer within {}, so the device hangs or the pod does not start; see: {look}",
                    duration::format(timeout)
                )),
            )
        }
    };
    let outcome = Outcome::clear_if(power.is_some() && problem.is_none());
    output::report(format, &Tested { node: name, secret: job.secret(), power, problem }).map(|()| outcome)
}

async fn report(jobs: &Jobs<'_>, job: &Job, timeout: Duration) -> Result<Option<job::Report>> {
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        match jobs.state(job).await.with_context(|| format!("cannot read the Job {}", job.name))? {
            JobState::Ended(report) => return Ok(Some(report)),
            JobState::Running => sleep(Duration::from_millis(500)).await,
            JobState::Absent => bail!("the Job {} was deleted; try again", job.name),
            JobState::Unrunnable(why) => bail!("{why}"),
        }
    }
    Ok(None)
}

impl Report for Tested<'_> {
    fn render(&self, page: &mut Page) {
        if let Some(power) = self.power {
            let style = if self.problem.is_some() { BAD } else { GOOD };
            page.line(
                0,
                style,
                power,
                &format!("is the power of the machine that the Secret {} names for {}", self.secret, self.node),
            );
        }
        self.problem.iter().for_each(|problem| page.line(0, BAD, "Failed", problem));
    }
}
