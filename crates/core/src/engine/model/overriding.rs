//! The model's side of NodeTaintOverrides: their watch, their expiry and their statuses.
//!
//! Their watch is no [`Feed`](crate::facts::index::Feed), because the engine must go on without it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use taintgate_api::overrides::{NodeTaintOverrideStatus, OverrideState};
use taintgate_base::{Text, Time};

use super::Model;
use crate::{
    decide::Decision,
    engine::OverrideWrite,
    facts::{
        index::Event,
        overrides::{Override, Overrides},
    },
    rules::Gate,
};

/// How long writes wait for a list of the overrides. A write without it could close a gate that one has opened.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Overriding {
    /// Set from the start of a list to its end: the names that it has shown.
    listed: Option<BTreeSet<Text>>,
    /// Until when writes wait for the first list.
    awaited_until: Option<Time>,
    watch: Watch,
    next_expiry: Option<Time>,
    /// For each override, how many nodes it spares.
    spared: HashMap<Text, u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Watch {
    #[default]
    Working,
    /// It counts as lost at this time.
    Failing(Time),
    Lost,
}

impl Overriding {
    pub fn is_awaited(&self) -> bool {
        self.awaited_until.is_some()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        let lost_at = if let Watch::Failing(at) = self.watch { Some(at) } else { None };
        self.awaited_until.into_iter().chain(self.next_expiry).chain(lost_at)
    }

    /// Replaces the overrides that spare one node.
    pub fn recount(&mut self, before: &[Text], after: &[Text]) {
        if before == after {
            return;
        }
        after.iter().for_each(|name| *self.spared.entry(name.clone()).or_default() += 1);
        before.iter().for_each(|name| *self.spared.entry(name.clone()).or_default() -= 1);
        self.spared.retain(|_, count| *count > 0);
    }
}

/// The overrides without which the node would be held.
pub(super) fn sparing(decision: &Decision<'_>) -> Box<[Text]> {
    let spared = decision.verdicts.iter().filter(|verdict| verdict.bypass.spares && verdict.is_live());
    spared.flat_map(|verdict| &verdict.bypass.overrides).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

impl Model {
    pub fn overrides(&self) -> &Arc<Overrides> {
        &self.index.overrides
    }

    pub(in crate::engine) fn await_overrides(&mut self, now: Time) {
        self.overriding.awaited_until = Some(now + PATIENCE);
    }

    pub(in crate::engine) fn apply_override(&mut self, event: Event<Override>, now: Time) {
        let shown =
            |listed: &mut Option<BTreeSet<Text>>, name: &Text| listed.as_mut().map(|names| names.insert(name.clone()));
        match event {
            Event::Listing => self.overriding.listed = Some(BTreeSet::new()),
            Event::Put(key, new) => {
                shown(&mut self.overriding.listed, &key.name);
                self.replace_override(&key.name, Some(new), now);
            }
            Event::Unreadable(key) => _ = shown(&mut self.overriding.listed, &key.name),
            Event::Delete(key) => self.replace_override(&key.name, None, now),
            Event::Listed => {
                let listed = self.overriding.listed.take().unwrap_or_default();
                let known: Vec<Text> = self.overrides().all().map(|stored| stored.name.clone()).collect();
                known
                    .iter()
                    .filter(|name| !listed.contains(name))
                    .for_each(|name| self.replace_override(name, None, now));
                self.overriding.awaited_until = None;
                self.set_override_watch(Watch::Working);
            }
            Event::Interrupted if self.overriding.watch == Watch::Working => {
                self.overriding.watch = Watch::Failing(now + super::PATIENCE)
            }
            Event::Interrupted => {}
            Event::Resumed => self.set_override_watch(Watch::Working),
        }
    }

    fn set_override_watch(&mut self, watch: Watch) {
        let before = std::mem::replace(&mut self.overriding.watch, watch);
        if (before == Watch::Lost) != (watch == Watch::Lost) {
            self.outdate_statuses();
        }
    }

    pub(in crate::engine) fn has_lost_overrides(&self) -> bool {
        self.overriding.watch == Watch::Lost
    }

    fn replace_override(&mut self, name: &Text, new: Option<Override>, now: Time) {
        let old = self.overrides().get(name);
        if old == new.as_ref() {
            return;
        }
        let [was, is] = [old, new.as_ref()].map(|version| version.filter(|version| version.is_active(now)));
        let changed = was.zip(is).map_or(was.or(is).is_some(), |(was, is)| !was.is_like(is));
        let all = &mut Arc::make_mut(&mut self.index.overrides).0;
        match new {
            Some(new) => all.insert(name.clone(), new),
            None => all.remove(name),
        };
        if changed {
            self.review_overrides(now);
        }
    }

    /// Ends the wait for the list, and the overrides whose time has come.
    pub(super) fn expire_overrides(&mut self, now: Time) {
        self.overriding.awaited_until.take_if(|until| *until <= now);
        if matches!(self.overriding.watch, Watch::Failing(at) if at <= now) {
            self.set_override_watch(Watch::Lost);
        }
        if self.overriding.next_expiry.is_some_and(|at| at <= now) {
            self.review_overrides(now);
        }
    }

    fn review_overrides(&mut self, now: Time) {
        self.overriding.next_expiry = self.overrides().active(now).map(|active| active.until).min();
        self.outdate_all();
        self.outdate_statuses();
    }

    /// Whether an override opens the gate on a node that it selects, or would on any that joined.
    pub(in crate::engine) fn is_overridden(&self, gate: &Gate, now: Time) -> bool {
        let is_general = |active: &Override| active.names(&gate.name) && active.reaches_every_node();
        !gate.dedicates()
            && (self.tallies.of(&gate.name).overridden > 0 || self.overrides().active(now).any(is_general))
    }

    pub fn override_status(&self, subject: &Override, now: Time) -> NodeTaintOverrideStatus {
        NodeTaintOverrideStatus {
            state: if subject.is_active(now) { OverrideState::Active } else { OverrideState::Expired },
            nodes: self.overriding.spared.get(&subject.name).copied().unwrap_or(0),
        }
    }

    /// The statuses that differ from the stored ones.
    pub(in crate::engine) fn override_writes(&self, now: Time) -> Vec<OverrideWrite> {
        let writes = self.overrides().all().filter_map(|subject| {
            let status = self.override_status(subject, now);
            (subject.status != Some(status)).then(|| OverrideWrite { subject: subject.clone(), status })
        });
        writes.collect()
    }
}
