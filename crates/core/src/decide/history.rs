//! A node's past: its record, its boots, and what only this process remembers.

use internment::ArcIntern;
use taintgate_base::{Text, Time, taint::TaintId};

use super::{namespace_selector::ExpectedPod, onset::Pending, window::Followed};
use crate::{
    facts::{
        Node,
        clock::{Clock, GRACE},
        index::{Era, Freshness, Origin, Seen, Sighting, registered},
        record::{Entry, Found, Record, Window},
    },
    rules::{Gate, GateId, Rules},
};

/// What is carried from one decision to the next without being written. Its lists by policy are sorted.
///
/// Losing it is safe: delays start again, so they can grow and never shrink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub(super) streaks: Vec<Streak>,
    /// Taints that a gate holds and the record does not name yet, such as the webhook's. Without this, a node that
    /// leaves the selector before it is adopted would keep them.
    pub(super) unrecorded: Box<[TaintId]>,
    /// For each hold that the record does not have yet, the foreign taints that were there before it. When a policy
    /// arrives, most nodes have the same list.
    found: Option<ArcIntern<Vec<UnrecordedHold>>>,
    pub(super) onsets: Option<ArcIntern<Vec<Pending>>>,
    /// While the node is young, the policies that released it and are gone. One that an annotation makes comes back
    /// when its DaemonSet is made again, and that is no arrival.
    pub(super) released_by: Box<[Text]>,
    pub(super) expected_pods: Vec<(Text, ExpectedPod)>,
    /// The windows that the record does not have as they stand, and the boot that they are of.
    pub(super) windows: Vec<Followed>,
    pub(super) era: Option<Era>,
    /// The latest time, on the node's clock, at which an awaited pod was seen to have turned Ready.
    pub(super) latest_met: Time,
    /// Whether a heartbeat alone can change the decision.
    pub(crate) heeds_heartbeats: bool,
}

/// The gate's item in a list that is sorted by policy.
pub(super) fn of_policy<'a, T>(list: &'a [T], gate: &Gate, policy: impl Fn(&T) -> &Text) -> Option<&'a T> {
    list.binary_search_by(|item| policy(item).cmp(&gate.name)).ok().map(|at| &list[at])
}

/// What a decision writes down as it goes from gate to gate.
pub(super) struct Notes {
    pub clock: Clock,
    pub memory: Memory,
    pub unrecorded_holds: Vec<UnrecordedHold>,
    pub onsets: Vec<Pending>,
    /// Those that the record is to have.
    pub windows: Vec<Window>,
}

impl Notes {
    pub fn after(last: &Memory, history: &History<'_>, now: Time) -> Self {
        let memory = Memory { era: Some(history.sighting.era), latest_met: last.latest_met, ..Memory::default() };
        Self { clock: Clock::at(now), memory, unrecorded_holds: Vec::new(), onsets: Vec::new(), windows: Vec::new() }
    }

    pub fn into_memory(mut self) -> Memory {
        self.memory.streaks.shrink_to_fit();
        let found = (!self.unrecorded_holds.is_empty()).then(|| ArcIntern::new(self.unrecorded_holds));
        let onsets = (!self.onsets.is_empty()).then(|| ArcIntern::new(self.onsets));
        Memory { found, onsets, heeds_heartbeats: self.clock.heeds_heartbeats, ..self.memory }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct UnrecordedHold {
    pub policy: Text,
    /// A policy that goes live begins its holds afresh.
    pub dry_run: bool,
    pub found: Vec<Text>,
}

/// An unbroken run of a gate's requirements holding, or of their failing.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Streak {
    pub policy: Text,
    pub trend: Trend,
    pub since: Time,
}

impl Streak {
    pub fn is_failure(&self) -> bool {
        !matches!(self.trend, Trend::Met(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trend {
    /// With the latest time at which a requirement turned true. A later one means that one flapped unseen.
    Met(Time),
    /// Only a report's age stands in the way. That time is no part of a failure.
    Stale,
    Failing,
}

impl Trend {
    /// The time moves back when a second condition under `AnyOf` comes to count, or a requirement goes. That is no break.
    pub fn goes_on_as(self, next: Self) -> bool {
        if let (Self::Met(old), Self::Met(new)) = (self, next) { new <= old } else { self == next }
    }
}

pub(super) struct History<'a> {
    pub record: Option<&'a Record>,
    /// Each gate's entry in it.
    recorded: Vec<Option<&'a Entry>>,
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
    /// For a gate that has not opened in this boot, and does not trust a report of unknown age.
    pub freshness: Freshness<'a>,
}

impl<'a> History<'a> {
    pub fn of(rules: &Rules, seen: &'a Seen, sighting: &'a Sighting) -> Self {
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
        let set_back =
            sighting.origin == Origin::Rebooted { set_back: true } || recorded.is_some_and(|record| record.set_back);
        let began = if rebooted.is_some() { booted } else { registered(node, sighting) };
        let freshness = Freshness { node, sighting, rebooted: rebooted.is_some(), began, set_back, trusting: false };
        // Both are sorted by name.
        let mut entries = record.iter().flat_map(|record| &record.gates).peekable();
        let entry_of = |gate: &Gate| {
            while entries.next_if(|entry| entry.policy != gate.name && entry.policy < gate.name).is_some() {}
            entries.next_if(|entry| entry.policy == gate.name)
        };
        let (recorded, boot_seen) = (rules.gates.iter().map(entry_of).collect(), seen.boot_seen);
        Self { record, recorded, boot, rebooted, just_rebooted, booted, boot_seen, sighting, freshness }
    }

    /// Whether the node is in its first boot, and within [`GRACE`] of its creation.
    pub fn is_new(&self, node: &Node, clock: &mut Clock) -> bool {
        self.rebooted.is_none() && !clock.reached(node.created + GRACE)
    }

    /// The record with these entries. A reboot that was recorded without a date gets none later, which spares an
    /// upgrade a write to every node that has ever rebooted.
    pub fn record_of(&self, uid: &Text, entries: Vec<Entry>, found: Option<Found>, windows: Vec<Window>) -> Record {
        let undated = self.record.is_some_and(|old| old.boot == self.boot && old.booted.is_none());
        let mut record = Record::new(uid.clone(), self.boot.clone(), self.rebooted, entries);
        record.booted = self.booted.filter(|_| !undated);
        record.set_back = self.freshness.set_back && record.gates.iter().any(|entry| entry.phase.is_unproven());
        record.found = found.filter(|_| record.gates.iter().any(|entry| entry.phase.is_held()));
        // Windows are no reason for a write.
        record.windows = self.record.map(|old| old.windows.clone()).unwrap_or_default();
        if self.record != Some(&record) {
            record.windows = windows.into();
        }
        record
    }

    /// The foreign taints that the node has carried since the gate closed, if it is closed and they are known.
    pub fn found<'m>(&'m self, id: GateId, gate: &Gate, memory: &'m Memory) -> Option<&'m [Text]> {
        self.recorded_found(id, gate).or_else(|| {
            let hold = of_policy(memory.found.as_ref()?, gate, |hold| &hold.policy)?;
            (hold.dry_run == gate.policy.dry_run).then_some(&hold.found[..])
        })
    }

    pub fn recorded_found(&self, id: GateId, gate: &Gate) -> Option<&'a [Text]> {
        self.recorded(id).filter(|entry| entry.phase.is_held() && !gate.policy.dry_run)?;
        Some(self.record?.found.as_ref()?.get(&gate.name).map_or(&[], Vec::as_slice))
    }

    /// A gate's entry as it is stored.
    pub fn recorded(&self, id: GateId) -> Option<&'a Entry> {
        self.recorded[id]
    }

    /// All that are stored, those of policies that are gone too.
    pub fn entries(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.record.into_iter().flat_map(|record| &record.gates)
    }
}
