//! From an AdmissionReview to its answer.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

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

/// Admits the object. One of this kind that is being created gets the JSON patch that `patch` gives for it.
pub fn answer(
    body: &[u8],
    kind: &str,
    patch: impl FnOnce(&RawValue) -> Result<Vec<Value>, serde_json::Error>,
) -> Result<Value, serde_json::Error> {
    let Review { request } = serde_json::from_slice(body)?;
    let mut response = json!({"uid": request.uid, "allowed": true});
    // A taint added on UPDATE would make the kubelet's own writes forbidden.
    let created = request.object.filter(|_| request.operation == "CREATE" && request.kind.kind == kind);
    match created.map(patch) {
        Some(Ok(operations)) if !operations.is_empty() => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(json!(operations).to_string()));
        }
        Some(Err(_)) => {
            response["warnings"] = json!([format!("taintgate cannot read this {kind}, and admits it as it is")])
        }
        _ => {}
    }
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
