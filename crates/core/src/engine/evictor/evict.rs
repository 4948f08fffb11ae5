//! Evicts early pods: one at a time, evenly spaced, and each by a read of its node that is only seconds old.
//!
//! Even spacing needs no memory of the past. A new leader lets one space pass, so no change of leader adds an eviction.

use std::{cmp::Reverse, time::Duration};

use ahash::HashMap;
use taintgate_api::policy::EarlyPodAction;
use taintgate_base::{Text, Time};

use super::{EvictionState, Evictor, Known, Progress, Watched, hash};
use crate::{
    engine::{Eviction, Fate, Output},
    rules::Gate,
};

/// How long a read is good for.
const FRESH: Duration = Duration::from_secs(5);
/// Between two requests of which the first evicted nothing, and two searches that found nothing.
const REQUEST_SPACING: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const ASK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
enum Permission {
    #[default]
    Unknown,
    Granted,
    Missing,
}

/// The pods of one node that are still to be tried, the next one last.
struct Round {
    node: Text,
    read: Time,
    pods: Vec<Eviction>,
    has_refusal: bool,
}

#[derive(Default)]
pub(super) struct Evictions {
    permission: Permission,
    is_busy: bool,
    /// When the last eviction ended, or this process first could have made one.
    last: Option<Time>,
    /// Nothing is done before this.
    next: Option<Time>,
    round: Option<Round>,
}

impl Evictions {
    pub fn deadline(&self) -> Option<Time> {
        self.next
    }

    pub fn are_on(&self, node: &Text) -> bool {
        self.round.as_ref().is_some_and(|round| round.node == *node)
    }

    pub fn are_denied(&self) -> bool {
        self.permission == Permission::Missing
    }
}

impl Watched {
    /// The policies that have a pod to try.
    fn evicting(&self, now: Time) -> impl Iterator<Item = &Text> {
        let is_wanted = |pod: &Known| matches!(pod.state, EvictionState::Due | EvictionState::Blocked);
        let due = self
            .cases
            .iter()
            .filter(move |case| self.next_round <= now && case.may_evict && case.pods.iter().any(is_wanted));
        due.map(|case| &case.policy)
    }

    fn state(&self, eviction: &Eviction) -> Option<EvictionState> {
        let case = self
            .cases
            .iter()
            .find(|case| case.policy == eviction.policy && case.span == eviction.span && case.may_evict)?;
        case.pods.iter().find(|pod| pod.id == hash(&*eviction.uid)).map(|pod| pod.state)
    }
}

impl Evictor {
    /// Takes the pods of a node that has just been read, each with how often it has been refused, unless a round is on.
    pub(super) fn offer(&mut self, node: &Text, mut pods: Vec<(u8, Eviction)>, now: Time) {
        let is_due = self.nodes.get(node).is_some_and(|watched| watched.evicting(now).next().is_some());
        if is_due && self.evictions.round.as_ref().is_none_or(|round| round.node == *node) && !self.evictions.is_busy {
            pods.sort_by_key(|(refusals, _)| Reverse(*refusals));
            let has_refusal = self.evictions.round.as_ref().is_some_and(|round| round.has_refusal);
            self.evictions.round = Some(Round {
                node: node.clone(),
                read: now,
                has_refusal,
                pods: pods.into_iter().map(|(_, pod)| pod).collect(),
            });
            self.evictions.next = self.evictions.next.filter(|_| self.evictions.permission != Permission::Granted);
        }
    }

    pub(super) fn next_eviction(&mut self, now: Time) -> Option<Output> {
        let is_asked = self.policies.values().any(|progress| progress.settings.action == EarlyPodAction::Evict);
        if !is_asked || self.evictions.is_busy || self.evictions.next.is_some_and(|next| now < next) {
            return None;
        }
        let last = *self.evictions.last.get_or_insert(now);
        if self.evictions.permission != Permission::Granted {
            self.evictions.is_busy = true;
            return Some(Output::CheckEvictionPermission);
        }
        let turn =
            |policies: &HashMap<Text, Progress>, policy: &Text| Some(last + policies.get(policy)?.settings.spacing);
        // Pods that keep failing must not keep the other nodes waiting.
        if let Some(round) = self.evictions.round.take_if(|round| round.has_refusal && now > round.read + FRESH) {
            self.end_round(&round.node, now);
        }
        if let Some(mut round) = self.evictions.round.take().filter(|round| now <= round.read + FRESH) {
            let watched = self.nodes.get(&round.node);
            round.pods.retain(|eviction| {
                matches!(
                    watched.and_then(|node| node.state(eviction)),
                    Some(EvictionState::Due | EvictionState::Blocked)
                )
            });
            match round.pods.last().and_then(|eviction| turn(&self.policies, &eviction.policy)) {
                // A slow policy must not keep the nodes of a faster one waiting.
                Some(at) if at > now + FRESH => {}
                Some(at) => {
                    let eviction = (at <= now).then(|| round.pods.pop()).flatten();
                    (self.evictions.is_busy, self.evictions.next, self.evictions.round) =
                        (eviction.is_some(), Some(at), Some(round));
                    return eviction.map(Output::Evict);
                }
                None => self.end_round(&round.node, now),
            }
        }
        // The node that has waited longest is read once its turn is near.
        let turns = self.nodes.iter().filter_map(|(name, watched)| {
            let at = watched.evicting(now).filter_map(|policy| turn(&self.policies, policy)).min()?;
            Some((at.max(now), watched.next_round, name))
        });
        let first = turns.min().filter(|(at, ..)| *at <= now + REQUEST_SPACING).map(|(.., name)| name.clone());
        self.evictions.next = (!self.nodes.is_empty()).then_some(now + REQUEST_SPACING);
        first.filter(|name| !self.reading.contains(name)).inspect(|name| self.read_at(name, now));
        None
    }

    /// Whatever is left on the node is tried again, after a delay that doubles up to its cap.
    fn end_round(&mut self, node: &Text, now: Time) {
        let Some(watched) = self.nodes.get_mut(node) else { return };
        let delay = FIRST_RETRY.saturating_mul(1 << watched.rounds.min(8)).min(LONGEST_RETRY);
        let jitter = delay / 4 * (hash((&**node, now)) % 100) / 100;
        (watched.rounds, watched.next_round) = (watched.rounds + 1, now + (delay - jitter));
    }

    /// Takes the answer to [`Output::Evict`].
    pub fn evicted(&mut self, eviction: &Eviction, fate: Fate, now: Time) {
        let evictions = &mut self.evictions;
        (evictions.is_busy, evictions.next) = (false, Some(now + REQUEST_SPACING / 10));
        let state = match fate {
            Fate::Evicted | Fate::Gone => EvictionState::Gone,
            Fate::Blocked | Fate::Refused | Fate::Unknown => EvictionState::Blocked,
            Fate::Forbidden => return self.may_evict(Some(false), now),
        };
        if let Some(round) = &mut evictions.round {
            round.has_refusal |= state == EvictionState::Blocked;
        }
        if matches!(fate, Fate::Evicted | Fate::Unknown) {
            (evictions.last, evictions.next) = (Some(now), None);
        }
        // It may be early for more than one gate.
        let (id, cases) = (
            hash(&*eviction.uid),
            self.nodes.get_mut(&eviction.node).into_iter().flat_map(|watched| &mut watched.cases),
        );
        for case in cases.filter(|case| state == EvictionState::Gone || case.policy == eviction.policy) {
            for pod in case.pods.iter_mut().filter(|pod| pod.id == id) {
                (pod.state, pod.refusals) = (state, pod.refusals.saturating_add(1));
            }
            self.changed.insert(case.policy.clone());
        }
    }

    /// Takes the answer to [`Output::CheckEvictionPermission`], or the word that there was none.
    pub fn may_evict(&mut self, is_allowed: Option<bool>, now: Time) {
        let evictions = &mut self.evictions;
        evictions.permission = is_allowed
            .map_or(evictions.permission, |allowed| if allowed { Permission::Granted } else { Permission::Missing });
        (evictions.is_busy, evictions.next) =
            (false, (evictions.permission != Permission::Granted).then_some(now + ASK_AGAIN));
        self.changed.extend(self.policies.keys().cloned());
    }

    /// Whether the gate is to evict, and the operator may not.
    pub fn cannot_evict(&self, gate: &Gate) -> bool {
        let evicts = gate.policy.early_pods.as_ref().is_some_and(|settings| settings.action == EarlyPodAction::Evict);
        evicts && !gate.policy.dry_run && self.evictions.are_denied()
    }
}
