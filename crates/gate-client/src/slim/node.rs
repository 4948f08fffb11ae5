//! Nodes and CSINodes.

use std::collections::BTreeMap;

use serde::Deserialize;
use taintgate_base::{Key, Text, Time, selector::Labels, taint::Taint, text::one_line};
use taintgate_cluster::{
    meta::{Annotations, Keep, Meta},
    watch::Slim,
};
use taintgate_core::facts::{self, shared::Shared};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Meta<Labels, Annotations<Own>>,
    spec: Spec,
    status: Status,
}

struct Own;

impl Keep for Own {
    fn keeps(key: &str) -> bool {
        facts::Node::keeps_annotation(key)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Option<Shared<Vec<Taint>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Option<Vec<Condition>>,
    allocatable: Option<BTreeMap<Text, String>>,
    node_info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: Text,
    status: Text,
    reason: Text,
    message: Text,
    last_transition_time: Option<Time>,
    last_heartbeat_time: Option<Time>,
}

/// Whether a quantity such as `0`, `0Gi` or `500m` is above zero.
fn is_positive(quantity: &str) -> bool {
    quantity
        .trim_start_matches('+')
        .chars()
        .take_while(|c| c.is_ascii_digit() || *c == '.')
        .any(|c| matches!(c, '1'..='9'))
}

impl Slim for Node {
    type Fact = facts::Node;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::Node {
        let Self { metadata, spec, status } = self;

        let condition = |condition: Condition| facts::Condition {
            kind: condition.kind,
            status: condition.status.parse().unwrap_or_default(),
            reason: condition.reason,
            message: condition.message,
            since: condition.last_transition_time.unwrap_or_default(),
            reported: condition.last_heartbeat_time.unwrap_or_default(),
        };

        let resources = status.allocatable.into_iter().flatten().filter(|(_, amount)| is_positive(amount));
        let mut node = facts::Node {
            name: metadata.name,
            uid: metadata.uid.into(),
            version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            boot_id: one_line(&status.node_info.boot_id, 128).into(),
            labels: metadata.labels,
            taints: spec.taints.unwrap_or_else(Shared::empty),
            conditions: exact(status.conditions.into_iter().flatten().map(condition).collect()),
            resources: exact(resources.map(|(name, _)| name).collect()),
            ..facts::Node::default()
        };
        metadata.annotations.0.iter().for_each(|(key, value)| node.annotate(key, Some(value)));
        node
    }
}

/// Drops spare capacity, which adds up over thousands of nodes.
fn exact<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    metadata: Meta,
    spec: CsiSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiSpec {
    drivers: Option<Vec<Driver>>,
}

#[derive(Deserialize)]
struct Driver {
    name: Text,
}

impl Slim for CsiNode {
    type Fact = facts::CsiNode;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::CsiNode {
        facts::CsiNode {
            name: self.metadata.name,
            owner: self.metadata.owner_references.into_iter().find(|owner| owner.kind == "Node").map(|owner| owner.uid),
            drivers: self.spec.drivers.into_iter().flatten().map(|driver| driver.name).collect(),
        }
    }
}
