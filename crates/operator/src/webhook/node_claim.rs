//! The gates' taints, as startup taints of a NodeClaim that Karpenter is creating.
//!
//! Karpenter then waits for them to go, and launches no other node. It compares no NodeClaim's taints with its pool's, so
//! nothing drifts. It copies the annotation that names them to the Node, where it shows whose they are.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{
    selector::{Expression, Labels, Operator, Selector},
    taint::Taint,
};
use taintgate_cluster::meta::Meta;
use taintgate_core::{decide::startup_taints, engine::Engine};

use super::review::{Answer, Write};

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeClaim {
    metadata: Meta<Labels, BTreeMap<String, String>>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    requirements: Vec<Expression>,
    taints: Vec<Taint>,
    startup_taints: Vec<Taint>,
}

pub fn review(write: &Write<'_>, engine: &Engine) -> Result<Answer, serde_json::Error> {
    // Its spec cannot be changed later.
    if write.kind != "NodeClaim" || write.old.is_some() {
        return Ok(Answer::default());
    }
    let NodeClaim { metadata, spec } = serde_json::from_str(write.new)?;
    let mut labels = Selector::from(&metadata.labels);
    // Karpenter has operators of its own, `Gte` and `Lte`.
    labels.0.extend(spec.requirements.into_iter().filter(|test| test.operator != Operator::Unknown));
    let mut added = startup_taints(engine.rules(), &labels, &spec.taints);
    added.retain(|new| !spec.taints.iter().chain(&spec.startup_taints).any(|given| given.is(&new.id())));
    if added.is_empty() {
        return Ok(Answer::default());
    }
    let mut annotations = metadata.annotations;
    let names = annotations.remove(keys::STARTUP_TAINTS).into_iter().chain(added.iter().map(|taint| taint.id().into()));
    annotations.insert(keys::STARTUP_TAINTS.to_owned(), names.collect::<Vec<String>>().join(","));
    Ok(Answer::from(vec![
        json!({"op": "add", "path": "/spec/startupTaints", "value": ([spec.startup_taints, added].concat())}),
        json!({"op": "add", "path": "/metadata/annotations", "value": annotations}),
    ]))
}
