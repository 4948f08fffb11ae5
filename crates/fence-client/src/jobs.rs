//! Runs, reads and ends the Jobs of power fencing.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use taintgate_cluster::{Client, Error, jobs, meta::Meta, now, watch::Target};
use taintgate_fence_core::job::{Job, JobState, LABEL, PLACEMENT, Verb, secret};

pub struct Jobs<'a> {
    client: &'a Client,
    namespace: &'a str,
}

impl<'a> Jobs<'a> {
    pub fn new(client: &'a Client, namespace: &'a str) -> Self {
        Self { client, namespace }
    }

    fn all(&self) -> jobs::Jobs<'a> {
        jobs::Jobs { client: self.client, namespace: self.namespace }
    }

    pub async fn state(&self, job: &Job) -> Result<JobState, Error> {
        let state = async {
            let Some(stored) = self.all().find(&job.name).await? else {
                return Ok(self
                    .manifest(job, Duration::ZERO)
                    .await?
                    .map_or_else(JobState::Unrunnable, |_| JobState::Absent));
            };
            let pods = Target { label_selector: format!("{LABEL}={}", job.name), ..Target::all("", "v1", "pods") };
            Ok::<_, Error>(JobState::of(&stored, &pods.within(self.namespace).items(self.client).await?))
        };
        Ok(permitted(state.await)?.unwrap_or_else(JobState::Unrunnable))
    }

    /// Why no Job can be made from this PodTemplate, if so.
    pub async fn flaw(&self, pod_template: &str) -> Result<Option<String>, Error> {
        let job =
            Job { name: String::new(), verb: Verb::Status, node: "-".to_owned(), pod_template: pod_template.into() };
        Ok(permitted(self.manifest(&job, Duration::ZERO).await)?.flatten().err())
    }

    /// The version of each Secret that this field selector leaves. Their data is not fetched.
    pub async fn secrets(&self, field_selector: String) -> Result<Result<BTreeMap<String, String>, String>, Error> {
        #[derive(Deserialize)]
        struct Secret {
            metadata: Meta,
        }
        let target = Target { field_selector, ..Target::all("", "v1", "secrets") }.within(self.namespace);
        let version = |Secret { metadata }| (metadata.name.to_string(), metadata.resource_version);
        let listed = target.items::<Secret>(&self.client.listing_metadata()).await;
        permitted(listed.map(|secrets| secrets.into_iter().map(version).collect()))
    }

    /// The version of the node's Secret, or what keeps a Job from running for it.
    pub async fn secret_version(&self, pod_template: &str, node: &str) -> Result<Result<String, String>, Error> {
        if let Some(flaw) = self.flaw(pod_template).await? {
            return Ok(Err(flaw));
        }
        let name = secret(pod_template, node);
        let missing = || format!("there is no Secret {name} in the namespace {}", self.namespace);
        Ok(self
            .secrets(format!("metadata.name={name}"))
            .await?
            .and_then(|mut all| all.remove(&name).ok_or_else(missing)))
    }

    async fn manifest(&self, job: &Job, timeout: Duration) -> Result<Result<Value, String>, Error> {
        let stored = self.all().template(&job.pod_template).await?;
        let placement = self.all().template(PLACEMENT).await?.unwrap_or_default();
        Ok(stored.and_then(|stored| job.manifest(&stored, &placement, now(), timeout)))
    }

    pub async fn run(&self, job: &Job, timeout: Duration, owners: &[Value]) -> Result<(), Error> {
        let mut manifest = self.manifest(job, timeout).await?.map_err(Error::Config)?;
        manifest["metadata"]["ownerReferences"] = json!(owners);
        self.all().create(&manifest).await
    }

    pub async fn stop(&self, job: &Job) -> Result<(), Error> {
        self.all().stop(&job.name).await
    }
}

/// Makes a missing permission an outcome to report, since trying again does not help.
fn permitted<T>(outcome: Result<T, Error>) -> Result<Result<T, String>, Error> {
    match outcome {
        Err(error) if error.code() == Some(403) => {
            Ok(Err(format!("{error}; the chart's value fence.power.enabled grants it to the controller")))
        }
        other => other.map(Ok),
    }
}
