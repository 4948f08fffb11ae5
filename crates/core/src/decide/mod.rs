//! What one node should look like, given the rules, the facts and the time.
//!
//! 1. `scope`: which gates and requirements concern the node, less those that would deadlock.
//! 2. `check` and `freshness`: whether each requirement holds, by reports from this boot.
//! 3. `awaited`, `gate` and `phase`: each gate's next phase.
//! 4. `patch` and `publish`: the taints, record and conditions that follow from all the phases.

mod awaited;
mod check;
mod freshness;
mod gate;
mod history;
mod patch;
mod phase;
mod publish;
mod scope;

use std::time::Duration;

pub use self::{
    check::{Check, Outcome, Wait},
    history::Memory,
    patch::{Patch, TaintChange},
    phase::Cause,
    publish::{ConditionChange, is_published},
    scope::Obstacles,
};
use crate::{
    Text, Time,
    facts::Node,
    index::{Index, Seen, Sighting},
    record::{Entry, Phase, Record},
    rules::{Gate, Rules},
    taint::{Taint, TaintId},
};

/// How long a node counts as new, its labels may lag, and a pod's old Ready status is distrusted.
pub const GRACE: Duration = Duration::from_secs(120);

/// Everything known about one node.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub seen: &'a Seen,
    /// Holds its pods and CSINode.
    pub index: &'a Index,
    /// What the previous decision on this node asked to have remembered.
    pub memory: &'a Memory,
    /// Whether the named policy's `retaint.max` has room for this node.
    pub has_room: &'a dyn Fn(&Text) -> bool,
    /// Taints that must stay as they are, because the API server denies changing them.
    pub pinned: &'a [TaintId],
}

#[derive(Debug)]
pub struct Decision<'r> {
    /// One for each gate that selects, holds or strands the node.
    pub verdicts: Vec<Verdict<'r>>,
    /// The write to the Node, if it differs from what is wanted.
    pub patch: Option<Patch>,
    /// The write to its status.
    pub conditions: Vec<ConditionChange>,
    /// Whether the node is new or has just rebooted, so that a missing taint is an open window.
    pub exposed: bool,
    pub memory: Memory,
    /// When the decision may change although no fact does.
    pub deadline: Option<Time>,
}

/// Where the node stands with one gate.
#[derive(Debug)]
pub struct Verdict<'r> {
    pub gate: &'r Gate,
    pub selected: bool,
    pub matched: bool,
    /// The requirements that apply to the node.
    pub checks: Vec<Check<'r>>,
    /// The record's entry once the decision is written. Under `dryRun`, what it would be.
    pub entry: Option<Entry>,
    pub cause: Cause,
    /// Since when the gate has been closed.
    pub held_since: Option<Time>,
    /// When `releaseDelay` ends, if the node waits for nothing else.
    pub release_at: Option<Time>,
    /// Whether the node carries the taint for this gate. Under `dryRun`, whether it would.
    pub tainted: bool,
    /// The node carries this taint of the gate, and no policy will remove it.
    pub stranded: Option<&'r Taint>,
    pub stalled: bool,
    /// Whether only `retaint.max` spares the node.
    pub limited: bool,
    /// Whether the node's labels may still arrive, so that it is too early to call it stranded.
    unlabelled: bool,
    /// The taint to put on the node, or keep there.
    wants: Option<&'r Taint>,
    /// Whether the gate's taints go unless a gate wants them, whoever set them.
    owns: bool,
}

impl Verdict<'_> {
    pub fn phase(&self) -> Option<Phase> {
        self.entry.as_ref().map(|entry| entry.phase)
    }

    pub fn ready(&self) -> bool {
        self.matched && self.checks.iter().all(|check| matches!(check.outcome, Outcome::Met(_)))
    }

    /// The awaited requirements that do not hold.
    pub fn unmet(&self) -> impl Iterator<Item = (&Text, &Wait)> {
        self.checks.iter().filter(|check| check.deadlock.is_none()).filter_map(|check| match &check.outcome {
            Outcome::Met(_) => None,
            Outcome::Unmet(wait) | Outcome::Unknown(wait) => Some((&check.requirement.label, wait)),
        })
    }

    /// Why a held node is held: the first reason, and every message.
    pub fn waits_for(&self) -> Wait {
        if let Some(fault) = &self.gate.fault {
            return Wait { reason: fault.kind.reason(), message: fault.message.clone() };
        }
        let Some((_, first)) = self.unmet().next() else {
            let until = self.release_at.map(|at| format!(" at {}", at.second())).unwrap_or_default();
            return Wait {
                reason: "ReleaseDelay",
                message: format!("every requirement holds; releaseDelay ends{until}"),
            };
        };
        let messages: Vec<&str> = self.unmet().map(|(_, wait)| wait.message.as_str()).collect();
        Wait { reason: first.reason, message: messages.join("; ") }
    }
}

pub fn decide<'r>(rules: &'r Rules, facts: Facts<'_>, now: Time) -> Decision<'r> {
    let unseen = Sighting::default();
    let sighting = facts.index.boots.sighting(&facts.seen.node.name).unwrap_or(&unseen);
    let history = history::History::of(facts.seen, sighting);
    let mut clock = Clock { now, deadline: None };
    let mut memory = Memory::default();
    let scopes = scope::scopes(rules, facts.seen, &history, &mut clock);
    let mut verdicts: Vec<Verdict<'r>> = (rules.gates.iter().zip(&scopes))
        .map(|(gate, scope)| gate::judge(gate, scope, facts, &history, &mut memory, &mut clock))
        .collect();
    let patch = patch::settle(rules, &mut verdicts, facts, &history, &mut memory, now);
    let conditions = publish::conditions(&verdicts, &facts.seen.node, now);
    verdicts
        .retain(|verdict| verdict.selected || verdict.matched || verdict.entry.is_some() || verdict.stranded.is_some());
    let exposed = history.just_rebooted || facts.seen.arrived.is_some_and(|arrived| now < arrived + GRACE);
    Decision { verdicts, patch, conditions, exposed, memory, deadline: clock.deadline }
}

/// The taints to append to a Node that is being created: those that [`decide`] would add, and no duplicate.
///
/// No pod or CSINode can vouch for a Node that does not exist yet, so the rules alone give the answer. A taint
/// that is only a guess about labels gets a `timeAdded`, which tells it from one that the node's pool has set.
pub fn admit(rules: &Rules, node: Node, now: Time) -> Vec<Taint> {
    let node = Node { created: now, record: Default::default(), ..node };
    let seen = Seen { node, boot_seen: now, boot_changed: false, arrived: Some(now) };
    let facts =
        Facts { seen: &seen, index: &Index::default(), memory: &Memory::default(), has_room: &|_| false, pinned: &[] };
    let Decision { patch, verdicts, .. } = decide(rules, facts, now);
    let mut taints = patch.and_then(|patch| patch.taints).unwrap_or_default();
    taints.retain(|taint| !seen.node.carries(&taint.id()));
    for taint in &mut taints {
        let sure =
            |verdict: &Verdict<'_>| verdict.selected && !verdict.gate.policy.dry_run && verdict.wants == Some(taint);
        taint.time_added = (!verdicts.iter().any(sure)).then_some(now.second());
    }
    taints
}

/// The time, and the earliest moment that a comparison with it will turn out otherwise.
struct Clock {
    now: Time,
    deadline: Option<Time>,
}

impl Clock {
    /// Whether the moment has come. If not, the decision is due again then.
    fn reached(&mut self, moment: Time) -> bool {
        if self.now < moment {
            self.deadline = Some(self.deadline.map_or(moment, |deadline| deadline.min(moment)));
        }
        self.now >= moment
    }
}

/// Whether the record names the taint as the operator's.
fn records(record: Option<&Record>, id: &TaintId) -> bool {
    record.is_some_and(|record| record.gates.iter().any(|entry| entry.taints.contains(id)))
}
