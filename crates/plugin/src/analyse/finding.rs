//! What an analysis finds, and the steps that fix it. `render` has the words for both.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;
use serde_json::Value;
use strum::IntoStaticStr;
use taintgate_api::Problem;
use taintgate_base::{
    Key, Text,
    selector::Selector,
    taint::{Taint, TaintId},
};
use taintgate_core::{
    facts::overrides::Override,
    rules::{Fault, Gate, need::Reason},
};

use super::{kept_out::KeptOut, rehearsal::Lack};
use crate::workload::{Id, Manager};

pub struct Finding {
    /// A kind and a name: `DaemonSet kube-system/cilium`.
    pub object: String,
    pub cause: Cause,
    pub steps: Vec<Step>,
}

/// A variant's name is the finding's reason, unless it carries one.
#[derive(IntoStaticStr)]
pub enum Cause {
    /// The policy is frozen, or else a DaemonSet is missing.
    Flaw {
        fault: Fault,
        is_frozen: bool,
    },
    /// What the policy's status says.
    Status {
        reason: &'static str,
        message: String,
    },
    Invalid(Problem),
    AnnotationIgnored(Problem),
    /// With its selector, if that is what matches no node.
    GatesNothing(Option<Selector>),
    NothingSelected {
        namespace: String,
        selector: Selector,
    },
    DaemonSetMisspelt {
        written: Key,
        meant: Key,
    },
    TolerationMissing {
        lack: Lack,
        needs: Vec<Id>,
        remedy: Remedy,
    },
    NeedKeptOut {
        lack: Lack,
        can_be_patched: bool,
    },
    TolerationReverts {
        daemon_sets: Vec<Id>,
        injection: Injection,
    },
    DaemonSetKeptOut(KeptOut),
    PodKeptOut(KeptOut),
    RolloutTaints {
        after: Duration,
        agents: Vec<Id>,
    },
    HeldTooLate {
        requirement: Text,
        label: Text,
        pools: Vec<String>,
    },
    RequirementNeverMet(NeverMet),
    EveryNodeTainted {
        tainted: usize,
        nodes: usize,
    },
    /// `tainted` is absent if the nodes cannot be counted, and `allowed` without `--max-tainted`.
    TooManyTainted {
        tainted: Option<Vec<Text>>,
        allowed: Option<usize>,
    },
    OverrideActive(Box<Override>),
    BypassLabel(Vec<Text>),
    /// With the cause, if a policy has the key.
    TaintStranded {
        nodes: Vec<Text>,
        why: Option<Problem>,
    },
    #[strum(serialize = "TaintStranded")]
    PoolTaintStranded(Vec<Taint>),
    TaintContested {
        rival: String,
        is_wanted: bool,
        nodes: Vec<Text>,
    },
    DedicationUnknown {
        taint: Taint,
        policy: Text,
    },
    StartupTaintUnknown {
        taint: TaintId,
        pools: Vec<String>,
    },
    HeldAsUnready(Vec<Text>),
    /// With the API server's error, if no node can register, and the taints that a new node lacks.
    WebhookUnreachable {
        refusal: Option<String>,
        missing: BTreeSet<TaintId>,
    },
    NoAdmission(BTreeSet<TaintId>),
    /// With the Lease that has lapsed, or else with the objects that wait for a write.
    OperatorNotRunning {
        lease: Option<String>,
        neglected: Vec<String>,
    },
    OperatorStuck {
        lease: String,
        neglected: Vec<String>,
    },
    /// With the RBAC rule.
    RightMissing(String),
}

/// How an awaited DaemonSet comes by its toleration.
pub enum Remedy {
    Patch,
    Inject,
    ApplyAndInject,
}

/// What keeps the webhook from adding a toleration.
#[derive(Clone)]
pub enum Injection {
    OffInThePolicy,
    OffInTheChart,
    NotInNamespace(Text),
}

/// A requirement that fails on every node of these pools.
#[derive(Clone)]
pub struct NeverMet {
    pub requirement: Text,
    pub pools: Vec<String>,
    pub example: (Text, Reason),
}

#[derive(Clone)]
pub enum Step {
    Tolerate {
        workload: Id,
        taints: BTreeSet<TaintId>,
        has_list: bool,
        manager: Option<Manager>,
    },
    /// `kubectl ntp tolerate` for this policy.
    Inject(Text),
    /// A write of this DaemonSet that changes nothing, and so passes through the webhook.
    Touch(Key),
    /// Merges into the spec.
    EditPolicy {
        policy: Text,
        spec: Value,
        is_in_file: bool,
    },
    Annotate {
        daemon_set: Key,
        key: &'static str,
        value: String,
        is_in_file: bool,
    },
    SetPoolTaints {
        pool: Text,
        list: &'static str,
        taints: Vec<Taint>,
    },
    Untaint {
        nodes: Vec<Text>,
        taint: TaintId,
    },
    /// Takes the bypass label off these nodes, which are all that have it.
    Unlabel(Vec<Text>),
    Logs {
        pod: Key,
        container: Text,
    },
    /// A command of kubectl on the pods of a Job that tests a node.
    JobPods(&'static str, Key),
    /// A command of kubectl that ends in the object's name.
    Object(&'static str, Key),
    Kubectl(&'static str),
}

impl Step {
    pub const SHOW_OPERATOR: Self = Self::Kubectl("get pods -A -l app.kubernetes.io/name=taintgate");

    /// [`Self::Object`] for one that has no namespace.
    pub fn on(command: &'static str, name: &Text) -> Self {
        Self::Object(command, name.clone().into())
    }
}

pub struct Fix {
    pub advice: String,
    pub steps: Vec<Step>,
}

impl Fix {
    pub fn new(advice: impl Into<String>, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { advice: advice.into(), steps: steps.into_iter().collect() }
    }
}

impl Finding {
    pub fn new(object: impl ToString, cause: Cause, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { object: object.to_string(), cause, steps: steps.into_iter().collect() }
    }

    pub fn in_policy(gate: &Gate, cause: Cause, steps: impl IntoIterator<Item = Step>) -> Self {
        Self::new(format_args!("NodeTaintPolicy {}", gate.name), cause, steps)
    }

    pub fn reason(&self) -> &'static str {
        match &self.cause {
            Cause::Flaw { fault, .. } => fault.reason(),
            Cause::Status { reason, .. } => reason,
            other => other.into(),
        }
    }
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub skipped: Vec<String>,
}
