//! Which self-signed certificates to keep, and which of them to serve.
//!
//! All that are kept are trusted. A successor is made a third of a lifetime before the end, and served from a sixth
//! before it. So each replica decides by its own clock, and none serves what the API server does not trust yet.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use taintgate_base::Time;

/// How long a rollout may take, after which no replica serves a certificate from another source.
const HANDOVER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pair {
    pub hosts: BTreeSet<String>,
    pub expires: Time,
    /// In PEM, as is the key.
    pub certificate: String,
    pub key: String,
}

/// The pairs that are still of use, oldest first, and whether a successor is due.
pub(super) fn review(stored: &[Pair], hosts: &BTreeSet<String>, lifetime: Duration, now: Time) -> (Vec<Pair>, bool) {
    let kept: Vec<Pair> =
        stored.iter().filter(|pair| pair.expires > now && pair.hosts.is_superset(hosts)).cloned().collect();
    let is_due = kept.last().is_none_or(|newest| newest.expires <= now + lifetime / 3);
    (kept, is_due)
}

/// Whether the first certificate is so new that replicas with one from another source may still be running.
pub(super) fn is_taking_over(kept: &[Pair], lifetime: Duration, now: Time) -> bool {
    kept.first().is_some_and(|first| now + lifetime < first.expires + HANDOVER.min(lifetime / 6))
}

pub(super) fn served(kept: &[Pair], lifetime: Duration, now: Time) -> Option<&Pair> {
    kept.iter().find(|pair| pair.expires > now + lifetime / 6).or(kept.last())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(600);

    fn pair(host: &str, expires: Time) -> Pair {
        Pair { hosts: [host.to_owned()].into(), expires, certificate: String::new(), key: String::new() }
    }

    #[test]
    fn a_certificate_is_trusted_long_before_it_is_served_and_long_after() {
        let (hosts, mut kept, mut history) = (["a".to_owned()].into(), Vec::new(), Vec::new());
        for now in (0..3000).map(|second| Time(second * 1000)) {
            let is_due;
            (kept, is_due) = review(&kept, &hosts, LIFETIME, now);
            kept.extend(is_due.then(|| pair("a", now + LIFETIME)));
            assert!(kept.len() <= 2);
            history.push((kept.clone(), served(&kept, LIFETIME, now).unwrap().clone()));
        }
        for around in history.windows(199) {
            assert!(around.iter().all(|(trusted, _)| trusted.contains(&around[99].1)));
        }
        assert!(history.last().unwrap().1.expires > Time(3_000_000));
    }

    #[test]
    fn one_for_another_host_or_that_has_expired_is_replaced() {
        let stored = [pair("a", Time(5)), pair("b", Time(900_000))];
        assert_eq!(review(&stored, &["a".to_owned()].into(), LIFETIME, Time(5)), (Vec::new(), true));
    }
}
