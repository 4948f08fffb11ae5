//! One step past "not ready": what one pod of a group, or its DaemonSet, has to say.

use taintgate_base::{Key, Text};
use taintgate_gate_client::slim::Container;

use super::Step;
use crate::workload::pod::Pod;

#[derive(Clone)]
pub enum Evidence {
    Unscheduled,
    /// The message of the pod's last Warning.
    Warned(String),
    /// Why the API server refuses the DaemonSet's pods.
    Refused(String),
    CannotPull {
        reason: Text,
        image: Text,
        message: Text,
    },
    /// With its exit code, reason and last words.
    Exits {
        pod: Key,
        container: Text,
        end: Option<(i32, Text, Text)>,
    },
    Stuck {
        reason: Text,
        message: Text,
    },
}

/// The evidence, and the DaemonSet to roll back if its latest release is ready nowhere.
pub type Observed = (Evidence, Option<Key>);

impl Evidence {
    pub fn of(pod: &Pod) -> Option<Self> {
        let of_container = |Container { name, image, state, last_state }: &Container| {
            let (failure, stuck) = (state.failure(), state.obstacle()?);
            let (reason, message) = (stuck.reason.clone(), stuck.message.clone());
            match &*reason {
                "ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName" => {
                    Some(Self::CannotPull { reason, image: image.clone(), message })
                }
                _ if failure.is_some() || reason == "CrashLoopBackOff" => {
                    let end = failure
                        .or(last_state.terminated.as_deref())
                        .map(|end| (end.exit_code, end.reason.clone(), end.message.clone()));
                    Some(Self::Exits { pod: pod.metadata.identity().0, container: name.clone(), end })
                }
                _ => (!message.is_empty()).then_some(Self::Stuck { reason, message }),
            }
        };
        if pod.spec.node_name.is_empty() {
            Some(Self::Unscheduled)
        } else {
            pod.status.containers().find_map(of_container)
        }
    }

    /// Whether the trouble comes before the agent runs, so that nothing that it talks to can be at fault.
    pub fn is_conclusive(&self) -> bool {
        match self {
            Self::Warned(_) => false,
            Self::Exits { end, .. } => end.as_ref().is_some_and(|(_, reason, _)| *reason == "OOMKilled"),
            _ => true,
        }
    }

    /// A pod that waits for the scheduler or for its sandbox may only be starting.
    pub fn is_a_failure(&self) -> bool {
        !matches!(self, Self::Unscheduled | Self::Warned(_))
    }

    pub fn logs(&self) -> Option<Step> {
        let Self::Exits { pod, container, .. } = self else { return None };
        Some(Step::Logs { pod: pod.clone(), container: container.clone() })
    }

    /// The DaemonSet to roll back: the failing pod is of a later release than its first, and than the `peer` that
    /// last turned Ready.
    pub fn rollback(&self, pod: &Pod, peer: Option<&Pod>) -> Option<Key> {
        let release = |pod: &Pod| pod.metadata.labels.get("pod-template-generation")?.parse::<u64>().ok();
        let is_new = release(pod)? > peer.and_then(release).unwrap_or(1);
        let owner = pod
            .metadata
            .daemon_set()
            .filter(|_| is_new && matches!(self, Self::CannotPull { .. } | Self::Exits { .. }))?;
        Some(Key::new(&pod.metadata.namespace, owner))
    }
}
