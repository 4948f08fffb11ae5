//! What to write to nodes, and when. It hands out one write for a node at a time, and takes the answers.
//!
//! The queue holds names, never decisions: a node is decided again at the moment of writing.

mod degraded;
mod queue;

use std::collections::VecDeque;

use ahash::{HashMap, HashSet};
use taintgate_base::{Text, Time, taint::TaintId};

pub(super) use self::queue::Priority;
use self::{degraded::Degraded, queue::Queue};
use super::{
    Answer, Change, Model, News, Notice, Write,
    attempt::{Attempts, Part, wanted_parts},
    contest::LastChanges,
};
use crate::{
    decide::{Decision, TaintChange, Verdict},
    facts::{Node, record::Stored},
};

/// What is kept of the writes to one node.
#[derive(Default)]
struct NodeWrites {
    uid: Text,
    /// Absent for a node whose writes have all succeeded.
    attempts: Option<Box<Attempts>>,
    last_changes: LastChanges,
    /// The standing problems that users have been told of.
    reported: Box<[News]>,
}

#[derive(Default)]
pub(super) struct Reconciler {
    nodes: HashMap<Text, NodeWrites>,
    queue: Queue,
    /// Nodes whose writes wait for the tallies.
    deferred: HashSet<Text>,
    pub degraded: Degraded,
}

impl Reconciler {
    pub fn depth(&self) -> usize {
        self.queue.len() + self.deferred.len()
    }

    /// Whether a write to the node is under way, or has failed.
    pub fn is_busy_with(&self, name: &Text) -> bool {
        self.nodes.get(name).is_some_and(|writes| writes.attempts.is_some())
    }

    pub fn pop(&mut self, least: Priority) -> Option<Text> {
        self.queue.pop(least)
    }

    pub fn dequeue(&mut self, name: &Text) {
        self.queue.set(name, None);
    }

    pub fn defer(&mut self, name: Text) {
        self.deferred.insert(name);
    }

    pub fn take_deferred(&mut self) -> HashSet<Text> {
        std::mem::take(&mut self.deferred)
    }

    pub fn forget(&mut self, name: &Text) {
        self.nodes.remove(name);
        self.dequeue(name);
    }

    /// Brings the node's place in the queue in step with its decision, and returns how its writes stand.
    pub fn see(
        &mut self,
        name: &Text,
        decision: &Decision<'_>,
        model: &Model,
        notices: &mut VecDeque<Notice>,
        now: Time,
    ) -> Option<&Attempts> {
        let node = &model.index().node(name)?.node;
        let writes = self.nodes.entry(name.clone()).or_default();
        if writes.uid != node.uid {
            *writes = NodeWrites { uid: node.uid.clone(), ..NodeWrites::default() };
        }
        let mut news = Vec::new();
        if let Some(attempts) = &mut writes.attempts {
            news.extend(attempts.review(node, decision, now).map(|patch| News::Written(patch.into())));
            news.extend(attempts.contests.review(decision.changes(), now));
        }
        writes.attempts.take_if(|attempts| attempts.is_idle());
        if model.is_leading() {
            let problems = standing_problems(node, decision);
            news.extend(problems.iter().filter(|problem| !writes.reported.contains(problem)).cloned());
            writes.reported = problems;
        }
        notices.extend(news.into_iter().map(|news| Notice::about(node, news)));
        self.queue.set(name, priority(decision, writes.attempts.as_deref(), now));
        writes.attempts.as_deref()
    }

    /// The write that carries out as much of the decision as may be tried now.
    pub fn start(&mut self, name: &Text, decision: &Decision<'_>, model: &Model, now: Time) -> Option<Write> {
        let node = &model.index().node(name)?.node;
        let attempts = self.nodes.get_mut(name)?.attempts.get_or_insert_default();
        let (mut partial, mut pinned) = (None, Vec::new());
        if decision.patch.is_some() && attempts.is_hampered(decision.changes(), now) {
            // A removal may have to wait for a denied addition. Then it is the next taint's turn.
            for pins in single_tries(decision.changes(), attempts, now) {
                let tried = model.decide(model.rules(), name, &pins, now)?;
                pinned = pins;
                if !partial.insert(tried).changes().is_empty() {
                    break;
                }
            }
        }
        let Decision { verdicts, patch, conditions, .. } = partial.as_ref().unwrap_or(decision);
        let conditions = (!conditions.is_empty()).then(|| Change::Conditions(conditions.clone()));
        let is_bare = attempts.is_cramped() && patch.as_ref().is_some_and(|patch| !patch.changes.is_empty());
        let patch = patch.clone().map(|patch| if is_bare { patch.without_record(node, model.rules()) } else { patch });
        let change = (patch.map(Change::Node).into_iter().chain(conditions))
            .find(|change| !change.parts().iter().any(|part| attempts.blocks(part, now)))?;
        let takes_a_place = |verdict: &&Verdict<'_>| {
            verdict.takes_a_place(verdict.state.phase())
                && verdict.entry.iter().flat_map(|entry| &entry.taints).all(|id| !pinned.contains(id))
        };
        let write = Write::to(node, change);
        let places = verdicts.iter().filter(|_| matches!(write.change, Change::Node(_))).filter(takes_a_place);
        attempts.start(&write, places.map(|verdict| verdict.gate.name.clone()));
        Some(write)
    }

    /// Takes a write's answer, and returns the node that came with it.
    pub fn finish(
        &mut self,
        write: Write,
        answer: Answer,
        notices: &mut VecDeque<Notice>,
        now: Time,
    ) -> Option<Box<Node>> {
        let answer = match answer {
            // Repeating it would spin.
            Answer::Written(node) if node.version == write.version => {
                Answer::Denied("the write changed nothing; an admission webhook may be undoing it".to_owned())
            }
            answer => answer,
        };
        let mut news = Vec::new();
        if let Some(NodeWrites { attempts: Some(attempts), last_changes, .. }) =
            self.nodes.get_mut(&write.node).filter(|writes| writes.uid == write.uid)
        {
            if let (Change::Node(patch), Answer::Written(_)) = (&write.change, &answer) {
                attempts.contests.written(patch, last_changes, &write.node, now);
            }
            news.extend(attempts.finish(&write, &answer, now).map(News::Denied));
        }
        if let (Change::Node(patch), Answer::Written(_)) = (write.change, &answer) {
            news.push(News::Written(patch.into()));
        }
        notices.extend(news.into_iter().map(|news| Notice { node: write.node.clone(), uid: write.uid.clone(), news }));
        match answer {
            Answer::Written(node) | Answer::Conflict(Some(node)) => Some(node),
            Answer::Conflict(None) | Answer::Denied(_) | Answer::NoRoom(_) | Answer::Refused | Answer::Unknown => None,
        }
    }
}

/// Whether the node should be in the queue, and where.
fn priority(decision: &Decision<'_>, attempts: Option<&Attempts>, now: Time) -> Option<Priority> {
    if attempts.is_some_and(|attempts| !attempts.may_start(now)) {
        return None;
    }
    let open = |part: &Part| attempts.is_none_or(|attempts| !attempts.blocks(part, now));
    let changes = || decision.changes().iter().filter(|change| open(&Part::Taint(change.taint.id())));
    if changes().any(|change| change.added) {
        Some(if decision.exposed { Priority::Window } else { Priority::Taints })
    } else if changes().next().is_some() {
        let stays_held = decision.verdicts.iter().any(Verdict::holds_node);
        Some(if stays_held { Priority::PartialRelease } else { Priority::Release })
    } else {
        // Behind a denied taint, the rest of the record may still need writing.
        let records =
            decision.patch.as_ref().is_some_and(|patch| !patch.annotations.is_empty()) && open(&Part::Annotations);
        (records || wanted_parts(decision).iter().any(open)).then_some(Priority::Bookkeeping)
    }
}

/// The ways to make one of the changes alone, best first, each as the taints to leave as they are. The last leaves
/// them all.
fn single_tries(changes: &[TaintChange], attempts: &Attempts, now: Time) -> Vec<Vec<TaintId>> {
    let mut ids: Vec<TaintId> = changes.iter().map(|change| change.taint.id()).collect();
    ids.sort_by_key(|id| attempts.denials.iter().any(|denial| denial.part == Part::Taint(id.clone())));
    let open = ids.iter().filter(|id| !attempts.blocks(&Part::Taint((*id).clone()), now));
    open.map(|tried| ids.iter().filter(|id| *id != tried).cloned().collect()).chain([ids.clone()]).collect()
}

fn standing_problems(node: &Node, decision: &Decision<'_>) -> Box<[News]> {
    let stranded = decision.verdicts.iter().flat_map(|verdict| {
        verdict.strays.iter().map(|taint| News::Stranded { policy: verdict.gate.name.clone(), taint: taint.clone() })
    });
    let corrupt = if let Stored::Corrupt(why) = &node.record { Some(News::CorruptRecord(why.clone())) } else { None };
    let is_stalled =
        |verdict: &&Verdict<'_>| verdict.is_live() && verdict.state.hold_times().is_some_and(|times| times.stalled);
    // One Event says it for the node, however many of its gates are stalled.
    let stalled = decision.verdicts.iter().find(is_stalled).map(|verdict| News::Stalled(verdict.gate.name.clone()));
    stranded.chain(corrupt).chain(stalled).collect()
}
