//! `spec.daemonSets`, and the DaemonSets that join by annotation: one of its pods is ready on the node.

use taintgate_api::policy::DaemonSetRef;

use super::{Entries, Evidence, Finding, Listing, Need, Reason, pods};
use crate::{
    Text, decide::Clock, facts::Key, index::Feed, placement::Placement, policy::Errors, rules::certain_placement,
    selector::is_subdomain, taint::is_startup,
};

/// The fields of [`Need::DaemonSet`].
#[derive(Clone, Copy)]
pub struct DaemonSetNeed<'a> {
    pub key: &'a Key,
    pub placement: Option<&'a Placement>,
    pub everywhere: bool,
    pub listed: bool,
    pub(crate) feed: &'a Feed,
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
        let listed = self.0.iter().map(|entry| (Key::new(&entry.namespace, &entry.name), Some(entry)));
        for (key, entry) in listed.chain(listing.joined.iter().map(|key| (key.clone(), None))) {
            let placement = listing.index.daemon_set(&key).map(|it| certain_placement(it, listing.index));
            let (optional, everywhere) = entry.map_or((false, false), |entry| (entry.optional, entry.everywhere));
            if placement.is_some() || (everywhere && !optional) {
                let (label, feed) = (format!("DaemonSet {key}"), Feed::daemon_set_pods(&key.namespace));
                listing
                    .needs
                    .push((label, Need::DaemonSet { key, feed, placement, everywhere, listed: entry.is_some() }));
            } else if !optional {
                listing.missing.push(key);
            }
        }
    }
}

pub(super) fn check(
    key: &Key,
    feed: &Feed,
    placement: Option<&Placement>,
    label: &Text,
    evidence: &Evidence<'_>,
    clock: &mut Clock,
) -> Finding {
    let Some(placement) = placement else {
        return Finding::Fails(Reason::DaemonSetNotFound, format!("{label} does not exist yet"));
    };
    let shown = pods::best(feed, &key.namespace, Some(&key.name), evidence, clock);
    shown.unwrap_or_else(|| match placement.mismatch(evidence.node) {
        Some(why) => Finding::Fails(Reason::NotTargeted, format!("{label} does not run here yet: {why}")),
        None => {
            let mut startup = evidence.node.taints.iter().filter(|taint| is_startup(&taint.key));
            let ahead = startup.find(|taint| placement.is_kept_out_by(taint));
            let until = ahead.map(|taint| format!(" until {} goes", taint.id())).unwrap_or_default();
            Finding::Fails(Reason::DaemonSetPodMissing(key.clone()), format!("{label} has no pod on the node{until}"))
        }
    })
}
