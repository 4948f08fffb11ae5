//! What a requirement is judged by, and what comes of it. A reason is data until it is printed.

use std::{collections::BTreeMap, fmt};

use taintgate_base::{
    Key, Text, Time,
    selector::Expression,
    taint::{Taint, TaintId},
};

use super::{Shortfall, Unpassed, conditions::ConditionFailure};
use crate::facts::{
    Node,
    index::{Age, Feed, Freshness, Index},
    jobs::{Run, Stage},
    placement::Mismatch,
    pod::Trouble,
};

pub(crate) struct Evidence<'a> {
    pub node: &'a Node,
    pub is_unreachable: bool,
    /// Those of the node's taints that an agent removes.
    pub startup_taints: &'a [&'a Taint],
    pub index: &'a Index,
    /// Set while the gate has not opened in this boot.
    pub freshness: Option<Freshness<'a>>,
    /// How the node's Jobs stand, by their PodTemplates.
    pub runs: &'a BTreeMap<Text, Run>,
    /// Whether the node is new to the gate, so that it needs the Jobs that it has no record of.
    pub is_untested: bool,
}

impl Evidence<'_> {
    /// The outcome for whatever this feed would show, unless it is current.
    pub(super) fn unless_current(&self, feed: &Feed) -> Option<Outcome> {
        (!self.index.is_current(feed)).then(|| Outcome::Unknown(Reason::NotListed(feed.clone())))
    }
}

/// Whether a requirement is met on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Since this time, where the object tells one.
    Met(Time),
    Failing(Reason),
    /// The report says that it is met, and is from before the boot.
    Stale(Reason),
    /// The report says that it is met, and may be from before the boot.
    Unsure(Reason),
    /// There is no report to go by: a watch is not current, the node is unreachable, or nobody could report.
    Unknown(Reason),
}

impl Outcome {
    /// Why the requirement is not met, unless it is.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Met(_) => None,
            Self::Failing(reason) | Self::Stale(reason) | Self::Unsure(reason) | Self::Unknown(reason) => Some(reason),
        }
    }

    pub fn is_met(&self) -> bool {
        matches!(self, Self::Met(_))
    }

    /// Whether the requirement is not known to be either met or unmet.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Unsure(_) | Self::Unknown(_))
    }

    /// For a report of this age which says that the requirement has been met since then.
    pub(super) fn aged(age: Age, since: Time, reason: impl FnOnce() -> Reason) -> Self {
        match age {
            Age::Fresh => Self::Met(since),
            Age::Unsure => Self::Unsure(reason()),
            Age::Stale => Self::Stale(reason()),
        }
    }

    /// What is left of it once the node has stopped reporting: no failure, and no other reason.
    pub(super) fn while_unreachable(self) -> Self {
        let unreachable = |last: Reason| Reason::NodeUnreachable(Some(last.into()));
        match self {
            Self::Met(_) | Self::Unknown(_) => self,
            Self::Failing(last) => Self::Unknown(unreachable(last)),
            Self::Stale(last) => Self::Stale(unreachable(last)),
            Self::Unsure(last) => Self::Unsure(unreachable(last)),
        }
    }
}

/// Why a requirement is not known to be met. `wanted` is the requirement's label.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// `behind` is a startup taint that keeps the pod out for now.
    DaemonSetPodMissing {
        daemon_set: Key,
        behind: Option<TaintId>,
    },
    PodMissing {
        wanted: Text,
    },
    PodNotReady {
        pod: Key,
        trouble: Trouble,
    },
    PodStale {
        pod: Key,
        is_certain: bool,
        rebooted: bool,
    },
    /// The node lifecycle controller has marked this pod.
    PodMarkedNotReady(Key),
    /// The DaemonSet does not tolerate a taint that the node has, and is awaited all the same.
    TaintNotTolerated {
        daemon_set: Key,
        taint: TaintId,
        symptom: Box<Reason>,
    },
    /// With what the node last said, unless the requirement is of pods.
    NodeUnreachable(Option<Box<Reason>>),
    NotTargeted {
        wanted: Text,
        mismatch: Mismatch,
    },
    /// None of the DaemonSets that a selector finds runs here, and `nearest` comes closest.
    NoneTargeted {
        wanted: Text,
        nearest: Text,
        mismatch: Option<Mismatch>,
    },
    DaemonSetNotFound {
        wanted: Text,
    },
    /// One for each of the alternatives.
    ConditionNotMet(Vec<ConditionFailure>),
    CsiDriverMissing(Text),
    ResourceMissing(Text),
    Devices(Shortfall),
    /// With the value that the node has for the test's key.
    LabelMismatch {
        test: Expression,
        value: Option<Text>,
    },
    Job(Box<Unpassed>),
    LabelsPending {
        wanted: Text,
    },
    NotListed(Feed),
}

impl Reason {
    /// What the pod or the node says, in words that are the same on every node with that trouble.
    pub fn gist(&self) -> Option<Text> {
        match self {
            Self::PodNotReady { trouble, .. } => Some(trouble.gist()),
            Self::Devices(Shortfall::TooFew { found, wanted, .. }) => Some(format!("{found} of {wanted}").into()),
            Self::Job(job) if job.run.stage == Stage::Pending => Some(job.run.message.clone()),
            Self::Job(job) => job.run.exit_code.map(|code| format!("exit code {code}").into()),
            _ => None,
        }
    }

    /// How the Job stands, if it is a Job that has not passed.
    pub fn job(&self) -> Option<&Unpassed> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }

    /// Whether it comes of the node's silence alone.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::NodeUnreachable(_) | Self::PodMarkedNotReady(_))
    }

    /// As the status spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DaemonSetPodMissing { .. } | Self::PodMissing { .. } => "PodMissing",
            Self::PodNotReady { .. } => "PodNotReady",
            Self::PodStale { .. } => "PodStale",
            Self::TaintNotTolerated { .. } => "TaintNotTolerated",
            Self::NodeUnreachable(_) | Self::PodMarkedNotReady(_) => "NodeUnreachable",
            Self::NotTargeted { .. } | Self::NoneTargeted { .. } => "NotTargeted",
            Self::DaemonSetNotFound { .. } => "DaemonSetNotFound",
            Self::ConditionNotMet(_) => "ConditionNotMet",
            Self::CsiDriverMissing(_) => "CSIDriverMissing",
            Self::ResourceMissing(_) => "ResourceMissing",
            Self::Devices(Shortfall::TooFew { .. }) => "DevicesMissing",
            Self::Devices(Shortfall::NoCount { .. }) => "DeviceCountUnknown",
            Self::Devices(Shortfall::Unserved { .. }) => taintgate_api::status::DRA_UNAVAILABLE,
            Self::LabelMismatch { .. } => "LabelMismatch",
            Self::Job(job) => job.name(),
            Self::LabelsPending { .. } => "LabelsPending",
            Self::NotListed(_) => "NotListed",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonSetPodMissing { daemon_set, behind } => {
                write!(f, "DaemonSet {daemon_set} has no pod on the node")?;
                behind.iter().try_for_each(|taint| write!(f, " until {taint} goes"))
            }
            Self::PodMissing { wanted } => write!(f, "the node lacks {wanted}"),
            Self::PodNotReady { pod, trouble } => write!(f, "{pod}: {trouble}"),
            Self::PodStale { pod, is_certain, rebooted } => {
                let relation = if *is_certain { "predates" } else { "may predate" };
                let event = if *rebooted { "new boot ID" } else { "registration" };
                write!(f, "{pod}: its Ready status {relation} the node's {event}")
            }
            Self::PodMarkedNotReady(pod) => write!(f, "{pod}: marked not Ready while its node was unreachable"),
            Self::TaintNotTolerated { taint, symptom, .. } => {
                write!(f, "{symptom}, and its DaemonSet does not tolerate {taint}")
            }
            Self::NodeUnreachable(None) => f.write_str("the node is unreachable, so its pods' statuses say nothing"),
            Self::NodeUnreachable(Some(last)) => write!(f, "the node is unreachable, and {last}"),
            Self::NotTargeted { wanted, mismatch } => write!(f, "{wanted} does not run here yet: {mismatch}"),
            Self::NoneTargeted { wanted, nearest, mismatch } => {
                write!(f, "{wanted} does not run here yet; as for {nearest}, ")?;
                match mismatch {
                    Some(mismatch) => mismatch.fmt(f),
                    None => f.write_str("a taint or its namespace rules the node out"),
                }
            }
            Self::DaemonSetNotFound { wanted } => write!(f, "{wanted} does not exist"),
            Self::ConditionNotMet(failures) => {
                f.write_str(&failures.iter().map(ToString::to_string).collect::<Vec<_>>().join(", and "))
            }
            Self::CsiDriverMissing(driver) => write!(f, "the node's CSINode does not list {driver}"),
            Self::ResourceMissing(resource) => write!(f, "the node has no allocatable {resource}"),
            Self::Devices(shortfall) => shortfall.fmt(f),
            Self::LabelMismatch { test, value: None } => {
                write!(f, "the node has no label {}, and needs {test}", test.key)
            }
            Self::LabelMismatch { test, value: Some(value) } => {
                write!(f, "the node has the label {}={value}, and needs {test}", test.key)
            }
            Self::Job(job) => job.fmt(f),
            Self::LabelsPending { wanted } => {
                write!(f, "the node's labels may still arrive and bring it under {wanted}")
            }
            Self::NotListed(feed) => write!(f, "the operator cannot see {feed} yet"),
        }
    }
}
