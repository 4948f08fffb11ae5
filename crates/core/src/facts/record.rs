//! The Node annotation `taintgate.dev/state`: what the operator has done to a node.
//!
//! It is written in the same patch as the taints, so the two never disagree. Every version that was ever released
//! must stay readable.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use serde::{Deserialize, Serialize};
use taintgate_base::{Text, Time, taint::TaintId, text::one_line};

use crate::facts::shared::Shared;

const VERSION: u32 = 1;

/// Taints by policy. A policy with none is left out.
pub(crate) type Found = BTreeMap<Text, Vec<Text>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    v: u32,
    /// The Node it was written for. A kubelet cannot know this when it registers, and a restored Node has another.
    pub uid: Text,
    /// The boot that the entries describe.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub boot: Text,
    /// When that boot ID was first seen, if it replaced another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebooted: Option<Time>,
    /// The earliest time that is known to lie in that boot, on the node's own clock. Absent if `rebooted` is, or if the
    /// replica that wrote the record knew none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booted: Option<Time>,
    /// Whether the reboot set the node's clock back, so that old reports can look new. Kept while a gate has yet to open.
    #[serde(default, rename = "setBack", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) set_back: bool,
    /// For each closed gate, the foreign taints that the node has carried since it closed, as `KEY:EFFECT`. Absent if
    /// no gate is closed, or if the replica that wrote the record did not keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) found: Option<Found>,
    /// The gates' windows in this boot, sorted by name. Optional like `found`.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub(crate) windows: Box<[Window]>,
    /// One entry a policy, sorted by name.
    pub gates: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub policy: Text,
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// The taints that the operator keeps on the node for this policy.
    #[serde(default = "no_taints", skip_serializing_if = "Vec::is_empty")]
    pub taints: Shared<Vec<TaintId>>,
}

/// The one empty list that every open gate's entry has.
pub(crate) fn no_taints() -> Shared<Vec<TaintId>> {
    static NONE: LazyLock<Shared<Vec<TaintId>>> = LazyLock::new(Shared::default);
    NONE.clone()
}

/// A gate's window, as the record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub policy: Text,
    /// Absent until the gate has opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// When the boot began, on the node's clock.
    pub from: Time,
    /// When the requirements first held, on the node's clock. It is never later than the truth if it was `watched`.
    pub until: Time,
    /// For how many seconds more `releaseDelay` kept the gate closed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub delay: u32,
    /// When an operator saw them hold, on its own clock.
    pub seen: Time,
    /// Whether it had seen them fail without a break since the boot began.
    pub watched: bool,
    /// Whether it had at least seen them fail just before.
    pub timed: bool,
    /// Whether the policy then had `earlyPods`, and no `dryRun`.
    pub asked: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Span {
    /// This time, put off by the delay.
    pub fn delayed(&self, time: Time) -> Time {
        time + Duration::from_secs(self.delay.into())
    }

    /// When the gate opened at the earliest, on the node's clock.
    pub fn end(&self) -> Time {
        self.delayed(self.until)
    }
}

/// Where a node stands with one policy in this boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Never released in this boot, yet not tainted: bypassed, frozen, or spared by the limits on `NoExecute`.
    Pending,
    /// Tainted, and never released in this boot.
    Held,
    /// As `Held`, for a `NoExecute` taint that counts against `retaint.max`.
    Evicting,
    Released,
    /// Tainted again after a release. Counts against `retaint.max`.
    Retainted,
    /// Let go by `timeout.action: Release`, and its requirements have not held since.
    TimedOut,
    /// Tainted by mode `Always`.
    Dedicated,
}

impl Phase {
    /// Whether a gate is closed. A dedicated node's taint is no gate.
    pub fn is_held(self) -> bool {
        matches!(self, Self::Held | Self::Evicting | Self::Retainted)
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Released | Self::TimedOut)
    }

    pub fn uses_budget(self) -> bool {
        matches!(self, Self::Evicting | Self::Retainted)
    }

    /// Whether the requirements have held at some time in this boot.
    pub fn was_released(self) -> bool {
        matches!(self, Self::Released | Self::Retainted)
    }

    /// Whether a gate has yet to see its requirements met in this boot.
    pub(crate) fn is_unproven(self) -> bool {
        !self.was_released() && self != Self::Dedicated
    }
}

impl Record {
    pub fn new(uid: Text, boot: Text, rebooted: Option<Time>, gates: Vec<Entry>) -> Self {
        Self {
            v: VERSION,
            uid,
            boot,
            rebooted,
            booted: None,
            set_back: false,
            found: None,
            windows: Box::default(),
            gates,
        }
    }

    pub fn entry(&self, policy: &Text) -> Option<&Entry> {
        self.gates.binary_search_by(|entry| entry.policy.cmp(policy)).ok().map(|at| &self.gates[at])
    }

    fn decode(annotation: &str) -> Result<Self, String> {
        let mut record: Self = serde_json::from_str(annotation).map_err(|error| error.to_string())?;
        record.gates.shrink_to_fit();
        if record.v == VERSION { Ok(record) } else { Err(format!("version {} is unknown", record.v)) }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

/// The annotation as found on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stored {
    #[default]
    Absent,
    Valid(Shared<Record>),
    /// Unusable, with the reason. Nothing in it is trusted.
    Corrupt(Text),
}

impl Stored {
    /// Reads the annotation of the Node with this UID.
    pub fn decode(annotation: &str, uid: &Text) -> Self {
        let corrupt = |reason: &str| Self::Corrupt(one_line(reason, 200).into());
        match Shared::decode(annotation, Record::decode) {
            Err(error) => corrupt(&error),
            Ok(record) if record.uid != *uid => corrupt("it was written for another Node"),
            Ok(record) if !record.gates.is_sorted_by(|a, b| a.policy < b.policy) => {
                corrupt("its gates are out of order")
            }
            Ok(record) => Self::Valid(record),
        }
    }

    pub fn valid(&self) -> Option<&Record> {
        match self {
            Self::Valid(record) => Some(record),
            _ => None,
        }
    }
}
