//! The values of the label `requirement`. Users write requirements, so their number and length are bounded here.

use std::collections::BTreeSet;

use taintgate_base::{Text, text::one_line};
use taintgate_core::rules::Gate;

/// How many of a policy's requirements have series of their own.
const NAMED: usize = 16;
const LONGEST: usize = 120;
/// For the rest.
const OTHER: &str = "other";
/// For a node that waits for a frozen policy, or for `releaseDelay`.
pub const POLICY: &str = "the policy";

pub fn value(gate: &Gate, label: &Text) -> String {
    match gate.requirements.iter().take(NAMED).any(|requirement| requirement.label == *label) {
        true => one_line(label, LONGEST),
        false => OTHER.to_owned(),
    }
}

pub fn values(gate: &Gate) -> BTreeSet<String> {
    gate.requirements.iter().map(|requirement| value(gate, &requirement.label)).collect()
}
