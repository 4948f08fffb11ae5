//! What is written beside the taints: values, times of readiness, published conditions, and the record under denials.

use serde_json::json;
use taintgate_core::{
    decide::{Facts, Memory, decide},
    engine::{Change, Input},
    facts::{
        Condition, Node,
        index::{Event, Object},
        record::Stored,
    },
};

use crate::{
    model::{self, seconds},
    scene::{IN_POOL, Scene, T, any_node, for_pool, shown, taint},
};

impl Scene {
    /// The names of n1's times of readiness, each with its second.
    fn stamps(&mut self, second: i64) -> Vec<String> {
        self.taints("n1", second);
        let age = |at: Option<_>| at.map_or(0, |at: taintgate_base::Time| at.since(seconds(0)).as_secs());
        let mut stamps =
            shown(self.n1().stamps.iter().map(|(key, at)| format!("{} {}", key.split_once('/').unwrap().1, age(*at))));
        stamps.sort();
        stamps
    }

    fn published(&mut self, second: i64) -> Option<String> {
        self.taints("n1", second);
        let said = |condition: &Condition| {
            format!(
                "{} {} {}: {}",
                condition.since.since(seconds(0)).as_secs(),
                condition.status,
                condition.reason,
                condition.message
            )
        };
        self.n1().condition(T).map(said)
    }

    /// n1 after the write that is due when these taints cannot be changed.
    fn pinning(&self, pinned: &[&str], second: i64) -> Node {
        let (index, pinned) = (self.engine.index(), Vec::from_iter(pinned.iter().map(|key| taint(key).id())));
        let seen = index.node(&"n1".into()).unwrap();
        let facts = Facts { seen, index, memory: &Memory::default(), has_room: &|_| true, pinned: &pinned };
        let patch = decide(self.engine.rules(), facts, seconds(second)).patch;
        patch.map_or(seen.node.clone(), |patch| Change::Node(patch).applied_to(&seen.node))
    }
}

fn recorded(node: &Node) -> Vec<String> {
    let entries = node.record.valid().into_iter().flat_map(|record| &record.gates);
    shown(
        entries.map(|entry| {
            format!("{} {:?} {:?}", entry.policy, entry.phase, shown(entry.taints.iter().map(|id| &id.key)))
        }),
    )
}

#[test]
fn a_pre_set_value_is_corrected_but_not_on_a_guess() {
    let mut scene = Scene::new(for_pool(json!({"taint": {"value": "right"}})), &[]);
    scene.join(&["karpenter.sh/unregistered:NoExecute"]);
    scene.taints("n1", 0);
    scene.edit("n1", seconds(1), |node| node.taints[1].value = "wrong".into());
    assert!(scene.patches(1).is_empty());
    scene.label(IN_POOL, 2);
    scene.taints("n1", 2);
    assert_eq!(scene.n1().taints[1].value, "right");
}

#[test]
fn a_corrupt_record_is_removed() {
    let mut scene = Scene::new(for_pool(json!({})), &["n1"]);
    scene.edit("n1", seconds(0), |node| node.annotate("taintgate.dev/state", Some("{")));
    scene.taints("n1", 0);
    assert_eq!(scene.n1().record, Stored::Absent);
}

#[test]
fn ready_since_lasts_while_every_gate_is_open_and_the_first_time_stays() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("pool", &[], json!({"mode": "Always", "nodeSelector": any_node()}), 0);
    scene.join(&[]);
    assert!(scene.stamps(0).is_empty());
    scene.pod("n1", true, 1);
    assert_eq!(scene.stamps(1), ["first-time-ready 1", "ready-since 1"]);
    scene.pod("n1", false, 2);
    assert_eq!(scene.stamps(2), ["first-time-ready 1"]);
    scene.pod("n1", true, 3);
    assert_eq!(scene.stamps(3), ["first-time-ready 1", "ready-since 3"]);
    scene.delete_policy("gate", 4);
    assert_eq!(scene.stamps(4), ["first-time-ready 1"]);
}

#[test]
fn a_gate_with_no_entry_yet_keeps_a_node_from_counting_as_ready_but_takes_no_time_away() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.frozen_policy("frozen", json!({}), 0);
    scene.join(&["taintgate.dev/frozen", "example.com/other"]);
    scene.pod("n1", true, 0);
    assert!(scene.stamps(0).is_empty());
    scene.edit("n1", seconds(1), |node| node.taints = vec![taint("example.com/other")].into());
    assert_eq!(scene.stamps(1), ["first-time-ready 1", "ready-since 1"]);
    scene.edit("n1", seconds(2), |node| node.taints = vec![taint("taintgate.dev/frozen")].into());
    assert_eq!(scene.stamps(2), ["first-time-ready 1", "ready-since 1"]);
}

#[test]
fn as_nidhogg_the_times_are_set_once_under_its_prefix() {
    let mut scene = Scene::of_nidhogg();
    scene.join(&["example.com/other"]);
    assert!(scene.stamps(0).is_empty());
    scene.pod("n1", true, 1);
    assert_eq!(scene.stamps(1), ["first-time-ready 1", "ready-since 1"]);
    assert!(scene.n1().stamps.iter().all(|(key, _)| key.starts_with("nid.example.com/")));
}

#[test]
fn the_published_condition_follows_the_gate_and_goes_with_the_field() {
    let spec = json!({"publishCondition": true, "releaseDelay": "5s", "timeout": {"after": "1m", "action": "Release"}});
    let mut scene = Scene::new(spec, &[]);
    scene.join(&[]);
    let others = [("taintgate.dev/other", "Theirs"), ("Other", "GateOpen")];
    let others =
        others.map(|(kind, reason)| Condition { kind: kind.into(), reason: reason.into(), ..Condition::default() });
    scene.edit("n1", seconds(0), |node| node.conditions.extend(others.clone()));
    assert_eq!(scene.published(0).unwrap(), "0 False GateClosed: waiting for DaemonSet ns/agent");
    scene.pod("n1", true, 1);
    assert_eq!(scene.published(1).unwrap(), "0 False GateClosed: waiting for the release delay");
    assert_eq!(scene.published(6).unwrap(), "6 True GateOpen: the gate is open");
    scene.pod("n1", false, 10);
    scene.published(10);
    assert_eq!(scene.published(70).unwrap(), "10 False TimedOut: waiting for DaemonSet ns/agent");

    scene.policy("gate", &["agent"], json!({}), 71);
    assert_eq!(scene.published(71), None);
    assert_eq!(scene.n1().conditions[1..], others);
}

#[test]
fn the_published_condition_stands_while_the_gate_is_frozen_or_unknown_and_a_dry_run_has_none() {
    let publishing = || json!({"publishCondition": true});
    let mut scene = Scene::new(publishing(), &[]);
    scene.join(&[]);
    let closed = scene.published(0);
    scene.pod("n1", true, 1);
    scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(1));
    assert_eq!(scene.published(1), closed);
    scene.frozen_policy("gate", publishing(), 2);
    assert_eq!(scene.published(2), closed);
    scene.policy("gate", &["agent"], json!({"publishCondition": true, "dryRun": true}), 3);
    assert_eq!(scene.published(3), None);
}

#[test]
fn a_node_beyond_the_cap_is_published_as_limited_across_a_restart() {
    let spec = json!({"publishCondition": true, "retaint": {"max": 0, "after": "10s"}});
    let mut scene = Scene::new(spec, &["n1"]);
    scene.pod("n1", false, 0);
    assert_eq!(scene.published(0).unwrap(), "0 True GateOpen: the gate is open");
    let limited = "10 False RetaintLimited: waiting for DaemonSet ns/agent";
    assert_eq!(scene.published(10).unwrap(), limited);
    scene.engine = scene.cluster.fresh_engine(seconds(20));
    assert_eq!(scene.published(20).unwrap(), limited);
}

#[test]
fn the_record_goes_on_naming_a_taint_that_cannot_be_removed() {
    let held = || {
        let mut scene = Scene::new(json!({}), &[]);
        scene.policy("other", &["agent"], json!({}), 0);
        scene.join(&[]);
        scene.taints("n1", 0);
        scene
    };
    let (own, other) = (r#"gate Held ["taintgate.dev/gate"]"#, r#"other Held ["taintgate.dev/other"]"#);
    let mut scene = held();
    assert_eq!(scene.pinning(&[T], 1), scene.n1());
    scene.pod("n1", true, 1);
    assert_eq!(recorded(&scene.pinning(&[T], 1)), [own, "other Released []"]);

    let mut scene = held();
    scene.delete_policy("gate", 1);
    assert_eq!(recorded(&scene.pinning(&[T], 1)), [own, other]);

    let mut scene = held();
    scene.policy("gate", &["agent"], json!({"taint": {"key": "new"}}), 1);
    assert_eq!(recorded(&scene.pinning(&[T], 1)), [r#"gate Held ["new", "taintgate.dev/gate"]"#, other]);
    assert_eq!(scene.pinning(&["new"], 1), scene.n1());
}

#[test]
fn a_reboot_restarts_the_hold_of_a_taint_that_cannot_be_changed() {
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.pod("n1", false, 0);
    scene.taints("n1", 0);
    scene.delete_policy("gate", 1);
    scene.reboot(5);
    let node = scene.pinning(&[T], 6);
    assert_eq!(recorded(&node), [r#"gate Held ["taintgate.dev/gate"]"#]);
    assert_eq!(node.record.valid().unwrap().gates[0].since, seconds(5));
}

#[test]
fn the_record_names_foreign_taints_only_for_the_gates_that_are_closed() {
    for (foreign, found) in [(&[][..], json!({})), (&["other"], json!({"gate": ["other:NoSchedule"]}))] {
        let mut scene = Scene::new(json!({}), &[]);
        scene.policy("open", &[], json!({"conditions": [{"type": "Ready", "status": "True"}]}), 0);
        scene.join(foreign);
        scene.taints("n1", 0);
        let node = scene.n1();
        assert_eq!(recorded(&node), [r#"gate Held ["taintgate.dev/gate"]"#, "open Released []"]);
        assert_eq!(json!(node.record.valid())["found"], found);
    }
}

#[test]
fn of_two_recorded_taints_the_record_keeps_only_the_one_that_cannot_be_removed() {
    let releases: [fn(&mut Scene); 2] = [|scene| scene.pod("n1", true, 2), |scene| scene.delete_policy("gate", 2)];
    for release in releases {
        let mut scene = Scene::new(json!({}), &[]);
        scene.join(&[]);
        scene.taints("n1", 0);
        scene.policy("gate", &["agent"], json!({"taint": {"key": "new"}}), 1);
        scene.put(Object::Node(scene.pinning(&[T], 1).into()), seconds(1));
        release(&mut scene);
        assert_eq!(recorded(&scene.pinning(&[T], 2)), [r#"gate Held ["taintgate.dev/gate"]"#]);
    }
}

#[test]
fn nothing_is_published_or_stamped_while_the_pods_cannot_be_seen() {
    for mut scene in [Scene::new(json!({"publishCondition": true}), &[]), Scene::of_nidhogg()] {
        scene.put(Object::Node(model::node("n2", seconds(-900)).into()), seconds(0));
        scene.taints("n2", 0);
        scene.engine.handle(Input::Watched(model::pods(), Event::Interrupted), seconds(1));
        let (feed, event) = scene.cluster.put(Object::Node(model::node("n1", seconds(-900)).into()));
        scene.engine.handle(Input::Watched(feed.clone(), event), seconds(1));
        let decision = scene.decision(1);
        assert_eq!((decision.conditions, decision.patch), (Vec::new(), None));
    }
}

#[test]
fn a_stranded_taint_does_not_keep_a_node_from_counting_as_ready() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("pool", &["agent"], for_pool(json!({})), 0);
    scene.join(&["taintgate.dev/pool"]);
    scene.pod("n1", true, 0);
    assert_eq!(scene.stamps(0), ["first-time-ready 0", "ready-since 0"]);
}
