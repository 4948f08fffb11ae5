//! The wire forms of the objects that fencing reads.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use taintgate_api::{
    fence::{
        self as api,
        agent::NodeFenceAgentSpec,
        episode::{NodeFenceSpec, NodeFenceStatus},
        pulse::Heartbeats,
    },
    keys,
};
use taintgate_base::{
    Key, Text, Time,
    selector::Labels,
    store::Event,
    taint::{Effect, Toleration},
};
use taintgate_cluster::{
    Client, Error,
    meta::{Annotations, Keep, Meta},
    watch::{self, Slim, Target},
};
use taintgate_fence_core::controller::{self as facts, taints};
use taintgate_gate_client::slim;

/// One of fencing's own resources.
pub fn target(resource: &'static str) -> Target {
    Target::all("taintgate.dev", "v1alpha1", resource)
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

/// Lists with a consistent read. One unreadable object fails it, because what is missing from it counts as absent.
pub async fn list<W: Slim>(client: &Client, target: &Target) -> Result<Vec<W::Fact>, Error> {
    let facts = watch::list::<W>(client, target).await?.into_iter().filter_map(|event| match event {
        Event::Put(_, fact) => Some(Ok(fact)),
        Event::Unreadable(key) => Some(Err(Error::Config(format!("{} in {target} cannot be decoded", key.name)))),
        _ => None,
    });
    facts.collect()
}

/// The gate's form of a Node, the one annotation that fencing adds to it, and Ready's heartbeat.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Node(slim::Node, Option<String>, String);

struct Record;

impl Keep for Record {
    fn keeps(key: &str) -> bool {
        key == api::OUT_OF_SERVICE_RECORD
    }
}

impl TryFrom<Box<RawValue>> for Node {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Annotated {
            metadata: Meta<serde::de::IgnoredAny, Annotations<Record>>,
            #[serde(default)]
            status: Heartbeats,
        }
        let Annotated { mut metadata, status } = serde_json::from_str(raw.get())?;
        let record = metadata.annotations.0.remove(api::OUT_OF_SERVICE_RECORD);
        Ok(Self(serde_json::from_str(raw.get())?, record, status.of_ready()))
    }
}

/// Implements [`Slim`] for a type with a field `metadata`.
macro_rules! slim {
    ($wire:ty => $fact:ty, |$it:ident| $shrink:expr) => {
        impl Slim for $wire {
            type Fact = $fact;

            fn identity(&self) -> (Key, &str) {
                self.metadata.identity()
            }

            fn shrink(self) -> $fact {
                let $it = self;
                $shrink
            }
        }
    };
}

impl Slim for Node {
    type Fact = facts::Node;

    fn identity(&self) -> (Key, &str) {
        self.0.identity()
    }

    fn shrink(self) -> facts::Node {
        facts::Node { facts: self.0.shrink(), record: self.1, heartbeat: self.2 }
    }
}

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

slim!(Fence => facts::Fence, |it| facts::Fence {
    name: it.metadata.name,
    uid: it.metadata.uid,
    version: it.metadata.resource_version,
    deleting: it.metadata.deletion_timestamp.is_some(),
    finalizers: it.metadata.finalizers,
    by_hand: !it.metadata.labels.has(keys::SOURCE, api::SOURCE_CONTROLLER),
    for_confirmation: it.metadata.labels.has(keys::SOURCE, api::SOURCE_CONFIRM_OFF),
    for_request: it.metadata.labels.has(keys::SOURCE, api::SOURCE_REMEDIATION),
    confirmation: it.spec.confirmation,
    status: it.status,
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
    stored.sort_by_key(|it| (it.created, &it.policy.name));
    stored
}

slim!(Policy => StoredPolicy, |it| {
    let spec = it.spec.map_or(Ok(Default::default()), serde_path_to_error::deserialize);
    StoredPolicy {
        policy: facts::Policy::new(it.metadata.name, spec.map_err(|error| format!("spec.{error}"))),
        created: it.metadata.creation_timestamp.unwrap_or_default(),
        generation: it.metadata.generation,
        status: it.status,
    }
});

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Registration {
    pub metadata: Meta,
    pub spec: NodeFenceAgentSpec,
}

slim!(Registration => Registration, |it| it);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Meta,
    spec: PodSpec,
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

slim!(Pod => facts::Pod, |it| {
    // Kubernetes goes by the first toleration that matches.
    let matching = |taint| it.spec.tolerations.iter().find(|it| it.toleration.tolerates(&taint));
    facts::Pod {
        key: it.metadata.identity().0,
        terminating: it.metadata.deletion_timestamp.is_some(),
        evicted_by_quarantine: matching(taints::fencing(Effect::NoExecute)).is_none(),
        evicted_out_of_service: matching(taints::out_of_service()).is_none_or(|it| it.seconds.is_some()),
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

slim!(Attachment => Attachment, |it| it);
