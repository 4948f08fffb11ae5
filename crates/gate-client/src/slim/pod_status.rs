//! A pod's status, for the gate, the evictor and the plugin alike.

use serde::Deserialize;
use taintgate_base::{Text, Time};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Text,
    pub reason: Text,
    pub message: Text,
    pub start_time: Option<Time>,
    conditions: Box<[PodCondition]>,
    init_container_statuses: Box<[Container]>,
    pub container_statuses: Box<[Container]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    #[serde(rename = "type")]
    kind: PodConditionType,
    status: Truth,
    pub reason: Text,
    pub message: Text,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum PodConditionType {
    PodScheduled,
    PodReadyToStartContainers,
    ContainersReady,
    Ready,
    DisruptionTarget,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, PartialEq, Deserialize)]
enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub image: Text,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Box<StateDetail>>,
    pub running: Option<Box<StateDetail>>,
    pub terminated: Option<Box<StateDetail>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: Text,
    pub message: Text,
    pub exit_code: i32,
    pub started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl PodStatus {
    pub fn condition(&self, kind: PodConditionType) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The condition, if it is known to be true or false as given.
    pub fn condition_that_is(&self, kind: PodConditionType, is_true: bool) -> Option<&PodCondition> {
        self.condition(kind).filter(|condition| condition.status == if is_true { Truth::True } else { Truth::False })
    }

    /// Since when the condition has been true.
    pub fn since(&self, kind: PodConditionType) -> Option<Time> {
        self.condition_that_is(kind, true)?.last_transition_time
    }

    /// How each of its containers that has ended did.
    pub fn ends(&self) -> impl Iterator<Item = &StateDetail> {
        self.containers().filter_map(|container| container.state.terminated.as_deref())
    }

    /// When the last of them ended.
    pub fn ended(&self) -> Time {
        self.ends().filter_map(|end| end.finished_at).max().unwrap_or_default()
    }

    /// Whether an init container runs, and the others merely wait for it.
    pub fn is_initializing(&self) -> bool {
        let mut waits = self.containers().filter_map(|container| container.state.waiting.as_ref());
        waits.all(|wait| wait.reason == "PodInitializing") && self.containers().any(|each| each.state.running.is_some())
    }

    /// The init containers first.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }
}

impl ContainerState {
    /// The end of a run that failed.
    pub fn failure(&self) -> Option<&StateDetail> {
        self.terminated.as_deref().filter(|end| end.exit_code != 0)
    }

    /// Why the container does not run, unless it does or has succeeded.
    pub fn obstacle(&self) -> Option<&StateDetail> {
        self.waiting.as_deref().or(self.failure())
    }

    pub fn running_since(&self) -> Option<Time> {
        self.running.as_ref()?.started_at
    }

    /// The start of its run, which may have ended.
    pub fn started(&self) -> Option<Time> {
        self.running.as_ref().or(self.terminated.as_ref())?.started_at
    }
}
