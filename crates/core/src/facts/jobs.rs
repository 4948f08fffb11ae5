//! The Jobs that test a new node: their pods, and the Node annotation `taintgate.dev/jobs` that records how each stands.
//!
//! The annotation is written in the same patch as the taints, and is all that a requirement reads. So a pass outlasts its
//! Job, and `kubectl ntp` needs no access to the Jobs. Every version that was ever released must stay readable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use taintgate_base::{Text, Time};

use crate::facts::pod::Trouble;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    v: u32,
    /// The Node it was written for.
    uid: Text,
    /// By the name of the PodTemplate.
    pub jobs: BTreeMap<Text, Run>,
}

/// How one PodTemplate's Job stands on a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub stage: Stage,
    /// It numbers the Job, and goes on counting through a retest.
    pub attempt: u32,
    /// Since the last retest.
    pub failures: u32,
    /// How often since then the node has rebooted while it ran.
    pub reboots: u32,
    /// That of the PodTemplate with which it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_version: Option<u64>,
    /// The Job's, once it has been tried.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Text,
    /// When it ended, on the node's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What stands in its way, or its last words.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It waits for its turn, or for its pod.
    #[default]
    Due,
    /// Its Job cannot be created, or makes no pod.
    Blocked,
    /// Its pod has not started.
    Pending,
    Running,
    Passed,
    /// Its program has failed, and no retry is left.
    Failed,
    /// The same, but its program never ran or lacked memory, so the node may be healthy.
    CouldNotRun,
    /// The gate opened before it ended, so the node is in service.
    Skipped,
}

impl Stage {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Due | Self::Blocked | Self::Pending | Self::Running)
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::CouldNotRun)
    }
}

impl Run {
    /// The name of its Job. It follows from the record, so a new leader finds the Job and makes no second one.
    pub fn job_name(&self, template: &str, node_uid: &str) -> Text {
        let digest = Sha256::digest(format!("{node_uid}/{template}"));
        let mark: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let stem: String = template.chars().take(32).map(|c| if c == '.' { '-' } else { c }).collect();
        format!("{stem}-{mark}-{}", self.attempt).into()
    }

    /// The next attempt, with nothing counted against it.
    pub fn again(&self) -> Self {
        Self { attempt: self.attempt.wrapping_add(1), ..Self::default() }
    }

    /// Whether it failed with a PodTemplate older than this version, so that the failure may have been the template's.
    pub fn is_outdated_by(&self, version: u64) -> bool {
        self.template_version.is_some_and(|own| own < version)
    }
}

impl JobRecord {
    pub fn new(uid: Text, jobs: BTreeMap<Text, Run>) -> Self {
        Self { v: VERSION, uid, jobs }
    }

    /// Reads the annotation of the Node with this UID. One that is unusable vouches for nothing.
    pub fn decode(annotation: &str, uid: &Text) -> Self {
        let usable = |record: &Self| record.v == VERSION && record.uid == *uid;
        serde_json::from_str(annotation).ok().filter(usable).unwrap_or_else(|| Self::new(Text::default(), [].into()))
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

/// A pod of one of these Jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct JobPod {
    /// The node that it is bound to, or meant for.
    pub node: Text,
    pub job: Text,
    /// The resourceVersion of the PodTemplate that it was made from.
    pub template_version: Option<u64>,
    pub state: JobPodState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobPodState {
    Pending(Trouble),
    Running,
    Succeeded(Time),
    /// `has_run` unless the kubelet refused the pod, could not start its program, or ended it at its memory limit.
    Failed {
        ended: Time,
        exit_code: Option<i32>,
        message: Text,
        has_run: bool,
    },
    /// A deletion or an eviction has ended it, which says nothing about the node.
    Interrupted,
    /// The node rebooted, perhaps because of the test.
    Lost,
}

impl JobPod {
    pub fn is_live(&self) -> bool {
        matches!(self.state, JobPodState::Pending(_) | JobPodState::Running)
    }
}
