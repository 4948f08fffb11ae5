//! What one node should look like, given the rules, the facts and the time.
//!
//! 1. `scope`, `obstacles`, `namespace_selector` and `deadlock`: which requirements are awaited on the node.
//! 2. `gate` checks them and gathers the facts, `onset` among them, and `transition` gives each gate's next [`State`].
//!    `window` notes when its requirements were first met, for [`early`].
//! 3. `taints`, `patch`, `stamps`, `jobs` and `publish`: the taints, annotations and conditions that follow from all the states.
//!
//! The work is linear in the number of gates: a step that relates taints to gates looks them up by key.

mod admission;
mod bypass;
mod cause;
mod deadlock;
pub mod early;
mod gate;
mod history;
mod jobs;
mod namespace_selector;
mod obstacles;
mod onset;
mod ownership;
mod patch;
mod publish;
mod readiness;
pub mod replace;
mod scope;
mod stamps;
mod state;
mod stray;
mod taints;
mod transition;
mod verdict;
mod window;

use std::collections::BTreeMap;

use taintgate_base::{
    Text, Time,
    taint::{Taint, TaintId, awaits_labels, is_startup},
};

pub(crate) use self::admission::readmit;
pub use self::{
    admission::{admit, decide_joining, startup_taints},
    bypass::Bypass,
    cause::{Cause, WaitsFor},
    history::Memory,
    jobs::{JobOrder, NodeJob, TEMPLATE_VERSION, job_order},
    obstacles::Obstacles,
    onset::is_young,
    ownership::own_taints,
    patch::{Annotation, Patch, TaintChange},
    publish::{ConditionChange, is_published},
    scope::may_await,
    state::{Hold, HoldTimes, Opening, Past, State},
    stray::{Owner, Stranding},
    verdict::{Check, Verdict},
};
use self::{
    bypass::Bypasses,
    history::{History, Notes},
    onset::Onsets,
    ownership::Carried,
    taints::Fates,
};
use crate::{
    facts::{
        Node,
        clock::{Clock, GRACE},
        index::{Index, Seen, Sighting},
        jobs::Run,
    },
    rules::{Gate, Rules},
};

/// Everything known about one node.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub seen: &'a Seen,
    /// Holds its pods and CSINode.
    pub index: &'a Index,
    /// What the previous decision on this node asked to have remembered.
    pub memory: &'a Memory,
    /// Whether the gate's `retaint.max` has room for this node. It is asked only where that makes a difference.
    pub has_room: &'a dyn Fn(&Gate) -> bool,
    /// Taints that must stay as they are, because the API server denies changing them.
    pub pinned: &'a [TaintId],
}

#[derive(Debug)]
pub struct Decision<'r> {
    /// One for each gate that selects, holds or strands the node, by name.
    pub verdicts: Vec<Verdict<'r>>,
    /// The write to the Node, if it differs from what is wanted.
    pub patch: Option<Patch>,
    /// The write to its status.
    pub conditions: Vec<ConditionChange>,
    /// Whether the node is new or has just changed, so that a missing taint is an open window.
    pub exposed: bool,
    pub memory: Memory,
    /// When the decision may change although no fact does.
    pub deadline: Option<Time>,
}

impl<'r> Decision<'r> {
    pub fn verdict(&self, policy: &Text) -> Option<&Verdict<'r>> {
        self.verdicts.binary_search_by(|verdict| verdict.gate.name.cmp(policy)).ok().map(|at| &self.verdicts[at])
    }

    /// The changes to taints that the node needs.
    pub fn changes(&self) -> &[TaintChange] {
        self.patch.as_ref().map_or(&[], |patch| &patch.changes)
    }
}

/// What every step of one decision reads. Whatever is the same for all gates is worked out once, here.
struct Context<'a, 'r> {
    rules: &'r Rules,
    facts: Facts<'a>,
    node: &'a Node,
    history: &'a History<'a>,
    carried: Carried<'a>,
    bypasses: Bypasses<'a>,
    /// How the node's Jobs stand, by their PodTemplates.
    runs: BTreeMap<Text, Run>,
    is_unreachable: bool,
    startup_taints: Vec<&'a Taint>,
    /// Whether the node's labels may still arrive.
    is_unlabelled: bool,
    now: Time,
}

impl<'a, 'r> Context<'a, 'r> {
    fn of(rules: &'r Rules, facts: Facts<'a>, node: &'a Node, history: &'a History<'a>, clock: &mut Clock) -> Self {
        Self {
            rules,
            facts,
            node,
            carried: Carried::by(node, history.record),
            bypasses: Bypasses::on(node, &facts.index.overrides),
            runs: jobs::runs(rules, node, facts.index),
            is_unreachable: node.is_unreachable(),
            startup_taints: node.taints.iter().filter(|taint| is_startup(&taint.key)).collect(),
            is_unlabelled: node.taints.iter().any(|taint| awaits_labels(&taint.key)) && history.is_new(node, clock),
            history,
            now: clock.now,
        }
    }
}

pub fn decide<'r>(rules: &'r Rules, facts: Facts<'_>, now: Time) -> Decision<'r> {
    let (node, unseen) = (&facts.seen.node, Sighting::default());
    let history = History::of(rules, facts.seen, facts.index.boots.sighting(&node.name).unwrap_or(&unseen));
    let mut notes = Notes::after(facts.memory, &history, now);
    let context = &Context::of(rules, facts, node, &history, &mut notes.clock);
    let scopes = scope::scopes(context, &mut notes);
    let onsets = Onsets::of(context, &mut notes);
    let mut verdicts: Vec<Verdict<'r>> =
        scopes.iter().enumerate().map(|(id, scope)| gate::judge(id, scope, &onsets, context, &mut notes)).collect();
    let fates = Fates::of(&verdicts, context, &mut notes.clock);
    notes.memory.unrecorded = fates.unrecorded(context);
    let patch = patch::write(&verdicts, &scopes, &fates, std::mem::take(&mut notes.windows), context);
    verdicts.iter_mut().for_each(|verdict| verdict.settle(&fates, context));
    stray::mark(&mut verdicts, &fates, context);
    // In Nidhogg's place none is published, and another operator may be keeping its own.
    let publishes = rules.settings.nidhogg.is_none();
    let conditions = if publishes { publish::conditions(&verdicts, node, now) } else { Vec::new() };
    verdicts.retain(Verdict::concerns_node);
    let exposed = notes.onsets.iter().any(onset::Pending::is_exposed)
        || context.history.just_rebooted
        || facts.seen.arrived.is_some_and(|arrived| now < arrived + GRACE);
    Decision { verdicts, patch, conditions, exposed, deadline: notes.clock.deadline, memory: notes.into_memory() }
}
