//! What is so: the cluster's facts, the rules compiled from them, and what each node's last decision left behind.

mod overriding;
mod tally;
mod waits;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use ahash::HashMap;
use taintgate_base::{
    Text, Time,
    taint::{Taint, TaintId},
};

pub(super) use self::tally::{Mark, Tally};
pub use self::waits::HoldReason;
use self::{
    overriding::Overriding,
    tally::{Contributions, Tallies},
};
use super::{Notice, Outcome, attempt::Attempts};
use crate::{
    decide::{Decision, Facts, Memory, decide, readmit},
    facts::{
        Node,
        index::{Before, Boot, Event, Feed, Index, NidhoggKeys, Object, Seen, Touched},
        jobs::Stage,
    },
    rules::{Gate, MirrorChange, Rules, Settings, Warning},
};

/// How long a watch must have failed before it counts as lost. The API server's own restarts are mostly shorter.
const PATIENCE: Duration = Duration::from_secs(3);

/// What is kept of a node's last decision.
#[derive(Default)]
struct Slot {
    uid: Text,
    memory: Memory,
    contributions: Contributions,
    /// The overrides without which it would be held.
    spared_by: Box<[Text]>,
    wake: Option<Time>,
}

#[derive(Default)]
pub struct Model {
    index: Index,
    rules: Arc<Rules>,
    mirrors: Vec<MirrorChange>,
    warnings: Vec<Warning>,
    rules_outdated: bool,
    leading: bool,
    /// Set for a standby that has become the leader, until it has listed everything again.
    relisting: bool,
    slots: HashMap<Text, Box<Slot>>,
    /// The nodes that must be decided again.
    outdated: BTreeSet<Text>,
    timers: BTreeSet<(Time, Text)>,
    pub(super) tallies: Tallies,
    overriding: Overriding,
}

impl Model {
    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    /// Whether every watch that the first rules need has listed.
    pub fn is_synced(&self) -> bool {
        self.index.synced
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    /// The annotations that have no effect.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The writes that the mirrored policies need now.
    pub fn mirror_changes(&self) -> &[MirrorChange] {
        if self.may_write() { &self.mirrors } else { &[] }
    }

    /// The decision for a node as things stand.
    pub fn decision(&self, name: &Text, now: Time) -> Option<Decision<'_>> {
        self.decide(&self.rules, name, &[], now)
    }

    /// The whole list of taints with which to store a Node that is being updated.
    pub fn admit_update(&self, old: &Node, new: Node, now: Time) -> Vec<Taint> {
        let before = Before::of(old, &new).filter(|_| self.rules.settings.nidhogg.is_none());
        if before.is_none() {
            return new.taints.to_vec();
        }
        let known = self.index.node(&new.name).filter(|seen| seen.node.uid == new.uid);
        let (boot_seen, boot_changed) = known.map_or((now, false), |seen| (seen.boot_seen, seen.boot_changed));
        let (forgotten, slot) = (Memory::default(), self.slots.get(&new.name).filter(|slot| slot.uid == new.uid));
        let seen =
            Seen { boot_seen, boot_changed, arrived: known.map_or(Some(now), |seen| seen.arrived), before, node: new };
        let memory = slot.map_or(&forgotten, |slot| &slot.memory);
        readmit(
            &self.rules,
            Facts { seen: &seen, index: &self.index, memory, has_room: &|_| false, pinned: &[] },
            old,
            now,
        )
    }

    /// Whether every watch of the gate's requirements is current, so that its count of ready nodes is true.
    pub fn sees(&self, gate: &Gate) -> bool {
        gate.feeds().all(|feed| self.index.is_current(feed))
    }

    pub(super) fn new(settings: Settings) -> Self {
        let mut index = Index::default();
        index.follow(settings.feeds());
        index.jobs_namespace.clone_from(&settings.jobs_namespace);
        index.nidhogg = settings.nidhogg.as_ref().map(|config| {
            let [first_ready, _] = config.stamps();
            NidhoggKeys { record: settings.record_key(), first_ready }
        });
        Self { index, rules: Rules::new(settings, Vec::new()).into(), rules_outdated: true, ..Self::default() }
    }

    pub(super) fn lead(&mut self, leading: bool, now: Time) {
        self.leading = leading;
        if leading {
            self.index.invalidate(now);
            self.relisting = self.index.synced;
            self.rules_outdated = true;
            self.outdate_all();
        }
    }

    /// Takes in one event. The caller must decide the nodes that it names.
    pub(super) fn apply(&mut self, feed: &Feed, event: Event, now: Time) -> Touched {
        if let (Feed::Policies, Event::Put(key, _)) = (feed, &event) {
            self.tallies.changed.insert(key.name.clone());
        }
        let touched = self.index.apply(feed, event, now);
        self.absorb(touched)
    }

    /// The same for the answer to a write.
    pub(super) fn apply_answer(&mut self, feed: &Feed, name: &Text, object: Object, now: Time) -> Touched {
        if *feed == Feed::Policies {
            self.tallies.changed.insert(name.clone());
        }
        let touched = self.index.apply_answer(feed, name.clone().into(), object, now);
        self.absorb(touched)
    }

    fn absorb(&mut self, touched: Touched) -> Touched {
        self.rules_outdated |= touched.rules;
        if touched.all_nodes {
            self.outdate_all();
        }
        touched
    }

    pub(super) fn undated_boots(&self) -> Option<Vec<Boot>> {
        let boots = (self.leading && self.index.synced).then(|| Vec::from_iter(self.index.boots.undated().cloned()));
        boots.filter(|boots| !boots.is_empty())
    }

    /// Returns whether that is news about the node's present boot.
    pub(super) fn date_boot(&mut self, boot: &Boot, announced: Option<Time>) -> bool {
        self.index.boots.date(boot, announced)
    }

    /// Takes in what came of starting a Job on a node.
    pub(super) fn note_job_start(&mut self, node: &Text, job: &Text, outcome: &Outcome, is_in_service: bool) {
        let refusal = match outcome {
            _ if is_in_service => Some((job.clone(), Stage::Skipped, Text::default())),
            Outcome::Refused(why) => Some((job.clone(), Stage::Blocked, why.clone())),
            Outcome::Done => None,
            Outcome::Unknown => return,
        };
        self.index.job_refusals.remove(node);
        let refusal = refusal.filter(|_| self.index.node(node).is_some());
        self.index.job_refusals.extend(refusal.map(|refusal| (node.clone(), refusal)));
    }

    /// Takes in a PodTemplate's version. Returns the nodes on which an older one has failed.
    pub(super) fn note_template(&mut self, template: &Text, version: u64) -> Vec<Text> {
        self.index.template_versions.insert(template.clone(), version);
        let nodes = self.index.nodes().map(|seen| &seen.node);
        let outdated =
            nodes.filter(|node| node.runs().any(|(own, run)| own == template && run.is_outdated_by(version)));
        outdated.map(|node| node.name.clone()).collect()
    }

    /// Compiles the rules, if they are out of date and all that they are made of is known. Returns whether it did.
    pub(super) fn refresh_rules(&mut self, now: Time) -> bool {
        if !(self.rules_outdated && self.index.knows_rules()) {
            return false;
        }
        let compiled = self.rules.compile(&self.index, now);
        (self.mirrors, self.warnings, self.rules_outdated) = (compiled.mirrors, compiled.warnings, false);
        if compiled.rules != *self.rules {
            // The Jobs of a policy that has gone are still to be ended.
            let is_busy = self.index.job_pods.all().any(|pod| pod.is_live());
            let jobs = self.index.jobs_namespace.clone().filter(|_| is_busy).map(Feed::JobPods);
            self.index.follow(compiled.rules.feeds().into_iter().chain(jobs).collect());
            self.rules = Arc::new(compiled.rules);
            self.outdate_all();
            self.outdate_statuses();
        }
        true
    }

    /// Marks the nodes whose time has come. Returns whether nodes can be decided yet.
    pub(super) fn wake(&mut self, now: Time) -> bool {
        self.expire_overrides(now);
        let is_given_up = |feed: &Feed| feed.is_optional() && self.lost_feeds(now).any(|lost| lost == feed);
        let is_listed = || self.index.feeds().all(|feed| self.index.is_current(feed) || is_given_up(feed));
        if !self.index.synced && is_listed() && !self.rules_outdated && !self.overriding.is_awaited() {
            self.index.synced = true;
            self.outdated.extend(self.index.nodes().map(|seen| seen.node.name.clone()));
            self.outdated.extend(self.index.job_pods.all().map(|pod| pod.node.clone()));
        }
        if self.relisting {
            // A lost watch of pods must not stop the gates that do not read it.
            let is_lost = |feed: &Feed| *feed != Feed::Nodes && self.lost_feeds(now).any(|lost| lost == feed);
            self.relisting = !self.index.feeds().all(|feed| self.index.is_current(feed) || is_lost(feed));
        }
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.outdated.extend(self.timers.pop_first().map(|(_, name)| name));
        }
        self.index.synced
    }

    /// Marks as many of the nodes that `retaint.max` spares as it has room for.
    pub(super) fn wake_limited(&mut self) {
        for (policy, tally) in self.tallies.iter().filter(|(_, tally)| !tally.limited.is_empty()) {
            // Nodes already queued will take some of the room. Any woken in vain are limited again when their turn comes.
            let room = self.rules.gate(policy).map_or(0, |gate| self.room(gate)).saturating_sub(tally.budget_wanted);
            self.outdated.extend(tally.limited.iter().take(room as usize).cloned());
        }
    }

    pub(super) fn outdate_all(&mut self) {
        self.outdated.extend(self.slots.keys().cloned());
    }

    pub(super) fn outdate_statuses(&mut self) {
        self.tallies.changed.extend(self.rules.gates.iter().map(|gate| gate.name.clone()));
    }

    pub(super) fn pop_outdated(&mut self) -> Option<Text> {
        self.outdated.pop_first()
    }

    /// Whether the tallies count every node as it stands.
    pub(super) fn is_caught_up(&self) -> bool {
        self.outdated.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.overriding.deadlines()).min()
    }

    pub(super) fn heeds_heartbeats(&self, name: &Text) -> bool {
        self.slots.get(name).is_none_or(|slot| slot.memory.heeds_heartbeats)
    }

    /// Whether a node can be decided for a write. The tallies may still be behind.
    pub(super) fn may_decide_writes(&self) -> bool {
        self.leading && self.index.synced && !self.relisting && !self.rules_outdated && !self.overriding.is_awaited()
    }

    /// The same, for what depends on the tallies.
    pub(super) fn may_write(&self) -> bool {
        self.may_decide_writes() && self.is_caught_up()
    }

    /// The watches that keep failing.
    pub(super) fn lost_feeds(&self, now: Time) -> impl Iterator<Item = &Feed> {
        self.index.failing().filter(move |(_, since)| *since + PATIENCE <= now).map(|(feed, _)| feed)
    }

    /// Those of them that the gate depends on, or else the whole engine. Before the sync it depends on all.
    pub(super) fn lost(&self, gate: Option<&Gate>, now: Time) -> Vec<&Feed> {
        let is_general = |feed: &Feed| !self.index.synced || feed.shapes_rules() || *feed == Feed::Nodes;
        let is_own = |feed: &Feed| gate.is_some_and(|gate| gate.feeds().any(|own| own == feed));
        self.lost_feeds(now).filter(|feed| is_general(feed) || is_own(feed)).collect()
    }

    /// Whether the leader has lost a watch that the whole engine depends on.
    pub(super) fn is_degraded(&self, now: Time) -> bool {
        self.leading && !self.lost(None, now).is_empty()
    }

    pub(super) fn decide<'r>(
        &self,
        rules: &'r Rules,
        name: &Text,
        pinned: &[TaintId],
        now: Time,
    ) -> Option<Decision<'r>> {
        let (seen, forgotten) = (self.index.node(name)?, Memory::default());
        let slot = self.slots.get(name).filter(|slot| slot.uid == seen.node.uid);
        let has_room =
            |gate: &Gate| slot.is_some_and(|slot| slot.contributions.uses_budget(&gate.name)) || self.room(gate) > 0;
        let memory = slot.map_or(&forgotten, |slot| &slot.memory);
        Some(decide(rules, Facts { seen, index: &self.index, memory, has_room: &has_room, pinned }, now))
    }

    /// Whether the room under some `retaint.max` has made a difference to the node's decision.
    pub(super) fn rests_on_tallies(&self, name: &Text, decision: &Decision<'_>) -> bool {
        let has_a_place =
            |gate: &Gate| self.slots.get(name).is_some_and(|slot| slot.contributions.uses_budget(&gate.name));
        decision.verdicts.iter().any(|verdict| {
            verdict.state.is_capped() || (verdict.takes_a_place(verdict.state.phase()) && !has_a_place(verdict.gate))
        })
    }

    /// How many more nodes the gate may taint again. None while the count of those it has may be out of date.
    fn room(&self, gate: &Gate) -> u32 {
        let Some(tally) = self.tallies.find(&gate.name).filter(|_| self.index.is_current(&Feed::Nodes)) else {
            return 0;
        };
        let (cap, matched, used) = (gate.policy.cap, tally.nodes.matched, tally.budget_used);
        plant!(PercentRoundsDown, return crate::plant::rounded_down(cap, matched).saturating_sub(used));
        plant!(PercentIsIgnored, return crate::plant::without_percent(cap, matched).saturating_sub(used));
        cap.of(matched).saturating_sub(used)
    }

    /// Brings the node's memory, timer and tallies in step with its decision.
    pub(super) fn remember(
        &mut self,
        name: &Text,
        decision: Decision<'_>,
        attempts: Option<&Attempts>,
        notices: &mut VecDeque<Notice>,
        now: Time,
    ) {
        self.index.settle(name);
        let Some(node) = self.index.node(name).map(|seen| &seen.node) else { return };
        let slot = self.slots.entry(name.clone()).or_default();
        if self.leading {
            notices
                .extend(waits::ended(&slot.contributions, &decision, node, now).map(|news| Notice::about(node, news)));
        }
        let wake = decision.deadline.into_iter().chain(attempts.and_then(|attempts| attempts.next_deadline(now))).min();
        let new = Slot {
            uid: node.uid.clone(),
            contributions: slot.contributions.updated(&decision, node, attempts),
            spared_by: overriding::sparing(&decision),
            memory: decision.memory,
            wake,
        };
        let old = std::mem::replace(&mut **slot, new);
        self.tallies.recount(name, &old.contributions, &slot.contributions);
        self.overriding.recount(&old.spared_by, &slot.spared_by);
        if let Some(at) = old.wake {
            self.timers.remove(&(at, name.clone()));
        }
        plant!(TimerIsDropped, return);
        self.timers.extend(wake.map(|at| (at, name.clone())));
    }

    /// The same for a node that is gone.
    pub(super) fn forget(&mut self, name: &Text) {
        let Some(old) = self.slots.remove(name) else { return };
        self.tallies.recount(name, &old.contributions, &Contributions::default());
        self.overriding.recount(&old.spared_by, &[]);
        if let Some(at) = old.wake {
            self.timers.remove(&(at, name.clone()));
        }
    }
}
