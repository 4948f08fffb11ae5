//! Pods, and the scheduling part of a pod spec.

use serde::Deserialize;
use taintgate_base::{
    Key, Text,
    selector::{Labels, Operator, Selector},
    taint::Toleration,
    text::one_line,
};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_core::facts::{
    placement::{Placement, Term},
    pod::{self, PodState, Trouble},
};

use super::{PodConditionType, PodStatus};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta<Labels>,
    pub spec: PodSpec,
    pub status: PodStatus,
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

impl Pod {
    /// A Job's pod counts once it has succeeded, and a pod that has failed never does.
    pub fn state(&self) -> PodState {
        let not_ready = |why: &str| PodState::NotReady(Trouble::Reported(why.into()));
        match (&*self.status.phase, self.metadata.controller("Job").is_some(), self.readiness()) {
            ("Succeeded", true, _) if self.metadata.deletion_timestamp.is_none() => {
                PodState::Succeeded(self.status.ended())
            }
            ("Failed", _, PodState::Ready { .. } | PodState::MarkedNotReady) => not_ready("Failed"),
            (_, true, PodState::Ready { .. }) => not_ready(pod::JOB_RUNS),
            (.., state) => state,
        }
    }

    /// The node that it is bound to, or else pinned to.
    pub(super) fn node(&self) -> Option<Text> {
        self.spec.node_name.clone().or_else(|| self.pinned_to())
    }

    pub(super) fn readiness(&self) -> PodState {
        use PodConditionType::{ContainersReady, PodScheduled, Ready};

        let status = &self.status;
        // A kubelet gives a reason, and changes both conditions.
        let is_marked = status.condition_that_is(Ready, false).is_some_and(|ready| ready.reason.is_empty())
            && status.condition_that_is(ContainersReady, true).is_some();
        match status.condition_that_is(Ready, true) {
            _ if self.spec.node_name.is_none() => {
                let refusal = status.condition_that_is(PodScheduled, false);
                let words = refusal.map(|refusal| one_line(&format!("{}: {}", refusal.reason, refusal.message), 300));
                PodState::NotReady(Trouble::Unscheduled(words.map(Text::from)))
            }
            _ if self.metadata.deletion_timestamp.is_some() => PodState::NotReady(Trouble::Terminating),
            None if is_marked => PodState::MarkedNotReady,
            Some(ready) => PodState::Ready {
                since: ready.last_transition_time.unwrap_or_default(),
                started: status.containers().filter_map(|each| each.state.running_since()).max().unwrap_or_default(),
            },
            None => PodState::NotReady(Trouble::Reported(one_line(self.trouble(), 300).into())),
        }
    }

    /// The most telling reason why the pod is not ready.
    fn trouble(&self) -> &str {
        let status = &self.status;
        let stuck = status.containers().filter_map(|container| Some(&container.state.obstacle()?.reason));
        let unready = status.condition(PodConditionType::Ready).map(|ready| &ready.reason);
        let mut reasons = [&status.reason].into_iter().chain(stuck).chain(unready);
        let phase = if status.phase == "Running" { "not Ready" } else { &status.phase };
        reasons.find(|reason| !reason.is_empty()).map_or(phase, |reason| reason)
    }

    /// The node that the DaemonSet controller pinned an unscheduled pod to.
    fn pinned_to(&self) -> Option<Text> {
        let terms = self.spec.affinity.node_affinity.required.as_ref()?.node_selector_terms.as_ref()?;
        let field = terms.first()?.match_fields.0.iter().find(|field| field.operator == Operator::In)?;
        field.values.first().cloned()
    }
}

impl Slim for Pod {
    type Fact = pod::Pod;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> pod::Pod {
        pod::Pod {
            node: self.node(),
            daemon_set: self.metadata.daemon_set().cloned(),
            state: self.state(),
            name: self.metadata.name,
            labels: self.metadata.labels.into(),
        }
    }
}
