//! `spec.daemonSets`, and the DaemonSets that join by annotation: one of its pods is ready on the node.

use taintgate_api::policy::DaemonSetRef;
use taintgate_base::{Key, Text, selector::is_subdomain, taint::Taint};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason, pods};
use crate::{
    facts::{
        DaemonSet,
        clock::Clock,
        index::{Feed, Index},
        placement::Placement,
    },
    rules::validation::Errors,
};

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSetNeed {
    pub key: Key,
    /// Absent while the DaemonSet does not exist.
    pub placement: Option<Placement>,
    pub everywhere: bool,
    /// Whether the spec lists it. Otherwise it joined by annotation.
    pub listed: bool,
    pub(crate) feed: Feed,
}

pub(super) struct DaemonSets<'a>(pub &'a [DaemonSetRef]);

impl Entries for DaemonSets<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("daemonSets", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, daemon_set) in self.0.iter().enumerate() {
            let named = is_subdomain(&daemon_set.namespace) && is_subdomain(&daemon_set.name);
            errors.require(&format!("daemonSets[{at}]"), named, "give a namespace and a name, each in lower case");
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        for DaemonSetRef { namespace, name, optional, everywhere } in self.0 {
            let key = Key::new(namespace, name);
            let placement =
                listing.index.daemon_set(&key).map(|daemon_set| listing.index.certain_placement(daemon_set));
            if placement.is_none() && !optional && !everywhere {
                listing.missing.push(key.clone());
            }
            if placement.is_some() || !optional {
                listing.needs.push(need(key, placement, *everywhere, true));
            }
        }
    }
}

/// The need for one that the spec names in some other way.
pub(super) fn listed(key: Key, placement: Placement) -> (String, Need) {
    need(key, Some(placement), false, true)
}

/// The need for one that has joined by annotation.
pub(crate) fn joined(daemon_set: &DaemonSet, index: &Index) -> (String, Need) {
    need(daemon_set.key.clone(), Some(index.certain_placement(daemon_set)), false, false)
}

fn need(key: Key, placement: Option<Placement>, everywhere: bool, listed: bool) -> (String, Need) {
    let (label, feed) = (format!("DaemonSet {key}"), Feed::daemon_set_pods(&key.namespace));
    (label, Need::DaemonSet(DaemonSetNeed { key, placement, everywhere, listed, feed }))
}

pub(super) fn check(need: &DaemonSetNeed, label: &Text, evidence: &Evidence<'_>, clock: &mut Clock) -> Outcome {
    let DaemonSetNeed { key, placement: Some(placement), feed, .. } = need else {
        return Outcome::Failing(Reason::DaemonSetNotFound { wanted: label.clone() });
    };
    let shown = pods::best(feed, &key.namespace, |pod| pod.daemon_set.as_ref() == Some(&key.name), evidence, clock);
    shown.unwrap_or_else(|| match placement.mismatch(evidence.node) {
        Some(mismatch) => Outcome::Failing(Reason::NotTargeted { wanted: label.clone(), mismatch }),
        None => {
            let behind = evidence.startup_taints.iter().find(|taint| placement.is_kept_out_by(taint)).copied();
            Outcome::Failing(Reason::DaemonSetPodMissing { daemon_set: key.clone(), behind: behind.map(Taint::id) })
        }
    })
}
