//! Seeded histories, run through the engine and through a model of the documented rules that shares no code with it.

mod acts;
mod early;
mod fleet;
mod history;
mod needs;
mod reach;
mod rules;
mod system;
mod world;

use self::{
    history::{Step, violation},
    reach::Reach,
    system::Misreading,
};
use crate::{driver, model};

/// How many histories are run by default. So many reach every case several times.
const HISTORIES: u64 = 2000;

/// `SEEDS=0..1000000` makes it a longer search.
#[test]
fn every_node_that_should_be_held_is_held_and_every_healthy_one_is_released_in_time() {
    let seeds = std::env::var("SEEDS").unwrap_or(format!("0..{HISTORIES}"));
    let (first, end) = seeds.split_once("..").expect("SEEDS, written as FIRST..END");
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let mut reach = Reach::default();
    for seed in first..end {
        let observe = |step: Step<'_>| {
            if seed < HISTORIES {
                reach.observe(&step);
            }
        };
        if let Some(violation) = violation(seed, None, observe) {
            panic!("{violation}");
        }
    }
    println!("{reach}");
    if first == 0 && end >= HISTORIES {
        assert_eq!(reach.rare(), [], "the histories reach these too seldom");
    }
}

#[test]
fn the_histories_that_longer_searches_found_still_pass() {
    for seed in [2610, 23_549, 24_939, 30_338, 59_702, 78_818, 110_658, 137_103, 244_612, 436_507, 547_222, 601_789] {
        assert_eq!(violation(seed, None, |_| ()), None);
    }
}

#[test]
fn the_model_catches_each_misreading_of_the_cluster() {
    use Misreading::*;
    let of_gates = [PodsLookReady, PodsNeverReady, RebootsUnseen, UnreachableUnseen, NoCap, NoDelay, NoRetaintAfter];
    for misreading in of_gates.into_iter().chain([SandboxesLookOlder, RestartsUnseen, NoEarlyPods]) {
        let is_caught = (0..HISTORIES).any(|seed| violation(seed, Some(misreading), |_| ()).is_some());
        assert!(is_caught, "{misreading:?} went unnoticed");
    }
}

#[test]
fn new_nodes_are_tested_once_and_only_bad_ones_are_replaced_and_never_more_than_three_in_a_row() {
    let seeds = std::env::var("FLEETS").map_or(500, |count| count.parse().unwrap());
    let outcomes: Vec<_> =
        (0..seeds).map(|seed| fleet::play(seed).unwrap_or_else(|wrong| panic!("seed {seed}: {wrong}"))).collect();
    let reached = [0, 1, 2].map(|at| outcomes.iter().filter(|counts| counts[at] > 0).count());
    println!("histories with a pass, a replacement and a pause: {reached:?}");
    assert!(reached.iter().all(|histories| *histories >= 10), "{reached:?}");
}
