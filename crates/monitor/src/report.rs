//! Decides what a sink is told next about one node.
//!
//! A delivery that fails may still have been applied: the answer was lost, or the monitor was killed. Whatever it
//! touched is then in doubt, and the report that replaces it states those keys again, changed or not. So a receiver
//! ends with the truth whichever of the unconfirmed reports it took.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use taintgate_base::{Text, Time, taint::Taint};

use crate::{payload::Payload, snapshot::Snapshot};

/// With this many keys in doubt a report is repeated as it is, so that ever new keys cannot grow it without bound.
pub const MOST_DOUBTS: usize = 512;

/// A node, or its absence.
pub type State = Option<Arc<Snapshot>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Sync,
    Added,
    Changed,
    Deleted,
}

/// What unconfirmed reports may have changed at the receiver.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Doubt {
    pub labels: BTreeSet<Text>,
    pub annotations: BTreeSet<Text>,
    pub taints: Vec<Taint>,
}

impl Doubt {
    pub fn size(&self) -> usize {
        self.labels.len() + self.annotations.len() + self.taints.len()
    }
}

/// One step of one node, for one sink. Its payload is worked out when it is sent, and is the same each time.
#[derive(Debug)]
pub struct Report {
    pub node: Text,
    pub uid: Text,
    pub kind: Kind,
    pub id: String,
    pub time: Time,
    pub from: State,
    pub to: State,
    pub doubt: Option<Arc<Doubt>>,
}

/// The report that a sink has yet to confirm.
#[derive(Clone, Copy)]
pub struct Unconfirmed<'a> {
    pub report: &'a Report,
    pub may_have_arrived: bool,
}

pub enum Next {
    /// The sink knows the node as it is.
    Nothing,
    /// The unconfirmed report stands.
    Same,
    New {
        uid: Text,
        kind: Kind,
        to: State,
        doubt: Option<Arc<Doubt>>,
    },
}

/// The next step from what a sink has confirmed towards what is `current`. `first` is the kind for a node new to it.
pub fn next(confirmed: &State, unconfirmed: Option<Unconfirmed<'_>>, current: &State, first: Kind) -> Next {
    let mut known = confirmed.as_ref().map(|node| &node.uid);
    let (mut doubt, mut first) = (None, first);
    if let Some(Unconfirmed { report, may_have_arrived }) = unconfirmed {
        let full = report.doubt.as_ref().is_some_and(|doubt| doubt.size() >= MOST_DOUBTS);
        // A deletion that may have arrived is finished first, so that the node comes back as `added`.
        if report.to == *current || (may_have_arrived && (full || report.to.is_none())) {
            return Next::Same;
        }
        doubt = if may_have_arrived { Some(Payload::of(report).touched().into()) } else { report.doubt.clone() };
        known = known.or(doubt.as_ref().map(|_| &report.uid));
        if report.kind == Kind::Sync && current.as_ref().is_some_and(|node| node.uid == report.uid) {
            first = Kind::Sync;
        }
    }
    // A node made anew under its name takes two steps: the old one's end, and then its own start.
    let to = current.clone().filter(|node| known.is_none_or(|uid| *uid == node.uid));
    let uid = known.or(to.as_ref().map(|node| &node.uid));
    let Some(uid) = uid.filter(|_| doubt.is_some() || *confirmed != to).cloned() else { return Next::Nothing };
    let kind = match (confirmed, &to) {
        (_, None) => Kind::Deleted,
        (None, _) => first,
        _ => Kind::Changed,
    };
    Next::New { uid, kind, to, doubt }
}
