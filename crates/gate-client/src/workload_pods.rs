//! All the pods of one node, and the Eviction API.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taintgate_base::{Key, Text, selector::Labels, store::Event, taint::Toleration};
use taintgate_cluster::{
    Client, Error,
    meta::{Annotations, Keep, Meta},
    watch::{self, Slim, Target},
};
use taintgate_core::facts::pod::WorkloadPod;

use crate::slim::{PodConditionType, PodStatus};

struct Mirror;

impl Keep for Mirror {
    fn keeps(key: &str) -> bool {
        key == "kubernetes.io/config.mirror"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Meta<Labels, Annotations<Mirror>>,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    restart_policy: Text,
    tolerations: Vec<Toleration>,
}

impl Slim for Pod {
    type Fact = WorkloadPod;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> WorkloadPod {
        let Self { metadata, spec, status } = self;
        let is_live = metadata.deletion_timestamp.is_none() && !matches!(&*status.phase, "Succeeded" | "Failed");
        let started = status.containers().filter_map(|container| container.state.started()).max();
        let earlier_run = status.container_statuses.iter().filter_map(|container| container.last_state.started()).max();
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        WorkloadPod {
            key: metadata.identity().0,
            uid: metadata.uid.as_str().into(),
            is_mirror: !metadata.annotations.0.is_empty() || controller.is_some_and(|owner| owner.kind == "Node"),
            is_on_host_network: spec.host_network,
            runs_to_completion: matches!(&*spec.restart_policy, "Never" | "OnFailure"),
            controller: controller.map(|owner| (owner.kind.clone(), owner.name.clone())),
            created: metadata.creation_timestamp.unwrap_or_default(),
            scheduled: status.since(PodConditionType::PodScheduled),
            accepted: status.start_time,
            // It gets a new time at a reboot, and none when a container or the kubelet restarts.
            sandbox: status.since(PodConditionType::PodReadyToStartContainers).filter(|_| is_live),
            has_started: status.phase == "Running"
                || started.is_some()
                || status.containers().any(|container| container.last_state.started().is_some()),
            is_live,
            started,
            earlier_run,
            tolerations: spec.tolerations,
            labels: metadata.labels,
        }
    }
}

pub fn target(node: &str) -> Target {
    Target { field_selector: format!("spec.nodeName={node}"), ..Target::all("", "v1", "pods") }
}

/// From the API server's cache, which has an index by node. Any other list makes etcd read every pod of the cluster.
pub async fn list(client: &Client, node: &str) -> Result<Vec<WorkloadPod>, Error> {
    let (events, _) = watch::list_cached::<Pod>(client, &target(node)).await?;
    Ok(events.into_iter().filter_map(Event::into_object).collect())
}

/// The same for a guard, to which a pod that cannot be decoded is not nothing.
pub async fn list_all(client: &Client, node: &str) -> Result<Vec<WorkloadPod>, Error> {
    let (events, _) = watch::list_cached::<Pod>(client, &target(node)).await?;
    let pod = |event| match event {
        Event::Unreadable(key) => Some(Err(Error::Config(format!("the pod {key} cannot be decoded")))),
        other => other.into_object().map(Ok),
    };
    events.into_iter().filter_map(pod).collect()
}

pub async fn evict(client: &Client, pod: &Key, uid: &Text) -> Result<(), Error> {
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let path = Target::all("", "v1", "pods").within(&pod.namespace).subresource_of("eviction", &pod.name)?;
    client.create::<IgnoredAny>(&path, &eviction).await.map(drop)
}

/// Whether this client may evict in every namespace.
pub async fn may_evict(client: &Client) -> Result<bool, Error> {
    crate::permission::has(client, json!({"verb": "create", "resource": "pods", "subresource": "eviction"})).await
}
