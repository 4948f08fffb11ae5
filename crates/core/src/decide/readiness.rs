//! What a gate's checks come to, taken together, and since when.

use taintgate_base::Time;

use super::{
    Check, Memory,
    history::{Streak, Trend, of_policy},
};
use crate::rules::{Gate, need::Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Readiness {
    Nothing,
    MetSince(Time),
    UnmetSince(Time),
    /// Nothing is known to fail, but a report is from before the boot.
    StaleSince(Time),
    /// A watch is broken.
    Unknown,
    /// Nothing is known to fail, but the boot began unseen and what is known may be from before it.
    Unsure,
}

/// Sums up the outcomes of the awaited requirements, and carries the gate's streak over into `next`.
pub(super) fn readiness(gate: &Gate, checks: &[Check<'_>], last: &Memory, next: &mut Memory, now: Time) -> Readiness {
    /// The worst comes last.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum State {
        Met(Time),
        Unsure,
        Unknown,
        Stale,
        Failing,
    }
    let states = checks.iter().filter(|check| check.is_awaited()).map(|check| match &check.outcome {
        Outcome::Met(since) => State::Met(*since),
        Outcome::Unsure(..) => State::Unsure,
        Outcome::Unknown(..) => State::Unknown,
        Outcome::Stale(..) => State::Stale,
        Outcome::Failing(..) => State::Failing,
    });
    let streak = of_policy(&last.streaks, gate, |streak| &streak.policy);
    let policy = &gate.policy;
    let (trend, delay, readiness): (_, _, fn(Time) -> Readiness) = match states.max() {
        None => return Readiness::Nothing,
        Some(state @ (State::Unsure | State::Unknown)) => {
            next.streaks.extend(streak.cloned());
            return if state == State::Unsure { Readiness::Unsure } else { Readiness::Unknown };
        }
        Some(State::Met(latest)) => (Trend::Met(latest), policy.release_delay, Readiness::MetSince),
        Some(State::Stale) => (Trend::Stale, policy.retaint_after, Readiness::StaleSince),
        Some(State::Failing) => (Trend::Failing, policy.retaint_after, Readiness::UnmetSince),
    };
    let since = streak.filter(|streak| streak.trend.goes_on_as(trend)).map_or(now, |streak| streak.since);
    if policy.dry_run || !delay.is_zero() {
        next.streaks.push(Streak { policy: gate.name.clone(), trend, since });
    }
    readiness(since)
}
