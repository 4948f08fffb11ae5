//! Each gate's window in this boot: the time from the boot until its requirements first held.
//!
//! A window opens at a reboot or a join that the policy predates, and closes once. So a later failure of an agent makes
//! no pod early. It is recorded in the writes that hold and release the node, and never causes one of its own.

use super::{
    Memory, awaited::Awaited, check::Outcome, freshness::registered, gate::Ruling, history::History, transition::Demand,
};
use crate::{
    Time,
    early::{Span, Window},
    index::{Origin, Seen},
    record::Phase,
};

/// What this process knows of a window, beyond the record.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Followed {
    window: Window,
    /// Whether the requirements have been seen to fail without a break since the boot began.
    watched: bool,
    /// Whether they failed at the last look.
    is_failing: bool,
}

/// Moves the windows on, and returns those that the record is to have.
pub(super) fn follow(
    rulings: &[Ruling<'_>],
    seen: &Seen,
    history: &History<'_>,
    last: &Memory,
    next: &mut Memory,
    now: Time,
) -> Vec<Window> {
    let is_new_boot = last.era != Some(history.sighting.era);
    // A watch of nodes that lags can bring the boot after the pods have been ready in it.
    let is_seen_from_its_start = is_new_boot
        && history.sighting.knew_pods
        && match history.sighting.origin {
            Origin::Listed => false,
            Origin::Joined { first } => first,
            Origin::Rebooted { .. } => history.booted.is_some_and(|booted| last.latest_met < booted),
        };
    (next.era, next.latest_met) =
        (Some(history.sighting.era), rulings.iter().flat_map(pod_times).fold(last.latest_met, Time::max));
    let mut recorded = Vec::new();
    for ruling in rulings {
        let (gate, stored) = (ruling.gate, stored(ruling, history));
        let remembered = last.windows.iter().find(|it| !is_new_boot && it.window.policy == gate.name);
        let followed = match (stored, remembered) {
            (Some(window @ Window { span: Some(_), .. }), _) => {
                recorded.push(window.clone());
                continue;
            }
            // A window that is open since before the policy was made is that of an earlier policy of its name.
            _ if Some(history.rebooted.unwrap_or(seen.node.created)) < gate.created => continue,
            (_, Some(followed)) => followed.clone(),
            (Some(window), None) => Followed { window: window.clone(), watched: false, is_failing: false },
            (None, None) if opens(ruling, history, is_new_boot) => Followed {
                window: Window { policy: gate.name.clone(), span: None },
                watched: is_seen_from_its_start,
                is_failing: false,
            },
            (None, None) => continue,
        };
        let Some(followed) = advance(followed, ruling, seen, history, now) else { continue };
        let is_released = ruling.entry.as_ref().is_some_and(|entry| entry.phase.was_released());
        let span = followed.window.span.filter(|_| is_released);
        if !gate.policy.dry_run && span.is_none_or(|span| span.from < span.until) && (span.is_some() || !is_released) {
            recorded.push(Window { span, ..followed.window.clone() });
        }
        // A window that is empty leaves the record, and then it is done with.
        let is_done = is_released
            && history.recorded(&gate.name).is_some_and(|it| it.phase.was_released())
            && !history.just_rebooted;
        next.windows.extend((gate.policy.dry_run || !is_done).then_some(followed));
    }
    recorded
}

/// The window by which pods are judged: the record's, or under `dryRun` the one that this process has seen.
pub(super) fn closed(ruling: &Ruling<'_>, history: &History<'_>, memory: &Memory) -> Option<Span> {
    let remembered = || memory.windows.iter().map(|it| &it.window).find(|it| it.policy == ruling.gate.name);
    let window = if ruling.gate.policy.dry_run { remembered() } else { stored(ruling, history) };
    window?.span.filter(|span| span.from < span.until)
}

fn stored<'a>(ruling: &Ruling<'_>, history: &History<'a>) -> Option<&'a Window> {
    let record = history.record.filter(|_| !history.just_rebooted && !ruling.gate.policy.dry_run)?;
    let window = record.windows.iter().find(|window| window.policy == ruling.gate.name)?;
    // An earlier policy of this name may have left it.
    let seen = window.span.map(|span| span.seen).or(record.entry(&window.policy).map(|entry| entry.since));
    (seen >= ruling.gate.created || seen.is_none()).then_some(window)
}

/// A reboot's window is kept whether or not it is asked for, so that `plan` can tell what asking would show.
fn opens(ruling: &Ruling<'_>, history: &History<'_>, is_new_boot: bool) -> bool {
    let (gate, entry) = (ruling.gate, history.recorded(&ruling.gate.name));
    let (Some(created), is_asked) = (gate.created, gate.policy.early_pods.is_some()) else { return false };
    let is_witnessed = is_new_boot && history.sighting.origin != Origin::Listed && gate.seen <= history.boot_seen;
    match history.rebooted {
        _ if gate.policy.dry_run => is_asked && is_witnessed,
        Some(_) => {
            is_witnessed
                || (history.just_rebooted
                    && entry.is_some_and(|it| it.since >= created && it.phase != Phase::Dedicated))
        }
        None => is_asked && ruling.joined && entry.is_none(),
    }
}

/// Nothing if the gate has stopped waiting, since then no one can tell when its requirements first held.
fn advance(
    mut followed: Followed,
    ruling: &Ruling<'_>,
    seen: &Seen,
    history: &History<'_>,
    now: Time,
) -> Option<Followed> {
    match ruling.demand {
        Demand::Unselected | Demand::Dedicate | Demand::Await(Awaited::Nothing) => return None,
        _ if followed.window.span.is_some() => {}
        Demand::Await(Awaited::UnmetSince(_) | Awaited::StaleSince(_)) => followed.is_failing = true,
        Demand::Await(Awaited::Unknown | Awaited::Unsure) | Demand::Freeze(_) => {
            (followed.watched, followed.is_failing) = (false, false)
        }
        Demand::Await(Awaited::MetSince(_)) => followed.window.span = Some(span(ruling, &followed, seen, history, now)),
    }
    Some(followed)
}

fn span(ruling: &Ruling<'_>, followed: &Followed, seen: &Seen, history: &History<'_>, now: Time) -> Span {
    let Followed { watched, is_failing: timed, .. } = *followed;
    // A condition's reporter may have another clock. The node's own has reached this at least.
    let node_now = seen.node.heartbeat().map(|beat| (beat + now.since(history.sighting.heartbeat_seen)).second());
    let conditions = met_times(ruling, false).filter(|_| watched).filter_map(|since| Some(since.min(node_now?)));
    let until = pod_times(ruling).chain(conditions).max().unwrap_or_default();
    let began = if history.rebooted.is_some() { history.booted } else { registered(&seen.node, history.sighting) };
    // With the clock set back, the dates of the boot before can lie in this one's window.
    let from = began.filter(|_| !history.set_back).unwrap_or(until);
    let policy = &ruling.gate.policy;
    Span { from, until, seen: now, watched, timed, asked: policy.early_pods.is_some() && !policy.dry_run }
}

fn pod_times(ruling: &Ruling<'_>) -> impl Iterator<Item = Time> {
    met_times(ruling, true)
}

/// Since when the awaited requirements have held: those of pods, or the others.
fn met_times(ruling: &Ruling<'_>, of_pods: bool) -> impl Iterator<Item = Time> {
    let awaited =
        ruling.checks.iter().filter(move |it| it.deadlock.is_none() && it.requirement.need.waits_for_pods() == of_pods);
    awaited.filter_map(|check| if let Outcome::Met(since) = check.outcome { Some(since) } else { None })
}
