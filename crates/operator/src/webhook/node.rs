//! The taints of a Node that is being created, as a JSON patch.

use serde_json::{Value, json, value::RawValue};
use taintgate_api::keys;
use taintgate_base::Time;
use taintgate_cluster::watch::Slim;
use taintgate_core::decide::admit;
use taintgate_gate_client::slim;

use super::Basis;

pub fn patch(object: &RawValue, basis: Basis, now: Time) -> Result<Vec<Value>, serde_json::Error> {
    let node = serde_json::from_str::<slim::Node>(object.get())?.shrink();
    let (has_list, is_probe) = (!node.taints.is_empty(), node.labels.has(keys::PROBE, keys::PROBE_SENT));
    let taints = admit(&basis.rules, basis.overrides, node, now);
    let mut patch: Vec<Value> = match has_list || taints.is_empty() {
        true => taints.iter().map(|taint| json!({"op": "add", "path": "/spec/taints/-", "value": taint})).collect(),
        false => vec![json!({"op": "add", "path": "/spec/taints", "value": taints})],
    };
    if is_probe {
        let path = format!("/metadata/labels/{}", keys::PROBE.replace('/', "~1"));
        patch.push(json!({"op": "replace", "path": path, "value": keys::PROBE_ANSWERED}));
    }
    Ok(patch)
}
