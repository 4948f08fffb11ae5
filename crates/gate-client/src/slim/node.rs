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

/// A quantity such as `8`, `1k`, `64Gi` or `500m`, rounded up. One that is too large is the most that fits.
fn amount(quantity: &str) -> u32 {
    let digits = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &quantity[digits.len()..];
    let (base, prefix): (f64, _) = suffix.strip_suffix('i').map_or((1000.0, suffix), |prefix| (1024.0, prefix));
    let prefixes = ["n", "u", "m", "", "K", "M", "G", "T", "P", "E"];
    let power = prefixes.iter().position(|known| *known == prefix.replace('k', "K")).map_or(0, |at| at as i32 - 3);
    (digits.parse::<f64>().unwrap_or(0.0) * base.powi(power)).ceil() as u32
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

        let resources = status.allocatable.into_iter().flatten().map(|(name, quantity)| (name, amount(&quantity)));
        let mut node = facts::Node {
            name: metadata.name,
            uid: metadata.uid.into(),
            version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            boot_id: one_line(&status.node_info.boot_id, 128).into(),
            labels: metadata.labels,
            taints: spec.taints.unwrap_or_else(Shared::empty),
            conditions: exact(status.conditions.into_iter().flatten().map(condition).collect()),
            resources: exact(resources.filter(|(_, amount)| *amount > 0).collect()),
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_quantity_is_counted_in_every_form_that_the_api_server_writes() {
        let quantities = ["0", "0Gi", "7", "500m", "1k", "2Ki", "12e3", "64Gi", "-1", ""];
        assert_eq!(quantities.map(super::amount), [0, 0, 7, 1, 1000, 2048, 12_000, u32::MAX, 0, 0]);
    }
}
