//! What the nodes of a pool of accelerators have now, as the requirements that its next node must meet.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::{NodeTaintPolicySpec as Spec, policy::DevicesRef};
use taintgate_base::{Text, selector::Selector};
use taintgate_core::facts::{
    Node,
    index::{Feed, Index},
};

use super::agents::Agent;
use crate::analyse::{Snapshot, needs::shared_words};

/// The labels in which Karpenter's providers give an instance type's number of GPUs.
const COUNT_LABELS: [&str; 3] = [
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
];
/// NVIDIA's MIG manager sets it to `success` once it has partitioned the GPUs.
const MIG_STATE: &str = "nvidia.com/mig.config.state";

/// Adds `devices` and `nodeLabels` to a new policy that awaits these agents. `slices` holds every driver's.
pub fn require(spec: &mut Spec, agents: &[&Agent<'_>], snapshot: &Snapshot<'_>, slices: &Index) {
    let selector = Selector::try_from(&spec.node_selector).unwrap_or_default();
    let is_everywhere = spec.daemon_sets.iter().any(|entry| entry.everywhere);
    let is_gated = |node: &&Node| {
        selector.matches(&node.labels)
            && (is_everywhere || agents.iter().any(|agent| agent.profile.placement.targets(node)))
    };
    // Nodes that should be alike: those of one pool and instance type.
    let mut kinds: BTreeMap<(usize, Option<&Text>), Vec<&Node>> = BTreeMap::new();
    for (at, pool) in snapshot.pools().iter().enumerate() {
        for node in pool.members.iter().filter_map(|name| Some(snapshot.decision(name)?.0)).filter(is_gated) {
            kinds.entry((at, node.labels.get("node.kubernetes.io/instance-type"))).or_default().push(node);
        }
    }
    let nodes = || kinds.values().flatten().copied();
    let feed = Feed::Slices(None);

    let likeness =
        |name: &&Text| agents.iter().map(|agent| shared_words(&agent.profile.id.key.to_string(), name)).max();
    let likeliest = |names: BTreeSet<&Text>| {
        names.into_iter().rev().max_by_key(likeness).filter(|name| likeness(name) > Some(0)).cloned()
    };
    let resources = nodes().flat_map(|node| &node.resources).map(|(name, _)| name).filter(|name| name.contains('/'));
    let resource = likeliest(resources.collect());
    let driver = likeliest(nodes().flat_map(|node| slices.devices(&feed, node)).map(|(driver, _)| driver).collect());
    let count = |node: &Node| {
        let published = slices.devices(&feed, node).into_iter().filter(|(own, _)| Some(*own) == driver.as_ref());
        published.map(|(_, count)| count).chain(resource.iter().map(|name| node.allocatable(name))).max().unwrap_or(0)
    };
    // A bad node has fewer than its kind.
    let least = kinds.values().filter_map(|alike| alike.iter().map(|node| count(node)).max()).min();
    let tells_the_count = |key: &&str| {
        let agrees = |node: &Node| node.labels.get(key).and_then(|value| value.parse().ok()) == Some(count(node));
        kinds.values().all(|alike| alike.iter().any(|node| agrees(node)))
    };
    if let Some(least) = least.filter(|least| *least > 0) {
        let label = COUNT_LABELS.into_iter().find(tells_the_count);
        spec.devices = vec![DevicesRef {
            resource: resource.as_ref().map(Text::to_string),
            driver: driver.as_ref().map(Text::to_string),
            at_least: label.is_none().then_some(least),
            at_least_from_label: label.map(str::to_owned),
        }];
    }
    if nodes().next().is_some() && nodes().all(|node| node.labels.has(MIG_STATE, "success")) {
        spec.node_labels.match_labels.insert(MIG_STATE.to_owned(), "success".to_owned());
    }
}
