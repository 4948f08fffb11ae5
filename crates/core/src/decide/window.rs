//! Each gate's window in this boot: the time from the boot until its requirements first held, and `releaseDelay` more.
//!
//! A window opens at a reboot or a join that the policy predates, and closes once. So a later failure of an agent makes
//! no pod early. It is recorded in the writes that hold and release the node, and never causes one of its own.

use taintgate_base::{Text, Time};

use super::{
    Context, Verdict,
    history::{History, Notes, of_policy},
    readiness::Readiness,
    transition::Demand,
};
use crate::{
    facts::{
        index::Origin,
        record::{Entry, Phase, Span, Stored, Window},
    },
    rules::need::Outcome,
};

/// What this process knows of a window, beyond the record.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Followed {
    window: Window,
    /// Whether the requirements have been seen to fail without a break since the boot began.
    watched: bool,
    /// Whether they failed at the last look.
    is_failing: bool,
    /// The labels of those that were awaited at the last look, each with whether it plainly failed.
    awaited: Box<[(Text, bool)]>,
}

impl Followed {
    fn new(window: Window, watched: bool) -> Self {
        Self { window, watched, is_failing: false, awaited: Box::default() }
    }
}

/// How a gate has been decided.
#[derive(Clone, Copy)]
pub(super) struct Course<'a> {
    pub verdict: &'a Verdict<'a>,
    pub recorded: Option<&'a Entry>,
    pub demand: Demand,
    /// Whether the node is new, and came after the policy.
    pub joined: bool,
}

/// Moves the gate's window on. Returns the span by which pods are judged: the record's, or under `dryRun` the one that
/// this process has seen.
pub(super) fn follow(course: Course<'_>, context: &Context<'_, '_>, notes: &mut Notes) -> Option<Span> {
    let (history, last, verdict) = (&context.history, context.facts.memory, course.verdict);
    let (gate, is_new_boot) = (verdict.gate, last.era != Some(history.sighting.era));
    let is_real = |span: &Span| span.from < span.end();
    notes.memory.latest_met = met_times(verdict, true).fold(notes.memory.latest_met, Time::max);
    let remembered = of_policy(&last.windows, gate, |followed| &followed.window.policy).filter(|_| !is_new_boot);
    let followed = match (stored(course, history), remembered) {
        (Some(window @ Window { span: Some(_), .. }), _) => {
            notes.windows.push(window.clone());
            return window.span.filter(is_real);
        }
        // A window that is open since before the policy was made is that of an earlier policy of its name.
        _ if Some(history.rebooted.unwrap_or(context.node.created)) < gate.created => return None,
        (_, Some(followed)) => followed.clone(),
        (Some(window), None) => Followed::new(window.clone(), false),
        (None, None) if opens(course, context, is_new_boot) => {
            let watched = is_new_boot && is_seen_from_its_start(history, last.latest_met);
            Followed::new(Window { policy: gate.name.clone(), span: None }, watched)
        }
        (None, None) => return None,
    };
    let followed = advance(followed, course, context)?;
    if gate.policy.dry_run {
        return notes.memory.windows.push_mut(followed).window.span.filter(is_real);
    }
    let is_released = verdict.entry.as_ref().is_some_and(|entry| entry.phase.was_released());
    // An override, the timeout or an edit can open the gate before the delay is over.
    let cut = |span: Span| Span { delay: span.delay.min(context.now.since(span.seen).as_secs() as u32), ..span };
    let span = followed.window.span.filter(|_| is_released).map(cut);
    if span.as_ref().map_or(!is_released, is_real) {
        notes.windows.push(Window { span, ..followed.window.clone() });
    }
    // A window that is empty leaves the record, and then it is done with.
    let was_released = course.recorded.is_some_and(|entry| entry.phase.was_released()) && !history.just_rebooted;
    notes.memory.windows.extend((!(is_released && was_released)).then_some(followed));
    None
}

/// A watch of nodes that lags can bring the boot after the pods have been ready in it.
fn is_seen_from_its_start(history: &History<'_>, latest_met: Time) -> bool {
    history.sighting.knew_pods
        && match history.sighting.origin {
            Origin::Listed => false,
            Origin::Joined { first } => first,
            Origin::Rebooted { .. } => history.booted.is_some_and(|booted| latest_met < booted),
        }
}

fn stored<'a>(course: Course<'_>, history: &History<'a>) -> Option<&'a Window> {
    let gate = course.verdict.gate;
    let record = history.record.filter(|_| !history.just_rebooted && !gate.policy.dry_run)?;
    let window = of_policy(&record.windows, gate, |window| &window.policy)?;
    // An earlier policy of this name may have left it.
    let seen = window.span.map(|span| span.seen).or(course.recorded.map(|entry| entry.since));
    (seen >= gate.created || seen.is_none()).then_some(window)
}

/// A reboot's window is kept whether or not it is asked for, so that `plan` can tell what asking would show.
fn opens(course: Course<'_>, context: &Context<'_, '_>, is_new_boot: bool) -> bool {
    let (gate, entry, history) = (course.verdict.gate, course.recorded, context.history);
    // A Node that is made again has not begun a boot, and its agent may have been ready for long.
    let follows_another = matches!(context.node.record, Stored::Corrupt(_))
        || (history.sighting.knew_pods && history.sighting.origin == Origin::Joined { first: false });
    let (Some(created), is_asked) = (gate.created, gate.policy.early_pods.is_some()) else { return false };
    let is_witnessed = is_new_boot && history.sighting.origin != Origin::Listed && gate.seen <= history.boot_seen;
    let was_gated = entry.is_some_and(|entry| entry.since >= created && entry.phase != Phase::Dedicated);
    match history.rebooted {
        None if follows_another => false,
        _ if gate.policy.dry_run => is_asked && is_witnessed,
        Some(_) => is_witnessed || (history.just_rebooted && was_gated),
        None => is_asked && course.joined && entry.is_none(),
    }
}

/// Nothing if the gate has stopped waiting, since then no one can tell when its requirements were first met.
fn advance(mut followed: Followed, course: Course<'_>, context: &Context<'_, '_>) -> Option<Followed> {
    let checks = course.verdict.awaited();
    let awaited: Box<[(Text, bool)]> =
        checks.map(|check| (check.requirement.label.clone(), matches!(check.outcome, Outcome::Failing(_)))).collect();
    // Without a requirement that was awaited, the others may have held before.
    if !followed.awaited.iter().all(|(old, _)| awaited.iter().any(|(new, _)| new == old)) {
        (followed.watched, followed.is_failing) = (false, false);
    }
    match course.demand {
        Demand::Unselected | Demand::Dedicate | Demand::Await(Readiness::Nothing) => return None,
        _ if followed.window.span.is_some() => {}
        Demand::Await(Readiness::UnmetSince(_) | Readiness::StaleSince(_)) => followed.is_failing = true,
        Demand::Await(Readiness::Unknown | Readiness::Unsure) | Demand::Freeze(_) => {
            (followed.watched, followed.is_failing) = (false, false)
        }
        Demand::Await(Readiness::MetSince(_)) => followed.window.span = Some(span(course.verdict, &followed, context)),
    }
    Some(Followed { awaited, ..followed })
}

fn span(verdict: &Verdict<'_>, followed: &Followed, context: &Context<'_, '_>) -> Span {
    let Context { node, history, now, .. } = context;
    let Followed { watched, is_failing: timed, .. } = *followed;
    // A condition's reporter may have another clock. The node's own has reached this at least.
    let node_now = node.heartbeat().map(|beat| (beat + now.since(history.sighting.heartbeat_seen)).second());
    // What carries no time of its own is dated by the report that has just met it.
    let has_just_passed = |label: &Text| followed.awaited.iter().any(|(old, failed)| *failed && old == label);
    let passed = verdict.awaited().map(|check| check.requirement).filter(|awaited| has_just_passed(&awaited.label));
    let others = met_times(verdict, false).chain(passed.filter_map(|requirement| requirement.need.reported(node)));
    let conditions = others.filter(|_| watched).filter_map(|since| Some(since.min(node_now?)));
    let until = met_times(verdict, true).chain(conditions).max().unwrap_or_default();
    // With the clock set back, the dates of the boot before can lie in this one's window.
    let began = history.freshness.began.filter(|_| !history.freshness.set_back);
    let delay = verdict.gate.policy.release_delay.as_secs().try_into().unwrap_or(u32::MAX);
    // What held before the boot began does not tell when the delay started.
    let delay = if began.is_some_and(|began| began <= until) { delay } else { 0 };
    let asked = verdict.gate.policy.early_pods.is_some() && verdict.is_live();
    Span { from: began.unwrap_or(until), until, delay, seen: *now, watched, timed, asked }
}

/// Since when the awaited requirements have been met: those of pods, or the others.
fn met_times(verdict: &Verdict<'_>, of_pods: bool) -> impl Iterator<Item = Time> {
    let awaited = verdict.awaited().filter(move |check| check.requirement.need.waits_for_pods() == of_pods);
    awaited.filter_map(|check| if let Outcome::Met(since) = check.outcome { Some(since) } else { None })
}
