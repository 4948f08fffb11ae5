//! What keeps the work in step with what changes, and not with the size of the fleet or the rules.

use serde_json::{Value, json};
use taintgate_base::{Key, selector::Labels};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{
        Node,
        index::{Event, Feed, Object},
        pod::Pod,
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{IN_POOL, Scene, T, for_pool, shown},
};

fn selectors(engine: &Engine) -> Vec<String> {
    let selector = |feed: &Feed| if let Feed::Pods { selector, .. } = feed { Some(selector.to_string()) } else { None };
    engine.index().feeds().filter_map(selector).collect()
}

fn awaiting_pods(name: &str, labels: Value) -> Object {
    Object::Policy(
        model::policy(name, json!({"pods": [{"namespace": "ns", "selector": {"matchLabels": labels}}]})).into(),
    )
}

/// Gives the engine an event, and lets it list nothing.
fn tell(scene: &mut Scene, object: Object, second: i64) {
    let (feed, event) = scene.cluster.put(object);
    scene.engine.handle(Input::Watched(feed.clone(), event), seconds(second));
    scene.engine.catch_up(seconds(second));
}

#[test]
fn a_namespace_has_one_watch_of_what_its_selectors_share() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.delete_policy("gate", 0);
    let steps = [
        (json!({"app": "a", "tier": "node"}), "app=a,tier=node"),
        (json!({"app": "b", "tier": "node"}), "app,tier=node,tier"),
        (json!({"app": "c", "tier": "node", "more": "x"}), "app,tier=node,tier"),
        (json!({"other": "d"}), ""),
    ];
    for (number, (labels, expected)) in steps.into_iter().enumerate() {
        scene.put(awaiting_pods(&format!("p{number}"), labels), seconds(0));
        assert_eq!(selectors(&scene.engine), [expected]);
    }
}

#[test]
fn a_wider_watch_holds_up_no_release_while_it_lists_and_each_entry_counts_only_its_own_pods() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.join(&[]);
    assert_eq!(scene.taints("n1", 0), [T]);
    tell(&mut scene, awaiting_pods("logs", json!({"app": "logs"})), 1);
    assert_eq!(selectors(&scene.engine), ["", "controller-revision-hash"]);
    tell(&mut scene, Object::Pod(model::pod("agent", "n1", Some(seconds(2)))), 2);
    assert!(!scene.taints("n1", 2).contains(&T.to_owned()));

    let wide = Feed::Pods { namespace: "ns".into(), selector: "".into() };
    let put = |app: &str| {
        let pod = Pod { labels: Labels::from_iter([("app", app)]).into(), ..model::pod(app, "n1", Some(seconds(2))) };
        Event::Put(Key::new("ns", &pod.name), Object::Pod(pod))
    };
    [Event::Listing, put("agent"), Event::Listed]
        .into_iter()
        .for_each(|event| scene.engine.handle(Input::Watched(wide.clone(), event), seconds(3)));
    assert_eq!(scene.taints("n1", 3), ["taintgate.dev/logs"]);
    assert_eq!(selectors(&scene.engine), [""]);
    scene.engine.handle(Input::Watched(wide.clone(), put("logs")), seconds(4));
    assert_eq!(scene.taints("n1", 4), [""; 0]);
}

/// A fleet whose first node is held, and whose others are released.
fn fleet(spec: Value) -> Scene {
    let names: Vec<String> = (2..400).map(|number| format!("n{number}")).collect();
    let mut scene = Scene::new(spec, &names.iter().map(String::as_str).collect::<Vec<_>>());
    scene.join(&[]);
    assert_eq!(scene.taints("n1", 0), [T]);
    scene
}

#[test]
fn a_release_does_not_wait_for_a_pass_over_the_fleet_and_a_taint_under_the_limit_does() {
    let mut scene = fleet(json!({"retaint": {"after": "0s"}}));
    for object in [model::pod("agent", "n2", None), model::pod("agent", "n1", Some(seconds(1)))] {
        tell(&mut scene, Object::Pod(object), 1);
    }
    tell(&mut scene, Object::DaemonSet(model::daemon_set("agent", &["", "more"]).into()), 1);
    let next = |scene: &mut Scene| scene.engine.next_write(seconds(1)).map(|write| write.node.to_string());
    assert_eq!([next(&mut scene), next(&mut scene)], [Some("n1".to_owned()), None]);
    while !scene.engine.catch_up(seconds(1)) {}
    assert_eq!(next(&mut scene), Some("n2".to_owned()));
}

#[test]
fn a_heartbeat_of_a_held_node_touches_no_status_and_the_next_write_has_its_version() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.join(&[]);
    let beat = |second| move |node: &mut Node| node.conditions[0].reported = seconds(second);
    scene.edit("n1", seconds(0), beat(0));
    scene.taints("n1", 0);
    assert_eq!(scene.engine.policy_writes(seconds(0)).statuses.len(), 1);
    // That status was never stored, so a second look at the policy would write it again.
    scene.edit("n1", seconds(1), beat(1));
    assert_eq!(scene.engine.policy_writes(seconds(1)).statuses, []);

    scene.pod("n1", true, 2);
    scene.edit("n1", seconds(2), beat(2));
    assert_eq!(scene.engine.next_write(seconds(2)).unwrap().version, scene.cluster.node("n1").unwrap().version);
}

#[test]
fn while_a_watch_is_lost_the_statuses_are_built_once_a_second_and_at_once_when_it_is_back() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(0));
    let summaries = |scene: &mut Scene, second| {
        scene.engine.catch_up(seconds(second));
        scene
            .engine
            .policy_writes(seconds(second))
            .statuses
            .into_iter()
            .map(|write| write.status.summary)
            .collect::<Vec<_>>()
    };
    // None is stored, so each look finds one to write.
    let looks = [10, 10, 11, 11].map(|second| summaries(&mut scene, second).len());
    assert_eq!(looks, [1, 0, 1, 0]);
    scene.cluster.sync(&mut scene.engine, seconds(11));
    assert_eq!(summaries(&mut scene, 11), ["Ready"]);
}

#[test]
fn an_override_does_not_wait_for_a_pass_over_the_fleet_where_another_gate_would_need_room() {
    let mut scene = fleet(json!({}));
    scene.daemon_set("second", &[""]);
    scene.put(Object::Pod(model::pod("second", "n1", Some(seconds(0)))), seconds(0));
    scene.policy("other", &["second"], for_pool(json!({"retaint": {"max": 0}})), 0);
    scene.label(IN_POOL, 0);
    scene.taints("n1", 0);
    scene.put(Object::Pod(model::pod("second", "n1", None)), seconds(1));
    assert_eq!(scene.taints("n1", 1), [T]);

    let spec = serde_json::from_value(json!({"until": seconds(100), "reason": "a test"})).unwrap();
    let opener = taintgate_core::facts::overrides::Override::read("all", &spec).unwrap();
    scene.engine.handle(Input::Override(Event::Put(Key::new("", "all"), opener)), seconds(2));
    assert!(!scene.engine.catch_up(seconds(2)));
    assert_eq!(scene.engine.next_write(seconds(2)).unwrap().node, "n1");
}

#[test]
fn changed_counts_take_turns_and_an_edited_policy_waits_for_none() {
    let names: Vec<String> = (10..30).map(|number| format!("p{number}")).collect();
    let mut scene = Scene::new(json!({}), &[]);
    scene.delete_policy("gate", 0);
    names.iter().for_each(|name| scene.policy(name, &["agent"], json!({}), 0));
    let batch = |scene: &mut Scene| {
        scene.cluster.run(&mut scene.engine, seconds(0));
        let writes = scene.engine.policy_writes(seconds(0)).statuses;
        for write in &writes {
            let mut stored = scene.engine.index().policy(&write.policy).unwrap().clone();
            stored.status = write.status.clone();
            scene.engine.handle(Input::StatusWritten(stored.into()), seconds(0));
        }
        shown(writes.iter().map(|write| &write.policy))
    };
    assert_eq!(batch(&mut scene), names);

    scene.join(&[]);
    assert_eq!(batch(&mut scene), names[..8]);
    scene.put(Object::Node(model::node("n2", seconds(0)).into()), seconds(0));
    let mut edited = scene.engine.index().policy(&"p10".into()).unwrap().clone();
    edited.generation += 1;
    scene.put(Object::Policy(edited.into()), seconds(0));
    assert_eq!(batch(&mut scene), [&names[8..16], &names[..1]].concat());
    assert_eq!(batch(&mut scene), [&names[16..], &names[1..5]].concat());
}
