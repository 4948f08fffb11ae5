//! What is still written when a watch keeps failing, so that the rules are unknown: the bypass label and the overrides
//! open their gates.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ahash::{HashMap, HashSet};
use taintgate_api::{NodeTaintPolicySpec, keys, policy::TaintSpec};
use taintgate_base::{
    Text, Time,
    taint::{TaintId, is_prefixed},
};

use crate::{
    engine::{Change, Model, Write},
    facts::{Node, StoredPolicy, index::Feed, overrides::is_labelled},
    rules::{Fault, Gate, Rules, policy::Policy},
};

/// The least time between two writes to a node.
const SPACING: Duration = Duration::from_secs(5);
/// The least time between two passes over the nodes.
const PASS_SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(in crate::engine) struct Degraded {
    pass: Option<Pass>,
    /// When each bypassed node was last decided.
    tried: HashMap<Text, Time>,
}

/// One pass over the nodes, which hands out their writes one by one.
struct Pass {
    began: Time,
    policies: BTreeMap<Text, Policy>,
    left: BTreeSet<Text>,
}

impl Degraded {
    /// Has a new pass begin at once.
    pub fn forget_rules(&mut self) {
        self.pass = None;
    }

    /// Adds a node that has changed to the pass.
    pub fn look_at(&mut self, name: &Text) {
        if let Some(pass) = &mut self.pass {
            pass.left.insert(name.clone());
        }
    }

    /// The write that opens the gates of a bypassed node, with every policy taken to be frozen.
    pub fn next_write(&mut self, model: &Model, now: Time) -> Option<Write> {
        if !model.is_degraded(now) || !model.index().is_current(&Feed::Nodes) {
            self.pass = None;
            return None;
        }
        let is_bypassed = |node: &&Node| {
            !node.taints.is_empty()
                && (is_labelled(node) || model.overrides().active(now).any(|each| each.reaches(node)))
        };
        self.pass.take_if(|pass| pass.left.is_empty() && !(pass.began..pass.began + PASS_SPACING).contains(&now));
        let pass = self.pass.get_or_insert_with(|| {
            self.tried.retain(|_, at| now < *at + SPACING);
            let bypassed = model.index().nodes().map(|seen| &seen.node).filter(is_bypassed);
            Pass {
                began: now,
                policies: known_policies(model, now),
                left: bypassed.map(|node| node.name.clone()).collect(),
            }
        });
        loop {
            let name = pass.left.pop_first()?;
            let Some(node) = model.index().node(&name).map(|seen| &seen.node).filter(is_bypassed) else { continue };
            if self.tried.get(&name).is_some_and(|at| now < *at + SPACING) {
                continue;
            }
            self.tried.insert(name.clone(), now);
            let patch = model.decide(&frozen(&pass.policies, node, model, now), &name, &[], now)?.patch;
            if let Some(patch) = patch.filter(|patch| !patch.changes.is_empty()) {
                return Some(Write::to(node, Change::Node(patch)));
            }
        }
    }
}

/// Without its DaemonSet, an annotation's policy is known only by its mirror.
fn known_policies(model: &Model, now: Time) -> BTreeMap<Text, Policy> {
    let read =
        |stored: &StoredPolicy| Some((stored.name.clone(), Policy::read(&stored.name, stored.spec.as_ref().ok()?).0));
    let compiled = model.rules().compile(model.index(), now).rules.gates;
    model.index().policies().filter_map(read).chain(compiled.into_iter().map(|gate| (gate.name, gate.policy))).collect()
}

/// The known policies, and those that only the node's record or its taints tell of, all frozen.
fn frozen(known: &BTreeMap<Text, Policy>, node: &Node, model: &Model, now: Time) -> Rules {
    let mut all = known.clone();
    for entry in node.record.valid().into_iter().flat_map(|record| &record.gates) {
        all.entry(entry.policy.clone()).or_default();
    }
    if model.index().failing().any(|(feed, _)| *feed == Feed::Policies) {
        let claimed = known.values().flat_map(|policy| &policy.claim).flat_map(|claim| claim.taints());
        let claimed: HashSet<TaintId> = claimed.map(|taint| taint.id()).collect();
        for taint in node.taints.iter().filter(|taint| is_prefixed(&taint.key) && !claimed.contains(&taint.id())) {
            let name = &taint.key[keys::PREFIX.len()..];
            let taint = TaintSpec { effect: taint.effect, ..TaintSpec::default() };
            all.insert(name.into(), Policy::read(name, &NodeTaintPolicySpec { taint, ..Default::default() }).0);
        }
    }
    let gate = |(name, policy)| Gate {
        name,
        created: None,
        seen: now,
        policy,
        requirements: Vec::new(),
        scoped: false,
        annotated: false,
        missing: Vec::new(),
        fault: Some(Fault::RulesUnknown),
    };
    Rules::new(model.rules().settings.clone(), all.into_iter().map(gate).collect())
}
