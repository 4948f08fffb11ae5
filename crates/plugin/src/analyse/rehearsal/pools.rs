//! The cluster's node pools, each with the node that it would launch next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;
use taintgate_api::{keys, selector as api};
use taintgate_base::{
    Text,
    selector::{Expression, Labels, Operator, Selector},
    taint::{Effect, Taint},
};
use taintgate_core::{decide::Obstacles, facts::Node};

use crate::{
    analyse::{
        Snapshot,
        needs::{selectors, terms},
    },
    workload::{Manager, Profile, Role},
};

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
/// The labels of node-feature-discovery and of KMM, among others, are under this domain.
const VENDORS: &str = ".node.kubernetes.io";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// By this age a node has all its labels, and its agents have started.
pub const SETTLED: Duration = Duration::from_secs(15 * 60);

pub struct Pool {
    pub name: String,
    /// With the labels that it ends up with, and the taints that stay.
    pub next: Node,
    /// With the labels and the startup taints that it joins with.
    pub joining: Node,
    /// The names of its present nodes, sorted.
    pub members: Vec<Text>,
}

/// What tells a node's pool: a provider's label, and all that makes a gate or a workload treat its nodes differently.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mark<'a> {
    name: Option<&'a Text>,
    is_control_plane: bool,
    traits: Vec<bool>,
}

impl Pool {
    /// A pool with no node, whose next one is on Linux and has what the selectors ask for.
    pub fn imagined<'a>(name: &str, selectors: impl IntoIterator<Item = &'a Selector>, taints: Vec<Taint>) -> Self {
        let next = next_node(labels_for(selectors).into(), taints);
        Self { name: name.to_owned(), joining: next.clone(), next, members: Vec::new() }
    }

    /// As kubeadm makes it.
    pub fn of_the_control_plane() -> Self {
        let taint =
            Taint { key: CONTROL_PLANE.into(), value: Text::default(), effect: Effect::NoSchedule, time_added: None };
        let labels: Labels = [(CONTROL_PLANE, "")].into_iter().collect();
        Self::imagined("the control plane", [&Selector::from(&labels)], vec![taint])
    }

    fn of(mark: &Mark<'_>, nodes: &[&Node], is_split: bool, snapshot: &Snapshot<'_>) -> Option<Self> {
        // A late label of a node that is young, or in an upgrade, may not have its lasting value.
        let late: Vec<&Profile> = snapshot
            .around
            .workloads
            .daemon_sets()
            .filter(|agent| selectors(agent).flat_map(|selector| &selector.0).any(|test| snapshot.is_late(&test.key)))
            .collect();
        let typical = |node: &&&Node| {
            let age = snapshot.now.since(node.created);
            (
                late.iter().filter(|agent| agent.placement.targets(node)).count(),
                age > SETTLED,
                Reverse(age.abs_diff(SETTLED)),
            )
        };
        let model = *nodes.iter().rev().max_by_key(typical)?;
        let stays = |taint: &&Taint| !is_passing(taint) && nodes.iter().all(|node| node.carries(&taint.id()));
        let taints: Vec<Taint> =
            Obstacles::of(snapshot.rules, model).foreign().iter().copied().filter(stays).cloned().collect();
        let labels =
            || model.labels.iter().filter(|(key, _)| **key != keys::BYPASS).map(|(key, value)| (&**key, &**value));
        Some(Self {
            name: match mark.name {
                Some(name) if is_split => format!("{name}, nodes like {}", model.name),
                Some(name) => name.to_string(),
                None if mark.is_control_plane => "the control plane".to_owned(),
                None => format!("nodes like {}", model.name),
            },
            joining: next_node(labels().filter(|(key, _)| !snapshot.is_late(key)).collect(), taints.clone()),
            next: next_node(labels().collect(), taints),
            members: nodes.iter().map(|node| node.name.clone()).collect(),
        })
    }

    /// The name of its NodePool, if Karpenter launches it.
    pub fn node_pool(&self) -> Option<&Text> {
        self.next.labels.get(KARPENTER)
    }
}

/// The pools of the present nodes, and Karpenter's empty ones. With neither, one of plain Linux nodes.
pub fn all(snapshot: &Snapshot<'_>) -> Vec<Pool> {
    let workloads = &snapshot.around.workloads;
    let claims = snapshot.rules.gates.iter().filter_map(|gate| Some(&gate.policy.claim.as_ref()?.selector));
    let placements = snapshot.engine.index().daemon_sets().map(|daemon_set| &daemon_set.placement);
    let needed =
        workloads.all().filter(|workload| workloads.is_needed(&workload.id)).map(|workload| &workload.placement);
    let tests: BTreeSet<&Expression> =
        placements.chain(needed).flat_map(terms).chain(claims).flat_map(|selector| &selector.0).collect();
    let tests: Vec<(&Expression, bool)> = tests.into_iter().map(|test| (test, snapshot.is_late(&test.key))).collect();
    let mut groups = BTreeMap::<Mark<'_>, Vec<&Node>>::new();
    for (node, _) in &snapshot.decisions {
        let passes = |(test, is_late): &(&Expression, bool)| match node.labels.get(&test.key) {
            Some(_) if *is_late => true,
            value => !is_late && test.accepts(value),
        };
        let (name, traits) = (
            POOL_LABELS.iter().find_map(|label| node.labels.get(label)),
            tests.iter().map(passes).chain([node.runs_daemon_sets()]).collect(),
        );
        groups
            .entry(Mark { name, is_control_plane: node.labels.get(CONTROL_PLANE).is_some(), traits })
            .or_default()
            .push(node);
    }
    let is_split = |mark: &Mark<'_>| groups.keys().any(|other| other.name == mark.name && other != mark);
    let mut pools: Vec<Pool> =
        groups.iter().filter_map(|(mark, nodes)| Pool::of(mark, nodes, is_split(mark), snapshot)).collect();
    pools.sort_by(|a, b| a.name.cmp(&b.name));
    for declared in &snapshot.around.node_pools {
        let is_its = |pool: &Pool| pool.node_pool() == Some(&declared.name);
        if !pools.iter().any(is_its) {
            pools.push(Pool::imagined(&declared.name, [&declared.labels], declared.taints.clone()));
        }
        pools
            .iter_mut()
            .filter(|pool| is_its(pool))
            .for_each(|pool| pool.joining.taints.extend(declared.startup_taints.iter().cloned()));
    }
    if pools.is_empty() { vec![Pool::imagined("a Linux node", [], Vec::new())] } else { pools }
}

/// Whether Kubernetes, Karpenter or a cloud sets the label before the node takes any pod.
pub fn is_providers(key: &str) -> bool {
    const DOMAINS: [&str; 7] =
        ["kubernetes.io", "k8s.io", "k8s.aws", "amazonaws.com", "azure.com", "google.com", "gke.io"];
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    !prefix.ends_with(VENDORS)
        && (DOMAINS.iter().any(|domain| prefix.ends_with(domain))
            || prefix.starts_with("karpenter.")
            || POOL_LABELS.contains(&key))
}

/// For the labels of a whole Node whose managedFields tell, whether it joined with them. Karpenter sets its own before
/// the node takes any pod, and a person's say nothing of the next node.
pub fn label_writers(node: &Value) -> Vec<(Text, bool)> {
    let mut found = Vec::new();
    for entry in node["metadata"]["managedFields"].as_array().into_iter().flatten() {
        let (manager, Some(labels)) =
            (entry["manager"].as_str().unwrap_or_default(), entry["fieldsV1"]["f:metadata"]["f:labels"].as_object())
        else {
            continue;
        };
        // The owner of the map itself has created the Node.
        let is_silent = labels.contains_key(".") || manager.starts_with("kubectl") || manager == "karpenter";
        let keys =
            labels.keys().filter_map(|key| key.strip_prefix("f:")).filter(|_| manager == "kubelet" || !is_silent);
        found.extend(keys.map(|key| (key.into(), manager == "kubelet")));
    }
    found
}

impl Snapshot<'_> {
    /// Whether something in the cluster sets the label after a node has joined. Where its writer does not tell, that
    /// is assumed of a vendor's label that selects an operator's DaemonSet.
    pub fn is_late(&self, key: &str) -> bool {
        let (workloads, names) =
            (&self.around.workloads, |selector: &Selector| selector.0.iter().any(|test| test.key == key));
        let is_operated = |agent: &Profile| {
            matches!(agent.manager, Some(Manager::Controller(_)))
                || (agent.role() == Some(&Role::Devices) && workloads.has_an_operator(&agent.id))
        };
        let is_a_vendors = || {
            key.contains(VENDORS)
                || key.starts_with("nvidia.com/")
                || (key.contains('/')
                    && workloads.daemon_sets().any(|agent| selectors(agent).any(names) && is_operated(agent)))
        };
        !is_providers(key)
            && !self.around.node_pools.iter().any(|pool| names(&pool.labels))
            && self.around.joins_with.get(&key.into()).map_or_else(is_a_vendors, |joins_with| !joins_with)
    }

    /// A label that the DaemonSet selects a pool's nodes by, and that they do not join with.
    pub fn late_label(&self, agent: &Profile, pool: &Pool) -> Option<Text> {
        let is_late = agent.placement.targets(&pool.next) && !agent.placement.targets(&pool.joining);
        let mut keys = selectors(agent).filter(|_| is_late).flat_map(|selector| &selector.0).map(|test| &test.key);
        keys.find(|key| pool.next.labels.get(key) != pool.joining.labels.get(key)).cloned()
    }

    /// A test of a label that nodes join with, which picks out those on which the DaemonSet comes to run.
    pub fn test_for_nodes_of(&self, agent: &Profile) -> Option<api::Expression> {
        let (own, others): (Vec<&Node>, Vec<&Node>) =
            self.decisions.iter().map(|(node, _)| *node).partition(|node| agent.placement.targets(node));
        // A node on which such a label has another value is of the same kind, in the middle of an upgrade.
        let is_of_another_kind = |node: &&&Node| {
            !selectors(agent)
                .flat_map(|selector| &selector.0)
                .any(|test| self.is_late(&test.key) && node.labels.get(&test.key).is_some())
        };
        let others: Vec<&Node> = others.iter().filter(is_of_another_kind).copied().collect();
        let custom =
            own.first()?.labels.iter().map(|(key, _)| &**key).filter(|key| !is_providers(key) && !self.is_late(key));
        let test = |key: &str| {
            let values: BTreeSet<&Text> = own.iter().map(|node| node.labels.get(key)).collect::<Option<_>>()?;
            let strays =
                || others.iter().filter(|node| node.labels.get(key).is_some_and(|value| values.contains(value)));
            // A young one may only be waiting for its labels.
            let is_exact = strays().all(|node| self.now.since(node.created) < SETTLED);
            let values: Vec<String> = values.iter().map(ToString::to_string).collect();
            is_exact.then(|| {
                (strays().count(), api::Expression { key: key.to_owned(), operator: api::Operator::In, values })
            })
        };
        let tests = POOL_LABELS.into_iter().chain([INSTANCE_TYPE]).chain(custom).filter_map(test);
        tests
            .min_by_key(|(strays, test)| (*strays > 0 && !POOL_LABELS.contains(&&*test.key), *strays))
            .map(|(_, test)| test)
    }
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
