//! Karpenter's NodePools, and which gates would hold the nodes that they launch.

use serde::Deserialize;
use taintgate_base::{
    Key, Text,
    selector::{Expression, Labels, Operator, Selector},
    store::Event,
    taint::Taint,
};
use taintgate_cluster::{
    Client, Error,
    meta::Meta,
    watch::{self, Slim, Target},
};
use taintgate_core::{
    decide::{Decision, Verdict, may_await},
    facts::Node,
    rules::Gate,
};

use super::Cluster;
use crate::rehearsal::{Pool, pools::KARPENTER};

/// A provider labels its nodes under these, with no word of it in the pool.
const PROVIDERS: [&str; 6] = ["k8s.io", "k8s.aws", "amazonaws.com", "azure.com", "google.com", "gke.io"];

pub struct NodePool {
    pub name: Text,
    pub startup_taints: Vec<Taint>,
    pub taints: Vec<Taint>,
    /// What it says of its nodes' labels.
    labels: Selector,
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

/// The pools, or for one that cannot be read its name. None if there is no Karpenter.
pub(super) async fn list(client: &Client) -> Result<Vec<Result<NodePool, Text>>, Error> {
    let pool = |event| match event {
        Event::Put(_, pool) => Some(Ok(pool)),
        Event::Unreadable(Key { name, .. }) => Some(Err(name)),
        _ => None,
    };
    for version in ["v1", "v1beta1"] {
        match watch::list::<Wire>(client, &Target::all("karpenter.sh", version, "nodepools")).await {
            Err(error) if error.code() == Some(404) => {}
            events => return Ok(events?.into_iter().filter_map(pool).collect()),
        }
    }
    Ok(Vec::new())
}

impl NodePool {
    /// The pool as far as it describes its nodes.
    pub fn imagined(&self) -> Pool {
        Pool::imagined(&self.name, [&self.labels], self.taints.clone())
    }

    pub fn may_be_selected_by(&self, gate: &Gate, cluster: &Cluster<'_>) -> bool {
        self.shows(gate, cluster, |verdict| verdict.selected)
            || gate.policy.claim.as_ref().is_some_and(|claim| self.may_satisfy(&claim.selector, cluster))
    }

    /// As [`may_be_selected_by`](Self::may_be_selected_by), with no guess about labels that the pool does not name.
    pub fn is_selected_by(&self, gate: &Gate, cluster: &Cluster<'_>) -> bool {
        let named = |test: &Expression| test.accepts(None) || self.labels.0.iter().any(|label| label.key == test.key);
        let fits = |selector: &Selector| !self.labels.is_disjoint(selector) && selector.0.iter().all(named);
        self.shows(gate, cluster, |verdict| verdict.selected)
            || gate.policy.claim.as_ref().is_some_and(|claim| fits(&claim.selector))
    }

    pub fn may_be_held_by(&self, gate: &Gate, cluster: &Cluster<'_>) -> bool {
        let may_match = |selector: &Selector| self.may_satisfy(selector, cluster);
        self.shows(gate, cluster, |verdict| verdict.matched())
            || (self.may_be_selected_by(gate, cluster)
                && may_await(cluster.engine.rules(), gate, &self.taints, &may_match))
    }

    fn nodes<'c>(&self, cluster: &'c Cluster<'c>) -> impl Iterator<Item = &'c (&'c Node, Decision<'c>)> {
        cluster.decisions.iter().filter(|(node, _)| node.labels.has(KARPENTER, &self.name))
    }

    /// Whether one of the pool's own nodes passes the test for this gate.
    fn shows(&self, gate: &Gate, cluster: &Cluster<'_>, test: fn(&Verdict<'_>) -> bool) -> bool {
        self.nodes(cluster)
            .flat_map(|(_, decision)| &decision.verdicts)
            .any(|verdict| verdict.gate.name == gate.name && test(verdict))
    }

    /// Whether a node of the pool could match. It gets the pool's labels, and those that Kubernetes, Karpenter and the
    /// provider set. The pool's nodes show which the provider's are, and while it has none they are guessed.
    fn may_satisfy(&self, selector: &Selector, cluster: &Cluster<'_>) -> bool {
        let may_exist = |key: &Text| {
            let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
            let has = |(node, _): &(&Node, _)| node.labels.get(key).is_some();
            let guessed = || {
                PROVIDERS.iter().any(|domain| prefix.ends_with(domain))
                    || (!cluster.decisions.is_empty() && cluster.decisions.iter().all(has))
            };
            prefix.ends_with("kubernetes.io")
                || prefix.starts_with("karpenter.")
                || key.starts_with("eks.amazonaws.com/instance-")
                || self.labels.0.iter().any(|label| label.key == *key)
                || self.nodes(cluster).map(has).max().unwrap_or_else(guessed)
        };
        !self.labels.is_disjoint(selector) && selector.0.iter().all(|test| test.accepts(None) || may_exist(&test.key))
    }
}
