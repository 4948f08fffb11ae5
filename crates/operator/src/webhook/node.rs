//! The taints of a Node that is being created, as a JSON patch.

use serde_json::{Value, json, value::RawValue};
use taintgate_cluster::{slim, watch::Slim};
use taintgate_core::{Time, decide::admit, rules::Rules};

pub fn patch(object: &RawValue, rules: &Rules, now: Time) -> Result<Vec<Value>, serde_json::Error> {
    let node = serde_json::from_str::<slim::Node>(object.get())?.shrink();
    let has_list = !node.taints.is_empty();
    let taints = admit(rules, node, now);
    Ok(match has_list || taints.is_empty() {
        true => taints.iter().map(|taint| json!({"op": "add", "path": "/spec/taints/-", "value": taint})).collect(),
        false => vec![json!({"op": "add", "path": "/spec/taints", "value": taints})],
    })
}
