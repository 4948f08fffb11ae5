//! Telling reports of this boot from older ones, where clocks jump, watches lag and minutes pass.

use serde_json::json;
use taintgate_base::Key;
use taintgate_core::{
    engine::Input,
    facts::{
        Condition, Node,
        index::{Event, Feed, Object},
        record::Phase,
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{BYPASSED, Scene, T, taint},
};

/// The kubelet's write of a boot ID, at this second of the node's clock.
pub fn boot(id: &'static str, heartbeat: i64) -> impl Fn(&mut Node) {
    move |node| (node.boot_id, node.conditions[0].reported) = (id.into(), seconds(heartbeat))
}

impl Scene {
    /// Reports the agent Ready, dated by the node's clock.
    pub fn ready(&mut self, dated: i64, second: i64) {
        self.put(Object::Pod(model::pod("agent", "n1", Some(seconds(dated)))), seconds(second));
    }

    /// Reboots n1 while no operator runs, and starts one. The kubelet's last heartbeat is at this second.
    pub fn miss_a_reboot(&mut self, ready: i64, heartbeat: i64) {
        let mut node = self.cluster.node("n1").unwrap();
        boot("second", heartbeat)(&mut node);
        self.cluster.put(Object::Node(node.into()));
        self.cluster.put(Object::Pod(model::pod("agent", "n1", Some(seconds(ready)))));
        self.restart(heartbeat);
    }

    fn announce(&mut self, dated: i64, second: i64) {
        let [boot] = &self.engine.undated_boots()[..] else { panic!("the engine should ask about one boot") };
        self.engine.handle(Input::BootDated(boot.clone(), Some(seconds(dated))), seconds(second));
        assert!(self.engine.undated_boots().is_empty());
    }

    fn phase(&self) -> Phase {
        self.cluster.node("n1").unwrap().record.valid().unwrap().gates[0].phase
    }
}

#[test]
fn a_status_from_a_clock_that_the_reboot_set_back_is_stale_although_its_date_is_later() {
    // The second one's clock stays ahead of its last heartbeat.
    for ahead in [3600, 120] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.edit("n1", seconds(0), boot("first", ahead));
        scene.ready(ahead + 240, 240);
        scene.edit("n1", seconds(270), boot("second", 270));
        assert_eq!(scene.taints("n1", 270), [T]);

        scene.ready(280, 280);
        assert!(scene.taints("n1", 280).is_empty());
    }
}

#[test]
fn a_standby_that_takes_over_does_not_taint_a_recovered_node_while_it_lists_the_pods_again() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.miss_a_reboot(10, 0);
    scene.engine.handle(Input::Leading(true), seconds(0));
    for feed in scene.engine.index().feeds().filter(|feed| **feed != model::pods()).cloned().collect::<Vec<_>>() {
        scene
            .cluster
            .list(&feed)
            .into_iter()
            .for_each(|event| scene.engine.handle(Input::Watched(feed.clone(), event), seconds(20)));
    }
    assert!(scene.taints("n1", 20).is_empty());

    scene.cluster.sync(&mut scene.engine, seconds(21));
    assert!(scene.taints("n1", 21).is_empty());
    assert_eq!(scene.phase(), Phase::Released);
}

#[test]
fn a_watch_of_pods_that_catches_up_with_the_boot_before_opens_nothing() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.edit("n1", seconds(30), boot("second", 30));
    scene.ready(10, 31);
    assert_eq!(scene.taints("n1", 31), [T]);
}

#[test]
fn a_watch_of_nodes_that_brings_the_boot_after_the_agents_recovery_taints_nothing() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.ready(40, 40);
    scene.edit("n1", seconds(50), boot("second", 30));
    assert!(scene.taints("n1", 50).is_empty());
    assert_eq!(scene.phase(), Phase::Released);
}

#[test]
fn the_record_tells_the_next_leader_when_the_boot_began() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.edit("n1", seconds(0), boot("second", 0));
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.miss_a_reboot(10, 20);
    assert!(scene.taints("n1", 20).is_empty());
}

#[test]
fn a_missed_reboot_is_settled_at_once_if_the_heartbeats_show_two_minutes_of_it() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.miss_a_reboot(-30, 0);
    scene.taints("n1", 0);
    scene.miss_a_reboot(-30, 120);
    assert!(scene.taints("n1", 120).is_empty());
    assert_eq!(scene.phase(), Phase::Released);
}

#[test]
fn a_heartbeat_alone_settles_a_missed_reboot_once_it_shows_two_minutes_of_it() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.miss_a_reboot(-30, 0);
    scene.restart(100);
    scene.taints("n1", 100);
    for (heartbeat, phase) in [(119, Phase::Pending), (120, Phase::Released)] {
        scene.edit("n1", seconds(heartbeat), boot("second", heartbeat));
        scene.taints("n1", heartbeat);
        assert_eq!(scene.phase(), phase);
    }
}

#[test]
fn a_missed_reboot_with_no_event_taints_nothing_and_is_settled_after_two_minutes() {
    let mut scene = Scene::new(json!({"mode": "Startup"}), &["n1"]);
    scene.miss_a_reboot(-30, 0);
    assert!(scene.taints("n1", 119).is_empty());
    assert_eq!(scene.phase(), Phase::Pending);
    let decision = scene.engine.decision(&"n1".into(), seconds(119)).unwrap();
    assert_eq!(
        decision.verdicts[0].waits_for().to_string(),
        "ns/agent-n1: its Ready status may predate the node's new boot ID"
    );

    assert!(scene.taints("n1", 120).is_empty());
    assert_eq!(scene.phase(), Phase::Released);
}

#[test]
fn the_event_settles_a_missed_reboot_either_way() {
    for (announced, phase) in [(-40, Phase::Released), (-20, Phase::Held)] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.miss_a_reboot(-30, 0);
        scene.taints("n1", 0);
        scene.announce(announced, 0);
        scene.taints("n1", 0);
        assert_eq!(scene.phase(), phase);
    }
}

#[test]
fn a_stale_status_never_evicts_and_a_failure_does() {
    let spec = json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "10s", "max": 1}});
    let mut scene = Scene::new(spec, &["n1"]);
    scene.edit("n1", seconds(0), boot("second", 0));
    assert!(scene.taints("n1", 60).is_empty());

    scene.pod("n1", false, 61);
    assert!(scene.taints("n1", 70).is_empty(), "retaint.after counts from the failure");
    assert_eq!(scene.taints("n1", 71), [T]);
}

#[test]
fn a_policy_that_comes_long_after_a_reboot_trusts_the_running_agent() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.miss_a_reboot(-30, 0);
    scene.taints("n1", 120);
    scene.restart(1000);
    let spec = json!({"daemonSets": [{"namespace": "ns", "name": "agent"}]});
    scene.put(Object::Policy(model::policy("later", spec).into()), seconds(1000));

    assert!(scene.taints("n1", 1000).is_empty());
    assert_eq!(scene.engine.node_counts(&"later".into()).ready, 1);
}

#[test]
fn a_new_node_is_released_whatever_its_pods_dates_unless_it_had_a_namesake() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.put(Object::Node(model::node("n1", seconds(0)).into()), seconds(0));
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.ready(-300, 1);
    assert!(scene.taints("n1", 1).is_empty());

    for (feed, key) in [(model::pods(), Key::new("ns", "agent-n1")), (Feed::Nodes, Key::new("", "n1"))] {
        let (feed, event): (Feed, Event) = scene.cluster.delete(feed, key);
        scene.engine.handle(Input::Watched(feed.clone(), event), seconds(10));
    }
    scene.put(Object::Node(model::node("n1", seconds(20)).into()), seconds(20));
    scene.ready(5, 21);
    assert_eq!(scene.taints("n1", 21), [T], "the watch of pods may be behind");
}

#[test]
fn a_new_leader_holds_a_node_that_was_created_again_and_releases_one_with_a_slow_clock() {
    for (ready, expected) in [(-400, vec![T]), (-295, vec![])] {
        let mut scene = Scene::new(json!({}), &[]);
        let node = Node { created: seconds(0), ..model::node("n1", seconds(-300)) };
        scene.cluster.put(Object::Node(node.into()));
        scene.cluster.put(Object::Pod(model::pod("agent", "n1", Some(seconds(ready)))));
        scene.restart(10);
        assert_eq!(scene.taints("n1", 10), expected);
    }
}

#[test]
fn a_reboot_in_the_record_that_lies_in_the_future_delays_no_release() {
    let mut scene = Scene::new(json!({"releaseDelay": "5s"}), &["n1"]);
    scene.edit("n1", seconds(3600), boot("second", 0));
    assert_eq!(scene.taints("n1", 3600), [T]);
    scene.restart(0);
    scene.ready(10, 10);
    assert!(scene.taints("n1", 15).is_empty());
}

#[test]
fn a_record_of_the_first_release_that_names_a_reboot_is_not_written_again() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.edit("n1", seconds(0), |node| {
        let gates = json!([{"policy": "gate", "phase": "Released", "since": "2023-01-01T00:00:09Z"}]);
        let record =
            json!({"v": 1, "uid": node.uid, "boot": "first", "rebooted": "2023-01-01T00:00:00Z", "gates": gates});
        node.annotate("taintgate.dev/state", Some(&record.to_string()));
        node.conditions[0].reported = seconds(0);
    });
    scene.restart(1);
    assert!(scene.engine.next_write(seconds(1)).is_none() && scene.engine.undated_boots().is_empty());
}

#[test]
fn the_record_tells_the_next_leader_that_the_clock_was_set_back() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.edit("n1", seconds(0), boot("first", 300));
    scene.ready(310, 10);
    scene.edit("n1", seconds(40), boot("second", 40));
    assert_eq!(scene.taints("n1", 40), [T]);
    scene.restart(50);
    assert_eq!(scene.taints("n1", 50), [T]);

    scene.ready(60, 60);
    assert!(scene.taints("n1", 60).is_empty());
    assert!(!scene.n1().record.valid().unwrap().encode().contains("setBack"));
}

#[test]
fn after_a_missed_reboot_a_status_from_far_past_the_last_heartbeat_is_stale() {
    for (ready, expected) in [(599, vec![]), (600, vec![T])] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.miss_a_reboot(ready, 0);
        assert_eq!(scene.taints("n1", 0), expected);
        scene.ready(ready + 1, 1);
        assert!(scene.taints("n1", 1).is_empty());
    }
}

pub fn healthy(dated: i64) -> Condition {
    Condition { kind: "Healthy".into(), status: "True".parse().unwrap(), since: seconds(dated), ..Condition::default() }
}

/// The gate waits for the condition Healthy too, which has this date on n1.
fn with_condition(spec: serde_json::Value, dated: i64) -> Scene {
    let mut scene = Scene::new(json!({}), &["n1", "n2"]);
    let mut spec = spec;
    spec["conditions"] = json!([{"type": "Healthy", "status": "True"}]);
    for name in ["n1", "n2"] {
        scene.edit(name, seconds(-1), |node| node.conditions.push(healthy(dated)));
    }
    scene.policy("gate", &["agent"], spec, 0);
    scene
}

#[test]
fn a_conditions_date_counts_only_if_the_reboot_was_missed() {
    for (dated, phase) in [(0, Phase::Released), (-1, Phase::Pending)] {
        let mut scene = with_condition(json!({}), dated);
        scene.miss_a_reboot(0, 0);
        scene.taints("n1", 0);
        assert_eq!(scene.phase(), phase);
    }
    let mut scene = with_condition(json!({}), 3600);
    scene.edit("n1", seconds(0), boot("second", 0));
    scene.ready(1, 1);
    assert_eq!(scene.taints("n1", 1), [T]);
}

#[test]
fn a_node_that_dies_with_a_stale_condition_gives_up_its_place_under_the_cap() {
    let mut scene =
        with_condition(json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "0s", "max": 1}}), -50);
    scene.edit("n1", seconds(0), boot("second", 0));
    scene.pod("n1", false, 0);
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.pod("n2", false, 1);
    assert!(scene.taints("n2", 1).is_empty());
    scene.edit("n1", seconds(2), |node| node.conditions[0].status = "Unknown".parse().unwrap());
    assert_eq!(scene.taints("n2", 2), [T]);
}

#[test]
fn a_reboot_that_is_seen_holds_the_node_while_the_watch_of_pods_is_broken() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(0));
    let (feed, event) = scene.cluster.put(Object::Node(Node { boot_id: "second".into(), ..scene.n1() }.into()));
    scene.engine.handle(Input::Watched(feed.clone(), event), seconds(0));
    assert_eq!(scene.taints("n1", 0), [T]);
}

#[test]
fn a_node_that_has_never_been_released_is_held_once_its_bypass_ends_whatever_is_unknown() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.join(&[]);
    scene.label(BYPASSED, 0);
    scene.taints("n1", 0);
    scene.restart(500);
    scene.label(&[], 500);
    scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(500));
    assert_eq!(scene.taints("n1", 500), [T]);
}

#[test]
fn only_the_kubelets_conditions_date_a_registration_and_with_none_every_report_counts() {
    let registered = model::node("n1", seconds(0));
    for (conditions, expected) in [(vec![registered.conditions[0].clone(), healthy(-900)], vec![T]), (vec![], vec![])] {
        let mut scene = Scene::new(json!({}), &[]);
        scene
            .cluster
            .put(Object::Node(Node { conditions, taints: vec![taint(T)].into(), ..registered.clone() }.into()));
        scene.cluster.put(Object::Pod(model::pod("agent", "n1", Some(seconds(-400)))));
        scene.restart(10);
        assert_eq!(scene.taints("n1", 10), expected);
    }
}

#[test]
fn a_missed_reboot_with_no_heartbeat_leaves_every_reports_age_unknown() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.cluster.put(Object::Node(Node { boot_id: "second".into(), ..scene.n1() }.into()));
    scene.restart(0);
    scene.taints("n1", 0);
    assert_eq!(scene.phase(), Phase::Pending);
}

#[test]
fn a_record_of_another_boot_makes_even_a_new_nodes_reports_stale() {
    let mut scene = Scene::new(json!({}), &[]);
    let mut node = model::node("n1", seconds(0));
    boot("second", 0)(&mut node);
    let record = json!({"v": 1, "uid": node.uid, "boot": "first", "gates": []});
    node.annotate("taintgate.dev/state", Some(&record.to_string()));
    scene.put(Object::Node(node.into()), seconds(0));
    scene.ready(-10, 0);
    assert_eq!(scene.taints("n1", 0), [T]);
}

#[test]
fn a_node_that_joins_before_the_pods_are_listed_is_not_released_by_a_namesakes_pod() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.cluster.put(Object::Pod(model::pod("agent", "n1", Some(seconds(-30)))));
    scene.start_with_nodes_alone(-1);
    scene.join(&[T]);
    assert_eq!(scene.taints("n1", 1), [T]);
    scene.pod("n1", true, 5);
    assert!(scene.taints("n1", 5).is_empty());
}
