//! Policies joined with the DaemonSets they name: everything about a decision that is the same for every node.

pub mod annotation;
mod fault;
pub mod injection;
pub mod need;
pub mod nidhogg;
pub mod policy;
mod requirement;
mod sources;
mod validation;
mod watches;

use std::collections::BTreeSet;

use ahash::HashMap;
use taintgate_api::{keys, policy::Mode};
use taintgate_base::{
    Text, Time,
    taint::{Taint, TaintId, is_transient},
};

pub(crate) use self::sources::{may_annotate, may_join};
pub use self::{
    fault::{Fault, MAX_POLICIES},
    requirement::{Blocker, Requirement},
    sources::{MirrorChange, Warning},
};
use crate::{
    facts::{
        Node,
        index::{Feed, Index},
    },
    rules::{need::DaemonSetNeed, policy::Policy},
};

/// How the operator was started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Run as Nidhogg: this config stands in for policies and annotations.
    pub nidhogg: Option<nidhogg::Config>,
    /// More taint keys that pass by themselves. A trailing `*` matches any rest.
    pub transient_taints: Vec<String>,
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
    /// Why it is frozen.
    pub fault: Option<Fault>,
}

impl Gate {
    /// Whether it keeps its taint for good, and so is no gate in the narrow sense.
    pub fn dedicates(&self) -> bool {
        self.policy.mode == Mode::Always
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
        Self { settings, gates, by_key }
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
        Compiled { rules: Self::new(self.settings.clone(), gates), mirrors, warnings }
    }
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
    let fault = (invalid.or_else(|| (!missing.is_empty()).then_some(Fault::DaemonSetNotFound(missing))))
        .or_else(|| is_empty.then(|| Fault::NoRequirements { policy: source.name.clone() }));
    Gate { name: source.name, created: source.created, seen, policy, requirements, scoped, fault }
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
