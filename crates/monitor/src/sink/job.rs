//! CronJobs and Jobs, as far as they are decoded, and the Job that a burst starts.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use taintgate_base::{Key, Text};
use taintgate_cluster::{meta::Meta, watch::Slim};

/// A Job's name becomes a label value on its pods.
const LONGEST_NAME: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CronJob {
    pub metadata: Meta,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub suspend: bool,
    pub concurrency_policy: Concurrency,
    job_template: Template,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Concurrency {
    #[default]
    Allow,
    Replace,
    /// A policy of a later Kubernetes is taken as this, the most careful one.
    #[serde(other)]
    Forbid,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta<Map<String, Value>, Map<String, Value>>,
    spec: Value,
}

impl CronJob {
    /// The same deliveries give the same name, so that a request whose answer was lost starts no second Job.
    pub fn job_name<'a>(&self, deliveries: impl Iterator<Item = &'a str>) -> String {
        let mut ids: Vec<&str> = deliveries.collect();
        ids.sort_unstable();
        let hash = format!("{:x}", ids.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize());
        let stem: String = self.metadata.name.chars().take(LONGEST_NAME - 11).collect();
        format!("{}-{hash:.10}", stem.trim_end_matches(['.', '-']))
    }

    pub fn job(&self, name: &str) -> Value {
        let (Meta { name: owner, uid, .. }, template) = (&self.metadata, &self.spec.job_template);
        let mut annotations = template.metadata.annotations.clone();
        // The mark of a Job that the schedule did not start.
        annotations.insert("cronjob.kubernetes.io/instantiate".to_owned(), "manual".into());
        let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": owner, "uid": uid, "controller": true});
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": name,
                "labels": template.metadata.labels,
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            "spec": template.spec,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: Meta,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

impl Job {
    pub fn belongs_to(&self, cronjob: &CronJob) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.controller && *owner.uid == cronjob.metadata.uid)
    }

    pub fn is_finished(&self) -> bool {
        let ends =
            |condition: &Condition| matches!(&*condition.r#type, "Complete" | "Failed") && condition.status == "True";
        self.status.conditions.iter().flatten().any(ends)
    }
}

impl Slim for Job {
    type Fact = Self;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Self {
        self
    }
}
