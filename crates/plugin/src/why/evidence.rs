//! One step past "not ready": what one pod of a group, or its DaemonSet, has to say.

use serde::Deserialize;
use taintgate_base::{Key, Text, Time};
use taintgate_cluster::{Client, watch::Target};
use taintgate_core::rules::need::Reason;
use taintgate_gate_client::slim::Container;

use crate::pod::Pod;

pub struct Evidence {
    pub cause: String,
    pub fix: Option<String>,
    /// Whether the trouble comes before the agent runs, so that nothing that it talks to can be at fault.
    pub is_conclusive: bool,
}

/// Nothing if there is no more to learn, or the caller may not read it.
pub async fn gather(client: &Client, reason: &Reason) -> Option<Evidence> {
    match reason {
        Reason::PodNotReady { pod: key, trouble } => {
            let pod: Pod = Target::all("", "v1", "pods").within(&key.namespace).get(client, &key.name).await.ok()?;
            if pod.spec.node_name.is_empty() {
                return Some(Evidence {
                    cause: format!("its pod is {}", reason.gist()?),
                    fix: None,
                    is_conclusive: true,
                });
            }
            if let Some(evidence) = pod.status.containers().find_map(|container| of_container(key, &pod, container)) {
                return Some(evidence);
            }
            let warning = last_warning(client, "Pod", key).await?;
            Some(Evidence { cause: format!("{trouble}: {}", warning.message), fix: None, is_conclusive: false })
        }
        Reason::DaemonSetPodMissing { daemon_set: key, .. } => {
            let warning =
                last_warning(client, "DaemonSet", key).await.filter(|event| event.reason == "FailedCreate")?;
            let refusal = warning.message.trim_start_matches("Error creating: ");
            Some(Evidence { cause: format!("its pods are refused: {refusal}"), fix: None, is_conclusive: true })
        }
        _ => None,
    }
}

fn of_container(key: &Key, pod: &Pod, container: &Container) -> Option<Evidence> {
    let Container { name, image, state, last_state } = container;
    let Key { namespace, name: pod_name } = key;
    let is_later_release =
        pod.metadata.labels.get("pod-template-generation").is_some_and(|generation| *generation != "1");
    let undo = pod.metadata.daemon_set().filter(|_| is_later_release).map(|owner| {
        format!("if its last release is at fault, roll it back:\nkubectl -n {namespace} rollout undo daemonset/{owner}")
    });
    let said = |message: &Text| {
        message.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line}")).unwrap_or_default()
    };
    let (failure, stuck) = (state.failure(), state.obstacle()?);
    match &*stuck.reason {
        "ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName" => {
            // The message begins with the image again, and ends with the registry's own words.
            let words = stuck.message.rsplit_once(": ").map(|(_, last)| format!(": {last}")).unwrap_or_default();
            let cause = format!("{}: cannot pull the image {image}{words}", stuck.reason);
            Some(Evidence { cause, fix: undo, is_conclusive: true })
        }
        _ if failure.is_some() || stuck.reason == "CrashLoopBackOff" => {
            let end = failure.or(last_state.terminated.as_deref());
            let how = end.map(|end| format!(" with code {} ({}){}", end.exit_code, end.reason, said(&end.message)));
            let logs = format!("read its log:\nkubectl -n {namespace} logs {pod_name} -c {name} --previous");
            Some(Evidence {
                cause: format!("CrashLoopBackOff: the container {name} keeps exiting{}", how.unwrap_or_default()),
                fix: undo.or(Some(logs)),
                is_conclusive: end.is_some_and(|end| end.reason == "OOMKilled"),
            })
        }
        _ if stuck.message.is_empty() => None,
        reason => Some(Evidence { cause: format!("{reason}{}", said(&stuck.message)), fix: None, is_conclusive: true }),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    reason: String,
    message: String,
    last_timestamp: Option<Time>,
}

async fn last_warning(client: &Client, kind: &str, key: &Key) -> Option<Event> {
    let field_selector = format!("type=Warning,involvedObject.kind={kind},involvedObject.name={}", key.name);
    let target = Target { field_selector, ..Target::all("", "v1", "events").within(&key.namespace) };
    let events = target.items::<Event>(client).await.ok()?;
    events.into_iter().filter(|event| event.reason != "FailedScheduling").max_by_key(|event| event.last_timestamp)
}
