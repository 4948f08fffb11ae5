//! What one node should look like, given the rules, the facts and the time.
//!
//! 1. `scope`, `obstacles`, `outsider` and `deadlock`: which requirements are awaited on the node.
//! 2. [`crate::need`] and `freshness`: whether each requirement holds, by reports from this boot.
//! 3. `gate` and `awaited` gather the facts, and `transition` gives each gate's next [`State`].
//! 4. `patch`, `stamps` and `publish`: the taints, annotations and conditions that follow from all the states.
//!    `window` notes when each gate's requirements first held, for [`crate::early`].

mod awaited;
mod check;
mod deadlock;
mod freshness;
mod gate;
mod history;
mod obstacles;
mod outsider;
mod ownership;
mod patch;
mod publish;
mod scope;
mod stamps;
mod state;
mod stray;
mod transition;
mod verdict;
mod window;

use std::{sync::Arc, time::Duration};

pub(crate) use self::freshness::{Age, Freshness};
pub use self::{
    check::{Check, Outcome, Wait},
    history::Memory,
    obstacles::Obstacles,
    ownership::own_taints,
    patch::{Patch, TaintChange},
    publish::{ConditionChange, is_published},
    scope::may_await,
    state::{Cause, Hold, Opening, Past, State, Waiting},
    stray::Stranding,
    verdict::Verdict,
};
use self::{
    gate::Ruling,
    ownership::{is_claimed, records},
    patch::Fates,
};
use crate::{
    Text, Time,
    facts::Node,
    index::{Index, Seen, Sighting},
    overrides::Overrides,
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

pub fn decide<'r>(rules: &'r Rules, facts: Facts<'_>, now: Time) -> Decision<'r> {
    let unseen = Sighting::default();
    let sighting = facts.index.boots.sighting(&facts.seen.node.name).unwrap_or(&unseen);
    let history = history::History::of(facts.seen, sighting);
    let mut clock = Clock::at(now);
    let mut memory = Memory::default();
    let scopes = scope::scopes(rules, facts, &history, &mut memory, &mut clock);
    let rulings: Vec<Ruling<'r>> = (rules.gates.iter().zip(&scopes))
        .map(|(gate, scope)| gate::judge(gate, scope, facts, &history, &mut memory, &mut clock))
        .collect();
    let fates = Fates::of(rules, &rulings, facts, &history);
    let windows = window::follow(&rulings, facts.seen, &history, facts.memory, &mut memory, now);
    let patch = patch::write(rules, &rulings, (&fates, windows), facts, &history, &mut memory, now);
    let selecting: Vec<&Gate> = rulings.iter().filter(|ruling| ruling.selected).map(|ruling| ruling.gate).collect();
    let verdict = |ruling| {
        let window = window::closed(&ruling, &history, &memory);
        Verdict::of(ruling, &selecting, &fates, &facts.seen.node, history.just_rebooted, window)
    };
    let mut verdicts: Vec<Verdict<'r>> = rulings.into_iter().map(verdict).collect();
    let conditions = publish::conditions(&verdicts, &facts.seen.node, now);
    verdicts
        .retain(|verdict| verdict.selected || verdict.matched || verdict.entry.is_some() || verdict.stranded.is_some());
    memory.heeds_heartbeats = clock.heeds_heartbeats;
    let exposed = history.just_rebooted || facts.seen.arrived.is_some_and(|arrived| now < arrived + GRACE);
    Decision { verdicts, patch, conditions, exposed, memory, deadline: clock.deadline }
}

/// The taints to append to a Node that is being created: those that [`decide`] would add, and no duplicate.
///
/// No pod or CSINode can vouch for a Node that does not exist yet, so the rules alone give the answer. Each taint
/// gets a `timeAdded`, which tells it from one that the node's pool has set.
pub fn admit(rules: &Rules, node: Node, now: Time) -> Vec<Taint> {
    admit_under(rules, Arc::default(), node, now)
}

/// The same in a cluster with these overrides.
pub fn admit_under(rules: &Rules, overrides: Arc<Overrides>, node: Node, now: Time) -> Vec<Taint> {
    plant!(AdmitAddsNothing, return Vec::new());
    plant! { AdmitIgnoresOverrides, if !overrides.0.is_empty() { return admit(rules, node, now) } }
    let node = Node { created: now, record: Default::default(), ..node };
    let seen = Seen { node, boot_seen: now, boot_changed: false, arrived: Some(now) };
    let facts = Facts {
        seen: &seen,
        index: &Index::of(overrides),
        memory: &Memory::default(),
        has_room: &|_| false,
        pinned: &[],
    };
    let taints = decide(rules, facts, now).patch.and_then(|patch| patch.taints).unwrap_or_default();
    let added = taints.into_iter().filter(|taint| !seen.node.carries(&taint.id()));
    added.map(|taint| Taint { time_added: Some(now.second()), ..taint }).collect()
}

/// The time, and the earliest moment that a comparison with it will turn out otherwise.
pub(crate) struct Clock {
    now: Time,
    deadline: Option<Time>,
    heeds_heartbeats: bool,
}

impl Clock {
    fn at(now: Time) -> Self {
        Self { now, deadline: None, heeds_heartbeats: false }
    }

    /// Notes that the node's own clock was read, so that the decision is due again with its next heartbeat.
    pub(crate) fn heed_heartbeats(&mut self) {
        self.heeds_heartbeats = true;
    }

    /// Whether the moment has come. If not, the decision is due again then.
    pub(crate) fn reached(&mut self, moment: Time) -> bool {
        if self.now < moment {
            self.deadline = Some(self.deadline.map_or(moment, |deadline| deadline.min(moment)));
        }
        self.now >= moment
    }
}
