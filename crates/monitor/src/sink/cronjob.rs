//! The CronJob sink: one Job a burst, made from the CronJob as it is at that moment.

use std::{fmt, sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use serde_json::json;
use taintgate_base::{selector::is_subdomain, store::Event};
use taintgate_cluster::{
    Client, Error,
    retry::missing_rule,
    watch::{self, Target},
};

use super::{
    Delivery, Failure, Sink,
    job::{Concurrency, CronJob, Job},
};
use crate::{report::Report, schedule::Pace};

pub struct Settings {
    namespace: Option<String>,
    name: String,
    quiet: Duration,
}

impl Settings {
    pub fn parse(text: &str, quiet: Duration) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        if !is_subdomain(name) || namespace.is_some_and(|namespace| !is_subdomain(namespace) || namespace.contains('.'))
        {
            return Err(format!("--cronjob {text:?} names no CronJob; write NAME or NAMESPACE/NAME, in lower case"));
        }
        Ok(Self { namespace: namespace.map(str::to_owned), name: name.to_owned(), quiet })
    }

    pub fn connect(self, client: &Client) -> Trigger {
        let namespace = self.namespace.unwrap_or_else(|| client.namespace().to_owned());
        Trigger { client: client.clone(), namespace, name: self.name, quiet: self.quiet }
    }
}

pub struct Trigger {
    client: Client,
    namespace: String,
    name: String,
    quiet: Duration,
}

impl Trigger {
    async fn start(&self, reports: &[Arc<Report>]) -> Result<(), Failure> {
        let cronjob = self.read().await?;
        if cronjob.spec.suspend {
            return Err(held("it is suspended; a Job starts when it is resumed".to_owned()));
        }
        let name = cronjob.job_name(reports.iter().map(|report| &*report.id));
        let policy = cronjob.spec.concurrency_policy;
        let jobs = if policy == Concurrency::Allow { Vec::new() } else { self.jobs_of(&cronjob).await? };
        if jobs.iter().any(|job| *job.metadata.name == name) {
            return Ok(());
        }
        for running in jobs.iter().filter(|job| !job.is_finished()) {
            if policy == Concurrency::Forbid {
                return Err(held(format!("Job {} still runs, and concurrencyPolicy is Forbid", running.metadata.name)));
            }
            self.delete(running).await?;
        }
        match self.client.create::<IgnoredAny>(&self.path("jobs"), &cronjob.job(&name)).await {
            Err(error) if error.code() != Some(409) => {
                let may_have_arrived = error.code().is_none_or(|code| code >= 500);
                // The name changes with the reports, and would make one problem look like many.
                let failure = failure(&error, "create", "jobs");
                Err(Failure { may_have_arrived, cause: failure.cause.replace(&name, &self.name), ..failure })
            }
            _ => {
                tracing::info!(nodes = reports.len(), "started Job {}/{name}", self.namespace);
                Ok(())
            }
        }
    }

    async fn read(&self) -> Result<CronJob, Failure> {
        let cronjob = self.client.get(&format!("{}/{}", self.path("cronjobs"), self.name)).await;
        cronjob.map_err(|error| match error.code() {
            Some(404) => Failure::refused("it does not exist; create it, or correct --cronjob NAMESPACE/NAME"),
            _ => failure(&error, "get", "cronjobs"),
        })
    }

    /// The CronJob's status lists only the Jobs that its schedule started, so the Jobs themselves are read.
    async fn jobs_of(&self, cronjob: &CronJob) -> Result<Vec<Job>, Failure> {
        let target = Target { namespace: Some(self.namespace.clone()), ..Target::all("batch", "v1", "jobs") };
        let listed =
            watch::list::<Job>(&self.client, &target).await.map_err(|error| failure(&error, "list", "jobs"))?;
        let jobs = listed.into_iter().filter_map(Event::into_object);
        Ok(jobs.filter(|job| job.belongs_to(cronjob)).collect())
    }

    async fn delete(&self, job: &Job) -> Result<(), Failure> {
        let (name, uid) = (&job.metadata.name, &job.metadata.uid);
        // By default a Job's pods would be left running.
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self.client.delete(&format!("{}/{name}", self.path("jobs")), &options).await {
            Ok(()) => tracing::info!("deleted Job {}/{name}, as concurrencyPolicy is Replace", self.namespace),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return Err(failure(&error, "delete", "jobs")),
        }
        Ok(())
    }

    fn path(&self, resource: &str) -> String {
        format!("/apis/batch/v1/namespaces/{}/{resource}", self.namespace)
    }
}

fn held(cause: String) -> Failure {
    Failure { held: true, ..Failure::refused(cause) }
}

fn failure(error: &Error, verb: &str, resource: &str) -> Failure {
    let rule = error.lacks_permission().then(|| missing_rule(error, "batch", resource, &[verb]));
    let fix = rule.map(|rule| format!("; {rule}")).unwrap_or_default();
    let cause = format!("cannot {verb} {resource}: {error}{fix}");
    Failure { wait: error.retry_after().unwrap_or_default(), ..Failure::refused(cause) }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CronJob {}/{}", self.namespace, self.name)
    }
}

impl Sink for Trigger {
    fn name(&self) -> &'static str {
        "cronjob"
    }

    fn pace(&self) -> Pace {
        Pace::Burst { quiet: self.quiet }
    }

    fn deliver<'a>(&'a self, reports: &'a [Arc<Report>]) -> Delivery<'a> {
        Box::pin(self.start(reports))
    }
}
