//! Running counts for each policy, so that neither a status nor `retaint.max` needs a pass over the nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::LazyLock,
};

use ahash::{HashMap, HashSet};
use internment::ArcIntern;
use taintgate_api::status::NodeCounts;
use taintgate_base::{
    Key, Text, Time,
    taint::{Taint, TaintId},
};

use super::{HoldReason, Model};
use crate::{
    decide::{Decision, Verdict},
    engine::attempt::{Attempts, Part},
    facts::{Node, record::Entry},
};

const WAITING_SHOWN: usize = 20;

/// A list that is stored once for all who have it. An empty one is not stored.
type Interned<T> = Option<ArcIntern<Box<[T]>>>;

/// What one node adds to the tallies, in the order of the policies. Most nodes stand as many others do, so each list is
/// stored once. The times differ more often than the rest, so they are a list of their own.
#[derive(Default)]
pub(super) struct Contributions {
    counts: Interned<Contribution>,
    /// The policies that hold the node with their taint, and the second in which each hold began.
    holds: Interned<(Text, Time)>,
}

/// What one node adds to one policy's tally.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Contribution {
    policy: Text,
    matched: bool,
    ready: bool,
    tainted: bool,
    stranded: bool,
    bypassed: bool,
    overridden: bool,
    stalled: bool,
    limited: bool,
    uses_budget: bool,
    wants_budget: bool,
    /// The API server's message, if it denies a write that the policy needs.
    denial: Option<Text>,
    pub marks: Box<[Mark]>,
}

/// A finer count that the node is part of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::engine) enum Mark {
    /// The DaemonSet requirement with this label applies.
    DaemonSet {
        label: Text,
        is_met: bool,
    },
    Awaits(HoldReason),
    /// The DaemonSet is not awaited, because it does not tolerate the taint.
    Deadlock(Key, TaintId),
    /// Another controller keeps undoing a write.
    Contested,
}

impl Contributions {
    fn counts(&self) -> &[Contribution] {
        self.counts.as_ref().map_or(&[], |counts| counts)
    }

    pub fn holds(&self) -> &[(Text, Time)] {
        self.holds.as_ref().map_or(&[], |holds| holds)
    }

    pub fn to(&self, policy: &Text) -> Option<&Contribution> {
        self.counts().binary_search_by(|each| each.policy.cmp(policy)).ok().map(|at| &self.counts()[at])
    }

    pub fn uses_budget(&self, policy: &Text) -> bool {
        self.to(policy).is_some_and(|contribution| contribution.uses_budget)
    }

    /// Those of a later decision.
    pub fn updated(&self, decision: &Decision<'_>, node: &Node, attempts: Option<&Attempts>) -> Self {
        fn intern<T: Eq + Hash + Send + Sync>(old: &Interned<T>, new: Box<[T]>) -> Interned<T> {
            old.clone().filter(|old| **old == new).or_else(|| (!new.is_empty()).then(|| ArcIntern::new(new)))
        }
        let counts = decision.verdicts.iter().map(|verdict| Contribution::of(verdict, node, attempts));
        let tainted = decision.verdicts.iter().filter(|verdict| verdict.tainted);
        let holds = tainted.filter_map(|verdict| Some((verdict.gate.name.clone(), verdict.held_since()?.second())));
        Self { counts: intern(&self.counts, counts.collect()), holds: intern(&self.holds, holds.collect()) }
    }
}

impl Contribution {
    fn of(verdict: &Verdict<'_>, node: &Node, attempts: Option<&Attempts>) -> Self {
        let gate = verdict.gate;
        let recorded = node.record.valid().and_then(|record| record.entry(&gate.name));
        let wants_budget = verdict.takes_a_place(verdict.state.phase());
        let uses_budget = match gate.policy.dry_run {
            true => wants_budget,
            false => {
                verdict.takes_a_place(recorded.map(|entry| entry.phase))
                    || attempts.is_some_and(|attempts| attempts.reserves(&gate.name))
            }
        };
        let daemon_sets = (verdict.checks.iter().filter(|check| check.requirement.need.daemon_set().is_some()))
            .map(|check| Mark::DaemonSet { label: check.requirement.label.clone(), is_met: check.outcome.is_met() });
        let deadlocks = (verdict.checks.iter().flat_map(|check| check.missing_tolerations()))
            .map(|blocker| Mark::Deadlock(blocker.daemon_set.clone(), blocker.taint.id()));
        let live = attempts.filter(|_| verdict.is_live());
        let denial = live.and_then(|live| live.denials.iter().find(|denial| concerns(&denial.part, verdict, recorded)));
        let is_contested = |taint: &Taint| live.is_some_and(|attempts| attempts.contests.is_losing(&taint.id()));
        let contested = gate.taints().any(is_contested).then_some(Mark::Contested);
        Self {
            policy: gate.name.clone(),
            matched: verdict.matched(),
            ready: verdict.ready(),
            tainted: verdict.tainted,
            stranded: !verdict.strays.is_empty(),
            bypassed: verdict.bypass.spares,
            overridden: verdict.bypass.is_override(),
            stalled: verdict.state.hold_times().is_some_and(|times| times.stalled),
            limited: verdict.state.is_capped(),
            uses_budget,
            wants_budget: wants_budget && !uses_budget && denial.is_none(),
            denial: denial.map(|denial| denial.message.clone()),
            marks: daemon_sets
                .chain(HoldReason::of(verdict).map(Mark::Awaits))
                .chain(deadlocks)
                .chain(contested)
                .collect(),
        }
    }
}

/// Whether a denied part keeps this gate from being enforced.
fn concerns(part: &Part, verdict: &Verdict<'_>, recorded: Option<&Entry>) -> bool {
    match part {
        Part::Taint(id) => verdict.gate.has(id) || recorded.is_some_and(|entry| entry.taints.contains(id)),
        Part::Annotations => recorded != verdict.entry.as_ref(),
        Part::Conditions => verdict.gate.policy.published_condition.is_some(),
    }
}

#[derive(Default)]
pub(in crate::engine) struct Tallies {
    by_policy: HashMap<Text, Tally>,
    /// The policies whose stored status may be behind.
    pub changed: HashSet<Text>,
}

impl Tallies {
    pub fn find(&self, policy: &Text) -> Option<&Tally> {
        self.by_policy.get(policy)
    }

    pub fn of(&self, policy: &Text) -> &Tally {
        static EMPTY: LazyLock<Tally> = LazyLock::new(Tally::default);
        self.find(policy).unwrap_or(&EMPTY)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Tally)> {
        self.by_policy.iter()
    }

    /// Replaces one node's contributions.
    pub(super) fn recount(&mut self, node: &Text, before: &Contributions, after: &Contributions) {
        for ((policy, since), add) in difference(before.holds(), after.holds(), |(policy, _)| policy) {
            self.edit(policy, |tally| tally.count_hold(node, *since, add));
        }
        for (contribution, add) in difference(before.counts(), after.counts(), |each| &each.policy) {
            self.edit(&contribution.policy, |tally| tally.count(node, contribution, add));
        }
        // What a node waits for can change with no change to its contribution.
        for (policy, since) in after.holds() {
            if !self.changed.contains(policy) && self.of(policy).shows(*since, node) {
                self.changed.insert(policy.clone());
            }
        }
    }

    fn edit(&mut self, policy: &Text, change: impl FnOnce(&mut Tally)) {
        let tally = self.by_policy.entry(policy.clone()).or_default();
        change(tally);
        if tally.contributions == 0 && tally.waiting.is_empty() {
            self.by_policy.remove(policy);
        }
        self.changed.insert(policy.clone());
    }
}

/// Of two lists that are sorted by policy, the items that only one has, each with whether that is the later list.
/// A policy's old item comes before its new one.
fn difference<'a, T: PartialEq>(
    before: &'a [T],
    after: &'a [T],
    policy: fn(&T) -> &Text,
) -> impl Iterator<Item = (&'a T, bool)> {
    let (mut before, mut after) = if std::ptr::eq(before, after) { (&[][..], &[][..]) } else { (before, after) };
    std::iter::from_fn(move || {
        let same = before.iter().zip(after).take_while(|(old, new)| old == new).count();
        (before, after) = (&before[same..], &after[same..]);
        match before.first().filter(|old| after.first().is_none_or(|new| policy(old) <= policy(new))) {
            Some(_) => Some((before.split_off_first()?, false)),
            None => Some((after.split_off_first()?, true)),
        }
    })
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Tally {
    contributions: u32,
    pub nodes: NodeCounts,
    /// Nodes that an override covers, failing or not.
    pub overridden: u32,
    pub stalled: u32,
    /// Nodes that count against `retaint.max`, those with a write under way included.
    pub budget_used: u32,
    /// Nodes that are queued to join them.
    pub budget_wanted: u32,
    pub limited: BTreeSet<Text>,
    /// Nodes whose writes are denied, each with the message.
    pub denied: BTreeSet<(Text, Text)>,
    /// The held nodes, by the second in which their holds began.
    waiting: BTreeMap<Time, BTreeSet<Text>>,
    pub marks: BTreeMap<Mark, u32>,
}

impl Tally {
    /// The held nodes that the status lists.
    pub fn shown(&self) -> impl Iterator<Item = (Time, &Text)> {
        self.waiting.iter().flat_map(|(since, nodes)| nodes.iter().map(|node| (*since, node))).take(WAITING_SHOWN)
    }

    fn shows(&self, since: Time, node: &Text) -> bool {
        self.shown().take_while(|(at, _)| *at <= since).any(|(_, name)| name == node)
    }

    /// Adds a node's contribution, or takes it back.
    fn count(&mut self, node: &Text, contribution: &Contribution, add: bool) {
        let bump = |count: &mut u32| *count = if add { *count + 1 } else { *count - 1 };
        let counters = [
            (&mut self.contributions, true),
            (&mut self.nodes.matched, contribution.matched),
            (&mut self.nodes.ready, contribution.ready),
            (&mut self.nodes.tainted, contribution.tainted),
            (&mut self.nodes.stranded, contribution.stranded),
            (&mut self.nodes.bypassed, contribution.bypassed),
            (&mut self.overridden, contribution.overridden),
            (&mut self.stalled, contribution.stalled),
            (&mut self.budget_used, contribution.uses_budget),
            (&mut self.budget_wanted, contribution.wants_budget),
        ];
        counters.into_iter().filter(|(_, counts)| *counts).for_each(|(counter, _)| bump(counter));
        for mark in &contribution.marks {
            let count = self.marks.entry(mark.clone()).or_default();
            bump(count);
            if *count == 0 {
                self.marks.remove(mark);
            }
        }
        if contribution.limited {
            toggle(&mut self.limited, node.clone(), add);
        }
        if let Some(message) = &contribution.denial {
            toggle(&mut self.denied, (node.clone(), message.clone()), add);
        }
    }

    fn count_hold(&mut self, node: &Text, since: Time, add: bool) {
        let nodes = self.waiting.entry(since).or_default();
        toggle(nodes, node.clone(), add);
        if nodes.is_empty() {
            self.waiting.remove(&since);
        }
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, member: T, add: bool) {
    if add {
        set.insert(member)
    } else {
        set.remove(&member)
    };
}

impl Model {
    pub fn node_counts(&self, policy: &Text) -> NodeCounts {
        self.tallies.of(policy).nodes
    }
}
