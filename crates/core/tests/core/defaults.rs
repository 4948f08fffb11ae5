//! New nodes fail closed and running nodes fail open, under a policy that sets nothing but its DaemonSet.

use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_base::Key;
use taintgate_core::{
    engine::{Answer, Change, Input},
    facts::{
        DaemonSet, Namespace, Node,
        index::{Event, Feed, Object},
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{BYPASSED, IN_POOL, Scene, T, for_pool, taint},
};

const TEN: [&str; 10] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8", "n9"];

fn smallest() -> Value {
    json!({"retaint": null})
}

impl Scene {
    /// How many nodes have a taint.
    fn closed(&mut self, second: i64) -> usize {
        self.cluster.run(&mut self.engine, seconds(second));
        self.cluster.nodes().filter(|node| !node.taints.is_empty()).count()
    }

    fn break_agent(&mut self, second: i64) {
        TEN.iter().for_each(|node| self.pod(node, false, second));
    }

    fn delete_daemon_set(&mut self, second: i64) {
        let (feed, event) = self.cluster.delete(Feed::DaemonSets, Key::new("ns", "agent"));
        self.engine.handle(Input::Watched(feed, event), seconds(second));
        self.cluster.sync(&mut self.engine, seconds(second));
    }
}

#[test]
fn a_failure_taints_nothing_for_two_minutes_and_then_a_fifth_of_the_nodes_and_one_at_least() {
    let mut scene = Scene::new(smallest(), &TEN);
    scene.break_agent(0);
    assert_eq!([119, 120, 9000].map(|second| scene.closed(second)), [0, 2, 2]);

    let mut scene = Scene::new(smallest(), &["n1"]);
    scene.pod("n1", false, 0);
    assert_eq!([119, 120].map(|second| scene.closed(second)), [0, 1]);
}

#[test]
fn a_new_policy_meets_running_nodes_within_the_limits_and_under_startup_never() {
    for (mode, expected) in [("Continuous", [0, 0, 2]), ("Startup", [0, 0, 0])] {
        let mut scene = Scene::new(smallest(), &TEN);
        scene.daemon_set("broken", &[""]);
        scene.policy("new", &["broken"], json!({"mode": mode, "retaint": null}), 0);
        assert_eq!([0, 119, 120].map(|second| scene.closed(second)), expected);
    }
}

#[test]
fn a_new_policy_holds_at_once_a_node_under_five_minutes_old_and_one_that_has_its_taint() {
    for (age, taints, expected) in [(299, vec![], true), (300, vec![], false), (9000, vec![taint(T)], true)] {
        let mut scene = Scene::new(smallest(), &[]);
        scene.delete_policy("gate", 0);
        scene.put(Object::Node(Node { taints: taints.into(), ..model::node("n1", seconds(-age)) }.into()), seconds(0));
        scene.policy("gate", &["agent"], smallest(), 0);
        assert_eq!(scene.verdict("gate", 0).holds_node(), expected, "{age}");
    }
}

#[test]
fn an_edit_that_selects_running_nodes_waits_and_a_nodes_own_label_does_not() {
    for mode in ["Continuous", "Startup"] {
        let mut scene = Scene::new(for_pool(json!({"mode": mode, "retaint": null})), &TEN);
        scene.break_agent(0);
        scene.label(IN_POOL, 1);
        assert_eq!(scene.taints("n1", 1), [T]);
        scene.policy("gate", &["agent"], json!({"mode": mode, "retaint": null}), 2);
        assert_eq!(scene.closed(121), 1);
    }
}

#[test]
fn a_released_node_is_held_at_once_for_a_requirement_that_its_label_brings_and_not_for_an_old_one() {
    let mut scene = Scene::new(smallest(), &["n1"]);
    let mut pooled = model::daemon_set("pooled", &[""]);
    pooled.placement.selector = "pool=a".parse().unwrap();
    scene.put(Object::DaemonSet(pooled.into()), seconds(0));
    scene.policy("gate", &["agent", "pooled"], smallest(), 0);
    scene.pod("n1", false, 0);
    scene.label(&[("rack", "7")], 1);
    assert_eq!(scene.closed(1), 0);
    scene.label(IN_POOL, 2);
    assert_eq!(scene.closed(2), 1);
}

#[test]
fn a_running_node_is_held_at_once_when_it_loses_the_taint_that_kept_its_agent_out() {
    let mut scene = Scene::new(smallest(), &[]);
    scene.daemon_set("agent", &[T]);
    scene.join(&["setup.example.com/mirror"]);
    assert_eq!(scene.taints("n1", 0), ["setup.example.com/mirror"]);
    scene.edit("n1", seconds(900), |node| node.taints.clear());
    assert_eq!(scene.taints("n1", 900), [T]);
}

#[test]
fn when_a_bypass_ends_a_node_that_joined_under_it_is_held_at_once_and_one_that_was_running_is_not() {
    for (created, expected) in [(0, 1), (-900, 0)] {
        let mut scene = Scene::new(smallest(), &[]);
        let node = Node { labels: BYPASSED.iter().copied().collect(), ..model::node("n1", seconds(created)) };
        scene.put(Object::Node(node.into()), seconds(0));
        assert_eq!(scene.closed(0), 0);
        scene.restart(900);
        scene.label(&[], 900);
        assert_eq!(scene.closed(900), expected);
    }
}

#[test]
fn a_missing_daemon_set_holds_a_new_node_and_no_released_one_and_the_other_requirements_stay_in_force() {
    let mut scene = Scene::new(smallest(), &["n0"]);
    scene.policy("gate", &["agent", "agnet"], smallest(), 0);
    scene.join(&[]);
    scene.pod("n1", true, 0);
    assert_eq!(scene.verdict("gate", 0).waits_for().to_string(), "DaemonSet ns/agnet does not exist");
    assert_eq!([scene.taints("n1", 900), scene.taints("n0", 900)], [vec![T], vec![]]);
    assert_eq!(scene.engine.status("gate", seconds(900)).summary, "DaemonSetNotFound");
    scene.pod("n0", false, 900);
    assert_eq!(scene.taints("n0", 1020), [T]);
}

#[test]
fn a_node_loses_the_taint_that_it_got_while_its_daemon_set_was_going() {
    let mut scene = Scene::new(smallest(), &TEN);
    scene.break_agent(0);
    assert_eq!(scene.closed(120), 2);
    scene.delete_daemon_set(121);
    assert_eq!([121, 900].map(|second| scene.closed(second)), [0, 0]);
    scene.put(Object::DaemonSet(model::daemon_set("agent", &[""]).into()), seconds(900));
    assert_eq!([900, 1019, 1020].map(|second| scene.closed(second)), [0, 0, 2]);
}

#[test]
fn what_goes_with_a_missing_daemon_set_is_not_asked_of_running_nodes_that_the_gate_never_met() {
    let mut scene = Scene::new(smallest(), &TEN);
    scene.policy("disks", &["absent"], json!({"csiDrivers": ["disk.example.com"], "retaint": null}), 0);
    assert_eq!([0, 900].map(|second| scene.closed(second)), [0, 0]);
}

#[test]
fn an_annotated_daemon_set_that_is_made_again_taints_no_released_node_of_any_age() {
    for created in [0, -900] {
        let mut scene = Scene::new(smallest(), &[]);
        scene.delete_policy("gate", 0);
        let namespace = Namespace { name: "ns".into(), allows_annotations: true, ..Namespace::default() };
        let annotations = [(keys::TAINT, T), (keys::MODE, "Startup")].map(|(key, value)| (key.into(), value.into()));
        let agent = DaemonSet { annotations: annotations.into(), ..model::daemon_set("agent", &[""]) };
        scene.put(Object::Namespace(namespace), seconds(0));
        scene.put(Object::DaemonSet(agent.clone().into()), seconds(0));
        scene.put(Object::Node(model::node("n1", seconds(created)).into()), seconds(0));
        scene.pod("n1", true, 0);
        assert!(scene.verdict("ns.agent", 0).ready());

        scene.delete_daemon_set(1);
        scene.delete_pod(1);
        scene.closed(1);
        scene.put(Object::DaemonSet(agent.into()), seconds(2));
        assert_eq!([2, 900].map(|second| scene.closed(second)), [0, 0]);
    }
}

#[test]
fn a_startup_taint_whose_own_daemon_set_the_gate_keeps_out_goes_first() {
    let theirs = "watcher.example.com/not-ready";
    for (tolerated, first) in [(vec![theirs], vec![theirs]), (vec![theirs, T], vec![theirs, T])] {
        let mut scene = Scene::new(smallest(), &[]);
        scene.daemon_set("agent", &[T]);
        scene.daemon_set("watcher", &tolerated);
        scene.join(&[theirs, T]);
        assert_eq!(scene.taints("n1", 0), first);
        scene.edit("n1", seconds(900), |node| node.taints.retain(|taint| taint.key != theirs));
        assert_eq!(scene.taints("n1", 900), [T]);
    }
}

#[test]
fn a_node_that_was_tainted_again_stays_so_when_it_is_parked_and_loses_its_pod() {
    for parked_at in [0, 130] {
        let mut scene = Scene::new(smallest(), &["n1"]);
        scene.daemon_set("agent", &[T]);
        scene.pod("n1", false, 0);
        scene.closed(parked_at);
        scene.edit("n1", seconds(parked_at), |node| node.taints.push(taint("parked")));
        scene.closed(130);
        scene.delete_pod(131);
        scene.restart(131);
        assert!(scene.verdict("gate", 131).holds_node());
    }
}

#[test]
fn a_taint_comes_and_goes_although_there_is_no_room_for_the_record() {
    let mut scene = Scene::new(smallest(), &[]);
    let run = |scene: &mut Scene, second| {
        while !scene.engine.catch_up(seconds(second)) {}
        while let Some(write) = scene.engine.next_write(seconds(second)) {
            let Change::Node(patch) = &write.change else { panic!("{write:?}") };
            let answer = match patch.annotations.is_empty() {
                true => {
                    scene.cluster.put(Object::Node(write.change.applied_to(&scene.n1()).into()));
                    Answer::Written(scene.n1().into())
                }
                false => Answer::NoRoom("too long".to_owned()),
            };
            scene.engine.handle(Input::NodeWritten(write, answer), seconds(second));
        }
        scene.n1().taints.len()
    };
    scene.join(&[]);
    assert_eq!(run(&mut scene, 0), 1);
    scene.label(BYPASSED, 1);
    assert_eq!(run(&mut scene, 1), 0);
    scene.label(&[], 2);
    assert_eq!(run(&mut scene, 2), 1);
    scene.delete_policy("gate", 9);
    scene.restart(9);
    assert_eq!(run(&mut scene, 9), 0);
}

#[test]
fn the_answer_to_a_write_does_not_keep_a_deleted_node_through_a_list() {
    let mut scene = Scene::new(smallest(), &[]);
    scene.join(&[]);
    let write = scene.engine.next_write(seconds(0)).unwrap();
    let written = write.change.applied_to(&scene.n1());
    scene.engine.handle(Input::Watched(Feed::Nodes, Event::Listing), seconds(1));
    scene.engine.handle(Input::NodeWritten(write, Answer::Written(written.into())), seconds(1));
    scene.engine.handle(Input::Watched(Feed::Nodes, Event::Listed), seconds(1));
    assert_eq!(scene.engine.index().nodes().count(), 0);
}

#[test]
fn a_standby_that_becomes_the_leader_writes_only_once_it_has_listed_the_nodes_and_the_pods() {
    let mut scene = Scene::new(smallest(), &[]);
    scene.engine.handle(Input::Leading(false), seconds(0));
    scene.join(&[]);
    scene.engine.handle(Input::Leading(true), seconds(1));
    let mut feeds: Vec<Feed> = scene.engine.index().feeds().cloned().collect();
    feeds.sort_by_key(|feed| !feed.shapes_rules());
    for feed in feeds {
        while !scene.engine.catch_up(seconds(1)) {}
        assert_eq!(scene.engine.next_write(seconds(1)), None, "before {feed}");
        scene
            .cluster
            .list(&feed)
            .into_iter()
            .for_each(|event| scene.engine.handle(Input::Watched(feed.clone(), event), seconds(1)));
    }
    assert_eq!(scene.closed(1), 1);
}
