//! Another controller that undoes the operator's changes to a taint as fast as they are made.
//!
//! A write repeats an earlier one if it leaves the record as it is, or if its changes to taints are those of the last.
//! After a few of those in a row, each waits longer.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use taintgate_base::{Text, Time, taint::TaintId};

use super::{News, attempt::backoff};
use crate::decide::{Patch, TaintChange};

/// The repeats that are made at once.
const FREE_ROUNDS: u32 = 3;
/// How long a contest is remembered after its last round could have been made.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Contest {
    taint: TaintId,
    wanted: bool,
    rounds: u32,
    retry_at: Time,
    /// Whether the last round has been undone.
    undone: bool,
    told: bool,
}

/// A node's last changes to taints. Every node has one, so it is a hash.
#[derive(Debug, Default)]
pub(super) struct LastChanges(u64);

impl LastChanges {
    fn are_repeated_by(&mut self, patch: &Patch) -> bool {
        let mut hasher = DefaultHasher::new();
        patch
            .changes
            .iter()
            .for_each(|change| (&*change.taint.key, change.taint.effect, change.added).hash(&mut hasher));
        let changes = hasher.finish();
        !patch.changes.is_empty() && std::mem::replace(&mut self.0, changes) == changes
    }
}

#[derive(Debug, Default)]
pub(super) struct Contests(Vec<Contest>);

impl Contests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn blocks(&self, taint: &TaintId, now: Time) -> bool {
        self.0.iter().any(|contest| contest.taint == *taint && now < contest.retry_at)
    }

    /// Whether the taint is not as the operator wants it, because of a rival that has not stopped.
    pub fn is_losing(&self, taint: &TaintId) -> bool {
        self.0.iter().any(|contest| contest.taint == *taint && contest.told && contest.undone)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.0.iter().flat_map(|contest| [contest.retry_at, contest.retry_at + QUIET])
    }

    pub fn written(&mut self, patch: &Patch, last: &mut LastChanges, node: &Text, now: Time) {
        let repeats = last.are_repeated_by(patch) || patch.annotations.is_empty();
        for TaintChange { taint, added, .. } in patch.changes.iter().filter(|_| repeats) {
            let earlier = self.0.extract_if(.., |contest| taint.is(&contest.taint)).last();
            let (rounds, told) = earlier.map_or((1, false), |contest| (contest.rounds + 1, contest.told));
            // A taint that is missing is an open window, so it is put back sooner.
            let cap = Duration::from_secs(if *added { 2 } else { 15 });
            let pause =
                rounds.checked_sub(FREE_ROUNDS).map(|extra| backoff(node, extra + 1, Duration::from_secs(1), cap));
            let retry_at = now + pause.unwrap_or_default();
            self.0.push(Contest { taint: taint.id(), wanted: *added, rounds, retry_at, undone: false, told });
        }
    }

    /// Takes the changes that the node needs now. Returns the news of each taint that has just proved contested.
    pub fn review(&mut self, changes: &[TaintChange], now: Time) -> Vec<News> {
        let mut proved = Vec::new();
        self.0.retain_mut(|contest| {
            let change = changes.iter().find(|change| change.taint.is(&contest.taint));
            contest.undone = change.is_some_and(|change| change.added == contest.wanted);
            if contest.undone && contest.rounds >= FREE_ROUNDS && !std::mem::replace(&mut contest.told, true) {
                proved.push(News::Contested { taint: contest.taint.clone(), wanted: contest.wanted });
            }
            contest.undone || (change.is_none() && now < contest.retry_at + QUIET)
        });
        proved
    }
}
