//! The pods that started before a gate's requirements were first met, as the operator judges them.

use serde::Serialize;
use taintgate_api::status::EVICTION_DENIED;
use taintgate_base::{Text, Time};
use taintgate_core::{
    decide::{
        Verdict,
        early::{self, Exemption},
    },
    facts::{Node, pod::WorkloadPod},
};

use super::Snapshot;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlyPod {
    pub pod: String,
    pub node: Text,
    pub policy: Text,
    /// When its sandbox began, and when the requirements were first met. Both are on the node's clock.
    pub started: Time,
    pub met: Time,
    /// Why it is not evicted, if so.
    pub spared: Option<Exemption>,
}

/// Whether the verdict makes it worth reading the node's pods.
pub fn asks(verdict: &Verdict<'_>) -> bool {
    verdict.gate.policy.early_pods.is_some() && verdict.window.is_some()
}

pub fn among(snapshot: &Snapshot<'_>, node: &Node, verdicts: &[&Verdict<'_>], pods: &[WorkloadPod]) -> Vec<EarlyPod> {
    let mut found = Vec::new();
    for (verdict, span) in verdicts.iter().filter_map(|verdict| Some((verdict, verdict.window?))) {
        let is_denied =
            snapshot.reported(&verdict.gate.name).iter().any(|condition| condition.reason == EVICTION_DENIED);
        found.extend(early::judge(verdict, node, pods, snapshot.engine.index()).early.into_iter().map(|early| {
            EarlyPod {
                pod: early.pod.key.to_string(),
                node: node.name.clone(),
                policy: verdict.gate.name.clone(),
                started: early.sandbox,
                met: span.end(),
                spared: early.exempt.or(early::restraint(verdict)).or(is_denied.then_some(Exemption::NoPermission)),
            }
        }));
    }
    found.sort_by(|a, b| (&a.pod, &a.policy).cmp(&(&b.pod, &b.policy)));
    found
}
