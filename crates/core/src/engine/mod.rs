//! The operator as a state machine: an [`Input`] and the time go in, and each [`Output`] comes out when the caller has
//! the capacity for it.
//!
//! ```text
//!            ┌─> Model       what is so: the index, the rules, timers and tallies
//!            ├─> Reconciler  what to write: the queue, attempts and backoff     ─┐
//! Input ─────┼─> Evictor     early pods: which nodes to read, whom to evict     ─┼─> Output
//!            ├─> JobRunner   the Jobs that test new nodes                       ─┤
//!            └─> Replacer    the nodes that never pass                          ─┘
//! ```
//!
//! They do not call each other. [`Engine`] decides a node when one of its facts changes, and shows the decision to
//! each. The others read the model, and never change it.

mod attempt;
mod contest;
mod evictor;
mod io;
mod job_runner;
mod model;
mod reconciler;
mod rehearsal;
mod replacer;
mod status;

use std::{collections::VecDeque, ops::Deref, sync::Arc};

use taintgate_base::{Text, Time};

use self::{
    evictor::Evictor,
    job_runner::JobRunner,
    reconciler::{Priority, Reconciler},
    replacer::Replacer,
    status::Statuses,
};
pub use self::{
    io::{
        Answer, Capacity, Change, EarlyPod, Eviction, Fate, Input, News, Notice, Outcome, Output, OverrideWrite,
        PolicyWrites, Replacement, StatusWrite, Write,
    },
    model::{HoldReason, Model},
};
use crate::{
    decide::{Decision, JobOrder},
    facts::index::{Event, Feed, Object},
    rules::Settings,
};

/// How many pairs of a node and a policy one call of [`Engine::catch_up`] decides, so that its caller stays responsive.
const SLICE: usize = 1024;

/// No write is handed out without the lease. Before every watch has listed, or while the rules may be out of date,
/// there are only those of `reconciler::degraded`.
#[derive(Default)]
pub struct Engine {
    model: Model,
    reconciler: Reconciler,
    evictor: Evictor,
    job_runner: JobRunner,
    replacer: Replacer,
    statuses: Statuses,
    notices: VecDeque<Notice>,
}

/// Anyone may read the model. Only [`Engine::handle`] and the time change it.
impl Deref for Engine {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl Engine {
    /// An engine that follows the cluster, and writes nothing until it is [`Input::Leading`].
    pub fn new(settings: Settings) -> Self {
        Self { model: Model::new(settings), ..Self::default() }
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Leading(leading) => {
                self.model.lead(leading, now);
                self.evictor = Evictor::default();
                self.replacer.change_term();
            }
            Input::Watched(feed, event) => self.watched(&feed, event, now),
            Input::AwaitOverrides => self.model.await_overrides(now),
            Input::Override(event) => {
                self.model.apply_override(event, now);
                self.reconciler.degraded.forget_rules();
            }
            Input::NodeWritten(write, answer) => self.node_written(write, answer, now),
            // Only the watch may bring a policy into the index: this answer can be older than its deletion.
            Input::StatusWritten(policy) => {
                if self.index().policy(&policy.name).is_some_and(|known| known.uid == policy.uid) {
                    self.model.apply_answer(&Feed::Policies, &policy.name.clone(), Object::Policy(policy), now);
                }
            }
            Input::StatusFailed(policy) => _ = self.model.tallies.changed.insert(policy),
            Input::BootDated(boot, announced) => {
                if self.model.date_boot(&boot, announced) {
                    self.evaluate(&boot.node, now);
                }
            }
            Input::PodsRead(node, pods) => {
                self.notices.extend(self.evictor.pods_read(&node, pods.as_deref(), &self.model, now));
            }
            Input::Evicted(eviction, fate) => self.evictor.evicted(&eviction, fate, now),
            Input::MayEvict(is_allowed) => self.evictor.may_evict(is_allowed, now),
            Input::JobOrdered { node, order, outcome, is_in_service } => {
                if let JobOrder::Start(job) = &order {
                    self.model.note_job_start(&node, &job.name, &outcome, is_in_service);
                }
                self.job_runner.answered(&node, order, &outcome, now);
                self.evaluate(&node, now);
            }
            Input::PodTemplateChecked(name, outcome, version) => {
                for node in version.map(|version| self.model.note_template(&name, version)).unwrap_or_default() {
                    self.evaluate(&node, now);
                }
                self.job_runner.checked(&name, outcome, now);
                self.model.outdate_statuses();
            }
            Input::Inspected { policy, node, read } => {
                self.notices.extend(self.replacer.inspected(&policy, &node, read, &self.model, now));
            }
            Input::Replaced(replacement, outcome) => {
                self.notices.extend(self.replacer.replaced(replacement, outcome, now))
            }
            Input::ReplacePermissionChecked(outcome) => self.replacer.checked(outcome, now),
        }
    }

    /// Does the work that is due, up to a bound. Returns whether it is all done.
    pub fn catch_up(&mut self, now: Time) -> bool {
        if self.model.refresh_rules(now) {
            self.job_runner.configure(&self.model, now);
            self.replacer.configure(&self.model);
            if self.is_leading() && self.evictor.configure(&self.model) {
                self.model.outdate_all();
            }
        }
        self.replacer.unlock(now).iter().for_each(|name| self.evaluate(name, now));
        if !self.model.wake(now) {
            return true;
        }
        self.evaluate_outdated(now);
        if self.model.is_caught_up() {
            self.model.wake_limited();
            self.evaluate_outdated(now);
        }
        self.model.is_caught_up()
    }

    /// The most urgent output that the caller can take. A write is decided at this moment.
    pub fn next_output(&mut self, capacity: Capacity, now: Time) -> Option<Output> {
        let Capacity { taints, records, policies, boots, pods, tests, notices } = capacity;
        let least = if records { Some(Priority::Bookkeeping) } else { taints.then_some(Priority::Taints) };
        (least.and_then(|least| self.next_write(least, now)).map(Output::WriteNode))
            .or_else(|| policies.then(|| self.policy_writes(now).map(Output::WritePolicies))?)
            .or_else(|| boots.then(|| self.model.undated_boots().map(Output::DateBoots))?)
            .or_else(|| pods.then(|| self.evictor.next_request(&self.model, now))?)
            .or_else(|| tests.then(|| self.job_runner.next_request(&self.model, now))?)
            .or_else(|| {
                let is_busy = |node: &Text| self.reconciler.is_busy_with(node);
                tests.then(|| self.replacer.next_request(&self.model, is_busy, now))?
            })
            .or_else(|| notices.then(|| self.notices.pop_front().map(Output::Notify))?)
    }

    /// When there is next something to do, if no input comes first.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let parts = [self.evictor.deadline(now), self.job_runner.deadline(now), self.replacer.deadline(now)];
        parts.into_iter().flatten().chain(self.model.deadline()).min()
    }

    /// How many nodes wait for a write.
    pub fn queue_depth(&self) -> usize {
        self.reconciler.depth()
    }

    fn watched(&mut self, feed: &Feed, event: Event, now: Time) {
        let touched = self.model.apply(feed, event, now);
        if touched.rules {
            self.reconciler.degraded.forget_rules();
        }
        for name in &touched.nodes {
            self.reconciler.degraded.look_at(name);
            if !touched.only_heartbeat || self.model.heeds_heartbeats(name) || self.reconciler.is_busy_with(name) {
                self.evaluate(name, now);
            }
        }
    }

    fn node_written(&mut self, write: Write, answer: Answer, now: Time) {
        let name = write.node.clone();
        // Only the watch may bring a node into the index: this answer can be older than its deletion.
        if let Some(node) = self.reconciler.finish(write, answer, &mut self.notices, now)
            && self.index().node(&name).is_some_and(|seen| seen.node.uid == node.uid)
        {
            self.model.apply_answer(&Feed::Nodes, &name, Object::Node(node), now);
        }
        self.evaluate(&name, now);
    }

    fn next_write(&mut self, least: Priority, now: Time) -> Option<Write> {
        if !self.model.may_decide_writes() {
            return self.reconciler.degraded.next_write(&self.model, now);
        }
        self.reconciler.degraded = Default::default();
        if self.model.is_caught_up() {
            self.reconciler.take_deferred().iter().for_each(|name| self.evaluate(name, now));
        }
        let rules = Arc::clone(self.rules());
        loop {
            let name = self.reconciler.pop(least)?;
            if self.replacer.is_locked(&name) {
                continue;
            }
            let Some(decision) = self.model.decide(&rules, &name, &[], now) else { continue };
            if !self.model.is_caught_up() && self.model.rests_on_tallies(&name, &decision) {
                self.reconciler.defer(name);
                continue;
            }
            let write = self.reconciler.start(&name, &decision, &self.model, now);
            self.distribute(&name, Some(decision), now);
            match write {
                Some(write) => return Some(write),
                None => self.reconciler.dequeue(&name),
            }
        }
    }

    fn evaluate_outdated(&mut self, now: Time) {
        for _ in 0..SLICE.div_ceil(self.rules().gates.len().max(4)) {
            let Some(name) = self.model.pop_outdated() else { return };
            self.evaluate(&name, now);
        }
    }

    fn evaluate(&mut self, name: &Text, now: Time) {
        if self.is_synced() {
            let rules = Arc::clone(self.rules());
            let decision = self.model.decide(&rules, name, &[], now);
            self.distribute(name, decision, now);
        }
    }

    /// Shows a node's decision, or the node's absence, to each part.
    fn distribute(&mut self, name: &Text, decision: Option<Decision<'_>>, now: Time) {
        self.evictor.see(name, decision.as_ref(), now);
        self.job_runner.see(name, decision.as_ref(), &self.model, now);
        self.replacer.see(name, decision.as_ref(), &self.model, now);
        let Some(decision) = decision else {
            self.reconciler.forget(name);
            return self.model.forget(name);
        };
        let attempts = self.reconciler.see(name, &decision, &self.model, &mut self.notices, now);
        self.model.remember(name, decision, attempts, &mut self.notices, now);
    }
}
