//! Warnings for a policy or an override that will not do what it says. A new override also gets the name of
//! its author.

use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_cluster::{now, watch::Slim};
use taintgate_core::{engine::Engine, facts::StoredPolicy, rules::preview};
use taintgate_gate_client::{overrides, slim};

use super::review::{Answer, Write, step};

/// What cannot be read gets no warning, since the CRD's validation comes next and says it better.
pub fn review(write: &Write<'_>, engine: &Engine) -> Result<Answer, serde_json::Error> {
    let (rules, index) = (engine.rules(), engine.index());
    let problems = match write.kind {
        "NodeTaintPolicy" => {
            let policy = serde_json::from_str::<slim::Policy>(write.new)?.shrink();
            let created = if write.old.is_some() { policy.created } else { now() };
            let is_valid = policy.spec.is_ok();
            let policy = StoredPolicy { created, version: String::new(), ..policy };
            if is_valid { preview::policy(rules, index, policy, now()) } else { Vec::new() }
        }
        "NodeTaintOverride" => match serde_json::from_str::<overrides::Wire>(write.new) {
            Ok(subject) => preview::an_override(rules, index, &subject.shrink(), write.old.is_none(), now()),
            Err(_) => Vec::new(),
        },
        _ => Vec::new(),
    };
    let is_new_override = write.kind == "NodeTaintOverride" && write.old.is_none();
    let patch = if is_new_override { vec![signature(write)?] } else { Vec::new() };
    Ok(Answer { patch, warnings: problems.iter().map(ToString::to_string).collect() })
}

fn signature(write: &Write<'_>) -> Result<Value, serde_json::Error> {
    const PATH: &str = "/metadata/annotations";
    Ok(match serde_json::from_str::<Value>(write.new)?.pointer(PATH) {
        Some(Value::Object(_)) => {
            json!({"op": "add", "path": format!("{PATH}/{}", step(keys::OPENED_BY)), "value": write.user})
        }
        _ => json!({"op": "add", "path": PATH, "value": {keys::OPENED_BY: write.user}}),
    })
}
