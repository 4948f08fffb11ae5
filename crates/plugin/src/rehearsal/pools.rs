//! The cluster's node pools, each with the node that it would launch next.

use std::{collections::BTreeMap, time::Duration};

use taintgate_api::keys;
use taintgate_base::{
    Text,
    selector::{Labels, Operator, Selector},
    taint::{Effect, Taint},
};
use taintgate_cluster::now;
use taintgate_core::{decide::Obstacles, engine::Engine, facts::Node};

pub const KARPENTER: &str = "karpenter.sh/nodepool";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// The labels by which providers name a node's pool.
const POOL_LABELS: [&str; 8] = [
    KARPENTER,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
];
/// By this age a node has all its labels, and its agents have started.
pub const SETTLED: Duration = Duration::from_secs(15 * 60);

pub struct Pool {
    pub name: String,
    /// With the labels that it ends up with, and the taints that stay.
    pub next: Node,
    /// The names of its present nodes, sorted.
    pub members: Vec<Text>,
}

/// What tells a node's pool: a provider's label, or else all that makes a gate or a DaemonSet treat it differently.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Mark<'a> {
    Named(&'a Text, &'static str),
    Unnamed { control_plane: bool, fits: Vec<bool> },
}

impl Pool {
    /// A pool with no node, whose next one is on Linux and has what the selectors ask for.
    pub fn imagined<'a>(name: &str, selectors: impl IntoIterator<Item = &'a Selector>, taints: Vec<Taint>) -> Self {
        Self { name: name.to_owned(), next: next_node(labels_for(selectors).into(), taints), members: Vec::new() }
    }

    /// As kubeadm makes it.
    pub fn of_the_control_plane() -> Self {
        let taint =
            Taint { key: CONTROL_PLANE.into(), value: Text::default(), effect: Effect::NoSchedule, time_added: None };
        let labels = [("kubernetes.io/os", "linux"), (CONTROL_PLANE, "")].into_iter().collect();
        Self { name: "the control plane".to_owned(), next: next_node(labels, vec![taint]), members: Vec::new() }
    }

    fn of(mark: &Mark<'_>, mut nodes: Vec<&Node>, engine: &Engine) -> Option<Self> {
        nodes.sort_by_key(|node| (node.created, &node.name));
        let model = *nodes.iter().rfind(|node| now().since(node.created) > SETTLED).or(nodes.first())?;
        let stays = |taint: &&Taint| !is_passing(taint) && nodes.iter().all(|node| node.carries(&taint.id()));
        let taints = Obstacles::of(engine.rules(), model).foreign().iter().copied().filter(stays).cloned().collect();
        let labels = model.labels.iter().filter(|(key, _)| **key != keys::BYPASS);
        let next = next_node(labels.map(|(key, value)| (&**key, &**value)).collect(), taints);
        let name = match mark {
            Mark::Named(name, _) => name.to_string(),
            Mark::Unnamed { control_plane: true, .. } => "the control plane".to_owned(),
            Mark::Unnamed { .. } => format!("nodes like {}", model.name),
        };
        let mut members: Vec<Text> = nodes.iter().map(|node| node.name.clone()).collect();
        members.sort();
        Some(Self { name, next, members })
    }

    /// The name of its NodePool, if Karpenter launches it.
    pub fn node_pool(&self) -> Option<&Text> {
        self.next.labels.get(KARPENTER)
    }
}

/// The pools of the present nodes.
pub fn of_nodes(engine: &Engine) -> Vec<Pool> {
    let (index, mut groups) = (engine.index(), BTreeMap::<Mark<'_>, Vec<&Node>>::new());
    for node in index.nodes().map(|seen| &seen.node) {
        let named = POOL_LABELS.iter().find_map(|label| Some(Mark::Named(node.labels.get(label)?, label)));
        let mark = named.unwrap_or_else(|| {
            let (gates, daemon_sets) = (engine.rules().gates.iter(), index.daemon_sets());
            let fits = gates
                .map(|gate| gate.selects(node))
                .chain(daemon_sets.map(|daemon_set| daemon_set.placement.targets(node)));
            let control_plane = node.labels.get(CONTROL_PLANE).is_some();
            Mark::Unnamed { control_plane, fits: fits.chain([node.runs_daemon_sets()]).collect() }
        });
        groups.entry(mark).or_default().push(node);
    }
    let mut pools: Vec<Pool> = groups.into_iter().filter_map(|(mark, nodes)| Pool::of(&mark, nodes, engine)).collect();
    pools.sort_by(|a, b| a.name.cmp(&b.name));
    pools
}

/// The labels of a Linux node that the selectors match. Where two differ, the later counts.
pub fn labels_for<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> BTreeMap<Text, Text> {
    let tests = selectors.into_iter().flat_map(|selector| &selector.0);
    let present =
        tests.filter(|test| matches!(test.operator, Operator::In | Operator::Exists) && test.key != keys::BYPASS);
    let labels = present.map(|test| (test.key.clone(), test.values.first().cloned().unwrap_or_default()));
    [("kubernetes.io/os".into(), "linux".into())].into_iter().chain(labels).collect()
}

fn next_node(labels: Labels, taints: Vec<Taint>) -> Node {
    Node { name: "the next node".into(), labels, taints: taints.into(), ..Node::default() }
}

/// Whether it tells of the node's present state, and not of its pool.
fn is_passing(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
        || matches!(
            &*taint.key,
            "ToBeDeletedByClusterAutoscaler" | "karpenter.sh/disrupted" | "karpenter.sh/disruption"
        )
}
