//! From all the gates' verdicts to the node's taints.
//!
//! A taint that no gate owns on this node, and that the record does not name, is copied through untouched.

use std::time::Duration;

use ahash::HashSet;
use taintgate_base::taint::{Taint, TaintId};

use super::{Cause, Context, TaintChange, Verdict};
use crate::facts::clock::Clock;

/// How long a new node keeps a taint from admission whose policy is unknown. Admission may have seen that policy first.
const HEAD_START: Duration = Duration::from_secs(3);

/// What becomes of the taints that the live gates answer for.
pub(super) struct Fates {
    /// Those that a gate keeps on the node.
    needed: HashSet<TaintId>,
    /// Those that the node carries, and no gate keeps.
    going: HashSet<TaintId>,
}

impl Fates {
    pub fn of(verdicts: &[Verdict<'_>], context: &Context<'_, '_>, clock: &mut Clock) -> Self {
        let Context { rules, facts, node, carried, .. } = context;
        let entries = verdicts.iter().filter(|verdict| verdict.is_live()).filter_map(|verdict| verdict.entry.as_ref());
        let mut needed: HashSet<TaintId> = entries.flat_map(|entry| &entry.taints).cloned().collect();
        let marker = node.taints.iter().find(|taint| taint.is_marker());
        needed.extend(marker.filter(|_| verdicts.iter().any(Verdict::stops_scheduling)).map(Taint::id));
        let is_nidhogg = rules.settings.nidhogg.is_some();
        let mut is_admitted = |taint: &Taint| {
            let mut is_known = || {
                taint.is_marker()
                    || rules.claimants(taint).next().is_some()
                    || (facts.index.knows_rules()
                        && clock.reached(facts.seen.arrived.unwrap_or(node.created) + HEAD_START))
            };
            !is_nidhogg && node.was_admitted_with(taint) && is_known()
        };
        let is_ours = |taint: &&Taint| {
            let claimants = || rules.claimants(taint).map(|(id, _)| &verdicts[id]);
            let live = || claimants().filter(|verdict| verdict.is_live());
            carried.is_claimed(taint, rules, |id, _| verdicts[id].is_live().then(|| verdicts[id].owns()))
                || claimants().any(|verdict| verdict.lifts(taint))
                || (!live().any(Verdict::preserves)
                    && (facts.memory.unrecorded.contains(&taint.id()) || is_admitted(taint)))
                || (rules.settings.sweeps(&taint.key) && live().all(|verdict| verdict.gate.fault.is_none()))
        };
        let unneeded = node.taints.iter().filter(|taint| !needed.contains(&taint.id()));
        Self { going: unneeded.filter(is_ours).map(Taint::id).collect(), needed }
    }

    pub fn is_needed(&self, id: &TaintId) -> bool {
        self.needed.contains(id)
    }

    pub fn is_going(&self, id: &TaintId) -> bool {
        self.going.contains(id)
    }

    /// Whether some gate keeps the taint, or removes it.
    pub fn is_settled(&self, id: &TaintId) -> bool {
        self.is_needed(id) || self.is_going(id)
    }

    /// The node's taints that a gate holds or has held, and that the record does not name.
    pub fn unrecorded(&self, context: &Context<'_, '_>) -> Box<[TaintId]> {
        let unrecorded = context
            .node
            .taints
            .iter()
            .filter(|taint| !taint.is_signed())
            .map(Taint::id)
            .filter(|id| context.carried.recorded_for(id).is_none());
        unrecorded.filter(|id| self.is_needed(id) || context.facts.memory.unrecorded.contains(id)).collect()
    }

    /// The additions and new values, and then the removals of all that go and are not `staying`.
    pub fn changes(
        &self,
        verdicts: &[Verdict<'_>],
        staying: &[TaintId],
        context: &Context<'_, '_>,
    ) -> Vec<TaintChange> {
        let Context { rules, facts, node, carried, history, .. } = context;
        let mut changes = Vec::new();
        let mut placed: HashSet<TaintId> = facts.pinned.iter().cloned().collect();
        // A guess about labels must not set the value where another policy really selects the node.
        let live = |selected| verdicts.iter().filter(move |verdict| verdict.is_live() && verdict.selected == selected);
        for verdict in live(true).chain(live(false)) {
            let Some(wanted) = verdict.wants().filter(|wanted| placed.insert(wanted.id())) else { continue };
            // Nidhogg knows its taints by their keys, and leaves their values alone.
            let sets_value = verdict.selected && rules.settings.nidhogg.is_none();
            if carried.get(&wanted.id()).is_none_or(|taint| taint.value != wanted.value && sets_value) {
                let (policy, cause) = (verdict.gate.name.clone(), Cause::of(verdict, history.just_rebooted));
                changes.push(TaintChange { taint: wanted.clone(), added: true, policy, cause });
            }
        }
        let removed = node.taints.iter().filter(|taint| self.is_going(&taint.id()) && !staying.contains(&taint.id()));
        let (marker, removed): (Vec<&Taint>, Vec<_>) = removed.partition(|taint| taint.is_marker());
        changes.extend(removed.into_iter().map(|taint| removal(taint, verdicts, context)));
        // It goes for the same reason as the last gate's taint.
        let last = changes.last().filter(|last| !last.added).map(|last| (last.policy.clone(), last.cause.clone()));
        let (policy, cause) = last.unwrap_or((Default::default(), Cause::NothingAwaited));
        changes.extend(marker.first().map(|taint| TaintChange {
            taint: (*taint).clone(),
            added: false,
            policy,
            cause,
        }));
        changes
    }
}

fn removal(taint: &Taint, verdicts: &[Verdict<'_>], context: &Context<'_, '_>) -> TaintChange {
    let recorded = context.carried.recorded_for(&taint.id());
    let claimants = || context.rules.claimants(taint).map(|(id, _)| &verdicts[id]);
    let owner = match recorded {
        Some(entry) => context.rules.id_of(&entry.policy).map(|id| &verdicts[id]).filter(|verdict| verdict.is_live()),
        None => claimants().find(|verdict| verdict.is_live()),
    };
    let (policy, cause) = match (owner, claimants().find(|verdict| verdict.lifts(taint))) {
        (owner, Some(lifter)) if !owner.is_some_and(Verdict::owns) => {
            (Some(&lifter.gate.name), Cause::bypassed(lifter))
        }
        (Some(owner), _) if owner.wants().is_some() => (Some(&owner.gate.name), Cause::Replaced),
        (Some(owner), _) => (Some(&owner.gate.name), Cause::of(owner, context.history.just_rebooted)),
        (None, _) => (recorded.map(|entry| &entry.policy), Cause::Unenforced),
    };
    TaintChange { taint: taint.clone(), added: false, policy: policy.cloned().unwrap_or_default(), cause }
}

/// The node's whole list after these changes.
pub(super) fn changed(changes: &[TaintChange], context: &Context<'_, '_>) -> Vec<Taint> {
    let by_id: ahash::HashMap<TaintId, &TaintChange> =
        changes.iter().map(|change| (change.taint.id(), change)).collect();
    let kept = context.node.taints.iter().filter_map(|taint| match by_id.get(&taint.id()) {
        None => Some(taint.clone()),
        Some(change) => change.added.then(|| Taint { value: change.taint.value.clone(), ..taint.clone() }),
    });
    let new = changes.iter().filter(|change| !context.carried.has(&change.taint.id()));
    kept.chain(new.map(|change| change.taint.clone())).collect()
}
