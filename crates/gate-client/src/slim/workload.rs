//! DaemonSets, and the two kinds of object that narrow where their pods run.

use serde::Deserialize;
use taintgate_api::keys;
use taintgate_base::{
    Key,
    selector::{Labels, Selector},
};
use taintgate_cluster::{
    meta::{Annotations, Keep, Meta},
    watch::Slim,
};
use taintgate_core::{facts, rules::annotation::looks_ours};

use super::PodSpec;

struct Ours;

impl Keep for Ours {
    fn keeps(key: &str) -> bool {
        looks_ours(key)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    metadata: Meta<Labels, Annotations<Ours>>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta<Labels, Annotations<Ours>>,
    spec: PodSpec,
}

impl Slim for DaemonSet {
    type Fact = facts::DaemonSet;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::DaemonSet {
        let Template { metadata: template, spec } = self.spec.template;
        facts::DaemonSet {
            key: self.metadata.identity().0,
            uid: self.metadata.uid.into(),
            terminating: self.metadata.deletion_timestamp.is_some(),
            runtime_class: spec.runtime_class_name.clone(),
            placement: spec.into(),
            labels: self.metadata.labels,
            pod_labels: template.labels,
            annotations: self.metadata.annotations.0,
            template_annotations: template.annotations.0.into_keys().collect(),
        }
    }
}

struct NodeSelector;

impl Keep for NodeSelector {
    fn keeps(key: &str) -> bool {
        matches!(key, "scheduler.alpha.kubernetes.io/node-selector" | "openshift.io/node-selector")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Namespace {
    metadata: Meta<Labels, Annotations<NodeSelector>>,
}

impl Slim for Namespace {
    type Fact = facts::Namespace;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::Namespace {
        let selectors = self.metadata.annotations.0.values().filter_map(|text| text.parse::<Selector>().ok());
        facts::Namespace {
            name: self.metadata.name,
            allows_annotations: self.metadata.labels.has(keys::ANNOTATIONS, keys::ANNOTATIONS_ALLOWED),
            labels: self.metadata.labels,
            node_selector: Selector(selectors.flat_map(|selector| selector.0).collect()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    metadata: Meta,
    scheduling: Scheduling,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    node_selector: Labels,
}

impl Slim for RuntimeClass {
    type Fact = facts::RuntimeClass;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::RuntimeClass {
        facts::RuntimeClass { name: self.metadata.name, node_selector: Selector::from(&self.scheduling.node_selector) }
    }
}
