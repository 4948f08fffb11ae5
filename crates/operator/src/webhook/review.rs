//! From an AdmissionReview to its answer.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use taintgate_cluster::{slim, watch::Slim};
use taintgate_core::{Time, decide::admit, rules::Rules};

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    operation: String,
    kind: Kind,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

pub fn answer(body: &[u8], rules: &Rules, now: Time) -> Result<Value, serde_json::Error> {
    let Review { request } = serde_json::from_slice(body)?;
    let mut response = json!({"uid": request.uid, "allowed": true});
    // A taint added on UPDATE would make the kubelet's own writes forbidden.
    let created = request.object.filter(|_| request.operation == "CREATE" && request.kind.kind == "Node");
    match created.map(|object| patch(object, rules, now)) {
        Some(Ok(operations)) if !operations.is_empty() => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(json!(operations).to_string()));
        }
        Some(Err(_)) => response["warnings"] = json!(["taintgate cannot read this Node, and admits it without taints"]),
        _ => {}
    }
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

fn patch(object: &RawValue, rules: &Rules, now: Time) -> Result<Vec<Value>, serde_json::Error> {
    let node = serde_json::from_str::<slim::Node>(object.get())?.shrink();
    let has_list = !node.taints.is_empty();
    let taints = admit(rules, node, now);
    Ok(match has_list || taints.is_empty() {
        true => taints.iter().map(|taint| json!({"op": "add", "path": "/spec/taints/-", "value": taint})).collect(),
        false => vec![json!({"op": "add", "path": "/spec/taints", "value": taints})],
    })
}
