//! What the engine still does when a watch keeps failing, so that it cannot know its rules: it honours the bypass label
//! and the overrides.

use std::{collections::BTreeMap, time::Duration};

use taintgate_api::{NodeTaintPolicySpec, keys, policy::TaintSpec};

use super::{Change, Engine, Write};
use crate::{
    Text, Time,
    facts::{Node, StoredPolicy},
    index::Feed,
    overrides::is_labelled,
    policy::Policy,
    rules::{Fault, FaultKind, Gate, Rules},
    taint::{TaintId, is_prefixed},
};

/// How long a watch must have failed before it counts as lost. The API server's own restarts are mostly shorter.
const PATIENCE: Duration = Duration::from_secs(3);
/// The least time between two writes to a node while the rules are unknown.
const SPACING: Duration = Duration::from_secs(5);
/// The least time between two looks at the statuses while a watch is lost.
const LOOK_SPACING: Duration = Duration::from_secs(1);

impl Engine {
    /// Whether every watch of the gate's requirements is current, so that its count of ready nodes is true.
    pub fn sees(&self, gate: &Gate) -> bool {
        gate.requirements.iter().filter_map(|it| it.need.feed()).all(|feed| self.index.is_current(&feed))
    }

    /// The watches that keep failing, and that the gate depends on. Before the sync it depends on all.
    pub(super) fn lost(&self, gate: Option<&Gate>, now: Time) -> Vec<&Feed> {
        let is_own =
            |feed: &Feed| gate.iter().flat_map(|it| &it.requirements).any(|it| it.need.feed().as_ref() == Some(feed));
        let lost = self.index.failing().filter(|(_, since)| *since + PATIENCE <= now).map(|(feed, _)| feed);
        lost.filter(|feed| !self.index.synced || feed.shapes_rules() || **feed == Feed::Nodes || is_own(feed)).collect()
    }

    /// Whether a watch that the whole engine depends on is lost.
    pub(super) fn is_blind(&self, now: Time) -> bool {
        self.leading && !self.lost(None, now).is_empty()
    }

    /// Whether to look at the statuses now. Those of a lost watch stay due until it is back, and building them for
    /// each event of its list would take far longer than the list.
    pub(super) fn takes_a_look(&mut self, now: Time) -> bool {
        if self.index.failing().any(|(_, since)| since + PATIENCE <= now) {
            if (self.looked_blind..self.looked_blind + LOOK_SPACING).contains(&now) {
                return false;
            }
            self.looked_blind = now;
        }
        true
    }

    /// The write that opens the gates of a bypassed node, with every policy taken to be frozen.
    pub(super) fn next_bypass(&mut self, now: Time) -> Option<Write> {
        self.bypassed.retain(|_, at| now < *at + SPACING);
        if !self.is_blind(now) || !self.index.is_current(&Feed::Nodes) {
            return None;
        }
        let is_bypassed = |node: &Node| is_labelled(node) || self.overrides().active(now).any(|it| it.reaches(node));
        let is_due =
            |node: &Node| !node.taints.is_empty() && !self.bypassed.contains_key(&node.name) && is_bypassed(node);
        let due: Vec<Text> =
            self.index.nodes().filter(|seen| is_due(&seen.node)).map(|it| it.node.name.clone()).collect();
        let mut known = None;
        due.into_iter().find_map(|name| {
            self.bypassed.insert(name.clone(), now);
            let seen = self.index.node(&name)?;
            let rules = self.frozen(known.get_or_insert_with(|| self.known_policies(now)), &seen.node, now);
            let patch = self.decide(&rules, seen, &[], now).patch.filter(|patch| !patch.changes.is_empty())?;
            let Node { uid, version, .. } = &seen.node;
            Some(Write { node: name, uid: uid.clone(), version: version.clone(), change: Change::Node(patch) })
        })
    }

    /// Without its DaemonSet, an annotation's policy is known only by its mirror.
    fn known_policies(&self, now: Time) -> BTreeMap<Text, Policy> {
        let read = |it: &StoredPolicy| Some((it.name.clone(), Policy::read(&it.name, it.spec.as_ref().ok()?).0));
        let compiled =
            self.rules.compile(&self.index, now).rules.gates.into_iter().map(|gate| (gate.name, gate.policy));
        self.index.policies().filter_map(read).chain(compiled).collect()
    }

    /// The known policies, and those that only the node's record or its taints tell of, all frozen.
    fn frozen(&self, known: &BTreeMap<Text, Policy>, node: &Node, now: Time) -> Rules {
        let recorded = node.record.valid().into_iter().flat_map(|record| &record.gates);
        let mut all: BTreeMap<Text, Policy> =
            recorded.map(|it| (it.policy.clone(), Policy::default())).chain(known.clone()).collect();
        if self.index.failing().any(|(feed, _)| *feed == Feed::Policies) {
            let is_known = |id: &TaintId| known.values().any(|it| it.claim.as_ref().is_some_and(|it| it.owns(id)));
            for taint in node.taints.iter().filter(|taint| is_prefixed(&taint.key) && !is_known(&taint.id())) {
                let name = &taint.key[keys::PREFIX.len()..];
                let taint = TaintSpec { effect: taint.effect, ..TaintSpec::default() };
                all.insert(name.into(), Policy::read(name, &NodeTaintPolicySpec { taint, ..Default::default() }).0);
            }
        }
        let fault = Fault { kind: FaultKind::Invalid, message: "the operator cannot read its rules".to_owned() };
        let gate = |(name, policy)| Gate {
            name,
            created: None,
            seen: now,
            policy,
            requirements: Vec::new(),
            scoped: false,
            fault: Some(fault.clone()),
        };
        Rules { settings: self.rules.settings.clone(), gates: all.into_iter().map(gate).collect() }
    }
}
