//! The pods of the Jobs that test nodes.

use serde::Deserialize;
use taintgate_base::{Key, text::one_line};
use taintgate_cluster::watch::Slim;
use taintgate_core::facts::{
    jobs::{self, JobPodState},
    pod::{PodState, Trouble},
};

use taintgate_core::decide::TEMPLATE_VERSION;

use super::{Pod, PodConditionType};

#[derive(Deserialize)]
pub struct JobPod(Pod);

impl JobPod {
    fn state(&self) -> JobPodState {
        let Self(pod @ Pod { metadata, status, .. }) = self;
        // The kubelet gives these reasons for a container that it lost in a reboot.
        let was_lost = status.ends().any(|end| matches!(&*end.reason, "Unknown" | "ContainerStatusUnknown"));
        // A program may well exit with 0 when it is told to stop.
        let was_stopped = metadata.deletion_timestamp.is_some()
            || status.condition_that_is(PodConditionType::DisruptionTarget, true).is_some();
        let has_timed_out = status.reason == "DeadlineExceeded";
        match &*status.phase {
            _ if was_stopped => JobPodState::Interrupted,
            _ if was_lost && !has_timed_out => JobPodState::Lost,
            "Succeeded" => JobPodState::Succeeded(status.ended()),
            "Failed" => {
                let end = status.containers().find_map(|container| container.state.failure());
                let last_line = |text: &str| text.lines().rfind(|line| !line.trim().is_empty()).map(str::to_owned);
                let said = end.and_then(|end| last_line(&end.message)).or_else(|| last_line(&status.message));
                let reason = end.map(|end| end.reason.to_string()).filter(|reason| reason != "Error");
                // A shell exits with 126 or 127 if it cannot run the command.
                let has_run = end.is_some_and(|end| {
                    !matches!(
                        &*end.reason,
                        "StartError" | "ContainerCannotRun" | "ContainerStatusUnknown" | "OOMKilled"
                    ) && !matches!(end.exit_code, 126 | 127)
                });
                let message = one_line(&said.or(reason).unwrap_or_default(), 300).into();
                JobPodState::Failed { ended: status.ended(), exit_code: end.map(|end| end.exit_code), message, has_run }
            }
            // One container may run while another cannot be pulled.
            "Running" if status.containers().all(|container| container.state.waiting.is_none()) => JobPodState::Running,
            _ if status.is_initializing() => JobPodState::Running,
            _ => JobPodState::Pending(match pod.readiness() {
                PodState::NotReady(trouble) => trouble,
                _ => Trouble::Reported("Pending".into()),
            }),
        }
    }
}

impl Slim for JobPod {
    type Fact = jobs::JobPod;

    fn identity(&self) -> (Key, &str) {
        self.0.identity()
    }

    fn shrink(self) -> jobs::JobPod {
        let job = self.0.metadata.controller("Job").cloned().unwrap_or_default();
        // A pod that no Job controls is none of ours, whatever its labels.
        let node = self.0.node().filter(|_| !job.is_empty()).unwrap_or_default();
        let template_version = self.0.metadata.labels.get(TEMPLATE_VERSION).and_then(|version| version.parse().ok());
        jobs::JobPod { node, job, template_version, state: self.state() }
    }
}
