//! The things that a gate waits for, and the gates whose taints would keep each from happening.

use taintgate_api::{
    NodeTaintPolicySpec,
    policy::{ConditionPolicy, ConditionRef, Mode},
};

use super::{Gate, effective_placement};
use crate::{
    Text,
    facts::{DaemonSet, Key, Node},
    index::{Feed, Index},
    placement::Placement,
    selector::Selector,
    taint::Taint,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// How messages name it: `DaemonSet kube-system/cilium`.
    pub label: Text,
    pub need: Need,
    pub blockers: Vec<Blocker>,
}

impl Requirement {
    /// The blockers that leave this node with no DaemonSet that could meet the requirement.
    pub fn blockers_on(&self, node: &Node) -> impl Iterator<Item = &Blocker> {
        self.blockers.iter().filter(|blocker| {
            blocker.variants.as_ref().is_none_or(|Variants { blocked, free }| {
                blocked.targets(node) && !free.iter().any(|placement| placement.targets(node))
            })
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    DaemonSet {
        key: Key,
        feed: Feed,
        /// Absent while the DaemonSet does not exist.
        placement: Option<Placement>,
        everywhere: bool,
        /// Whether the spec lists it. Otherwise it joined by annotation.
        listed: bool,
    },
    Pods {
        feed: Feed,
        namespace: Text,
        selector: Selector,
    },
    /// One of these must hold.
    Conditions(Vec<ConditionRef>),
    CsiDriver(Text),
    Resource(Text),
}

impl Need {
    /// The watch that tells whether it is met, if that is not the nodes' own.
    pub fn feed(&self) -> Option<Feed> {
        match self {
            Self::DaemonSet { feed, .. } | Self::Pods { feed, .. } => Some(feed.clone()),
            Self::CsiDriver(_) => Some(Feed::CsiNodes),
            Self::Conditions(_) | Self::Resource(_) => None,
        }
    }
}

/// A gate's taint that an awaited DaemonSet does not tolerate.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// The gate's position in the rules.
    pub gate: usize,
    pub taint: Taint,
    pub daemon_set: Key,
    /// Present if other DaemonSets can meet the requirement too, such as one for each operating system.
    variants: Option<Variants>,
}

#[derive(Clone, Debug, PartialEq)]
struct Variants {
    blocked: Placement,
    /// Those that tolerate the taint.
    free: Vec<Placement>,
}

/// A valid spec's requirements, and the DaemonSets that it needs and the cluster lacks.
pub(super) fn list(spec: &NodeTaintPolicySpec, joined: &[Key], index: &Index) -> (Vec<Requirement>, Vec<Key>) {
    let mut requirements: Vec<Requirement> = Vec::new();
    let mut add = |label: String, need: Need| {
        let label = label.into();
        if !requirements.iter().any(|requirement| requirement.label == label) {
            requirements.push(Requirement { label, need, blockers: Vec::new() });
        }
    };
    let mut missing = Vec::new();
    let listed = spec.daemon_sets.iter().map(|entry| (Key::new(&entry.namespace, &entry.name), Some(entry)));
    for (key, entry) in listed.chain(joined.iter().map(|key| (key.clone(), None))) {
        let placement = index.daemon_set(&key).map(|daemon_set| effective_placement(daemon_set, index));
        let (optional, everywhere) = entry.map_or((false, false), |entry| (entry.optional, entry.everywhere));
        if placement.is_some() || (everywhere && !optional) {
            let feed = Feed::daemon_set_pods(&key.namespace);
            add(
                format!("DaemonSet {key}"),
                Need::DaemonSet { key, feed, placement, everywhere, listed: entry.is_some() },
            );
        } else if !optional {
            missing.push(key);
        }
    }
    for pods in &spec.pods {
        let Ok(selector) = Selector::try_from(&pods.selector) else { continue };
        let namespace = Text::from(pods.namespace.as_str());
        let feed = Feed::Pods { namespace: namespace.clone(), selector: selector.to_string().into() };
        let labelled = if selector.0.is_empty() { String::new() } else { format!(" with {selector}") };
        add(format!("a pod in {namespace}{labelled}"), Need::Pods { feed, namespace, selector });
    }
    let group = if spec.condition_policy == ConditionPolicy::AnyOf { spec.conditions.len().max(1) } else { 1 };
    for tests in spec.conditions.chunks(group) {
        let described = tests.iter().map(describe).collect::<Vec<_>>().join(" or ");
        add(format!("condition {described}"), Need::Conditions(tests.to_vec()));
    }
    for driver in &spec.csi_drivers {
        add(format!("CSI driver {driver}"), Need::CsiDriver(driver.as_str().into()));
    }
    for resource in &spec.resources {
        add(format!("resource {resource}"), Need::Resource(resource.as_str().into()));
    }
    (requirements, missing)
}

fn describe(test: &ConditionRef) -> String {
    let status = test.status.map(|status| format!("={status}")).unwrap_or_default();
    let excludes = test.message_excludes.as_ref().map(|text| format!(" without {text:?}")).unwrap_or_default();
    format!("{}{status}{excludes}", test.kind)
}

/// The DaemonSets known to make the pods that a requirement waits for.
fn providers<'a>(need: &Need, index: &'a Index) -> Vec<&'a DaemonSet> {
    match need {
        Need::DaemonSet { key, .. } => index.daemon_set(key).into_iter().collect(),
        Need::Pods { namespace, selector, .. } => (index.daemon_sets())
            .filter(|daemon_set| daemon_set.key.namespace == *namespace && selector.matches(&daemon_set.pod_labels))
            .collect(),
        _ => Vec::new(),
    }
}

/// Fills in every requirement's blockers. Whether a blocker makes a deadlock depends on the node.
pub(super) fn find_blockers(gates: &mut [Gate], index: &Index) {
    for at in 0..gates.len() {
        for position in 0..gates[at].requirements.len() {
            let mut providers = providers(&gates[at].requirements[position].need, index);
            providers.sort_by_key(|daemon_set| &daemon_set.key);
            let others = (gates.iter().enumerate()).filter(|(gate, other)| {
                *gate == at || (gates[at].sees(other) && other.fault.is_none() && !other.dedicates())
            });
            let blockers = others
                .flat_map(|(gate, other)| taints_in_use(other).map(move |taint| (gate, taint)))
                .flat_map(|(gate, taint)| blockers_of(gate, taint, &providers))
                .collect();
            gates[at].requirements[position].blockers = blockers;
        }
    }
}

/// `Startup` never taints again, so it never sets `retaint.key`.
fn taints_in_use(gate: &Gate) -> impl Iterator<Item = &Taint> {
    gate.taints().take(if gate.policy.mode == Mode::Startup { 1 } else { usize::MAX })
}

fn blockers_of(gate: usize, taint: &Taint, providers: &[&DaemonSet]) -> Vec<Blocker> {
    let (blocked, free): (Vec<&DaemonSet>, Vec<_>) =
        providers.iter().partition(|it| it.placement.is_kept_out_by(taint));
    let blocker = |daemon_set: &&DaemonSet| Blocker {
        gate,
        taint: taint.clone(),
        daemon_set: daemon_set.key.clone(),
        variants: (providers.len() > 1).then(|| Variants {
            blocked: daemon_set.placement.clone(),
            free: free.iter().map(|it| it.placement.clone()).collect(),
        }),
    };
    blocked.iter().map(blocker).collect()
}
