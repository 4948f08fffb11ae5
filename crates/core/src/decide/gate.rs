//! One gate on one node: checks its requirements, gathers the facts for the transition, and makes the record's entry.

use taintgate_base::{
    Time,
    taint::{Effect, Taint, TaintId},
};

use super::{
    Check, Context, Verdict,
    history::{History, Notes, UnrecordedHold},
    jobs,
    onset::{Onset, Onsets},
    readiness::{Readiness, readiness},
    scope::{Applying, Guess, Scope},
    state::{Hold, HoldTimes, State},
    transition::{Demand, Freeze, Placed, Reboot, Situation, step},
    window::{self, Course},
};
use crate::{
    facts::{
        Node,
        clock::{Clock, GRACE},
        index::{Freshness, Origin, Seen},
        record::{Entry, Phase, no_taints},
        shared::Shared,
    },
    rules::{
        Fault, Gate, GateId,
        need::{Evidence, Outcome, Reason},
        policy::Policy,
    },
};

/// What one gate makes of the node, whatever the others do.
pub(super) fn judge<'r>(
    id: GateId,
    scope: &Scope<'r>,
    onsets: &Onsets<'r>,
    context: &Context<'_, 'r>,
    notes: &mut Notes,
) -> Verdict<'r> {
    let Context { facts, node, history, now, .. } = context;
    let (gate, clock) = (&context.rules.gates[id], &mut notes.clock);
    let recorded = history.recorded(id).filter(|_| !gate.policy.dry_run);
    let concerned = scope.selected || !scope.applying.is_empty();
    let carried = carries(gate, history.recorded(id), context) && (scope.selected || gate.fault.is_none());
    let joined = concerned && has_joined(facts.seen, gate, clock);

    let proven = recorded.is_some_and(|entry| entry.phase.was_released()) && !history.just_rebooted;
    let is_unrecorded = recorded.is_none_or(|entry| entry.phase == Phase::Dedicated);
    let trusting = is_unrecorded && !carried && !joined;
    let freshness = (!proven).then_some(Freshness { trusting, ..history.freshness });
    let evidence = Evidence {
        node,
        is_unreachable: context.is_unreachable,
        startup_taints: &context.startup_taints,
        index: facts.index,
        freshness,
        runs: &context.runs,
        is_untested: gate.jobs().next().is_some() && jobs::is_untested(gate, recorded, carried, context),
    };
    let mut checks: Vec<Check<'r>> = scope.applying.iter().map(|applying| check(applying, &evidence, clock)).collect();

    let is_evicting = |id: &TaintId| evicts(id) && context.carried.has(id);
    let evicting = carried || recorded.iter().flat_map(|entry| &entry.taints).any(is_evicting);
    let empty = joined && history.rebooted.is_none();
    let can_evict = gate.can_evict();
    let would_evict = can_evict && !evicting && !empty;
    let onset = onsets.of_gate(id, &checks, context, notes);
    let is_running = match recorded.map(|entry| entry.phase) {
        Some(Phase::Held) => false,
        Some(Phase::Evicting) => true,
        _ if would_evict => true,
        Some(Phase::Pending) => false,
        None | Some(Phase::Dedicated) => onset == Onset::Running && !carried,
        Some(Phase::Released | Phase::Retainted | Phase::TimedOut) => onset != Onset::Exposed && !history.just_rebooted,
    };
    if is_running && gate.fault.is_none() {
        excuse_missing(&mut checks, gate.scoped && recorded.is_none());
    }
    let clock = &mut notes.clock;

    let demand = match &gate.fault {
        Some(Fault::NoRequirements { .. }) => Demand::Freeze(Freeze::Emptied),
        Some(_) if gate.dedicates() => Demand::Freeze(Freeze::Solid),
        Some(_) => Demand::Freeze(Freeze::Faulty),
        None if !concerned => Demand::Unselected,
        None if gate.dedicates() => Demand::Dedicate,
        None => {
            Demand::Await(in_this_boot(readiness(gate, &checks, facts.memory, &mut notes.memory, *now), history, *now))
        }
    };
    let mut bypass = context.bypasses.of(&gate.name, clock);
    let situation = Situation {
        since: hold_start(gate, recorded, demand, node, history, *now),
        carried,
        would_evict,
        onset,
        joined: joined && is_unrecorded,
        bypassed: bypass.opens(),
        ..as_recorded(&gate.policy, demand, recorded, history)
    };
    let mut step = |situation: Situation<'_>| match step(&situation, clock) {
        state if state.is_capped() && (facts.has_room)(gate) => step(&Situation { has_room: true, ..situation }, clock),
        state => state,
    };
    let state = step(situation);
    bypass.spares = bypass.opens() && step(Situation { bypassed: false, ..situation }).hold_times().is_some();

    // Most holds are first ones. Unless the taint evicts, how long their requirements have failed decides nothing.
    if let State::Held(Hold::First, HoldTimes { release_at: None, .. }) = state
        && !gate.policy.dry_run
        && !can_evict
    {
        notes.memory.streaks.pop_if(|streak| streak.policy == gate.name && streak.is_failure());
    }

    let entry = state.phase().map(|phase| {
        let since = if phase.is_held() { situation.since } else { phase_start(phase, recorded, history, *now) };
        Entry { policy: gate.name.clone(), phase, since, taints: kept_taints(gate, state, recorded) }
    });
    if state.hold_times().is_some() && !context.is_unlabelled && history.recorded_found(id, gate).is_none() {
        let (policy, dry_run) = (gate.name.clone(), gate.policy.dry_run);
        notes.unrecorded_holds.push(UnrecordedHold { policy, dry_run, found: scope.found.clone() });
    }
    let (selected, has_rebooted) = (scope.selected, history.rebooted.is_some());
    let verdict = Verdict {
        gate,
        selected,
        checks,
        state,
        bypass,
        entry,
        window: None,
        has_rebooted,
        tainted: false,
        strays: Vec::new(),
    };
    let course = Course { verdict: &verdict, recorded: history.recorded(id), demand, joined };
    Verdict { window: window::follow(course, context, notes), ..verdict }
}

/// A running node is not tainted for a DaemonSet that is missing. If the gate `is_a_stranger` to the node, nothing
/// shows that such a DaemonSet would run there, so what applies only beside one does not apply either.
fn excuse_missing(checks: &mut Vec<Check<'_>>, is_a_stranger: bool) {
    let excused = checks.extract_if(.., |check| check.requirement.need.is_missing()).count();
    if excused > 0 && is_a_stranger && !checks.iter().any(|check| check.requirement.need.lists_daemon_sets()) {
        checks.retain(|check| check.requirement.need.daemon_set().is_some());
    }
}

fn check<'r>(applying: &Applying<'r>, evidence: &Evidence<'_>, clock: &mut Clock) -> Check<'r> {
    let Applying { requirement, deadlock, guess, ref obstacle } = *applying;
    let labels_pending = || Reason::LabelsPending { wanted: requirement.label.clone() };
    let outcome = match requirement.need.check(&requirement.label, evidence, clock) {
        Outcome::Failing(_) if guess == Some(Guess::Labels) => Outcome::Failing(labels_pending()),
        Outcome::Stale(_) if guess == Some(Guess::Labels) => Outcome::Stale(labels_pending()),
        Outcome::Failing(symptom) if let Some((need, taint)) = requirement.need.daemon_set().zip(obstacle.clone()) => {
            Outcome::Failing(Reason::TaintNotTolerated { daemon_set: need.key.clone(), taint, symptom: symptom.into() })
        }
        outcome => outcome,
    };
    Check { requirement, outcome, deadlock }
}

/// The taints that the gate keeps on a node in this state.
fn kept_taints(gate: &Gate, state: State, recorded: Option<&Entry>) -> Shared<Vec<TaintId>> {
    let own = gate.policy.claim.as_ref().map(|claim| &claim.entries);
    let kept = match state {
        State::Dedicated | State::Held(Hold::First | Hold::Evicting, _) => own.map(|[first, _]| first),
        State::Held(Hold::Again, _) => own.map(|[_, again]| again),
        State::Held(Hold::Milder { .. }, _) | State::Frozen(..) => recorded.map(|entry| &entry.taints),
        State::Outside | State::Ready | State::Open(..) => None,
    };
    kept.map_or_else(no_taints, Shared::clone)
}

/// The entry of a gate whose taints cannot be changed.
pub(super) fn stuck(recorded: &Entry, history: &History<'_>, now: Time) -> Entry {
    let policy = Policy::default();
    let situation = as_recorded(&policy, Demand::Freeze(Freeze::Solid), Some(recorded), history);
    let phase = step(&situation, &mut Clock::at(now)).phase().unwrap_or(recorded.phase);
    Entry { phase, since: phase_start(phase, Some(recorded), history, now), ..recorded.clone() }
}

/// The situation as far as the record tells it.
fn as_recorded<'a>(policy: &'a Policy, demand: Demand, entry: Option<&Entry>, history: &History<'_>) -> Situation<'a> {
    let placed =
        entry.iter().flat_map(|entry| &entry.taints).map(|id| if evicts(id) { Placed::Evicting } else { Placed::Mild });
    let reboot = if history.sighting.origin == Origin::Listed { Reboot::Missed } else { Reboot::Seen };
    Situation {
        policy,
        demand,
        recorded: entry.map(|entry| entry.phase),
        placed: placed.max().unwrap_or(Placed::Nothing),
        reboot: history.just_rebooted.then_some(reboot),
        since: Time::default(),
        carried: false,
        would_evict: false,
        onset: Onset::Running,
        joined: false,
        bypassed: false,
        has_room: false,
    }
}

fn in_this_boot(readiness: Readiness, history: &History<'_>, now: Time) -> Readiness {
    match readiness {
        _ if history.rebooted.is_none() => readiness,
        Readiness::MetSince(since) => Readiness::MetSince(since.max(history.boot_seen.min(now))),
        // The node may have recovered long ago, and a new leader lists its pods last.
        Readiness::Unknown if history.sighting.origin == Origin::Listed => Readiness::Unsure,
        _ => readiness,
    }
}

/// When the node's hold began, or would begin. A reboot starts it afresh.
fn hold_start(
    gate: &Gate,
    recorded: Option<&Entry>,
    demand: Demand,
    node: &Node,
    history: &History<'_>,
    now: Time,
) -> Time {
    match (recorded.filter(|entry| entry.phase.is_held()), demand) {
        (Some(_), _) if history.just_rebooted => history.boot_seen,
        (Some(entry), _) => entry.since,
        // Neither a frozen policy nor a dry run has a record to count from.
        (None, Demand::Freeze(_)) => node.created.max(gate.created.unwrap_or(gate.seen)),
        (None, Demand::Await(Readiness::UnmetSince(since) | Readiness::StaleSince(since))) if gate.policy.dry_run => {
            since
        }
        (None, _) => now,
    }
}

/// An entry's time stays as long as its phase does, so that no difference means no write.
fn phase_start(phase: Phase, recorded: Option<&Entry>, history: &History<'_>, now: Time) -> Time {
    match recorded {
        Some(_) if history.just_rebooted && (phase == Phase::Pending || phase.is_held()) => history.boot_seen,
        Some(entry) if entry.phase == phase && (!history.just_rebooted || phase == Phase::Dedicated) => entry.since,
        _ => now,
    }
}

/// Whether the node is new and came after the policy. Creation times are whole seconds, so within one second the
/// order of arrival decides.
pub(super) fn has_joined(seen: &Seen, gate: &Gate, clock: &mut Clock) -> bool {
    let after_policy = gate.created.is_some_and(|created| seen.node.created > created)
        || seen.arrived.is_some_and(|arrived| arrived >= gate.seen);
    after_policy && !clock.reached(seen.node.created + GRACE)
}

/// Whether the node has the gate's taint, pre-set or for this gate. One that only another policy put there is no hold.
fn carries(gate: &Gate, own: Option<&Entry>, context: &Context<'_, '_>) -> bool {
    let is_own = |id: &TaintId| own.is_some_and(|entry| entry.taints.contains(id));
    let carried = &context.carried;
    gate.taints().map(Taint::id).any(|id| carried.has(&id) && (is_own(&id) || carried.recorded_for(&id).is_none()))
}

fn evicts(id: &TaintId) -> bool {
    id.effect == Effect::NoExecute
}
