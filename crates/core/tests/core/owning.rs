//! Which taints are the operator's, which are someone else's, and which nothing will remove.

use serde_json::json;
use taintgate_base::{Key, taint::Taint};
use taintgate_core::{
    decide::{Owner, Stranding, own_taints},
    engine::Input,
    facts::index::Feed,
};

use crate::{
    model::seconds,
    scene::{BYPASSED, IN_POOL, Scene, T, any_node, for_pool, shown, taint},
};

fn from_webhook(text: &str) -> Taint {
    Taint { time_added: Some(seconds(0)), ..taint(text) }
}

#[test]
fn outside_the_selector_only_the_webhooks_own_taint_is_removed() {
    let valued = || json!({"taint": {"value": "v"}});
    let cases = [
        (valued(), from_webhook(&format!("{T}=v")), true),
        (valued(), taint(&format!("{T}=v")), false),
        (valued(), from_webhook(&format!("{T}=other")), false),
        (valued(), from_webhook("example.com/other=v"), false),
        (json!({"taint": {"effect": "NoExecute"}}), from_webhook(&format!("{T}:NoExecute")), false),
    ];
    for (spec, taint, goes) in cases {
        let mut scene = Scene::new(for_pool(spec), &["n1"]);
        scene.edit("n1", seconds(0), |node| node.taints = vec![taint.clone()].into());
        assert_eq!(scene.taints("n1", 0).is_empty(), goes, "{taint}");
    }
}

#[test]
fn a_frozen_policy_gives_up_the_webhooks_guess_to_the_bypass_label_and_keeps_a_dedication() {
    for (spec, left) in [(json!({}), 1), (json!({"mode": "Always"}), 2)] {
        let mut scene = Scene::new(for_pool(json!({})), &["n1"]);
        scene.frozen_policy("gate", for_pool(spec), 0);
        scene.edit("n1", seconds(0), |node| {
            node.taints = vec![from_webhook(T), from_webhook("example.com/other")].into()
        });
        assert_eq!(scene.taints("n1", 0).len(), 2);
        scene.label(BYPASSED, 1);
        assert_eq!(scene.taints("n1", 1).len(), left);
    }
}

#[test]
fn cleanup_takes_the_taints_of_the_record_and_of_live_policies_that_select_the_node() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.join(&["example.com/other", "taintgate.dev/dry", "taintgate.dev/elsewhere"]);
    scene.taints("n1", 0);
    scene.delete_policy("gate", 0);
    scene.policy("dry", &["agent"], json!({"dryRun": true}), 0);
    scene.policy("elsewhere", &["agent"], for_pool(json!({})), 0);
    let own = |scene: &Scene| shown(own_taints(scene.engine.rules(), &scene.n1()).into_iter().map(|id| id.key));
    assert_eq!(own(&scene), [T]);
    scene.label(IN_POOL, 0);
    assert_eq!(own(&scene), ["taintgate.dev/elsewhere", T]);
}

#[test]
fn as_nidhogg_every_taint_under_the_prefix_is_swept_and_a_value_is_left_alone() {
    let own = "nid.example.com/ns.agent";
    let mut scene = Scene::of_nidhogg();
    scene.join(&[&format!("{own}=pool"), "nid.example.com/gone", "taintgate.dev/anothers"]);
    assert_eq!(own_taints(scene.engine.rules(), &scene.n1()).len(), 2);
    scene.taints("n1", 0);
    assert_eq!(
        shown(&scene.n1().taints),
        [format!("{own}=pool:NoSchedule"), "taintgate.dev/anothers:NoSchedule".to_owned()]
    );
    assert_eq!(owners(&scene, 0), ["Operator", "Foreign"]);
}

#[test]
fn a_stranded_taint_comes_with_its_cause_and_its_fix() {
    let other_effect = format!("{T}:PreferNoSchedule");
    let cases = [
        (for_pool(json!({})), T, "the policy gate does not select the node", "widen the policy's nodeSelector"),
        (json!({"dryRun": true}), T, "the policy gate is in dryRun", "turn dryRun off"),
        (
            json!({}),
            &other_effect,
            "the policy gate has that key with the effect NoSchedule",
            "have the node's pool set the effect NoSchedule",
        ),
    ];
    for (spec, pre_set, cause, fix) in cases {
        let mut scene = Scene::new(spec, &[]);
        scene.join(&[pre_set, "example.com/other"]);
        let verdict = scene.verdict("gate", 0);
        assert_eq!(verdict.strays, [taint(pre_set)]);
        assert_eq!(verdict.strays[0].key, T);
        assert_eq!(
            Stranding::of(verdict.gate, &taint(pre_set)).explain(verdict.gate),
            taintgate_api::Problem::new(cause, fix)
        );
    }
}

#[test]
fn a_dedication_strands_only_its_own_value_and_only_if_no_policy_explains_it() {
    let dedication = |key: &str| json!({"mode": "Always", "taint": {"key": key, "value": "db"}});
    let cases = [
        ("team", "team=db", true),
        ("team", "team=web", false),
        ("team", "team=db:NoExecute", false),
        ("team", "other=db", false),
        (T, "taintgate.dev/gate=db:NoExecute", true),
        (T, "taintgate.dev/gate=web", false),
        (T, "other=db", false),
    ];
    for (key, carried, stranded) in cases {
        let mut scene = Scene::new(json!({}), &[]);
        scene.policy("gate", &[], for_pool(dedication(key)), 0);
        scene.join(&[carried]);
        scene.taints("n1", 0);
        assert_eq!(!scene.decision(0).verdicts.is_empty(), stranded, "{carried}");
    }

    let mut scene = Scene::new(json!({}), &[]);
    let mut dry = dedication("team");
    (dry["dryRun"], dry["nodeSelector"]) = (json!(true), any_node());
    scene.policy("gate", &[], for_pool(dedication("team")), 0);
    scene.policy("dry", &[], dry, 0);
    scene.join(&["team=db"]);
    assert!(scene.verdict("dry", 0).strays.is_empty());
    assert_eq!(scene.verdict("gate", 0).strays, [taint("team=db")]);
}

#[test]
fn an_orphan_has_our_prefix_and_neither_a_policy_nor_a_removal() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("elsewhere", &["agent"], for_pool(json!({})), 0);
    scene.join(&["taintgate.dev/orphan", "taintgate.dev/elsewhere", "taintgate.dev/fencing", "example.com/other"]);
    scene.taints("n1", 0);
    scene.delete_policy("gate", 1);
    assert_eq!(owners(&scene, 1), ["Orphan", "Stranded", "Fencing", "Foreign", "UnknownGate"]);
}

#[test]
fn a_taint_that_was_never_recorded_goes_with_its_policy() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.join(&[T, "example.com/other"]);
    scene.delete_policy("gate", 0);
    assert_eq!(owners(&scene, 0), ["Operator", "Foreign"]);
    assert_eq!(scene.taints("n1", 0), ["example.com/other"]);
}

#[test]
fn as_nidhogg_a_missing_daemon_set_keeps_its_own_taint_and_no_other() {
    let mut scene = Scene::of_nidhogg();
    let (feed, event) = scene.cluster.delete(Feed::DaemonSets, Key::new("ns", "agent"));
    scene.engine.handle(Input::Watched(feed.clone(), event), seconds(0));
    scene.join(&["nid.example.com/ns.agent", "nid.example.com/gone"]);
    assert_eq!(scene.taints("n1", 0), ["nid.example.com/ns.agent"]);
}

#[test]
fn a_taint_that_is_about_to_be_removed_is_not_stranded() {
    let mut scene = Scene::new(for_pool(json!({})), &[]);
    scene.join(&[]);
    scene.label(IN_POOL, 0);
    assert_eq!(scene.taints("n1", 0), [T]);
    scene.label(&[], 1);
    assert!(scene.decision(1).verdicts.iter().all(|verdict| verdict.strays.is_empty()));
    assert!(scene.taints("n1", 1).is_empty());
}

#[test]
fn a_policy_that_freezes_before_a_hold_is_recorded_keeps_it_unless_it_has_let_the_node_go() {
    let cases = [
        (&["absent"][..], json!({}), true),
        (&["agent"], json!({"releaseDelay": "soon"}), true),
        (&["absent"], for_pool(json!({})), false),
        (&["absent"], json!({"taint": {"key": "new"}}), false),
        (&[], json!({}), false),
    ];
    for (agents, spec, kept) in cases {
        let mut scene = Scene::new(json!({}), &[]);
        scene.join(&[T]);
        scene.policy("gate", agents, spec.clone(), 0);
        assert_eq!(scene.taints("n1", 0) == [T], kept, "{agents:?} {spec}");
        scene.delete_policy("gate", 1);
        assert!(scene.taints("n1", 1).is_empty());
    }
}

#[test]
fn a_pre_set_taint_that_another_gate_takes_over_is_no_hold_of_a_frozen_policy() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.frozen_policy("frozen", json!({"taint": {"key": T}}), 0);
    scene.join(&[T]);
    let held = scene.decision(0).verdicts.into_iter().filter(|verdict| verdict.held_since().is_some());
    assert_eq!(shown(held.map(|verdict| &verdict.gate.name)), ["gate"]);
}

/// Whose each of the node's taints is.
fn owners(scene: &Scene, second: i64) -> Vec<String> {
    let name = |owner| if let Owner::Stranded(_) = owner { "Stranded".to_owned() } else { format!("{owner:?}") };
    scene.decision(second).owners(scene.engine.rules(), &scene.n1()).map(|(_, owner)| name(owner)).collect()
}
