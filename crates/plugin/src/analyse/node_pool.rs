//! Karpenter's NodePools, and which gates would hold the nodes that they launch.

use serde::Deserialize;
use taintgate_base::{
    Key, Text,
    selector::{Expression, Labels, Operator, Selector},
    taint::Taint,
};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_core::{
    decide::{Verdict, may_await},
    rules::Gate,
};

use super::{
    Snapshot,
    rehearsal::pools::{KARPENTER, is_providers},
};

pub struct NodePool {
    pub name: Text,
    pub startup_taints: Vec<Taint>,
    pub taints: Vec<Taint>,
    /// What it says of its nodes' labels.
    pub labels: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Meta,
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
    metadata: Meta<Labels>,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSpec {
    requirements: Vec<Expression>,
    taints: Vec<Taint>,
    startup_taints: Vec<Taint>,
}

impl Slim for Wire {
    type Fact = NodePool;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> NodePool {
        let (name, Template { metadata, spec }) = (self.metadata.name, self.spec.template);
        let mut labels = Selector::from(&metadata.labels);
        // Karpenter has operators of its own, `Gte` and `Lte`. All that counts of them is that the label is there.
        labels.0.extend(spec.requirements.into_iter().map(|test| match test.operator {
            Operator::Unknown => Expression { operator: Operator::Exists, values: Vec::new(), ..test },
            _ => test,
        }));
        labels.0.push(Expression { key: KARPENTER.into(), operator: Operator::In, values: vec![name.clone()] });
        NodePool { name, startup_taints: spec.startup_taints, taints: spec.taints, labels }
    }
}

impl NodePool {
    pub fn may_be_selected_by(&self, gate: &Gate, snapshot: &Snapshot<'_>) -> bool {
        self.shows(gate, snapshot, |verdict| verdict.selected)
            || gate.policy.claim.as_ref().is_some_and(|claim| self.may_satisfy(&claim.selector, snapshot))
    }

    pub fn may_be_held_by(&self, gate: &Gate, snapshot: &Snapshot<'_>) -> bool {
        let may_match = |selector: &Selector| self.may_satisfy(selector, snapshot);
        self.shows(gate, snapshot, |verdict| verdict.matched())
            || (self.may_be_selected_by(gate, snapshot) && may_await(snapshot.rules, gate, &self.taints, &may_match))
    }

    /// With no guess about labels that the pool does not name.
    pub fn is_selected_by(&self, gate: &Gate, snapshot: &Snapshot<'_>) -> bool {
        let is_named =
            |test: &Expression| test.accepts(None) || self.labels.0.iter().any(|label| label.key == test.key);
        let fits = |selector: &Selector| !self.labels.is_disjoint(selector) && selector.0.iter().all(is_named);
        self.shows(gate, snapshot, |verdict| verdict.selected)
            || gate.policy.claim.as_ref().is_some_and(|claim| fits(&claim.selector))
    }

    /// Whether one of the pool's own nodes passes the test for this gate.
    fn shows(&self, gate: &Gate, snapshot: &Snapshot<'_>, test: fn(&Verdict<'_>) -> bool) -> bool {
        snapshot.verdicts(&gate.name).any(|(node, verdict)| node.labels.has(KARPENTER, &self.name) && test(verdict))
    }

    /// Whether a node of the pool could match. It gets the pool's labels, and those that Kubernetes, Karpenter and the
    /// provider set. The pool's nodes show which others there are, and while it has none the cluster's do.
    fn may_satisfy(&self, selector: &Selector, snapshot: &Snapshot<'_>) -> bool {
        let may_exist = |key: &Text| {
            let nodes = || snapshot.decisions.iter().map(|(node, _)| &node.labels);
            let own =
                nodes().filter(|labels| labels.has(KARPENTER, &self.name)).map(|labels| labels.get(key).is_some());
            is_providers(key)
                || self.labels.0.iter().any(|label| label.key == *key)
                || own.max().or_else(|| nodes().map(|labels| labels.get(key).is_some()).min()) == Some(true)
        };
        !self.labels.is_disjoint(selector) && selector.0.iter().all(|test| test.accepts(None) || may_exist(&test.key))
    }
}
