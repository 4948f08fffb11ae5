//! The tolerations that the gates need, as a JSON patch of a DaemonSet that is being written, and warnings about it.
//!
//! Any difference in the pod template rolls every pod. So what the stored DaemonSet has is put back as it stands.

use serde::Deserialize;
use serde_json::{Value, json};
use taintgate_base::taint::{Taint, Toleration};
use taintgate_cluster::{now, watch::Slim};
use taintgate_core::{engine::Engine, rules::preview};
use taintgate_gate_client::slim;

use super::review::{Answer, Write};

const PATH: &str = "/spec/template/spec/tolerations";

pub fn review(write: &Write<'_>, engine: &Engine) -> Result<Answer, serde_json::Error> {
    if write.kind != "DaemonSet" {
        return Ok(Answer::default());
    }
    let daemon_set = serde_json::from_str::<slim::DaemonSet>(write.new)?.shrink();
    let preview = preview::daemon_set(engine.rules(), engine.index(), &daemon_set, now());
    let mut answer = Answer { patch: Vec::new(), warnings: preview.problems.iter().map(ToString::to_string).collect() };
    if preview.to_tolerate.is_empty() {
        return Ok(answer);
    }
    let (given, stored) = (tolerations(write.new)?, write.old.map(tolerations).transpose()?.unwrap_or_default());
    let list = completed(&given, &stored, &preview.to_tolerate);
    for added in list.iter().filter(|each| write.old.is_some() && !given.contains(each) && !stored.contains(each)) {
        let key = added["key"].as_str().unwrap_or_default();
        answer.warnings.push(format!("a toleration for {key} is added to the pod template, so the pods will roll"));
    }
    answer.patch.extend((list != given).then(|| json!({"op": "add", "path": PATH, "value": list})));
    Ok(answer)
}

fn tolerations(object: &str) -> Result<Vec<Value>, serde_json::Error> {
    let mut object: Value = serde_json::from_str(object)?;
    Ok(Option::deserialize(object.pointer_mut(PATH).map(Value::take).unwrap_or_default())?.unwrap_or_default())
}

/// Each taint comes with whether its policy is a dry run, which keeps a toleration and adds none.
fn completed(given: &[Value], stored: &[Value], wanted: &[(Taint, bool)]) -> Vec<Value> {
    let mut list = given.to_vec();
    for (taint, dry_run) in wanted {
        let is_for_it = |value: &&Value| {
            Toleration::deserialize(*value)
                .is_ok_and(|toleration| toleration.key == taint.key && toleration.tolerates(taint))
        };
        if !list.iter().any(|toleration| is_for_it(&toleration)) {
            list.extend(stored.iter().find(is_for_it).cloned().or_else(|| (!dry_run).then(|| taint.id().toleration())));
        }
    }
    let is_as_stored = list.iter().all(|toleration| stored.contains(toleration))
        && stored.iter().all(|toleration| list.contains(toleration));
    if is_as_stored { stored.to_vec() } else { list }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_toleration_keeps_its_form_and_its_place_and_a_dry_run_adds_none() {
        let [a, b]: [Taint; 2] = ["a", "b"].map(|key| key.parse().unwrap());
        let (own, loose, all) =
            (json!({"key": "own"}), json!({"key": "b", "operator": "Exists"}), json!({"operator": "Exists"}));
        let (given, wanted, exact) =
            ([own.clone()], [&a, &b, &a].map(|taint| (taint.clone(), false)), |taint: &Taint| taint.id().toleration());

        assert_eq!(completed(&given, &[], &wanted), [own.clone(), exact(&a), exact(&b)]);
        let stored = [loose.clone(), own.clone(), exact(&a), exact(&a)];
        assert_eq!(completed(&given, &stored, &wanted), stored);
        // The owner's own removals count.
        assert_eq!(completed(&[], &[own.clone(), all, loose.clone()], &wanted), [exact(&a), loose.clone()]);
        assert_eq!(completed(&given, &[own.clone(), loose.clone()], &[(a, true), (b, true)]), [own, loose]);
    }
}
