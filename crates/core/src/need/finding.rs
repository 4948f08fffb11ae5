//! What a requirement is judged by, and what comes of it.

use crate::{
    Text, Time,
    decide::{Age, Freshness},
    facts::{Key, Node},
    index::{Feed, Index},
    taint::TaintId,
};

pub(crate) struct Evidence<'a> {
    pub node: &'a Node,
    pub index: &'a Index,
    /// Set while the gate has not opened in this boot.
    pub freshness: Option<Freshness<'a>>,
}

impl Evidence<'_> {
    /// The finding for whatever this feed would show, unless it is current.
    pub(super) fn unless_current(&self, feed: &Feed) -> Option<Finding> {
        let message = || format!("the operator cannot see {feed} yet");
        (!self.index.is_current(feed)).then(|| Finding::Unknown(Reason::NotListed, message()))
    }
}

/// Each but the first has its reason, and the same in words.
pub(crate) enum Finding {
    /// It holds, since this time where the object tells one.
    Met(Time),
    Fails(Reason, String),
    /// The report says that it holds, and is from before the boot.
    Stale(Reason, String),
    /// The report says that it holds, and may be from before the boot.
    Unsure(Reason, String),
    /// There is no report to go by.
    Unknown(Reason, String),
}

impl Finding {
    /// For a report of this age which says that the requirement has held since then.
    pub(super) fn aged(age: Age, since: Time, wait: impl FnOnce() -> (Reason, String)) -> Self {
        let doubt = match age {
            Age::Fresh => return Self::Met(since),
            Age::Unsure => Self::Unsure,
            Age::Stale => Self::Stale,
        };
        let (reason, message) = wait();
        doubt(reason, message)
    }

    /// What is left of it once the node has stopped reporting: no failure, and no other reason.
    pub(super) fn while_unreachable(self) -> Self {
        let (doubt, message): (fn(Reason, String) -> Self, _) = match self {
            Self::Met(_) | Self::Unknown(..) => return self,
            Self::Fails(_, message) => (Self::Unknown, message),
            Self::Stale(_, message) => (Self::Stale, message),
            Self::Unsure(_, message) => (Self::Unsure, message),
        };
        doubt(Reason::NodeUnreachable, format!("the node is unreachable, and {message}"))
    }
}

/// Why a requirement is not known to hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// This DaemonSet has no pod for the node.
    DaemonSetPodMissing(Key),
    PodMissing,
    /// With its own reason.
    PodNotReady(Key, Text),
    PodStale,
    /// This DaemonSet does not tolerate a taint that the node has, and is awaited all the same.
    TaintNotTolerated(Key, TaintId),
    NodeUnreachable,
    NotTargeted,
    DaemonSetNotFound,
    ConditionNotMet,
    CsiDriverMissing,
    ResourceMissing,
    LabelsPending,
    NotListed,
}

impl Reason {
    /// What the pod says, in words that are the same on every node with that trouble.
    pub fn gist(&self) -> Option<Text> {
        if let Self::PodNotReady(_, why) = self { Some(super::gist::of(why)) } else { None }
    }

    /// As the status spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DaemonSetPodMissing(_) | Self::PodMissing => "PodMissing",
            Self::PodNotReady(..) => "PodNotReady",
            Self::PodStale => "PodStale",
            Self::TaintNotTolerated(..) => "TaintNotTolerated",
            Self::NodeUnreachable => "NodeUnreachable",
            Self::NotTargeted => "NotTargeted",
            Self::DaemonSetNotFound => "DaemonSetNotFound",
            Self::ConditionNotMet => "ConditionNotMet",
            Self::CsiDriverMissing => "CSIDriverMissing",
            Self::ResourceMissing => "ResourceMissing",
            Self::LabelsPending => "LabelsPending",
            Self::NotListed => "NotListed",
        }
    }
}
