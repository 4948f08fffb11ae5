//! Every input of the transition, against a table that says in one step where each ends.

use std::time::Duration;

use super::*;

/// Each line is `conditions => outcome`, and the first whose conditions all hold decides. A condition is words joined by
/// `|`, or `!` and a word. `was:` is the phase once a reboot is taken into account, as [`after_reboot`] gives it.
const TABLE: &str = "
    unselected => Outside
    dedicate => Dedicated

    solid => Frozen, open
    faulty|emptied !was:Dedicated was:Held|was:Evicting|was:Retainted|carried bypassed => lifted by Bypassed
    faulty|emptied was:TimedOut carried => TimedOut by TimedOut
    faulty|emptied !was:Dedicated was:Held|was:Evicting|was:Retainted|carried releases overdue => TimedOut by TimedOut
    emptied placed => lifted by NothingAwaited
    faulty|emptied !was:Dedicated was:Held|was:Evicting|was:Retainted|carried => Frozen, closed
    faulty|emptied => Frozen, open

    nothing was:Retainted must-ask => Unrecorded by NothingAwaited
    nothing => lifted by NothingAwaited

    met was:Released|was:TimedOut => Ready
    met was:none|was:Dedicated !carried => Ready
    met was:Pending !carried !reboot-seen => Ready
    met was:Pending !carried would-evict => Ready
    stranger !exposed unknown|unsure !joined => Unrecorded by Doubt
    stranger running !failing => Unrecorded by Doubt

    bypassed met|running => Released by Bypassed
    bypassed was:Retainted !must-ask => Released by Bypassed
    bypassed was:TimedOut !exposed => TimedOut by Bypassed
    bypassed => Pending by Bypassed

    exposed|was:Pending !carried unsure !joined => Pending by Doubt
    was:TimedOut !exposed => TimedOut by TimedOut
    startup running => Released by Startup
    startup was:Retainted !must-ask => Released by Startup
    running failing !lasted => Released by Brief
    running failing !room => Released by Capped
    running failing => Again
    running => Released by Doubt

    was:Pending !carried would-evict startup => Pending by Startup
    was:Pending !carried would-evict failing !lasted => Pending by Brief
    was:Pending !carried would-evict failing !room => Pending by Capped
    was:Pending !carried would-evict failing => Evicting
    was:Pending !carried would-evict => Pending by Doubt

    met lasted => Ready
    met releases overdue => Released by TimedOut
    releases overdue => TimedOut by TimedOut
    must-ask => Milder { capped: false }
    was:Evicting => Evicting
    was:Retainted => Again
    would-evict failing lasted room => Evicting
    would-evict failing lasted => Milder { capped: true }
    would-evict => Milder { capped: false }
    => First
";

const NOW: Time = Time(1_000_000);
const DELAY: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(100);

fn ago(seconds: i64) -> Time {
    Time(NOW.0 - seconds * 1000)
}

fn after_reboot(situation: &Situation<'_>) -> Option<Phase> {
    Some(match (situation.recorded?, situation.reboot, situation.placed) {
        (phase, None, _) | (phase @ Phase::Dedicated, ..) => phase,
        (Phase::Evicting | Phase::Retainted, _, Placed::Evicting) => Phase::Evicting,
        (phase, ..) if phase.is_held() => Phase::Held,
        _ => Phase::Pending,
    })
}

fn holds(word: &str, situation: &Situation<'_>, was: Option<Phase>) -> bool {
    let readiness = if let Demand::Await(readiness) = situation.demand { Some(readiness) } else { None };
    match word {
        "unselected" => situation.demand == Demand::Unselected,
        "dedicate" => situation.demand == Demand::Dedicate,
        "solid" => situation.demand == Demand::Freeze(Freeze::Solid),
        "faulty" => situation.demand == Demand::Freeze(Freeze::Faulty),
        "emptied" => situation.demand == Demand::Freeze(Freeze::Emptied),
        "nothing" => readiness == Some(Readiness::Nothing),
        "met" => matches!(readiness, Some(Readiness::MetSince(_))),
        "failing" => matches!(readiness, Some(Readiness::UnmetSince(_))),
        "unknown" => readiness == Some(Readiness::Unknown),
        "unsure" => readiness == Some(Readiness::Unsure),
        "lasted" => matches!(readiness, Some(Readiness::MetSince(at) | Readiness::UnmetSince(at)) if at + DELAY <= NOW),
        "overdue" => situation.since + TIMEOUT <= NOW,
        "releases" => situation.policy.timeout_action == TimeoutAction::Release,
        "startup" => situation.policy.mode == Mode::Startup,
        "reboot-seen" => situation.reboot == Some(Reboot::Seen),
        "placed" => situation.placed != Placed::Nothing,
        "carried" => situation.carried,
        "would-evict" => situation.would_evict,
        "joined" => situation.joined,
        "bypassed" => situation.bypassed,
        "room" => situation.has_room,
        "must-ask" => {
            situation.would_evict
                && situation.placed != Placed::Evicting
                && situation.recorded.is_some_and(Phase::uses_budget)
        }
        "stranger" => matches!(was, None | Some(Phase::Dedicated)) && !situation.carried,
        "exposed" => {
            let is_open = was.is_some_and(Phase::is_open) || holds("stranger", situation, was);
            is_open && situation.onset == Onset::Exposed && !situation.would_evict
        }
        "running" => match holds("stranger", situation, was) {
            true => situation.onset == Onset::Running || situation.would_evict,
            false => was == Some(Phase::Released) && !holds("exposed", situation, was),
        },
        "was:none" => was.is_none(),
        "was:Pending" => was == Some(Phase::Pending),
        "was:Held" => was == Some(Phase::Held),
        "was:Evicting" => was == Some(Phase::Evicting),
        "was:Released" => was == Some(Phase::Released),
        "was:Retainted" => was == Some(Phase::Retainted),
        "was:TimedOut" => was == Some(Phase::TimedOut),
        "was:Dedicated" => was == Some(Phase::Dedicated),
        _ => panic!("the table has the unknown word {word:?}"),
    }
}

fn describe(state: State, was: Option<Phase>, expected: &str) -> String {
    let lifted = match was {
        Some(Phase::Released | Phase::Retainted) => Past::Released,
        Some(Phase::TimedOut) => Past::TimedOut,
        _ => Past::Unrecorded,
    };
    match state {
        State::Held(hold, _) => format!("{hold:?}"),
        State::Open(past, why) if past == lifted && expected.starts_with("lifted") => format!("lifted by {why:?}"),
        State::Open(past, why) => format!("{past:?} by {why:?}"),
        State::Frozen(phase, times) if phase == was => format!("Frozen, {}", times.map_or("open", |_| "closed")),
        other => format!("{other:?}"),
    }
}

/// Each delay is tried a second before its end, and at its end.
fn situations(policy: &Policy) -> Vec<Situation<'_>> {
    use {Phase::*, Readiness::*};

    let readiness = [Nothing, Unknown, Unsure, StaleSince(ago(10))].into_iter();
    let readiness = readiness.chain([9, 10].into_iter().flat_map(|age| [MetSince(ago(age)), UnmetSince(ago(age))]));
    let frozen = [Freeze::Faulty, Freeze::Emptied, Freeze::Solid].map(Demand::Freeze);
    let phases = [Pending, Held, Evicting, Released, Retainted, TimedOut, Dedicated];
    let mut all = Vec::new();
    for demand in readiness.map(Demand::Await).chain(frozen).chain([Demand::Unselected, Demand::Dedicate]) {
        for recorded in phases.map(Some).into_iter().chain([None]) {
            for placed in [Placed::Nothing, Placed::Mild, Placed::Evicting] {
                for reboot in [None, Some(Reboot::Seen), Some(Reboot::Missed)] {
                    all.extend((0..3 * 64).map(|bits: usize| {
                        let onset = [Onset::Running, Onset::Young, Onset::Exposed][bits / 64];
                        let [carried, would_evict, joined, bypassed, has_room, overdue] =
                            std::array::from_fn(|at| bits >> at & 1 == 1);
                        let since = ago(if overdue { 100 } else { 99 });
                        Situation {
                            policy,
                            demand,
                            recorded,
                            placed,
                            reboot,
                            since,
                            carried,
                            would_evict,
                            onset,
                            joined,
                            bypassed,
                            has_room,
                        }
                    }));
                }
            }
        }
    }
    all
}

fn policy(mode: Mode, timeout_action: TimeoutAction) -> Policy {
    Policy { mode, timeout_action, timeout: TIMEOUT, release_delay: DELAY, retaint_after: DELAY, ..Policy::default() }
}

#[test]
fn every_input_ends_where_the_table_says_and_every_line_of_it_is_needed() {
    let lines = TABLE.lines().filter_map(|line| line.split_once("=>"));
    let table: Vec<(Vec<Vec<&str>>, &str)> = lines
        .map(|(all, outcome)| (all.split_whitespace().map(|any| any.split('|').collect()).collect(), outcome.trim()))
        .collect();
    let mut used = vec![false; table.len()];
    for mode in [Mode::Continuous, Mode::Startup] {
        for action in [TimeoutAction::Hold, TimeoutAction::Release] {
            for situation in situations(&policy(mode, action)) {
                let was = after_reboot(&situation);
                let fits = |word: &&str| {
                    word.strip_prefix('!')
                        .map_or_else(|| holds(word, &situation, was), |not| !holds(not, &situation, was))
                };
                let line = table.iter().position(|(all, _)| all.iter().all(|any| any.iter().any(fits))).unwrap();
                used[line] = true;
                let state = step(&situation, &mut Clock::at(NOW));
                assert_eq!(
                    describe(state, was, table[line].1),
                    table[line].1,
                    "{:?} for {situation:#?}",
                    table[line].0
                );
            }
        }
    }
    assert_eq!(table.iter().zip(used).find(|(_, used)| !used), None);
}

#[test]
fn no_state_changes_before_its_deadline() {
    for situation in situations(&policy(Mode::Continuous, TimeoutAction::Release)) {
        let mut clock = Clock::at(NOW);
        let state = step(&situation, &mut clock);
        let last = clock.deadline.map_or(NOW + TIMEOUT * 9, |deadline| Time(deadline.0 - 1));
        assert_eq!(step(&situation, &mut Clock::at(last)), state, "{situation:#?}");
    }
}
