//! Decodes one object, and refuses by name what the API server would refuse.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use taintgate_api::{NodeTaintPolicySpec, Problem};
use taintgate_base::{selector::is_subdomain, text::nearest};
use taintgate_cluster::watch::Slim;
use taintgate_core::rules::policy::Policy;

const TOP: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A built-in object. Of its spec, only the fields that a gate depends on are checked.
pub fn shrink<W: Slim>(object: Value) -> Result<W::Fact> {
    let title = title(&object);
    envelope(&object).and_then(|_| decode::<W, _>("", object)).map(W::shrink).context(title)
}

/// Each problem stands alone, with its own fix.
pub fn policy(object: &Value) -> Result<(String, NodeTaintPolicySpec), Vec<Problem>> {
    let alone = |error: anyhow::Error| vec![error.downcast().unwrap_or_else(|error| Problem::from(error.to_string()))];
    let name = envelope(object).map_err(alone)?;
    let mut problems = Vec::new();
    let mut note =
        |path: serde_ignored::Path<'_>| problems.push(unknown_in_spec(&format!("spec.{path}").replace(".?", "")));
    let spec = decode(
        "spec.",
        serde_ignored::Deserializer::new(object.get("spec").cloned().unwrap_or_else(|| json!({})), &mut note),
    );
    if object["apiVersion"] != "taintgate.dev/v1alpha1" {
        problems.push("apiVersion must be taintgate.dev/v1alpha1".into());
    }
    // A misspelt field comes first, because it is often the reason why another seems to be missing.
    if !problems.is_empty() {
        return Err(problems);
    }
    let spec = spec.map_err(alone)?;
    let problems = Policy::read(&name, &spec).1;
    if problems.is_empty() { Ok((name, spec)) } else { Err(problems) }
}

/// Fails if there is any problem.
pub fn refuse(problems: impl IntoIterator<Item = Problem>) -> Result<(), Problem> {
    Problem::merged(problems).map_or(Ok(()), Err)
}

/// To the API server, a field that is null is absent.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub fn title(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap_or_default();
    object["metadata"]["name"].as_str().map_or_else(|| format!("a {kind}"), |name| format!("{kind} {name:?}"))
}

/// Checks what all kinds have in common, and returns the name.
pub fn envelope(object: &Value) -> Result<String> {
    let metadata = &object["metadata"];
    for (parent, fields, known) in [("", object, &TOP[..]), ("metadata.", metadata, &METADATA[..])] {
        for key in fields.as_object().into_iter().flat_map(|fields| fields.keys()) {
            let path = format!("{parent}{key}");
            ensure!(known.contains(&key.as_str()), unknown_field(&path, nearest(key, known), "remove it"));
        }
    }
    for part in ["labels", "annotations"] {
        if let Some(map) = metadata.get(part) {
            decode::<BTreeMap<String, String>, _>(&format!("metadata.{part}."), map)?;
        }
    }
    let name: String =
        decode("metadata.name", metadata.get("name").ok_or(Problem::new("it has no name", "add metadata.name"))?)?;
    ensure!(is_subdomain(&name), "metadata.name must be a name in lower case");
    Ok(name)
}

/// `parent` opens the path in an error.
pub fn decode<'de, T: Deserialize<'de>, D: Deserializer<'de>>(parent: &str, value: D) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (format!("{parent}{}", error.path()), error.inner().to_string());
        let is = |kind: &str| cause.starts_with(&format!("invalid type: {kind}"));
        let fix = match cause.contains("expected a string") || cause.contains("expected string") {
            true if is("boolean") => {
                Some("put it in quotes, since a bare True, False, yes, no, on or off is a boolean")
            }
            true if is("integer") || is("floating point") => Some("put it in quotes"),
            _ => None,
        };
        let problem = Problem { cause: cause.replace("string or map", "a string"), fix: fix.map(str::to_owned) };
        problem.at(path.trim_end_matches('.')).into()
    })
}

fn unknown_field(path: &str, meant: Option<&str>, otherwise: &str) -> Problem {
    Problem::new(
        format!("unknown field {path}"),
        meant.map_or_else(|| otherwise.to_owned(), |meant| format!("write {meant}")),
    )
}

/// The CRD's schema knows which fields there are in its place.
fn unknown_in_spec(path: &str) -> Problem {
    let crd = json!(taintgate_api::crds().into_iter().find(|crd| crd.spec.names.kind == "NodeTaintPolicy"));
    let (parents, field) = path.rsplit_once('.').unwrap_or_default();
    let schema = parents.split('.').fold(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], |schema, step| {
        schema.get("items").unwrap_or(&schema["properties"][step])
    });
    let known: Vec<&str> =
        schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    unknown_field(path, nearest(field, &known), "see `kubectl explain ntp.spec`")
}
