//! The PodTemplates of one namespace, and the Jobs that are made from them.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Client, Error, watch::Target};

#[derive(Clone, Copy)]
pub struct Jobs<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

impl Jobs<'_> {
    fn all(self) -> Target {
        Target::all("batch", "v1", "jobs").within(self.namespace)
    }

    /// The PodTemplate, or a sentence that says that it is missing.
    pub async fn template(self, name: &str) -> Result<Result<Value, String>, Error> {
        let stored = Target::all("", "v1", "podtemplates").within(self.namespace).find(self.client, name).await?;
        Ok(stored.ok_or_else(|| format!("there is no PodTemplate {name} in the namespace {}", self.namespace)))
    }

    pub async fn find(self, name: &str) -> Result<Option<Value>, Error> {
        self.all().find(self.client, name).await
    }

    pub async fn create(self, job: &Value) -> Result<(), Error> {
        self.client.create::<IgnoredAny>(&self.all().path(), job).await.map(drop)
    }

    /// Has the API server check the Job and the permission to create it, and stores nothing.
    pub async fn rehearse(self, job: &Value) -> Result<(), Error> {
        self.client.create::<IgnoredAny>(&format!("{}?dryRun=All", self.all().path()), job).await.map(drop)
    }

    /// It does not wait for the pod, whose node may have failed.
    pub async fn stop(self, name: &str) -> Result<(), Error> {
        match self.client.delete(&self.all().path_of(name)?, &json!({"propagationPolicy": "Background"})).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            other => other,
        }
    }
}
