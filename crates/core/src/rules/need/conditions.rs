//! `spec.conditions`: a Node condition has a status, or its message lacks some text, and is still being reported.

use std::fmt;

use taintgate_api::{
    duration,
    policy::{ConditionPolicy, ConditionRef, ConditionStatus, IfAbsent},
};
use taintgate_base::{Text, Time, selector::check_key, text::one_line};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::{
    facts::{
        Condition,
        clock::Clock,
        index::{Age, Index},
    },
    rules::validation::Errors,
};

pub(super) struct Conditions<'a>(pub &'a [ConditionRef], pub ConditionPolicy);

impl Entries for Conditions<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("conditions", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, condition) in self.0.iter().enumerate() {
            let excludes = condition.message_excludes.as_deref();
            let testable = excludes != Some("") && (condition.status.is_some() || excludes.is_some());
            errors.require(&format!("conditions[{at}]"), testable, "set status, messageExcludes or both");
            errors.check(&format!("conditions[{at}].type"), check_key(&condition.kind));
            let field = format!("conditions[{at}].maxAge");
            let age = condition.max_age.as_ref().and_then(|age| errors.check(&field, duration::parse(age)));
            errors.require(
                &field,
                age.is_none_or(|age| !age.is_zero()),
                "write a duration above zero, or leave it out",
            );
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        let group = if self.1 == ConditionPolicy::AnyOf { self.0.len().max(1) } else { 1 };
        for tests in self.0.chunks(group) {
            let described = tests.iter().map(describe).collect::<Vec<_>>().join(" or ");
            listing.needs.push((format!("condition {described}"), Need::Conditions(tests.to_vec())));
        }
    }
}

fn describe(test: &ConditionRef) -> String {
    let status = test.status.map(|status| format!("={status}")).unwrap_or_default();
    let excludes = test.message_excludes.as_ref().map(|text| format!(" without {text:?}")).unwrap_or_default();
    let within = test.max_age.as_ref().map(|age| format!(" within {age}")).unwrap_or_default();
    format!("{}{status}{excludes}{within}", test.kind)
}

/// Why one test of a condition does not pass.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionFailure {
    kind: String,
    defect: Defect,
}

#[derive(Clone, Debug, PartialEq)]
enum Defect {
    Absent,
    Status {
        found: ConditionStatus,
        wanted: ConditionStatus,
        message: Text,
    },
    Message(Text),
    NoHeartbeat,
    /// `is_excused` while the API server may have been down for part of that time.
    Silent {
        last: Time,
        max_age: String,
        is_excused: bool,
    },
    FromLastBoot(Age),
}

impl fmt::Display for ConditionFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = &self.kind;
        let said =
            |message: &str| if message.is_empty() { String::new() } else { format!(": {}", one_line(message, 200)) };
        match &self.defect {
            Defect::Absent => write!(f, "the node has no condition {kind}"),
            Defect::Status { found, wanted, message } => {
                write!(f, "condition {kind} is {found}, not {wanted}{}", said(message))
            }
            Defect::Message(message) => write!(f, "condition {kind} still says{}", said(message)),
            Defect::NoHeartbeat => write!(f, "condition {kind} has no lastHeartbeatTime"),
            Defect::Silent { last, max_age, .. } => {
                write!(f, "condition {kind} was last reported at {last}, over {max_age} ago")
            }
            Defect::FromLastBoot(age) => {
                let verb = if *age == Age::Unsure { "may not have" } else { "has not" };
                write!(f, "condition {kind} {verb} been reported since the node's boot ID changed")
            }
        }
    }
}

/// The defect, if the reporter has been silent for the test's `maxAge`. One that sends no heartbeat counts from its
/// last change.
fn silence(test: &ConditionRef, condition: &Condition, index: &Index, clock: &mut Clock) -> Option<Defect> {
    let max_age = test.max_age.as_ref()?;
    clock.heeds_heartbeats = true;
    let last = [condition.reported, condition.since].into_iter().find(|at| *at != Time::default());
    let Some(last) = last else { return Some(Defect::NoHeartbeat) };
    let limit = duration::parse(max_age).ok()?;
    clock.reached(last + limit).then(|| {
        let is_excused = index.reachable_since().is_none_or(|since| !clock.reached(since + limit));
        Defect::Silent { last, max_age: max_age.clone(), is_excused }
    })
}

/// Since when the test has passed.
fn run(test: &ConditionRef, evidence: &Evidence<'_>, clock: &mut Clock) -> Result<Time, Defect> {
    let Some(condition) = evidence.node.condition(&test.kind) else {
        return if test.if_absent == IfAbsent::Pass { Ok(Time::default()) } else { Err(Defect::Absent) };
    };
    match (test.status, &test.message_excludes) {
        (Some(wanted), _) if wanted != condition.status => {
            Err(Defect::Status { found: condition.status, wanted, message: condition.message.clone() })
        }
        (_, Some(text)) if condition.message.contains(text) => Err(Defect::Message(condition.message.clone())),
        _ if let Some(defect) = silence(test, condition, evidence.index, clock) => Err(defect),
        (status, _) => match evidence.freshness.map_or(Age::Fresh, |boot| boot.of_condition(condition, clock)) {
            // A change of status is no flap for a test that reads only the message.
            Age::Fresh => Ok(status.map(|_| condition.since).unwrap_or_default()),
            age => Err(Defect::FromLastBoot(age)),
        },
    }
}

/// One of the tests must pass. The one that has passed longest counts, so that a second one restarts no delay.
pub(super) fn check(tests: &[ConditionRef], evidence: &Evidence<'_>, clock: &mut Clock) -> Outcome {
    let (mut failures, mut earliest) = (Vec::new(), None);
    for test in tests {
        match run(test, evidence, clock) {
            Ok(since) => earliest = Some(since.min(earliest.unwrap_or(since))),
            Err(defect) => failures.push(ConditionFailure { kind: test.kind.clone(), defect }),
        }
    }
    if let Some(since) = earliest {
        return Outcome::Met(since);
    }
    if failures.iter().any(|failure| matches!(failure.defect, Defect::Silent { is_excused: true, .. })) {
        return Outcome::Unknown(Reason::ConditionNotMet(failures));
    }
    let age =
        |failure: &ConditionFailure| if let Defect::FromLastBoot(age) = failure.defect { Some(age) } else { None };
    match failures.iter().filter_map(age).min() {
        Some(youngest) => Outcome::aged(youngest, Time::default(), || Reason::ConditionNotMet(failures)),
        None => Outcome::Failing(Reason::ConditionNotMet(failures)),
    }
}
