//! The gates, tried on nodes that do not exist yet, and with changes that have not been made.
//!
//! A trial takes no present node and no pod into account, so it is cheap enough to try each fix before it is printed.

pub mod pools;
mod start;

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::NodeTaintPolicySpec;
use taintgate_base::{
    Key, Text, Time,
    taint::{TaintId, Toleration},
};
use taintgate_core::{
    decide::{Decision, decide_joining},
    facts::{
        Node, StoredPolicy,
        index::{Event, Feed, Index, Object},
        placement::Placement,
    },
    rules::{Blocker, Gate, Rules},
};

pub use self::pools::Pool;
use super::Snapshot;
use crate::workload::Id;

/// The tolerations that workloads lack.
pub type Lacks = BTreeMap<Id, Lack>;

#[derive(Clone, Default)]
pub struct Lack {
    pub taints: BTreeSet<TaintId>,
    /// Those that cannot wait for it, or cannot open without it.
    pub policies: BTreeSet<Text>,
    /// The requirement that needs it, unless it is awaited itself.
    pub needed_by: Option<Text>,
}

#[derive(Clone)]
pub struct Trial<'a> {
    snapshot: &'a Snapshot<'a>,
    /// Policies that are added or replaced.
    specs: BTreeMap<Text, NodeTaintPolicySpec>,
    /// The tolerations that are taken as added.
    tolerated: Lacks,
    is_ageless: bool,
}

/// A trial's cluster, with no node in it.
pub struct Stage {
    pub index: Index,
    pub rules: Rules,
    now: Time,
}

impl<'a> Trial<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        Self { snapshot, specs: BTreeMap::new(), tolerated: Lacks::new(), is_ageless: false }
    }

    pub fn with_policy(mut self, name: &Text, spec: NodeTaintPolicySpec) -> Self {
        self.specs.insert(name.clone(), spec);
        self
    }

    /// In a cycle the younger policy gives way. With this its name decides, which does not change when it is applied.
    pub fn ageless(self) -> Self {
        Self { is_ageless: true, ..self }
    }

    /// The same with `dryRun` off for these policies.
    pub fn enforcing(self, is_meant: impl Fn(&Text) -> bool) -> Self {
        let stored = self.snapshot.engine.index().policies().filter(|policy| is_meant(&policy.name));
        let dry =
            stored.filter_map(|policy| Some((&policy.name, policy.spec.as_ref().ok().filter(|spec| spec.dry_run)?)));
        dry.fold(self, |trial, (name, spec)| {
            trial.with_policy(name, NodeTaintPolicySpec { dry_run: false, ..spec.clone() })
        })
    }

    pub fn tolerating(mut self, lacks: &Lacks) -> Self {
        merge(&mut self.tolerated, lacks.clone());
        self
    }

    pub fn stage(&self) -> Stage {
        let (real, settings, now) =
            (self.snapshot.engine.index(), self.snapshot.rules.settings.clone(), self.snapshot.now);
        let mut index = Index::default();
        index.follow(settings.feeds());
        let mut put = |feed, key, object| drop(index.apply(&feed, Event::Put(key, object), now));
        for mut daemon_set in real.daemon_sets().cloned() {
            if let Some(namespace) = real.namespace(&daemon_set.key.namespace) {
                put(Feed::Namespaces, Key::new("", &namespace.name), Object::Namespace(namespace.clone()));
            }
            if let Some(class) = daemon_set.runtime_class.as_ref().and_then(|name| real.runtime_class(name)) {
                put(Feed::RuntimeClasses, Key::new("", &class.name), Object::RuntimeClass(class.clone()));
            }
            daemon_set.placement = self.placed(&Id::daemon_set(&daemon_set.key), &daemon_set.placement);
            put(Feed::DaemonSets, daemon_set.key.clone(), Object::DaemonSet(daemon_set.into()));
        }
        let changed = self.specs.iter().map(|(name, spec)| {
            StoredPolicy::unsaved(name, spec.clone(), real.policy(name).map_or(now, |stored| stored.created))
        });
        for mut policy in real.policies().cloned().chain(changed) {
            if self.is_ageless {
                policy.created = now;
            }
            put(Feed::Policies, Key::new("", &policy.name), Object::Policy(policy.into()));
        }
        Stage { rules: Rules::new(settings, Vec::new()).compile(&index, now).rules, index, now }
    }

    /// What the awaited DaemonSets lack, so that these policies do not wait for them.
    pub fn deadlocks(&self, is_meant: &dyn Fn(&Text) -> bool) -> Lacks {
        let stage = self.stage();
        let pools = self.snapshot.pools();
        // A pool that scales from zero has no node to tell of it, and its first one must be gated too.
        let unseen = stage.rules.gates.iter().filter(|gate| !pools.iter().any(|pool| gate.selects(&pool.next)));
        let unseen: Vec<Pool> = unseen
            .filter_map(|gate| Some(Pool::imagined(&gate.name, [&gate.policy.claim.as_ref()?.selector], Vec::new())))
            .collect();
        let decisions: Vec<Decision<'_>> = pools.iter().chain(&unseen).map(|pool| stage.decide(&pool.next)).collect();
        deadlocks(&stage.rules, &decisions, is_meant)
    }

    /// What the workloads lack without which these policies do not open, in a cluster whose nodes are all new.
    pub fn needs(&self, is_meant: &dyn Fn(&Text) -> bool) -> Lacks {
        self.until_none(|trial| start::kept_out(trial, is_meant))
    }

    /// Both, with all that shows only once the first are added.
    pub fn lacks(&self, is_meant: &dyn Fn(&Text) -> bool) -> Lacks {
        self.until_none(|trial| {
            Some(trial.deadlocks(is_meant)).filter(|lacks| !lacks.is_empty()).unwrap_or_else(|| trial.needs(is_meant))
        })
    }

    /// It ends, because what has been added is never found again.
    fn until_none(&self, find: impl Fn(&Self) -> Lacks) -> Lacks {
        let mut all = Lacks::new();
        loop {
            let found = find(&self.clone().tolerating(&all));
            if found.is_empty() {
                return all;
            }
            merge(&mut all, found);
        }
    }

    fn placed(&self, id: &Id, placement: &Placement) -> Placement {
        let mut placement = placement.clone();
        placement
            .tolerations
            .extend(self.tolerated.get(id).into_iter().flat_map(|lack| &lack.taints).map(Toleration::from));
        placement
    }
}

impl Stage {
    /// The decision on a node that joins now.
    pub fn decide(&self, node: &Node) -> Decision<'_> {
        decide_joining(&self.rules, &self.index, node.clone(), self.now)
    }
}

/// The deadlocks on these nodes, and those that are a mistake before any node joins: a DaemonSet that its own
/// policy's taint keeps out.
pub fn deadlocks<'d, 'r: 'd>(
    rules: &'r Rules,
    decisions: impl IntoIterator<Item = &'d Decision<'r>>,
    is_meant: &dyn Fn(&Text) -> bool,
) -> Lacks {
    let direct = rules.gates.iter().enumerate().flat_map(|(at, gate)| {
        gate.requirements
            .iter()
            .flat_map(|requirement| &requirement.blockers)
            .filter(move |blocker| blocker.gate == at)
            .map(move |blocker| (gate, blocker))
    });
    let on_nodes = decisions.into_iter().flat_map(|decision| &decision.verdicts).flat_map(|verdict| {
        verdict.checks.iter().flat_map(|check| check.missing_tolerations()).map(|blocker| (verdict.gate, blocker))
    });
    let mut found = Lacks::new();
    let meant = |(gate, _): &(&Gate, &Blocker)| is_meant(&gate.name);
    for (gate, blocker) in direct.chain(on_nodes).filter(meant) {
        let lack = found.entry(Id::daemon_set(&blocker.daemon_set)).or_default();
        lack.taints.insert(blocker.taint.id());
        lack.policies.insert(gate.name.clone());
    }
    found
}

pub fn merge(all: &mut Lacks, more: Lacks) {
    for (id, Lack { taints, policies, needed_by }) in more {
        let lack = all.entry(id).or_insert_with(|| Lack { needed_by, ..Lack::default() });
        lack.taints.extend(taints);
        lack.policies.extend(policies);
    }
}
