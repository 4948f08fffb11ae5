//! What admission writes, and what the operator then makes of it.

use serde_json::json;
use taintgate_api::keys;
use taintgate_base::taint::Taint;
use taintgate_core::{
    decide::{admit, own_taints, startup_taints},
    engine::{Engine, Input},
    facts::{Node, index::Object},
    rules::Settings,
};

use crate::{
    model::{self, seconds},
    scene::{IN_POOL, Scene, T, for_pool, shown, taint},
};

const MARKER: &str = keys::AUTOSCALER_MARKER;

fn marking(spec: serde_json::Value) -> Scene {
    let mut scene = Scene::new(spec, &[]);
    scene.engine = Engine::new(Settings { marks_for_autoscaler: true, ..Settings::default() });
    scene.engine.handle(Input::Leading(true), seconds(0));
    scene.cluster.sync(&mut scene.engine, seconds(0));
    scene
}

impl Scene {
    /// The node n1 joins through the webhook, which gives it these keys.
    fn admitted(&mut self, taints: Vec<Taint>) -> Vec<String> {
        let mut node = Node { taints: taints.into(), ..model::node("n1", seconds(0)) };
        node.taints = admit(self.engine.rules(), Default::default(), node.clone(), seconds(0)).into();
        self.put(Object::Node(node.into()), seconds(0));
        shown(self.n1().taints.iter().map(|taint| &taint.key))
    }

    /// The same for an update.
    fn updated(&mut self, second: i64, change: impl Fn(&mut Node)) -> Vec<String> {
        let (old, mut new) = (self.n1(), self.n1());
        change(&mut new);
        new.taints = self.engine.admit_update(&old, new.clone(), seconds(second)).into();
        self.put(Object::Node(new.into()), seconds(second));
        shown(self.n1().taints.iter().map(|taint| &taint.key))
    }
}

#[test]
fn the_marker_goes_with_the_last_gates_taint_and_never_comes_back() {
    let mut scene = marking(json!({}));
    scene.daemon_set("logs", &[""]);
    scene.policy("logs", &["logs"], json!({}), 0);
    assert_eq!(scene.admitted(Vec::new()), [T, "taintgate.dev/logs", MARKER]);
    scene.put(Object::Pod(model::pod("logs", "n1", Some(seconds(1)))), seconds(1));
    assert_eq!(scene.taints("n1", 1), [T, MARKER]);
    scene.pod("n1", true, 2);
    assert_eq!(scene.patches(2).into_iter().map(|patch| patch.taints).collect::<Vec<_>>(), [Some(Vec::new())]);

    scene.pod("n1", false, 3);
    assert_eq!(scene.taints("n1", 3), [T]);
    scene.reboot(4);
    assert!(!scene.taints("n1", 4).contains(&MARKER.to_owned()));
}

#[test]
fn the_marker_is_for_held_nodes_that_are_not_karpenters() {
    assert_eq!(marking(json!({})).admitted(vec![taint(T)]), [T, MARKER]);
    assert_eq!(marking(for_pool(json!({}))).admitted(Vec::new()), [""; 0]);
    assert_eq!(marking(json!({"taint": {"effect": "PreferNoSchedule"}})).admitted(Vec::new()), [T]);
    let unregistered = "karpenter.sh/unregistered";
    assert_eq!(marking(json!({})).admitted(vec![taint(unregistered)]), [unregistered, T]);
}

#[test]
fn the_webhook_takes_off_what_the_admission_policy_added_in_vain_unless_it_does_not_know_the_policy() {
    let given = |key| vec![taint(key).signed(), Taint::marker()];
    assert_eq!(marking(for_pool(json!({}))).admitted(given(T)), [""; 0]);
    assert_eq!(marking(for_pool(json!({}))).admitted(given("newer")), ["newer", MARKER]);
}

#[test]
fn a_taint_from_admission_goes_although_its_policy_went_before_any_leader_saw_it() {
    let mut scene = marking(json!({"taint": {"key": "example.com/own"}}));
    assert_eq!(scene.admitted(Vec::new()), ["example.com/own", MARKER]);
    scene.delete_policy("gate", 0);
    scene.restart(0);
    assert_eq!(own_taints(scene.engine.rules(), &scene.n1()).len(), 2);
    assert!(scene.taints("n1", 2).contains(&"example.com/own".to_owned()), "admission may have seen a policy first");
    assert_eq!(scene.taints("n1", 3), [""; 0]);
}

#[test]
fn an_update_closes_the_gate_that_it_brings_and_a_later_leader_keeps_it_closed() {
    for (second, expected) in [(10, vec![T, MARKER]), (900, vec![T])] {
        let mut scene = marking(for_pool(json!({"mode": "Startup"})));
        scene.admitted(Vec::new());
        assert_eq!(scene.updated(second, |node| node.labels = IN_POOL.iter().copied().collect()), expected);
        scene.restart(second);
        assert_eq!(scene.taints("n1", second), expected);
    }
}

#[test]
fn an_update_adds_no_taint_that_is_needless_that_evicts_or_that_it_removes() {
    let label = |node: &mut Node| node.labels = IN_POOL.iter().copied().collect();
    assert_eq!(Scene::new(for_pool(json!({})), &["n1"]).updated(0, label), [""; 0]);

    let evicting = json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "0s", "max": 9}});
    let mut scene = Scene::new(for_pool(evicting), &[]);
    scene.admitted(Vec::new());
    assert_eq!(scene.updated(1, label), [""; 0]);

    let mut scene = Scene::new(json!({}), &[]);
    assert_eq!(scene.admitted(Vec::new()), [T]);
    assert_eq!(scene.updated(1, |node| node.taints.clear()), [""; 0]);
}

#[test]
fn a_node_claim_gets_each_taint_that_its_node_may_need() {
    let mut scene = Scene::new(for_pool(json!({})), &[]);
    scene.daemon_set("agent", &[T]);
    scene.policy("dry", &["agent"], json!({"dryRun": true}), 0);
    let cases =
        [("pool=a", vec![], 1), ("zone=x", vec![], 1), ("pool in (b,c)", vec![], 0), ("pool=a", vec![taint("gpu")], 0)];
    for (labels, lasting, expected) in cases {
        assert_eq!(
            startup_taints(scene.engine.rules(), &labels.parse().unwrap(), &lasting).len(),
            expected,
            "{labels}"
        );
    }
}

#[test]
fn a_node_claims_taint_goes_from_a_node_that_is_not_selected_and_when_its_policy_is_gone() {
    for is_deleted in [false, true] {
        let mut scene = Scene::new(for_pool(json!({})), &[]);
        if is_deleted {
            scene.delete_policy("gate", 0);
        }
        scene.join(&[T, "theirs"]);
        assert_eq!(scene.taints("n1", 60), [T, "theirs"]);
        scene.edit("n1", seconds(60), |node| node.annotate(keys::STARTUP_TAINTS, Some(&format!("{T}:NoSchedule"))));
        assert_eq!(scene.taints("n1", 60), ["theirs"]);
    }
}
