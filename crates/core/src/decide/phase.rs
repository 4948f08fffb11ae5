//! One gate's transition on one node. The diagram is in `docs/architecture.md`.

use taintgate_api::policy::{Mode, TimeoutAction};

use super::{Clock, awaited::Awaited};
use crate::{Time, policy::Policy, record::Phase};

/// Why a gate is as it is, and so why its taint came or went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Waiting,
    Rebooted,
    Ready,
    NothingAwaited,
    NotSelected,
    Bypassed,
    TimedOut,
    /// A requirement fails, but the mode or the limits on re-tainting spare the node.
    Spared,
    Dedicated,
    Frozen,
}

pub(super) struct Situation<'a> {
    pub policy: &'a Policy,
    pub phase: Option<Phase>,
    /// When a hold began, or now.
    pub since: Time,
    pub awaited: Awaited,
    /// Whether tainting the node would newly evict pods, so that `retaint.after` and `retaint.max` govern it.
    pub would_evict: bool,
    /// Whether the node has just joined, so that it is held even before its facts are known.
    pub joined: bool,
    pub bypassed: bool,
    pub has_room: bool,
}

pub(super) struct Step {
    pub phase: Option<Phase>,
    pub cause: Cause,
    pub stalled: bool,
    pub limited: bool,
    pub release_at: Option<Time>,
}

fn to(phase: impl Into<Option<Phase>>, cause: Cause) -> Step {
    Step { phase: phase.into(), cause, stalled: false, limited: false, release_at: None }
}

/// What is left of a phase when the taint goes without the requirements having held. It is no release.
pub(super) fn lifted(phase: Option<Phase>) -> Option<Phase> {
    match phase? {
        Phase::Released | Phase::Retainted => Some(Phase::Released),
        Phase::TimedOut => Some(Phase::TimedOut),
        _ => None,
    }
}

pub(super) fn step(it: &Situation<'_>, clock: &mut Clock) -> Step {
    use {Awaited::*, Phase::*};

    match (it.phase, it.awaited) {
        (phase, Nothing) => to(lifted(phase), Cause::NothingAwaited),
        (None | Some(Pending), MetSince(_)) | (Some(Released | TimedOut), MetSince(_)) => to(Released, Cause::Ready),
        (_, MetSince(_)) if it.bypassed => to(Released, Cause::Bypassed),
        (phase, _) if it.bypassed => to(lifted(phase).unwrap_or(Pending), Cause::Bypassed),
        (Some(Released | Retainted), _) if it.policy.mode == Mode::Startup => to(Released, Cause::Spared),
        (Some(TimedOut), _) => to(TimedOut, Cause::TimedOut),
        (Some(Released), UnmetSince(since)) => governed(it, since, Released, Retainted, clock),
        (Some(Released), Unknown | Unsure | StaleSince(_)) => to(Released, Cause::Spared),
        (None | Some(Pending), UnmetSince(since)) if it.would_evict => governed(it, since, Pending, Evicting, clock),
        (phase @ (None | Some(Pending)), Unknown) if it.would_evict || (phase.is_none() && !it.joined) => {
            to(phase, Cause::Spared)
        }
        // On a running node a doubtful report evicts nothing, and taints only if it is known to be old.
        (phase @ (None | Some(Pending)), StaleSince(_) | Unsure) if it.would_evict => to(phase, Cause::Spared),
        (phase @ (None | Some(Pending)), Unsure) if phase.is_some() || !it.joined => to(phase, Cause::Spared),
        (None | Some(Pending), _) => hold(it, Held, clock),
        (Some(phase), _) => hold(it, phase, clock),
    }
}

/// Taints the node once the failure has lasted for `retaint.after` and `retaint.max` has room.
fn governed(it: &Situation<'_>, since: Time, spared: Phase, tainted: Phase, clock: &mut Clock) -> Step {
    match (clock.reached(since + it.policy.retaint_after), it.has_room) {
        (true, true) => to(tainted, Cause::Waiting),
        (due, _) => Step { limited: due, ..to(spared, Cause::Spared) },
    }
}

fn hold(it: &Situation<'_>, phase: Phase, clock: &mut Clock) -> Step {
    let release_at = match it.awaited {
        Awaited::MetSince(since) => Some(since + it.policy.release_delay),
        _ => None,
    };
    if release_at.is_some_and(|at| clock.reached(at)) {
        return to(Phase::Released, Cause::Ready);
    }
    let overdue = clock.reached(it.since + it.policy.timeout);
    if overdue && it.policy.timeout_action == TimeoutAction::Release {
        return to(if release_at.is_some() { Phase::Released } else { Phase::TimedOut }, Cause::TimedOut);
    }
    let step = match it.awaited {
        // The effect was edited to NoExecute under a held node.
        Awaited::UnmetSince(since) if it.would_evict && phase == Phase::Held => {
            governed(it, since, Phase::Held, Phase::Evicting, clock)
        }
        _ => to(phase, Cause::Waiting),
    };
    // A requirement that keeps flapping never outlasts the delay.
    let stalled =
        overdue && (release_at.is_none() || clock.reached(it.since + it.policy.timeout + it.policy.release_delay));
    Step { stalled, release_at, ..step }
}
