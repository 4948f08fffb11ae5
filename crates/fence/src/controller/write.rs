//! The controller's writes. All that change a NodeFence or a Node are conditional on the version that was read.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use taintgate_api::{
    fence::{self as api, FENCES, FINALIZER, POLICIES, policy::FenceCounts},
    keys,
};
use taintgate_base::Time;
use taintgate_cluster::{Client, Error, client::Patch, watch::Slim};
use taintgate_fence_core::controller::{Action, Fence, Node, Verdict};

use crate::{
    jobs::Jobs,
    wire::{self, StoredPolicy},
};

pub async fn create(client: &Client, node: &str, source: &str) -> Result<(), Error> {
    let fence = json!({
        "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "spec": {},
        "metadata": {"name": node, "finalizers": [FINALIZER], "labels": {keys::SOURCE: source}},
    });
    client.create::<IgnoredAny>(FENCES, &fence).await.map(drop)
}

/// Carries out an action, and returns the NodeFence as it then is, unless it is on its way out.
pub async fn apply(
    client: &Client,
    fence: &Fence,
    node: Option<&Node>,
    action: &Action,
) -> Result<Option<Fence>, Error> {
    let path = format!("{FENCES}/{}", fence.name);
    let with_finalizers = async |ours: Option<&str>| {
        let all: Vec<&str> = fence
            .finalizers
            .iter()
            .map(|finalizer| &**finalizer)
            .filter(|finalizer| *finalizer != FINALIZER)
            .chain(ours)
            .collect();
        let patch = json!({"metadata": {"resourceVersion": fence.version, "finalizers": all}});
        client.patch(&path, Patch::Merge, &patch).await.map(wire::Fence::shrink)
    };
    match (action, node) {
        (Action::Guard, _) => with_finalizers(Some(FINALIZER)).await.map(Some),
        (Action::Finish, _) => with_finalizers(None).await.map(|_| None),
        (Action::Status(status), _) => {
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": fence.version},
                {"op": "add", "path": "/status", "value": status},
            ]);
            client.patch(&format!("{path}/status"), Patch::Json, &patch).await.map(wire::Fence::shrink).map(Some)
        }
        (Action::Taints(change), Some(node)) => {
            let annotations = json!({api::OUT_OF_SERVICE_RECORD: change.record});
            let metadata = json!({"resourceVersion": node.version, "annotations": annotations});
            let patch = json!({"metadata": metadata, "spec": {"taints": change.taints}});
            client.patch::<IgnoredAny>(&wire::nodes().path_of(&node.name)?, Patch::Merge, &patch).await?;
            Ok(Some(fence.clone()))
        }
        (Action::DistrustSecret(version), Some(node)) => {
            let patch =
                json!({"metadata": {"resourceVersion": node.version, "annotations": {api::WRONG_SECRET: version}}});
            client.patch::<IgnoredAny>(&wire::nodes().path_of(&node.name)?, Patch::Merge, &patch).await?;
            Ok(Some(fence.clone()))
        }
        (Action::Taints(_) | Action::DistrustSecret(_), None) => Ok(None),
        (Action::RunJob(job, timeout), _) => {
            let owner = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "name": fence.name, "uid": fence.uid});
            // An order that was decided on a NodeFence which has changed since is not given.
            let fence = with_finalizers(Some(FINALIZER)).await?;
            Jobs::new(client, client.namespace()).run(job, *timeout, &[owner]).await.map(|()| Some(fence))
        }
        (Action::StopJob(job), _) => {
            Jobs::new(client, client.namespace()).stop(job).await.map(|()| Some(fence.clone()))
        }
        (Action::Delete(_), _) => {
            let options = json!({"preconditions": {"uid": fence.uid, "resourceVersion": fence.version}});
            client.delete(&path, &options).await.map(|()| None)
        }
    }
}

/// Writes a policy's status if it differs.
pub async fn policy_status(
    client: &Client,
    stored: &StoredPolicy,
    counts: FenceCounts,
    verdict: &Verdict,
) -> Result<(), Error> {
    let status = status_of(stored, counts, verdict, taintgate_cluster::now());
    if status == stored.status {
        return Ok(());
    }
    let path = format!("{POLICIES}/{}/status", stored.policy.name);
    client.patch::<IgnoredAny>(&path, Patch::Merge, &json!({"status": status})).await.map(drop)
}

fn status_of(stored: &StoredPolicy, counts: FenceCounts, verdict: &Verdict, now: Time) -> Value {
    let Verdict { sound, reason, message } = verdict;
    let ready = if *sound { "True" } else { "False" };
    let old = &stored.status["conditions"][0];
    let since = if old["status"] == ready { old["lastTransitionTime"].clone() } else { json!(now.second()) };
    json!({
        "observedGeneration": stored.generation,
        "nodes": counts,
        "conditions": [{
            "type": "Ready", "status": ready, "reason": reason, "message": message,
            "lastTransitionTime": since, "observedGeneration": stored.generation,
        }],
    })
}
