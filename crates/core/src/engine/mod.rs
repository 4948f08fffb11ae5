//! The operator as a state machine: events and the time go in; writes, statuses and notices come out.
//!
//! The queue holds names, never decisions. A node is decided when one of its facts changes, to keep the tallies and
//! timers right, and again at the moment of writing. No write is handed out without the lease. Before every watch has
//! listed, or while the rules may be out of date, there are only those of `blind`.

mod attempt;
mod blind;
mod contest;
mod early;
mod overriding;
mod queue;
mod rehearsal;
mod status;
mod tally;
mod waits;
mod writes;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use taintgate_api::status::NodeTaintPolicyStatus;

use self::{
    attempt::Attempts,
    contest::LastChanges,
    early::EarlyPods,
    overriding::Overriding,
    queue::Queue,
    tally::{Contribution, Contributions, Tally},
};
pub use self::{
    attempt::{Answer, Change, Write},
    contest::Contested,
    early::{EarlyPod, Errand, Eviction, Fate},
    overriding::OverrideWrite,
    status::StatusWrite,
    waits::{Awaiting, Waited},
};

use crate::{
    Text, Time,
    decide::{Decision, Facts, Memory, Patch, decide},
    index::{Boot, Event, Feed, Index, Seen},
    record::Stored,
    rules::{MirrorChange, Rules, Settings, Warning},
    taint::{Taint, TaintId},
};

/// How many pairs of a node and a policy one call of [`Engine::catch_up`] decides, so that its caller stays responsive.
const SLICE: usize = 1024;

/// Something to tell the users about a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub node: Text,
    pub uid: Text,
    pub news: News,
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Written(Patch),
    Stranded { policy: Text, taint: Taint },
    CorruptRecord(Text),
    Denied(Text),
}

/// What is kept for a node besides its facts.
#[derive(Default)]
struct Slot {
    uid: Text,
    memory: Memory,
    contributions: Contributions,
    /// The overrides without which it would be held.
    spared_by: Box<[Text]>,
    wake: Option<Time>,
    /// Absent for a node whose writes have all succeeded.
    attempts: Option<Box<Attempts>>,
    last_changes: LastChanges,
    /// The standing problems that users have been told of.
    reported: Vec<News>,
    /// Stands for the windows whose pods have been read, or are about to be.
    windows: u32,
}

#[derive(Default)]
pub struct Engine {
    index: Index,
    rules: Arc<Rules>,
    mirrors: Vec<MirrorChange>,
    warnings: Vec<Warning>,
    rules_outdated: bool,
    leading: bool,
    slots: HashMap<Text, Box<Slot>>,
    dirty: HashSet<Text>,
    timers: BTreeSet<(Time, Text)>,
    queue: Queue,
    /// Nodes whose writes wait for the tallies.
    deferred: HashSet<Text>,
    tallies: HashMap<Text, Tally>,
    /// The policies whose stored status may be behind.
    unreported: HashSet<Text>,
    /// The last status that was handed out for each policy.
    reported: HashMap<Text, NodeTaintPolicyStatus>,
    notices: Vec<Notice>,
    contested: Vec<Contested>,
    waits: Vec<Waited>,
    overriding: Overriding,
    early: EarlyPods,
    /// When each bypassed node was last looked at while the rules were unknown.
    bypassed: HashMap<Text, Time>,
    /// When the statuses were last looked at while a watch was lost.
    looked_blind: Time,
}

impl Engine {
    /// An engine that follows the cluster, and writes nothing until it is told to [`lead`](Self::lead).
    pub fn new(settings: Settings) -> Self {
        let mut engine = Self { rules_outdated: true, ..Self::default() };
        engine.index.follow(settings.feeds());
        engine.index.nidhogg_record = settings.nidhogg.is_some().then(|| settings.record_key().into());
        engine.rules = Arc::new(Rules { settings, gates: Vec::new() });
        engine
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn is_synced(&self) -> bool {
        self.index.synced
    }

    /// The annotations that have no effect.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The writes that the mirrored policies need now.
    pub fn mirror_changes(&self) -> &[MirrorChange] {
        if self.may_write() { &self.mirrors } else { &[] }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// The taints that have proved contested since the last call.
    pub fn take_contested(&mut self) -> Vec<Contested> {
        std::mem::take(&mut self.contested)
    }

    /// Starts or stops writing. The caller must list every feed again after a start: a standby's watch may have died
    /// silently, and the last leader's writes count against `retaint.max`.
    pub fn lead(&mut self, leading: bool) {
        self.leading = leading;
        self.early.reset();
        if leading {
            self.index.invalidate();
            self.reported.clear();
            self.rules_outdated = true;
            self.dirty.extend(self.slots.keys().cloned());
        }
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    /// Takes in one event. The nodes it concerns are decided at once, so that no flap goes unseen.
    pub fn apply(&mut self, feed: &Feed, event: Event, now: Time) {
        if let (Feed::Policies, Event::Put(key, _)) = (feed, &event) {
            self.unreported.insert(key.name.clone());
        }
        let touched = self.index.apply(feed, event, now);
        self.rules_outdated |= touched.rules;
        if self.index.synced {
            if touched.all_nodes {
                self.dirty.extend(self.slots.keys().cloned());
            }
            let is_deaf = |slot: &Slot| !slot.memory.heeds_heartbeats && slot.attempts.is_none();
            for name in &touched.nodes {
                if !(touched.only_heartbeat && self.slots.get(name).is_some_and(|slot| is_deaf(slot))) {
                    self.evaluate(name, now);
                }
            }
        }
    }

    /// The boots whose Event `Rebooted` the caller should look for. Nothing waits for the answer.
    pub fn undated_boots(&self) -> Vec<Boot> {
        self.index.boots.undated().filter(|_| self.leading && self.index.synced).cloned().collect()
    }

    /// Takes the time of a boot's Event, which is on the node's clock, or the word that there is none.
    pub fn date_boot(&mut self, boot: &Boot, announced: Option<Time>, now: Time) {
        if self.index.boots.date(boot, announced) && self.index.synced {
            self.evaluate(&boot.node, now);
        }
    }

    /// Does the work that is due, up to a bound. Returns whether it is all done.
    pub fn catch_up(&mut self, now: Time) -> bool {
        self.expire_overrides(now);
        if self.rules_outdated && self.index.feeds().all(|feed| !feed.shapes_rules() || self.index.is_current(feed)) {
            self.recompile(now);
        }
        if !self.index.synced {
            let is_listed = self.index.feeds().all(|feed| self.index.is_current(feed));
            self.index.synced = is_listed && !self.rules_outdated && !self.overriding.is_awaited();
            if !self.index.synced {
                return true;
            }
            self.dirty.extend(self.index.nodes().map(|seen| seen.node.name.clone()));
        }
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, name)| name));
        }
        self.evaluate_dirty(now);
        if self.dirty.is_empty() {
            self.wake_limited();
            self.evaluate_dirty(now);
        }
        self.dirty.is_empty()
    }

    #[deprecated = "use `catch_up`"]
    pub fn settle(&mut self, now: Time) -> bool {
        self.catch_up(now)
    }

    fn evaluate_dirty(&mut self, now: Time) {
        let nodes = SLICE.div_ceil(self.rules.gates.len().max(4));
        let batch: Vec<Text> = self.dirty.extract_if(|_| true).take(nodes).collect();
        batch.iter().for_each(|name| self.evaluate(name, now));
    }

    /// When [`catch_up`](Self::catch_up) next has something to do, if no event comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.overriding.deadlines()).min()
    }

    /// The decision for a node as things stand.
    pub fn decision(&self, name: &Text, now: Time) -> Option<Decision<'_>> {
        Some(self.decide(&self.rules, self.index.node(name)?, &[], now))
    }

    /// Whether a node can be decided for a write. The tallies may still be behind.
    fn knows_rules(&self) -> bool {
        self.leading && self.index.synced && !self.rules_outdated && !self.overriding.is_awaited()
    }

    fn may_write(&self) -> bool {
        self.knows_rules() && self.dirty.is_empty()
    }

    fn recompile(&mut self, now: Time) {
        let compiled = self.rules.compile(&self.index, now);
        (self.mirrors, self.warnings, self.rules_outdated) = (compiled.mirrors, compiled.warnings, false);
        if self.leading && self.early.configure(&compiled.rules, &self.index) {
            self.dirty.extend(self.slots.keys().cloned());
        }
        if compiled.rules != *self.rules {
            self.index.follow(compiled.rules.feeds());
            self.rules = Arc::new(compiled.rules);
            self.reported.retain(|policy, _| self.rules.gate(policy).is_some());
            self.dirty.extend(self.slots.keys().cloned());
            self.unreported.extend(self.rules.gates.iter().map(|gate| gate.name.clone()));
        }
    }

    fn decide<'r>(&self, rules: &'r Rules, seen: &Seen, pinned: &[TaintId], now: Time) -> Decision<'r> {
        self.decide_with(rules, seen, pinned, &|policy| self.room(policy) > 0, now)
    }

    /// `is_free` says whether a policy's `retaint.max` has room for a node that it does not count yet.
    fn decide_with<'r>(
        &self,
        rules: &'r Rules,
        seen: &Seen,
        pinned: &[TaintId],
        is_free: &dyn Fn(&Text) -> bool,
        now: Time,
    ) -> Decision<'r> {
        let name = &seen.node.name;
        let forgotten = Memory::default();
        let slot = self.slots.get(name).filter(|slot| slot.uid == seen.node.uid);
        let has_room = |policy: &Text| {
            is_free(policy)
                || slot.is_some_and(|slot| slot.contributions.iter().any(|it| it.uses_budget && it.policy == *policy))
        };
        let memory = slot.map_or(&forgotten, |slot| &slot.memory);
        decide(rules, Facts { seen, index: &self.index, memory, has_room: &has_room, pinned }, now)
    }

    /// How many more nodes the policy may taint again. None while the count of those it has may be out of date.
    fn room(&self, policy: &Text) -> u32 {
        match (self.rules.gate(policy), self.tallies.get(policy)) {
            (Some(gate), Some(tally)) if self.index.is_current(&Feed::Nodes) => {
                let (cap, matched, used) = (gate.policy.cap, tally.nodes.matched, tally.budget_used);
                plant!(PercentRoundsDown, return crate::plant::rounded_down(cap, matched).saturating_sub(used));
                plant!(PercentIsIgnored, return crate::plant::without_percent(cap, matched).saturating_sub(used));
                cap.of(matched).saturating_sub(used)
            }
            _ => 0,
        }
    }

    fn wake_limited(&mut self) {
        for (policy, tally) in self.tallies.iter().filter(|(_, tally)| !tally.limited.is_empty()) {
            // Nodes already queued will take some of the room. Any woken in vain are limited again when their turn comes.
            let room = self.room(policy).saturating_sub(tally.budget_wanted);
            self.dirty.extend(tally.limited.iter().take(room as usize).cloned());
        }
    }

    /// Decides a node, and brings its tallies, timer, queue entry and notices in step.
    fn evaluate(&mut self, name: &Text, now: Time) {
        let rules = Arc::clone(&self.rules);
        let seen = self.index.node(name);
        let decision = seen.map(|seen| self.decide(&rules, seen, &[], now));
        let mut slot = self.slots.remove(name).unwrap_or_default();
        let before = slot.contributions.clone();
        let spared_by = decision.as_ref().map(sparing_overrides).unwrap_or_default();
        self.overriding.recount(&slot.spared_by, &spared_by);
        self.unreported.extend(self.early.see(name, decision.as_ref(), &mut slot.windows, now));
        if let Some(at) = slot.wake.take() {
            self.timers.remove(&(at, name.clone()));
        }
        let (Some(Seen { node, .. }), Some(decision)) = (seen, decision) else {
            self.queue.set(name, None);
            return self.retally(name, &before, &[]);
        };
        if slot.uid != node.uid {
            *slot = Slot { uid: node.uid.clone(), windows: slot.windows, ..Slot::default() };
        }
        slot.spared_by = spared_by;
        let mut news = Vec::new();
        if let Some(attempts) = &mut slot.attempts {
            news.extend(attempts.review(node, &decision, now).map(News::Written));
            let contested = |(taint, wanted)| Contested { node: name.clone(), uid: node.uid.clone(), taint, wanted };
            self.contested.extend(attempts.contests.review(decision.patch.as_ref(), now).into_iter().map(contested));
        }
        slot.attempts.take_if(|attempts| attempts.is_idle());
        if self.leading {
            let problems = standing_problems(&node.record, &decision);
            news.extend(problems.iter().filter(|problem| !slot.reported.contains(problem)).cloned());
            slot.reported = problems;
            self.waits.extend(before.iter().flat_map(|contribution| contribution.ended_waits(&decision, node, now)));
        }
        self.notices.extend(news.into_iter().map(|news| Notice { node: name.clone(), uid: node.uid.clone(), news }));

        let attempts = slot.attempts.as_deref();
        self.queue.set(name, writes::priority(&decision, attempts, now));
        slot.wake =
            decision.deadline.into_iter().chain(attempts.and_then(|attempts| attempts.next_deadline(now))).min();
        plant!(TimerIsDropped, slot.wake = None);
        self.timers.extend(slot.wake.map(|at| (at, name.clone())));
        let after: Box<[_]> = decision.verdicts.iter().map(|it| Contribution::of(it, node, attempts)).collect();
        if after != *slot.contributions {
            slot.contributions = Contributions::new(after);
        }
        slot.memory = decision.memory;
        self.retally(name, &before, &slot.contributions);
        self.slots.insert(name.clone(), slot);
    }

    /// Both lists are in the order of their policies.
    fn retally(&mut self, name: &Text, before: &[Contribution], after: &[Contribution]) {
        let is_in = |list: &[Contribution], it: &Contribution| {
            std::ptr::eq(before, after)
                || list.binary_search_by(|other| other.policy.cmp(&it.policy)).is_ok_and(|at| list[at] == *it)
        };
        for contribution in after {
            let tally = self.tallies.entry(contribution.policy.clone()).or_default();
            // What a node waits for can change with no change to its contribution.
            if !is_in(before, contribution) || contribution.waiting.is_some_and(|since| tally.shows(since, name)) {
                self.unreported.insert(contribution.policy.clone());
            }
        }
        for (list, other, add) in [(before, after, false), (after, before, true)] {
            for contribution in list.iter().filter(|it| !is_in(other, it)) {
                self.unreported.insert(contribution.policy.clone());
                let tally = self.tallies.entry(contribution.policy.clone()).or_default();
                tally.count(name, contribution, add);
                if tally.is_empty() {
                    self.tallies.remove(&contribution.policy);
                }
            }
        }
    }
}

fn sparing_overrides(decision: &Decision<'_>) -> Box<[Text]> {
    let spared = decision.verdicts.iter().filter(|verdict| verdict.is_spared() && !verdict.gate.policy.dry_run);
    spared.flat_map(|verdict| &verdict.bypass().overrides).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

fn standing_problems(record: &Stored, decision: &Decision<'_>) -> Vec<News> {
    let stranded = decision.verdicts.iter().flat_map(|verdict| {
        verdict.strays().iter().map(|taint| News::Stranded { policy: verdict.gate.name.clone(), taint: taint.clone() })
    });
    let corrupt = if let Stored::Corrupt(reason) = record { Some(News::CorruptRecord(reason.clone())) } else { None };
    stranded.chain(corrupt).collect()
}
