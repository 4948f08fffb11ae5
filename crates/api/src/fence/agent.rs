//! The NodeFenceAgent.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the agent promises and knows. Only the agent writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "taintgate.dev",
    version = "v1alpha1",
    kind = "NodeFenceAgent",
    plural = "nodefenceagents",
    doc = "NodeFenceAgent is the registration of the fence agent on the node of the same name.",
    printcolumn = r#"{"name":"Armed","type":"string","jsonPath":".spec.armed.watchdog"}"#,
    printcolumn = r#"{"name":"Timeout","type":"integer","jsonPath":".spec.armed.timeoutSeconds"}"#,
    printcolumn = r#"{"name":"Permit","type":"integer","jsonPath":".spec.armed.permitSeconds"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".spec.address"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Standby","type":"string","jsonPath":".spec.standby"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeFenceAgentSpec {
    /// The UID of the agent's Node.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The boot in which the agent runs.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// IP:PORT, where it answers other agents. Absent once it has stopped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// The node's topology.kubernetes.io/zone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    /// Whether the node is a control-plane node. Such an agent is a witness only where no worker's is.
    pub control_plane: bool,
    /// Whether it can reboot the node by software, which proves nothing.
    pub software_reboot: bool,
    /// Present while it feeds the watchdog only under a permit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub armed: Option<Arming>,
    /// Why it has stopped its watchdog: Starting, NoPolicy, PolicyInvalid, Paused, ControlPlane or WatchdogOff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<Standby>,
    /// The agent's version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// For the episodes that it acknowledges: when it last heard their node's agent hold its watchdog.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heard: Vec<Heard>,
    /// The episodes of other nodes whose reset orders it knows of, as their witness.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acknowledged: Vec<String>,
    /// Rises with every write, so that a write that was given up cannot land after a later one.
    pub serial: i64,
}

/// The terms on which a watchdog is fed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Arming {
    /// Changes whenever the terms do, and never returns to an earlier value.
    pub id: String,
    /// Hardware or Softdog.
    pub watchdog: WatchdogKind,
    /// The timeout that the watchdog reports.
    #[schemars(range(min = 1))]
    pub timeout_seconds: u32,
    /// The longest time from a feed to the reset. An arming that gives it counts only while it is renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset_seconds: Option<u32>,
    /// How long one permit lasts.
    #[schemars(range(min = 1))]
    pub permit_seconds: u32,
    /// The agents whose majority can renew a permit while none of them reaches the API server. If the others are an
    /// even number, the agent itself is one, and breaks the tie.
    #[schemars(length(min = 1, max = 31))]
    pub witnesses: Vec<Witness>,
}

/// Why no policy can fence a node by its watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Standby {
    Starting,
    NoPolicy,
    PolicyInvalid,
    Paused,
    ControlPlane,
    WatchdogOff,
}

/// The last renewal of another node's arming.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    /// That node's episode.
    pub episode: String,
    /// The time on that node's clock.
    pub at: String,
    /// The time of that boot's last greeting, with or without its watchdog.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub greeted: String,
}

/// What resets the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WatchdogKind {
    Hardware,
    Softdog,
}

/// Another agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Witness {
    /// Its node's name.
    pub node: String,
    /// Its Node's UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// Where it answers.
    pub address: String,
}
