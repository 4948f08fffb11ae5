//! When a `NoExecute` taint comes at once, and when the limits of `retaint` govern it.

use serde_json::{Value, json};
use taintgate_core::{
    engine::Input,
    facts::{
        Node,
        index::{Event, Feed, Object},
    },
};

use crate::{
    model::{self, seconds},
    scene::{Scene, T, taint},
};

fn evicting(key: &str, max: u32) -> Value {
    json!({"taint": {"key": key, "effect": "NoExecute"}, "retaint": {"after": "10s", "max": max}})
}

#[test]
fn a_node_that_carries_the_taint_is_simply_held() {
    let mut scene = Scene::new(evicting(T, 0), &[]);
    let node = Node { taints: vec![taint(&format!("{T}:NoExecute"))].into(), ..model::node("n1", seconds(-900)) };
    scene.put(Object::Node(node.into()), seconds(0));
    assert_eq!(scene.taints("n1", 0), [T]);
}

#[test]
fn a_new_key_replaces_the_old_at_once_where_that_has_evicted() {
    let mut scene = Scene::new(evicting(T, 0), &[]);
    scene.join(&[]);
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.policy("gate", &["agent"], evicting("new", 0), 500);
    assert_eq!(scene.taints("n1", 500), ["new"]);
}

#[test]
fn within_the_second_of_the_policys_creation_only_a_node_that_is_seen_to_arrive_has_newly_joined() {
    for (is_watched, expected) in [(true, vec![T]), (false, vec![])] {
        let mut scene = Scene::new(evicting(T, 0), &[]);
        let mut policy = scene.engine.index().policy(&"gate".into()).unwrap().clone();
        policy.created = seconds(0);
        scene.put(Object::Policy(policy.into()), seconds(0));
        scene.join(&[]);
        if !is_watched {
            scene.restart(0);
        }
        assert_eq!(scene.taints("n1", 0), expected);
    }
}

#[test]
fn time_in_which_nobody_could_report_is_not_silence() {
    let outages: [fn(&mut Scene); 2] = [
        |scene| {
            scene.engine.handle(Input::Watched(Feed::Nodes, Event::Interrupted), seconds(5));
            scene.taints("n1", 39);
            scene.engine.handle(Input::Watched(Feed::Nodes, Event::Resumed), seconds(40));
        },
        |scene| {
            scene.engine.handle(Input::Leading(true), seconds(40));
            scene.cluster.sync(&mut scene.engine, seconds(40));
        },
    ];
    for outage in outages {
        let mut spec = evicting(T, 1);
        spec["conditions"] = json!([{"type": "Ready", "status": "True", "maxAge": "20s"}]);
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.edit("n1", seconds(0), |node| node.conditions[0].reported = seconds(0));
        scene.policy("gate", &["agent"], spec, 0);
        scene.taints("n1", 0);
        outage(&mut scene);
        assert!([40, 59, 60, 69].iter().all(|second| scene.taints("n1", *second).is_empty()));
        assert_eq!(scene.taints("n1", 70), [T]);
    }
}
