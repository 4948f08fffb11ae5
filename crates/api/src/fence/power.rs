//! Power fencing: what a policy asks for, and how far an episode has got with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::episode::Stopped;
use crate::schema;

/// Switches the machine off with one of ClusterLabs' fence agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PowerProof {
    /// A PodTemplate in the controller's namespace, whose first container's command is a fence agent. A node's
    /// parameters are the entry `parameters` of the Secret TEMPLATE-NODE there.
    #[schemars(schema_with = "schema::object_name")]
    pub pod_template: String,

    /// How long switching off and reading the status may take together. Then the watchdog's proof is tried, if there is
    /// one. Default: 2m. At least 5s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<String>,

    /// Once the node is Drained, switch on a machine that this episode has switched off. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_on: Option<bool>,
}

/// How far power fencing has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Power {
    /// SwitchingOff, Checking, Off, Failed, SwitchingOn, On or StillOff.
    pub step: PowerStep,
    /// Rises when a failed action is tried again. It is part of the Jobs' names.
    pub attempt: u32,
    /// The PodTemplate of this attempt.
    pub pod_template: String,
    /// The version of the node's Secret when this attempt began.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub secret_version: String,
    /// Whether the fence agent found the machine on and switched it off. No other machine is switched on again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub switched_off: bool,
    /// The node as it was when the fence agent had switched a machine off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Stopped>,
    /// Why the last action failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// A stage of power fencing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PowerStep {
    #[default]
    SwitchingOff,
    Checking,
    Off,
    Failed,
    SwitchingOn,
    On,
    StillOff,
}
