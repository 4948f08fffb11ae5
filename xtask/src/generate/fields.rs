//! The page of fields, from the CRDs.

use serde_json::{Value, json};
use taintgate_testbed::api::{items, text};

use super::row;

pub fn page() -> String {
    let mut page = "# Fields\n\nAll are in `taintgate.dev/v1alpha1`, and `kubectl explain` says the same. Durations are written as in Go: \
                    `500ms`, `90s`, `1m30s`.\nThe rules behind them are under [policies](policy.md) and [fencing](fencing.md).\n"
        .to_owned();
    for crd in taintgate_api::crds() {
        let schema = json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        page += &format!(
            "\n## {}\n\n{}\n\n| Field | Type | Meaning |\n|---|---|---|\n",
            crd.spec.names.kind,
            text(&schema["description"])
        );
        describe("", &schema, &mut page);
    }
    page
}

fn describe(path: &str, schema: &Value, page: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (inner, brackets) = if field["type"] == "array" { (&field["items"], "[]") } else { (field, "") };
        let path = format!("{path}{name}{brackets}");
        let values: Vec<String> =
            items(&inner["enum"]).iter().filter_map(Value::as_str).map(|variant| format!("`{variant}`")).collect();
        let kind = if values.is_empty() {
            inner["type"].as_str().unwrap_or("integer or string").to_owned()
        } else {
            values.join(", ")
        };
        // Kubernetes' own types are not spelt out.
        let is_standard =
            inner["properties"].get("matchLabels").or(inner["properties"].get("lastTransitionTime")).is_some();
        if path.contains('.') {
            let required = if items(&schema["required"]).contains(&json!(name)) && path.starts_with("spec") {
                " Required."
            } else {
                ""
            };
            *page += &row(&[&format!("`{path}`"), &kind, &format!("{}{required}", text(&field["description"]))]);
        }
        if !is_standard {
            describe(&format!("{path}."), inner, page);
        }
    }
}
