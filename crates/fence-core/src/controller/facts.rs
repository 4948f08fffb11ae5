//! What the controller keeps of each object.

use taintgate_api::{
    fence::{
        agent::NodeFenceAgentSpec,
        episode::{Confirmation, NodeFenceStatus, Phase},
    },
    policy::ConditionStatus,
};
use taintgate_base::{Key, Text, Time, selector::Labels, taint::Taint};

use super::Action;
use crate::{
    Moment,
    job::{Job, JobState},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Text,
    pub uid: Text,
    /// The resourceVersion.
    pub version: String,
    pub boot_id: Text,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub conditions: Vec<Condition>,
    /// The annotation that marks an out-of-service taint as ours.
    pub record: Option<String>,
    /// The version of its Secret that has switched off another machine.
    pub wrong_secret: Option<String>,
    pub is_cordoned: bool,
    /// Whether Kubernetes lists a volume as attached to it.
    pub has_volumes: bool,
    /// When the kubelet last reported Ready's status. It is compared with itself, never with a clock.
    pub heartbeat: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub kind: Text,
    pub status: ConditionStatus,
    /// The lastTransitionTime.
    pub since: Option<Time>,
    /// The lastHeartbeatTime.
    pub reported: Option<Time>,
}

impl Node {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn ready(&self) -> Option<ConditionStatus> {
        self.condition("Ready").map(|condition| condition.status)
    }

    pub fn is_control_plane(&self) -> bool {
        crate::is_control_plane(&self.labels)
    }

    /// Why someone may be at work on the machine, so that only a person may fence it. `pods` matter if it is cordoned.
    pub fn maintenance(&self, pods: &[Pod]) -> Option<&'static str> {
        if crate::is_excluded(&self.labels) {
            return Some("the node has the label remediation.medik8s.io/exclude-from-remediation");
        }
        let is_empty = !self.has_volumes && !pods.iter().any(|pod| pod.must_leave() && !pod.outlasts_a_drain);
        (self.is_cordoned && is_empty).then_some("the node is cordoned, and has no pod or volume to free")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    pub name: Text,
    pub uid: Text,
    /// The resourceVersion.
    pub version: String,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// Whether a person created it, not the controller.
    pub by_hand: bool,
    /// Whether `confirm-off` created it. Its author asked for no reset.
    pub for_confirmation: bool,
    /// Whether the controller created it for a health check's request.
    pub for_request: bool,
    pub confirmation: Option<Confirmation>,
    pub status: Option<NodeFenceStatus>,
}

impl Fence {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    /// Whether its next step depends on [`Evidence`].
    pub fn needs_evidence(&self) -> bool {
        let is_confirmed = self.phase() == Phase::Suspect && self.confirmation.is_some();
        !self.deleting && (self.phase().uses_budget() || is_confirmed || self.job().is_some())
    }

    /// Whether it has given up its place, and waits for a person or for another place.
    pub fn is_parked(&self) -> bool {
        let is_parked =
            self.status.as_ref().is_some_and(|status| status.phase.uses_budget() && !status.holds_a_place());
        is_parked && !self.deleting && self.job().is_none()
    }

    /// The Job that it waits for.
    pub fn job(&self) -> Option<Job> {
        let status = self.status.as_ref().filter(|status| status.phase != Phase::Recovering)?;
        super::power::job(&self.name, status)
    }

    /// Whether this write takes a place under `maxConcurrent`.
    pub fn is_admitted_by(&self, action: &Action) -> bool {
        let holds = self.status.as_ref().is_some_and(NodeFenceStatus::holds_a_place);
        let is_new_order =
            |new: &NodeFenceStatus| new.reset.is_some() && self.status.iter().all(|old| old.reset.is_none());
        !holds && matches!(action, Action::Status(new) if new.holds_a_place() || is_new_order(new))
    }

    pub fn is_guarded(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == taintgate_api::fence::FINALIZER)
    }
}

/// A pod that is bound to the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub terminating: bool,
    /// Whether the quarantine evicts it at once.
    pub evicted_by_quarantine: bool,
    /// Whether the out-of-service taint evicts it, at once or in time.
    pub evicted_out_of_service: bool,
    /// Whether it is a DaemonSet's, a mirror, or finished. Nothing waits to run it elsewhere.
    pub outlasts_a_drain: bool,
}

impl Pod {
    /// Whether the drain waits for it.
    pub fn must_leave(&self) -> bool {
        self.terminating || self.evicted_out_of_service
    }
}

/// What a proof and a drain need to know besides the Node. All of it comes from consistent reads.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The renewTime of the kubelet's Lease. It is compared with itself, never with a clock.
    pub lease: String,
    /// Its leaseDurationSeconds, or 0.
    pub lease_seconds: u32,
    pub agent: Option<NodeFenceAgentSpec>,
    /// The registrations of that agent's witnesses, by node.
    pub witnesses: Vec<(String, NodeFenceAgentSpec)>,
    pub pods: Vec<Pod>,
    /// The names of the node's VolumeAttachments. They matter only out of service, once no pod must leave.
    pub attachments: Vec<Text>,
    /// The version of the node's Secret, or what keeps a Job from running. Absent if its policy has no power fencing.
    pub secret: Option<Result<String, String>>,
    /// Of [`Fence::job`]. It is read before the Lease.
    pub job: JobState,
}

/// One reading of a NodeFence's surroundings.
///
/// A wait starts at `ended` and is over by `began`, so a slow read or a pause can only lengthen it.
pub struct View<'a> {
    pub node: Option<&'a Node>,
    pub evidence: &'a Evidence,
    /// Before the NodeFence, the Node and the evidence were read.
    pub began: Moment,
    /// After they were read.
    pub ended: Moment,
    /// The wall clock, only for stamping a taint or an order.
    pub stamp: Time,
}
