//! Foreign taints, namespaces' selectors and rivals, where the order of events or the passing of minutes matters.

use serde_json::json;
use taintgate_core::{
    decide::admit,
    facts::{Key, Namespace, Node, Pod, PodState},
    index::{Event, Feed, Object},
};

use crate::{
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
            None => {
                let (feed, event) = self.cluster.delete(model::pods(), Key::new("ns", "agent-n1"));
                self.engine.apply(&feed, event, seconds(second));
            }
        }
    }

    fn narrow_namespace(&mut self) {
        let namespace =
            Namespace { name: "ns".into(), node_selector: "tier=edge".parse().unwrap(), ..Default::default() };
        self.engine.apply(&Feed::Namespaces, Event::Put(Key::new("", "ns"), Object::Namespace(namespace)), seconds(0));
    }
}

#[test]
fn a_taint_that_comes_with_the_labels_or_with_a_role_is_not_late() {
    for (first, then) in [(&["karpenter.sh/unregistered"][..], LASTING), (&[], "node-role.kubernetes.io/control-plane")]
    {
        let mut scene = scene();
        scene.join(first);
        assert!(scene.taints("n1", 0).contains(&T.to_owned()));
        scene.edit("n1", seconds(1), |node| node.taints = vec![taint(T), taint(then)]);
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
    let mut node = Node { taints: vec![taint(T), taint(LASTING)], ..model::node("n1", seconds(0)) };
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
    for (pod, end) in
        refusals.map(|(why, end)| (Some(PodState::unbound(Some(why))), end)).into_iter().chain([(None, 120)])
    {
        let mut scene = scene();
        scene.narrow_namespace();
        scene.join(&[]);
        assert_eq!(admit(scene.engine.rules(), model::node("n2", seconds(0)), seconds(0)).len(), 1);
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
    for (state, second) in [(Some(PodState::default()), 1), (Some(PodState::terminating()), 500), (None, 530)] {
        scene.agent(state, second);
        assert_eq!(scene.taints("n1", second), [T]);
    }
    assert_eq!(scene.taints("n1", 649), [T]);
    assert!(scene.taints("n1", 650).is_empty());
}

#[test]
fn a_new_leader_holds_a_node_that_is_back_from_a_reboot_with_its_pod_still_marked() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.agent(Some(PodState::marked()), 0);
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
        assert_eq!(scene.engine.take_contested().len(), 1);
    }
}

#[test]
fn a_contest_over_removing_a_taint_does_not_delay_a_hold() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    for second in 0.. {
        scene.edit("n1", seconds(second), |node| node.taints = vec![taint(T)]);
        if scene.taints("n1", second).is_empty() && second > 30 {
            scene.pod("n1", false, second);
            return assert_eq!(scene.taints("n1", second), [T]);
        }
    }
}
