//! All that goes into the engine, and all that comes out.

use std::time::Duration;

use taintgate_api::{overrides::NodeTaintOverrideStatus, status::NodeTaintPolicyStatus};
use taintgate_base::{
    Key, Text, Time,
    taint::{Taint, TaintId},
};

use crate::{
    decide::{
        ConditionChange, JobOrder, Patch,
        early::Exemption,
        replace::{Inspection, NodeClaim, Spared},
    },
    facts::{
        Node, StoredPolicy,
        index::{Boot, Event, Feed},
        overrides::Override,
        pod::WorkloadPod,
        record::Span,
    },
    rules::MirrorChange,
};

#[derive(Debug)]
pub enum Input {
    /// The lease is won or lost. After a win the caller must list every feed again: a standby's watch may have died
    /// silently, and the last leader's writes count against `retaint.max`.
    Leading(bool),
    /// The nodes that it concerns are decided at once, so that no flap goes unseen.
    Watched(Feed, Event),
    /// The watch of overrides is starting. Writes wait until it has listed, or for ten seconds.
    AwaitOverrides,
    /// While their watch is broken, those that are known last until they expire.
    Override(Event<Override>),
    /// The answer to [`Output::WriteNode`].
    NodeWritten(Write, Answer),
    /// The policy as a [`StatusWrite`] left it.
    StatusWritten(Box<StoredPolicy>),
    /// The policy whose [`StatusWrite`] failed. Without this it is not handed out again.
    StatusFailed(Text),
    /// The time of a boot's Event, which is on the node's clock, or the word that there is none.
    BootDated(Boot, Option<Time>),
    /// All the pods of a node, or the word that they could not be read.
    PodsRead(Text, Option<Vec<WorkloadPod>>),
    Evicted(Eviction, Fate),
    /// The answer to [`Output::CheckEvictionPermission`], or the word that there was none.
    MayEvict(Option<bool>),
    /// The answer to [`Output::OrderJob`].
    JobOrdered {
        node: Text,
        order: JobOrder,
        outcome: Outcome,
        /// No Job was started, because the node has taken workloads.
        is_in_service: bool,
    },
    /// With the PodTemplate's resourceVersion, if it was read.
    PodTemplateChecked(Text, Outcome, Option<u64>),
    /// `read` is absent if any of it could not be read.
    Inspected {
        policy: Text,
        node: Text,
        read: Option<Inspection>,
    },
    Replaced(Replacement, Outcome),
    ReplacePermissionChecked(Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    WriteNode(Write),
    WritePolicies(PolicyWrites),
    /// Look for these boots' Events `Rebooted`. Nothing waits for the answer.
    DateBoots(Vec<Boot>),
    /// Of this node.
    ReadPods(Text),
    Evict(Eviction),
    CheckEvictionPermission,
    /// For this node.
    OrderJob(Text, JobOrder),
    /// Find out whether a Job can be made from it.
    CheckPodTemplate(Text),
    /// Read the Node, its NodeClaim and its pods afresh.
    Inspect {
        policy: Text,
        node: Text,
    },
    Replace(Replacement),
    CheckReplacePermission,
    Notify(Notice),
}

/// Which outputs the caller can take now. The others wait in the engine, where they stay up to date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    /// Node writes that change a taint.
    pub taints: bool,
    /// Every node write.
    pub records: bool,
    pub policies: bool,
    pub boots: bool,
    /// The evictor's requests.
    pub pods: bool,
    /// The requests that test new nodes, and replace bad ones.
    pub tests: bool,
    pub notices: bool,
}

/// A write to make. It must carry `version` as its precondition.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub node: Text,
    pub uid: Text,
    pub version: String,
    pub change: Change,
}

impl Write {
    pub(super) fn to(node: &Node, change: Change) -> Self {
        Self { node: node.name.clone(), uid: node.uid.clone(), version: node.version.clone(), change }
    }
}

/// No request can change both a node's taints and its conditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Node(Patch),
    Conditions(Vec<ConditionChange>),
}

/// How a write ended.
#[derive(Debug)]
pub enum Answer {
    Written(Box<Node>),
    /// The node had changed. This is how it reads now, if that could be learnt.
    Conflict(Option<Box<Node>>),
    /// Authorization or admission refused it, with this message.
    Denied(String),
    /// The Node's annotations would be too long, as this message says.
    NoRoom(String),
    /// It did not happen, and may later.
    Refused,
    /// It may or may not have happened.
    Unknown,
}

/// Writes to taintgate's own resources. Mirrors and overrides are handed out until the watch shows them written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyWrites {
    pub mirrors: Vec<MirrorChange>,
    pub statuses: Vec<StatusWrite>,
    pub overrides: Vec<OverrideWrite>,
}

/// A status that differs from the stored one.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusWrite {
    pub policy: Text,
    pub uid: Text,
    /// A precondition, for a status that counts replacements. A write that lands late must not take one back.
    pub version: Option<String>,
    pub status: NodeTaintPolicyStatus,
}

/// The same for an override.
#[derive(Clone, Debug, PartialEq)]
pub struct OverrideWrite {
    /// As it is stored.
    pub subject: Override,
    pub status: NodeTaintOverrideStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: Key,
    /// The precondition.
    pub uid: Text,
    pub node: Text,
    pub policy: Text,
    pub(super) span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Evicted,
    /// The pod is gone, or another has its name.
    Gone,
    /// A disruption budget does not allow it now.
    Blocked,
    /// The operator lacks the permission.
    Forbidden,
    Refused,
    /// It may have happened.
    Unknown,
}

/// What came of a request that tests or replaces a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// With the cause and the fix. It takes a person to change that.
    Refused(Text),
    Unknown,
}

impl Outcome {
    /// How long it stands, if it is that of a check.
    pub(super) fn recheck(&self) -> Duration {
        Duration::from_secs(if *self == Self::Done { 30 } else { 5 })
    }

    pub(super) fn update(self, refusal: &mut Option<Text>) {
        match self {
            Self::Done => *refusal = None,
            Self::Refused(why) => *refusal = Some(why),
            Self::Unknown => {}
        }
    }
}

/// A NodeClaim to delete.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    pub policy: Text,
    pub node: Text,
    /// The Node's.
    pub uid: Text,
    pub claim: NodeClaim,
    pub waited_for: String,
}

/// Something to tell the users about a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub node: Text,
    pub uid: Text,
    pub news: News,
}

impl Notice {
    pub(super) fn about(node: &Node, news: News) -> Self {
        Self { node: node.name.clone(), uid: node.uid.clone(), news }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Written(Box<Patch>),
    Stranded {
        policy: Text,
        taint: Taint,
    },
    CorruptRecord(Text),
    Denied(Text),
    /// Someone else keeps removing a taint that is `wanted`, or keeps putting back one that is not.
    Contested {
        taint: TaintId,
        wanted: bool,
    },
    /// A requirement that the held node waited for is met, this long after the hold began.
    RequirementMet {
        policy: Text,
        requirement: Text,
        after: Duration,
    },
    /// This policy has held the node for longer than its timeout.
    Stalled(Text),
    Replaced(Box<Replacement>),
    NotReplaced {
        policy: Text,
        waited_for: String,
        why: Spared,
    },
    /// One that this process has not told of before.
    EarlyPod(Box<EarlyPod>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EarlyPod {
    pub pod: Key,
    pub uid: Text,
    pub policy: Text,
    pub span: Span,
    /// Why it is not evicted, if so.
    pub exemption: Option<Exemption>,
}
