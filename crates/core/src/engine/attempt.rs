//! One node's writes: the one under way, the backoff after a failure, and the parts that the API server denies.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use taintgate_base::{Text, Time, taint::TaintId};

use super::{Answer, Change, Write, contest::Contests};
use crate::{
    decide::{Annotation, Decision, Patch, TaintChange},
    facts::{Node, record::Stored},
};

/// How long a write whose answer was lost may still land.
const IN_DOUBT: Duration = Duration::from_secs(20);
/// Conflicts that are retried at once before a backoff begins.
const FREE_CONFLICTS: u32 = 8;

/// The smallest thing that can be denied.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    Taint(TaintId),
    Annotations,
    Conditions,
}

impl Change {
    pub(super) fn parts(&self) -> Vec<Part> {
        match self {
            Self::Conditions(_) => vec![Part::Conditions],
            Self::Node(patch) => patch_parts(patch),
        }
    }
}

fn patch_parts(patch: &Patch) -> Vec<Part> {
    match patch.changes.as_slice() {
        [] => vec![Part::Annotations],
        changes => changes.iter().map(|change| Part::Taint(change.taint.id())).collect(),
    }
}

#[derive(Debug)]
pub(super) struct Denial {
    pub part: Part,
    pub message: Text,
    count: u32,
    retry_at: Time,
}

/// Budget held for writes that were sent against one version of the node and are not known to have failed.
#[derive(Debug)]
struct Reservation {
    version: String,
    policies: Vec<Text>,
    /// The write whose answer was lost, and until when it may land.
    doubt: Option<(Patch, Time)>,
}

#[derive(Debug, Default)]
pub(super) struct Attempts {
    in_flight: bool,
    failures: u32,
    retry_at: Time,
    /// Whether to try one taint at a time, because a write of several was denied.
    singly: bool,
    /// Whether the last denial of the annotations was for want of room.
    no_room: bool,
    pub denials: Vec<Denial>,
    pub contests: Contests,
    reservation: Option<Reservation>,
}

impl Attempts {
    pub fn is_idle(&self) -> bool {
        let is_unhampered = !self.singly && self.denials.is_empty() && self.contests.is_empty();
        !self.in_flight && self.failures == 0 && is_unhampered && self.reservation.is_none()
    }

    /// Whether some taint has to wait, so that each is written alone.
    pub fn is_hampered(&self, changes: &[TaintChange], now: Time) -> bool {
        self.singly
            || !self.denials.is_empty()
            || changes.iter().any(|change| self.contests.blocks(&change.taint.id(), now))
    }

    /// Whether taints must be written without the record.
    pub fn is_cramped(&self) -> bool {
        self.no_room && self.denials.iter().any(|denial| denial.part == Part::Annotations)
    }

    pub fn may_start(&self, now: Time) -> bool {
        !self.in_flight && self.retry_at <= now
    }

    /// Whether the part was denied or undone too recently to try again.
    pub fn blocks(&self, part: &Part, now: Time) -> bool {
        self.denials.iter().any(|denial| denial.part == *part && now < denial.retry_at)
            || matches!(part, Part::Taint(id) if self.contests.blocks(id, now))
    }

    pub fn reserves(&self, policy: &Text) -> bool {
        plant!(WriteReservesNoPlace, return false);
        self.reservation.as_ref().is_some_and(|reservation| reservation.policies.binary_search(policy).is_ok())
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let doubt =
            self.reservation.as_ref().and_then(|reservation| reservation.doubt.as_ref()).map(|(_, until)| *until);
        self.denials
            .iter()
            .map(|denial| denial.retry_at)
            .chain([self.retry_at])
            .chain(doubt)
            .chain(self.contests.deadlines())
            .filter(|at| *at > now)
            .min()
    }

    /// Notes that a write is under way, which puts the node under these policies' `retaint.max`.
    pub fn start(&mut self, write: &Write, policies: impl Iterator<Item = Text>) {
        self.in_flight = true;
        let fresh = Reservation { version: write.version.clone(), policies: Vec::new(), doubt: None };
        let reservation = self.reservation.get_or_insert(fresh);
        reservation.policies.extend(policies);
        reservation.policies.sort();
        reservation.policies.dedup();
    }

    /// Notes the answer. Returns the message of a denial that is new.
    pub fn finish(&mut self, write: &Write, answer: &Answer, now: Time) -> Option<Text> {
        self.in_flight = false;
        let parts = write.change.parts();
        match (answer, &write.change, &mut self.reservation) {
            (Answer::Unknown, Change::Node(patch), Some(reservation)) => {
                reservation.doubt = Some((patch.clone(), now + IN_DOUBT))
            }
            (Answer::Written(_), ..) => self.reservation = None,
            _ => _ = self.reservation.take_if(|reservation| reservation.doubt.is_none()),
        }
        match (answer, parts.as_slice()) {
            (Answer::Written(_), _) => {
                self.failures = 0;
                self.denials.retain(|denial| !parts.contains(&denial.part));
            }
            (Answer::NoRoom(message), _) if !self.is_cramped() || parts == [Part::Annotations] => {
                self.no_room = true;
                return self.deny(&Part::Annotations, message, &write.node, now);
            }
            (Answer::Denied(message), [part]) => return self.deny(part, message, &write.node, now),
            (Answer::Denied(_), _) => self.singly = true,
            (Answer::Conflict(Some(node)), _) if self.failures < FREE_CONFLICTS && node.version != write.version => {
                self.failures += 1;
            }
            _ => {
                self.failures += 1;
                self.retry_at =
                    now + backoff(&write.node, self.failures, Duration::from_millis(50), Duration::from_secs(5));
            }
        }
        None
    }

    fn deny(&mut self, part: &Part, message: &str, node: &Text, now: Time) -> Option<Text> {
        let earlier = self.denials.extract_if(.., |denial| denial.part == *part).last();
        let count = earlier.as_ref().map_or(1, |denial| denial.count + 1);
        let retry_at = now + backoff(node, count, Duration::from_secs(1), Duration::from_secs(30));
        let message = Text::from(taintgate_base::text::one_line(message, 400));
        self.denials.push(Denial { part: part.clone(), message: message.clone(), count, retry_at });
        earlier.is_none().then_some(message)
    }

    /// Forgets what the node's present state makes moot. Returns a write whose answer was lost and which has landed.
    pub fn review(&mut self, node: &Node, decision: &Decision<'_>, now: Time) -> Option<Patch> {
        let parts = wanted_parts(decision);
        let records = decision.patch.as_ref().is_some_and(|patch| !patch.annotations.is_empty());
        self.denials.retain(|denial| parts.contains(&denial.part) || (denial.part == Part::Annotations && records));
        if parts.is_empty() && !self.in_flight {
            (self.failures, self.singly) = (0, false);
        }
        // Once the version has moved, no write against the old one can land, and the record tells the truth.
        let expired = |reservation: &Reservation| reservation.doubt.as_ref().is_some_and(|(_, until)| *until <= now);
        let over = |reservation: &mut Reservation| {
            !self.in_flight && (reservation.version != node.version || expired(reservation))
        };
        let (patch, _) = self.reservation.take_if(over)?.doubt?;
        landed(&patch, node).then_some(patch)
    }
}

/// Every part of the node that differs from what is wanted.
pub(super) fn wanted_parts(decision: &Decision<'_>) -> Vec<Part> {
    let conditions = (!decision.conditions.is_empty()).then_some(Part::Conditions);
    decision.patch.iter().flat_map(patch_parts).chain(conditions).collect()
}

fn landed(patch: &Patch, node: &Node) -> bool {
    let is_stored = |(_, annotation): &(String, Annotation)| match annotation {
        Annotation::Record(record) => {
            record.as_ref() == node.record.valid() && !matches!(node.record, Stored::Corrupt(_))
        }
        Annotation::Stamp(_) | Annotation::Jobs(_) => true,
    };
    patch.changes.iter().all(|change| node.carries(&change.taint.id()) == change.added)
        && patch.annotations.iter().all(is_stored)
}

/// A delay that doubles up to a cap. The jitter comes from the name, which keeps this function pure.
pub(super) fn backoff(node: &str, count: u32, first: Duration, cap: Duration) -> Duration {
    let mut hasher = DefaultHasher::new();
    (node, count).hash(&mut hasher);
    let full = first.saturating_mul(1 << count.saturating_sub(1).min(16)).min(cap);
    full.mul_f64(0.5 + (hasher.finish() % 500) as f64 / 1000.0)
}
