//! Keeps the operator's own new pods off nodes that are drained or have failed.
//!
//! A pod that tolerates every key cannot leave any out, so its toleration is narrowed to the keys that are in use.
//! That happens only while a replica answers and a sound node exists. So the pod that has to start when no replica
//! runs still tolerates everything.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{
    Text,
    taint::{Effect, Taint},
};
use taintgate_core::{
    engine::Engine,
    facts::{Node, index::Feed, placement::Placement},
    rules::Gate,
};
use taintgate_gate_client::slim::PodSpec;

use super::review::{Answer, Write};

/// With more keys than this in use, the pod stays as it is.
const MAX_KEYS: usize = 1000;

#[derive(Deserialize)]
struct Pod {
    spec: PodSpec,
}

/// The JSON patch that narrows the pod's toleration of everything, if it has one.
pub fn review(write: &Write<'_>, engine: &Engine) -> Result<Answer, serde_json::Error> {
    if write.kind != "Pod" || write.old.is_some() {
        return Ok(Answer::default());
    }
    let pod = Placement::from(serde_json::from_str::<Pod>(write.new)?.spec);
    let of_everything =
        pod.tolerations.iter().position(|toleration| toleration.key.is_empty() && toleration.effect.is_empty());
    let Some((at, keys)) = of_everything.zip(keys_in_use(&pod, engine)) else { return Ok(Answer::default()) };
    let narrowed = json!({"op": "add", "path": format!("/spec/tolerations/{at}/effect"), "value": Effect::NoExecute});
    let tolerate = |key| {
        let toleration = json!({"key": key, "operator": "Exists", "effect": Effect::NoSchedule});
        json!({"op": "add", "path": "/spec/tolerations/-", "value": toleration})
    };
    Ok([narrowed].into_iter().chain(keys.into_iter().map(tolerate)).collect::<Vec<_>>().into())
}

/// The `NoSchedule` keys of the policies, and of the sound nodes that the pod may use. None without such a node.
fn keys_in_use<'e>(pod: &Placement, engine: &'e Engine) -> Option<BTreeSet<&'e Text>> {
    let is_sound = |node: &&Node| pod.targets(node) && !node.taints.iter().any(|taint| warns_off(taint, pod));
    let sound: Vec<&Node> = engine.index().nodes().map(|seen| &seen.node).filter(is_sound).collect();
    let taints = sound.iter().flat_map(|node| &node.taints).chain(engine.rules().gates.iter().flat_map(Gate::taints));
    let keys: BTreeSet<&Text> =
        taints.filter(|taint| taint.effect == Effect::NoSchedule).map(|taint| &taint.key).collect();
    (engine.index().is_current(&Feed::Nodes) && !sound.is_empty() && keys.len() <= MAX_KEYS).then_some(keys)
}

/// Whether the taint says that the node is on its way out, or cannot run the pod.
fn warns_off(taint: &Taint, pod: &Placement) -> bool {
    match &*taint.key {
        // A node without a CNI has these.
        "node.kubernetes.io/not-ready" | "node.kubernetes.io/network-unavailable" => !pod.host_network,
        "node.cloudprovider.kubernetes.io/shutdown"
        | "ToBeDeletedByClusterAutoscaler"
        | "karpenter.sh/disrupted"
        | "karpenter.sh/disruption"
        | keys::FENCING => true,
        key => key.starts_with("node.kubernetes.io/"),
    }
}
