//! What a gate's checks come to, taken together, and since when.

use super::{
    Memory,
    history::{Streak, Trend},
};
use crate::{Time, need::Finding, rules::Gate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Awaited {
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

/// Sums up the findings of the awaited requirements, and carries the gate's streak over into `next`.
pub(super) fn awaited<'a>(
    gate: &Gate,
    findings: impl Iterator<Item = &'a Finding>,
    last: &Memory,
    next: &mut Memory,
    now: Time,
) -> Awaited {
    /// The worst comes last.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum State {
        Met(Time),
        Unsure,
        Unknown,
        Stale,
        Failing,
    }
    let states = findings.map(|finding| match finding {
        Finding::Met(since) => State::Met(*since),
        Finding::Unsure(..) => State::Unsure,
        Finding::Unknown(..) => State::Unknown,
        Finding::Stale(..) => State::Stale,
        Finding::Fails(..) => State::Failing,
    });
    let streak = last.streaks.iter().find(|streak| streak.policy == gate.name);
    let policy = &gate.policy;
    let (trend, delay, awaited): (_, _, fn(Time) -> Awaited) = match states.max() {
        None => return Awaited::Nothing,
        Some(state @ (State::Unsure | State::Unknown)) => {
            next.streaks.extend(streak.cloned());
            return if state == State::Unsure { Awaited::Unsure } else { Awaited::Unknown };
        }
        Some(State::Met(latest)) => (Trend::Met(latest), policy.release_delay, Awaited::MetSince),
        Some(State::Stale) => (Trend::Stale, policy.retaint_after, Awaited::StaleSince),
        Some(State::Failing) => (Trend::Failing, policy.retaint_after, Awaited::UnmetSince),
    };
    let since = streak.filter(|streak| streak.trend == trend).map_or(now, |streak| streak.since);
    if policy.dry_run || !delay.is_zero() {
        next.streaks.push(Streak { policy: gate.name.clone(), trend, since });
    }
    awaited(since)
}
