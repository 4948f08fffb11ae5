//! The NodeFence.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{power::Power, pulse::Pulse};

/// Empty, unless someone has confirmed that the machine is off.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "taintgate.dev",
    version = "v1alpha1",
    kind = "NodeFence",
    plural = "nodefences",
    status = "NodeFenceStatus",
    doc = "NodeFence follows the node of the same name from its failure to its return. Deleting it removes its taints.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Proof","type":"string","jsonPath":".status.proof"}"#,
    printcolumn = r#"{"name":"Waiting","type":"string","jsonPath":".status.blocker.reason"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".status.policy"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.blocker.message"}"#
)]
pub struct NodeFenceSpec {
    /// A person's or a tool's word that the machine is off. `kubectl ntp confirm-off` writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmation: Option<Confirmation>,
}

/// The word that a machine is off. If it still runs, its volumes get two writers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Confirmation {
    /// The Node's metadata.uid.
    #[serde(rename = "nodeUID")]
    #[schemars(length(max = 128))]
    pub node_uid: String,
    /// The Node's status.nodeInfo.bootID.
    #[serde(rename = "bootID")]
    #[schemars(length(max = 256))]
    pub boot_id: String,
    /// This NodeFence's status.episode.
    #[schemars(length(max = 128))]
    pub episode: String,
    /// The kubelet's last signs of life, read once the machine was off. A later one voids the confirmation.
    pub pulse: Pulse,
    /// When it was given. A confirmation that was voided is given again with a new time.
    #[schemars(length(min = 1, max = 64))]
    pub at: String,
    /// Who gave it, for the record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub by: String,
}

/// Where the episode stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeFenceStatus {
    /// Suspect, Admitted, Fencing, OutOfService, Drained or Recovering.
    pub phase: Phase,
    /// Names this failure of the node. It changes if the node recovers and fails again before its release.
    pub episode: String,
    /// The UID of the Node that failed.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The NodeFencePolicy that governs the node. Without one, the defaults do.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub policy: String,
    /// What the next phase waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    /// Set if the node was admitted only because it is confirmed off. No reset is ordered then, and it is Suspect
    /// again if the confirmation stops counting.
    #[serde(rename = "budgetWaived", skip_serializing_if = "std::ops::Not::not")]
    pub budget_waived: bool,
    /// Set while a Drained node that was reset or switched off still counts against maxConcurrent.
    #[serde(rename = "awaitsReturn", skip_serializing_if = "std::ops::Not::not")]
    pub awaits_return: bool,
    /// The order to the node's agent to reset it. An episode has at most one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<Reset>,
    /// How far power fencing has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<Power>,
    /// What proved that the node had stopped: Confirmation, CloudShutdown, PowerOff, Watchdog, Softdog or NewBoot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub proof: String,
    /// The node as it was when the proof held, recorded before the out-of-service taint is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Stopped>,
    /// Proofs that the node contradicted by a sign of life. They do not count again in this episode.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub voided: Vec<String>,
    /// Why spec.confirmation does not count.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub refusal: String,
}

impl NodeFenceStatus {
    pub fn is_void(&self, proof: Proof) -> bool {
        self.voided.contains(&proof.to_string())
    }

    /// Whether the node counts against `maxConcurrent`. One that can only wait for a person gives up its place.
    pub fn holds_a_place(&self) -> bool {
        use Reason::*;
        let is_parked = matches!(
            self.waits_for(),
            Some(NoProof | WrongMachine | MaxConcurrent | TooFewHealthy | ControlPlane | Paused | PolicyInvalid)
        );
        (self.phase.uses_budget() && !is_parked) || (self.phase == Phase::Drained && self.awaits_return)
    }

    pub fn waits_for(&self) -> Option<&Reason> {
        self.blocker.as_ref().map(|blocker| &blocker.reason)
    }
}

/// What shows that a node's workloads have stopped. It is stored by its name, which a later version may add to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    Confirmation,
    CloudShutdown,
    PowerOff,
    Watchdog,
    Softdog,
    NewBoot,
}

impl Proof {
    /// Whether it is that a watchdog must have fired.
    pub fn is_by_timer(self) -> bool {
        matches!(self, Self::Watchdog | Self::Softdog)
    }

    pub fn named(name: &str) -> Option<Self> {
        use Proof::*;
        [Confirmation, CloudShutdown, PowerOff, Watchdog, Softdog, NewBoot]
            .into_iter()
            .find(|proof| proof.to_string() == name)
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A stage of an episode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Suspect,
    Admitted,
    Fencing,
    OutOfService,
    Drained,
    Recovering,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::Suspect, Self::Admitted, Self::Fencing, Self::OutOfService, Self::Drained, Self::Recovering];

    /// Whether it lies between the admission and the end of the drain.
    pub fn uses_budget(self) -> bool {
        matches!(self, Self::Admitted | Self::Fencing | Self::OutOfService)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// One word, such as NoProof.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The details, and what a person can do.
    pub message: String,
}

/// What an episode waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    NotConfirmed,
    Paused,
    PolicyInvalid,
    MaxConcurrent,
    TooFewHealthy,
    ControlPlane,
    NoProof,
    WrongMachine,
    Settling,
    PoweringOff,
    WitnessesPending,
    WatchdogTimer,
    EvictionPending,
    NodeReady,
    PodsRemain,
    VolumesRemain,
    NodeReturned,
    TaintRemoved,
    UnknownProof,
    PowerOnFailed,
    NodeUnhealthy,
    Holding,
    /// A word of a later version.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Other(word) = self { f.write_str(word) } else { fmt::Debug::fmt(self, f) }
    }
}

/// A node that is proven to have stopped. If it differs from this later, it has run since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    /// The boot that the Node reported.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The kubelet's last signs of life.
    pub pulse: Pulse,
}

/// An order to reset one boot of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    /// The boot that must end.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The agents that are asked to acknowledge the order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<String>,
    /// The arming was renewed up to the kubelet's last sign of life before the quarantine had evicted the pods.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renewed: bool,
    /// By then every pod that must leave was terminating, so no later boot starts one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub contained: bool,
    /// That boot's last greeting to a witness when the proof held. A later one voids the proof.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub greeted: String,
}
