//! The state machine: every change of a gate's phase on a node is a row of [`row`].
//!
//! What calls it only gathers facts. The diagram is in `docs/reference/architecture.md`.

#[cfg(test)]
mod tests;

use taintgate_api::policy::{Mode, TimeoutAction};
use taintgate_base::Time;

use super::{
    onset::Onset,
    readiness::Readiness,
    state::{Hold, HoldTimes, Opening, Past, State},
};
use crate::{
    facts::{clock::Clock, record::Phase},
    rules::policy::Policy,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Situation<'a> {
    pub policy: &'a Policy,
    pub demand: Demand,
    /// The phase in the record.
    pub recorded: Option<Phase>,
    /// The strongest taint that the record names for the gate.
    pub placed: Placed,
    /// Set if the record describes the boot before.
    pub reboot: Option<Reboot>,
    /// When the hold began, or would.
    pub since: Time,
    /// Whether the node has the gate's taint, pre-set or for this gate.
    pub carried: bool,
    /// Whether tainting the node would newly evict pods, so that `retaint.after` and `retaint.max` govern it.
    pub would_evict: bool,
    pub onset: Onset,
    /// Whether the node has just joined and has no record yet, so that it is held even before its facts are known.
    pub joined: bool,
    /// Whether the bypass label or an override opens the gate.
    pub bypassed: bool,
    /// Whether `retaint.max` has a place for the node.
    pub has_room: bool,
}

/// What the policy asks of the node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Demand {
    Unselected,
    Dedicate,
    Await(Readiness),
    Freeze(Freeze),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Freeze {
    Faulty,
    /// It has no requirements, so the holds that it recorded were for some that are gone.
    Emptied,
    /// Nothing ends its taint: its mode is `Always`, or the taint cannot be changed.
    Solid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Placed {
    Nothing,
    Mild,
    Evicting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reboot {
    Seen,
    /// The node may have recovered long ago.
    Missed,
}

/// A phase, with its boot. A row that leads to another stage is followed by that stage's row.
#[derive(Clone, Copy)]
enum Stage {
    LastBoot(Option<Phase>),
    ThisBoot(Option<Phase>),
}

enum Next {
    Via(Option<Phase>),
    Rest(State),
}

pub(super) fn step(situation: &Situation<'_>, clock: &mut Clock) -> State {
    let mut stage = if situation.reboot.is_some() {
        Stage::LastBoot(situation.recorded)
    } else {
        Stage::ThisBoot(situation.recorded)
    };
    loop {
        match row(stage, situation, clock) {
            Next::Via(phase) => stage = Stage::ThisBoot(phase),
            Next::Rest(state) => return state,
        }
    }
}

/// The first row that fits decides.
#[rustfmt::skip]
fn row(stage: Stage, situation: &Situation<'_>, clock: &mut Clock) -> Next {
    use {Readiness::*, Demand::*, Next::*, Opening as By, Phase::*, Stage::*};

    let Situation { policy, since, carried, would_evict, onset, joined, bypassed, has_room, placed, .. } = *situation;
    let open = |past, why| Rest(State::Open(past, why));
    let spared = |phase: Phase, why| open(if matches!(phase, Pending | Held | Evicting) { Past::Pending } else { lifted(Some(phase)) }, why);
    let held = |hold, clock: &mut Clock| Rest(State::Held(hold, hold_times(situation, clock)));
    let frozen_hold = |phase: Option<Phase>| phase != Some(Dedicated) && (carried || phase.is_some_and(Phase::is_held));
    let times_out = |clock: &mut Clock| policy.timeout_action == TimeoutAction::Release && clock.reached(since + policy.timeout);
    let lasted = |failing: Time, clock: &mut Clock| clock.reached(failing + policy.retaint_after);
    // A place under `retaint.max` that was given for a milder effect is no leave to evict: the node must ask anew.
    let must_ask_anew = would_evict && placed != Placed::Evicting && situation.recorded.is_some_and(Phase::uses_budget);

    plant!(RebootKeepsReleased, if let LastBoot(Some(Released)) = stage { return Via(Some(Released)) });
    match (stage, situation.demand) {
        // A reboot forgets every release.
        (LastBoot(phase @ (None | Some(Dedicated))), _) => Via(phase),
        (LastBoot(Some(Evicting | Retainted)), _) if placed == Placed::Evicting => Via(Some(Evicting)),
        (LastBoot(Some(Held | Evicting | Retainted)), _) => Via(Some(Held)),
        (LastBoot(Some(Pending | Released | TimedOut)), _) => Via(Some(Pending)),

        (_, Unselected) => Rest(State::Outside),
        (_, Dedicate) => Rest(State::Dedicated),

        // A frozen policy adds no taint, and releases only by a bypass or the timeout.
        (ThisBoot(phase), Freeze(self::Freeze::Solid)) => Rest(State::Frozen(phase, None)),
        (ThisBoot(phase), Freeze(_)) if frozen_hold(phase) && bypassed => open(lifted(phase), By::Bypassed),
        (ThisBoot(phase), Freeze(_)) if frozen_hold(phase) && (phase == Some(TimedOut) || times_out(clock)) => open(Past::TimedOut, By::TimedOut),
        (ThisBoot(phase), Freeze(self::Freeze::Emptied)) if placed != Placed::Nothing => open(lifted(phase), By::NothingAwaited),
        (ThisBoot(phase), Freeze(_)) => Rest(State::Frozen(phase, frozen_hold(phase).then(|| hold_times(situation, clock)))),

        // A taint that is there already is adopted.
        (ThisBoot(None | Some(Pending | Dedicated)), _) if carried => Via(Some(Held)),
        (ThisBoot(Some(Dedicated)), _) => Via(None),
        (ThisBoot(Some(Evicting | Retainted)), _) if must_ask_anew => Via(Some(Held)),
        // What holds may be left over from the boot before, so `releaseDelay` must pass first.
        (ThisBoot(Some(Pending)), Await(MetSince(_))) if situation.reboot == Some(Reboot::Seen) && !would_evict => Via(Some(Held)),

        (ThisBoot(phase), Await(Nothing)) => open(lifted(phase), By::NothingAwaited),
        (ThisBoot(None | Some(Pending | Released | TimedOut)), Await(MetSince(_))) => Rest(State::Ready),

        // What happens to one node cancels its release. A node that was running before the gate came counts as released.
        (ThisBoot(None | Some(Released | TimedOut)), _) if onset == Onset::Exposed && !would_evict => Via(Some(Pending)),
        (ThisBoot(None), Await(Unknown | Unsure)) if !joined => open(Past::Unrecorded, By::Doubt),
        (ThisBoot(None), _) if onset != Onset::Running && !would_evict => Via(Some(Pending)),
        (ThisBoot(None), Await(UnmetSince(_))) => Via(Some(Released)),
        (ThisBoot(None), _) => open(Past::Unrecorded, By::Doubt),

        (_, Await(MetSince(_))) if bypassed => open(Past::Released, By::Bypassed),
        (ThisBoot(Some(phase)), _) if bypassed => spared(phase, By::Bypassed),

        // The node is starting, so the gate closes at once. After a missed reboot it may have recovered long ago.
        (ThisBoot(Some(Pending)), Await(Unsure)) if !joined => open(Past::Pending, By::Doubt),
        (ThisBoot(Some(Pending)), _) if !would_evict => Via(Some(Held)),

        // The node may have workloads, so only a lasting failure closes the gate, within the limits.
        (ThisBoot(Some(TimedOut)), _) => open(Past::TimedOut, By::TimedOut),
        (ThisBoot(Some(phase @ (Pending | Released | Retainted))), _) if policy.mode == Mode::Startup => spared(phase, By::Startup),
        (ThisBoot(Some(phase @ (Pending | Released))), Await(UnmetSince(failing))) if !lasted(failing, clock) => spared(phase, By::Brief),
        (ThisBoot(Some(phase @ (Pending | Released))), Await(UnmetSince(_))) if !has_room => spared(phase, By::Capped),
        (ThisBoot(Some(phase @ (Pending | Released))), Await(UnmetSince(_))) => held(hold_of(phase), clock),
        (ThisBoot(Some(phase @ (Pending | Released))), _) => spared(phase, By::Doubt),

        // It is closed.
        (_, Await(MetSince(met))) if clock.reached(met + policy.release_delay) => Rest(State::Ready),
        (_, Await(MetSince(_))) if times_out(clock) => open(Past::Released, By::TimedOut),
        (_, _) if times_out(clock) => open(Past::TimedOut, By::TimedOut),
        (ThisBoot(Some(Held)), Await(UnmetSince(failing))) if would_evict && !must_ask_anew && lasted(failing, clock) => {
            held(if has_room { Hold::Evicting } else { Hold::Milder { capped: true } }, clock)
        }
        (ThisBoot(Some(Held)), _) if would_evict => held(Hold::Milder { capped: false }, clock),
        (ThisBoot(Some(phase)), _) => held(hold_of(phase), clock),
    }
}

/// The hold that a phase stands for, or leads to once the limits on tainting again allow it.
fn hold_of(phase: Phase) -> Hold {
    match phase {
        Phase::Held | Phase::Dedicated => Hold::First,
        Phase::Pending | Phase::Evicting => Hold::Evicting,
        Phase::Released | Phase::Retainted | Phase::TimedOut => Hold::Again,
    }
}

/// What is left of a phase when the taint goes without the requirements having held. It is no release.
fn lifted(phase: Option<Phase>) -> Past {
    match phase {
        Some(Phase::Released | Phase::Retainted) => Past::Released,
        Some(Phase::TimedOut) => Past::TimedOut,
        None | Some(Phase::Pending | Phase::Held | Phase::Evicting | Phase::Dedicated) => Past::Unrecorded,
    }
}

fn hold_times(situation: &Situation<'_>, clock: &mut Clock) -> HoldTimes {
    let Policy { timeout, release_delay, .. } = *situation.policy;
    let release_at =
        if let Demand::Await(Readiness::MetSince(met)) = situation.demand { Some(met + release_delay) } else { None };
    // A requirement that keeps flapping never outlasts the delay.
    let stalled = clock.reached(situation.since + timeout)
        && (release_at.is_none() || clock.reached(situation.since + timeout + release_delay));
    HoldTimes { since: situation.since, release_at, stalled }
}
