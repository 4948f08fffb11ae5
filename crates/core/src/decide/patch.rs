//! The one write that a node needs: its taints, and the record of them.

use std::time::Duration;

use taintgate_base::{
    Text, Time,
    taint::{Taint, TaintId},
};

use super::{
    Cause, Context, Verdict,
    gate::stuck,
    jobs,
    scope::Scope,
    stamps,
    taints::{self, Fates},
};
use crate::{
    facts::{
        Node,
        clock::GRACE,
        jobs::JobRecord,
        record::{Entry, Found, Record, Stored, Window},
    },
    rules::Rules,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patch {
    /// The node's whole list, if it changes.
    pub taints: Option<Vec<Taint>>,
    pub changes: Vec<TaintChange>,
    pub annotations: Vec<(String, Annotation)>,
    /// The holds that it ends, and how long each lasted.
    pub holds_ended: Vec<(Text, Duration)>,
}

impl Patch {
    /// The same changes to taints, for a Node with no room for the record. An old record would contradict them, so it
    /// goes, and the taints that the new one would name are signed instead.
    pub(crate) fn without_record(mut self, node: &Node, rules: &Rules) -> Self {
        for (_, annotation) in std::mem::take(&mut self.annotations) {
            let Annotation::Record(record) = annotation else { continue };
            let named: Vec<&TaintId> =
                record.iter().flat_map(|record| &record.gates).flat_map(|entry| &entry.taints).collect();
            for taint in self.taints.iter_mut().flatten().filter(|_| rules.settings.nidhogg.is_none()) {
                if named.contains(&&taint.id()) {
                    *taint = taint.signed();
                }
            }
            if node.record != Stored::Absent {
                self.annotations.push((rules.settings.record_key(), Annotation::Record(None)));
            }
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaintChange {
    pub taint: Taint,
    pub added: bool,
    /// Empty for a leftover that no policy names.
    pub policy: Text,
    pub cause: Cause,
}

/// An annotation's new value, or its removal. Most decisions are never written, so it is not encoded before then.
#[derive(Clone, Debug, PartialEq)]
pub enum Annotation {
    Record(Option<Record>),
    Jobs(Option<JobRecord>),
    /// A time of readiness.
    Stamp(Option<Time>),
}

impl Annotation {
    pub fn encode(&self) -> Option<String> {
        match self {
            Self::Record(record) => record.as_ref().map(Record::encode),
            Self::Jobs(record) => record.as_ref().map(JobRecord::encode),
            Self::Stamp(time) => time.as_ref().map(ToString::to_string),
        }
    }
}

/// The write that the verdicts call for, if any. There is one scope for each verdict.
pub(super) fn write(
    verdicts: &[Verdict<'_>],
    scopes: &[Scope<'_>],
    fates: &Fates,
    windows: Vec<Window>,
    context: &Context<'_, '_>,
) -> Option<Patch> {
    let Context { rules, node, history, now, .. } = context;
    let live = verdicts.iter().filter(|verdict| verdict.is_live());
    let mut entries: Vec<Entry> = live.filter_map(|verdict| verdict.entry.clone()).collect();
    let staying = hold_back(&mut entries, fates, context);
    let changes = fates.changes(verdicts, &staying, context);
    let taints = (!changes.is_empty()).then(|| taints::changed(&changes, context));
    let mut annotations = stamps::changes(verdicts, &entries, taints.as_ref().unwrap_or(&node.taints), context);
    annotations.extend(jobs::record(verdicts, context));

    let found = found(verdicts, scopes, &entries, context);
    // Only the record tells that a new node has rebooted, and so may have pods that a taint would evict.
    let can_evict = |verdict: &Verdict<'_>| verdict.is_live() && verdict.selected && verdict.gate.can_evict();
    let tells_of_a_reboot = history.rebooted.is_some() && *now < node.created + GRACE && verdicts.iter().any(can_evict);
    let record =
        (!entries.is_empty() || tells_of_a_reboot).then(|| history.record_of(&node.uid, entries, found, windows));
    let mut holds_ended = Vec::new();
    if record.as_ref() != history.record || matches!(node.record, Stored::Corrupt(_)) {
        let is_open = |policy| record.as_ref().and_then(|new| new.entry(policy)).is_some_and(|new| new.phase.is_open());
        let ended = history.entries().filter(|old| old.phase.is_held() && is_open(&old.policy));
        holds_ended.extend(ended.map(|old| (old.policy.clone(), now.since(old.since))));
        annotations.push((rules.settings.record_key(), Annotation::Record(record)));
    }
    (taints.is_some() || !annotations.is_empty()).then_some(Patch { taints, changes, annotations, holds_ended })
}

/// The foreign taints that each closed gate found on the node. A pool's own may still be to come, with its labels.
fn found(
    verdicts: &[Verdict<'_>],
    scopes: &[Scope<'_>],
    entries: &[Entry],
    context: &Context<'_, '_>,
) -> Option<Found> {
    let is_held = |policy: &Text| {
        entries.binary_search_by(|entry| entry.policy.cmp(policy)).is_ok_and(|at| entries[at].phase.is_held())
    };
    let holding = (verdicts.iter().zip(scopes))
        .filter(|(verdict, scope)| verdict.is_live() && !scope.found.is_empty() && is_held(&verdict.gate.name));
    let is_awaited = context.is_unlabelled && verdicts.iter().any(Verdict::is_live);
    (!is_awaited).then(|| holding.map(|(verdict, scope)| (verdict.gate.name.clone(), scope.found.clone())).collect())
}

/// Keeps the record true when some taints cannot change, and returns the taints that cannot go yet.
///
/// A gate whose new taint cannot be added keeps its old one. A gate whose taint cannot be removed keeps naming it.
fn hold_back(entries: &mut Vec<Entry>, fates: &Fates, context: &Context<'_, '_>) -> Vec<TaintId> {
    let Context { facts, history, carried, now, .. } = context;
    let mut staying = facts.pinned.to_vec();
    if staying.is_empty() {
        return staying;
    }
    let unplaceable = |id: &TaintId| facts.pinned.contains(id) && !carried.has(id);
    let unplaced: Vec<Entry> = entries.extract_if(.., |entry| entry.taints.iter().any(unplaceable)).collect();
    for old in unplaced.iter().filter_map(|entry| history.record?.entry(&entry.policy)) {
        staying.extend(old.taints.iter().cloned());
        entries.push(stuck(old, history, *now));
    }
    for old in history.entries().map(|old| stuck(old, history, *now)) {
        let kept: Vec<TaintId> =
            old.taints.iter().filter(|id| fates.is_going(id) && staying.contains(id)).cloned().collect();
        match entries.iter_mut().find(|entry| entry.policy == old.policy) {
            _ if kept.is_empty() => {}
            Some(entry) if *entry == old => {}
            Some(entry) if !entry.taints.is_empty() => entry.taints.extend(kept),
            Some(entry) => *entry = Entry { taints: kept.into(), ..old },
            None => entries.push(Entry { taints: kept.into(), ..old }),
        }
    }
    entries.sort_by(|a, b| a.policy.cmp(&b.policy));
    staying
}
