//! `daemonSetSelectors`, `conditions[].maxAge`, and which DaemonSets get tolerations injected.

use serde_json::{Value, json};
use taintgate_base::Key;
use taintgate_core::{
    decide::admit,
    engine::Input,
    facts::{
        Condition, DaemonSet,
        index::{Feed, Object},
    },
    rules::{policy::Policy, preview},
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{Scene, T, shown},
};

fn selecting(everywhere: bool) -> Value {
    json!({"daemonSetSelectors": [{"namespace": "ns", "selector": {"matchLabels": {"driver": "yes"}}, "everywhere": everywhere}]})
}

/// One that the selector chooses, for the nodes with this kernel.
fn driver(kernel: &str, tolerated: &[&str]) -> DaemonSet {
    let mut driver =
        DaemonSet { labels: [("driver", "yes")].into_iter().collect(), ..model::daemon_set(kernel, tolerated) };
    driver.placement.selector = format!("kernel={kernel}").parse().unwrap();
    driver
}

fn scene(spec: Value, drivers: &[DaemonSet]) -> Scene {
    let mut scene = Scene::new(json!({}), &[]);
    drivers.iter().for_each(|driver| scene.put(Object::DaemonSet(driver.clone().into()), seconds(0)));
    scene.policy("gate", &[], spec, 0);
    scene.join(&[]);
    scene
}

#[test]
fn a_selected_daemon_set_is_awaited_where_it_runs_for_as_long_as_it_has_the_label() {
    let elsewhere = DaemonSet { key: Key::new("tenant", "a"), ..driver("a", &[""]) };
    let mut spec = selecting(false);
    spec["resources"] = json!(["example.com/gpu"]);
    let mut scene = scene(spec, &[elsewhere]);
    scene.label(&[("kernel", "a")], 0);
    let gate = |scene: &mut Scene| scene.engine.status("gate", seconds(0));
    assert!(scene.taints("n1", 0).is_empty() && gate(&mut scene).summary == "Ready");

    [driver("b", &[""]), driver("a", &[""])]
        .into_iter()
        .for_each(|driver| scene.put(Object::DaemonSet(driver.into()), seconds(1)));
    assert_eq!(
        shown(scene.verdict("gate", 1).unmet().map(|(requirement, _)| &requirement.label)),
        ["DaemonSet ns/a", "resource example.com/gpu"]
    );
    assert_eq!(
        shown(gate(&mut scene).daemon_sets.iter().map(|entry| format!("{} {}", entry.name, entry.matched))),
        ["a 1", "b 0"]
    );
    scene.daemon_set("a", &[""]);
    assert!(scene.taints("n1", 2).is_empty());
}

#[test]
fn with_everywhere_a_node_waits_until_one_of_them_applies_and_then_for_that_one() {
    let mut scene = scene(selecting(true), &[]);
    assert_eq!(scene.verdict("gate", 0).waits_for().name(), "DaemonSetNotFound");
    assert_eq!(
        shown(
            admit(scene.engine.rules(), Default::default(), model::node("n2", seconds(0)), seconds(0))
                .iter()
                .map(|taint| &taint.key)
        ),
        [T]
    );
    [driver("a", &[T]), driver("b", &[T])]
        .into_iter()
        .for_each(|driver| scene.put(Object::DaemonSet(driver.into()), seconds(1)));
    let wait = scene.verdict("gate", 1).waits_for();
    assert!(wait.name() == "NotTargeted" && wait.to_string().ends_with("it needs the node label kernel=a"), "{wait:?}");

    scene.label(&[("kernel", "b")], 2);
    assert_eq!(shown(scene.verdict("gate", 2).unmet().map(|(requirement, _)| &requirement.label)), ["DaemonSet ns/b"]);
    scene.put(Object::Pod(model::pod("b", "n1", Some(seconds(3)))), seconds(3));
    assert!(scene.taints("n1", 3).is_empty());

    let (feed, event) = scene.cluster.delete(Feed::DaemonSets, Key::new("ns", "b"));
    scene.engine.handle(Input::Watched(feed.clone(), event), seconds(4));
    assert_eq!(scene.taints("n1", 4), [T]);
}

#[test]
fn a_selected_daemon_set_that_the_gate_keeps_out_is_no_wedge_and_opens_no_other_requirement() {
    let mut scene = scene(selecting(true), &[driver("a", &[])]);
    scene.label(&[("kernel", "a")], 0);
    assert!(scene.taints("n1", 0).is_empty());

    scene.daemon_set("agent", &[]);
    scene.label(&[], 1);
    scene.policy("gate", &["agent"], selecting(true), 1);
    assert_eq!(scene.taints("n1", 1), [T]);
}

#[test]
fn a_condition_fails_once_its_reporter_has_been_silent_for_max_age() {
    let spec = json!({"conditions": [{"type": "Healthy", "status": "True", "maxAge": "1m"}]});
    let mut scene = scene(spec, &[]);
    let report = |scene: &mut Scene, since, reported, now| {
        let healthy = Condition {
            kind: "Healthy".into(),
            status: "True".parse().unwrap(),
            since,
            reported,
            ..Condition::default()
        };
        scene.edit("n1", seconds(now), |node| node.conditions = vec![node.conditions[0].clone(), healthy.clone()]);
    };
    report(&mut scene, seconds(0), seconds(10), 10);
    assert!(scene.taints("n1", 69).is_empty());
    assert_eq!(scene.engine.next_deadline(seconds(0)), Some(seconds(70)));
    assert_eq!(scene.taints("n1", 70), [T]);
    assert!(scene.verdict("gate", 70).waits_for().to_string().ends_with("over 1m ago"));
    report(&mut scene, seconds(0), seconds(80), 80);
    assert!(scene.taints("n1", 80).is_empty());

    report(&mut scene, seconds(90), seconds(0), 90);
    assert_eq!(scene.taints("n1", 90), [T]);
    report(&mut scene, seconds(100), Default::default(), 100);
    assert!(scene.taints("n1", 159).is_empty());
    assert_eq!(scene.taints("n1", 160), [T]);
    report(&mut scene, Default::default(), Default::default(), 170);
    assert_eq!(scene.taints("n1", 170), [T]);
}

#[test]
fn a_bad_selector_or_age_is_named() {
    let spec = json!({
        "daemonSetSelectors": [{"namespace": "", "selector": {"matchLabels": {"a b": ""}}}],
        "conditions": [{"type": "A", "status": "True", "maxAge": "0s"}, {"type": "B", "status": "True", "maxAge": "5"}],
    });
    let errors = Policy::read("gate", &serde_json::from_value(spec).unwrap()).1;
    let fields = [
        "daemonSetSelectors[0].namespace",
        "daemonSetSelectors[0].selector",
        "conditions[0].maxAge",
        "conditions[1].maxAge",
    ];
    assert_eq!(
        shown(errors.iter().map(|error| error.cause.split_once(':').unwrap().0)),
        fields.map(|field| format!("spec.{field}"))
    );
}

#[test]
fn tolerations_are_injected_into_whatever_the_policy_would_await_even_before_it_exists() {
    let mut spec = selecting(false);
    spec["retaint"] = json!({"key": "again"});
    spec["pods"] = json!([{"namespace": "ns", "selector": {"matchLabels": {"app": "logs"}}}]);
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("gate", &["named"], spec, 0);
    scene.policy("plain", &["named", "other"], json!({"injectTolerations": false}), 0);
    let joining = |namespace| DaemonSet {
        key: Key::new(namespace, "joining"),
        annotations: [("taintgate.dev/policy".into(), "gate".into())].into(),
        ..DaemonSet::default()
    };
    let logs = |namespace| DaemonSet {
        key: Key::new(namespace, "logs"),
        pod_labels: [("app", "logs")].into_iter().collect(),
        ..DaemonSet::default()
    };
    let cases: [(DaemonSet, &[&str]); 8] = [
        (model::daemon_set("named", &[]), &[T, "again"]),
        (driver("a", &[T]), &["again"]),
        (logs("ns"), &[T, "again"]),
        (joining("kube-system"), &[T, "again"]),
        (model::daemon_set("named", &[""]), &[]),
        (model::daemon_set("other", &[]), &[]),
        (logs("tenant"), &[]),
        (joining("tenant"), &[]),
    ];
    for (daemon_set, expected) in cases {
        let missing =
            preview::daemon_set(scene.engine.rules(), scene.engine.index(), &daemon_set, seconds(0)).to_tolerate;
        assert_eq!(shown(missing.iter().map(|(taint, _)| &taint.key)), expected, "{}", daemon_set.key);
    }
}
