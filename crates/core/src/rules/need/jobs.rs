//! `spec.jobs`: a Job has succeeded on the node while it was new. A node that is in service needs none.

use std::fmt;

use taintgate_api::policy::JobRef;
use taintgate_base::{Key, Text, Time, selector::is_subdomain};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::{
    facts::{
        index::Feed,
        jobs::{Run, Stage},
    },
    rules::validation::Errors,
};

const MOST_RETRIES: u32 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct JobNeed {
    pub template: Text,
    pub(crate) retries: u32,
    /// Absent where no Job can be run, as in `kubectl ntp`.
    pub(super) feed: Option<Feed>,
}

pub(super) struct Jobs<'a>(pub &'a [JobRef]);

impl Entries for Jobs<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("jobs", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, JobRef { pod_template, retries }) in self.0.iter().enumerate() {
            let field = format!("jobs[{at}].podTemplate");
            errors.require(&field, is_subdomain(pod_template), "give a PodTemplate's name, without its namespace");
            let is_first = self.0[..at].iter().all(|earlier| earlier.pod_template != *pod_template);
            errors.require(&field, is_first, "each PodTemplate runs once for each node, so list it once");
            let is_bounded = retries.is_none_or(|retries| retries <= MOST_RETRIES);
            errors.require(
                &format!("jobs[{at}].retries"),
                is_bounded,
                format!("write a number from 0 to {MOST_RETRIES}"),
            );
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        let feed = listing.index.jobs_namespace.clone().map(Feed::JobPods);
        listing.needs.extend(self.0.iter().map(|JobRef { pod_template, retries }| {
            let need =
                JobNeed { template: pod_template.as_str().into(), retries: retries.unwrap_or(1), feed: feed.clone() };
            (format!("Job {pod_template}"), Need::Job(need))
        }));
    }
}

/// A Job that has not passed.
#[derive(Clone, Debug, PartialEq)]
pub struct Unpassed {
    pub template: Text,
    pub job: Key,
    pub run: Run,
}

impl Unpassed {
    /// As the status spells it.
    pub(super) fn name(&self) -> &'static str {
        match self.run.stage {
            Stage::Due | Stage::Passed | Stage::Skipped => "JobWaiting",
            Stage::Blocked => "JobBlocked",
            Stage::Pending => "JobPending",
            Stage::Running => "JobRunning",
            Stage::Failed | Stage::CouldNotRun => "JobFailed",
        }
    }
}

impl fmt::Display for Unpassed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { template, run: Run { stage, exit_code, message, .. }, .. } = self;
        let what = match stage {
            Stage::Due | Stage::Passed | Stage::Skipped => "has not started",
            Stage::Blocked => "cannot start",
            Stage::Pending => "has a pod that has not started",
            Stage::Running => "is running",
            Stage::Failed => "failed",
            Stage::CouldNotRun => "could not run its program, and failed",
        };
        write!(f, "Job {template} {what}")?;
        exit_code.iter().try_for_each(|code| write!(f, " with exit code {code}"))?;
        if message.is_empty() { Ok(()) } else { write!(f, ": {message}") }
    }
}

pub(super) fn check(need: &JobNeed, evidence: &Evidence<'_>) -> Outcome {
    let run = match evidence.runs.get(&need.template) {
        Some(Run { stage: Stage::Passed | Stage::Skipped, ended, .. }) => {
            return Outcome::Met(ended.unwrap_or_default());
        }
        Some(run) => run.clone(),
        None if evidence.is_untested => Run::default(),
        None => return Outcome::Met(Time::default()),
    };
    let job = Key { namespace: run.namespace.clone(), name: run.job_name(&need.template, &evidence.node.uid) };
    Outcome::Failing(Reason::Job(Unpassed { template: need.template.clone(), job, run }.into()))
}
