//! When a gate's window opens, where it ends, and what the record keeps of it.

use serde_json::{Value, json};
use taintgate_core::facts::{
    StoredPolicy,
    index::Object,
    record::{Span, Window},
};

use crate::{
    model::{self, seconds},
    reboots::{boot, healthy},
    scene::{Scene, T},
};

/// From a reboot at second 10 to an agent that is ready at 30, all of it seen.
fn seen_whole() -> Span {
    Span { from: seconds(10), until: seconds(30), delay: 0, seen: seconds(30), watched: true, timed: true, asked: true }
}

fn asking() -> Value {
    json!({"earlyPods": {}})
}

/// A policy over the agent, made at this second.
fn made(name: &str, mut spec: Value, second: i64) -> Object {
    spec["daemonSets"] = json!([{"namespace": "ns", "name": "agent"}]);
    Object::Policy(StoredPolicy { created: seconds(second), ..model::policy(name, spec) }.into())
}

/// n1 reboots at second 10.
fn rebooted(spec: Value) -> Scene {
    let mut scene = Scene::new(spec, &["n1"]);
    scene.edit("n1", seconds(10), boot("second", 10));
    scene.taints("n1", 10);
    scene
}

impl Scene {
    /// The window once the agent has turned ready at second 30.
    fn window_of(&mut self, policy: &str) -> Option<Span> {
        self.ready(30, 30);
        self.verdict(policy, 30).window
    }

    fn recorded_spans(&mut self, second: i64) -> Vec<Option<Span>> {
        self.taints("n1", second);
        let mut record = serde_json::to_value(self.n1().record.valid()).unwrap();
        let windows: Option<Vec<Window>> = serde_json::from_value(record["windows"].take()).unwrap();
        windows.into_iter().flatten().map(|window| window.span).collect()
    }
}

#[test]
fn a_reboots_window_is_recorded_with_the_hold_and_closed_with_the_release_whether_or_not_it_is_asked_for() {
    for (spec, asked) in [(asking(), true), (json!({}), false)] {
        let mut scene = rebooted(spec);
        assert_eq!(scene.recorded_spans(10), [None]);
        scene.ready(30, 30);
        assert_eq!(scene.recorded_spans(30), [Some(Span { asked, ..seen_whole() })]);
    }
}

#[test]
fn a_window_ends_one_delay_after_the_agent_is_first_ready_and_is_of_no_use_until_the_release() {
    let mut scene = rebooted(json!({"earlyPods": {}, "releaseDelay": "20s"}));
    assert_eq!(scene.window_of("gate"), None);
    scene.put(made("other", json!({}), 31), seconds(31));
    assert_eq!(scene.recorded_spans(31), [None], "another policy's write does not close it");
    scene.pod("n1", false, 35);
    scene.pod("n1", true, 40);
    assert_eq!(scene.taints("n1", 59), [T]);
    assert_eq!(scene.verdict("gate", 60).window, Some(Span { delay: 20, ..seen_whole() }));
}

#[test]
fn an_agent_that_is_ready_in_the_boots_own_second_leaves_no_window() {
    for dry_run in [false, true] {
        let mut scene = rebooted(json!({"earlyPods": {}, "dryRun": dry_run}));
        scene.ready(10, 11);
        assert_eq!(scene.recorded_spans(11), []);
        assert_eq!(scene.verdict("gate", 11).window, None);
    }
}

#[test]
fn a_policy_that_is_made_after_the_boot_does_not_inherit_the_open_window_of_an_earlier_one_of_its_name() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    // A frozen policy has no entry in the record, so its deletion causes no write that would drop its window.
    scene.frozen_policy("other", json!({}), 0);
    scene.edit("n1", seconds(10), boot("second", 10));
    scene.taints("n1", 10);
    scene.delete_policy("other", 15);
    assert_eq!(scene.recorded_spans(15), [None, None]);

    scene.put(made("other", asking(), 20), seconds(20));
    scene.taints("n1", 20);
    assert_eq!(scene.window_of("other"), None);
}

#[test]
fn a_reboot_that_sets_the_clock_back_leaves_no_window() {
    let mut scene = Scene::new(asking(), &["n1"]);
    scene.edit("n1", seconds(0), boot("first", 3600));
    scene.edit("n1", seconds(10), boot("second", 10));
    assert_eq!(scene.taints("n1", 10), [T]);
    assert_eq!(scene.window_of("gate"), None);
}

#[test]
fn a_window_is_not_watched_if_the_agent_was_seen_ready_in_the_boot_before_the_boot_was_seen() {
    for (dated, watched) in [(9, true), (10, false)] {
        let mut scene = Scene::new(asking(), &["n1"]);
        scene.ready(dated, 10);
        scene.pod("n1", false, 11);
        scene.edit("n1", seconds(12), boot("second", 10));
        assert_eq!(scene.window_of("gate"), Some(Span { watched, ..seen_whole() }), "{dated}");
    }
}

#[test]
fn a_window_that_closes_before_the_hold_is_written_is_kept_until_it_is_recorded() {
    let mut scene = Scene::new(asking(), &["n1"]);
    scene.edit("n1", seconds(10), boot("second", 10));
    scene.ready(30, 30);
    scene.label(&[("any", "label")], 30);
    assert_eq!(scene.recorded_spans(30), [Some(seen_whole())]);
}

#[test]
fn a_join_has_a_window_only_if_it_is_asked_for() {
    for (spec, expected) in [(asking(), Some(Span { from: seconds(0), ..seen_whole() })), (json!({}), None)] {
        let mut scene = Scene::new(spec, &[]);
        scene.join(&[]);
        assert_eq!(scene.taints("n1", 0), [T]);
        assert_eq!(scene.window_of("gate"), expected);
    }
}

#[test]
fn a_policy_that_is_younger_than_the_boot_has_no_window_in_it() {
    for (has_rebooted, restarts, dry_run) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        let mut scene = if has_rebooted { rebooted(json!({})) } else { Scene::new(json!({}), &["n1"]) };
        scene.pod("n1", false, 15);
        scene.put(made("late", json!({"earlyPods": {}, "dryRun": dry_run}), 20), seconds(20));
        scene.taints("n1", 20);
        if restarts {
            scene.restart(25);
        }
        assert_eq!(scene.window_of("late"), None, "{has_rebooted} {restarts} {dry_run}");
    }
}

#[test]
fn a_missed_reboot_has_a_window_only_for_a_policy_that_had_gated_the_boot_before() {
    let unwatched = Some(Span { watched: false, ..seen_whole() });
    for (policy, created, expected) in [("gate", -1, unwatched), ("gate", 5, None), ("late", 5, None)] {
        let mut scene = Scene::new(asking(), &["n1"]);
        scene.cluster.put(made(policy, asking(), created));
        scene.miss_a_reboot(-800, 10);
        scene.pod("n1", false, 11);
        assert_eq!(scene.window_of(policy), expected, "{policy} of {created}");
    }
}

#[test]
fn a_policy_that_is_made_anew_while_the_node_is_held_does_not_inherit_the_window() {
    let mut scene = rebooted(asking());
    scene.cluster.put(made("gate", asking(), 20));
    scene.restart(25);
    assert_eq!(scene.window_of("gate"), None);
}

#[test]
fn a_dry_run_remembers_a_window_that_it_asks_for_and_records_none() {
    let remembered = Some(Span { asked: false, ..seen_whole() });
    for (early_pods, expected) in [(json!({}), remembered), (Value::Null, None)] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.put(made("dry", json!({"earlyPods": early_pods, "dryRun": true}), 0), seconds(0));
        scene.edit("n1", seconds(10), boot("second", 10));
        assert_eq!(scene.recorded_spans(10), [None], "the other policy's alone");
        assert_eq!(scene.window_of("dry"), expected);
    }
}

#[test]
fn a_dry_run_has_no_window_of_a_join_that_it_did_not_see() {
    let mut scene = Scene::new(json!({"earlyPods": {}, "dryRun": true}), &[]);
    scene.cluster.put(Object::Node(model::node("n1", seconds(0)).into()));
    scene.restart(5);
    assert_eq!(scene.window_of("gate"), None);
}

#[test]
fn a_condition_ends_a_watched_window_but_no_later_than_the_nodes_clock_has_reached() {
    for (dated, restarts, until) in [(35, false, 35), (3600, false, 40), (35, true, 30)] {
        let mut scene = rebooted(json!({"earlyPods": {}, "conditions": [{"type": "Healthy", "status": "True"}]}));
        if restarts {
            scene.restart(20);
        }
        scene.ready(30, 30);
        scene.edit("n1", seconds(40), |node| node.conditions.push(healthy(dated)));
        assert_eq!(scene.verdict("gate", 40).window.map(|span| span.until), Some(seconds(until)), "{dated}");
    }
}

#[test]
fn a_delay_that_is_cut_short_ends_the_window() {
    let mut scene = rebooted(json!({"earlyPods": {}, "releaseDelay": "20s"}));
    scene.window_of("gate");
    scene.label(crate::scene::BYPASSED, 33);
    assert_eq!(scene.verdict("gate", 33).window.map(|span| span.end()), Some(seconds(33)));
}

#[test]
fn a_message_that_clears_ends_the_window_at_its_report() {
    let mut scene =
        Scene::new(json!({"earlyPods": {}, "conditions": [{"type": "Ready", "messageExcludes": "no CNI"}]}), &["n1"]);
    let report = |message: &'static str, second| {
        move |node: &mut taintgate_core::facts::Node| {
            boot("second", second)(node);
            node.conditions[0].message = message.into();
        }
    };
    scene.edit("n1", seconds(10), report("no CNI", 10));
    scene.ready(12, 12);
    assert_eq!(scene.taints("n1", 12), [T]);
    scene.edit("n1", seconds(41), report("fine", 40));
    assert_eq!(scene.verdict("gate", 41).window.map(|span| span.end()), Some(seconds(40)));
}
