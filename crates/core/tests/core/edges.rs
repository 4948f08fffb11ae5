//! Foreign taints, namespaces' selectors and rivals, where the order of events or the passing of minutes matters.

use serde_json::json;
use taintgate_base::Key;
use taintgate_core::{
    decide::admit,
    engine::{Input, News},
    facts::{
        Condition, DaemonSet, Namespace, Node,
        index::{Event, Feed, Object},
        pod::{Pod, PodState, Trouble},
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{Scene, T, taint},
};

const LASTING: &str = "example.com/gpu";

/// The agent tolerates the gate's taint alone.
fn scene() -> Scene {
    let mut scene = Scene::new(json!({}), &[]);
    scene.put(Object::DaemonSet(model::daemon_set("agent", &[T]).into()), seconds(0));
    scene
}

impl Scene {
    fn agent(&mut self, state: Option<PodState>, second: i64) {
        match state {
            Some(state) => self.put(Object::Pod(Pod { state, ..model::pod("agent", "n1", None) }), seconds(second)),
            None => self.delete_pod(second),
        }
    }

    fn narrow_namespace(&mut self) {
        let namespace =
            Namespace { name: "ns".into(), node_selector: "tier=edge".parse().unwrap(), ..Default::default() };
        self.engine.handle(
            Input::Watched(Feed::Namespaces, Event::Put(Key::new("", "ns"), Object::Namespace(namespace))),
            seconds(0),
        );
    }
}

#[test]
fn a_taint_that_comes_with_the_labels_or_with_a_role_is_not_late() {
    for (first, then) in [(&["karpenter.sh/unregistered"][..], LASTING), (&[], "node-role.kubernetes.io/control-plane")]
    {
        let mut scene = scene();
        scene.join(first);
        assert!(scene.taints("n1", 0).contains(&T.to_owned()));
        scene.edit("n1", seconds(1), |node| node.taints = vec![taint(T), taint(then)].into());
        assert_eq!(scene.taints("n1", 1), [then]);
    }
}

#[test]
fn a_hold_outlasts_a_taint_that_arrives_before_the_hold_is_written() {
    let mut scene = scene();
    scene.join(&[T]);
    scene.edit("n1", seconds(0), |node| node.taints.push(taint(LASTING)));
    assert_eq!(scene.taints("n1", 0), [T, LASTING]);
}

#[test]
fn under_a_record_of_the_first_release_no_taint_is_late() {
    let mut scene = scene();
    let mut node = Node { taints: vec![taint(T), taint(LASTING)].into(), ..model::node("n1", seconds(0)) };
    let gates =
        json!([{"policy": "gate", "phase": "Held", "since": seconds(0), "taints": [format!("{T}:NoSchedule")]}]);
    node.annotate(
        "taintgate.dev/state",
        Some(&json!({"v": 1, "uid": node.uid, "boot": "first", "gates": gates}).to_string()),
    );
    scene.put(Object::Node(node.into()), seconds(1));
    assert_eq!(scene.taints("n1", 1), [LASTING]);
}

#[test]
fn outside_its_namespaces_selector_a_pod_is_expected_for_two_minutes_unless_the_scheduler_refuses_it() {
    let refusals =
        [("Unschedulable: 1 Insufficient cpu", 120), ("Unschedulable: didn't match Pod's node affinity/selector", 5)];
    for (pod, end) in refusals
        .map(|(why, end)| (Some(PodState::NotReady(Trouble::Unscheduled(Some(why.into())))), end))
        .into_iter()
        .chain([(None, 120)])
    {
        let mut scene = scene();
        scene.narrow_namespace();
        scene.join(&[]);
        assert_eq!(admit(scene.engine.rules(), Default::default(), model::node("n2", seconds(0)), seconds(0)).len(), 1);
        assert_eq!(scene.taints("n1", 4), [T]);
        scene.agent(pod, 5);
        assert_eq!(scene.taints("n1", 119.min(end)).is_empty(), end == 5);
        assert!(scene.taints("n1", end).is_empty());
    }
}

#[test]
fn replacing_a_pod_outside_its_namespaces_selector_opens_no_gate() {
    let mut scene = scene();
    scene.narrow_namespace();
    scene.join(&[]);
    for (state, second) in
        [(Some(PodState::default()), 1), (Some(PodState::NotReady(Trouble::Terminating)), 500), (None, 530)]
    {
        scene.agent(state, second);
        assert_eq!(scene.taints("n1", second), [T]);
    }
    assert_eq!(scene.taints("n1", 649), [T]);
    assert!(scene.taints("n1", 650).is_empty());
}

#[test]
fn a_new_leader_holds_a_node_that_is_back_from_a_reboot_with_its_pod_still_marked() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.agent(Some(PodState::MarkedNotReady), 0);
    assert!(scene.taints("n1", 0).is_empty());
    scene.cluster.put(Object::Node(Node { boot_id: "second".into(), ..scene.cluster.node("n1").unwrap() }.into()));
    scene.engine = scene.cluster.fresh_engine(seconds(60));
    assert_eq!(scene.taints("n1", 60), [T]);
}

#[test]
fn a_contested_taint_is_retried_at_a_capped_pace_and_a_missing_one_sooner() {
    for (ready, pace) in [(true, 7..=15), (false, 1..=2)] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.pod("n1", ready, 0);
        let rounds = (0..200).filter(|second| {
            scene.edit("n1", seconds(*second), |node| node.taints = ready.then(|| taint(T)).into_iter().collect());
            scene.taints("n1", *second).is_empty() == ready
        });
        let rounds: Vec<i64> = rounds.collect();
        assert_eq!(rounds[..3], [0, 1, 2]);
        assert!(
            rounds[8..].windows(2).all(|pair| pace.contains(&(pair[1] - pair[0]))) && rounds.len() < 190,
            "{rounds:?}"
        );
        assert_eq!(scene.engine.news().iter().filter(|news| matches!(news, News::Contested { .. })).count(), 1);
    }
}

#[test]
fn a_contest_over_removing_a_taint_does_not_delay_a_hold() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    let removed = (0..60).find(|second| {
        scene.edit("n1", seconds(*second), |node| node.taints = vec![taint(T)].into());
        scene.taints("n1", *second).is_empty() && *second > 30
    });
    let second = removed.expect("a late round");
    scene.pod("n1", false, second);
    assert_eq!(scene.taints("n1", second), [T]);
}

#[test]
fn a_rival_that_wipes_the_record_too_is_a_contest() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    let rounds = (0..60).filter(|second| {
        scene.edit("n1", seconds(*second), |node| {
            (node.taints, node.record) = (vec![taint(T)].into(), Default::default())
        });
        scene.taints("n1", *second).is_empty()
    });
    assert!((4..20).contains(&rounds.count()));
    assert_eq!(scene.engine.news().iter().filter(|news| matches!(news, News::Contested { .. })).count(), 1);
}

#[test]
fn outside_its_namespaces_selector_the_two_minutes_begin_when_the_pod_can_come() {
    for passing in ["node.kubernetes.io/not-ready", "taintgate.dev/first"] {
        let mut scene = scene();
        scene.narrow_namespace();
        scene.policy("first", &[], json!({"resources": ["disk"]}), 0);
        let disk = |node: &mut Node| node.resources = vec![("disk".into(), 1)];
        scene.join(&[passing, T]);
        if !passing.starts_with("taintgate") {
            scene.edit("n1", seconds(0), disk);
        }
        assert_eq!(scene.taints("n1", 500), [passing, T]);
        scene.edit("n1", seconds(500), disk);
        scene.edit("n1", seconds(500), |node| node.taints = vec![taint(T)].into());
        assert_eq!(scene.taints("n1", 619), [T]);
        assert!(scene.taints("n1", 620).is_empty());

        scene.edit("n1", seconds(700), |node| node.taints = vec![taint("node.kubernetes.io/not-ready")].into());
        assert_eq!(scene.taints("n1", 700).len(), 1, "an open gate does not close on a guess");
    }
}

#[test]
fn a_guess_about_a_namespace_does_not_wait_for_a_gate_that_waits_for_it() {
    let other = "taintgate.dev/other";
    for (namespace, tolerated) in [("ns", &[T, other][..]), ("elsewhere", &[other])] {
        let mut scene = scene();
        scene.narrow_namespace();
        let second = DaemonSet { key: Key::new(namespace, "second"), ..model::daemon_set("second", tolerated) };
        scene.put(Object::DaemonSet(second.into()), seconds(0));
        let spec = json!({"daemonSets": [{"namespace": namespace, "name": "second"}]});
        scene.put(Object::Policy(model::policy("other", spec).into()), seconds(0));
        scene.join(&[]);
        assert_eq!(scene.taints("n1", 119), [T, other]);
        assert!(!scene.taints("n1", 120).contains(&T.to_owned()));
    }
}

#[test]
fn a_guess_about_a_namespace_holds_a_new_node_with_no_execute_and_evicts_from_no_other() {
    let spec = json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "0s", "max": 1}});
    let mut scene = Scene::new(spec, &[]);
    scene.narrow_namespace();
    assert_eq!(admit(scene.engine.rules(), Default::default(), model::node("n2", seconds(0)), seconds(0)).len(), 1);
    scene.join(&[]);
    scene.agent(Some(PodState::default()), 1);
    assert_eq!(scene.taints("n1", 1), [T]);
    scene.agent(None, 300);
    assert_eq!(scene.taints("n1", 300), [T], "a closed gate stays so while the pod is replaced");

    scene.pod("n1", true, 310);
    assert!(scene.taints("n1", 310).is_empty());
    scene.agent(None, 320);
    assert!(scene.taints("n1", 320).is_empty());
}

#[test]
fn a_hold_names_another_agents_startup_taint_that_keeps_the_pod_out() {
    let mut scene = scene();
    scene.join(&["agent.example.com/not-ready"]);
    let wait = scene.verdict("gate", 0).waits_for();
    assert_eq!(
        wait.to_string(),
        "DaemonSet ns/agent has no pod on the node until agent.example.com/not-ready:NoSchedule goes"
    );
}

#[test]
fn nothing_fails_on_an_unreachable_node_but_a_test_of_ready() {
    for (kind, expected) in [("Healthy", vec![]), ("Ready", vec![T])] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.policy("gate", &[], json!({"conditions": [{"type": kind, "status": "True"}]}), 0);
        scene.edit("n1", seconds(0), |node| {
            node.conditions.push(Condition { kind: "Healthy".into(), ..node.conditions[0].clone() })
        });
        assert!(scene.taints("n1", 0).is_empty());
        scene.edit("n1", seconds(1), |node| {
            node.conditions.iter_mut().for_each(|condition| condition.status = "Unknown".parse().unwrap())
        });
        assert_eq!(scene.taints("n1", 1), expected);
    }
}
