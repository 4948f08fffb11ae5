//! The model against faults in the engine itself. `src/plant.rs` compiles this file into the crate's unit tests.
#![allow(dead_code, reason = "the suite `core` uses the rest of these modules")]

mod acts;
#[path = "../driver.rs"]
mod driver;
mod early;
mod fleet;
mod history;
#[path = "../model.rs"]
mod model;
mod needs;
mod rules;
mod system;
mod world;

use crate::plant::{Fault::*, PLANTED};

#[test]
fn the_model_catches_each_fault_that_is_planted_in_the_engine() {
    let violation = |seed| history::violation(seed, None, |_| ());
    for fault in [
        AdmitAddsNothing,
        AdmitIgnoresOverrides,
        PercentRoundsDown,
        PercentIsIgnored,
        WriteReservesNoPlace,
        OverrideNeverExpires,
        TimerIsDropped,
        PodEventIsIgnored,
        RebootKeepsReleased,
        CsiDriverIsAlwaysMet,
        OneDeviceIsEnough,
    ] {
        PLANTED.set(Some(fault));
        let seed = (0..2000).find(|seed| violation(*seed).is_some());
        PLANTED.set(None);
        let seed = seed.unwrap_or_else(|| panic!("{fault:?} went unnoticed"));
        assert_eq!(violation(seed), None, "the history that caught {fault:?} fails without it");
        println!("seed {seed} catches {fault:?}");
    }
}

#[test]
fn the_fleets_model_catches_each_fault_that_is_planted_in_jobs_and_replacement() {
    for fault in [RebootRunsJobsAgain, ReplacesWithoutABrake, ReplacesBesideWorkloads, ReplacesForAFaultInThePolicy] {
        PLANTED.set(Some(fault));
        let seed = (0..100).find(|seed| fleet::play(*seed).is_err());
        PLANTED.set(None);
        let seed = seed.unwrap_or_else(|| panic!("{fault:?} went unnoticed"));
        assert!(fleet::play(seed).is_ok(), "the history that caught {fault:?} fails without it");
    }
}
