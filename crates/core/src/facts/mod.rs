//! What taintgate keeps of each Kubernetes object: the few fields that a decision can depend on.

pub mod clock;
pub mod index;
pub mod jobs;
pub mod overrides;
pub mod placement;
pub mod pod;
pub mod record;
pub mod shared;

use std::collections::BTreeMap;

use taintgate_api::{NodeTaintPolicySpec, keys, policy::ConditionStatus, status::NodeTaintPolicyStatus};
use taintgate_base::{
    Key, Text, Time,
    selector::{Labels, Selector},
    taint::{Taint, TaintId},
};

use crate::facts::{
    jobs::{JobRecord, Run},
    placement::Placement,
    record::Stored,
    shared::Shared,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Text,
    pub uid: Text,
    /// The resourceVersion.
    pub version: String,
    pub created: Time,
    pub boot_id: Text,
    pub labels: Labels,
    pub taints: Shared<Vec<Taint>>,
    pub conditions: Vec<Condition>,
    /// The resources whose allocatable amount is above zero, each with that amount rounded up.
    pub resources: Vec<(Text, u32)>,
    pub jobs: Option<Box<JobRecord>>,
    /// The record of this operator. With a Nidhogg config, the index puts that of its prefix here.
    pub record: Stored,
    /// The records of operators that run with a Nidhogg config, by their annotations' keys.
    pub nidhogg_records: Vec<(Text, Stored)>,
    /// The annotations, under any prefix, that say when the node turned ready, with the time if it is one.
    pub stamps: Vec<(Text, Option<Time>)>,
    /// The taints that the webhook added to its NodeClaim.
    pub from_node_claim: Option<Shared<Vec<TaintId>>>,
}

impl Node {
    /// Whether an annotation is a record, a time of readiness or a NodeClaim's list of taints.
    pub fn keeps_annotation(key: &str) -> bool {
        [keys::STATE, keys::JOBS, keys::STARTUP_TAINTS].contains(&key)
            || [keys::NIDHOGG_STATE, "/first-time-ready", "/ready-since"].iter().any(|end| key.ends_with(end))
    }

    /// Sets or removes one of the annotations that it keeps.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        fn set<T>(list: &mut Vec<(Text, T)>, key: &str, value: Option<T>) {
            list.retain(|(other, _)| *other != key);
            list.reserve_exact(usize::from(value.is_some()));
            list.extend(value.map(|value| (key.into(), value)));
        }
        let record = || value.map(|text| Stored::decode(text, &self.uid));
        if key == keys::STATE {
            self.record = record().unwrap_or_default();
        } else if key == keys::JOBS {
            self.jobs = value.map(|text| JobRecord::decode(text, &self.uid).into());
        } else if key == keys::STARTUP_TAINTS {
            let ids = |text: &str| text.split(',').map(|id| TaintId::try_from(id.to_owned())).collect();
            self.from_node_claim = value.and_then(|text| Shared::decode(text, ids).ok());
        } else if key.ends_with(keys::NIDHOGG_STATE) {
            let record = record();
            set(&mut self.nidhogg_records, key, record);
        } else {
            set(&mut self.stamps, key, value.map(|text| text.parse::<jiff::Timestamp>().ok().map(Time::from)));
        }
    }

    /// The record that is kept in the annotation with this key.
    pub fn record_at(&self, key: &str) -> &Stored {
        let nidhogg = || self.nidhogg_records.iter().find(|(other, _)| *other == key).map(|(_, record)| record);
        if key == keys::STATE { &self.record } else { nidhogg().unwrap_or(&Stored::Absent) }
    }

    /// How much of the resource is allocatable.
    pub fn allocatable(&self, resource: &Text) -> u32 {
        self.resources.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount)
    }

    /// How the Jobs that test it stand, by their PodTemplates.
    pub fn runs(&self) -> impl Iterator<Item = (&Text, &Run)> {
        self.jobs.iter().flat_map(|record| &record.jobs)
    }

    /// When all its gates were first open.
    pub fn first_released(&self) -> Option<Time> {
        self.stamps.iter().find(|(key, _)| *key == keys::FIRST_TIME_READY).map(|(_, at)| at.unwrap_or_default())
    }

    pub fn carries(&self, id: &TaintId) -> bool {
        self.taints.iter().any(|taint| taint.is(id))
    }

    /// Whether admission has put the taint on the node, or on its NodeClaim.
    pub fn was_admitted_with(&self, taint: &Taint) -> bool {
        taint.is_signed() || self.from_node_claim.iter().flatten().any(|id| taint.is(id))
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the kubelet has stopped reporting.
    pub fn is_unreachable(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::Unknown)
    }

    /// When the kubelet last reported, on the node's clock.
    pub(crate) fn heartbeat(&self) -> Option<Time> {
        self.condition("Ready").map(|ready| ready.reported).filter(|at| *at != Time::default())
    }

    /// Whether it differs from this earlier form only in its version, and in heartbeats that have moved on.
    pub(crate) fn only_beats_after(&self, old: &Self) -> bool {
        let Self {
            name,
            uid,
            version: _,
            created,
            boot_id,
            labels,
            taints,
            conditions,
            resources,
            jobs,
            record,
            nidhogg_records,
            stamps,
            from_node_claim,
        } = self;
        let only_beats = |(new, old): (&Condition, &Condition)| {
            let has_moved_on =
                new.reported == old.reported || (old.reported != Time::default() && old.reported < new.reported);
            has_moved_on && *old == Condition { reported: old.reported, ..new.clone() }
        };
        (name, uid, created, boot_id, labels, taints)
            == (&old.name, &old.uid, &old.created, &old.boot_id, &old.labels, &old.taints)
            && (resources, jobs, record, nidhogg_records, stamps, from_node_claim)
                == (&old.resources, &old.jobs, &old.record, &old.nidhogg_records, &old.stamps, &old.from_node_claim)
            && conditions.len() == old.conditions.len()
            && conditions.iter().zip(&old.conditions).all(only_beats)
    }

    /// Whether its boot ID has replaced this one. An ID that was not reported says nothing.
    pub(crate) fn has_rebooted_since(&self, boot: &Text) -> bool {
        !boot.is_empty() && !self.boot_id.is_empty() && self.boot_id != *boot
    }

    /// Whether Karpenter has launched it.
    pub fn is_karpenters(&self) -> bool {
        self.labels.get("karpenter.sh/nodepool").is_some()
            || self.taints.iter().any(|taint| taint.key == "karpenter.sh/unregistered")
    }

    /// Whether a kubelet that can run DaemonSets stands behind this node.
    pub fn runs_daemon_sets(&self) -> bool {
        !self.labels.has("eks.amazonaws.com/compute-type", "fargate") && !self.labels.has("type", "virtual-kubelet")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub kind: Text,
    pub status: ConditionStatus,
    pub reason: Text,
    pub message: Text,
    /// The lastTransitionTime.
    pub since: Time,
    /// The lastHeartbeatTime.
    pub reported: Time,
}

impl Condition {
    /// Whether the kubelet writes it, together with the boot ID, so that it is never of another boot.
    pub fn is_kubelets(&self) -> bool {
        matches!(&*self.kind, "Ready" | "MemoryPressure" | "DiskPressure" | "PIDPressure")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub key: Key,
    pub uid: Text,
    /// Whether it is being deleted.
    pub terminating: bool,
    pub placement: Placement,
    pub runtime_class: Option<Text>,
    /// Its own.
    pub labels: Labels,
    pub pod_labels: Labels,
    /// The annotations on its own metadata that look meant for taintgate.
    pub annotations: BTreeMap<String, String>,
    /// The keys of such annotations on its pod template, where they do nothing.
    pub template_annotations: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub name: Text,
    pub labels: Labels,
    pub allows_annotations: bool,
    pub node_selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuntimeClass {
    pub name: Text,
    pub node_selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    pub name: Text,
    /// The UID of the Node that owns it. One left by an earlier Node of that name says nothing about this one.
    pub owner: Option<Text>,
    pub drivers: Vec<Text>,
}

/// A ResourceSlice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    /// Empty unless its devices are those of one node.
    pub node: Text,
    /// The UID of the Node that owns it.
    pub owner: Option<Text>,
    pub driver: Text,
    pub pool: Text,
    pub generation: i64,
    /// How many slices the pool has at that generation.
    pub pool_size: u32,
    /// How many of its devices are not tainted.
    pub devices: u32,
}

/// A NodeTaintPolicy as the API server holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredPolicy {
    pub name: Text,
    pub uid: Text,
    /// The resourceVersion.
    pub version: String,
    pub generation: i64,
    pub created: Time,
    /// Whether it is labelled as kept for an annotated DaemonSet.
    pub mirrored: bool,
    /// The spec, or why it could not be decoded.
    pub spec: Result<NodeTaintPolicySpec, String>,
    pub status: NodeTaintPolicyStatus,
}

impl StoredPolicy {
    /// A policy that no API server has seen.
    pub fn unsaved(name: &str, spec: NodeTaintPolicySpec, created: Time) -> Self {
        Self {
            name: name.into(),
            uid: Text::default(),
            version: String::new(),
            generation: 1,
            created,
            mirrored: false,
            spec: Ok(spec),
            status: NodeTaintPolicyStatus::default(),
        }
    }
}
