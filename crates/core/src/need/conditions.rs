//! `spec.conditions`: a Node condition has a status, or its message lacks some text.

use taintgate_api::policy::{ConditionPolicy, ConditionRef, IfAbsent};

use super::{Entries, Evidence, Finding, Listing, Need, Reason};
use crate::{
    Time,
    decide::{Age, Clock},
    policy::Errors,
    selector::check_key,
    text::one_line,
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
    format!("{}{status}{excludes}", test.kind)
}

/// One of the tests must pass.
pub(super) fn check(tests: &[ConditionRef], evidence: &Evidence<'_>, clock: &mut Clock) -> Finding {
    let (mut failures, mut youngest) = (Vec::new(), None);
    for test in tests {
        let kind = &test.kind;
        let Some(condition) = evidence.node.condition(kind) else {
            if test.if_absent == IfAbsent::Pass {
                return Finding::Met(Time::default());
            }
            failures.push(format!("the node has no condition {kind}"));
            continue;
        };
        let said = || match &*condition.message {
            "" => String::new(),
            message => format!(": {}", one_line(message, 200)),
        };
        match (test.status, &test.message_excludes) {
            (Some(wanted), _) if wanted != condition.status => {
                failures.push(format!("condition {kind} is {}, not {wanted}{}", condition.status, said()));
            }
            (_, Some(text)) if condition.message.contains(text) => {
                failures.push(format!("condition {kind} still says{}", said()))
            }
            (status, _) => match evidence.freshness.map_or(Age::Fresh, |it| it.of_condition(condition, clock)) {
                // A change of status is no flap for a test that reads only the message.
                Age::Fresh => return Finding::Met(status.map(|_| condition.since).unwrap_or_default()),
                age => {
                    let verb = if age == Age::Unsure { "may not have" } else { "has not" };
                    failures.push(format!("condition {kind} {verb} been reported since the node's boot ID changed"));
                    youngest = Some(youngest.map_or(age, |other: Age| other.min(age)));
                }
            },
        }
    }
    let message = failures.join(", and ");
    match youngest {
        Some(age) => Finding::aged(age, Time::default(), || (Reason::ConditionNotMet, message)),
        None => Finding::Fails(Reason::ConditionNotMet, message),
    }
}
