//! From all the gates' verdicts to the one write that a node needs.
//!
//! A taint that no gate owns on this node, and that the record does not name, is copied through untouched.

use std::time::Duration;

use taintgate_api::keys;

use super::{Cause, Facts, Memory, Verdict, history::History, records};
use crate::{
    Text, Time,
    facts::Node,
    record::{Entry, Phase, Record, Stored},
    rules::Rules,
    taint::{Taint, TaintId},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patch {
    /// The node's whole list, if it changes.
    pub taints: Option<Vec<Taint>>,
    /// Annotations to set or remove: the record, and the times of readiness.
    pub annotations: Vec<(String, Option<String>)>,
    pub changes: Vec<TaintChange>,
    /// The holds that it ends, and how long each lasted.
    pub holds_ended: Vec<(Text, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaintChange {
    pub taint: Taint,
    pub added: bool,
    /// Empty for a leftover that no policy names.
    pub policy: Text,
    pub cause: Cause,
    /// The cause in words.
    pub why: String,
}

/// Completes the verdicts with what depends on the other gates, and returns the write, if one is needed.
pub(super) fn settle(
    rules: &Rules,
    verdicts: &mut [Verdict<'_>],
    facts: Facts<'_>,
    history: &History<'_>,
    memory: &mut Memory,
    now: Time,
) -> Option<Patch> {
    let node = &facts.seen.node;
    let live: Vec<&Verdict<'_>> = verdicts.iter().filter(|verdict| !verdict.gate.policy.dry_run).collect();
    let mut entries: Vec<Entry> = live.iter().filter_map(|verdict| verdict.entry.clone()).collect();
    let needed: Vec<TaintId> = entries.iter().flat_map(|entry| entry.taints.iter().cloned()).collect();
    let claimed = |verdict: &Verdict<'_>, id: &TaintId| verdict.gate.taints().any(|taint| taint.is(id));
    let ours = |id: &TaintId| {
        let frozen = || live.iter().any(|verdict| verdict.gate.fault.is_some() && claimed(verdict, id));
        records(history.record, id)
            || facts.memory.unrecorded.contains(id)
            || live.iter().any(|verdict| verdict.owns && claimed(verdict, id))
            || (rules.settings.sweeps(&id.key) && !frozen())
    };
    let going: Vec<TaintId> = node.taints.iter().map(Taint::id).filter(|id| !needed.contains(id) && ours(id)).collect();
    let staying = hold_back(&mut entries, &going, facts, history);

    let mut patch = Patch::default();
    let mut taints = node.taints.clone();
    // A guess about labels must not set the value where another policy really selects the node.
    let (sure, guessing): (Vec<&Verdict<'_>>, Vec<_>) = live.iter().partition(|verdict| verdict.selected);
    let mut placed: Vec<TaintId> = facts.pinned.to_vec();
    for (verdict, wanted) in sure.iter().chain(&guessing).filter_map(|verdict| Some((verdict, verdict.wants?))) {
        let id = wanted.id();
        if placed.contains(&id) {
            continue;
        }
        placed.push(id.clone());
        match taints.iter_mut().find(|taint| taint.is(&id)) {
            Some(taint) if taint.value == wanted.value || !verdict.selected => continue,
            Some(taint) => taint.value = wanted.value.clone(),
            None => taints.push(wanted.clone()),
        }
        patch.changes.push(change(wanted, true, verdict));
    }
    for taint in taints.extract_if(.., |taint| going.contains(&taint.id()) && !staying.contains(&taint.id())) {
        patch.changes.push(removal(taint, verdicts, history));
    }

    let held = |id: &TaintId| needed.contains(id) || facts.memory.unrecorded.contains(id);
    memory.unrecorded =
        node.taints.iter().map(Taint::id).filter(|id| held(id) && !records(history.record, id)).collect();
    patch.holds_ended = (history.record.iter().flat_map(|record| &record.gates))
        .filter(|old| old.phase.is_held() && entries.iter().any(|new| new.policy == old.policy && new.phase.is_open()))
        .map(|old| (old.policy.clone(), now.since(old.since)))
        .collect();
    count(verdicts, &needed, &going, node);
    patch.annotations = stamps(rules, verdicts, &entries, &taints, node, now);
    let record = (!entries.is_empty()).then(|| history.record_of(&node.uid, entries));
    if record.as_ref() != history.record || matches!(node.record, Stored::Corrupt(_)) {
        patch.annotations.push((rules.settings.record_key(), record.as_ref().map(Record::encode)));
    }
    patch.taints = (!patch.changes.is_empty()).then_some(taints);
    (patch.taints.is_some() || !patch.annotations.is_empty()).then_some(patch)
}

/// Keeps the record true when some taints cannot change, and returns the taints that cannot go yet.
///
/// A gate whose new taint cannot be added keeps its old one. A gate whose taint cannot be removed keeps naming it.
fn hold_back(entries: &mut Vec<Entry>, going: &[TaintId], facts: Facts<'_>, history: &History<'_>) -> Vec<TaintId> {
    let mut staying = facts.pinned.to_vec();
    if staying.is_empty() {
        return staying;
    }
    let unplaceable = |id: &TaintId| facts.pinned.contains(id) && !facts.seen.node.carries(id);
    let unplaced: Vec<Entry> = entries.extract_if(.., |entry| entry.taints.iter().any(unplaceable)).collect();
    for old in unplaced.iter().filter_map(|entry| history.entry(&entry.policy)) {
        staying.extend(old.taints.iter().cloned());
        entries.push(old);
    }
    for old in history.record.iter().flat_map(|record| &record.gates).filter_map(|old| history.entry(&old.policy)) {
        let stuck: Vec<TaintId> =
            old.taints.iter().filter(|id| going.contains(id) && staying.contains(id)).cloned().collect();
        match entries.iter_mut().find(|entry| entry.policy == old.policy) {
            _ if stuck.is_empty() => {}
            Some(entry) if *entry == old => {}
            Some(entry) if !entry.taints.is_empty() => entry.taints.extend(stuck),
            Some(entry) => *entry = Entry { taints: stuck, ..old },
            None => entries.push(Entry { taints: stuck, ..old }),
        }
    }
    entries.sort_by(|a, b| a.policy.cmp(&b.policy));
    staying
}

fn change(taint: &Taint, added: bool, verdict: &Verdict<'_>) -> TaintChange {
    let why = match verdict.cause {
        _ if !added && verdict.wants.is_some() => "the policy now uses another taint".to_owned(),
        Cause::Waiting | Cause::Frozen => verdict.waits_for().message,
        Cause::Rebooted => format!("the node rebooted; {}", verdict.waits_for().message),
        Cause::Ready => "every requirement holds".to_owned(),
        Cause::NothingAwaited => "nothing is awaited on this node".to_owned(),
        Cause::NotSelected => "the node is not selected".to_owned(),
        Cause::Bypassed => format!("the node is labelled {}=true", keys::BYPASS),
        Cause::TimedOut => format!("the timeout has passed, although {}", verdict.waits_for().message),
        Cause::Spared => "the node has been released".to_owned(),
        Cause::Dedicated => "the node is dedicated".to_owned(),
    };
    TaintChange { taint: taint.clone(), added, policy: verdict.gate.name.clone(), cause: verdict.cause, why }
}

fn removal(taint: Taint, verdicts: &[Verdict<'_>], history: &History<'_>) -> TaintChange {
    let id = taint.id();
    let recorded = history.record.and_then(|record| record.gates.iter().find(|entry| entry.taints.contains(&id)));
    let verdict = verdicts.iter().filter(|verdict| !verdict.gate.policy.dry_run).find(|verdict| match recorded {
        Some(entry) => verdict.gate.name == entry.policy,
        None => verdict.gate.taints().any(|own| own.is(&id)),
    });
    verdict.map(|verdict| change(&taint, false, verdict)).unwrap_or_else(|| TaintChange {
        taint,
        added: false,
        policy: recorded.map(|entry| entry.policy.clone()).unwrap_or_default(),
        cause: Cause::NotSelected,
        why: "no policy enforces it any more".to_owned(),
    })
}

/// The changes to the annotations that say when the node had all its gates open.
fn stamps(
    rules: &Rules,
    verdicts: &[Verdict<'_>],
    entries: &[Entry],
    taints: &[Taint],
    node: &Node,
    now: Time,
) -> Vec<(String, Option<String>)> {
    let has = |key: &str| node.stamps.iter().any(|(stamp, _)| *stamp == key);
    let phases = || entries.iter().map(|entry| entry.phase).filter(|phase| *phase != Phase::Dedicated);
    let undecided = |verdict: &Verdict<'_>| {
        !verdict.gate.policy.dry_run
            && verdict.entry.is_none()
            && (verdict.held_since.is_some() || verdict.unmet().next().is_some())
    };
    let clear = phases().all(Phase::is_open) && !verdicts.iter().any(undecided);
    let set = |keys: [String; 2]| {
        keys.into_iter().filter(|key| !has(key)).map(|key| (key, Some(now.second().to_string()))).collect()
    };
    match &rules.settings.nidhogg {
        Some(config) if clear && !taints.iter().any(|taint| rules.settings.sweeps(&taint.key)) => {
            set(["first-time-ready", "ready-since"].map(|name| format!("{}/{name}", config.prefix)))
        }
        None if clear && phases().next().is_some() => {
            set([keys::FIRST_TIME_READY, keys::READY_SINCE].map(str::to_owned))
        }
        None if has(keys::READY_SINCE) && !(phases().next().is_some() && phases().all(Phase::is_open)) => {
            vec![(keys::READY_SINCE.to_owned(), None)]
        }
        _ => Vec::new(),
    }
}

/// Says for each gate whether the node carries its taint on its account, or on no one's.
fn count(verdicts: &mut [Verdict<'_>], needed: &[TaintId], going: &[TaintId], node: &Node) {
    let selecting: Vec<_> = verdicts.iter().filter(|verdict| verdict.selected).map(|verdict| verdict.gate).collect();
    for verdict in verdicts {
        let gate = verdict.gate;
        let carried = || gate.taints().filter(|taint| node.carries(&taint.id()));
        let for_others = |id: TaintId| needed.contains(&id) || going.contains(&id);
        let recorded = |entry: &Entry| entry.taints.iter().any(|id| node.carries(id));
        if verdict.cause == Cause::Frozen
            && verdict.phase().is_none_or(|phase| !phase.is_held())
            && carried().all(|taint| for_others(taint.id()))
        {
            (verdict.held_since, verdict.stalled) = (None, false);
        }
        verdict.tainted = if gate.policy.dry_run {
            verdict.wants.is_some() || verdict.held_since.is_some()
        } else {
            verdict.entry.as_ref().is_some_and(recorded)
                || (verdict.selected && carried().any(|taint| !needed.contains(&taint.id())))
        };
        let selected =
            |id: &TaintId| selecting.iter().any(|other| gate.sees(other) && other.taints().any(|taint| taint.is(id)));
        // Policies for separate pools may share a key and differ in value.
        let same = |taint: &Taint| {
            node.taints.iter().any(|it| it.is(&taint.id()) && (it.value == taint.value || !gate.dedicates()))
        };
        let strands = |taint: &&Taint| !selected(&taint.id()) && !for_others(taint.id()) && same(taint);
        verdict.stranded = carried().find(strands).filter(|_| !verdict.unlabelled);
    }
}
