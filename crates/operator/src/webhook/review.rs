//! From an AdmissionReview to its answer.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use taintgate_base::text::one_line;
use taintgate_core::engine::Engine;

/// A warning ends with its fix, which the API server would cut off if all of them came to more than 4,096 characters.
const LONGEST_WARNING: usize = 500;
const MOST_WARNINGS: usize = 8;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    operation: String,
    kind: Kind,
    #[serde(default)]
    user_info: User,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    groups: Vec<String>,
}

/// An object that is being created or updated.
pub struct Write<'a> {
    pub kind: &'a str,
    /// In JSON.
    pub new: &'a str,
    /// What is stored, in an update.
    pub old: Option<&'a str>,
    pub user: &'a str,
    pub is_by_a_kubelet: bool,
}

#[derive(Default)]
pub struct Answer {
    /// A JSON patch.
    pub patch: Vec<Value>,
    pub warnings: Vec<String>,
}

impl From<Vec<Value>> for Answer {
    fn from(patch: Vec<Value>) -> Self {
        Self { patch, warnings: Vec::new() }
    }
}

pub type Endpoint = fn(&Write<'_>, &Engine) -> Result<Answer, serde_json::Error>;

/// Admits the object, with what the endpoint makes of it.
pub fn answer(body: &[u8], endpoint: Endpoint, engine: &Engine) -> Result<Value, serde_json::Error> {
    let Review { request } = serde_json::from_slice(body)?;
    let (kind, old) = (&request.kind.kind, request.old_object.map(RawValue::get));
    let is_by_a_kubelet = request.user_info.groups.iter().any(|group| group == "system:nodes");
    let write = request.object.filter(|_| request.operation == "CREATE" || old.is_some());
    let user = &request.user_info.username;
    let answered = write.map(|new| endpoint(&Write { kind, new: new.get(), old, user, is_by_a_kubelet }, engine));
    let Answer { patch, warnings } = answered.unwrap_or(Ok(Answer::default())).unwrap_or_else(|_| Answer {
        patch: Vec::new(),
        warnings: vec![format!("this {kind} cannot be read, so it is admitted as it is")],
    });
    let mut response = json!({"uid": request.uid, "allowed": true});
    if !patch.is_empty() {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(BASE64_STANDARD.encode(json!(patch).to_string()));
    }
    if !warnings.is_empty() {
        let shown = |warning: &String| one_line(&format!("taintgate: {warning}"), LONGEST_WARNING);
        response["warnings"] = warnings.iter().take(MOST_WARNINGS).map(shown).collect();
    }
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

/// A key as one step of a JSON pointer.
pub fn step(key: &str) -> String {
    key.replace('/', "~1")
}
