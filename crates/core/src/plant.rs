//! Faults that the crate's unit tests plant in the engine, to show that the reference model catches each.
//!
//! It is compiled only under `cfg(test)`. A cargo feature would reach every crate that depends on this one, and have
//! them compiled once with it and once without. An integration test links the crate as it ships, so the model is
//! compiled here too.

#[path = "../tests/core/reference/planted.rs"]
mod tests;

use std::cell::Cell;

use taintgate_base::Cap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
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
    RebootRunsJobsAgain,
    ReplacesWithoutABrake,
    ReplacesBesideWorkloads,
    ReplacesForAFaultInThePolicy,
}

thread_local! {
    /// One for each thread, so that other tests meet no fault.
    pub static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
}

pub fn rounded_down(cap: Cap, matched: u32) -> u32 {
    if let Cap::Percent(share) = cap { matched * share / 100 } else { cap.of(matched) }
}

pub fn without_percent(cap: Cap, matched: u32) -> u32 {
    if let Cap::Percent(_) = cap { matched } else { cap.of(matched) }
}
