//! `spec.nodeLabels`: the node's labels match a selector.

use taintgate_api::selector::LabelSelector;
use taintgate_base::{Time, selector::Selector};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::rules::validation::Errors;

pub(super) struct NodeLabels<'a>(pub &'a LabelSelector);

impl Entries for NodeLabels<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("nodeLabels", self.0.match_labels.len().max(self.0.match_expressions.len()))
    }

    fn validate(&self, errors: &mut Errors) {
        errors.check("nodeLabels", Selector::try_from(self.0));
    }

    fn list(&self, listing: &mut Listing<'_>) {
        let selector = Selector::try_from(self.0).ok().filter(|selector| !selector.0.is_empty());
        listing.needs.extend(selector.map(|selector| (format!("labels {selector}"), Need::NodeLabels(selector))));
    }
}

pub(super) fn check(selector: &Selector, evidence: &Evidence<'_>) -> Outcome {
    let labels = &evidence.node.labels;
    selector.first_failure(labels).map_or(Outcome::Met(Time::default()), |test| {
        Outcome::Failing(Reason::LabelMismatch { test: test.clone(), value: labels.get(&test.key).cloned() })
    })
}
