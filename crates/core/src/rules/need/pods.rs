//! `spec.pods`: a pod with these labels is ready on the node.

use taintgate_api::policy::PodsRef;
use taintgate_base::{
    Key, Text, Time,
    selector::{Selector, is_subdomain},
};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::{
    facts::{
        DaemonSet,
        clock::Clock,
        index::{Age, Feed, Index},
        pod::{Pod, PodState, Trouble},
    },
    rules::validation::Errors,
};

/// A selector is sent in a URL, and a watch that the server refuses would keep the operator from syncing.
const MAX_SELECTOR: usize = 2048;

pub(super) struct Pods<'a>(pub &'a [PodsRef]);

impl Entries for Pods<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("pods", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, pods) in self.0.iter().enumerate() {
            errors.require(&format!("pods[{at}].namespace"), is_subdomain(&pods.namespace), "give a namespace's name");
            let field = format!("pods[{at}].selector");
            let length = errors
                .check(&field, Selector::try_from(&pods.selector))
                .map_or(0, |selector| selector.to_string().len());
            errors.require(&field, length <= MAX_SELECTOR, format!("shorten it to {MAX_SELECTOR} characters"));
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        for pods in self.0 {
            let Ok(selector) = Selector::try_from(&pods.selector) else { continue };
            let namespace = Text::from(pods.namespace.as_str());
            let feed = Feed::Pods { namespace: namespace.clone(), selector: selector.to_string().into() };
            let labelled = if selector.0.is_empty() { String::new() } else { format!(" with {selector}") };
            listing.needs.push((format!("a pod in {namespace}{labelled}"), Need::Pods { feed, namespace, selector }));
        }
    }
}

pub(super) fn providers<'a>(namespace: &Text, selector: &Selector, index: &'a Index) -> Vec<&'a DaemonSet> {
    index
        .daemon_sets()
        .filter(|daemon_set| daemon_set.key.namespace == *namespace && selector.matches(&daemon_set.pod_labels))
        .collect()
}

pub(super) fn check(
    feed: &Feed,
    namespace: &Text,
    selector: &Selector,
    label: &Text,
    evidence: &Evidence<'_>,
    clock: &mut Clock,
) -> Outcome {
    best(feed, namespace, |pod| selector.matches(&pod.labels), evidence, clock)
        .unwrap_or_else(|| Outcome::Failing(Reason::PodMissing { wanted: label.clone() }))
}

/// The best that the feed's own pods on the node show. Nothing if there is none.
pub(super) fn best(
    feed: &Feed,
    namespace: &Text,
    is_own: impl Fn(&Pod) -> bool,
    evidence: &Evidence<'_>,
    clock: &mut Clock,
) -> Option<Outcome> {
    /// The best comes first.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Showing<'a> {
        Ready(Age, Time, &'a Text),
        Marked(&'a Text),
        NotReady(&'a Text, &'a Trouble),
    }
    let Evidence { node, index, freshness, is_unreachable, .. } = evidence;
    if *is_unreachable {
        return Some(Outcome::Unknown(Reason::NodeUnreachable(None)));
    }
    if let unknown @ Some(_) = evidence.unless_current(feed) {
        return unknown;
    }
    let own = index.stamped_pods(feed, &node.name).filter(|(_, pod)| is_own(pod));
    let showing = own.map(|(changed, Pod { name, state, .. })| match state {
        PodState::MarkedNotReady => Showing::Marked(name),
        PodState::NotReady(trouble) => Showing::NotReady(name, trouble),
        // It does not run again after a reboot.
        PodState::Succeeded(at) => {
            let first_boot = freshness.filter(|boot| !boot.rebooted);
            Showing::Ready(first_boot.map_or(Age::Fresh, |boot| boot.of_pod(*at, changed, clock)), *at, name)
        }
        PodState::Ready { since, started } => {
            let age = freshness.map_or(Age::Fresh, |boot| boot.of_pod(*since.max(started), changed, clock));
            Showing::Ready(age, *since, name)
        }
    });
    let key = |name: &Text| Key { namespace: namespace.clone(), name: name.clone() };
    let rebooted = freshness.is_some_and(|boot| boot.rebooted);
    Some(match showing.min()? {
        // After a reboot the mark is known to be the last word of the boot before.
        Showing::Marked(name) if rebooted => Outcome::Stale(Reason::PodMarkedNotReady(key(name))),
        Showing::Marked(name) => Outcome::Unknown(Reason::PodMarkedNotReady(key(name))),
        Showing::NotReady(name, trouble) => {
            Outcome::Failing(Reason::PodNotReady { pod: key(name), trouble: trouble.clone() })
        }
        Showing::Ready(age, since, name) => {
            Outcome::aged(age, since, || Reason::PodStale { pod: key(name), is_certain: age == Age::Stale, rebooted })
        }
    })
}
