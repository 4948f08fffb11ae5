//! The tolerations of `spec.injectTolerations`, as a JSON patch of a DaemonSet that is being written.
//!
//! Any difference in the pod template rolls every pod. So what the stored DaemonSet has is put back as it stands.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use taintgate_base::taint::{Taint, Toleration};
use taintgate_cluster::watch::Slim;
use taintgate_core::{engine::Engine, rules::injection};
use taintgate_gate_client::slim;

const PATH: &str = "/spec/template/spec/tolerations";

pub fn patch(object: &RawValue, stored: Option<&RawValue>, engine: &Engine) -> Result<Vec<Value>, serde_json::Error> {
    let daemon_set = serde_json::from_str::<slim::DaemonSet>(object.get())?.shrink();
    let missing = injection::missing(engine.rules(), engine.index(), &daemon_set);
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    let (given, stored) = (tolerations(object)?, stored.map(tolerations).transpose()?.unwrap_or_default());
    let wanted: Vec<_> = missing.into_iter().map(|(gate, taint)| (taint, gate.policy.dry_run)).collect();
    let list = completed(&given, &stored, &wanted);
    Ok(Vec::from_iter((list != given).then(|| json!({"op": "add", "path": PATH, "value": list}))))
}

fn tolerations(object: &RawValue) -> Result<Vec<Value>, serde_json::Error> {
    let mut object: Value = serde_json::from_str(object.get())?;
    Ok(Option::deserialize(object.pointer_mut(PATH).map(Value::take).unwrap_or_default())?.unwrap_or_default())
}

/// Each taint comes with whether its policy is a dry run, which keeps a toleration and adds none.
fn completed(given: &[Value], stored: &[Value], wanted: &[(&Taint, bool)]) -> Vec<Value> {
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
            ([own.clone()], [(&a, false), (&b, false), (&a, false)], |taint: &Taint| taint.id().toleration());

        assert_eq!(completed(&given, &[], &wanted), [own.clone(), exact(&a), exact(&b)]);
        let stored = [loose.clone(), own.clone(), exact(&a), exact(&a)];
        assert_eq!(completed(&given, &stored, &wanted), stored);
        // The owner's own removals count.
        assert_eq!(completed(&[], &[own.clone(), all, loose.clone()], &wanted), [exact(&a), loose.clone()]);
        assert_eq!(completed(&given, &[own.clone(), loose.clone()], &[(&a, true), (&b, true)]), [own, loose]);
    }
}
