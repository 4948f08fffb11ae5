//! More of a pod than a decision needs: when it took each step, and what its containers say.

use serde::Deserialize;
use taintgate_base::{Key, Text, Time, selector::Labels};
use taintgate_cluster::{meta::Meta, watch::Slim};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta<Labels>,
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: Text,
    status: Text,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub image: Text,
    pub state: State,
    pub last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub waiting: Option<Box<Detail>>,
    pub running: Option<Box<Detail>>,
    pub terminated: Option<Box<Detail>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Detail {
    pub reason: Text,
    pub message: Text,
    pub exit_code: i32,
    started_at: Option<Time>,
}

impl Pod {
    /// The init containers first.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// A pod that named its node itself has no condition for it.
    pub fn scheduled(&self) -> Option<Time> {
        self.since("PodScheduled").or(self.metadata.creation_timestamp)
    }

    /// When the last of its containers started, if all run.
    pub fn started(&self) -> Option<Time> {
        let starts = self.status.container_statuses.iter().map(|it| it.state.running.as_ref()?.started_at);
        starts.collect::<Option<Vec<Time>>>()?.into_iter().max()
    }

    pub fn ready(&self) -> Option<Time> {
        self.since("Ready").filter(|_| self.metadata.deletion_timestamp.is_none())
    }

    fn since(&self, kind: &str) -> Option<Time> {
        self.status.conditions.iter().find(|it| it.kind == kind && it.status == "True")?.last_transition_time
    }
}

impl Slim for Pod {
    type Fact = Self;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Self {
        self
    }
}
