//! NodeTaintOverrides: which gates they open, for how long, and what the statuses say of them.

use serde_json::{Value, json};
use taintgate_api::overrides::{NodeTaintOverrideStatus, OverrideState};
use taintgate_base::Key;
use taintgate_core::{
    decide::{Cause, admit},
    engine::{Engine, Input},
    facts::{
        Node,
        index::{Event, Feed, Object},
        overrides::Override,
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{BYPASSED, IN_POOL, Scene, T, any_node, for_pool, taint},
};

const OTHER: &str = "taintgate.dev/other";

fn until(name: &str, second: i64, mut spec: Value) -> Override {
    (spec["until"], spec["reason"]) = (json!(seconds(second)), json!("a\ntest"));
    Override::read(name, &serde_json::from_value(spec).unwrap()).unwrap()
}

fn put(stored: Override) -> Event<Override> {
    Event::Put(Key::new("", &stored.name), stored)
}

impl Scene {
    /// The override `o`, from the second 1 to 100.
    fn open(&mut self, spec: Value) {
        self.engine.handle(Input::Override(put(until("o", 100, spec))), seconds(1));
    }

    /// A policy's summary, and how many nodes it counts as bypassed.
    fn summary(&mut self, policy: &str, second: i64) -> (String, u32) {
        self.taints("n1", second);
        let status = self.engine.status(policy, seconds(second));
        (status.summary, status.nodes.unwrap().bypassed)
    }

    fn override_writes(&mut self, second: i64) -> Vec<(OverrideState, u32)> {
        self.taints("n1", second);
        self.engine
            .policy_writes(seconds(second))
            .overrides
            .iter()
            .map(|write| (write.status.state, write.status.nodes))
            .collect()
    }
}

/// n1 in the pool, held by `gate` and `other`.
fn held() -> Scene {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("other", &["agent"], json!({}), 0);
    scene.join(&["example.com/theirs"]);
    scene.label(IN_POOL, 0);
    assert_eq!(scene.taints("n1", 0).len(), 3);
    scene
}

#[test]
fn each_field_narrows_it() {
    let pool = |name| json!({"matchLabels": {"pool": name}});
    let cases: [(Value, &[&str]); 7] = [
        (json!({}), &[]),
        (json!({"policies": ["gate"]}), &[OTHER]),
        (json!({"policies": ["absent"]}), &[T, OTHER]),
        (json!({"nodes": ["n1"], "nodeSelector": pool("a")}), &[]),
        (json!({"nodes": ["n2"], "nodeSelector": pool("a")}), &[T, OTHER]),
        (json!({"nodes": ["n1"], "nodeSelector": pool("b")}), &[T, OTHER]),
        (json!({"policies": ["other"], "nodeSelector": {"matchLabels": {}}}), &[T]),
    ];
    for (spec, left) in cases {
        let mut scene = held();
        scene.open(spec.clone());
        assert_eq!(scene.taints("n1", 1)[1..], *left, "{spec}");
        let summary = if left.contains(&T) { ("Ready", 0) } else { ("Overridden", 1) };
        assert_eq!(scene.summary("gate", 1), (summary.0.to_owned(), summary.1), "{spec}");
    }
}

#[test]
fn the_gate_closes_when_it_expires_is_deleted_is_narrowed_or_is_missing_from_a_list() {
    let events = [
        vec![],
        vec![Event::Delete(Key::new("", "o"))],
        vec![put(until("o", 100, json!({"nodes": ["n2"]})))],
        vec![put(until("o", 2, json!({})))],
        vec![Event::Listing, Event::Listed],
    ];
    for events in events {
        let (mut scene, end) = (held(), if events.is_empty() { 100 } else { 2 });
        scene.open(json!({}));
        assert_eq!(scene.taints("n1", end - 1).len(), 1);
        assert_eq!(scene.engine.next_deadline(seconds(0)), Some(seconds(100)));
        events.into_iter().for_each(|event| scene.engine.handle(Input::Override(event), seconds(end)));
        assert_eq!(scene.taints("n1", end).len(), 3);
        assert_eq!(scene.summary("gate", end), ("Ready".to_owned(), 0));
    }
}

#[test]
fn it_outlasts_a_broken_watch_and_a_list_that_shows_it_unreadable() {
    let mut scene = held();
    scene.open(json!({}));
    let same = put(until("o", 100, json!({})));
    let unreadable = Event::Unreadable(Key::new("", "o"));
    for event in [Event::Interrupted, Event::Listing, unreadable, Event::Listed, Event::Listing, same, Event::Listed] {
        scene.engine.handle(Input::Override(event), seconds(2));
        assert_eq!(scene.taints("n1", 2).len(), 1);
    }
}

#[test]
fn it_lifts_the_pre_set_taints_of_frozen_and_dry_policies_and_no_dedication_or_fencing() {
    let dedication = |dry_run| json!({"mode": "Always", "nodeSelector": any_node(), "dryRun": dry_run});
    let mut scene = Scene::new(json!({"dryRun": true}), &[]);
    scene.frozen_policy("frozen", json!({}), 0);
    scene.policy("pool", &[], dedication(false), 0);
    scene.policy("dry-pool", &[], dedication(true), 0);
    scene.policy("elsewhere", &["agent"], for_pool(json!({"dryRun": true})), 0);
    let staying = ["pool", "dry-pool", "elsewhere", "fencing"].map(|name| format!("taintgate.dev/{name}"));
    scene.join(&[&staying.each_ref().map(String::as_str)[..], &["taintgate.dev/frozen", T]].concat());
    assert_eq!(scene.taints("n1", 0).len(), 6);

    scene.open(json!({}));
    let said = |change: &taintgate_core::decide::TaintChange| {
        (change.policy.to_string(), change.cause.clone(), change.cause.to_string())
    };
    let by = |policy: &str| {
        (policy.to_owned(), Cause::Bypassed(Some("o".into())), "the NodeTaintOverride o opens the gate".to_owned())
    };
    assert_eq!(scene.patches(1)[0].changes.iter().map(said).collect::<Vec<_>>(), [by("frozen"), by("gate")]);
    assert_eq!(scene.taints("n1", 1), staying);
    let summaries = ["gate", "frozen", "pool"].map(|policy| scene.summary(policy, 1).0);
    assert_eq!(summaries, ["Overridden", "Invalid", "Ready"]);
    assert_eq!(scene.override_writes(1), [(OverrideState::Active, 0)]);
}

#[test]
fn the_label_counts_as_bypassed_and_leaves_a_dry_runs_taint() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("other", &["agent"], json!({"dryRun": true}), 0);
    scene.join(&[OTHER]);
    scene.label(BYPASSED, 0);
    assert_eq!(scene.summary("gate", 0), ("Ready".to_owned(), 1));
    assert_eq!(scene.taints("n1", 0), [OTHER]);
}

#[test]
fn admission_adds_nothing_while_it_lasts() {
    let mut scene = held();
    scene.open(json!({"policies": ["gate"]}));
    let (rules, overrides) = (scene.engine.rules(), scene.engine.overrides());
    let added = [99, 100].map(|at| admit(rules, overrides.clone(), model::node("n2", seconds(at)), seconds(at)));
    assert_eq!(added.map(|taints| taints.len()), [1, 2]);
}

#[test]
fn its_status_counts_once_each_node_that_would_be_held() {
    let mut scene = Scene::new(json!({"retaint": {"after": "10s"}}), &["healthy", "brief"]);
    scene.policy("other", &["agent"], json!({"mode": "Startup"}), 0);
    scene.join(&[]);
    scene.taints("n1", 0);
    scene.open(json!({}));
    scene.pod("brief", false, 1);
    assert_eq!(scene.override_writes(10), [(OverrideState::Active, 1)]);
    assert_eq!(scene.override_writes(11), [(OverrideState::Active, 2)]);
    assert_eq!([scene.summary("gate", 11).1, scene.summary("other", 11).1], [2, 1]);

    let mut stored = until("o", 100, json!({}));
    assert!(!stored.is_reported_active());
    stored.status = Some(NodeTaintOverrideStatus { state: OverrideState::Active, nodes: 2 });
    assert!(stored.is_reported_active());
    scene.engine.handle(Input::Override(put(stored)), seconds(12));
    assert_eq!(scene.engine.policy_writes(seconds(12)).overrides, []);
    let (feed, event) = scene.cluster.delete(Feed::Nodes, Key::new("", "brief"));
    scene.engine.handle(Input::Watched(feed.clone(), event), seconds(13));
    assert_eq!(scene.override_writes(13), [(OverrideState::Active, 1)]);
    assert_eq!(scene.override_writes(100), [(OverrideState::Expired, 0)]);
    scene.engine.handle(Input::Leading(false), seconds(0));
    assert_eq!(scene.engine.policy_writes(seconds(100)).overrides, []);
}

#[test]
fn one_for_every_node_shows_in_the_summary_of_a_policy_that_has_none() {
    for (spec, first) in [(json!({}), "Overridden"), (json!({"nodes": ["n2"]}), "Ready")] {
        let mut scene = Scene::new(json!({}), &[]);
        scene.engine.policy_writes(seconds(0));
        scene.open(spec);
        let summaries = [1, 100].map(|second| {
            scene.cluster.run(&mut scene.engine, seconds(second));
            scene.engine.policy_writes(seconds(second)).statuses.remove(0).status.summary
        });
        assert_eq!(summaries, [first, "Ready"]);
    }
}

#[test]
fn a_new_leader_writes_once_it_has_listed_them_or_after_ten_seconds() {
    for (is_listed, is_standby) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut scene = Scene::new(json!({}), &[]);
        scene.join(&[]);
        if !is_standby {
            scene.engine = Engine::new(Default::default());
        }
        scene.engine.handle(Input::Leading(true), seconds(0));
        scene.engine.handle(Input::AwaitOverrides, seconds(0));
        scene.cluster.sync(&mut scene.engine, seconds(0));
        assert!(scene.taints("n1", 9).is_empty() && scene.engine.is_synced() == is_standby);
        assert_eq!(scene.engine.next_deadline(seconds(0)), Some(seconds(10)));
        if is_listed {
            [Event::Listing, Event::Listed]
                .into_iter()
                .for_each(|event| scene.engine.handle(Input::Override(event), seconds(9)));
        }
        assert_eq!(scene.taints("n1", if is_listed { 9 } else { 10 }), [T]);
    }
}

#[test]
fn it_works_while_the_rules_cannot_be_read() {
    let mut scene = held();
    scene.put(Object::Node(Node { taints: vec![taint(T)].into(), ..model::node("n2", seconds(0)) }.into()), seconds(0));
    scene.taints("n1", 0);
    scene.engine.handle(Input::Watched(Feed::DaemonSets, Event::Interrupted), seconds(0));
    scene.open(json!({"policies": ["gate"], "nodes": ["n1"]}));
    assert_eq!(scene.taints("n1", 5)[1..], [OTHER]);
    assert_eq!(scene.taints("n2", 5), [T, OTHER]);
}

#[test]
fn it_says_what_it_does_in_one_line() {
    let said = |spec| until("o", 0, spec).to_string().replace(&seconds(0).to_string(), "T");
    assert_eq!(said(json!({})), "opens every gate on every node until T: a test");
    let spec =
        json!({"policies": ["b", "a"], "nodes": ["1", "2", "3", "4"], "nodeSelector": {"matchLabels": {"k": "v"}}});
    assert_eq!(said(spec), "opens a, b on 4 nodes with k=v until T: a test");
}
