//! Pods, and the scheduling part of a pod spec.

use serde::Deserialize;
use taintgate_base::{
    Key, Text, Time,
    selector::{Labels, Operator, Selector},
    taint::Toleration,
    text::one_line,
};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_core::{
    facts::{self, PodState},
    placement::{Placement, Term},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta<Labels>,
    pub spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: Option<Text>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    host_network: bool,
    pub runtime_class_name: Option<Text>,
    pub priority_class_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
struct NodeAffinity {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Terms>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Option<Vec<Term>>,
}

impl From<PodSpec> for Placement {
    fn from(spec: PodSpec) -> Self {
        Self {
            node_name: spec.node_name.filter(|name| !name.is_empty()),
            selector: Selector::from(&spec.node_selector),
            affinity: spec.affinity.node_affinity.required.map(|terms| terms.node_selector_terms.unwrap_or_default()),
            tolerations: spec.tolerations,
            host_network: spec.host_network,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    exit_code: i32,
    started_at: Option<Time>,
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    fn states(&self) -> impl Iterator<Item = &State> {
        self.init_container_statuses.iter().chain(&self.container_statuses).map(|container| &container.state)
    }

    /// The most telling reason why the pod is not ready.
    fn trouble(&self) -> String {
        let stuck = self
            .states()
            .filter_map(|state| state.waiting.as_ref().or(state.terminated.as_ref().filter(|it| it.exit_code != 0)));
        let unready = self.condition("Ready").map(|ready| &ready.reason);
        let mut reasons = [&self.reason].into_iter().chain(stuck.map(|detail| &detail.reason)).chain(unready);
        let phase = if self.phase == "Running" { "not Ready" } else { &self.phase };
        reasons.find(|reason| !reason.is_empty()).map_or(phase, String::as_str).to_owned()
    }
}

impl Pod {
    fn state(&self) -> PodState {
        let has = |kind, status: &str| self.status.condition(kind).filter(|it| it.status == status);
        // A kubelet gives a reason, and changes both conditions.
        let is_marked =
            has("Ready", "False").is_some_and(|it| it.reason.is_empty()) && has("ContainersReady", "True").is_some();
        match has("Ready", "True") {
            _ if self.spec.node_name.is_none() => {
                let refusal =
                    has("PodScheduled", "False").map(|it| one_line(&format!("{}: {}", it.reason, it.message), 300));
                PodState::unbound(refusal.as_deref())
            }
            _ if self.metadata.deletion_timestamp.is_some() => PodState::terminating(),
            None if is_marked => PodState::marked(),
            Some(ready) => PodState::Ready {
                since: ready.last_transition_time.unwrap_or_default(),
                started: self
                    .status
                    .states()
                    .filter_map(|state| state.running.as_ref()?.started_at)
                    .max()
                    .unwrap_or_default(),
            },
            None => PodState::NotReady(one_line(&self.status.trouble(), 300).into()),
        }
    }

    /// The node that the DaemonSet controller pinned an unscheduled pod to.
    fn pinned_to(&self) -> Option<Text> {
        let terms = self.spec.affinity.node_affinity.required.as_ref()?.node_selector_terms.as_ref()?;
        let field = terms.first()?.match_fields.0.iter().find(|field| field.operator == Operator::In)?;
        field.values.first().cloned()
    }
}

impl Slim for Pod {
    type Fact = facts::Pod;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::Pod {
        facts::Pod {
            node: self.spec.node_name.clone().or_else(|| self.pinned_to()),
            daemon_set: self.metadata.daemon_set().cloned(),
            state: self.state(),
            name: self.metadata.name,
            labels: self.metadata.labels.into(),
        }
    }
}
