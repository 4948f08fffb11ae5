//! The wire forms of the objects that fencing reads.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use taintgate_api::{
    fence::{
        self as api,
        agent::NodeFenceAgentSpec,
        episode::{NodeFenceSpec, NodeFenceStatus},
    },
    keys,
};
use taintgate_base::{
    Key, Text, Time,
    selector::Labels,
    store::Event,
    taint::{Effect, Taint, Toleration},
    text::one_line,
};
use taintgate_cluster::{
    Client, Error,
    meta::{Annotations, Keep, Meta},
    watch::{self, Slim, Target},
};
use taintgate_fence_core::controller::{self as facts, taints};

/// One of fencing's own resources.
pub fn target(resource: &'static str) -> Target {
    Target::all("taintgate.dev", "v1alpha1", resource)
}

pub fn nodes() -> Target {
    Target::all("", "v1", "nodes")
}

/// Reads an object that need not exist.
pub async fn find<W: DeserializeOwned>(client: &Client, collection: &str, name: &str) -> Result<Option<W>, Error> {
    match client.get(&format!("{collection}/{name}")).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

pub async fn node(client: &Client, name: &str) -> Result<Option<facts::Node>, Error> {
    Ok(find(client, "/api/v1/nodes", name).await?.map(Node::shrink))
}

/// The pods that are bound to a node.
pub async fn pods(client: &Client, node: &str) -> Result<Vec<facts::Pod>, Error> {
    list::<Pod>(client, &Target { field_selector: format!("spec.nodeName={node}"), ..Target::all("", "v1", "pods") })
        .await
}

/// Lists with a consistent read. One unreadable object fails it, because what is missing from it counts as absent.
pub async fn list<W: Slim>(client: &Client, target: &Target) -> Result<Vec<W::Fact>, Error> {
    let facts = watch::list::<W>(client, target).await?.into_iter().filter_map(|event| match event {
        Event::Put(_, fact) => Some(Ok(fact)),
        Event::Unreadable(key) => Some(Err(Error::Config(format!("{} in {target} cannot be decoded", key.name)))),
        _ => None,
    });
    facts.collect()
}

/// Implements [`Slim`] for a type with a field `metadata`.
macro_rules! slim {
    ($wire:ty => $fact:ty, |$object:ident| $shrink:expr) => {
        impl Slim for $wire {
            type Fact = $fact;

            fn identity(&self) -> (Key, &str) {
                self.metadata.identity()
            }

            fn shrink(self) -> $fact {
                let $object = self;
                $shrink
            }
        }
    };
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Meta<Labels, Annotations<Record>>,
    spec: NodeSpec,
    status: NodeStatus,
}

struct Record;

impl Keep for Record {
    fn keeps(key: &str) -> bool {
        key == api::OUT_OF_SERVICE_RECORD || key == api::WRONG_SECRET
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Option<Vec<Taint>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Option<Vec<Condition>>,
    node_info: NodeInfo,
    volumes_attached: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
struct NodeInfo {
    #[serde(default, rename = "bootID")]
    boot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: Text,
    status: Text,
    last_transition_time: Option<Time>,
    last_heartbeat_time: Option<Time>,
}

slim!(Node => facts::Node, |node| {
    let Node { mut metadata, spec, status } = node;
    let conditions = status.conditions.unwrap_or_default();
    // The heartbeat comes first because only the kubelet moves it. The transition time also moves when Kubernetes
    // marks a dead node Unknown.
    let ready = conditions.iter().find(|condition| condition.kind == "Ready");
    let heartbeat = ready.and_then(|ready| ready.last_heartbeat_time.or(ready.last_transition_time));
    let conditions = conditions.into_iter().map(|condition| facts::Condition {
        kind: condition.kind,
        status: condition.status.parse().unwrap_or_default(),
        since: condition.last_transition_time,
        reported: condition.last_heartbeat_time,
    });
    facts::Node {
        name: metadata.name,
        uid: metadata.uid.into(),
        version: metadata.resource_version,
        boot_id: one_line(&status.node_info.boot_id, 128).into(),
        labels: metadata.labels,
        taints: spec.taints.unwrap_or_default(),
        conditions: conditions.collect(),
        record: metadata.annotations.0.remove(api::OUT_OF_SERVICE_RECORD),
        wrong_secret: metadata.annotations.0.remove(api::WRONG_SECRET),
        is_cordoned: spec.unschedulable,
        has_volumes: status.volumes_attached.is_some_and(|volumes| !volumes.is_empty()),
        heartbeat: heartbeat.map(|time| time.to_string()).unwrap_or_default(),
    }
});

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fence {
    metadata: FenceMeta,
    spec: NodeFenceSpec,
    status: Option<NodeFenceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FenceMeta {
    name: Text,
    uid: Text,
    resource_version: String,
    deletion_timestamp: Option<Time>,
    finalizers: Vec<String>,
    labels: Labels,
}

impl FenceMeta {
    fn identity(&self) -> (Key, &str) {
        (Key::new("", &self.name), &self.resource_version)
    }
}

slim!(Fence => facts::Fence, |fence| facts::Fence {
    name: fence.metadata.name,
    uid: fence.metadata.uid,
    version: fence.metadata.resource_version,
    deleting: fence.metadata.deletion_timestamp.is_some(),
    finalizers: fence.metadata.finalizers,
    by_hand: !fence.metadata.labels.has(keys::SOURCE, api::SOURCE_CONTROLLER),
    for_confirmation: fence.metadata.labels.has(keys::SOURCE, api::SOURCE_CONFIRM_OFF),
    for_request: fence.metadata.labels.has(keys::SOURCE, api::SOURCE_REMEDIATION),
    confirmation: fence.spec.confirmation,
    status: fence.status,
});

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    metadata: Meta,
    spec: Option<Value>,
    status: Value,
}

#[derive(Clone)]
pub struct StoredPolicy {
    pub policy: facts::Policy,
    pub created: Time,
    pub generation: i64,
    pub status: Value,
}

/// In the order in which they govern.
pub fn oldest_first<'a>(stored: impl IntoIterator<Item = &'a StoredPolicy>) -> Vec<&'a StoredPolicy> {
    let mut stored = Vec::from_iter(stored);
    stored.sort_by_key(|stored| (stored.created, &stored.policy.name));
    stored
}

slim!(Policy => StoredPolicy, |stored| {
    let spec = stored.spec.map_or(Ok(Default::default()), serde_path_to_error::deserialize);
    StoredPolicy {
        policy: facts::Policy::new(stored.metadata.name, spec.map_err(|error| format!("spec.{error}"))),
        created: stored.metadata.creation_timestamp.unwrap_or_default(),
        generation: stored.metadata.generation,
        status: stored.status,
    }
});

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Registration {
    pub metadata: Meta,
    pub spec: NodeFenceAgentSpec,
}

slim!(Registration => Registration, |registration| registration);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    tolerations: Vec<TimedToleration>,
}

#[derive(Deserialize)]
struct TimedToleration {
    #[serde(flatten)]
    toleration: Toleration,
    #[serde(rename = "tolerationSeconds")]
    seconds: Option<i64>,
}

slim!(Pod => facts::Pod, |pod| {
    // Kubernetes goes by the first toleration that matches.
    let matching = |taint| pod.spec.tolerations.iter().find(|entry| entry.toleration.tolerates(&taint));
    facts::Pod {
        key: pod.metadata.identity().0,
        terminating: pod.metadata.deletion_timestamp.is_some(),
        evicted_by_quarantine: matching(taints::fencing(Effect::NoExecute)).is_none(),
        evicted_out_of_service: matching(taints::out_of_service()).is_none_or(|entry| entry.seconds.is_some()),
        outlasts_a_drain: matches!(&*pod.status.phase, "Succeeded" | "Failed")
            || pod.metadata.owner_references.iter().any(|owner| matches!(&*owner.kind, "DaemonSet" | "Node")),
    }
});

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub metadata: Meta,
    pub spec: AttachmentSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub node_name: Text,
}

slim!(Attachment => Attachment, |attachment| attachment);
