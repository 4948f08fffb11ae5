//! What users are told of a decision: the cause of each change, and the verdict.

use std::time::Duration;

use serde_json::json;
use taintgate_core::{
    decide::{Hold, Opening, Past, State},
    facts::{index::Object, pod::Pod},
};

use crate::{
    model::{self, seconds},
    scene::{BYPASSED, IN_POOL, Scene, T, any_node, for_pool, shown, taint},
};

impl Scene {
    /// Makes the writes that are due. Each change reads `+KEY POLICY: cause`.
    fn changes(&mut self, second: i64) -> Vec<String> {
        let changes = self.patches(second).into_iter().flat_map(|patch| patch.changes);
        let sign = |added| if added { '+' } else { '-' };
        shown(
            changes.map(|change| {
                format!("{}{} {}: {}", sign(change.added), change.taint.key, change.policy, change.cause)
            }),
        )
    }
}

const NO_POD: &str = "DaemonSet ns/agent has no pod on the node";

fn held(spec: serde_json::Value) -> Scene {
    let mut scene = Scene::new(spec, &[]);
    scene.join(&[]);
    scene.label(IN_POOL, 0);
    assert_eq!(scene.changes(0), [format!("+{T} gate: {NO_POD}")]);
    scene
}

#[test]
fn each_end_of_a_hold_names_its_cause() {
    type Ending = fn(&mut Scene);
    let endings: [(Ending, &str); 5] = [
        (|scene| scene.pod("n1", true, 1), "every requirement is met"),
        (
            |scene| scene.label(&[IN_POOL, BYPASSED].concat(), 1),
            "the node is labelled node-restriction.kubernetes.io/taintgate-bypass=true",
        ),
        (|scene| scene.label(&[], 1), "the node is not selected"),
        (|scene| scene.delete_policy("gate", 1), "no policy enforces it any more"),
        (|scene| scene.daemon_set("agent", &[]), "nothing is awaited on this node"),
    ];
    for (end, said) in endings {
        let mut scene = held(for_pool(json!({})));
        end(&mut scene);
        assert_eq!(scene.changes(1), [format!("-{T} gate: {said}")]);
    }
    let mut scene = held(json!({"timeout": {"after": "1m", "action": "Release"}}));
    assert_eq!(scene.changes(60), [format!("-{T} gate: the timeout has passed, although {NO_POD}")]);
}

#[test]
fn a_swap_of_keys_and_a_reboot_say_so() {
    let mut scene = held(json!({}));
    scene.policy("gate", &["agent"], json!({"taint": {"key": "new"}}), 1);
    let swapped = [format!("+new gate: {NO_POD}"), format!("-{T} gate: the policy now uses another taint")];
    assert_eq!(scene.changes(1), swapped);

    scene.pod("n1", true, 2);
    scene.patches(2);
    scene.edit("n1", seconds(500), |node| node.boot_id = "second".into());
    scene.pod("n1", false, 500);
    assert!(scene.decision(500).exposed);
    assert!(scene.changes(500)[0].starts_with("+new gate: the node rebooted; "));
}

#[test]
fn a_pre_set_taint_goes_in_the_name_of_its_own_policy() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("first", &["agent"], for_pool(json!({})), 0);
    scene.pod("n1", true, 0);
    scene.join(&[T]);
    assert_eq!(scene.changes(0), [format!("-{T} gate: every requirement is met")]);
}

#[test]
fn a_node_is_exposed_for_two_minutes_after_it_arrives() {
    let scene = held(json!({}));
    assert_eq!([119, 120].map(|second| scene.decision(second).exposed), [true, false]);
}

#[test]
fn only_a_hold_that_ends_is_timed() {
    let mut scene = held(json!({}));
    scene.daemon_set("slow", &[""]);
    scene.policy("other", &["slow"], json!({}), 0);
    assert!(scene.patches(0).iter().all(|patch| patch.holds_ended.is_empty()));
    scene.pod("n1", true, 7);
    assert_eq!(scene.patches(7)[0].holds_ended, [("gate".into(), Duration::from_secs(7))]);
    scene.delete_policy("other", 8);
    assert_eq!(scene.patches(8)[0].holds_ended, []);
}

#[test]
fn a_verdict_follows_a_node_through_its_hold() {
    let mut scene = held(json!({"releaseDelay": "10s"}));
    let verdict = scene.verdict("gate", 1);
    assert!(verdict.matched() && verdict.tainted && !verdict.ready() && !verdict.state.is_capped());
    assert_eq!((verdict.held_since(), verdict.state.hold_times().unwrap().release_at), (Some(seconds(0)), None));
    assert_eq!(shown(verdict.unmet().map(|(requirement, _)| &requirement.label)), ["DaemonSet ns/agent"]);
    assert_eq!((verdict.waits_for().name(), &*verdict.waits_for().to_string()), ("PodMissing", NO_POD));

    scene.pod("n1", true, 2);
    let verdict = scene.verdict("gate", 2);
    assert!(verdict.tainted && verdict.ready() && verdict.state.hold_times().unwrap().release_at == Some(seconds(12)));
    assert_eq!(
        verdict.waits_for().to_string(),
        format!("every requirement is met; releaseDelay ends at {}", seconds(12))
    );

    let verdict = scene.verdict("gate", 12);
    assert!(!verdict.tainted && verdict.state == State::Ready && verdict.held_since().is_none());
}

#[test]
fn only_a_gate_that_concerns_the_node_has_a_verdict() {
    let mut scene = Scene::new(for_pool(json!({})), &["n1"]);
    assert!(scene.decision(0).verdicts.is_empty());

    scene.daemon_set("agent", &[T]);
    scene.edit("n1", seconds(0), |node| node.taints = vec![taint("example.com/gpu")].into());
    scene.put(Object::Pod(Pod { node: None, ..model::pod("agent", "n1", None) }), seconds(0));
    scene.label(IN_POOL, 0);
    let verdict = scene.verdict("gate", 0);
    assert!(verdict.selected && !verdict.matched() && !verdict.ready() && !verdict.tainted);
}

#[test]
fn a_dry_run_tells_which_nodes_would_be_tainted_and_since_when() {
    let mut scene = Scene::new(json!({"dryRun": true}), &["n1"]);
    assert!(!scene.verdict("gate", 0).tainted);
    scene.pod("n1", false, 5);
    scene.taints("n1", 5);
    let verdict = scene.verdict("gate", 50);
    assert!(verdict.tainted && verdict.held_since() == Some(seconds(5)));

    scene.policy("gate", &[], json!({"dryRun": true, "mode": "Always", "nodeSelector": any_node()}), 50);
    let verdict = scene.verdict("gate", 50);
    assert!(verdict.tainted && verdict.matched() && verdict.state == State::Dedicated);
    assert!(scene.n1().taints.is_empty());
}

#[test]
fn a_node_that_only_the_cap_spares_is_limited() {
    let mut scene = Scene::new(json!({"retaint": {"max": 1}}), &["n1", "n2"]);
    scene.pod("n2", false, 0);
    scene.taints("n2", 0);
    scene.pod("n1", false, 0);
    let verdict = scene.verdict("gate", 0);
    assert!(verdict.state.is_capped());
    assert_eq!(verdict.state, State::Open(Past::Released, Opening::Capped));

    scene.pod("n2", true, 1);
    assert!(matches!(scene.verdict("gate", 1).state, State::Held(Hold::Again, _)));
}

#[test]
fn a_frozen_policy_waits_for_its_fault_and_only_where_its_taint_is_its_own() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.frozen_policy("gate", json!({}), 0);
    scene.join(&[T]);
    let verdict = scene.verdict("gate", 5);
    assert!(verdict.tainted && matches!(verdict.state, State::Frozen(..)) && verdict.held_since() == Some(seconds(0)));
    assert_eq!(verdict.waits_for().name(), "Invalid");

    scene.policy("other", &["agent"], json!({"taint": {"key": T}}), 5);
    let verdict = scene.verdict("gate", 5);
    assert!(!verdict.tainted && verdict.held_since().is_none());

    scene.frozen_policy("other", json!({"taint": {"key": T}}), 6);
    let verdict = scene.verdict("other", 6);
    assert!(verdict.tainted && verdict.held_since() == Some(seconds(5)));
}
