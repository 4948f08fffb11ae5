//! The record's times, and what it lets a frozen policy or the next leader know.

use serde_json::json;
use taintgate_base::Time;
use taintgate_core::{
    decide::admit,
    facts::{
        Node,
        index::Object,
        record::Phase::{self, *},
    },
};

use crate::{
    model::{self, seconds},
    scene::{BYPASSED, IN_POOL, Scene, T, any_node, for_pool, taint},
};

impl Scene {
    /// Each entry's phase, and since when, once every write is made.
    fn entries(&mut self, second: i64) -> Vec<(Phase, Time)> {
        self.taints("n1", second);
        self.n1()
            .record
            .valid()
            .into_iter()
            .flat_map(|record| &record.gates)
            .map(|entry| (entry.phase, entry.since))
            .collect()
    }

    fn park(&mut self, second: i64) {
        self.edit("n1", seconds(second), |node| node.taints.push(taint("parked")));
    }
}

#[test]
fn an_entry_dates_from_the_start_of_its_phase_and_a_hold_starts_again_at_a_reboot() {
    let mut scene = Scene::new(json!({"retaint": {"after": "10s"}}), &["n1"]);
    scene.policy("pool", &[], json!({"mode": "Always", "nodeSelector": any_node()}), 0);
    let dedicated = (Dedicated, seconds(0));
    scene.pod("n1", false, 0);
    assert_eq!(scene.entries(0), [(Released, seconds(-1)), dedicated]);
    assert_eq!(scene.entries(12), [(Retainted, seconds(12)), dedicated]);
    scene.reboot(20);
    assert_eq!(scene.entries(21), [(Held, seconds(20)), dedicated]);
    scene.pod("n1", true, 30);
    assert_eq!(scene.entries(30), [(Released, seconds(30)), dedicated]);

    scene.label(BYPASSED, 40);
    scene.reboot(40);
    assert_eq!(scene.entries(41), [(Pending, seconds(40)), dedicated]);
    scene.pod("n1", true, 50);
    scene.entries(50);
    scene.reboot(60);
    scene.pod("n1", true, 61);
    assert_eq!(scene.entries(62), [(Released, seconds(62)), dedicated]);
}

#[test]
fn the_next_leader_knows_which_taint_came_during_the_hold() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.daemon_set("agent", &[T]);
    scene.join(&[]);
    scene.taints("n1", 0);
    scene.park(1);
    scene.restart(2);
    assert_eq!(scene.taints("n1", 2), [T, "parked"]);
}

#[test]
fn no_taint_is_late_for_a_gate_that_is_open_or_was_a_dry_run() {
    for spec in [json!({}), json!({"dryRun": true})] {
        let mut scene = Scene::new(spec.clone(), &["n1"]);
        scene.daemon_set("agent", &[T, "taintgate.dev/other"]);
        scene.policy("other", &[], json!({"resources": ["disk"]}), 0);
        scene.pod("n1", spec["dryRun"] != true, 0);
        scene.taints("n1", 0);
        scene.park(1);
        scene.delete_pod(1);
        scene.policy("gate", &["agent"], json!({}), 1);
        assert_eq!(scene.taints("n1", 1), ["taintgate.dev/other", "parked"], "{spec}");
    }
}

#[test]
fn a_hold_under_a_frozen_policy_outlasts_a_late_taint() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("gate", &["coming"], json!({}), 0);
    scene.join(&[T]);
    scene.park(0);
    scene.daemon_set("coming", &[T]);
    assert_eq!(scene.taints("n1", 0), [T, "parked"]);
}

#[test]
fn a_frozen_policy_keeps_its_hold_outside_its_selector_and_drops_it_with_its_last_requirement() {
    let mut scene = Scene::new(for_pool(json!({})), &[]);
    scene.join(&[]);
    scene.label(IN_POOL, 0);
    scene.taints("n1", 0);
    scene.frozen_policy("gate", for_pool(json!({})), 1);
    scene.label(&[], 1);
    assert!(scene.verdict("gate", 1).tainted);
    scene.policy("gate", &[], for_pool(json!({})), 2);
    assert!(scene.taints("n1", 2).is_empty());
}

#[test]
fn bypass_lifts_no_pre_set_taint_of_a_frozen_dedication() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("gate", &["agent"], json!({"mode": "Always", "nodeSelector": any_node()}), 0);
    scene.join(&[T]);
    scene.label(BYPASSED, 0);
    assert_eq!(scene.taints("n1", 0), [T]);
}

#[test]
fn admission_believes_neither_the_record_nor_the_age_that_a_node_comes_with() {
    let mut scene = Scene::new(for_pool(json!({"mode": "Startup"})), &["n1"]);
    scene.label(IN_POOL, 0);
    assert_eq!(scene.entries(0), [(Released, seconds(0))]);
    let unlabelled =
        Node { taints: vec![taint("karpenter.sh/unregistered")].into(), ..model::node("n2", seconds(-900)) };
    for node in [scene.n1(), unlabelled] {
        let given = node.taints.len();
        assert_eq!(admit(scene.engine.rules(), Default::default(), node, seconds(1)).len(), given + 1);
    }
}

#[test]
fn a_moment_that_has_come_is_no_deadline() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.put(Object::Node(model::node("n1", seconds(0)).into()), seconds(0));
    scene.taints("n1", 0);
    assert_eq!([119, 120].map(|second| scene.decision(second).deadline), [120, 900].map(|at| Some(seconds(at))));
}
