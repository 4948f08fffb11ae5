//! Rules about minutes, and about answers that never come, under virtual time.

use serde_json::json;
use taintgate_base::taint::Taint;
use taintgate_core::{
    decide::admit,
    engine::{Answer, Change, Input},
    facts::{
        Condition, Node,
        index::{Event, Object},
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{Scene, T},
};

#[test]
fn a_stale_ready_counts_two_minutes_after_the_later_of_the_reboot_and_the_nodes_turning_ready() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    let turn = |status: &'static str, second| {
        move |node: &mut Node| {
            (node.conditions[0].status, node.conditions[0].since) = (status.parse().unwrap(), seconds(second))
        }
    };
    scene.edit("n1", seconds(0), |node| node.boot_id = "second".into());
    scene.edit("n1", seconds(0), turn("False", 0));
    assert_eq!(scene.taints("n1", 0), [T]);
    assert_eq!(scene.taints("n1", 200), [T]);

    scene.edit("n1", seconds(200), turn("True", 200));
    assert_eq!(scene.taints("n1", 319), [T]);
    assert!(scene.taints("n1", 320).is_empty());
    scene.edit("n1", seconds(330), turn("True", 330));
    assert!(scene.taints("n1", 330).is_empty(), "a released node's pod is trusted");
}

#[test]
fn labels_are_awaited_for_two_minutes_at_most() {
    let mut scene = Scene::new(json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}), &[]);
    let unregistered: Taint = "karpenter.sh/unregistered:NoExecute".parse().unwrap();
    scene.put(
        Object::Node(Node { taints: vec![unregistered].into(), ..model::node("n1", seconds(0)) }.into()),
        seconds(0),
    );

    assert_eq!(scene.taints("n1", 119), ["karpenter.sh/unregistered", T]);
    assert_eq!(scene.taints("n1", 120), ["karpenter.sh/unregistered"]);
}

#[test]
fn a_taint_that_the_webhook_guessed_goes_although_the_labels_came_before_the_adoption() {
    let mut scene = Scene::new(json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}), &[]);
    let mut node = Node {
        taints: vec!["karpenter.sh/unregistered:NoExecute".parse().unwrap()].into(),
        ..model::node("n1", seconds(0))
    };
    node.taints = admit(scene.engine.rules(), Default::default(), node.clone(), seconds(0)).into();
    assert_eq!(node.taints.len(), 2);
    scene.put(Object::Node(node.into()), seconds(0));
    scene.edit("n1", seconds(0), |node| drop(node.taints.remove(0)));

    assert!(scene.taints("n1", 0).is_empty());
}

#[test]
fn a_pools_own_taint_outside_the_selector_is_stranded_once_the_labels_are_in() {
    let mut scene = Scene::new(json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}), &[]);
    let taints = ["karpenter.sh/unregistered:NoExecute", T].iter().map(|text| text.parse().unwrap()).collect();
    scene.put(Object::Node(Node { taints, ..model::node("n1", seconds(0)) }.into()), seconds(0));
    scene.taints("n1", 0);
    assert_eq!(scene.engine.node_counts(&"gate".into()).stranded, 0);
    scene.edit("n1", seconds(1), |node| drop(node.taints.remove(0)));

    assert_eq!(scene.taints("n1", 1), [T]);
    assert_eq!(scene.engine.node_counts(&"gate".into()).stranded, 1);
}

fn agent_ready(since: i64, reported: i64) -> impl Fn(&mut Node) {
    move |node| {
        let (since, reported, status) = (seconds(since), seconds(reported), "True".parse().unwrap());
        node.conditions.truncate(1);
        node.conditions.push(Condition { kind: "Agent".into(), status, since, reported, ..Condition::default() });
    }
}

#[test]
fn after_a_reboot_a_condition_counts_once_it_is_reported_anew_or_two_minutes_have_passed() {
    let conditions = json!([{"type": "Agent", "status": "True"}, {"type": "Ready", "status": "True"}]);
    let mut scene = Scene::new(json!({"mode": "Startup", "conditions": conditions}), &["n1", "n2"]);
    for name in ["n1", "n2"] {
        scene.edit(name, seconds(0), agent_ready(-50, -50));
        assert!(scene.taints(name, 0).is_empty());
        scene.edit(name, seconds(0), |node| node.boot_id = "second".into());
        scene.pod(name, true, 0);
        assert_eq!(scene.taints(name, 0), [T]);
    }

    scene.edit("n1", seconds(5), agent_ready(-50, 5));
    assert!(scene.taints("n1", 5).is_empty());
    assert_eq!(scene.taints("n2", 119), [T]);
    assert!(scene.taints("n2", 120).is_empty());
}

#[test]
fn a_reboot_closes_a_gate_on_facts_without_a_date_for_the_release_delay() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.edit("n1", seconds(0), |node| node.resources = vec![("gpu".into(), 1)]);
    scene.put(
        Object::Policy(model::policy("gate", json!({"resources": ["gpu"], "releaseDelay": "10s"})).into()),
        seconds(0),
    );
    assert!(scene.taints("n1", 50).is_empty());
    scene.edit("n1", seconds(60), |node| node.boot_id = "second".into());

    assert_eq!(scene.taints("n1", 69), [T]);
    assert!(scene.taints("n1", 70).is_empty());
}

#[test]
fn a_node_that_never_outlasts_the_delay_is_stalled() {
    let mut scene = Scene::new(json!({"releaseDelay": "10s", "timeout": {"after": "20s"}}), &["n1"]);
    scene.pod("n1", false, 0);
    scene.taints("n1", 0);
    let mut stalled = |second| {
        scene.pod("n1", true, second);
        scene.engine.decision(&"n1".into(), seconds(second)).unwrap().verdicts[0]
            .state
            .hold_times()
            .is_some_and(|waiting| waiting.stalled)
    };

    assert_eq!([5, 14, 23, 32].map(&mut stalled), [false, false, false, true]);
}

#[test]
fn a_flap_that_only_the_pods_timestamp_shows_starts_the_delay_again() {
    let mut scene = Scene::new(json!({"releaseDelay": "10s"}), &["n1"]);
    scene.pod("n1", false, 0);
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.pod("n1", true, 1);
    scene.pod("n1", true, 6);

    assert_eq!(scene.taints("n1", 15), [T]);
    assert!(scene.taints("n1", 16).is_empty());
}

#[test]
fn no_gate_opens_while_the_watch_of_pods_is_broken() {
    let mut scene = Scene::new(json!({"releaseDelay": "10s"}), &["n1"]);
    scene.pod("n1", false, 0);
    scene.taints("n1", 0);
    scene.pod("n1", true, 1);
    scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(2));

    assert_eq!(scene.taints("n1", 60), [T]);
    scene.engine.handle(Input::Watched(model::pods(), Event::Resumed), seconds(61));
    assert!(scene.taints("n1", 61).is_empty());
}

#[test]
fn a_write_whose_fate_is_unknown_keeps_its_place_under_retaint_max() {
    let mut scene = Scene::new(json!({"retaint": {"max": 1}}), &["n1", "n2"]);
    scene.pod("n1", false, 0);
    let write = scene.engine.next_write(seconds(0)).unwrap();
    scene.engine.handle(Input::NodeWritten(write, Answer::Unknown), seconds(0));
    scene.pod("n1", true, 1);
    scene.pod("n2", false, 1);

    assert!(scene.taints("n2", 10).is_empty());
    assert_eq!(scene.taints("n2", 60), [T]);
}

#[test]
fn editing_the_effect_to_no_execute_evicts_on_no_more_held_nodes_than_the_cap() {
    let mut scene = Scene::new(json!({"retaint": {"max": "100%"}}), &["n1", "n2", "n3"]);
    for name in ["n1", "n2", "n3"] {
        scene.pod(name, false, 0);
    }
    scene.taints("n1", 0);
    let spec = json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "1m", "max": 1}, "daemonSets": [{"namespace": "ns", "name": "agent"}]});
    scene.put(Object::Policy(model::policy("gate", spec).into()), seconds(1));
    let mut effects = |second| {
        scene.taints("n1", second);
        let mut effects: Vec<String> =
            scene.cluster.nodes().flat_map(|node| &node.taints).map(|taint| taint.effect.to_string()).collect();
        effects.sort();
        effects
    };

    assert_eq!(effects(2), ["NoSchedule"; 3]);
    assert_eq!(effects(100), ["NoExecute", "NoSchedule", "NoSchedule"]);
}

#[test]
fn a_denied_new_key_keeps_the_old_one_in_place() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.pod("n1", false, 0);
    scene.taints("n1", 0);
    let spec = json!({"taint": {"key": "denied"}, "daemonSets": [{"namespace": "ns", "name": "agent"}]});
    scene.put(Object::Policy(model::policy("gate", spec).into()), seconds(1));

    let mut tries = 0;
    while let Some(write) = scene.engine.next_write(seconds(1)) {
        assert!(
            write
                .change
                .applied_to(&scene.cluster.node("n1").unwrap())
                .taints
                .iter()
                .any(|taint| taint.key == "denied")
        );
        scene.engine.handle(Input::NodeWritten(write, Answer::Denied("no".to_owned())), seconds(1));
        tries += 1;
    }
    assert_eq!(tries, 2);
    scene.taints("n1", 60);
    assert_eq!(scene.taints("n1", 60), ["denied"]);
}

#[test]
fn a_joining_nodes_taint_goes_ahead_of_a_backlog() {
    let names: Vec<String> = (0..50).map(|number| format!("n{number}")).collect();
    let mut scene = Scene::new(json!({}), &names.iter().map(String::as_str).collect::<Vec<_>>());
    names.iter().for_each(|name| scene.pod(name, false, 0));
    scene.put(Object::Node(model::node("joining", seconds(1)).into()), seconds(1));

    let write = scene.engine.next_write(seconds(1)).unwrap();
    assert!(write.node == "joining" && matches!(write.change, Change::Node(_)));
    assert_eq!(scene.engine.queue_depth(), 50);
}
