//! A node's past: its record, its boots, and what only this process remembers.

use crate::{
    Text, Time,
    index::{Seen, Sighting},
    record::{Entry, Record},
    taint::TaintId,
};

/// What is carried from one decision to the next without being written.
///
/// Losing it is safe: delays start again, so they can grow and never shrink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub(super) streaks: Vec<Streak>,
    /// Taints that a gate holds and the record does not name yet, such as the webhook's. Without this, a node that
    /// leaves the selector before it is adopted would keep them.
    pub(super) unrecorded: Vec<TaintId>,
}

/// An unbroken run of a gate's requirements holding, or of their failing.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Streak {
    pub policy: Text,
    pub trend: Trend,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trend {
    /// With the latest time at which a requirement turned true. A change means that one flapped unseen.
    Met(Time),
    /// Only a report's age stands in the way. That time is no part of a failure.
    Stale,
    Failing,
}

pub(super) struct History<'a> {
    pub record: Option<&'a Record>,
    pub boot: Text,
    /// When the present boot was first seen, if it is known to have replaced another.
    pub rebooted: Option<Time>,
    /// Whether the record still describes the boot before.
    pub just_rebooted: bool,
    /// After a reboot, the earliest time that is known to lie in the present boot, on the node's clock.
    pub booted: Option<Time>,
    /// When this process first saw the present boot ID.
    pub boot_seen: Time,
    pub sighting: &'a Sighting,
}

impl<'a> History<'a> {
    pub fn of(seen: &'a Seen, sighting: &'a Sighting) -> Self {
        let node = &seen.node;
        let record = node.record.valid();
        let known = record.map(|record| &record.boot).filter(|boot| !boot.is_empty());
        let boot = known.filter(|_| node.boot_id.is_empty()).unwrap_or(&node.boot_id).clone();
        let just_rebooted = known.is_some_and(|known| *known != boot);
        let unrecorded = just_rebooted || (known.is_none() && seen.boot_changed);
        let recorded = record.filter(|_| !unrecorded);
        let rebooted = if unrecorded { Some(seen.boot_seen) } else { recorded.and_then(|record| record.rebooted) };
        let dates = [recorded.and_then(|record| record.booted), sighting.heartbeat, sighting.announced];
        let booted = rebooted.and(dates.into_iter().flatten().min());
        Self { record, boot, rebooted, just_rebooted, booted, boot_seen: seen.boot_seen, sighting }
    }

    /// The record with these entries. A reboot that was recorded without a date gets none later, which spares an
    /// upgrade a write to every node that has ever rebooted.
    pub fn record_of(&self, uid: &Text, entries: Vec<Entry>) -> Record {
        let undated = self.record.is_some_and(|old| old.boot == self.boot && old.booted.is_none());
        Record::new(uid.clone(), self.boot.clone(), self.rebooted, entries).booted_at(self.booted.filter(|_| !undated))
    }

    /// A policy's entry as it is stored.
    pub fn recorded(&self, policy: &Text) -> Option<&'a Entry> {
        self.record?.entry(policy)
    }
}
