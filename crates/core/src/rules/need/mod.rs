//! The kinds of requirement, one module each: how it is listed from a spec, and whether it holds on a node.
//!
//! To add a kind, give the spec its field and write its module. The rest of the code asks this module and never
//! matches on [`Need`], so the compiler names every other place.

mod conditions;
mod csi_driver;
mod daemon_set;
mod daemon_set_selector;
mod devices;
mod jobs;
mod node_labels;
mod outcome;
mod pods;
mod resource;

use taintgate_api::{NodeTaintPolicySpec, policy::ConditionRef};
use taintgate_base::{
    Key, Text, Time,
    selector::{Labels, Selector},
};

pub use self::{
    daemon_set::DaemonSetNeed,
    devices::{DevicesNeed, Shortfall},
    jobs::{JobNeed, Unpassed},
    outcome::{Outcome, Reason},
};
pub(crate) use self::{daemon_set::joined, outcome::Evidence};
use crate::{
    facts::{
        DaemonSet, Node,
        clock::Clock,
        index::{Feed, Index},
        placement::Placement,
        pod::WorkloadPod,
    },
    rules::validation::Errors,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    DaemonSet(DaemonSetNeed),
    /// One of these DaemonSets must apply to the node. Each is a need of its own as well.
    SomeDaemonSet(Vec<(Key, Placement)>),
    Pods {
        feed: Feed,
        namespace: Text,
        selector: Selector,
    },
    /// One of these must hold.
    Conditions(Vec<ConditionRef>),
    CsiDriver(Text),
    Resource(Text),
    Devices(DevicesNeed),
    NodeLabels(Selector),
    Job(JobNeed),
}

/// A spec's entries of one kind.
pub(crate) trait Entries {
    /// Their field in the spec, and how many they are.
    fn size(&self) -> (&'static str, usize);
    fn validate(&self, errors: &mut Errors);
    fn list(&self, listing: &mut Listing<'_>);
}

/// What a valid spec asks for in one cluster.
pub(crate) struct Listing<'a> {
    pub index: &'a Index,
    /// Each with its label, as messages name it.
    pub needs: Vec<(String, Need)>,
    /// The DaemonSets that the spec cannot do without, and the cluster lacks.
    pub missing: Vec<Key>,
}

/// A spec's entries of every kind, in the order in which messages name them.
pub(crate) fn entries(spec: &NodeTaintPolicySpec) -> [Box<dyn Entries + '_>; 9] {
    let NodeTaintPolicySpec {
        daemon_sets,
        daemon_set_selectors,
        pods,
        conditions,
        condition_policy,
        csi_drivers,
        resources,
        devices,
        node_labels,
        jobs,
        taint: _,
        node_selector: _,
        mode: _,
        release_delay: _,
        retaint: _,
        timeout: _,
        early_pods: _,
        publish_condition: _,
        inject_tolerations: _,
        dry_run: _,
    } = spec;
    [
        Box::new(daemon_set::DaemonSets(daemon_sets)),
        Box::new(daemon_set_selector::DaemonSetSelectors(daemon_set_selectors)),
        Box::new(pods::Pods(pods)),
        Box::new(conditions::Conditions(conditions, *condition_policy)),
        Box::new(csi_driver::CsiDrivers(csi_drivers)),
        Box::new(resource::Resources(resources)),
        Box::new(devices::Devices(devices)),
        Box::new(node_labels::NodeLabels(node_labels)),
        Box::new(jobs::Jobs(jobs)),
    ]
}

impl Need {
    /// The watch that tells whether it is met, if that is not the nodes' own.
    pub fn feed(&self) -> Option<&Feed> {
        match self {
            Self::DaemonSet(DaemonSetNeed { feed, .. }) | Self::Pods { feed, .. } => Some(feed),
            Self::CsiDriver(_) => Some(&Feed::CsiNodes),
            Self::Devices(DevicesNeed { feed, .. }) | Self::Job(JobNeed { feed, .. }) => feed.as_ref(),
            Self::SomeDaemonSet(_) | Self::Conditions(_) | Self::Resource(_) | Self::NodeLabels(_) => None,
        }
    }

    pub(crate) fn pod_feed_mut(&mut self) -> Option<&mut Feed> {
        match self {
            Self::DaemonSet(DaemonSetNeed { feed, .. }) | Self::Pods { feed, .. } => Some(feed),
            _ => None,
        }
    }

    /// Whether it waits for the pod of its feed that has this DaemonSet and these labels.
    pub fn counts(&self, daemon_set: Option<&Text>, labels: &Labels) -> bool {
        match self {
            Self::DaemonSet(need) => daemon_set == Some(&need.key.name),
            Self::Pods { selector, .. } => selector.matches(labels),
            _ => false,
        }
    }

    /// The DaemonSet that decides where it applies. Any other need applies where its policy does.
    pub fn daemon_set(&self) -> Option<&DaemonSetNeed> {
        if let Self::DaemonSet(need) = self { Some(need) } else { None }
    }

    /// Whether it waits for a DaemonSet that does not exist.
    pub(crate) fn is_missing(&self) -> bool {
        self.daemon_set().is_some_and(|need| need.placement.is_none()) || self.stands_in_for() == Some(&[])
    }

    /// The DaemonSets that it stands in for, on the nodes to which none of them applies.
    pub fn stands_in_for(&self) -> Option<&[(Key, Placement)]> {
        if let Self::SomeDaemonSet(members) = self { Some(members) } else { None }
    }

    pub fn job(&self) -> Option<&JobNeed> {
        if let Self::Job(need) = self { Some(need) } else { None }
    }

    pub fn devices(&self) -> Option<&DevicesNeed> {
        if let Self::Devices(need) = self { Some(need) } else { None }
    }

    /// Its tests of Node conditions.
    pub fn condition_tests(&self) -> &[ConditionRef] {
        if let Self::Conditions(tests) = self { tests } else { &[] }
    }

    /// When what it reads of the Node was last reported, at the earliest.
    pub(crate) fn reported(&self, node: &Node) -> Option<Time> {
        match self {
            Self::Conditions(tests) => tests.iter().map(|test| Some(node.condition(&test.kind)?.reported)).min()?,
            Self::Resource(_) | Self::Devices(_) => node.heartbeat(),
            _ => None,
        }
    }

    /// Whether a pod on the node meets it.
    pub fn waits_for_pods(&self) -> bool {
        matches!(self.feed(), Some(Feed::Pods { .. }))
    }

    /// Whether this is one of the pods that it waits for.
    pub(crate) fn is_met_by(&self, pod: &WorkloadPod) -> bool {
        let daemon_set = pod.controller.as_ref().filter(|(kind, _)| *kind == "DaemonSet").map(|(_, name)| name);
        self.feed().and_then(Feed::namespace) == Some(&pod.key.namespace) && self.counts(daemon_set, &pod.labels)
    }

    /// Whether the spec names pods by it. They may be what brings the spec's other needs.
    pub(crate) fn lists_pods(&self) -> bool {
        self.lists_daemon_sets() || matches!(self, Self::Pods { .. })
    }

    /// Whether the spec names DaemonSets by it.
    pub(crate) fn lists_daemon_sets(&self) -> bool {
        self.daemon_set().is_some_and(|need| need.listed) || self.stands_in_for().is_some()
    }

    /// The DaemonSets known to make the pods that it waits for.
    pub fn providers<'a>(&self, index: &'a Index) -> Vec<&'a DaemonSet> {
        match self {
            Self::DaemonSet(need) => index.daemon_set(&need.key).into_iter().collect(),
            Self::Pods { namespace, selector, .. } => pods::providers(namespace, selector, index),
            _ => Vec::new(),
        }
    }

    /// Whether it is met. `label` is how messages name it.
    pub(crate) fn check(&self, label: &Text, evidence: &Evidence<'_>, clock: &mut Clock) -> Outcome {
        let outcome = match self {
            Self::DaemonSet(need) => daemon_set::check(need, label, evidence, clock),
            Self::SomeDaemonSet(members) => daemon_set_selector::check(members, label, evidence),
            Self::Pods { feed, namespace, selector } => pods::check(feed, namespace, selector, label, evidence, clock),
            Self::Conditions(tests) => conditions::check(tests, evidence, clock),
            Self::CsiDriver(driver) => csi_driver::check(driver, evidence),
            Self::Resource(resource) => resource::check(resource, evidence),
            Self::Devices(need) => devices::check(need, evidence),
            Self::NodeLabels(selector) => node_labels::check(selector, evidence),
            Self::Job(need) => jobs::check(need, evidence),
        };
        // A node that stops reporting fails a test of Ready by that very fact.
        let tests_ready = || self.condition_tests().iter().any(|test| test.kind == "Ready");
        if evidence.is_unreachable && !tests_ready() { outcome.while_unreachable() } else { outcome }
    }
}
