//! The taints of a Node that is being created or updated, as a JSON patch.

use serde_json::json;
use taintgate_api::keys;
use taintgate_cluster::{now, watch::Slim};
use taintgate_core::{decide::admit, engine::Engine};
use taintgate_gate_client::slim;

use super::review::{Answer, Write, step};

pub fn review(write: &Write<'_>, engine: &Engine) -> Result<Answer, serde_json::Error> {
    // NodeRestriction refuses a kubelet's update that changes a taint, whoever has made the change.
    if write.kind != "Node" || (write.is_by_a_kubelet && write.old.is_some()) {
        return Ok(Answer::default());
    }
    let read = |json| serde_json::from_str(json).map(slim::Node::shrink);
    let node = read(write.new)?;
    let (given, is_probe) = (node.taints.clone(), node.labels.has(keys::PROBE, keys::PROBE_SENT));
    let taints = match write.old {
        None => admit(engine.rules(), engine.overrides().clone(), node, now()),
        Some(old) => engine.admit_update(&read(old)?, node, now()),
    };
    let mut patch =
        Vec::from_iter((taints != *given).then(|| json!({"op": "add", "path": "/spec/taints", "value": taints})));
    if is_probe && write.old.is_none() {
        let path = format!("/metadata/labels/{}", step(keys::PROBE));
        patch.push(json!({"op": "replace", "path": path, "value": keys::PROBE_ANSWERED}));
    }
    Ok(patch.into())
}
