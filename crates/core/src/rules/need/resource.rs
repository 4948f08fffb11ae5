//! `spec.resources`: the node's allocatable amount is above zero.

use taintgate_base::{Text, Time, selector::check_key};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::rules::validation::Errors;

pub(super) struct Resources<'a>(pub &'a [String]);

impl Entries for Resources<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("resources", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        errors.check("resources", self.0.iter().try_for_each(|name| check_key(name)));
    }

    fn list(&self, listing: &mut Listing<'_>) {
        listing.needs.extend(
            self.0.iter().map(|resource| (format!("resource {resource}"), Need::Resource(resource.as_str().into()))),
        );
    }
}

pub(super) fn check(resource: &Text, evidence: &Evidence<'_>) -> Outcome {
    match evidence.node.allocatable(resource) > 0 {
        true => Outcome::Met(Time::default()),
        false => Outcome::Failing(Reason::ResourceMissing(resource.clone())),
    }
}
