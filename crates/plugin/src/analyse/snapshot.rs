//! All that an analysis knows: the engine with each node's decision, what stands around the gates, and the time.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use taintgate_base::{Key, Text, Time, taint::Effect};
use taintgate_core::{
    decide::{Decision, Verdict},
    engine::Engine,
    facts::{Node, index::Feed, placement::Placement},
    rules::{Gate, Rules},
};

use super::{
    Injection, Workloads,
    node_pool::NodePool,
    rehearsal::{Pool, Trial, pools},
};
use crate::workload::{Id, Manager, Profile};

/// What the operator itself does not read. A command reads only the parts that it needs.
#[derive(Default)]
pub struct Surroundings {
    pub workloads: Workloads,
    pub node_pools: Vec<NodePool>,
    /// Whether a cluster-autoscaler runs out of sight, as a provider's does.
    pub has_managed_autoscaler: bool,
    /// Absent if they cannot be read.
    pub webhooks: Option<Webhooks>,
    /// The pods that wait for a node, but for those of DaemonSets.
    pub pending: Vec<PendingPod>,
    /// For labels whose writer tells, whether a node has them as it joins.
    pub joins_with: BTreeMap<Text, bool>,
    /// Why no Job can be made from each of these PodTemplates.
    pub template_flaws: BTreeMap<Text, String>,
    /// The policies that come from the user's file.
    pub in_file: BTreeSet<Text>,
    /// What could not be read, each with why.
    pub unread: Vec<String>,
    /// The engine's feeds among that.
    pub unread_feeds: BTreeSet<Feed>,
}

/// What the API server is configured to send to the webhook.
#[derive(Default)]
pub struct Webhooks {
    /// The names of the configuration and of the entry that send new Nodes.
    pub nodes: Option<(Text, String)>,
    pub node_claims: bool,
    pub daemon_sets: bool,
    /// The namespaces to which DaemonSets are narrowed.
    pub namespaces: Option<Vec<Text>>,
}

pub struct PendingPod {
    pub key: Key,
    /// Its Deployment or StatefulSet, or else the pod itself.
    pub workload: Id,
    /// Whether it has a `system-` priority class.
    pub is_critical: bool,
    pub placement: Placement,
}

impl Surroundings {
    /// What is known to keep the webhook from seeing this DaemonSet.
    pub fn blocks_injection(&self, daemon_set: &Key) -> Option<Injection> {
        let Webhooks { daemon_sets, namespaces, .. } = self.webhooks.as_ref()?;
        let is_left_out = namespaces.as_ref().is_some_and(|sent| !sent.contains(&daemon_set.namespace));
        let narrowed = is_left_out.then(|| Injection::NotInNamespace(daemon_set.namespace.clone()));
        if *daemon_sets { narrowed } else { Some(Injection::OffInTheChart) }
    }

    pub fn lacks(&self, feed: &Feed) -> bool {
        self.unread_feeds.contains(feed)
    }

    /// Until it is, the chart's defaults are assumed.
    pub fn is_installed(&self) -> bool {
        self.webhooks.as_ref().is_some_and(|webhooks| webhooks.nodes.is_some())
    }

    pub fn manager(&self, id: &Id) -> Option<&Manager> {
        self.workloads.get(id)?.manager.as_ref()
    }
}

pub struct Snapshot<'a> {
    pub now: Time,
    pub engine: &'a Engine,
    pub rules: &'a Rules,
    pub decisions: Vec<(&'a Node, Decision<'a>)>,
    pub around: &'a Surroundings,
    pub(super) pools: OnceCell<Vec<Pool>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(engine: &'a Engine, around: &'a Surroundings, now: Time) -> Self {
        Self { now, engine, rules: engine.rules(), decisions: decisions(engine, now), around, pools: OnceCell::new() }
    }

    pub fn pools(&self) -> &[Pool] {
        self.pools.get_or_init(|| pools::all(self))
    }

    pub fn trial(&self) -> Trial<'_> {
        Trial::new(self)
    }

    pub fn decision(&self, node: &Text) -> Option<&(&'a Node, Decision<'a>)> {
        self.decisions.binary_search_by(|(other, _)| other.name.cmp(node)).ok().map(|at| &self.decisions[at])
    }

    /// The policy's verdict on each node that it concerns.
    pub fn verdicts(&self, policy: &Text) -> impl Iterator<Item = (&'a Node, &Verdict<'a>)> {
        self.decisions.iter().filter_map(move |(node, decision)| Some((*node, decision.verdict(policy)?)))
    }

    /// The live gates whose taint stops scheduling and then goes.
    pub fn startup_gates(&self) -> impl Iterator<Item = &'a Gate> + use<'a> {
        let stops = |gate: &Gate| gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule);
        self.rules.gates.iter().filter(move |gate| !gate.policy.dry_run && !gate.dedicates() && stops(gate))
    }

    /// The conditions that the operator has given the policy.
    pub fn reported(&self, policy: &Text) -> &'a [Condition] {
        self.engine.index().policy(policy).map_or(&[], |stored| &stored.status.conditions)
    }

    /// The DaemonSets that are known to make the pods that the gate waits for.
    pub fn agents(&self, gate: &Gate) -> Vec<&'a Profile> {
        let providers =
            gate.requirements.iter().flat_map(|requirement| requirement.need.providers(self.engine.index()));
        providers.filter_map(|provider| self.around.workloads.get(&Id::daemon_set(&provider.key))).collect()
    }
}

/// Every node with its decision, by name.
pub fn decisions(engine: &Engine, now: Time) -> Vec<(&Node, Decision<'_>)> {
    let mut nodes: Vec<&Node> = engine.index().nodes().map(|seen| &seen.node).collect();
    nodes.sort_by_key(|node| &node.name);
    nodes.into_iter().filter_map(|node| Some((node, engine.decision(&node.name, now)?))).collect()
}
