//! `spec.daemonSetSelectors`: each DaemonSet with these labels is awaited as an optional entry of `daemonSets` is.
//!
//! With `everywhere` there is also a need that stands in for them, on the nodes to which none of them applies.

use taintgate_api::policy::DaemonSetSelector;
use taintgate_base::{
    Key, Text,
    selector::{Selector, is_subdomain},
};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason, daemon_set};
use crate::{
    facts::{DaemonSet, placement::Placement},
    rules::validation::Errors,
};

pub(super) struct DaemonSetSelectors<'a>(pub &'a [DaemonSetSelector]);

impl Entries for DaemonSetSelectors<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("daemonSetSelectors", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, entry) in self.0.iter().enumerate() {
            let field = format!("daemonSetSelectors[{at}]");
            errors.require(&format!("{field}.namespace"), is_subdomain(&entry.namespace), "give a namespace's name");
            errors.check(&format!("{field}.selector"), Selector::try_from(&entry.selector));
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        let index = listing.index;
        for entry in self.0 {
            let Ok(selector) = Selector::try_from(&entry.selector) else { continue };
            let selected = index.daemon_sets().filter(|daemon_set| selects(entry, &selector, daemon_set));
            let mut members: Vec<_> =
                selected.map(|daemon_set| (daemon_set.key.clone(), index.certain_placement(daemon_set))).collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            listing
                .needs
                .extend(members.iter().map(|(key, placement)| daemon_set::listed(key.clone(), placement.clone())));
            if entry.everywhere {
                let labelled = if selector.0.is_empty() { String::new() } else { format!(" with {selector}") };
                let label = format!("a DaemonSet in {}{labelled}", entry.namespace);
                listing.needs.push((label, Need::SomeDaemonSet(members)));
            }
        }
    }
}

fn selects(entry: &DaemonSetSelector, selector: &Selector, daemon_set: &DaemonSet) -> bool {
    *daemon_set.key.namespace == entry.namespace && selector.matches(&daemon_set.labels)
}

/// It applies only where no member does, so it never holds.
pub(super) fn check(members: &[(Key, Placement)], label: &Text, evidence: &Evidence<'_>) -> Outcome {
    let node = evidence.node;
    let nearest = members.iter().find(|(_, placement)| placement.targets(node)).or(members.first());
    let Some((key, placement)) = nearest else {
        return Outcome::Failing(Reason::DaemonSetNotFound { wanted: label.clone() });
    };
    let (wanted, nearest) = (label.clone(), key.name.clone());
    Outcome::Failing(Reason::NoneTargeted { wanted, nearest, mismatch: placement.mismatch(node) })
}
