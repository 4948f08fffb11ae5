//! More of a pod than a decision needs: when it took each step, and what its containers say.

use serde::Deserialize;
use taintgate_base::{Key, Text, Time, selector::Labels};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_gate_client::slim::{PodConditionType, PodStatus};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta<Labels>,
    pub spec: Spec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Text,
}

impl Pod {
    /// A pod that named its node itself has no condition for it.
    pub fn scheduled(&self) -> Option<Time> {
        self.status.since(PodConditionType::PodScheduled).or(self.metadata.creation_timestamp)
    }

    /// When the last of its containers started, if all run.
    pub fn started(&self) -> Option<Time> {
        let starts = self.status.container_statuses.iter().map(|container| container.state.running_since());
        starts.collect::<Option<Vec<Time>>>()?.into_iter().max()
    }

    pub fn ready(&self) -> Option<Time> {
        self.status.since(PodConditionType::Ready).filter(|_| self.metadata.deletion_timestamp.is_none())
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
