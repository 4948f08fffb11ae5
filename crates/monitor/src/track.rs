//! One sink's progress: for each node what it has confirmed, and at most one report that it has not.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};
use taintgate_base::{Text, Time, store::Table};

use crate::{
    Now,
    report::{self, Kind, Next, Report, State, Unconfirmed},
    schedule::{Pace, Schedule},
    sink::Failure,
    snapshot::Snapshot,
};

pub type Nodes = BTreeMap<Text, Arc<Snapshot>>;

/// The Nodes that have had one name, oldest first.
pub type Gone = VecDeque<Arc<Snapshot>>;

/// What a sink hears of the first list of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Replay,
    Skip,
    /// How it differs from what the sink has confirmed.
    Resume,
}

/// What a track needs of the ledger.
pub struct Context<'a> {
    pub nodes: &'a Table<Arc<Snapshot>>,
    pub now: Now,
    /// Counts the changes that the state file must take up.
    pub revision: &'a mut u64,
    pub ids: &'a mut fastrand::Rng,
}

impl Context<'_> {
    pub fn all_nodes(&self) -> Nodes {
        self.nodes.iter().map(|(key, node)| (key.name.clone(), Arc::clone(node))).collect()
    }
}

pub struct Pending {
    pub report: Arc<Report>,
    /// When the sink fell behind on this node.
    pub since: Time,
    may_have_arrived: bool,
    /// The track's `failures` when the report was made.
    failures: u64,
}

pub struct Track {
    pub sink: &'static str,
    pub start: Start,
    pub confirmed: Nodes,
    pub pending: BTreeMap<Text, Pending>,
    /// The Nodes whose end is to be reported after that of the confirmed one.
    pub gone: BTreeMap<Text, Gone>,
    schedule: Schedule,
    failures: u64,
}

impl Track {
    pub fn new(sink: &'static str, pace: Pace, start: Start) -> Self {
        Self {
            sink,
            start,
            confirmed: Nodes::new(),
            pending: BTreeMap::new(),
            gone: BTreeMap::new(),
            schedule: Schedule::new(pace),
            failures: 0,
        }
    }

    /// Takes over a report from an earlier run, which may have sent it.
    pub fn restore(&mut self, report: Report) {
        let pending = Pending { since: report.time, report: report.into(), may_have_arrived: true, failures: 0 };
        self.pending.insert(pending.report.node.clone(), pending);
    }

    /// Takes the sink to know of each of these Nodes in turn, so that it hears of each one's end.
    pub fn report_gone(&mut self, name: &Text, mut gone: Gone) {
        self.confirmed.extend(gone.pop_front().map(|node| (name.clone(), node)));
        self.gone.extend((!gone.is_empty()).then(|| (name.clone(), gone)));
    }

    /// Starts reporting, once the nodes have first been listed.
    pub fn begin(&mut self, context: &mut Context<'_>) {
        if self.start == Start::Skip {
            self.confirmed = context.all_nodes();
        }
        let first = if self.start == Start::Replay { Kind::Sync } else { Kind::Added };
        let mut names: Vec<Text> = context
            .nodes
            .iter()
            .map(|(key, _)| &key.name)
            .chain(self.confirmed.keys())
            .chain(self.pending.keys())
            .cloned()
            .collect();
        names.sort();
        names.dedup();
        for name in names {
            if self.revise(&name, first, context).is_some() {
                self.schedule.push(name, 0);
            }
        }
        self.start = Start::Resume;
        self.schedule.changed(context.now.steady);
        *context.revision += 1;
    }

    /// A change to a node that has a report already waits for that one's turn.
    pub fn changed(&mut self, name: &Text, context: &mut Context<'_>) {
        if !self.pending.contains_key(name) {
            self.revise(name, Kind::Added, context);
        }
        self.schedule.changed(context.now.steady);
    }

    /// When [`Self::take`] is next worth calling, if the ledger stays as it is.
    pub fn due(&self, saved: u64, now: Instant) -> Option<Instant> {
        self.schedule.due(self.sendable(saved), now)
    }

    /// The reports of the next delivery, or none. [`Self::finish`] must follow.
    pub fn take(&mut self, saved: u64, context: &mut Context<'_>) -> Vec<Arc<Report>> {
        let (saved, now) = (self.sendable(saved), context.now.steady);
        let mut reports = Vec::new();
        if self.schedule.due(saved, now).is_none_or(|due| due > now) {
            return reports;
        }
        while let Some(name) = self.schedule.pop(saved, now) {
            // While all goes well a report is sent as it was made. Otherwise a node that changes faster than the
            // state file is written would never be reported.
            let as_made =
                self.pending.get(&name).filter(|pending| !self.is_burst() && pending.failures == self.failures);
            reports.extend(
                as_made.map(|pending| Arc::clone(&pending.report)).or_else(|| self.revise(&name, Kind::Added, context)),
            );
            if !self.is_burst() && !reports.is_empty() {
                break;
            }
        }
        if !reports.is_empty() {
            self.schedule.started();
        }
        reports
    }

    pub fn finish(&mut self, reports: &[Arc<Report>], outcome: Result<(), &Failure>, context: &mut Context<'_>) {
        let names = reports.iter().map(|report| report.node.clone());
        if let Err(failure) = outcome {
            self.failures += 1;
            for name in names.clone() {
                self.pending.entry(name).and_modify(|pending| pending.may_have_arrived |= failure.may_have_arrived);
            }
            return match failure.rejected {
                true => self.schedule.rejected(names, failure.wait, context.now.steady),
                false => self.schedule.failed(names, failure.wait, context.now.steady),
            };
        }
        self.schedule.succeeded();
        *context.revision += 1;
        for report in reports {
            self.pending.remove(&report.node);
            match &report.to {
                Some(node) => self.confirmed.insert(report.node.clone(), Arc::clone(node)),
                None => self.confirmed.remove(&report.node),
            };
            if let Some(gone) = report.to.is_none().then(|| self.gone.remove(&report.node)).flatten() {
                self.report_gone(&report.node, gone);
            }
            self.schedule.forget(&report.node);
            self.revise(&report.node, Kind::Added, context);
        }
    }

    pub fn is_failing(&self) -> bool {
        self.schedule.is_failing()
    }

    fn is_burst(&self) -> bool {
        matches!(self.schedule.pace, Pace::Burst { .. })
    }

    /// A report is saved before it is sent, so that a restart knows what may have arrived. A burst need not wait for
    /// that, because its sink learns only that something changed.
    fn sendable(&self, saved: u64) -> u64 {
        if self.is_burst() { u64::MAX } else { saved }
    }

    /// Brings the report of a node that is not scheduled up to date. A new report is scheduled; one that stands is
    /// returned.
    fn revise(&mut self, name: &Text, first: Kind, context: &mut Context<'_>) -> Option<Arc<Report>> {
        let (from, current): (State, State) = (self.confirmed.get(name).cloned(), context.nodes.named(name).cloned());
        let old = self.pending.get(name);
        let unconfirmed = old.map(|old| Unconfirmed { report: &old.report, may_have_arrived: old.may_have_arrived });
        match report::next(&from, unconfirmed, &current, first) {
            Next::Same => return old.map(|old| Arc::clone(&old.report)),
            Next::Nothing => {
                *context.revision += u64::from(self.pending.remove(name).is_some());
                self.schedule.forget(name);
            }
            Next::New { uid, kind, to, doubt } => {
                let (time, id) = (context.now.wall, format!("{:032x}", context.ids.u128(..)));
                let since = old.map_or(time, |old| old.since);
                let report = Report { node: name.clone(), uid, kind, id, time, from, to, doubt }.into();
                self.pending
                    .insert(name.clone(), Pending { report, since, may_have_arrived: false, failures: self.failures });
                *context.revision += 1;
                self.schedule.push(name.clone(), *context.revision);
            }
        }
        None
    }
}
