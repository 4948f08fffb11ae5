//! When to start and end the Jobs that test new nodes, and whether each PodTemplate can be run at all.
//!
//! Like the reconciler it queues names, and a node's order is decided again when its turn comes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ahash::{HashMap, HashSet};
use taintgate_base::{Text, Time};

use super::{Model, Outcome, Output};
use crate::{
    decide::{Decision, JobOrder, job_order},
    facts::index::Feed,
    rules::Gate,
};

/// How long an order that was carried out is given to take effect, before it is carried out again. That is how a Job
/// whose PodTemplate has been corrected, or whose pod was evicted, gets another start.
const RECHECK: Duration = Duration::from_secs(10);
/// With many such nodes, each adds this to the time.
const PER_NODE: Duration = Duration::from_millis(100);
/// After a request whose fate is unknown.
const RETRY: Duration = Duration::from_secs(2);
const PARALLEL: usize = 4;

#[derive(Default)]
struct Template {
    flaw: Option<Text>,
    /// Absent while a check is under way.
    next_check: Option<Time>,
}

#[derive(Default)]
pub(super) struct JobRunner {
    /// Each node's order, and when it is due.
    orders: HashMap<Text, (JobOrder, Time)>,
    due: BTreeSet<(Time, Text)>,
    under_way: HashSet<Text>,
    templates: BTreeMap<Text, Template>,
}

impl JobRunner {
    pub fn configure(&mut self, model: &Model, now: Time) {
        let named: BTreeSet<&Text> =
            model.rules().gates.iter().flat_map(Gate::jobs).map(|need| &need.template).collect();
        self.templates.retain(|name, _| named.contains(name));
        for name in named {
            self.templates.entry(name.clone()).or_insert(Template { flaw: None, next_check: Some(now) });
        }
    }

    /// Why one of the gate's Jobs cannot be run on any node.
    pub fn flaw(&self, gate: &Gate) -> Option<&Text> {
        gate.jobs().find_map(|need| self.templates.get(&need.template)?.flaw.as_ref())
    }

    /// Takes in a node's decision, or its absence.
    pub fn see(&mut self, name: &Text, decision: Option<&Decision<'_>>, model: &Model, now: Time) {
        let order = job_order(name, decision, model.index());
        if order.as_ref() != self.orders.get(name).map(|(order, _)| order) {
            self.schedule(name, order.map(|order| (order, now)));
        }
    }

    fn schedule(&mut self, name: &Text, new: Option<(JobOrder, Time)>) {
        if let Some((_, at)) = self.orders.remove(name) {
            self.due.remove(&(at, name.clone()));
        }
        if let Some((order, at)) = new {
            self.due.insert((at, name.clone()));
            self.orders.insert(name.clone(), (order, at));
        }
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let checks = self.templates.values().filter_map(|template| template.next_check);
        self.due.first().map(|(at, _)| *at).into_iter().chain(checks).filter(|at| *at > now).min()
    }

    pub fn next_request(&mut self, model: &Model, now: Time) -> Option<Output> {
        let index = model.index();
        if (self.templates.is_empty() && self.orders.is_empty()) || !model.may_write() {
            return None;
        }
        if let Some((name, template)) =
            self.templates.iter_mut().find(|(_, template)| template.next_check.is_some_and(|at| at <= now))
        {
            template.next_check = None;
            return Some(Output::CheckPodTemplate(name.clone()));
        }
        let sees_pods =
            index.jobs_namespace.iter().all(|namespace| index.is_current(&Feed::JobPods(namespace.clone())));
        while sees_pods && index.is_current(&Feed::Nodes) && self.under_way.len() < PARALLEL {
            let mut due = self.due.iter().take_while(|(at, _)| *at <= now);
            let (_, name) = due.find(|(_, name)| !self.under_way.contains(name))?.clone();
            let order = job_order(&name, model.decision(&name, now).as_ref(), index);
            let again = now + RECHECK.max(PER_NODE * self.orders.len() as u32);
            self.schedule(&name, order.clone().map(|order| (order, again)));
            if let Some(order) = order {
                self.under_way.insert(name.clone());
                return Some(Output::OrderJob(name, order));
            }
        }
        None
    }

    pub fn answered(&mut self, node: &Text, order: JobOrder, outcome: &Outcome, now: Time) {
        self.under_way.remove(node);
        if *outcome == Outcome::Unknown && self.orders.get(node).is_some_and(|(standing, _)| *standing == order) {
            self.schedule(node, Some((order, now + RETRY)));
        }
    }

    pub fn checked(&mut self, name: &Text, outcome: Outcome, now: Time) {
        let Some(template) = self.templates.get_mut(name) else { return };
        template.next_check = Some(now + outcome.recheck());
        outcome.update(&mut template.flaw);
    }
}
