//! One gate's verdict on one node: gathers what the transition needs, and turns its result into a record entry.

use taintgate_api::{keys, policy::TimeoutAction};

use super::{
    Cause, Check, Clock, Facts, GRACE, Memory, Verdict,
    awaited::{Awaited, awaited},
    check::check,
    freshness::{Age, Freshness},
    history::History,
    phase::{Situation, lifted, step},
    records,
    scope::Scope,
};
use crate::{
    Time,
    facts::Node,
    index::{Origin, Seen},
    record::{Entry, Phase},
    rules::{FaultKind, Gate},
    taint::{Effect, Taint, TaintId},
};

pub(super) fn judge<'r>(
    gate: &'r Gate,
    scope: &Scope<'r>,
    facts: Facts<'_>,
    history: &History<'_>,
    memory: &mut Memory,
    clock: &mut Clock,
) -> Verdict<'r> {
    let node = &facts.seen.node;
    let prior = history.entry(&gate.name).filter(|_| !gate.policy.dry_run);
    let unproven = !scope.applying.is_empty() && prior.as_ref().is_none_or(|entry| !entry.phase.was_released());
    let freshness = unproven.then(|| {
        let is_news = prior.is_none() && !carries(gate, node, history) && !has_joined(facts.seen, gate, clock);
        Freshness::of(node, history, is_news)
    });
    let (checks, ages): (Vec<Check<'r>>, Vec<Age>) =
        scope.applying.iter().map(|applying| check(applying, node, facts.index, freshness.as_ref(), clock)).unzip();
    let mut verdict = Verdict {
        gate,
        selected: scope.selected,
        matched: !scope.applying.is_empty() || (scope.selected && gate.dedicates()),
        checks,
        entry: None,
        cause: Cause::NotSelected,
        held_since: None,
        release_at: None,
        tainted: false,
        stranded: None,
        stalled: false,
        limited: false,
        unlabelled: scope.unlabelled,
        wants: None,
        owns: scope.selected && gate.fault.is_none(),
    };
    if gate.fault.is_some() {
        freeze(&mut verdict, prior, node, history, clock);
    } else if gate.dedicates() && verdict.selected {
        verdict.wants = gate.taints().next();
        verdict.cause = Cause::Dedicated;
        verdict.entry = Some(enter(&verdict, Phase::Dedicated, prior.as_ref(), clock.now));
    } else if verdict.selected || verdict.matched {
        let awaited = match awaited(gate, &verdict.checks, &ages, facts.memory, memory, clock.now) {
            Awaited::MetSince(since) if history.rebooted.is_some() => {
                Awaited::MetSince(since.max(history.boot_seen.min(clock.now)))
            }
            // The node may have recovered long ago, and a new leader lists its pods last.
            Awaited::Unknown if history.rebooted.is_some() && history.sighting.origin == Origin::Listed => {
                Awaited::Unsure
            }
            awaited => awaited,
        };
        advance(&mut verdict, prior, awaited, facts, history, clock);
    }
    verdict
}

fn advance(
    verdict: &mut Verdict<'_>,
    prior: Option<Entry>,
    awaited: Awaited,
    facts: Facts<'_>,
    history: &History<'_>,
    clock: &mut Clock,
) {
    let (gate, node) = (verdict.gate, &facts.seen.node);
    let Some(claim) = &gate.policy.claim else { return };
    let carried = carries(gate, node, history);
    let joined = has_joined(facts.seen, gate, clock);
    let empty = joined && history.rebooted.is_none();
    let evicting = carried || prior.iter().flat_map(|entry| &entry.taints).any(|id| evicts(id) && node.carries(id));
    let would_evict = claim.taint.effect == Effect::NoExecute && !evicting && !empty;
    // A place under `retaint.max` that was given for a milder effect is no leave to evict: the node must ask anew.
    let demoted =
        would_evict && prior.as_ref().is_some_and(|it| it.phase.uses_budget() && !it.taints.iter().any(evicts));
    let prior = prior.map(|entry| if demoted { Entry { phase: Phase::Held, ..entry } } else { entry });
    let rebooting = history.just_rebooted && history.sighting.origin != Origin::Listed;
    let phase = match prior.as_ref().map(|entry| entry.phase) {
        None | Some(Phase::Pending | Phase::Dedicated) if carried => Some(Phase::Held),
        // What holds may be left over from the boot before, so `releaseDelay` must pass first.
        Some(Phase::Pending) if rebooting && !would_evict && matches!(awaited, Awaited::MetSince(_)) => {
            Some(Phase::Held)
        }
        Some(Phase::Dedicated) => None,
        phase => phase,
    };
    let since = match (&prior, awaited) {
        (Some(entry), _) if entry.phase.is_held() => entry.since,
        // A dry run has no record to count from.
        (_, Awaited::UnmetSince(since) | Awaited::StaleSince(since)) if gate.policy.dry_run => since,
        _ => clock.now,
    };
    let counted = history.record.and_then(|record| record.entry(&gate.name)).is_some_and(|it| it.phase.uses_budget());
    let yields = counted && would_evict && phase == Some(Phase::Held);
    let has_room = (facts.has_room)(&gate.name) && !yields;
    let bypassed = is_bypassed(node);
    let situation = Situation { policy: &gate.policy, phase, since, awaited, would_evict, joined, bypassed, has_room };
    let step = step(&situation, clock);

    (verdict.stalled, verdict.limited, verdict.release_at) = (step.stalled, step.limited && !yields, step.release_at);
    verdict.cause = if step.cause == Cause::Waiting && history.just_rebooted { Cause::Rebooted } else { step.cause };
    let Some(phase) = step.phase else { return };
    verdict.held_since = phase.is_held().then_some(since);
    if phase == Phase::Held && would_evict {
        // It keeps the taint it has until the limits allow the one that evicts.
        verdict.entry = prior;
        return;
    }
    verdict.wants = phase.is_held().then_some(if phase == Phase::Retainted { &claim.retaint } else { &claim.taint });
    verdict.entry = Some(enter(verdict, phase, prior.as_ref(), verdict.held_since.unwrap_or(clock.now)));
}

/// A frozen gate neither adds its taint nor releases, except by the bypass label or `timeout.action: Release`.
fn freeze(verdict: &mut Verdict<'_>, prior: Option<Entry>, node: &Node, history: &History<'_>, clock: &mut Clock) {
    let gate = verdict.gate;
    let phase = prior.as_ref().map(|entry| entry.phase);
    let recorded = prior.as_ref().filter(|entry| entry.phase.is_held());
    let preset = verdict.selected && carries(gate, node, history);
    let since =
        recorded.map(|entry| entry.since).or(preset.then(|| node.created.max(gate.created.unwrap_or(gate.seen))));
    let emptied = gate.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::NoRequirements);
    let overdue = since.is_some_and(|since| clock.reached(since + gate.policy.timeout));
    let (phase, cause) = match since.filter(|_| !gate.dedicates() && phase != Some(Phase::Dedicated)) {
        Some(_) if is_bypassed(node) => (lifted(phase), Cause::Bypassed),
        Some(_)
            if phase == Some(Phase::TimedOut) || (overdue && gate.policy.timeout_action == TimeoutAction::Release) =>
        {
            (Some(Phase::TimedOut), Cause::TimedOut)
        }
        // The holds were for requirements that are gone. A pre-set taint may be waiting for some to come.
        _ if emptied && prior.as_ref().is_some_and(|entry| !entry.taints.is_empty()) => {
            (lifted(phase), Cause::NothingAwaited)
        }
        since => {
            (verdict.entry, verdict.cause) = (prior, Cause::Frozen);
            (verdict.held_since, verdict.stalled) = (since, overdue && since.is_some());
            return;
        }
    };
    verdict.cause = cause;
    verdict.owns = verdict.selected;
    verdict.entry = phase.map(|phase| enter(verdict, phase, prior.as_ref(), clock.now));
}

/// The entry for a phase. Its time stays as long as the phase does, so that no difference means no write.
fn enter(verdict: &Verdict<'_>, phase: Phase, prior: Option<&Entry>, now: Time) -> Entry {
    Entry {
        policy: verdict.gate.name.clone(),
        phase,
        since: prior.filter(|entry| entry.phase == phase).map_or(now, |entry| entry.since),
        taints: verdict.wants.iter().map(|taint| taint.id()).collect(),
    }
}

/// Whether the node is new and came after the policy. Creation times are whole seconds, so within one second the
/// order of arrival decides.
fn has_joined(seen: &Seen, gate: &Gate, clock: &mut Clock) -> bool {
    let after_policy = gate.created.is_some_and(|created| seen.node.created > created)
        || seen.arrived.is_some_and(|arrived| arrived >= gate.seen);
    after_policy && !clock.reached(seen.node.created + GRACE)
}

/// Whether the node has the gate's taint, pre-set or for this gate. One that only another policy put there is no hold.
fn carries(gate: &Gate, node: &Node, history: &History<'_>) -> bool {
    let own = history.record.and_then(|record| record.entry(&gate.name));
    let counts = |id: &TaintId| own.is_some_and(|entry| entry.taints.contains(id)) || !records(history.record, id);
    gate.taints().map(Taint::id).any(|id| node.carries(&id) && counts(&id))
}

fn evicts(id: &TaintId) -> bool {
    id.effect == Effect::NoExecute
}

fn is_bypassed(node: &Node) -> bool {
    node.labels.has(keys::BYPASS, "true")
}
