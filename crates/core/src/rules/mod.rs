//! Policies joined with the DaemonSets they name: everything about a decision that is the same for every node.

pub mod annotation;
mod fault;
pub mod need;
pub mod nidhogg;
pub mod policy;
pub mod preview;
mod requirement;
mod sources;
mod validation;
mod watches;

use std::collections::BTreeSet;

use ahash::HashMap;
use taintgate_api::{
    keys,
    policy::{Mode, TimeoutAction},
};
use taintgate_base::{
    Key, Text, Time,
    taint::{Effect, Taint, TaintId, awaits_labels, is_reserved, is_transient},
};

pub(crate) use self::requirement::reaches;
pub use self::{
    fault::{Fault, MAX_POLICIES},
    requirement::{Blocker, Requirement},
    sources::{MirrorChange, Warning},
};
use crate::{
    facts::{
        DaemonSet, Node,
        index::{Feed, Index},
        placement::Placement,
    },
    rules::{
        need::{DaemonSetNeed, JobNeed},
        policy::Policy,
    },
};

/// How the operator was started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Run as Nidhogg: this config stands in for policies and annotations.
    pub nidhogg: Option<nidhogg::Config>,
    /// More taint keys that pass by themselves. A trailing `*` matches any rest.
    pub transient_taints: Vec<String>,
    /// Whether admission gives a new node that is held the [marker](Taint::marker).
    pub marks_for_autoscaler: bool,
    /// Where the PodTemplates of `jobs` are, and where their Jobs run.
    pub jobs_namespace: Option<Text>,
}

impl Settings {
    /// The watches that run whatever the policies are.
    pub fn feeds(&self) -> BTreeSet<Feed> {
        match self.nidhogg {
            Some(_) => [Feed::Nodes, Feed::DaemonSets].into(),
            None => [Feed::Nodes, Feed::DaemonSets, Feed::Policies, Feed::Namespaces, Feed::RuntimeClasses].into(),
        }
    }

    /// The Node annotation that holds the record. Nidhoggs with different prefixes can share a cluster, and so a node.
    pub fn record_key(&self) -> String {
        self.nidhogg
            .as_ref()
            .map_or(keys::STATE.to_owned(), |config| format!("{}{}", config.prefix, keys::NIDHOGG_STATE))
    }

    pub fn is_transient(&self, key: &str) -> bool {
        let matches = |pattern: &String| pattern.strip_suffix('*').map_or(pattern == key, |head| key.starts_with(head));
        is_transient(key) || self.transient_taints.iter().any(matches)
    }

    /// Whether the key is under the prefix that Nidhogg keeps to itself.
    pub fn sweeps(&self, key: &str) -> bool {
        let prefix = key.split_once('/').map(|(prefix, _)| prefix);
        self.nidhogg.as_ref().is_some_and(|config| prefix == Some(&config.prefix))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub settings: Settings,
    /// Sorted by name.
    pub gates: Vec<Gate>,
    /// For each taint key, the gates that have it, in their order.
    by_key: HashMap<Text, Vec<GateId>>,
    /// For each startup taint's key that is not Kubernetes' own, the DaemonSets that tolerate it by name.
    removers: HashMap<Text, Vec<Placement>>,
}

/// A gate's position in its rules.
pub type GateId = usize;

/// One policy, ready to be asked about a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub name: Text,
    /// Absent for a policy that the API server does not hold.
    pub created: Option<Time>,
    /// When this process first compiled it.
    pub seen: Time,
    pub policy: Policy,
    pub requirements: Vec<Requirement>,
    /// Whether its spec lists or selects DaemonSets, so that the other requirements apply only where one of those does.
    pub scoped: bool,
    /// Whether a DaemonSet's annotation makes it, so that it comes and goes with that DaemonSet.
    pub annotated: bool,
    /// The DaemonSets that its spec cannot do without, and the cluster lacks.
    pub missing: Vec<Key>,
    /// Why it is frozen.
    pub fault: Option<Fault>,
}

impl Gate {
    /// Whether it keeps its taint for good, and so is no gate in the narrow sense.
    pub fn dedicates(&self) -> bool {
        self.policy.mode == Mode::Always
    }

    /// Whether it really holds nodes for a time: it is no dedication or dry run, and is not frozen.
    pub fn closes(&self) -> bool {
        !self.dedicates() && !self.policy.dry_run && self.fault.is_none()
    }

    pub(crate) fn can_evict(&self) -> bool {
        self.taints().any(|taint| taint.effect == Effect::NoExecute)
    }

    /// Why its `Ready` condition is false, as far as the rules tell: it is frozen, or a DaemonSet is missing.
    pub fn flaw(&self) -> Option<Fault> {
        let missing = || (!self.missing.is_empty()).then(|| Fault::DaemonSetNotFound(self.missing.clone()));
        self.fault.clone().or_else(missing)
    }

    /// Whether this one must reckon with the other. A dry run changes nothing for a live policy.
    pub fn sees(&self, other: &Self) -> bool {
        self.policy.dry_run || !other.policy.dry_run
    }

    /// Orders gates from the oldest. Creation times are whole seconds, so the name breaks a tie.
    pub(crate) fn seniority(&self) -> impl Ord {
        (self.created.is_none(), self.created, &self.name)
    }

    /// Those of its requirements that name a DaemonSet.
    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSetNeed> {
        self.requirements.iter().filter_map(|requirement| requirement.need.daemon_set())
    }

    /// Those that name a Job, in their order.
    pub fn jobs(&self) -> impl Iterator<Item = &JobNeed> {
        // They are the last.
        let count = self.requirements.iter().rev().take_while(|requirement| requirement.need.job().is_some()).count();
        self.requirements[self.requirements.len() - count..].iter().filter_map(|requirement| requirement.need.job())
    }

    pub fn replaces(&self) -> bool {
        self.policy.timeout_action == TimeoutAction::Replace && !self.dedicates()
    }

    /// The watches that its requirements read, besides the nodes' own.
    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.requirements.iter().filter_map(|requirement| requirement.need.feed())
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.policy.claim.as_ref().is_some_and(|claim| claim.selector.matches(&node.labels))
    }

    /// Whether it is one of its taints.
    pub fn has(&self, id: &TaintId) -> bool {
        self.policy.claim.as_ref().is_some_and(|claim| claim.owns(id))
    }

    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.policy.claim.iter().flat_map(|claim| claim.taints())
    }

    fn blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.requirements.iter().flat_map(|requirement| &requirement.blockers)
    }

    /// Those that it may set. `Startup` never taints again, so it never sets `retaint.key`.
    pub fn taints_in_use(&self) -> impl Iterator<Item = &Taint> {
        self.taints().take(if self.policy.mode == Mode::Startup { 1 } else { usize::MAX })
    }
}

/// The rules, and the housekeeping that DaemonSet annotations call for.
#[derive(Debug, Default)]
pub struct Compiled {
    pub rules: Rules,
    pub mirrors: Vec<MirrorChange>,
    pub warnings: Vec<Warning>,
}

impl Rules {
    /// The gates must be sorted by name.
    pub fn new(settings: Settings, gates: Vec<Gate>) -> Self {
        let mut by_key: HashMap<Text, Vec<GateId>> = HashMap::default();
        for (id, gate) in gates.iter().enumerate() {
            gate.taints().for_each(|taint| by_key.entry(taint.key.clone()).or_default().push(id));
        }
        Self { settings, gates, by_key, removers: HashMap::default() }
    }

    pub fn id_of(&self, name: &Text) -> Option<GateId> {
        self.gates.binary_search_by(|gate| gate.name.cmp(name)).ok()
    }

    pub fn gate(&self, name: &Text) -> Option<&Gate> {
        self.id_of(name).map(|id| &self.gates[id])
    }

    /// The gates that have a taint with this key, whatever its effect.
    pub fn with_key(&self, key: &Text) -> impl Iterator<Item = (GateId, &Gate)> + Clone + use<'_> {
        self.by_key.get(key).into_iter().flatten().map(|id| (*id, &self.gates[*id]))
    }

    /// The gates whose taint this is.
    pub fn claimants(&self, taint: &Taint) -> impl Iterator<Item = (GateId, &Gate)> + Clone + use<'_> {
        let effect = taint.effect;
        self.with_key(&taint.key).filter(move |(_, gate)| gate.taints().any(|own| own.effect == effect))
    }

    /// Whether someone else's startup taint stays as long as a gate is closed, because the gate keeps out every
    /// DaemonSet that looks as if it removes that taint.
    pub(crate) fn outlasts_a_gate(&self, taint: &Taint, node: &Node) -> bool {
        let is_kept_out = |placement: &Placement| {
            let mut closing = self.gates.iter().filter(|gate| gate.closes() && gate.selects(node));
            closing.any(|gate| gate.taints().take(1).any(|own| placement.is_kept_out_by(own)))
        };
        let all = self.removers.get(&taint.key).into_iter().flatten();
        let mut here = all.filter(|placement| placement.targets(node)).peekable();
        here.peek().is_some() && here.all(is_kept_out)
    }

    /// Every watch that these rules need, and no other.
    pub fn feeds(&self) -> BTreeSet<Feed> {
        self.settings.feeds().into_iter().chain(self.gates.iter().flat_map(Gate::feeds).cloned()).collect()
    }

    /// Compiles the index's policies. `self` gives the settings, and when each gate was first seen.
    pub fn compile(&self, index: &Index, now: Time) -> Compiled {
        let sources::Sources { mut policies, mirrors, warnings } = sources::gather(&self.settings, index);
        policies.sort_by_key(|source| (source.created.is_none(), source.created, source.name.clone()));
        let mut gates: Vec<Gate> = Vec::with_capacity(policies.len());
        for source in policies {
            let seen = self.gate(&source.name).map_or(now, |gate| gate.seen);
            let mut gate = build(source, seen, index);
            if let (Some(config), Some(claim)) = (&self.settings.nidhogg, &mut gate.policy.claim) {
                claim.selector = config.selector.clone();
                gate.fault = gate.flaw();
            }
            if !gate.fault.as_ref().is_some_and(Fault::is_invalid) {
                let surplus = (gates.len() >= MAX_POLICIES).then_some(Fault::Surplus);
                gate.fault = surplus.or_else(|| conflict(&gate, &gates)).or(gate.fault);
            }
            gates.push(gate);
        }
        gates.sort_by(|a, b| a.name.cmp(&b.name));
        requirement::find_blockers(&mut gates, index);
        watches::share(&mut gates, index);
        let mut rules = Self::new(self.settings.clone(), gates);
        rules.removers = removers(&rules, index);
        Compiled { rules, mirrors, warnings }
    }
}

fn removers(rules: &Rules, index: &Index) -> HashMap<Text, Vec<Placement>> {
    let is_foreign_startup = |key: &Text| {
        rules.settings.is_transient(key) && !is_reserved(key) && !awaits_labels(key) && !rules.by_key.contains_key(key)
    };
    let mut daemon_sets: Vec<_> = index.daemon_sets().filter(|_| rules.settings.nidhogg.is_none()).collect();
    daemon_sets.sort_by_key(|daemon_set| &daemon_set.key);
    let mut removers: HashMap<Text, Vec<Placement>> = HashMap::default();
    for DaemonSet { placement, .. } in daemon_sets {
        for toleration in placement.tolerations.iter().filter(|toleration| is_foreign_startup(&toleration.key)) {
            removers.entry(toleration.key.clone()).or_default().push(placement.clone());
        }
    }
    removers
}

fn build(source: sources::Source, seen: Time, index: &Index) -> Gate {
    let (spec, undecodable) = match source.spec {
        Ok(spec) => (spec, None),
        Err(error) => (Default::default(), Some(Fault::Undecodable(error))),
    };
    let (mut policy, errors) = Policy::read(&source.name, &spec);
    policy.claim = policy.claim.filter(|_| undecodable.is_none());
    let invalid = undecodable.or_else(|| (!errors.is_empty()).then_some(Fault::Invalid(errors)));
    let (requirements, missing) = match invalid {
        Some(_) => Default::default(),
        None => requirement::list(&spec, &source.joined, index),
    };
    let scoped = !spec.daemon_sets.is_empty() || !spec.daemon_set_selectors.is_empty();
    let is_empty = requirements.is_empty() && !scoped && policy.mode != Mode::Always;
    let fault = invalid.or_else(|| is_empty.then(|| Fault::NoRequirements { policy: source.name.clone() }));
    let sources::Source { name, created, annotated, .. } = source;
    Gate { name, created, seen, policy, requirements, scoped, annotated, missing, fault }
}

/// A node can carry one value for a key and effect. Policies that can never meet on a node may differ.
fn conflict(gate: &Gate, older: &[Gate]) -> Option<Fault> {
    let claim = gate.policy.claim.as_ref()?;
    let in_conflict = |other: &Gate| matches!(other.fault, Some(Fault::Conflict { .. }));
    older.iter().filter(|other| gate.sees(other) && !in_conflict(other)).find_map(|other| {
        let theirs = other.policy.claim.as_ref().filter(|theirs| !theirs.selector.is_disjoint(&claim.selector))?;
        let clash = theirs.taints().find(|taint| claim.owns(&taint.id()) && taint.value != claim.taint.value)?;
        Some(Fault::Conflict { older: other.name.clone(), taint: clash.clone() })
    })
}
