//! Reads the pod behind an unmet requirement, or its DaemonSet's Events.

use taintgate_base::Key;
use taintgate_cluster::Client;
use taintgate_core::{
    facts::pod::PodState,
    rules::{Requirement, need::Reason},
};

use crate::{
    analyse::{
        Snapshot,
        evidence::{Evidence, Observed},
    },
    workload::{Kind, pod::Pod},
};

/// Nothing if there is no more to learn, or the user may not read it.
pub async fn gather(
    client: &Client,
    snapshot: &Snapshot<'_>,
    requirement: &Requirement,
    reason: &Reason,
) -> Option<Observed> {
    match reason {
        Reason::PodNotReady { pod: key, .. } => {
            let pods = Kind::Pod.target().within(&key.namespace);
            let pod: Pod = pods.get(client, &key.name).await.ok()?;
            let Some(evidence) = Evidence::of(&pod) else {
                return Some((Evidence::Warned(last_warning(client, "Pod", key).await?.message), None));
            };
            let peers = snapshot.engine.index().pods_anywhere(requirement.need.feed()?);
            let ready =
                peers.filter(|peer| peer.daemon_set.as_ref() == pod.metadata.daemon_set()).filter_map(
                    |peer| match peer.state {
                        PodState::Ready { since, .. } => Some((since, &peer.name)),
                        _ => None,
                    },
                );
            let rollback = match (evidence.rollback(&pod, None), ready.max()) {
                (Some(_), Some((_, peer))) => {
                    pods.get(client, peer).await.ok().and_then(|peer| evidence.rollback(&pod, Some(&peer)))
                }
                (rollback, _) => rollback,
            };
            Some((evidence, rollback))
        }
        Reason::DaemonSetPodMissing { daemon_set, .. } => {
            let warning =
                last_warning(client, "DaemonSet", daemon_set).await.filter(|event| event.reason == "FailedCreate")?;
            Some((Evidence::Refused(warning.message), None))
        }
        _ => None,
    }
}

async fn last_warning(client: &Client, kind: &str, key: &Key) -> Option<super::Event> {
    let selector = format!("type=Warning,involvedObject.kind={kind},involvedObject.name={}", key.name);
    let events = super::events(client, &key.namespace, selector).await.ok()?;
    events.into_iter().filter(|event| event.reason != "FailedScheduling").max_by_key(|event| event.last_timestamp)
}
